"""Presenting a run's events to a client as one AG-UI run, however often it stopped on the way."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from ag_ui import core as ui

from approvals.models import VERDICTS, Request
from console.live.hub import Writing
from console.live.stream import Stream
from runs import access
from runs.agui import conversations, events
from runs.agui.events import Cursor, Event, Projection
from runs.core.format import entries as e


class ClientStream:
    """The events for one client's request, less those that the client already has."""

    def __init__(self, asked: ui.RunAgentInput, place: conversations.Place) -> None:
        self._ids = {"threadId": asked.thread_id, "runId": asked.run_id}
        self.opening: Event = {"type": "RUN_STARTED", **self._ids}
        # The event of the run's latest stop, for as long as no entry has come after it.
        self.ending: Event | None = None
        # Start one entry early: if that is a stop and the run has not moved, report it again.
        self._stream = Stream(Projection.after(place.run_id, place.seq - 1), Cursor())
        self._starts_after = place.seq
        # How much of each message the client has, so a dropped connection shows nothing twice.
        self._shown = {
            m.id: len(m.content) if isinstance(m.content, str) else 0 for m in asked.messages
        }
        self._shown |= {
            c.id: 0 for m in asked.messages for c in getattr(m, "tool_calls", None) or ()
        }
        # The start events of those messages, which are sent only if new text follows.
        self._held_back: dict[str, list[Event]] = {name: [] for name in self._shown}
        self._steps: set[str] = set()
        self._subagents: set[str] = set()
        self._suspensions: list[Event] = []
        self._usage: dict[str, Counter[str]] = defaultdict(Counter)
        self._last_text = ""
        self._run_id = place.run_id

    @property
    def seq(self) -> int:
        return self._stream.projection.seq

    def of_entry(self, record: e.Record) -> list[Event]:
        """Return the events to send for a journal entry. A stop is kept in `ending` instead."""
        called, entry = self._stream.projection.open_call, record.entry
        found, self.ending = list(self._stream.of_entry(record)), None
        if isinstance(entry, e.RunStopped):
            self.ending = found.pop()
            # Hold these back: if the run goes on, a finished subagent could not start again.
            self._suspensions = [each for each in found if each["type"] == "SUBAGENT_FINISHED"]
            found = [each for each in found if each not in self._suspensions]
        elif record.seq <= self._starts_after:
            return []
        if isinstance(entry, e.ModelReplied):
            self._last_text = "".join(b["text"] for b in entry.content if b["type"] == "text")
        if (
            called
            and isinstance(entry, e.ModelReplied | e.SummaryWritten | e.JudgeReplied)
            and entry.usage
        ):
            self._usage[called.model].update(
                inputTokens=entry.usage.prompt,
                outputTokens=entry.usage.output,
                totalTokens=entry.usage.prompt + entry.usage.output,
                cachedInputTokens=entry.usage.cache_read,
                cacheWriteInputTokens=entry.usage.cache_write,
            )
        return self._new(found)

    def of_writing(self, writing: Writing | None) -> list[Event]:
        """Return the events for text that the model is still writing."""
        return self._new(self._stream.of_writing(writing))

    def closing(self) -> list[Event]:
        """Return the events that end the stream, once the run has stayed stopped."""
        assert self.ending
        ending = self.ending | (self._ids if self.ending["type"] == "RUN_FINISHED" else {})
        if self._usage:
            ending["usage"] = [{"model": model, **used} for model, used in self._usage.items()]
        result, message = ending.get("result"), f"{self._run_id}:result"
        if not (isinstance(result, str) and result.strip()) or result == self._last_text.strip():
            return [*self._new(self._suspensions), ending]
        # The answer was only the argument of `finish`, so send it as a message for a chat to show.
        said = [
            *events.message_start("text", message),
            events.message_content("text", message, result),
            *events.message_end("text", message),
        ]
        return [*self._new(map(events.wire, said)), ending]

    def _new(self, found: Iterable[Event]) -> list[Event]:
        return [each for event in found for each in self._new_part_of(event)]

    def _new_part_of(self, event: Event) -> list[Event]:
        kind, name = event["type"], event.get("messageId") or event.get("toolCallId") or ""
        if subagent := event.get("subagentRunId"):
            is_new = subagent not in self._subagents
            self._subagents.add(subagent)
            if kind == "SUBAGENT_STARTED":
                return [event] * is_new
            # A subagent that started before this stream did needs a start event first.
            name = self._stream.projection.parts.names[subagent]
            started = events.wire(ui.SubagentStartedEvent(subagent_run_id=subagent, name=name))
            return [*[started] * is_new, event]
        if kind == "STEP_STARTED":
            self._steps.add(event["stepName"])
        elif kind == "RUN_STARTED" or (
            kind == "STEP_FINISHED" and event["stepName"] not in self._steps
        ):
            return []
        if name not in self._held_back:
            return [event]
        if kind.endswith("_START"):
            self._held_back[name].append(event)
        elif kind.endswith("_CONTENT"):
            rest = event["delta"][self._shown[name] :]
            self._shown[name] -= len(event["delta"])
            return [*self._held_back.pop(name), event | {"delta": rest}] if rest else []
        return []


def with_their_requests(closing: list[Event]) -> list[Event]:
    """Add to each interrupt in the closing event what a person needs in order to decide it."""
    interrupts = closing[-1].get("outcome", {}).get("interrupts", [])
    requests = Request.objects.in_bulk([access.parsed_id(each["id"]) for each in interrupts])
    for interrupt in interrupts:
        if request := requests.get(access.parsed_id(interrupt["id"])):
            about = {
                "request": str(request.id),
                "digest": request.digest,
                "verdicts": VERDICTS[request.kind],
            }
            about |= {"tool": request.tool, "arguments": request.arguments} if request.tool else {}
            interrupt |= {
                "id": conversations.interrupt_id(request),
                "message": request.summary,
                "metadata": about,
            }
            interrupt |= {"expiresAt": request.expires_at.isoformat()} if request.expires_at else {}
    return closing
