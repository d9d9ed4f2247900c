"""What a model is told beside a command's output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from runs.core.format.workspaces import Connections
from runs.core.workspaces.objects import LARGEST_FILE_MB

_LAST_CHARACTERS = 2000
_LIMITS = {
    "memory_mb": "{memory_mb:,} MB of memory",
    "disk_mb": "{disk_mb:,} MB of disk",
    "processes": "{processes:,} processes and threads",
    "output_kb": "{output_kb:,} kB of output",
    "command_seconds": "time, {seconds:.4g} seconds",
}


@dataclass(frozen=True)
class Ran:
    """A command that has ended: by itself with a code, or at a limit."""

    output: str
    # The time that it was given.
    seconds: float
    exit_code: int | None
    limit: str


def ending_of(ran: Ran, limits: Mapping[str, Any]) -> str:
    return f"[{_how_it_ended(ran, limits)}]"


def failed_setup(ran: Ran, limits: Mapping[str, Any]) -> str:
    said = ran.output[-_LAST_CHARACTERS:].strip()
    return f"[Before this, the workspace's setup failed. {_how_it_ended(ran, limits)}\n{said}]"


def last_lines(output: str) -> str:
    return f"[The end of the output:]\n{output[-_LAST_CHARACTERS:].rstrip()}"


def laid_out_anew(cache: Sequence[str], *, has_setup: bool) -> str:
    fresh = ", ".join([*cache, "/tmp", "the home folder and any .git"])
    again = " Its setup ran again." * has_setup
    return f"[The workspace was laid out anew from its stored files. Not kept: {fresh}.{again}]"


def not_stored(paths: Sequence[str]) -> str:
    why = f"Over {LARGEST_FILE_MB} MB, so neither stored nor pushed, and gone at any time"
    return f"[{why}: {', '.join(paths)}]"


def not_tracked(paths: Sequence[str]) -> str:
    return f"[In a submodule or a .git, so neither stored nor pushed: {', '.join(paths)}]"


def not_pushed(count: int, some: Sequence[str]) -> str:
    more = f" and {count - len(some):,} more" * (count > len(some))
    return f"[Left out, because a .gitignore names them: {', '.join(some)}{more}]" * bool(count)


def refusals(connections: Sequence[Connections]) -> str:
    refused = [each for each in connections if each.refused][:5]
    return "\n".join(f"[No connection to {c.host}:{c.port}. {c.refused}]" for c in refused)


def _how_it_ended(ran: Ran, limits: Mapping[str, Any]) -> str:
    if not ran.limit:
        return f"Exit code {ran.exit_code}."
    return f"Stopped at its limit of {_LIMITS[ran.limit].format(**limits, seconds=ran.seconds)}."
