"""One streamed call to the Messages API, through the anthropic SDK.

It reads the raw events. The SDK's helper would turn cut-off tool arguments into a partial dict.
"""

import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import anthropic
import httpx2

from runs.adapters import calling
from runs.core import jsontext
from runs.core.asking import NoReply, Reply
from runs.core.budget import Usage
from runs.core.text import shorten

CLAUDE_URL = "https://api.anthropic.com"
SILENCE_SECONDS = 300
COUNT_SECONDS = 60
# Called with a block's position, its type, and more of its text.
OnText = Callable[[int, str, str], None]
# Called with the name and the data of each event, as it was sent.
OnEvent = Callable[[str, str], None]
T = TypeVar("T")

_OVERFLOW_SIGNS = ("prompt is too long", "exceed_context_size", "context window", "context limit")
_STATUS_OF_ERROR = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


@dataclass(frozen=True)
class Endpoint:
    base_url: str | None
    api_key: str

    @property
    def url(self) -> str:
        return self.base_url or os.environ.get("ANTHROPIC_BASE_URL") or CLAUDE_URL


async def call(
    endpoint: Endpoint,
    body: dict[str, Any],
    *,
    seconds: float,
    on_text: OnText,
    redact: Callable[[str], str],
    on_event: OnEvent | None = None,
    headers: dict[str, str] | None = None,
) -> Reply | NoReply:
    asking = _stream(endpoint, body, headers or {}, _Assembly(on_text), on_event, redact)
    return await _guarded(endpoint, seconds, redact, asking)


async def count_for_a_caller(
    endpoint: Endpoint, body: dict[str, Any], headers: dict[str, str], redact: Callable[[str], str]
) -> int | NoReply:
    async def counted() -> int:
        answer = await _sdk(endpoint.url, endpoint.api_key).post(
            "/v1/messages/count_tokens",
            cast_to=httpx2.Response,
            content=jsontext.dumps(body).encode(),
            options={"headers": headers},
        )
        return int(answer.json()["input_tokens"])

    return await _guarded(endpoint, COUNT_SECONDS, redact, counted())


async def _guarded(
    endpoint: Endpoint, seconds: float, redact: Callable[[str], str], asking: Awaitable[T]
) -> T | NoReply:
    try:
        return await calling.within(seconds, asking)
    except TimeoutError:
        detail = f"The model did not finish within {seconds:.3g} seconds."
        return NoReply("model_timeout", detail, transient=True, began=True)
    except anthropic.APIStatusError as error:
        return _refused(error.status_code, error.body, redact, calling.retry_after(error.response))
    except (anthropic.APIConnectionError, httpx2.HTTPError) as error:
        detail = "The connection to the model broke."
        broke = NoReply("model_unavailable", detail, transient=True, began=True)
        return _unreachable(endpoint, error) or broke
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        detail = f"{endpoint.url} did not answer as the Messages API does. Check `base_url`."
        return NoReply("model_unavailable", detail, transient=True, began=True)


async def count(endpoint: Endpoint, body: dict[str, Any]) -> int | NoReply | None:
    """The tokens of a prompt. None if this server does not tell; `NoReply` if it is not there."""
    # Counting is free, so the SDK may try again by itself.
    messages = _sdk(endpoint.url, endpoint.api_key).with_options(max_retries=2).messages
    try:
        tokens = (await calling.within(COUNT_SECONDS, messages.count_tokens(**body))).input_tokens
    except anthropic.APIConnectionError as error:
        return _unreachable(endpoint, error)
    except (TimeoutError, anthropic.APIError, httpx2.HTTPError, ValueError, AttributeError):
        return None
    return tokens if isinstance(tokens, int) and tokens > 0 else None


def _unreachable(endpoint: Endpoint, error: Exception) -> NoReply | None:
    if not isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
        return None
    detail = f"The model's server at {endpoint.url} could not be reached."
    return NoReply("model_unreachable", detail, transient=True)


@lru_cache(maxsize=64)
def _sdk(url: str, api_key: str) -> anthropic.AsyncAnthropic:
    # Retries are ours: the SDK's would sleep in a thread, and spend without a reservation.
    return anthropic.AsyncAnthropic(
        base_url=url,
        api_key=api_key,
        max_retries=0,
        timeout=httpx2.Timeout(SILENCE_SECONDS, connect=calling.CONNECT_SECONDS),
        http_client=calling.client_for(httpx2.URL(url), reuse_connections=True),
        open_telemetry=False,
    )


async def _stream(
    endpoint: Endpoint,
    body: dict[str, Any],
    headers: dict[str, str],
    assembly: "_Assembly",
    on_event: OnEvent | None,
    redact: Callable[[str], str],
) -> Reply | NoReply:
    # As bytes: `messages.create` would walk the whole conversation, and rewrite a caller's body.
    stream = await _sdk(endpoint.url, endpoint.api_key).post(
        "/v1/messages",
        cast_to=object,
        content=jsontext.dumps(body | {"stream": True}).encode(),
        options={"headers": headers},
        stream=True,
        stream_cls=anthropic.AsyncStream[object],
    )
    async with stream:
        async for sent in anthropic.AsyncStream.raw_events(stream.response):
            if sent.event == "error":
                return _refused(200, sent.json(), redact, None)
            if sent.data and sent.event not in (None, "ping"):
                assembly.add(sent.json())
            if on_event and sent.event:
                on_event(sent.event, sent.data)
    if not assembly.is_complete:
        detail = "The model's reply ended before it was complete."
        return NoReply("model_unavailable", detail, transient=True, began=True)
    return assembly.reply()


