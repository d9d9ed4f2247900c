"""One socket's events: the journal's, with text that is still being written woven in."""

import json
from collections.abc import Iterator

from ag_ui.core import CustomEvent

from console.live.hub import RECENT_ENTRIES, Watch, Writing
from runs.agui import events
from runs.agui.events import Cursor, Event, Projection
from runs.core.format.entries import Record
from runs.system import live_hints


def frame(event: Event) -> str:
    return json.dumps(event, ensure_ascii=False)


class Stream:
    """Turns entries and unfinished text into one socket's events, and sends no text twice."""

    def __init__(self, projection: Projection, after: Cursor) -> None:
        self.projection = projection
        self._after = after
        # Messages that were begun from deltas: their kind, and the text sent so far.
        self._begun: dict[str, tuple[str, str]] = {}
        # The attempt of the last command, and how much of its output has been sent.
        self._printed = "", 0

    def of_entry(self, record: Record) -> Iterator[Event]:
        """Yield an entry's events, less those before the cursor and any text already sent."""
        for cursor, event in self.projection.project(record):
            if cursor <= self._after:
                continue
            if event["type"] == "STEP_FINISHED":
                yield from self._end_dropped_messages()
            if begun := self._begun.get(event.get("messageId", "")):
                if event["type"] in ("TEXT_MESSAGE_END", "REASONING_END"):
                    del self._begun[event["messageId"]]
                elif event["type"].endswith("_START"):
                    continue
                elif "delta" in event:
                    event["delta"] = event["delta"][len(begun[1]) :]
                    if not event["delta"]:
                        continue
            yield event

    def frames_of(self, record: Record, watch: Watch) -> list[str]:
        """Return an entry's events as frames, cached in `watch` for the run's other sockets.

        Only sockets with nothing to skip or weave in use the cache, since they all send the same.
        """
        if self._begun or record.seq <= self._after.seq:
            return list(map(frame, self.of_entry(record)))
        if known := watch.projected.get(record.seq):
            self.projection = known[1].copy()
            return known[0]
        frames = list(map(frame, self.of_entry(record)))
        watch.projected[record.seq] = frames, self.projection.copy()
        if len(watch.projected) > RECENT_ENTRIES:
            del watch.projected[min(watch.projected)]
        return frames

    def of_writing(self, writing: Writing | None) -> Iterator[Event]:
        """Yield events for what the model or a command has written since this socket last sent."""
        if writing and (printed := writing.blocks.get(0)) and printed[0] == live_hints.OUTPUT:
            yield from self._of_a_command(writing.attempt, printed[1])
        call = self.projection.open_call
        if not (writing and call and writing.attempt == call.attempt):
            return
        for block, (kind, text) in list(writing.blocks.items()):
            message = events.message_id(writing.attempt, block)
            if message not in self._begun:
                yield from map(events.wire, events.message_start(kind, message))
            if unsent := text[len(self._begun.get(message, ("", ""))[1]) :]:
                yield events.wire(events.message_content(kind, message, unsent))
            self._begun[message] = (kind, text)

    def _of_a_command(self, attempt: str, output: str) -> Iterator[Event]:
        offset = self._printed[1] if self._printed[0] == attempt else 0
        if unsent := output[offset:]:
            value = {"attempt": attempt, "offset": offset, "text": unsent}
            yield events.wire(CustomEvent(name="loopwarden.output", value=value))
        self._printed = attempt, len(output)

    def _end_dropped_messages(self) -> Iterator[Event]:
        for message, (kind, _) in self._begun.items():
            for ending in events.message_end(kind, message):
                yield events.wire(ending) | {"metadata": {"dropped": True}}
        self._begun.clear()
