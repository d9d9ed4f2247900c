"""Scratch copies of the product that lack one safeguard, to show that the judge can fail."""

import shutil
from pathlib import Path

from tests.support.processes import ROOT

# For each safeguard: a file, a passage in it, and what stands there instead.
CUTS = {
    "fencing": [
        ("runs/journal/swap.py", " AND run.epoch = was_epoch AND run.seq = was_seq", ""),
        (
            "runs/journal/swap.py",
            "reports uuid) USING (n)",
            "reports uuid) USING (n) ON CONFLICT DO NOTHING",
        ),
        ("runs/execution/claimed_run.py", "if self.writer.epoch != self.lease.epoch:", "if False:"),
        ("runs/execution/leases.py", "return time.monotonic() < self.valid_until", "return True"),
        ("runs/execution/leases.py", "self.aborted.set_result(None)", "pass"),
    ],
    "intent": [
        ("runs/doors/tool_calls.py", "    await run.make_durable()\n", ""),
    ],
    "hand-over": [
        (
            "runs/doors/caller_calls.py",
            "call.phase is Phase.OFFERED",
            "call.phase in (Phase.OFFERED, Phase.STARTED)",
        ),
        ("runs/doors/tool_calls.py", "moves.is_behind_a_doubt(run.state, call) or ", ""),
    ],
    "durability": [
        (
            "runs/journal/group_commit.py",
            "                moved = await self._execute([own for own, _ in group])\n",
            "                from copy import copy\n"
            "                swaps = [copy(own) for own, _ in group]\n"
            "                for swapped, (_, outcome) in zip(swaps, group):\n"
            "                    swapped.writer = copy(swapped.writer)\n"
            "                    outcome.set_result(True)\n"
            "                moved = await self._execute(swaps)\n",
        ),
    ],
    "reservation": [
        (
            "runs/core/format/budget.py",
            "    def worst_case(reply: int) -> Spend:\n",
            "    if min(left.steps, left.tokens, left.cost) > 0:\n"
            "        return Reservation(wanted, Spend(steps=1))\n\n"
            "    def worst_case(reply: int) -> Spend:\n",
        ),
    ],
}


def without(safeguard: str, folder: Path) -> Path:
    for name in ("approvals", "runs", "console", "templates", "static"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "manage.py", folder)
    for name, passage, instead in CUTS[safeguard]:
        text = (folder / name).read_text()
        if text.count(passage) != 1:
            raise LookupError(f"{name} no longer has this exactly once: {passage}")
        (folder / name).write_text(text.replace(passage, instead))
    return folder
