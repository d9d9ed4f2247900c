"""What MCP servers and the team's Python functions have in common."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runs.adapters.confinement import launcher
from runs.adapters.confinement.layout import Layout, Mount
from runs.core.tools.responses import Ending, Response

# Where an effect's idempotency key goes, in a call's `_meta`.
KEY_IN_META = "loopwarden/idempotency-key"
START_SECONDS = 60
KEPT_OF_STDERR = 64 * 1024


@dataclass(frozen=True, repr=False)
class Endpoint:
    """A server's connection, with its secrets filled in."""

    name: str
    command: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    cwd: str | None
    url: str | None
    headers: tuple[tuple[str, str], ...]
    module: str | None
    sandbox: Layout | None = None

    def launch(
        self, arguments: Sequence[str], inherited: dict[str, str], files: str | None = None
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command and the environment that start the program, confined if it must be.

        A confined program inherits no variable. It may also read its own folder, and `files`.
        """
        command, own = [*self.command, *arguments], dict(self.env)
        if not (layout := self.sandbox):
            return command, inherited | own
        cwd = self.cwd and os.path.abspath(self.cwd)
        given = [Path(mount.target) for mount in layout.mounts]
        more = [p for p in (cwd, files) if p and not any(map(Path(p).is_relative_to, given))]
        mounts = [*layout.mounts, *(Mount(path, path) for path in more)]
        return launcher.wrapped(replace(layout, mounts=mounts, cwd=cwd or "/tmp", env=own), command)


@dataclass(frozen=True, repr=False)
class Invocation:
    """One call of a server's tool, as an adapter needs it."""

    tool: str
    arguments: dict[str, Any]
    key: str | None
    is_effect: bool
    trusts_errors: bool
    seconds: float
    max_bytes: int
    # Called at the last moment with all that the server offers now. It returns why the call must
    # not be sent, or None.
    objection: Callable[[dict[str, Any]], Response | None]
    # For an MCP call's `_meta`.
    meta: dict[str, Any] = field(default_factory=dict)


@dataclass
class Unavailable(Exception):
    """Raised when a server cannot be reached or does not answer properly.

    `why` is in our words. `said` is the server's own text, which must not be shortened before it is
    redacted: half of a secret would not be recognized.
    """

    why: str
    said: str = ""
    status: int | None = None
    retry_after: float | None = None

    def response(self, *, may_have_acted: bool = False) -> Response:
        return Response(
            Ending.LOST if may_have_acted else Ending.NOT_DONE,
            body=self.said,
            words=self.why,
            status=self.status,
            retry_after=self.retry_after,
            is_services_fault=self.status not in (401, 403),
        )


def last_lines(printed: bytes, *, was_cut: bool) -> str:
    """Return what a process printed, without the first line if its start was cut off.

    A line that was cut could hold half of a secret, which nothing would recognize.
    """
    return (printed.partition(b"\n")[2] if was_cut else printed).decode(errors="replace").strip()
