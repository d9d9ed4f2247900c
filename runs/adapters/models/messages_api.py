"""Calls to the Messages API, through the anthropic SDK.

The raw events are read, because the SDK's helper would turn cut-off tool arguments into a partial
dict. The body is sent as bytes, because `messages.create` would walk the whole conversation, and
rewrite a caller's body.
"""

from collections.abc import Awaitable
from functools import lru_cache
from typing import Any

import anthropic
import httpx2
from anthropic._models import FinalRequestOptions

from runs.adapters import http_clients
from runs.adapters.http_clients import SentOnce
from runs.adapters.models import clouds, streaming
from runs.adapters.models.endpoint import CLAUDE_URL as CLAUDE_URL
from runs.adapters.models.endpoint import Endpoint as Endpoint
from runs.adapters.models.streaming import COUNT_SECONDS, Redact
from runs.adapters.models.streaming import SILENCE_SECONDS as SILENCE_SECONDS
from runs.adapters.models.streaming import OnEvent as OnEvent
from runs.core.model.assembly import OnText as OnText
from runs.core.model.messages_stream import MessagesAssembly
from runs.core.model.replies import NoReply, Reply


async def call(
    endpoint: Endpoint,
    body: dict[str, Any] | SentOnce,
    *,
    seconds: float,
    on_text: OnText,
    redact: Redact,
    on_event: OnEvent | None = None,
    headers: dict[str, str] | None = None,
) -> Reply | NoReply:
    """Send one request, stream its text to `on_text`, and return the reply or why none came."""
    body, headers = streaming.as_a_stream(body), endpoint.headers_with(headers or {})
    opening = (
        clouds.open_messages(endpoint, body, headers)
        if endpoint.provider
        else _sdk(endpoint.url, endpoint.api_key).open_stream(body, headers)
    )
    assembly = MessagesAssembly(on_text)
    return await streaming.reply(
        endpoint, opening, assembly, seconds=seconds, redact=redact, on_event=on_event
    )


async def count_for_a_caller(
    endpoint: Endpoint, body: dict[str, Any], headers: dict[str, str], redact: Redact
) -> int | NoReply:
    """Count a prompt's tokens for a caller of the model proxy, or return why that failed."""
    counting = _count(endpoint, body, headers, retries=0)
    return await streaming.guarded(endpoint, COUNT_SECONDS, redact, counting)


async def count(endpoint: Endpoint, body: dict[str, Any]) -> int | NoReply | None:
    """Count a prompt's tokens.

    Returns None if the server does not tell, and a `NoReply` if it cannot be reached.
    """
    # Counting is free, so the SDK may try again by itself.
    return await streaming.counted(endpoint, _count(endpoint, body, {}, retries=2))


def get(endpoint: Endpoint, path: str) -> Awaitable[httpx2.Response]:
    """Send a GET to the server, and return its unread answer."""
    sdk, headers = _sdk(endpoint.url, endpoint.api_key), endpoint.headers_with({})
    options = FinalRequestOptions.construct(method="get", url=path, headers=headers)
    return streaming.send(sdk._client, sdk._build_request(options))


async def _count(
    endpoint: Endpoint, body: dict[str, Any], headers: dict[str, str], *, retries: int
) -> int:
    headers = endpoint.headers_with(headers)
    if endpoint.provider:
        return await clouds.count_messages(endpoint, body, headers)
    answer = await _sdk(endpoint.url, endpoint.api_key).post(
        "/v1/messages/count_tokens",
        cast_to=httpx2.Response,
        content=await streaming.written_aside(body),
        options={"headers": headers, "max_retries": retries},
    )
    return int(answer.json()["input_tokens"])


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
        return await streaming.send(self._client, request)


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
        timeout=streaming.TIMEOUT,
        http_client=http_clients.client_for(httpx2.URL(url), reuse_connections=True),
        open_telemetry=False,
    )
