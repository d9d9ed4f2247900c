"""One streamed call to the Messages API, through the anthropic SDK.

The raw events are read, because the SDK's helper would turn cut-off tool arguments into a partial
dict. The body is sent as bytes, because `messages.create` would walk the whole conversation, and
rewrite a caller's body.
"""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeVar

import anthropic
import httpx2
from anthropic._models import FinalRequestOptions

from runs.adapters import http_clients
from runs.adapters.http_clients import SentOnce
from runs.core.format.reasons import Reason
from runs.core.model import model_errors
from runs.core.model.messages_stream import Assembly, Event, event_of, events_of_a_message
from runs.core.model.messages_stream import OnText as OnText
from runs.core.model.replies import NoReply, Reply
from runs.core.values import decoding, jsontext
from runs.system import event_loop

CLAUDE_URL = "https://api.anthropic.com"
SILENCE_SECONDS = 300
COUNT_SECONDS = 60
# How long a server may take to close its stream after a whole reply.
CLOSING_SECONDS = 1
# Called with the name and the data of each event, as it was sent.
OnEvent = Callable[[str, str], None]
T = TypeVar("T")
# What reading an answer of the wrong shape raises.
_NONSENSE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


@dataclass(frozen=True)
class Endpoint:
    """A model server's address and credentials, with the secrets filled in."""

    base_url: str | None
    api_key: str = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def url(self) -> str:
        return self.base_url or os.environ.get("ANTHROPIC_BASE_URL") or CLAUDE_URL

    def headers_with(self, callers: dict[str, str]) -> dict[str, str]:
        """Return a caller's headers merged with the model's, which win. Betas add up instead."""
        own = {name.lower(): value for name, value in self.headers.items()}
        betas = [each["anthropic-beta"] for each in (callers, own) if each.get("anthropic-beta")]
        return callers | own | ({"anthropic-beta": ",".join(betas)} if betas else {})


async def call(
    endpoint: Endpoint,
    body: dict[str, Any] | SentOnce,
    *,
    seconds: float,
    on_text: OnText,
    redact: Callable[[str], str],
    on_event: OnEvent | None = None,
    headers: dict[str, str] | None = None,
) -> Reply | NoReply:
    """Send one request, stream its text to `on_text`, and return the reply or why none came."""
    assembly = Assembly(on_text)
    if isinstance(body, dict):
        body = SentOnce(jsontext.dumps(body | {"stream": True}).encode())
    asking = _stream(endpoint, body, headers or {}, assembly, on_event, redact)
    answer = await _guarded(endpoint, seconds, redact, asking)
    if isinstance(answer, Reply):
        return answer
    return replace(answer, reported=assembly.meter.reported)


async def count_for_a_caller(
    endpoint: Endpoint, body: dict[str, Any], headers: dict[str, str], redact: Callable[[str], str]
) -> int | NoReply:
    """Count a prompt's tokens for a caller of the model proxy, or return why that failed."""
    counting = _count(_sdk(endpoint.url, endpoint.api_key), body, endpoint.headers_with(headers))
    return await _guarded(endpoint, COUNT_SECONDS, redact, counting)


async def _guarded(
    endpoint: Endpoint, seconds: float, redact: Callable[[str], str], asking: Awaitable[T]
) -> T | NoReply:
    """Await a request for up to `seconds`, and turn any failure into a `NoReply`."""
    try:
        return await event_loop.within_in_place(seconds, asking)
    except TimeoutError:
        detail = f"The model did not finish within {seconds:.3g} seconds."
        return NoReply(Reason.MODEL_TIMEOUT, detail, transient=True, began=True)
    except anthropic.APIStatusError as error:
        wait = http_clients.retry_after(error.response)
        return model_errors.failure_of(error.status_code, error.body, redact, wait)
    except (anthropic.APIConnectionError, httpx2.HTTPError) as error:
        detail = "The connection to the model broke."
        broke = NoReply(Reason.MODEL_UNAVAILABLE, detail, transient=True, began=True)
        return _unreachable(endpoint, error) or broke
    except _NONSENSE:
        detail = f"{endpoint.url} did not answer as the Messages API does. Check `base_url`."
        return NoReply(Reason.MODEL_UNAVAILABLE, detail, transient=True, began=True)


