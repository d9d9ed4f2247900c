"""The model protocol for the Responses API. `base.ModelProtocol` describes its functions."""

from collections.abc import Awaitable

from runs.adapters.http_clients import SentOnce
from runs.adapters.models import openai_api
from runs.adapters.models.endpoint import Endpoint
from runs.adapters.models.openai_api import call_responses as call
from runs.config.model import ModelConfig
from runs.core.conversation.transcript import Message, Transcript
from runs.core.format import entries as e
from runs.core.model import model_call, openai_requests, responses_requests
from runs.core.model.replies import NoReply
from runs.doors.model_protocols import common
from runs.doors.model_protocols.common import Body

__all__ = ["call", "count", "encoded", "request_body"]
# These do not reason, and refuse a request for their reasoning.
_OLDER = ("gpt-3", "gpt-4", "gpt-5-chat", "chatgpt", "ft:gpt-3", "ft:gpt-4")


def request_body(model: ModelConfig, transcript: Transcript, called: e.ModelCalled) -> Body:
    messages = common.messages_of(model, transcript, called, openai_requests.takes_id)
    # The journal is the conversation, so the server keeps none.
    body = _prompt(model, transcript, messages) | {"store": False}
    body[model.reply_tokens_key] = called.max_tokens
    if not model.id.startswith(_OLDER):
        body["include"] = ["reasoning.encrypted_content"]
    if model_call.forbids_tools(called):
        body["tool_choice"] = "none"
    if model.effort:
        body["reasoning"] = {"effort": model.effort}
    return common.with_extras(model, body)


def encoded(model: ModelConfig, transcript: Transcript, called: e.ModelCalled) -> SentOnce:
    return common.encoded(transcript, lambda: request_body(model, transcript, called))


def count(
    endpoint: Endpoint, model: ModelConfig, transcript: Transcript, reader: e.Reader
) -> Awaitable[int | NoReply | None]:
    messages = common.next_messages(transcript, reader, openai_requests.takes_id)
    return openai_api.count_input(endpoint, _prompt(model, transcript, messages))


def _prompt(model: ModelConfig, transcript: Transcript, messages: list[Message]) -> Body:
    return {
        "model": model.id,
        "instructions": transcript.system,
        "tools": responses_requests.tools(transcript.tools),
        "input": responses_requests.items(messages),
    }
