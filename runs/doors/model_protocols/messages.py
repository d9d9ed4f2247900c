"""The model protocol for Anthropic's Messages API. `base.ModelProtocol` describes its functions."""

from collections.abc import Awaitable

from simplejson import RawJSON

from runs.adapters.http_clients import SentOnce
from runs.adapters.models import messages_api
from runs.adapters.models.messages_api import Endpoint, call
from runs.config.model import ModelConfig
from runs.core.conversation import handover, tool_inputs
from runs.core.conversation.transcript import Message, Transcript
from runs.core.format import entries as e
from runs.core.model import model_call
from runs.core.model.replies import NoReply
from runs.core.values import jsontext
from runs.doors.model_protocols import common
from runs.doors.model_protocols.common import Body

__all__ = ["call", "count", "encoded", "request_body"]
_CACHED = {"cache_control": {"type": "ephemeral"}}


def request_body(model: ModelConfig, transcript: Transcript, called: e.ModelCalled) -> Body:
    # Format 1 sent every id back as it came.
    takes_id = None if called.request_format == 1 else _takes_id(model)
    messages = common.messages_of(model, transcript, called, takes_id)
    return _body(model, transcript, called, messages)


def encoded(model: ModelConfig, transcript: Transcript, called: e.ModelCalled) -> SentOnce:
    is_rewritten = called.is_summary or model.provider or transcript.has_files
    if is_rewritten or not transcript.is_sent_as_stored(called.reader):
        return common.encoded(transcript, lambda: request_body(model, transcript, called))
    # No JSON text has a raw NUL, so it can hold the place of the messages, which are JSON already.
    body = _body(model, transcript, called, []) | {"messages": RawJSON("\0"), "stream": True}
    return SentOnce(jsontext.dumps(body).encode().replace(b"\0", transcript.encoded_messages))


def count(
    endpoint: Endpoint, model: ModelConfig, transcript: Transcript, reader: e.Reader
) -> Awaitable[int | NoReply | None]:
    messages = common.next_messages(transcript, reader, _takes_id(model))
    return messages_api.count(endpoint, _conversation(model, transcript, messages))


def _takes_id(model: ModelConfig) -> common.TakesId:
    """Only Claude is particular. Other models number their calls afresh in each turn."""
    return handover.is_a_usual_id if "claude" in model.id else None


def _body(
    model: ModelConfig, transcript: Transcript, called: e.ModelCalled, messages: list[Message]
) -> Body:
    body = _conversation(model, transcript, messages)
    # Format 1 took Haiku 5.5 for a model that does not think adaptively.
    if called.request_format == 1 and model.id == "claude-haiku-5-5":
        del body["thinking"]
    body["max_tokens"] = called.max_tokens
    if model_call.forbids_tools(called):
        body["tool_choice"] = {"type": "none"}
    if model.caches_prompts and model.provider in ("bedrock", "vertex"):
        # These clouds lag behind Claude's own API, and a mark on a block is the older way.
        *earlier, last = body["messages"]
        marked = [*last["content"][:-1], last["content"][-1] | _CACHED]
        body["messages"] = [*earlier, last | {"content": marked}]
    elif model.caches_prompts:
        body |= _CACHED
    if model.effort and (model.takes_effort or called.request_format == 1):
        body["output_config"] = {"effort": model.effort}
    return common.with_extras(model, body)


def _conversation(model: ModelConfig, transcript: Transcript, messages: list[Message]) -> Body:
    """Return the part of a request that a model call and a count of its tokens share."""
    body = {
        "model": model.id,
        "system": transcript.system,
        "tools": transcript.tools,
        "messages": [tool_inputs.as_sent(m) if m["role"] == "assistant" else m for m in messages],
    }
    # Otherwise what the model says between calls arrives as empty thinking blocks.
    thinking = {"type": "adaptive", "display": "summarized"}
    return body | {"thinking": thinking} if model.thinks_adaptively else body
