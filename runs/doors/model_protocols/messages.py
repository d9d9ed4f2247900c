"""The model protocol for Anthropic's Messages API. `base.ModelProtocol` describes its functions."""

import base64
from collections.abc import Awaitable
from typing import Any

from simplejson import RawJSON

from runs.adapters.http_clients import SentOnce
from runs.adapters.models import messages_api
from runs.adapters.models.messages_api import Endpoint, call
from runs.config.model import ModelConfig
from runs.core.conversation import attachments, tool_inputs
from runs.core.conversation.transcript import Block, Message, Transcript
from runs.core.format import entries as e
from runs.core.model import model_call
from runs.core.model.replies import NoReply
from runs.core.values import jsontext
from runs.journal import files
from runs.system import blocking
from runs.system.event_loop import SMALL_BYTES

__all__ = ["call", "count", "encoded", "request_body"]


def request_body(
    model: ModelConfig, transcript: Transcript, called: e.ModelCalled
) -> dict[str, Any]:
    return _body(model, transcript, called, model_call.messages_of(transcript, called))


def encoded(model: ModelConfig, transcript: Transcript, called: e.ModelCalled) -> SentOnce:
    if called.is_summary or transcript.has_files or transcript.has_exact_inputs:
        if transcript.size > SMALL_BYTES:
            blocking.announce()
        body = request_body(model, transcript, called)
        return SentOnce(jsontext.dumps(body | {"stream": True}).encode())
    # No JSON text has a raw NUL, so it can hold the place of the messages, which are JSON already.
    body = _body(model, transcript, called, []) | {"messages": RawJSON("\0"), "stream": True}
    return SentOnce(jsontext.dumps(body).encode().replace(b"\0", transcript.encoded_messages))


def _body(
    model: ModelConfig, transcript: Transcript, called: e.ModelCalled, messages: list[Message]
) -> dict[str, Any]:
    body = _conversation(model, transcript, messages)
    # Format 1 took Haiku 5.5 for a model that does not think adaptively.
    if called.request_format == 1 and model.id == "claude-haiku-5-5":
        del body["thinking"]
    body["max_tokens"] = called.max_tokens
    if model_call.forbids_tools(called):
        body["tool_choice"] = {"type": "none"}
    if model.caches_prompts:
        body["cache_control"] = {"type": "ephemeral"}
    if model.effort and (model.takes_effort or called.request_format == 1):
        body["output_config"] = {"effort": model.effort}
    return body


def count(
    endpoint: Endpoint, model: ModelConfig, transcript: Transcript
) -> Awaitable[int | NoReply | None]:
    return messages_api.count(endpoint, _conversation(model, transcript, transcript.next_messages))


def _conversation(
    model: ModelConfig, transcript: Transcript, messages: list[Message]
) -> dict[str, Any]:
    """Return the part of a request that a model call and a count of its tokens share."""
    if transcript.has_files:
        messages = [
            m | {"content": attachments.replaced(m["content"], _with_its_content)} for m in messages
        ]
    messages = [tool_inputs.as_sent(m) if m["role"] == "assistant" else m for m in messages]
    body = {
        "model": model.id,
        "system": transcript.system,
        "tools": transcript.tools,
        "messages": messages,
    }
    # Otherwise what the model says between calls arrives as empty thinking blocks.
    thinking = {"type": "adaptive", "display": "summarized"}
    return body | {"thinking": thinking} if model.thinks_adaptively else body


def _with_its_content(file: Block) -> Block:
    data = base64.b64encode(files.content_of(file["shown"])).decode()
    source = {"type": "base64", "media_type": file["as"], "data": data}
    return {"type": "document" if file["as"] == attachments.PDF else "image", "source": source}
