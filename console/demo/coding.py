"""The demo's small repository, with its one fault, and the script that fixes it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from console.demo import git_server
from console.demo.messages_wire import Turn, text, tool_use

_WRONG = "    return int(cents * (1 - percent / 100))\n"
_RIGHT = "    return (cents * (100 - percent) + 50) // 100\n"
_FILES = {
    "README.md": "The shop's prices. Run the tests with `python3 -m unittest`.\n",
    ".gitignore": "__pycache__/\n",
    "prices.py": (
        "def discounted(cents, percent):\n"
        '    """Return a price less a discount, to the nearest cent."""\n' + _WRONG
    ),
    "test_prices.py": """\
import unittest

from prices import discounted


class Discounts(unittest.TestCase):
    def test_a_round_price(self):
        self.assertEqual(discounted(64000, 25), 48000)

    def test_half_a_cent_is_rounded_up(self):
        self.assertEqual(discounted(7250, 15), 6163)
""",
}


def make_the_repository(folder: Path) -> None:
    if not (folder / "shop.git").exists():
        files = {name: content.encode() for name, content in _FILES.items()}
        git_server.create(folder / "shop.git", files, "Add discounts")


def next_turn(task: dict[str, Any], failures: Sequence[str | None]) -> Turn:
    """Return the next reply, given the error of each call so far, or None for one that worked."""
    tests = {"command": "python3 -m unittest -v"}
    message = "Round discounts to the nearest cent\n\nFloats and int() cut half a cent off."
    plan = [
        ("I'll run the tests first, to see what fails.", "shell", tests),
        ("One test is a cent off. I'll read the code behind it.", "read", {"path": "prices.py"}),
        (
            "`int()` cuts off where it should round. Whole cents avoid floats altogether.",
            "edit",
            {"path": "prices.py", "old": _WRONG, "new": _RIGHT},
        ),
        ("Now the tests again.", "shell", tests),
        (
            "Both pass, so I propose to push.",
            "push",
            {"branch": task["branch"], "message": message},
        ),
    ]
    if failure := next(filter(None, failures), None):
        outcome = {"outcome": "impossible", "output": f"Nothing was pushed. {failure}"}
    elif len(failures) < len(plan):
        words, tool, arguments = plan[len(failures)]
        return Turn([text(words), tool_use(f"demo-shop__{tool}", arguments)])
    else:
        outcome = {"outcome": "done", "output": f"The fix is on the branch {task['branch']}."}
    return Turn([text(outcome["output"]), tool_use("finish", outcome)])
