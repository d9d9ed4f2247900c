"""Calls to OpenAI's Chat Completions and Responses, and to the servers that imitate them."""

from typing import Any

import httpx2

from runs.adapters import http_clients
from runs.adapters.http_clients import SentOnce
from runs.adapters.models import clouds, streaming
from runs.adapters.models.endpoint import Endpoint
from runs.adapters.models.streaming import OnEvent, Redact
from runs.core.model.assembly import OnText
from runs.core.model.chat_stream import ChatAssembly
from runs.core.model.replies import NoReply, Reply
from runs.core.model.responses_stream import ResponsesAssembly


async def call_chat(
    endpoint: Endpoint,
    body: dict[str, Any] | SentOnce,
    *,
    seconds: float,
    on_text: OnText,
    redact: Redact,
    on_event: OnEvent | None = None,
    headers: dict[str, str] | None = None,
) -> Reply | NoReply:
    """Send one request to Chat Completions, and return the reply or why none came."""
    opening = request(endpoint, "/chat/completions", streaming.as_a_stream(body), headers)
    return await streaming.reply(
        endpoint, opening, ChatAssembly(on_text), seconds=seconds, redact=redact, on_event=on_event
    )


async def call_responses(
    endpoint: Endpoint,
    body: dict[str, Any] | SentOnce,
    *,
    seconds: float,
    on_text: OnText,
    redact: Redact,
    on_event: OnEvent | None = None,
    headers: dict[str, str] | None = None,
) -> Reply | NoReply:
    """Send one request to Responses, and return the reply or why none came."""
    opening = request(endpoint, "/responses", streaming.as_a_stream(body), headers)
    assembly = ResponsesAssembly(on_text)
    return await streaming.reply(
        endpoint, opening, assembly, seconds=seconds, redact=redact, on_event=on_event
    )


async def count_input(endpoint: Endpoint, body: dict[str, Any]) -> int | NoReply | None:
    """Count the tokens of a prompt for Responses.

    Returns None if the server does not tell, and a `NoReply` if it cannot be reached.
    """

    async def count() -> int:
        content = SentOnce(await streaming.written_aside(body))
        answer = await streaming.read_json(request(endpoint, "/responses/input_tokens", content))
        return int(answer["input_tokens"])

    return await streaming.counted(endpoint, count())


async def request(
    endpoint: Endpoint,
    path: str,
    body: SentOnce | None = None,
    headers: dict[str, str] | None = None,
) -> httpx2.Response:
    """Send a POST, or without a body a GET, and return its unread answer."""
    headers = endpoint.headers_with(headers or {})
    if endpoint.provider:
        return await clouds.open_azure(endpoint, path, body, headers)
    base = httpx2.URL(endpoint.url)
    url = base.copy_with(path=base.path.rstrip("/") + path)
    usual = {"authorization": f"Bearer {endpoint.api_key}", "user-agent": "Loopwarden"}
    usual |= {"host": url.netloc.decode(), "accept": "application/json, text/event-stream"}
    if body:
        usual |= {"content-type": "application/json", "content-length": str(body.size)}
    asking = httpx2.Request(
        "POST" if body else "GET",
        url,
        headers=usual | headers,
        stream=body,
        extensions={"timeout": streaming.TIMEOUT.as_dict()},
    )
    return await streaming.send(http_clients.client_for(url, reuse_connections=True), asking)
