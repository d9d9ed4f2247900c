"""The worker's end of its keepers."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runs.adapters.workspaces.folder import OverLimit
from runs.adapters.workspaces.git_remote import GitFailed
from runs.system import helper_processes

COMMAND = (sys.executable, "-P", "-m", "runs.adapters.workspaces.keeper")
MOST_IDLE = 2
_ERRORS = {"OverLimit": OverLimit, "GitFailed": GitFailed, "OSError": OSError}
_idle: list[asyncio.subprocess.Process] = []


@dataclass
class Keeper:
    """A keeper that holds one folder. `keeper.Session` has the requests that it takes."""

    process: asyncio.subprocess.Process
    folder: Path = Path()

    async def ask(
        self, request: str, hear: Callable[..., None] = lambda **news: None, /, **arguments: Any
    ) -> Any:
        """Return the answer to a request, and give `hear` the news that comes before it.

        Raises `OverLimit`, `GitFailed` or `OSError`.
        """
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(json.dumps({"do": request, **arguments}).encode() + b"\n")
        while line := await self.process.stdout.readline():
            if "answer" in (message := json.loads(line)):
                return message["answer"]
            if "error" in message:
                raise _ERRORS[message["error"]](message["why"])
            hear(**message)
            # A command that prints without pause must not keep the loop to itself.
            await asyncio.sleep(0)
        raise OSError("Its keeper process ended")


@asynccontextmanager
async def holding(root: Path, name: str, cache: list[str], limits: Any) -> AsyncIterator[Keeper]:
    """Yield a keeper for a folder. After an error or a cancel it is killed, with its command."""
    keeper, is_kept = Keeper(await _take()), False
    try:
        path = await keeper.ask("open", root=str(root), name=name, cache=cache, limits=limits)
        keeper.folder = Path(path)
        yield keeper
        await keeper.ask("close")
        is_kept = len(_idle) < MOST_IDLE
    finally:
        if is_kept:
            _idle.append(keeper.process)
        else:
            _kill(keeper.process)


async def end_idle() -> None:
    while _idle:
        _kill(_idle.pop())


def _kill(process: asyncio.subprocess.Process) -> None:
    assert process.stdin
    process.stdin.close()
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


async def _take() -> asyncio.subprocess.Process:
    while _idle:
        if (process := _idle.pop()).returncode is None:
            return process
    return await asyncio.create_subprocess_exec(
        *COMMAND,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env=helper_processes.environment(),
        start_new_session=True,
        limit=2**21,
    )