def _refused(
    status: int, body: Any, redact: Callable[[str], str], retry_after: float | None
) -> NoReply:
    error = body.get("error") if isinstance(body, dict) else None
    error = error if isinstance(error, dict) else {"message": body}
    # Redact first: shortening could leave half of a secret behind.
    said = shorten(redact(jsontext.clean_text(str(error.get("message") or "nothing"))), 400)
    said = f"It said: {said.rstrip('.')}."
    began = status == 200
    if began:
        status = _STATUS_OF_ERROR.get(str(error.get("type")), 500)

    if status == 402 or "spend_limit_reached" in str(error.get("details")):
        cause, detail = "provider_billing", f"The model's provider wants payment first. {said}"
    elif status in (408, 409, 429) or status >= 500:
        detail = f"The model is unavailable ({status}). {said}"
        return NoReply("model_unavailable", detail, True, began, retry_after, status=status)
    elif status in (401, 403):
        cause, detail = "bad_api_key", f"The model's provider refused the API key. {said}"
    elif status == 404:
        cause = "unknown_model"
        detail = f"The model's server answered 404. {said} Check the model's `id` and `base_url`."
    elif status == 413 or any(sign in str(error).lower() for sign in _OVERFLOW_SIGNS):
        cause, detail = "context_window", f"The conversation no longer fits the model. {said}"
    else:
        cause, detail = "request_refused", f"The model's server refused the request. {said}"
    return NoReply(cause, detail, began=began, status=status)


class _Assembly:
    """Keyed on each event's index: some servers start a block before they stop the last."""

    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._blocks: dict[int, dict[str, Any]] = {}
        self._json: dict[int, list[str]] = {}
        self._usage: dict[str, Any] = {}
        self._start: dict[str, Any] = {}
        self._end: dict[str, Any] = {}
        self._stopped = False

    @property
    def is_complete(self) -> bool:
        return self._stopped and self._end.get("stop_reason") is not None

    def add(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "message_start":
                self._start = event["message"]
                # Its output count is only the first token's; the real one comes at the end.
                self._usage = (event["message"].get("usage") or {}) | {"output_tokens": None}
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                if block["type"] in ("text", "thinking"):
                    self._write(event["index"], block["type"], block.pop(block["type"], None) or "")
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "message_delta":
                self._end |= event["delta"]
                counts = (event.get("usage") or {}).items()
                self._usage |= {name: count for name, count in counts if count is not None}
            case "message_stop":
                self._stopped = True

    def reply(self) -> Reply:
        content, arguments = [], {}
        for position, (index, block) in enumerate(self._blocks.items()):
            if block["type"] == "tool_use" or index in self._json:
                text = "".join(self._json.get(index, [])) or json.dumps(block.get("input", {}))
                arguments[position], block["input"] = _as_written(text), _for_replay(text)
            if block["type"] == "tool_use":
                block |= {"id": str(block["id"]), "name": str(block["name"])}
            content.append(jsontext.clean({k: v for k, v in block.items() if v is not None}))
        details = self._end.get("stop_details") or {}
        explanation = str(details.get("explanation") or details.get("category") or "")
        return Reply(
            content=content,
            stop_reason=shorten(jsontext.clean_text(str(self._end["stop_reason"])), 60),
            usage=self._reported_usage(),
            arguments=arguments,
            stop_details=shorten(jsontext.clean_text(explanation), 400),
            message=self._start
            | self._end
            | {"content": [*self._blocks.values()], "usage": self._usage},
        )

    def _extend(self, index: int, delta: dict[str, Any]) -> None:
        block = self._blocks[index]
        match delta["type"]:
            case "text_delta":
                self._write(index, "text", delta["text"])
            case "thinking_delta":
                self._write(index, "thinking", delta["thinking"])
            case "signature_delta":
                block["signature"] = delta["signature"]
            case "input_json_delta":
                self._json.setdefault(index, []).append(delta["partial_json"])
            case "citations_delta":
                block["citations"] = [*(block.get("citations") or []), delta["citation"]]

    def _write(self, index: int, kind: str, text: str) -> None:
        block = self._blocks[index]
        block[kind] = block.get(kind, "") + text
        if text:
            self._on_text(list(self._blocks).index(index), kind, text)

    def _reported_usage(self) -> Usage | None:
        names = ("input", "output", "cache_read_input", "cache_creation_input")
        counts = [self._usage.get(f"{name}_tokens") or 0 for name in names]
        counts.append(
            (self._usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        )
        if self._usage.get("output_tokens") is None:
            return None
        if not all(isinstance(count, int) and 0 <= count < 10**9 for count in counts):
            return None
        usage = Usage(*counts)
        return usage if usage.prompt else None


def _as_written(text: str) -> str:
    """Storable, and with the same meaning, so that the tool door judges what the model wrote."""
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return joined.encode("utf-8", "backslashreplace").decode().replace("\x00", "\\u0000")


def _for_replay(text: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
