"""What the ASGI endpoints share: authentication, database calls, and sending replies and errors."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, ParamSpec, TypeVar

from django.db import connection

from approvals.actors import Actor, Permission
from approvals.errors import Refusal, TooBusy
from console.accounts import tokens
from console.http import errors, request_limits
from console.live.hub import hub
from runs.core.values.jsontext import digest
from runs.launch.external_runs import Caller, Stopped

Message = MutableMapping[str, Any]
P = ParamSpec("P")
T = TypeVar("T")

# Fewer threads than the database's pool has connections, so that pages can always get one.
_threads = ThreadPoolExecutor(4, "endpoints")
logger = logging.getLogger(__name__)


async def in_database_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run blocking code on a thread, and then give its database connection back to the pool."""

    def call() -> T:
        try:
            return function(*args, **kwargs)
        finally:
            connection.close()

    return await asyncio.get_running_loop().run_in_executor(_threads, call)


class Unauthorized(Refusal):
    """The request has no valid token."""


class Endpoint:
    """One request to an endpoint. A subclass implements `serve`."""

    access = Permission.START
    methods: ClassVar[tuple[str, ...]] = ("POST",)

    def __init__(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        self.scope, self.receive, self._send = scope, receive, send
        self.headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        self.agent: str = scope["url_route"]["kwargs"]["agent"]
        self.reply_headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
        self.has_begun = False

    @classmethod
    def as_asgi(cls) -> Any:
        async def application(*arguments: Any) -> None:
            await cls(*arguments).handle()

        application.consumer_class = cls  # type: ignore[attr-defined]
        return application

    async def handle(self) -> None:
        """Check the method, the rate and the token, call `serve`, and answer any error."""
        hub.start()
        try:
            if await self.was_answered_early():
                return
            if self.scope["method"] not in self.methods:
                self.reply_headers["allow"] = ", ".join(self.methods)
                message = f"This address takes {self.methods[0]}."
                return await self.fail(405, "wrong_method", message)
            request_limits.count_request(digest(self._token))
            self.actor = await in_database_thread(self.authenticate)
            await self.serve()
        except Refusal as refusal:
            await self.refuse(refusal)
        except Exception as error:
            if outage := errors.outage(error):
                return await self.fail(503, *outage)
            logger.exception("%s failed.", self.scope["path"])
            await self.fail(500, "server_error", "Something went wrong on our side.")

    async def was_answered_early(self) -> bool:
        """Let a subclass answer before the token is checked, and return whether it did."""
        return False

    async def serve(self) -> None:
        """Answer the request, for the authenticated `self.actor`."""
        raise NotImplementedError

    def authenticate(self) -> Actor:
        if not (user := tokens.user_of(f"Bearer {self._token}")):
            raise Unauthorized(
                "unauthorized", "Send a Loopwarden token: `Authorization: Bearer TOKEN`."
            )
        user.actor.require(self.access)
        return user.actor

    @property
    def caller(self) -> Caller:
        key = self.headers.get("loopwarden-run", "").strip()
        session = self.headers.get("x-claude-code-session-id", "").strip()
        return Caller(self.actor, self.agent, key, session)

    @property
    def _token(self) -> str:
        """The caller's Loopwarden token. Some clients send both headers, and only one is ours."""
        given = (self.headers.get(name, "") for name in ("authorization", "x-api-key"))
        return next((t for value in given if (t := value.split(" ")[-1]).startswith("lw_")), "")

    async def body(self) -> bytes:
        """Read the whole body. `daphne_server` has already refused a body that is too large."""
        parts = [await self.receive()]
        while parts[-1].get("more_body"):
            parts.append(await self.receive())
        return b"".join(part.get("body", b"") for part in parts)

    async def until_gone(self) -> None:
        """Wait until the caller disconnects."""
        while (await self.receive())["type"] != "http.disconnect":
            pass

    async def begin(self, status: int, content_type: str) -> None:
        """Send the reply's status and headers."""
        self.has_begun, headers = True, self.reply_headers | {"content-type": content_type}
        pairs = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})

    async def begin_events(self) -> None:
        """Begin a reply of server-sent events."""
        # Without this header, nginx would buffer the events.
        self.reply_headers["x-accel-buffering"] = "no"
        await self.begin(200, "text/event-stream")

    async def write(self, text: str, *, is_last: bool = False) -> None:
        await self._send(
            {"type": "http.response.body", "body": text.encode(), "more_body": not is_last}
        )

    async def answer(self, status: int, body: Any) -> None:
        """Send a whole JSON reply."""
        await self.begin(status, "application/json")
        await self.write(json.dumps(body), is_last=True)

    async def refuse(self, refusal: Refusal) -> None:
        if isinstance(refusal, Stopped):
            self.reply_headers["loopwarden-run-id"] = str(refusal.run_id)
        if isinstance(refusal, TooBusy):
            self.reply_headers["retry-after"] = str(refusal.retry_after_seconds)
        status = 401 if isinstance(refusal, Unauthorized) else errors.status_of(refusal)
        await self.fail(status, refusal.code, refusal.message)

    async def fail(self, status: int, code: str, message: str) -> None:
        """Send an error: as the reply, or as the last event if the reply has begun."""
        if self.has_begun:
            return await self.write(self.error_event(status, code, message), is_last=True)
        if status == 401:
            self.reply_headers["www-authenticate"] = "Bearer"
        return await self.answer(status, self.error_body(status, code, message))

    def error_body(self, status: int, code: str, message: str) -> dict[str, Any]:
        return {"error": {"code": code, "message": message}}

    def error_event(self, status: int, code: str, message: str) -> str:
        return ""


async def unless(gone: Awaitable[None], work: Awaitable[T]) -> T | None:
    """Return the result of `work`, or cancel it and return None if `gone` ends first."""
    leaving, working = asyncio.ensure_future(gone), asyncio.ensure_future(work)
    try:
        await asyncio.wait([leaving, working], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else None
    finally:
        leaving.cancel()
        working.cancel()