async def count(endpoint: Endpoint, body: dict[str, Any]) -> int | NoReply | None:
    """Count a prompt's tokens.

    Returns None if the server does not tell, and a `NoReply` if it cannot be reached.
    """
    # Counting is free, so the SDK may try again by itself.
    sdk = _sdk(endpoint.url, endpoint.api_key).with_options(max_retries=2)
    try:
        tokens = await event_loop.within(
            COUNT_SECONDS, _count(sdk, body, endpoint.headers_with({}))
        )
    except anthropic.APIConnectionError as error:
        return _unreachable(endpoint, error)
    except (TimeoutError, anthropic.APIError, httpx2.HTTPError, *_NONSENSE):
        return None
    return tokens if tokens > 0 else None


async def _count(
    sdk: anthropic.AsyncAnthropic, body: dict[str, Any], headers: dict[str, str]
) -> int:
    answer = await sdk.post(
        "/v1/messages/count_tokens",
        cast_to=httpx2.Response,
        content=jsontext.dumps(body).encode(),
        options={"headers": headers},
    )
    return int(answer.json()["input_tokens"])


def _unreachable(endpoint: Endpoint, error: Exception) -> NoReply | None:
    """Return a `NoReply` if the error is a failure to connect, or else None."""
    if not isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
        return None
    detail = f"The model's server at {endpoint.url} could not be reached."
    return NoReply(Reason.MODEL_UNREACHABLE, detail, transient=True)


class _Claude(anthropic.AsyncAnthropic):
    """The SDK's client, with a short way for the one request that every step makes."""

    async def open_stream(self, body: SentOnce, headers: dict[str, str]) -> httpx2.Response:
        """Do as `post` does with `stream=True`, at a third of its cost."""
        usual = _usual_request(self, *headers.items())
        request = httpx2.Request(
            "POST",
            usual.url,
            headers=[*usual.headers.raw, (b"Content-Length", b"%d" % body.size)],
            stream=body,
            extensions=usual.extensions,
        )
        try:
            response = await self._client.send(request, stream=True)
        except Exception as error:
            raise anthropic.APIConnectionError(request=request) from error
        if not response.is_success:
            async with aclosing(response):
                await response.aread()
            raise self._make_status_error_from_response(response)
        return response


@lru_cache(maxsize=256)
def _usual_request(sdk: _Claude, *headers: tuple[str, str]) -> httpx2.Request:
    """Return a request without a body, for the address and the headers that the SDK gives it."""
    options = FinalRequestOptions.construct(
        method="post", url="/v1/messages", content=b"{}", headers=dict(headers)
    )
    request = sdk._build_request(options)
    del request.headers["content-length"]
    return request


@lru_cache(maxsize=64)
def _sdk(url: str, api_key: str) -> _Claude:
    # Retries are ours: the SDK's would sleep in a thread, and spend without a reservation.
    return _Claude(
        base_url=url,
        api_key=api_key,
        max_retries=0,
        timeout=httpx2.Timeout(SILENCE_SECONDS, connect=http_clients.CONNECT_SECONDS),
        http_client=http_clients.client_for(httpx2.URL(url), reuse_connections=True),
        open_telemetry=False,
    )


async def _stream(
    endpoint: Endpoint,
    body: SentOnce,
    headers: dict[str, str],
    assembly: Assembly,
    on_event: OnEvent | None,
    redact: Callable[[str], str],
) -> Reply | NoReply:
    sdk = _sdk(endpoint.url, endpoint.api_key)
    response = await sdk.open_stream(body, endpoint.headers_with(headers))
    async with aclosing(response), aclosing(_events(response)) as events:
        async for kind, event, text in events:
            if kind == "error":
                failure = model_errors.failure_of(200, event, redact)
                return replace(failure, streamed_bytes=assembly.streamed_bytes)
            assembly.add(kind, event, text)
            if on_event:
                on_event(kind, text)
            if assembly.is_complete:
                break
        else:
            detail = "The model's reply ended before it was complete."
            return NoReply(Reason.MODEL_UNAVAILABLE, detail, transient=True, began=True)
        # Reading on frees the connection and catches late usage, but cannot spoil the reply.
        with suppress(TimeoutError, anthropic.APIError, httpx2.HTTPError, *_NONSENSE):
            async with asyncio.timeout(CLOSING_SECONDS):
                async for _, event, _ in events:
                    assembly.read_usage(event, is_last=True)
    return assembly.reply()


async def _events(response: httpx2.Response) -> AsyncGenerator[Event, None]:
    """Yield each event, also when the server answers without streaming."""
    if response.headers.get("content-type", "").startswith("application/json"):
        text = decoding.decode(await response.aread(), "utf-8").strip()
        if text.startswith("{"):
            for event in events_of_a_message(text):
                yield event
            return
    async for sent in anthropic.AsyncStream.raw_events(response):
        if found := event_of(sent.event or "", sent.data):
            yield found
