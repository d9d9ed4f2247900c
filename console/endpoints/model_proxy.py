"""The model proxy at /gateway: an agent's model in its own protocol, within the run's budget."""

import asyncio
import logging
import time
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import Error

from approvals.errors import Invalid, Refusal
from console.endpoints import model_proxy_wires as wires
from console.endpoints.base import Endpoint, in_database_thread
from console.live.hub import hub, wait
from runs.config.model import ModelConfig
from runs.core.format.reasons import Reason
from runs.core.model.proxied_requests import ProxiedRequest, Unbounded
from runs.core.model.replies import NoReply
from runs.core.values import jsontext
from runs.doors import model_proxy, model_proxy_leases, model_proxy_routes
from runs.models import Run

# The headers of a provider's error that its SDKs read. Others may describe our account there.
_OF_AN_ERROR = ("request-id", "x-request-id", "x-should-retry", "retry-after", "retry-after-ms")
# Room can also appear without news of the run, as when a pool is raised or a lease expires.
_LOOK_AGAIN_SECONDS = 1
# Keeps the relaying tasks alive, because the event loop holds its tasks only weakly.
_relaying: set[asyncio.Task[None]] = set()
_unsettled: dict[str, model_proxy.Reserved] = {}
_renewing: asyncio.Task[None] | None = None

logger = logging.getLogger(__name__)


def settle_the_rest() -> None:
    """Give up the model calls that are still open as the process stops.

    Each is charged its whole reservation, so that its run need not wait for it.
    """
    for reserved in _unsettled.values():
        reserved.give_up()


def _hold_on_to(reserved: model_proxy.Reserved) -> None:
    """Note a call as unsettled, and renew its lease for as long as it is."""
    global _renewing
    _unsettled[reserved.called.attempt] = reserved
    if not _renewing or _renewing.done():
        _renewing = asyncio.create_task(_renew_leases())


async def _renew_leases() -> None:
    while _unsettled:
        await asyncio.sleep(settings.LEASE_SECONDS / 4)
        try:
            await in_database_thread(model_proxy_leases.renew, list(_unsettled))
        except Error as error:
            logger.warning("The leases of relayed model calls could not be renewed: %s", error)


class _Proxy(Endpoint):
    """A request to the model proxy, whose errors are in its caller's protocol."""

    @cached_property
    def wire(self) -> wires.Wire:
        return wires.at(self.scope["path"])

    @property
    def passed_on(self) -> dict[str, str]:
        """The caller's headers that are forwarded to the provider."""
        names = self.wire.passed_on
        return {name: self.headers[name] for name in names if self.headers.get(name, "é").isascii()}

    async def read(self, *, is_counting: bool = False) -> ProxiedRequest:
        try:
            return await in_database_thread(
                self.wire.request_type.parse, await self.body(), is_counting=is_counting
            )
        except Unbounded as error:
            raise Invalid("invalid_request", str(error)) from None

    async def pass_on(self, failure: NoReply) -> None:
        """Report the provider's failure: unchanged, if it is an error of the caller's protocol."""
        if failure.retry_after:
            self.reply_headers["retry-after"] = f"{failure.retry_after:.0f}"
        for name, value in failure.answer.headers.items() if failure.answer else ():
            if name.lower() in _OF_AN_ERROR and value.isascii() and value.isprintable():
                self.reply_headers[name.lower()] = value
        # The caller must not take this for its own token, and it may quote a part of our key.
        if failure.cause == Reason.BAD_API_KEY:
            message = "The provider refuses Loopwarden's account. Ask an admin."
            return await self.fail(403, failure.cause, message)
        status, error = failure.status or 502, failure.answer.body if failure.answer else ""
        if self.has_begun and (event := self.wire.error_event(error)):
            return await self.write(event, is_last=True)
        if self.has_begun or not wires.is_an_error(error):
            return await self.fail(status, failure.cause, failure.detail)
        self.reply_headers["loopwarden-error"] = failure.cause
        await self.begin(status, "application/json")
        return await self.write(error, is_last=True)

    async def refuse(self, refusal: Refusal) -> None:
        if isinstance(refusal, model_proxy.Unavailable):
            return await self.fail(self.wire.outage_status, refusal.code, refusal.message)
        return await super().refuse(refusal)

    async def fail(self, status: int, code: str, message: str) -> None:
        self.reply_headers["loopwarden-error"] = code
        await super().fail(400 if status == 422 else status, code, message)

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        return self.wire.error_body(status, code, message)

    def error_event(self, status: int, code: str, message: str) -> str:
        error = self.error_body(status, code, message)
        return self.wire.error_event(jsontext.dumps(error, ensure_ascii=True))


