"""Listing and calling the team's Python functions. Each call has a process of its own."""

import asyncio
import base64
import json
import os
import signal
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from runs.adapters.confinement import layout
from runs.adapters.programs import (
    KEPT_OF_STDERR,
    START_SECONDS,
    Endpoint,
    Invocation,
    Unavailable,
    last_lines,
)
from runs.core.conversation import attachments
from runs.core.tools import responses
from runs.core.tools.responses import Ending, NewFile, Response
from runs.core.values import jsontext
from runs.system import event_loop

HOST = Path(__file__).with_name("function_host.py")
# The most calls that run at once, for each server in each worker.
AT_ONCE = 8
# The environment variables that a function inherits. The MCP SDK passes on the same ones.
INHERITED = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")
_LONGEST_LISTING = 8 * 2**20
# The process ends itself this long after the call's deadline, in case its worker is gone.
_OWN_DEADLINE_SECONDS = 0.3

turns_by_server: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(AT_ONCE))


@dataclass
class _Host:
    """A running process of `function_host`."""

    process: asyncio.subprocess.Process
    stderr: IO[bytes]

    async def answer(self, why_not: str) -> dict[str, Any]:
        """Read the process's next line of JSON.

        Raises `Unavailable` with `why_not` if none comes, or `OverflowError` if it is too long.
        """
        assert self.process.stdout
        try:
            line = await self.process.stdout.readline()
        except ValueError:
            raise OverflowError from None
        with suppress(ValueError, TypeError):
            return dict(await event_loop.aside(json.loads, line, size=len(line)))
        if not line:
            await self.process.wait()
        start = self.stderr.seek(max(0, self.stderr.seek(0, os.SEEK_END) - KEPT_OF_STDERR))
        raise Unavailable(why_not, last_lines(self.stderr.read(), was_cut=start > 0))


async def tools(endpoint: Endpoint) -> dict[str, Any]:
    """Return the definitions of a module's functions, by name. Raises `Unavailable`."""
    try:
        async with asyncio.timeout(START_SECONDS), _started(endpoint, START_SECONDS, 0) as host:
            return await host.answer("Its module could not be imported.")
    except (TimeoutError, OverflowError):
        raise Unavailable(f"Its module was not imported within {START_SECONDS} seconds.") from None


async def call(
    endpoint: Endpoint,
    invocation: Invocation,
    file_arguments: Sequence[str],
    files: dict[str, NewFile],
) -> Response:
    """Call one function in a new process, with private copies of the files that it takes."""
    loop, turns, sent = asyncio.get_running_loop(), turns_by_server[endpoint.name], False
    deadline = loop.time() + invocation.seconds
    try:
        # The wait is short, because a healthy write with little time left would be killed half-way.
        await asyncio.wait_for(turns.acquire(), min(1, invocation.seconds / 10))
    except TimeoutError:
        return responses.held_up(f"{AT_ONCE} other calls of its module were running.")

    async def exchange(folder: Path) -> Response:
        nonlocal sent
        arguments = attachments.exchanged(
            invocation.arguments, file_arguments, lambda id: _copy(folder / id, files[id])
        )
        if endpoint.sandbox and (user := layout.owner()):
            for path in (folder, *folder.rglob("*")):
                os.chown(path, user, user)
        seconds = deadline - loop.time()
        async with _started(endpoint, seconds, invocation.max_bytes, str(folder)) as host:
            if refusal := invocation.objection(
                await host.answer("Its module could not be imported.")
            ):
                return refusal
            assert host.process.stdin
            sent = True
            asked = {"function": invocation.tool, "arguments": arguments, "key": invocation.key}
            host.process.stdin.write(jsontext.dumps(asked, ensure_ascii=True).encode() + b"\n")
            answer = await host.answer("Its process ended before the function returned.")
        return await event_loop.aside(_response, answer, invocation)

    try:
        with tempfile.TemporaryDirectory(
            prefix="loopwarden-", ignore_cleanup_errors=True
        ) as folder:
            return await event_loop.within(deadline - loop.time(), exchange(Path(folder)))
    except Unavailable as failure:
        # One function's trouble must not open the breaker for the rest of its module.
        return replace(failure.response(may_have_acted=sent), is_services_fault=not sent)
    except OverflowError:
        return (
            responses.too_large(invocation.max_bytes)
            if sent
            else responses.unavailable("Its module is too large.")
        )
    except TimeoutError:
        late = responses.timed_out(invocation.seconds, may_have_acted=sent)
        return replace(late, is_services_fault=not sent)
    except OSError as error:
        return responses.not_sent(f"Its files could not be copied: {error.strerror}.")
    finally:
        turns.release()


@asynccontextmanager
async def _started(
    endpoint: Endpoint, seconds: float, max_bytes: int, files: str | None = None
) -> AsyncIterator[_Host]:
    """Start a process of `function_host`, and kill it and its children on leaving."""
    inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
    # The program is passed as text. Run as a file, it would have our own folder on its path, with
    # a module called `http`.
    host = "-c", HOST.read_text(), endpoint.module or "", str(seconds + _OWN_DEADLINE_SECONDS)
    in_utf_8 = replace(endpoint, env=(("PYTHONUTF8", "1"), *endpoint.env))
    command, environment = in_utf_8.launch(host, inherited, files)
    with tempfile.TemporaryFile("a+b") as stderr:
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
                env=environment,
                cwd=endpoint.cwd,
                start_new_session=True,
                # Escaped as JSON, a byte can take six.
                limit=max(_LONGEST_LISTING, 6 * max_bytes),
            )
        except OSError as error:
            why = f"It could not be started: {error.strerror} ({error.filename})."
            raise Unavailable(why) from None
        try:
            yield _Host(process, stderr)
            # Give the process a second to flush its own files and logs.
            assert process.stdin
            process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 1)
        finally:
            # Kill its children too, which must not act once the call has been judged.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _copy(folder: Path, file: NewFile) -> str:
    folder.mkdir(exist_ok=True)
    (folder / file.name).write_bytes(file.content)
    return str(folder / file.name)


def _response(answer: dict[str, Any], invocation: Invocation) -> Response:
    said = answer["said"]
    match answer["ending"]:
        case "returned":
            files = tuple(NewFile(name, base64.b64decode(data)) for name, data in answer["files"])
            if len(said) + sum(len(file.content) for file in files) > invocation.max_bytes:
                return responses.too_large(invocation.max_bytes)
            return Response(Ending.OK, said, files=files)
        case "unreadable":
            return Response(Ending.OK, flaw=f"could not be passed on ({said})")
        case "unavailable":
            return Response(Ending.LOST, said, "The function failed.")
        case "refused":
            return Response(Ending.ERROR, said, "The function refused, and did nothing.")
        case "raised" if invocation.is_effect:
            return Response(Ending.LOST, said, "The function failed part of the way.")
    return Response(Ending.ERROR, said, "The function raised an error.")
