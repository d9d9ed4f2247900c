"""Waiting for a run or a call without holding a thread, as the API's `?wait=` and the hooks do."""

import asyncio
import re
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qs

from django.db import Error

from approvals.errors import Refusal
from console.accounts import tokens
from console.api.schemas import LONGEST_WAIT_SECONDS
from console.endpoints.base import Message, in_database_thread, unless
from console.live.hub import hub, wait
from runs import access
from runs.core.format.status import STOPPED
from runs.launch import calls_by_id
from runs.models import Run

_POLLED = re.compile(r"/api/v1/(runs|calls)/([^/]+)")

Receive = Callable[[], Awaitable[Message]]
Application = Callable[[Any, Any, Any], Awaitable[None]]


async def until(is_over: Callable[[], bool], run_id: uuid.UUID, seconds: float) -> bool:
    """Ask `is_over` whenever the run has news, and return whether it said so within `seconds`."""
    woken, give_up_at = asyncio.Event(), time.monotonic() + seconds
    hub.start()
    run = await in_database_thread(Run.objects.only("seq").get, id=run_id)
    with hub.watching(run, woken) as watch:
        while True:
            seq = watch.seq
            if await in_database_thread(is_over):
                return True
            while watch.seq == seq:
                if (left := give_up_at - time.monotonic()) <= 0:
                    return False
                await wait(woken, left)
            if time.monotonic() >= give_up_at:
                return await in_database_thread(is_over)


def after_waiting(django: Application) -> Application:
    """Return an application that does what `?wait=` asks for, and then lets Django answer.

    Django would keep a thread for each caller that waits. It still gives every answer, errors
    included, and so checks the token again after the wait.
    """

    async def application(scope: Message, receive: Receive, send: Any) -> None:
        polled = scope["method"] == "GET" and _POLLED.fullmatch(scope["path"])
        if not (polled and 0 < (seconds := _seconds_in(scope)) <= LONGEST_WAIT_SECONDS):
            return await django(scope, receive, send)
        heard: list[Message] = []

        async def until_gone() -> None:
            while not heard or heard[-1]["type"] != "http.disconnect":
                heard.append(await receive())

        async def again() -> Message:
            return heard.pop(0) if heard else await receive()

        token = dict(scope["headers"]).get(b"authorization", b"").decode("latin-1")
        with suppress(Refusal, Error, Run.DoesNotExist):
            if awaited := await in_database_thread(_awaited, token, *polled.groups()):
                await unless(until_gone(), until(*awaited, seconds))
        return await django(scope, again, send)

    return application


def _seconds_in(scope: Message) -> float:
    try:
        return float(parse_qs(scope["query_string"].decode("latin-1")).get("wait", ["0"])[-1])
    except ValueError:
        return 0


def _awaited(token: str, kind: str, name: str) -> tuple[Callable[[], bool], uuid.UUID] | None:
    """Return what ends the wait, and the run to watch. Raises `NotFound`."""
    if "\x00" in name or not (user := tokens.user_of(token)):
        return None
    if kind == "calls":
        asked = calls_by_id.call_get(user.actor, name)
        return lambda: calls_by_id.outcome_of(asked).status != "pending", asked.run_id
    run_id = access.run_get(user.actor, name).id
    return partial(_has_stopped, run_id), run_id


def _has_stopped(run_id: uuid.UUID) -> bool:
    return Run.objects.filter(id=run_id, state__in=STOPPED).exists()
