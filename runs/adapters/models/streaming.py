"""Reading one streamed answer from a model's server, in any protocol, and naming its failures."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, TypeVar

import anthropic
import httpx2

from runs.adapters import http_clients
from runs.adapters.http_clients import SentOnce
from runs.adapters.models.endpoint import Endpoint
from runs.core.format.reasons import Reason
from runs.core.model import model_errors
from runs.core.model.assembly import Assembly, Event
from runs.core.model.replies import ErrorAnswer, NoReply, Reply
from runs.core.values import decoding, jsontext
from runs.system import event_loop

SILENCE_SECONDS = 300
COUNT_SECONDS = 60
# How long a server may take to close its stream after a whole reply.
CLOSING_SECONDS = 1
TIMEOUT = httpx2.Timeout(SILENCE_SECONDS, connect=http_clients.CONNECT_SECONDS)
# Called with the name and the data of each event, as it was sent.
OnEvent = Callable[[str, str], None]
Redact = Callable[[str], str]
T = TypeVar("T")
# What reading an answer of the wrong shape raises.
NONSENSE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
_API_NAMES = {"messages": "Messages", "chat": "Chat Completions", "responses": "Responses"}
# A cloud's SDK adds these, so they are not among the stored secrets. AWS quotes one in an error.
_CREDENTIALS = ("authorization", "x-amz-security-token")
_SHORTEST_CREDENTIAL = 16


class NotSent(Exception):
    """The request could not be made, so the provider did no work."""

    def __init__(self, why: NoReply) -> None:
        self.why = why


def as_a_stream(body: dict[str, Any] | SentOnce) -> SentOnce:
    """Return a request as it is sent, asking for a stream."""
    if isinstance(body, SentOnce):
        return body
    return SentOnce(jsontext.dumps(body | {"stream": True}).encode())


async def written_aside(body: dict[str, Any]) -> bytes:
    """Return a request's JSON, written in a thread because it may hold megabytes of files."""
    return await event_loop.aside(lambda: jsontext.dumps(body).encode())


async def send(client: httpx2.AsyncClient, request: httpx2.Request) -> httpx2.Response:
    """Send a request once, and return its unread answer. Raises the SDK's errors."""
    try:
        response = await client.send(request, stream=True)
    except Exception as error:
        raise anthropic.APIConnectionError(request=request) from error
    if response.is_success:
        return response
    async with aclosing(response):
        text = decoding.decode(await response.aread(), "utf-8")
    raise anthropic.APIStatusError("", response=response, body=jsontext.value_of(text.strip()))


async def read_json(opening: Awaitable[httpx2.Response]) -> Any:
    """Return the whole of an answer that is not a stream."""
    async with aclosing(await opening) as response:
        return jsontext.parse(await response.aread())


async def reply(
    endpoint: Endpoint,
    opening: Awaitable[httpx2.Response],
    assembly: Assembly,
    *,
    seconds: float,
    redact: Redact,
    on_event: OnEvent | None,
) -> Reply | NoReply:
    """Make a request and pass its answer through `assembly`. Return the reply or why none came."""
    answer = await guarded(endpoint, seconds, redact, _read(opening, assembly, on_event, redact))
    if isinstance(answer, Reply):
        return answer
    return replace(answer, reported=assembly.meter.reported)


async def guarded(
    endpoint: Endpoint, seconds: float, redact: Redact, asking: Awaitable[T]
) -> T | NoReply:
    """Await a request for up to `seconds`, and turn any failure into a `NoReply`."""
    try:
        return await event_loop.within_in_place(seconds, asking)
    except TimeoutError:
        detail = f"The model did not finish within {seconds:.3g} seconds."
        return NoReply(Reason.MODEL_TIMEOUT, detail, transient=True, began=True)
    except NotSent as error:
        return replace(error.why, detail=redact(error.why.detail))
    except anthropic.APIStatusError as error:
        return _failure_in(error, redact)
    except (anthropic.APIConnectionError, httpx2.HTTPError) as error:
        detail = "The connection to the model broke."
        broke = NoReply(Reason.MODEL_UNAVAILABLE, detail, transient=True, began=True)
        return unreachable(endpoint, error) or broke
    except NONSENSE:
        api = _API_NAMES.get(endpoint.api, endpoint.api)
        detail = f"{endpoint.url} did not answer as the {api} API does. Check `base_url`."
        return NoReply(Reason.MODEL_UNAVAILABLE, detail, transient=True, began=True)


