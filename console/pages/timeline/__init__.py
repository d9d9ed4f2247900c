"""A stretch of a journal as people read it: steps with their calls, and notes between them.

Start at `Timeline`. `calls.py` describes one call, and `notes.py` words the other entries.
"""

import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from approvals.voting import PAST_TENSE
from console.pages.timeline.calls import CallView
from console.pages.timeline.notes import mail_of, note_of
from runs import journal
from runs.agui import events
from runs.core.cel.expressions import as_text
from runs.core.format import entries as e
from runs.core.format.status import Status
from runs.core.values.jsontext import value_of
from runs.core.values.sentences import because, shorten

STEPS_PER_PAGE = 25
UNFOLDED_STEPS = 5
NOTES_PER_PAGE = 100
_OF_A_FLOW = (
    *(e.RunStarted, e.RunStopped, e.RunPaused, e.RunResumed, e.RunUpgraded, e.RunReviewed),
    *(e.NodeEnded, e.NodeRetried, e.CheckRan, e.EventArrived, e.BudgetRaised, e.WorkerLost),
    *(e.RequestOpened, e.RequestRevised, e.RequestDecided, e.EffectReviewed, e.EffectUndone),
)


@dataclass
class Step:
    """One model call in a timeline, with the calls that its reply proposed.

    A call that no model here proposed gets a `Step` of its own, whose `number` is 0.
    """

    seq: int
    at: int
    number: int
    attempt: str
    is_summary: bool = False
    is_from_outline: bool = False
    # The name of the model that stood in for the agent's own.
    fallback: str = ""
    is_a_judge: bool = False
    is_open: bool = True
    is_a_try: bool = False
    blocks: list[dict[str, str]] = field(default_factory=list)
    calls: list[CallView] = field(default_factory=list)
    trouble: str = ""
    took: int = 0
    tokens: int = 0
    cost: Decimal = Decimal(0)
    estimated: bool = False
    # The tools that the model asked an outside caller for.
    wanted: list[str] = field(default_factory=list)

    @property
    def said(self) -> str:
        """The text of the model's reply, or its thinking if it wrote no text."""
        written = [block["text"] for block in self.blocks if block["kind"] == "text"]
        return "\n\n".join(written or [block["text"] for block in self.blocks])

    @property
    def is_routine(self) -> bool:
        """Whether the step has ended with only reads that went well, so it may be folded."""
        calm = (call.tone == "good" and call.effect not in e.EFFECTS for call in self.calls)
        left_a_mark = (c.child or c.connections or (c.step and c.step.changed) for c in self.calls)
        return all(calm) and not (self.trouble or self.is_open or any(left_a_mark))


@dataclass
class Note:
    """A line between steps, for an entry that belongs to no step and no call."""

    seq: int
    at: int
    note: str
    tone: str = "quiet"
    compaction: e.Compacted | None = None
    mail: dict[str, Any] | None = None


