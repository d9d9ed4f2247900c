"""The bytes between the MCP SDK and a server.

The SDK parses each message on the event loop, and rounds decimals as it does. So a tool's result is
taken out here, as it was sent, and the SDK gets a ticket for it.
"""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO

import anyio
import httpx2
from mcp.client.stdio import get_default_environment
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from runs.adapters.programs import Endpoint
from runs.core.tools import json_answers, mcp_results
from runs.core.values import costly_work
from runs.system import event_loop

LARGEST_MESSAGE_BYTES = 300 * 2**20
_EXIT_SECONDS = 2


class Wire:
    """The transport of one connection, which keeps tools' results aside from the SDK."""

    def __init__(self) -> None:
        # Whole messages, by ticket.
        self.results: dict[str, bytes] = {}

    async def intercept(self, response: httpx2.Response) -> None:
        """Swap the results in an HTTP response for tickets. This is a hook of the SDK's client."""
        kind = response.headers.get("content-type", "").lower()
        if kind.startswith(("application/json", "text/event-stream")):
            sent = httpx2.Response(
                response.status_code,
                headers=response.headers.copy(),
                stream=response.stream,
                request=response.request,
            )
            response.headers.pop("content-encoding", None)
            read = self._whole if kind.startswith("application/json") else self._events
            response.stream = _Rewritten(read(sent), sent)

    @asynccontextmanager
    async def stdio(self, endpoint: Endpoint, errors: TextIO) -> AsyncIterator[Any]:
        """Start a server's program, and yield the two streams that the SDK takes as a transport."""
        command, environment = endpoint.launch((), get_default_environment())
        process = await anyio.open_process(
            command,
            env=environment,
            cwd=endpoint.cwd,
            stderr=errors,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        stdin, stdout = process.stdin, process.stdout
        to_sdk, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, from_sdk = anyio.create_memory_object_stream[SessionMessage]()

        async def read() -> None:
            with to_sdk, suppress(*_BROKEN, costly_work.TooMuch):
                async for line in _lines(stdout):
                    # Servers print banners there too.
                    with suppress(ValueError):
                        message = await self._for_sdk(line)
                        parsed = jsonrpc_message_adapter.validate_json(message, by_name=False)
                        await to_sdk.send(SessionMessage(parsed))

        async def write() -> None:
            with to_sdk, from_sdk, suppress(*_BROKEN):
                async for each in from_sdk:
                    line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                    await stdin.send(line.encode() + b"\n")

        tasks = [asyncio.create_task(read()), asyncio.create_task(write())]
        try:
            with incoming, outgoing:
                yield incoming, outgoing
        finally:
            with anyio.CancelScope(shield=True):
                with anyio.move_on_after(_EXIT_SECONDS), suppress(*_BROKEN):
                    await asyncio.wait(tasks[1:], timeout=0.5)
                    await stdin.aclose()
                    await process.wait()
                for task in tasks:
                    task.cancel()
                if process.returncode is None:
                    await terminate_posix_process_tree(process, _EXIT_SECONDS)
                with anyio.move_on_after(_EXIT_SECONDS):
                    await process.aclose()

    async def _for_sdk(self, message: bytes) -> bytes:
        """Return the message that the SDK should see. A tool's result is kept under a ticket."""
        ticket = uuid.uuid4().hex
        stand_in, is_result = await event_loop.aside(
            json_answers.by_size, mcp_results.stand_in, message, ticket, size=len(message)
        )
        if is_result:
            self.results[ticket] = message
        return stand_in or message

    async def _whole(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        chunks, size = [], 0
        async for chunk in response.aiter_bytes():
            chunks.append(chunk)
            if (size := size + len(chunk)) > LARGEST_MESSAGE_BYTES:
                raise httpx2.ReadError("The message is too large.")
        yield await self._for_sdk(b"".join(chunks))

    async def _events(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        async for event in httpx2.EventSource(response, max_event_size=LARGEST_MESSAGE_BYTES):
            fields = {"event": event.event, "id": event.id, "retry": event.retry}
            head = "".join(f"{k}: {v}\n" for k, v in fields.items() if v not in (None, ""))
            data = await self._for_sdk(event.data.encode())
            yield head.encode() + b"data: " + data.replace(b"\n", b"\ndata: ") + b"\n\n"


_BROKEN = (anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)


class _Rewritten(httpx2.AsyncByteStream):
    def __init__(self, chunks: AsyncIterator[bytes], source: httpx2.Response) -> None:
        self._chunks, self._source = chunks, source

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._chunks:
                yield chunk
        except costly_work.TooMuch as error:
            raise httpx2.ReadError(f"Reading the message {error}.") from None

    async def aclose(self) -> None:
        await self._source.aclose()


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield whole lines, and stop at a line that is over the size limit."""
    pending, size = list[bytes](), 0
    async for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*pending, end])
            pending, size = [], 0
        pending.append(rest)
        if (size := size + len(rest)) > LARGEST_MESSAGE_BYTES:
            return
