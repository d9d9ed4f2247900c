"""An agent's tools as an MCP server. It keeps no session: the journal has everything."""

import asyncio
import base64
import time
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from approvals.errors import Invalid, Refusal
from console.endpoints.base import Endpoint, Message, in_database_thread, unless
from console.live.hub import hub, wait
from runs.core.format import entries as e
from runs.core.values import jsontext
from runs.journal import files
from runs.launch import caller_waits, external_runs
from runs.models import Asked, Run

IDEMPOTENCY_KEY = "loopwarden/idempotency-key"
INSTRUCTIONS = (
    "People supervise these tools. A call may answer that it is pending: call it again later with "
    "exactly the same arguments to collect its result. That never repeats it."
)
_REPEATED = (
    "This call was already made, and was not sent again. This is its result. To repeat it on "
    "purpose, use a new idempotency key."
)
_NEWS = (e.CallReceipt, e.CallResolved, e.RunStopped)
# After one of these, a call that leaves only while its caller waits may need a new go-ahead.
_MOVES = (e.RunQueued, e.RunWaiting)


class Tools(Endpoint):
    """One MCP request, which lists the agent's tools or calls one in an outside run."""

    _status: int | None = None
    _waiting: caller_waits.Waiting | None = None

    async def serve(self) -> None:
        self._agent = await in_database_thread(
            external_runs.agent_for_endpoint, self.actor, self.agent, "mcp"
        )
        self._body = await self.body()
        if (cancelled := _cancelled_request(self._body)) is not None:
            await in_database_thread(caller_waits.request_cancel, self.caller, cancelled)
        # The SDK notices a disconnection only in the newest version of the protocol.
        await unless(self.until_gone(), self._answer())
        if self._waiting and not self.has_begun:
            await in_database_thread(self._waiting.leave)

    async def _answer(self) -> None:
        server = Server(
            "loopwarden",
            instructions=INSTRUCTIONS,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )
        # Reply with JSON, not a stream, so that the headers can name the call's run.
        manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
        received: asyncio.Queue[Message] = asyncio.Queue()
        received.put_nowait({"type": "http.request", "body": self._body})
        async with manager.run():
            await manager.handle_request(self.scope, received.get, self._with_our_headers)

    def _arguments(self) -> dict[str, Any]:
        """Parse the call's arguments from the raw body, because the SDK rounds long decimals."""
        try:
            return jsontext.loads(self._body.decode())["params"].get("arguments") or {}
        except jsontext.UnusableJson as error:
            raise Invalid(
                "invalid_arguments", f"The call was not sent: its input {error}."
            ) from None

    async def _with_our_headers(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.has_begun = True
            ours = [(name.encode(), value.encode()) for name, value in self.reply_headers.items()]
            message["headers"] = [*message.get("headers", ()), *ours]
            message["status"] = self._status or message["status"]
        await self._send(message)

    async def _list(self, context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    **tool,
                    annotations=types.ToolAnnotations(read_only_hint=effect not in e.EFFECTS),
                )
                for tool, effect in await in_database_thread(external_runs.tools_for, self.caller)
            ]
        )

    async def _call(
        self, context: Any, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        key = str(
            (context.meta or {}).get(IDEMPOTENCY_KEY) or self.headers.get("idempotency-key", "")
        )
        try:
            asked = await in_database_thread(self._ask, params.name, key, context.request_id)
            self.reply_headers["loopwarden-run-id"] = str(asked.run_id)
            outcome = await self._wait_for(asked)
            # The caller may have lost access while waiting.
            await in_database_thread(
                lambda: external_runs.agent_for_endpoint(self.authenticate(), self.agent, "mcp")
            )
            if outcome.is_stopped:
                raise external_runs.Stopped(asked.run_id, "stopped", outcome.text)
        except external_runs.Stopped as stopped:
            self._status, self.reply_headers["loopwarden-run-id"] = 403, str(stopped.run_id)
            raise MCPError(types.INVALID_REQUEST, stopped.message) from None
        except Refusal as refusal:
            return _result(refusal.message, "refused")
        about = {"loopwarden/run": str(asked.run_id), "loopwarden/call": asked.call}
        if not (ending := outcome.ending):
            return _result(
                f"Pending. {outcome.text}\n{self._how_to_collect(params.name)}",
                "pending",
                about | {"loopwarden/request": outcome.request},
                is_error=self._agent.pending_is_error,
            )
        images = await in_database_thread(_images, ending.files)
        is_old = await in_database_thread(external_runs.call_collect, asked)
        status = outcome.status
        was_made = is_old and not key and status != "cancelled"
        text = f"{_REPEATED}\n{outcome.text}" if was_made else outcome.text
        return _result(text, status, about, images, is_error=status != "done")

    def _ask(self, tool: str, key: str, request_id: Any) -> Asked:
        call = self.caller, tool, self._arguments(), key
        if not (seconds := self._agent.withdraw_after_seconds):
            return external_runs.call_ask(*call)
        self._waiting = caller_waits.call_ask_and_wait(
            *call, request_id=request_id, patience_seconds=seconds
        )
        return self._waiting.asked

    def _how_to_collect(self, tool: str) -> str:
        how = (
            f"Call {tool} again with exactly the same arguments to collect the result. "
            "That does not repeat it."
        )
        if seconds := self._agent.withdraw_after_seconds:
            return f"{how} Unless you do so within {seconds.normalize():f} s, it is withdrawn."
        return how

    async def _wait_for(self, asked: Asked) -> external_runs.Outcome:
        """Wait until the call ends, its run stops, or the agent's `hold_seconds` are over."""
        woken, give_up_at = asyncio.Event(), time.monotonic() + float(self._agent.hold_seconds)
        run = await in_database_thread(Run.objects.only("seq").get, id=asked.run_id)
        kinds = _NEWS + _MOVES if self._waiting else _NEWS
        with hub.watching(run, woken) as watch:
            while True:
                seq, look_again_at = watch.seq, give_up_at
                if self._waiting:
                    seconds = await in_database_thread(self._waiting.renew)
                    give_up_at = give_up_at if seconds else 0
                    look_again_at = min(give_up_at, time.monotonic() + (seconds or 0))
                outcome = await in_database_thread(
                    external_runs.outcome_of, asked.run_id, asked.call, asked.seq
                )
                if outcome.ending or outcome.is_stopped or time.monotonic() >= give_up_at:
                    return outcome
                while (left := look_again_at - time.monotonic()) > 0:
                    news = watch.after(seq)
                    if news is None or any(isinstance(record.entry, kinds) for record in news):
                        break
                    await wait(woken, left)


def _cancelled_request(body: bytes) -> str | int | None:
    """Return the id of the request that this message cancels, if it is such a message."""
    try:
        return types.CancelledNotification.model_validate_json(body).params.request_id
    except ValidationError:
        return None


def _images(attached: tuple[e.Attachment, ...]) -> list[types.ImageContent]:
    return [
        types.ImageContent(
            data=base64.b64encode(files.content_of(shown.id)).decode(), mime_type=shown.media_type
        )
        for shown in (file.shown for file in attached)
        if shown and shown.media_type.startswith("image/")
    ]


def _result(
    text: str,
    status: str,
    about: dict[str, Any] | None = None,
    images: list[types.ImageContent] | None = None,
    *,
    is_error: bool = True,
) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(text=text), *(images or ())],
        is_error=is_error,
        _meta={"loopwarden/status": status} | {k: v for k, v in (about or {}).items() if v},
    )