class Models(_Proxy):
    """The list of the agent's models, with the fields that either maker's SDK expects."""

    methods = ("GET",)

    @cached_property
    def wire(self) -> wires.Wire:
        return wires.MessagesWire() if "anthropic-version" in self.headers else wires.ChatWire()

    async def serve(self) -> None:
        offered = await in_database_thread(model_proxy_routes.offered, self.caller)
        models = list({model.id: _described(model) for model in offered}.values())
        page = {"has_more": False, "first_id": models[0]["id"], "last_id": models[-1]["id"]}
        await self.answer(200, {"object": "list", "data": models} | page)


class Counting(_Proxy):
    """A request to count the tokens of a Messages request."""

    async def serve(self) -> None:
        request = await self.read(is_counting=True)
        route = await in_database_thread(model_proxy.route, self.caller, self.passed_on)
        if isinstance(counted := await asyncio.wrap_future(route.count(request)), NoReply):
            return await self.pass_on(counted)
        return await self.answer(200, {"input_tokens": counted})


class ModelCall(_Proxy):
    """A model call in any protocol: its worst case is reserved, and it is forwarded and settled."""

    async def serve(self) -> None:
        request = await self.read()
        counted, counted_by = await self._count(request)
        # Relay in a task of its own, which still settles the call if the caller disconnects.
        _relaying.add(task := asyncio.create_task(self._relay(request, counted, counted_by)))
        task.add_done_callback(_relaying.discard)
        await asyncio.shield(task)

    async def _count(self, request: ProxiedRequest) -> tuple[int | None, str]:
        """Return the tokens of a prompt with files and the model that counted them, if one can."""
        if request.has_files and request.counted_fields:
            route = await in_database_thread(
                model_proxy.route, self.caller, self.passed_on, request.api
            )
            answer = await asyncio.wrap_future(route.count(request))
            if isinstance(answer, int) and answer > 0:
                return answer, route.name
        return None, ""

    async def _reserve(
        self, request: ProxiedRequest, counted: int | None, counted_by: str
    ) -> model_proxy.Reserved | None:
        """Reserve the call, and wait for room if need be. Return None if the caller has left."""
        began, woken = time.monotonic(), asyncio.Event()
        gone = asyncio.ensure_future(self.until_gone())
        try:
            while not gone.done():
                try:
                    return await in_database_thread(
                        model_proxy.reserve,
                        *(self.caller, self.passed_on, request, counted, counted_by),
                    )
                except model_proxy.Crowded as crowded:
                    if (left := began + float(crowded.hold_seconds) - time.monotonic()) <= 0:
                        raise
                    with hub.watching(Run(id=crowded.run_id, seq=crowded.seq), woken):
                        await wait(woken, min(left, _LOOK_AGAIN_SECONDS))
                # The caller may have lost access while waiting.
                self.actor = await in_database_thread(self.authenticate)
        finally:
            gone.cancel()
        return None

    async def _relay(self, request: ProxiedRequest, counted: int | None, counted_by: str) -> None:
        if not (reserved := await self._reserve(request, counted, counted_by)):
            return
        self.reply_headers["loopwarden-run-id"] = str(reserved.run_id)
        _hold_on_to(reserved)
        try:
            answer = await self._forward(request, reserved)
        finally:
            del _unsettled[reserved.called.attempt]
        if isinstance(answer, NoReply):
            await self.pass_on(answer)
        elif self.has_begun:
            await self.write(self.wire.ending, is_last=True)
        elif not self.wire.can_carry(answer):
            await self.fail(502, "unusable_reply", "The reply ended in the middle of a tool call.")
        else:
            await self.begin(200, "application/json")
            await self.write(jsontext.dumps(answer.message, ensure_ascii=True), is_last=True)

    async def _forward(
        self, request: ProxiedRequest, reserved: model_proxy.Reserved
    ) -> model_proxy.Answer:
        """Send the call, stream its reply if the caller asked for that, and settle it."""
        loop, events = asyncio.get_running_loop(), asyncio.Queue[tuple[str, str] | None]()

        def on_event(kind: str, data: str) -> None:
            if request.body.get("stream"):
                loop.call_soon_threadsafe(events.put_nowait, (kind, data))

        answering = asyncio.wrap_future(reserved.forward(on_event))
        answering.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                if not self.has_begun:
                    await self.begin_events()
                if text := self.wire.relayed(request, *event):
                    await self.write(text)
        finally:
            await in_database_thread(reserved.settle, answer := await answering)
        return answer


def _described(model: ModelConfig) -> dict[str, Any]:
    return {
        "id": model.id,
        # OpenAI's fields.
        "object": "model",
        "created": 0,
        "owned_by": "loopwarden",
        # Anthropic's.
        "type": "model",
        "created_at": "1970-01-01T00:00:00Z",
        "display_name": model.label or model.id,
        "lifecycle": "active",
        "max_input_tokens": model.window,
    }