class Timeline:
    """The steps and the notes that a sequence of journal records makes, in order."""

    def __init__(self, records: list[e.Record], *, is_external: bool = False) -> None:
        self._is_external = is_external
        self.items: list[Step | Note] = []
        self.calls: dict[str, CallView] = {}
        self.first_seq = records[0].seq if records else 1
        self.context_tokens = 0
        # The summaries of requests about calls that this timeline does not show, by request id.
        self._asked: dict[str, str] = {}
        self._last_stop: tuple[Status, str] | None = None
        for record in records:
            self.add(record)

    def add(self, record: e.Record, *, is_late: bool = False) -> None:
        """Add a record to its call or its step, or as a note.

        A late record is from after this page. It may complete a call or a step, but adds no note.
        """
        if call := self.calls.get(getattr(record.entry, "call", None) or ""):
            return call.add(record)
        self._add_to_step(record)
        return None if is_late else self._add_note(record)

    @classmethod
    def ending_at(
        cls, run_id: uuid.UUID, seq: int, steps: int = STEPS_PER_PAGE, *, is_external: bool = False
    ) -> "Timeline":
        """Return the timeline of the last `steps` steps up to the entry `seq`.

        Pages are cut at model calls, because all of a turn's calls end before the next model call.
        """
        turns = [e.ModelCalled, *[e.CallProposed] * is_external]
        starts = journal.read(run_id, upto=seq, kinds=turns, backwards=True, limit=steps + 1)
        after = starts[steps - 1].seq - 1 if len(starts) > steps else 0
        timeline = cls(journal.read(run_id, after=after, upto=seq), is_external=is_external)
        # An outside caller's calls overlap, so some may end on a later page.
        for name in timeline.unfinished if is_external else ():
            for record in journal.read(run_id, after=seq, mentioning=name):
                timeline.add(record, is_late=True)
        return timeline

    @classmethod
    def of_a_flow(cls, run_id: uuid.UUID, seq: int) -> "Timeline":
        """Return a flow's timeline up to `seq`: only notes, as each call is on its node's page."""
        last = journal.read(
            run_id, upto=seq, kinds=_OF_A_FLOW, backwards=True, limit=NOTES_PER_PAGE
        )
        return cls(last[::-1])

    @property
    def unfinished(self) -> list[str]:
        """The texts that find the later entries of the calls and steps that have not ended."""
        calls = [f'"call":"{call.id}"' for call in self.calls.values() if not call.result]
        return calls + [f'"attempt":"{step.attempt}"' for step in self.steps if step.is_open]

    @property
    def steps(self) -> list[Step]:
        return [item for item in self.items if isinstance(item, Step)]

    @property
    def folded_before(self) -> int:
        """The `seq` before which routine steps are folded to one line."""
        return min((step.seq for step in self.steps[-UNFOLDED_STEPS:]), default=0)

    def _add_to_step(self, record: e.Record) -> None:
        seq, at, entry = record
        attempt, steps = getattr(entry, "attempt", None), reversed(self.steps)
        step = next((each for each in steps if attempt in (None, each.attempt)), None)
        match entry:
            case e.ModelCalled():
                of_a_summary = entry.is_summary, entry.trimmed_to > 0
                by = entry.fallback, bool(entry.question)
                self.items.append(Step(seq, at, entry.step, entry.attempt, *of_a_summary, *by))
            case _ if step and isinstance(entry, e.MODEL_ENDINGS):
                step.is_open, step.took = False, at - step.at
                step.tokens, step.cost = entry.charged.tokens, entry.charged.cost
                self._end_step(step, entry)
            case e.CallProposed():
                arguments = value_of(entry.arguments)
                call = CallView(
                    entry.call,
                    entry.tool,
                    arguments,
                    shorten(f"{entry.tool} {as_text(arguments)}", 160),
                    bool(entry.serves),
                )
                self.calls[call.id] = call
                if (not step and self.first_seq == 1) or (self._is_external and not entry.serves):
                    # No model call in this journal proposed the call, so make a step to hold it.
                    self.items.append(
                        step := Step(seq, at, 0, "", is_open=False, is_a_try=not self._is_external)
                    )
                if step:
                    step.calls.append(call)

    def _end_step(self, step: Step, entry: e.Entry) -> None:
        if isinstance(entry, e.ModelReplied):
            step.estimated = entry.usage is None
            self.context_tokens = step.tokens if entry.usage else self.context_tokens
            if self._is_external:
                step.wanted = [b["name"] for b in entry.content if b["type"] == "tool_use"]
            step.blocks = [
                {"id": events.message_id(step.attempt, position), "kind": kind, "text": block[kind]}
                for position, block in enumerate(entry.content)
                if (kind := block["type"]) in ("text", "thinking") and block[kind].strip()
            ]
        elif isinstance(entry, e.SummaryWritten):
            step.estimated = entry.usage is None
        elif isinstance(entry, e.JudgeReplied):
            said = f"{'Passed' if entry.passed else 'Failed'}: {entry.reason}"
            step.estimated = entry.usage is None
            step.blocks = [{"id": step.attempt, "kind": "text", "text": said}]
        elif isinstance(entry, e.ModelFailed):
            step.trouble, step.estimated = entry.detail, entry.estimated
        else:
            step.trouble, step.estimated = "This call to the model was cut off.", True

    def _add_note(self, record: e.Record) -> None:
        entry = record.entry
        if isinstance(entry, e.RequestOpened | e.RequestRevised) and entry.call:
            self._asked[entry.request] = entry.summary
        elif isinstance(entry, e.RequestDecided) and (summary := self._asked.get(entry.request)):
            said = f"{entry.by} {PAST_TENSE[entry.verdict]} “{summary}”{because(entry.reason)}"
            return self.items.append(Note(record.seq, record.at, said, "told"))
        if isinstance(entry, e.EffectUndone) and (call := self.calls.get(entry.undone_call)):
            call.status, call.tone, call.undone_by = "Undone", "quiet", entry.undo
        if isinstance(entry, e.RunStopped):
            if (entry.status, entry.detail) == self._last_stop:
                return
            self._last_stop = (entry.status, entry.detail)
        elif isinstance(entry, e.RunQueued):
            self._last_stop = None
        last = self.items[-1] if self.items else None
        if (
            isinstance(entry, e.RunStopped)
            and isinstance(last, Step)
            and last.trouble == entry.detail
        ):
            self.items.append(Note(record.seq, record.at, "The run failed.", "failed"))
        elif found := note_of(entry):
            compaction = entry if isinstance(entry, e.Compacted) else None
            if isinstance(entry, e.Inherited) and isinstance(last, Note):
                # The mail that a follow-up is for comes next, as an event.
                last.mail = None
            mail = mail_of(entry)
            if mail or not (isinstance(last, Note) and last.note == found[0]):
                self.items.append(Note(record.seq, record.at, *found, compaction, mail))


def call_of(run_id: uuid.UUID, call_id: str) -> CallView | None:
    """Return one call of a run, built from all its entries, or None if there is no such call."""
    records = journal.read(run_id, mentioning=f'"call":"{call_id}"') if call_id else []
    return Timeline(records).calls.get(call_id)
