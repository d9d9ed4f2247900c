"""What putting a streamed reply together takes, in any protocol."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from runs.core.conversation import tool_inputs
from runs.core.conversation.transcript import Block
from runs.core.model.messages_usage import Meter
from runs.core.model.replies import Reply
from runs.core.values import jsontext
from runs.core.values.sentences import shorten

# Called with a block's position, its type, and more of its text.
OnText = Callable[[int, str, str], None]
# An event's name is passed on to the model proxy's callers, so it must fit on one line.
_EVENT_NAME = re.compile(r"[\w.-]+")


class Event(NamedTuple):
    """One server-sent event of a streamed reply."""

    kind: str
    data: dict[str, Any]
    # The event's data, exactly as it was sent.
    text: str


class Assembly(ABC):
    """A reply that is being put together from its events."""

    def __init__(self, on_text: OnText) -> None:
        self.meter = Meter()
        # An upper bound on the tokens that have arrived. A signature stands for hidden thinking.
        self.streamed_bytes = 0
        self._on_text = on_text

    @property
    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the last event has come."""

    @property
    def has_ended(self) -> bool:
        """Whether the reply is whole if no more events come."""
        return self.is_complete

    @abstractmethod
    def add(self, kind: str, event: dict[str, Any], text: str) -> None:
        """Take in the next event."""

    @abstractmethod
    def read_usage(self, holder: dict[str, Any], *, is_last: bool) -> None:
        """Pass the `usage` of an event or a message to the meter."""

    @abstractmethod
    def reply(self) -> Reply:
        """Return the finished reply. Call this only once `has_ended` is true."""

    @abstractmethod
    def events_of_a_whole(self, text: str) -> Iterator[Event]:
        """Yield the events of an answer that came whole, though the server was asked to stream."""

    def event_of(self, name: str, text: str) -> Event | None:
        """Parse one server-sent event, which may lack its name. Return None if it says nothing."""
        text = text.strip()
        data = jsontext.parse(text) if text.startswith("{") else {"message": text}
        kind = "error" if name == "error" or data.get("error") else str(data.get("type") or name)
        return Event(kind, data, text) if text and _EVENT_NAME.fullmatch(kind) else None

    def error_in(self, event: Event) -> Any:
        """Return the error that an event reports, or None."""
        return event.data if event.kind == "error" else None

    def _count(self, text: str) -> None:
        self.streamed_bytes += len(text.encode("utf-8", "surrogatepass"))


def call_block(call_id: Any, name: Any, arguments: str) -> Block:
    """Return the stored block of a call whose arguments came as text, which it keeps as written."""
    block = {"type": "tool_use", "id": str(call_id), "name": str(name)}
    block |= tool_inputs.for_the_journal(arguments)
    if tool_inputs.is_whole(arguments) and arguments != jsontext.dumps(block["input"]):
        block[tool_inputs.EXACT] = arguments
    return block


def words(text: Any, most: int) -> str:
    """Return a server's own words, fit to be stored."""
    return shorten(jsontext.clean_text(str(text)), most)
