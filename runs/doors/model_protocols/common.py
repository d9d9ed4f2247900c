"""What every protocol does to build a request."""

import base64
from collections.abc import Callable
from typing import Any

from runs.adapters.http_clients import SentOnce
from runs.adapters.models import streaming
from runs.config.model import ModelConfig
from runs.core.conversation import attachments, handover
from runs.core.conversation.transcript import Block, Message, Transcript, text_block
from runs.core.format import entries as e
from runs.core.model import model_call
from runs.journal import files
from runs.system import blocking
from runs.system.event_loop import SMALL_BYTES

Body = dict[str, Any]
TakesId = Callable[[str], bool] | None


def messages_of(
    model: ModelConfig, transcript: Transcript, called: e.ModelCalled, takes_id: TakesId
) -> list[Message]:
    """Return the messages of a model call, fit for its model and with their files' content."""
    foreign = set() if called.trimmed_to else transcript.foreign_to(called.reader)
    messages = handover.fitted(model_call.messages_of(transcript, called), foreign, takes_id)
    return _with_files(
        transcript, messages, is_blind=bool(called.fallback) and not model.sees_files
    )


def next_messages(transcript: Transcript, reader: e.Reader, takes_id: TakesId) -> list[Message]:
    """Return the messages of the next model call, for a count of their tokens."""
    foreign = transcript.foreign_to(reader)
    messages = handover.fitted(transcript.next_messages, foreign, takes_id)
    return _with_files(transcript, messages, is_blind=False)


def with_extras(model: ModelConfig, body: Body) -> Body:
    """Return a request with the model's `extra_body`. Objects of the same `type` merge."""
    for key, extra in model.extra_body.items():
        own = body.get(key)
        if isinstance(own, dict) and isinstance(extra, dict):
            extra = own | extra if extra.get("type") in (None, own.get("type")) else extra
        body = body | {key: extra}
    return body


def encoded(transcript: Transcript, build: Callable[[], Body]) -> SentOnce:
    """Build a request and return it as it is sent. A large one is built off the event loop."""
    if transcript.size > SMALL_BYTES:
        blocking.announce()
    return streaming.as_a_stream(build())


def _with_files(
    transcript: Transcript, messages: list[Message], *, is_blind: bool
) -> list[Message]:
    if not transcript.has_files:
        return messages
    shown = (lambda _: text_block(attachments.CANNOT_SEE)) if is_blind else _with_its_content
    return [each | {"content": attachments.replaced(each["content"], shown)} for each in messages]


def _with_its_content(file: Block) -> Block:
    data = base64.b64encode(files.content_of(file["shown"])).decode()
    source = {"type": "base64", "media_type": file["as"], "data": data}
    return {"type": "document" if file["as"] == attachments.PDF else "image", "source": source}
