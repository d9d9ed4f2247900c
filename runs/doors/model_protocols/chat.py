"""The model protocol for Chat Completions. `base.ModelProtocol` describes its functions."""

from runs.adapters.http_clients import SentOnce
from runs.adapters.models.endpoint import Endpoint
from runs.adapters.models.openai_api import call_chat as call
from runs.config.model import ModelConfig
from runs.core.conversation.transcript import Transcript
from runs.core.format import entries as e
from runs.core.model import chat_requests, model_call, openai_requests
from runs.doors.model_protocols import common
from runs.doors.model_protocols.common import Body

__all__ = ["call", "count", "encoded", "request_body"]


def request_body(model: ModelConfig, transcript: Transcript, called: e.ModelCalled) -> Body:
    conversation = common.messages_of(model, transcript, called, openai_requests.takes_id)
    body = {
        "model": model.id,
        "messages": chat_requests.messages(transcript.system, conversation, model.id),
        "tools": chat_requests.tools(transcript.tools),
        model.reply_tokens_key: called.max_tokens,
        "stream_options": {"include_usage": True},
    }
    if model_call.forbids_tools(called):
        body["tool_choice"] = "none"
    if model.effort:
        body["reasoning_effort"] = model.effort
    # OpenAI and most others cache unasked. This is OpenRouter's way to have Claude do so.
    if model.prompt_cache:
        body["cache_control"] = {"type": "ephemeral"}
    return common.with_extras(model, body)


def encoded(model: ModelConfig, transcript: Transcript, called: e.ModelCalled) -> SentOnce:
    return common.encoded(transcript, lambda: request_body(model, transcript, called))


async def count(
    endpoint: Endpoint, model: ModelConfig, transcript: Transcript, reader: e.Reader
) -> None:
    """This protocol has no way to count tokens."""
