"""Exchanges with the API, written once for both clients.

A plan is a generator. It yields an HTTP request and is sent the response, or yields a number of
seconds to sleep. `follow` and `follow_async` do the waiting.
"""

import asyncio
import json
import math
import random
import string
import time
from collections.abc import Generator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias, TypeVar
from urllib.parse import quote

import httpx2

from loopwarden_client.errors import ApiError, Unreachable

T = TypeVar("T")
Plan: TypeAlias = Generator[httpx2.Request | float, Any, T]

# How long one request may be held open: less than the idle limit of common proxies.
HOLD_SECONDS = 20
_TIMEOUT = httpx2.Timeout(HOLD_SECONDS + 20, connect=5)
_TRY_AGAIN = (429, 502, 503, 504)


@dataclass(frozen=True, repr=False)
class Api:
    """A console's address, with the token for it."""

    url: str
    token: str
    retry_seconds: float

    def __post_init__(self) -> None:
        if not self.url.lower().startswith(("http://", "https://")):
            raise ValueError("The console's address must start with http:// or https://.")
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise ValueError("The token must be the line that `loopwarden token NAME` prints.")

    def ask(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        headers: dict[str, str] | None = None,
        query: dict[str, Any] | None = None,
        deadline: float = math.inf,
    ) -> Plan[Any]:
        """Return the reply's JSON, asking again for a while if Loopwarden is away or busy.

        The request may therefore arrive twice, and must be one for which that is harmless.
        """
        sent = {
            name: quote(text, string.punctuation + " ") for name, text in (headers or {}).items()
        }
        request = httpx2.Request(
            method,
            f"{self.url.rstrip('/')}/api/v1{path}",
            params=query,
            headers=sent | {"Authorization": f"Bearer {self.token}"},
            json=body,
            extensions={"timeout": _TIMEOUT.as_dict()},
        )
        pause, give_up_at = 0.1, math.inf
        while True:
            error: Exception
            try:
                response: httpx2.Response = yield request
            except httpx2.RequestError as failure:
                error = Unreachable(f"{self.url} did not answer: {failure!r}")
            else:
                if response.is_success:
                    return _json_of(response)
                error = _error_of(response)
                if response.status_code not in _TRY_AGAIN:
                    raise error
                if (asked := response.headers.get("retry-after", "")).isdecimal():
                    pause = max(pause, int(asked))
            give_up_at = min(give_up_at, deadline, time.monotonic() + self.retry_seconds)
            if time.monotonic() + pause > give_up_at:
                raise error
            yield pause * random.uniform(1, 1.2)
            pause = min(pause * 2, 5)


def follow(http: httpx2.Client, plan: Plan[T]) -> T:
    """Carry out a plan. An exception, even an interrupt, is raised inside it, so it can tidy up."""
    try:
        step = next(plan)
        while True:
            reply = None
            try:
                if isinstance(step, httpx2.Request):
                    reply = http.send(step)
                else:
                    time.sleep(step)
            except BaseException as error:
                step = plan.throw(error)
            else:
                step = plan.send(reply)
    except StopIteration as end:
        result: T = end.value
        return result


async def follow_async(http: httpx2.AsyncClient, plan: Plan[T]) -> T:
    """Carry out a plan as `follow` does, without blocking."""
    try:
        step = next(plan)
        while True:
            try:
                reply = await (
                    http.send(step) if isinstance(step, httpx2.Request) else asyncio.sleep(step)
                )
            except BaseException as error:
                step = plan.throw(error)
            else:
                step = plan.send(reply)
    except StopIteration as end:
        result: T = end.value
        return result


def deadline_in(seconds: float | None) -> float:
    return math.inf if seconds is None else time.monotonic() + seconds


def hold_until(deadline: float) -> dict[str, Any]:
    """Return the query that has Loopwarden hold a request open, but not past the deadline."""
    return {"wait": round(max(0, min(HOLD_SECONDS, deadline - time.monotonic())), 3)}


def _json_of(response: httpx2.Response) -> Any:
    try:
        return json.loads(response.content, parse_float=_exactly)
    except ValueError:
        message = "The answer is not JSON. Is this the address of a Loopwarden console?"
        raise ApiError(response.status_code, "not_loopwarden", message) from None


def _exactly(number: str) -> float | Decimal:
    """Parse a number, as a `Decimal` if a float would not be the amount that was approved."""
    exact = Decimal(number)
    return float(number) if Decimal(repr(float(number))) == exact else exact


def _error_of(response: httpx2.Response) -> ApiError:
    try:
        error = response.json()["error"]
        return ApiError(response.status_code, error["code"], error["message"])
    except (ValueError, LookupError, TypeError):
        message = f"{response.request.url} answered {response.reason_phrase}."
        return ApiError(response.status_code, "not_loopwarden", message)
