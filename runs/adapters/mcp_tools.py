"""Listing and calling an MCP server's tools, through the official SDK."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import httpx2
import mcp

from runs.adapters import mcp_connections
from runs.adapters.mcp_connections import Connection, Heard
from runs.adapters.programs import KEY_IN_META, Endpoint, Invocation, Unavailable
from runs.config.server import INSTRUCTIONS
from runs.core.tools import json_answers, mcp_results, responses
from runs.core.tools.responses import Ending, Response
from runs.core.values import costly_work
from runs.system import event_loop

_REFUSALS = (mcp.types.INVALID_PARAMS, mcp.types.METHOD_NOT_FOUND)


@dataclass
class _Progress:
    """How far a call has got, which decides what a timeout means."""

    connection: Connection | None = None
    sent: bool = False


async def tools(endpoint: Endpoint, token: str | None) -> dict[str, Any]:
    """Return a server's tools and its current instructions. Raises `Unavailable`."""
    with ExitStack() as stack:
        listing = await _reach(endpoint, token, stack, _Progress())
    if INSTRUCTIONS in listing:
        return listing
    # Current instructions need a new handshake. That gets a connection of its own, as the calls'
    # session may hold state that runs rely on.
    with Connection(endpoint, token).in_use() as fresh:
        return await fresh.tools()


async def call(endpoint: Endpoint, token: str | None, invocation: Invocation) -> Response:
    """Call one of a server's tools, once, and return how that ended."""
    progress = _Progress()
    try:
        answer = await event_loop.within(
            invocation.seconds, _call(endpoint, token, invocation, progress)
        )
    except Unavailable as failure:
        return failure.response()
    except TimeoutError:
        # A server that has stopped listing its tools is hung. One that is still starting may go on.
        if progress.connection and progress.connection.has_answered and not progress.sent:
            progress.connection.retire()
        return responses.timed_out(invocation.seconds, may_have_acted=progress.sent)
    if not isinstance(answer, Response):
        answer = await event_loop.aside(_read, answer, invocation.max_bytes, size=len(answer))
    # Servers' SDKs report a crash in mid-write, or a bad result after it, as they do a refusal.
    is_doubtful = answer.ending is Ending.ERROR and (answer.status or 200) < 400
    return replace(answer, leaves_doubt=is_doubtful and not invocation.trusts_errors)


def _read(message: bytes, max_bytes: int) -> Response:
    try:
        return json_answers.by_size(mcp_results.read, message, max_bytes)
    except costly_work.TooMuch as error:
        return Response(Ending.LOST, words=f"Reading the server's answer {error}.")


async def _reach(
    endpoint: Endpoint, token: str | None, stack: ExitStack, progress: _Progress
) -> dict[str, Any]:
    """Return the server's listing, reconnecting once if a kept connection has failed.

    Nothing else reconnects, so that always happens before a call is sent.
    """
    while True:
        connection = stack.enter_context(mcp_connections.connection_to(endpoint, token).in_use())
        is_old = connection.has_answered and not progress.connection
        progress.connection = connection
        try:
            return await connection.tools()
        except Unavailable as failure:
            if not is_old or failure.status in (401, 429):
                raise


async def _call(
    endpoint: Endpoint, token: str | None, invocation: Invocation, progress: _Progress
) -> Response | bytes:
    """Return the message that holds the result, or else how the call ended."""
    with ExitStack() as stack:
        if refusal := invocation.objection(await _reach(endpoint, token, stack, progress)):
            return refusal
        assert progress.connection
        heard, progress.sent = mcp_connections.listen(), True
        meta: Any = invocation.meta | ({KEY_IN_META: invocation.key} if invocation.key else {})
        try:
            # Not `Client.call_tool`, which may send a call again by itself.
            result = await progress.connection.client.session.call_tool(
                invocation.tool, invocation.arguments, meta=meta or None, allow_input_required=True
            )
        except Exception as error:
            return _failed(progress.connection, error, heard, is_effect=invocation.is_effect)
        if not isinstance(result, mcp.types.CallToolResult):
            why = "The tool stopped to ask for more input, which is not supported."
            return Response(Ending.LOST if invocation.is_effect else Ending.ERROR, words=why)
        ticket = str((result.meta or {}).get(mcp_results.TICKET))
        malformed = responses.unavailable(
            "The server did not answer as MCP requires.", may_have_acted=True
        )
        return progress.connection.wire.results.pop(ticket, malformed)


def _failed(connection: Connection, error: Exception, heard: Heard, *, is_effect: bool) -> Response:
    """Return the response for a call that raised, and say whether it may have acted."""
    failure, status = connection.failure(error, heard), heard.status or 200
    never_connected = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    if status in (401, 404, 429) or (never_connected and not heard.status):
        return failure.response()
    if isinstance(error, mcp.MCPError) and status < 500 and status not in (408, 409):
        is_servers_word = error.code not in (mcp.types.CONNECTION_CLOSED, mcp.types.PARSE_ERROR)
        if status >= 400 or error.code in _REFUSALS or (is_servers_word and not is_effect):
            return Response(Ending.ERROR, error.message, failure.why, status=heard.status)
    return failure.response(may_have_acted=True)
