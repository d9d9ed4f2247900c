"""A process's connections to MCP servers, kept across calls. All of it runs on the event loop."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, TextIO

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation
from mcp_types import methods
from pydantic import ValidationError

from runs.adapters import http_clients
from runs.adapters.mcp_wire import LARGEST_MESSAGE_BYTES, Wire
from runs.adapters.programs import KEPT_OF_STDERR, START_SECONDS, Endpoint, Unavailable, last_lines
from runs.config.server import INSTRUCTIONS
from runs.core.tools import rate_limits
from runs.system import event_loop

LIST_SECONDS = 30
MOST_PAGES = 1000
_AS_SENT = f"as-sent-{uuid.uuid4()}"
_KIND_OF_MESSAGE = "mcp.message_kind"


@dataclass
class Heard:
    """The HTTP answer to an asyncio task's last message, which the SDK's errors leave out."""

    status: int | None = None
    retry_after: float | None = None


_heard: ContextVar[Heard] = ContextVar("heard")
_open: dict[str, "Connection"] = {}
_all: set["Connection"] = set()


def listen() -> Heard:
    """Return a `Heard` that will record the HTTP answers to this asyncio task's requests."""
    _heard.set(heard := Heard())
    return heard


@dataclass(eq=False)
class Connection:
    """One session with an MCP server, which connects when it is created and is shared by calls."""

    endpoint: Endpoint
    token: str | None
    client: mcp.Client = field(init=False)
    has_answered: bool = False

    def __post_init__(self) -> None:
        self.wire = Wire()
        self._users = 0
        self._failure: Unavailable | None = None
        self._ready, self._closing = asyncio.Event(), asyncio.Event()
        self._listing: asyncio.Task[dict[str, Any] | Unavailable] | None = None
        self._stderr = bytearray()
        # The SDK's contexts must be left by the task that entered them.
        self.task = asyncio.create_task(self._hold_session())
        _all.add(self)

    async def tools(self) -> dict[str, Any]:
        """Ask the server for its tools afresh, which also proves that it is there.

        Raises `Unavailable`.
        """
        await self._ready.wait()
        if self._failure:
            raise self._failure
        if not self._listing or self._listing.done():
            self._listing = asyncio.create_task(self._list())
        if isinstance(listing := await asyncio.shield(self._listing), Unavailable):
            raise listing
        return listing

    def retire(self) -> None:
        """Take no more calls, and close once those in flight have ended."""
        if _open.get(self.endpoint.name) is self:
            del _open[self.endpoint.name]
        if not self._users:
            self._closing.set()
            if not self._ready.is_set():
                self.task.cancel()

    @contextmanager
    def in_use(self) -> Iterator["Connection"]:
        """Keep the connection open for the length of the block, even if it is retired."""
        self._users += 1
        try:
            yield self
        finally:
            self._users -= 1
            if not self._users:
                # Drop the results that arrived after their calls had given up.
                self.wire.results.clear()
            if _open.get(self.endpoint.name) is not self:
                self.retire()

    def failure(self, error: BaseException, heard: Heard) -> Unavailable:
        """Return an error of the SDK as an `Unavailable` that says in plain words what failed."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        said = last_lines(bytes(self._stderr), was_cut=len(self._stderr) >= KEPT_OF_STDERR)
        if heard.status and heard.status >= 300:
            why = f"The server answered {heard.status}."
        elif isinstance(error, TimeoutError):
            why = "The server did not answer in time."
        elif isinstance(error, OSError) and self.endpoint.command:
            why = f"The server could not be started: {error.strerror} ({error.filename})."
        elif isinstance(error.__cause__ or error, httpx2.ConnectError | httpx2.ConnectTimeout):
            why = "The server could not be reached."
        elif isinstance(error, mcp.MCPError) and error.code == mcp.types.CONNECTION_CLOSED:
            why = "The server exited." if self.endpoint.command else "The connection broke."
        # The SDK's own text on a parse error quotes parts of the answer, and so of any secret.
        elif isinstance(error, mcp.MCPError) and error.code != mcp.types.PARSE_ERROR:
            why, said = f"The server answered with error {error.code}.", error.message
        elif isinstance(error, httpx2.HTTPError | httpx2.InvalidURL | UnicodeError):
            # The error's own text may quote a header, and so a secret.
            why = "The request could not be made. Check the server's URL, headers and secrets."
        else:
            why = "The server did not answer as MCP requires."
        return Unavailable(why, said, heard.status, heard.retry_after)

    async def _hold_session(self) -> None:
        """Connect, and keep the session open until the connection is retired."""
        heard = listen()
        try:
            async with asyncio.timeout(START_SECONDS) as starting, AsyncExitStack() as stack:
                client = mcp.Client(
                    await self._transport(stack),
                    cache=None,
                    middleware=[_set_aside_malformed_tools],
                    # The SDK would raise after the tool had run. The result gate checks instead.
                    validate_tool_results=False,
                    client_info=Implementation(name="loopwarden", version=version("loopwarden")),
                )
                self.client = await stack.enter_async_context(client)
                starting.reschedule(None)
                self._ready.set()
                await self._closing.wait()
        except Exception as error:
            self._failure = self.failure(error, heard)
        finally:
            self._failure = self._failure or Unavailable("The connection was closed.")
            self._ready.set()
            self.retire()
            _all.discard(self)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        endpoint = self.endpoint
        if not endpoint.url:
            return self.wire.stdio(endpoint, await stack.enter_async_context(self._error_pipe()))

        async def authorize(request: httpx2.Request) -> None:
            if self.token:
                request.headers["Authorization"] = f"Bearer {self.token}"

        http = http_clients.own_client(httpx2.URL(endpoint.url))
        http.headers.update({name: value.strip() for name, value in endpoint.headers})
        http.event_hooks = {
            "request": [authorize],
            "response": [_record_status, self.wire.intercept],
        }
        return streamable_http_client(
            endpoint.url,
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=LARGEST_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        )

    @asynccontextmanager
    async def _error_pipe(self) -> AsyncIterator[TextIO]:
        """Yield a pipe for the server's standard error, and keep the end of what comes through.

        What a server prints may hold its secrets, so it does not go to our log.
        """
        reader, writer = os.pipe()
        loop = asyncio.get_running_loop()

        def read() -> None:
            self._stderr += os.read(reader, KEPT_OF_STDERR)
            del self._stderr[:-KEPT_OF_STDERR]

        loop.add_reader(reader, read)
        try:
            with open(writer, "w") as pipe:
                yield pipe
        finally:
            loop.remove_reader(reader)
            os.close(reader)

    async def _list(self) -> dict[str, Any] | Unavailable:
        heard = listen()
        try:
            listing = await event_loop.within(LIST_SECONDS, self._all_pages())
        except Exception as error:
            # A server that only wants a new token, or fewer requests, keeps its session.
            if heard.status not in (401, 429):
                self.retire()
            return self.failure(error, heard)
        # Instructions come with the handshake, so a remote server may have changed them since. They
        # are therefore left out of its later listings.
        if not (self.has_answered and self.endpoint.url):
            listing[INSTRUCTIONS] = {"instructions": self.client.instructions or ""}
        self.has_answered = True
        return listing

    async def _all_pages(self) -> dict[str, Any]:
        listing: dict[str, Any] = {}
        cursor: str | None = None
        for _ in range(MOST_PAGES):
            params = mcp.types.PaginatedRequestParams(cursor=cursor) if cursor else None
            page = await self.client.session.list_tools(params=params)
            for tool in (each for each in page.tools if each.name != INSTRUCTIONS):
                listing[tool.name] = (tool.meta or {}).get(_AS_SENT) or tool.model_dump(
                    mode="json", by_alias=True, exclude_none=True, exclude={"meta", "icons"}
                )
            if not (cursor := page.next_cursor):
                return listing
        raise ValueError


def connection_to(endpoint: Endpoint, token: str | None) -> Connection:
    """Return the shared connection to a server, or a new one if its endpoint has changed."""
    if (known := _open.get(endpoint.name)) and known.endpoint != endpoint:
        known.retire()
    if endpoint.name not in _open:
        _open[endpoint.name] = Connection(endpoint, token)
    _open[endpoint.name].token = token
    return _open[endpoint.name]


async def close_all_but(names: Collection[str]) -> None:
    """Retire the connections to all other servers, and wait briefly for them to close."""
    unwanted = [each for each in _all if each.endpoint.name not in names]
    for connection in unwanted:
        connection.retire()
    if unwanted:
        await asyncio.wait([connection.task for connection in unwanted], timeout=6)


async def _set_aside_malformed_tools(context: Any, call_next: Any) -> Any:
    """Replace each malformed tool in a listing with a stand-in that carries its definition.

    The SDK would refuse the whole page for one such tool. Pinning later says what is wrong with it.
    """
    result = await call_next(context)
    if context.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    named = (t for t in result["tools"] if isinstance(t, dict) and isinstance(t.get("name"), str))
    return result | {"tools": [_well_formed(tool) for tool in named]}


def _well_formed(tool: dict[str, Any]) -> dict[str, Any]:
    """Return the tool if the SDK would accept it, or else a stand-in that carries it."""
    try:
        page = {"tools": [tool]}
        methods.validate_server_result("tools/list", "2025-11-25", page)
    except ValidationError:
        return {"name": tool["name"], "inputSchema": {"type": "object"}, "_meta": {_AS_SENT: tool}}
    return tool


async def _record_status(response: httpx2.Response) -> None:
    """Record an HTTP answer's status in the `Heard` of the asyncio task that is listening."""
    # Only requests count. A 429 to our reply to a server's ping would pass for that of the call.
    is_ours = response.request.extensions.get(_KIND_OF_MESSAGE) == "request"
    if is_ours and (heard := _heard.get(None)):
        is_limited = rate_limits.is_rate_limited(response.status_code, response.headers)
        heard.status = 429 if is_limited else response.status_code
        heard.retry_after = http_clients.retry_after(response)
