"""The journal as AG-UI 1.0 events. An AG-UI run is one stretch of our run, between two stops."""

import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ag_ui import core as ui

from approvals.errors import Invalid
from runs import journal
from runs.agui.open_parts import OpenParts
from runs.core.format import entries as e
from runs.core.format.status import Status
from runs.core.values import jsontext

Event = dict[str, Any]
_MODEL_ENTRIES = (e.ModelCalled, *e.MODEL_ENDINGS)


class Cursor(NamedTuple):
    """A position in a run's events: an entry's number, and an index among that entry's events."""

    seq: int = 0
    event: int = 0

    def __str__(self) -> str:
        return f"{self.seq}.{self.event}"

    @classmethod
    def parse(cls, text: str | None) -> "Cursor":
        """Parse `seq.event`. A bare `seq` means the end of that entry. Raises `Invalid`."""
        if not (found := re.fullmatch(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?", text or "0")):
            message = "`after` takes an event's `metadata.cursor`, or a list's `next`."
            raise Invalid("invalid_cursor", message)
        return cls(int(found[1]), int(found[2] or 10**9 - 1))


@dataclass
class Projection:
    """A translator of one run's entries, taken in order, into AG-UI events."""

    run_id: uuid.UUID
    seq: int = 0
    stretch_starts: int = 1
    open_call: e.ModelCalled | None = None
    parts: OpenParts = field(default_factory=OpenParts)

    @classmethod
    def after(cls, run_id: uuid.UUID, seq: int) -> "Projection":
        """Return the projection as it stood once entry `seq` had been projected."""
        projection = cls(run_id, max(seq, 0))
        if seq > 0:
            projection.parts = OpenParts.after(run_id, seq)
            for stop in journal.read(
                run_id, upto=seq, kinds=[e.RunStopped], backwards=True, limit=1
            ):
                projection.stretch_starts = stop.seq + 1
            for last in journal.read(
                run_id, upto=seq, kinds=_MODEL_ENTRIES, backwards=True, limit=1
            ):
                if isinstance(last.entry, e.ModelCalled) and not last.entry.is_relayed:
                    projection.open_call = last.entry
        return projection

    def copy(self) -> "Projection":
        return replace(self, parts=self.parts.copy())

    def project(self, record: e.Record) -> list[tuple[Cursor, Event]]:
        """Advance past one entry, and return its events with their cursors."""
        events = []
        for index, event in enumerate(self._events(record)):
            cursor = Cursor(record.seq, index)
            events.append(
                (
                    cursor,
                    wire(event) | {"timestamp": record.at, "metadata": {"cursor": str(cursor)}},
                )
            )
        self.seq = record.seq
        return events

    def _events(self, record: e.Record) -> Iterator[ui.BaseEvent]:
        entry = record.entry
        ids: dict[str, Any] = {
            "thread_id": str(self.run_id),
            "run_id": f"{self.run_id}:{self.stretch_starts}",
        }
        if record.seq == self.stretch_starts:
            yield ui.RunStartedEvent(**ids)
            yield from self.parts.reopened()
        yield from self.parts.follow(entry)
        match entry:
            # A relayed model call is not an AG-UI step: it may still be open when its run stops.
            case e.ModelCalled() if not entry.is_relayed:
                self.open_call = entry
                yield ui.StepStartedEvent(step_name=f"step {entry.step}")
            case _ if isinstance(entry, e.MODEL_ENDINGS):
                yield from _reply(entry) if isinstance(entry, e.ModelReplied) else [_custom(entry)]
                if self.open_call:
                    yield ui.StepFinishedEvent(step_name=f"step {self.open_call.step}")
                self.open_call = None
            case e.CallProposed() if not entry.call.startswith(e.OURS):
                yield ui.ToolCallStartEvent(tool_call_id=entry.call, tool_call_name=entry.tool)
                yield ui.ToolCallArgsEvent(tool_call_id=entry.call, delta=entry.arguments)
                yield ui.ToolCallEndEvent(tool_call_id=entry.call)
            case e.CallReceipt() | e.CallResolved() if not entry.call.startswith(e.OURS):
                yield ui.ToolCallResultEvent(
                    message_id=f"{entry.call}:result", tool_call_id=entry.call, content=entry.text
                )
            case e.RunStopped():
                self.stretch_starts = record.seq + 1
                yield from self.parts.suspended()
                state = {"state": entry.status, "reason": entry.reason, "detail": entry.detail}
                yield ui.StateSnapshotEvent(snapshot=state)
                yield _ending(entry, ids)
            case _:
                yield _custom(entry)


def page(run_id: uuid.UUID, after: Cursor, limit: int) -> tuple[list[Event], Cursor | None]:
    """Return the events of up to `limit` more entries, and the next page's cursor if any."""
    projection = Projection.after(run_id, after.seq - 1)
    records = journal.read(run_id, after=projection.seq, limit=limit + 2)
    found = [pair for record in records[: limit + 1] for pair in projection.project(record)]
    events = [event for cursor, event in found if cursor > after]
    return events, found[-1][0] if len(records) > limit + 1 else None


def wire(event: ui.BaseEvent) -> Event:
    """Return an event as the JSON object that clients receive."""
    return event.model_dump(mode="json", by_alias=True, exclude_none=True)


def message_id(attempt: str, block: int) -> str:
    return f"{attempt}:{block}"


def message_start(kind: str, message: str) -> list[ui.BaseEvent]:
    if kind == "text":
        return [ui.TextMessageStartEvent(message_id=message, role="assistant")]
    return [
        ui.ReasoningStartEvent(message_id=message),
        ui.ReasoningMessageStartEvent(message_id=message, role="reasoning"),
    ]


def message_content(kind: str, message: str, text: str) -> ui.BaseEvent:
    if kind == "text":
        return ui.TextMessageContentEvent(message_id=message, delta=text)
    return ui.ReasoningMessageContentEvent(message_id=message, delta=text)


def message_end(kind: str, message: str) -> list[ui.BaseEvent]:
    if kind == "text":
        return [ui.TextMessageEndEvent(message_id=message)]
    return [
        ui.ReasoningMessageEndEvent(message_id=message),
        ui.ReasoningEndEvent(message_id=message),
    ]


def _reply(entry: e.ModelReplied) -> Iterator[ui.BaseEvent]:
    for position, block in enumerate(entry.content):
        kind, message = block["type"], message_id(entry.attempt, position)
        if kind in ("text", "thinking") and block[kind]:
            yield from message_start(kind, message)
            yield message_content(kind, message, block[kind])
            yield from message_end(kind, message)


def _custom(entry: e.Entry) -> ui.BaseEvent:
    value = json.loads(entry.encoded)
    # The rendered request names internal addresses, which a run's starter has no need to see.
    if isinstance(entry, e.CallAdmitted):
        del value["request"]
    elif isinstance(entry, e.Inherited):
        value = {name: value[name] for name in ("origin", "step") if name in value}
    return ui.CustomEvent(name=f"loopwarden.{entry.kind}", value=value)


def _ending(entry: e.RunStopped, ids: dict[str, Any]) -> ui.BaseEvent:
    match entry.status:
        case Status.FAILED:
            return ui.RunErrorEvent(message=entry.detail, code=entry.reason)
        case Status.CANCELLED:
            return ui.RunFinishedEvent(**ids, outcome=ui.RunFinishedCancelledOutcome())
        case Status.SUCCEEDED:
            result = jsontext.parse(entry.result or "null")
            return ui.RunFinishedEvent(**ids, outcome=ui.RunFinishedSuccessOutcome(), result=result)
    interrupts = [
        ui.Interrupt(id=r.id, reason=r.kind, message=r.summary, tool_call_id=r.call)
        for r in entry.requests
    ]
    if entry.blocked:
        interrupts.append(ui.Interrupt(id=entry.blocked.on, reason="pool", message=entry.detail))
    return ui.RunFinishedEvent(**ids, outcome=ui.RunFinishedInterruptOutcome(interrupts=interrupts))