async def counted(endpoint: Endpoint, counting: Awaitable[int]) -> int | NoReply | None:
    """Await a count of tokens.

    Returns None if the server does not tell, and a `NoReply` if it cannot be reached.
    """
    try:
        tokens = await event_loop.within(COUNT_SECONDS, counting)
    except anthropic.APIConnectionError as error:
        return unreachable(endpoint, error)
    except (TimeoutError, NotSent, anthropic.APIError, httpx2.HTTPError, *NONSENSE):
        return None
    return tokens if tokens > 0 else None


def unreachable(endpoint: Endpoint, error: Exception) -> NoReply | None:
    """Return a `NoReply` if the error is a failure to connect, or else None."""
    if not isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
        return None
    detail = f"The model's server at {endpoint.url} could not be reached."
    return NoReply(Reason.MODEL_UNREACHABLE, detail, transient=True)


def _failure_in(error: anthropic.APIStatusError, redact: Redact) -> NoReply:
    response = error.response
    sent = (response.request.headers.get(name, "").removeprefix("Bearer ") for name in _CREDENTIALS)
    credentials = [each for each in sent if len(each) >= _SHORTEST_CREDENTIAL]

    def struck(text: str) -> str:
        text = redact(text)
        for credential in credentials:
            text = text.replace(credential, "[redacted]")
        return text

    wait = http_clients.retry_after(response)
    failure = model_errors.failure_of(response.status_code, error.body, struck, wait)
    headers = {name: struck(value) for name, value in response.headers.items()}
    return replace(failure, answer=ErrorAnswer(struck(response.text), headers))


async def _read(
    opening: Awaitable[httpx2.Response],
    assembly: Assembly,
    on_event: OnEvent | None,
    redact: Redact,
) -> Reply | NoReply:
    response = await opening
    async with aclosing(response), aclosing(_events(response, assembly)) as events:
        async for event in events:
            if (error := assembly.error_in(event)) is not None:
                failure = model_errors.failure_of(200, error, redact)
                answer = ErrorAnswer(redact(event.text), {})
                return replace(failure, streamed_bytes=assembly.streamed_bytes, answer=answer)
            assembly.add(*event)
            if on_event and event.data:
                on_event(event.kind, event.text)
            if assembly.is_complete:
                break
        if not assembly.has_ended:
            detail = "The model's reply ended before it was complete."
            return NoReply(Reason.MODEL_UNAVAILABLE, detail, transient=True, began=True)
        # Reading on frees the connection and catches late usage, but cannot spoil the reply.
        with suppress(TimeoutError, anthropic.APIError, httpx2.HTTPError, *NONSENSE):
            async with asyncio.timeout(CLOSING_SECONDS):
                async for event in events:
                    assembly.read_usage(event.data, is_last=True)
    return assembly.reply()


async def _events(response: httpx2.Response, assembly: Assembly) -> AsyncGenerator[Event, None]:
    """Yield each event, also when the server answers without streaming."""
    if response.headers.get("content-type", "").startswith("application/json"):
        text = decoding.decode(await response.aread(), "utf-8").strip()
        if text.startswith("{"):
            for event in assembly.events_of_a_whole(text):
                yield event
            return
    async for sent in anthropic.AsyncStream.raw_events(response):
        if found := assembly.event_of(sent.event or "", sent.data):
            yield found
