"""A stretch of a journal as people read it: steps with their calls, and notes between them."""

import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from approvals.quorum import NEED_A_QUORUM
from approvals.voting import EDIT, PAST_TENSE
from runs import events, journal, outside
from runs.core import entries as e
from runs.core.budget import DIMENSIONS, describe, dollars
from runs.core.expressions import as_text
from runs.core.jsontext import dumps, value_of
from runs.core.states import Status
from runs.core.text import because, counted, shorten

STEPS_PER_PAGE = 25
UNFOLDED_STEPS = 5
NOTES_PER_PAGE = 100
_OF_A_FLOW = (
    *(e.RunStarted, e.RunStopped, e.RunPaused, e.RunResumed, e.RunUpgraded, e.RunReviewed),
    *(e.NodeEnded, e.NodeRetried, e.CheckRan, e.EventArrived, e.BudgetRaised, e.WorkerLost),
    *(e.RequestOpened, e.RequestDecided),
)
_RESOLVED = {
    "ok": ("Done", "good"),
    "happened": ("Happened", "good"),
    "simulated": ("Not sent: dry run", "quiet"),
    "refused": ("Refused", "bad"),
    "denied": ("Denied", "bad"),
    "duplicate": ("Not sent: a repeat", "quiet"),
    "declined": ("Declined", "bad"),
    "expired": ("Expired", "quiet"),
    "cancelled": ("Cancelled", "quiet"),
    "failed": ("Failed", "bad"),
}
_ASKING = {
    "approval": "Awaiting approval",
    "question": "Awaiting an answer",
    "unknown_outcome": "Unknown outcome",
}


@dataclass
class CallView:
    id: str
    tool: str
    arguments: Any
    key: str
    summary: str
    is_lookup: bool
    effect: str = ""
    digest: str = ""
    request: dict[str, Any] | None = None
    status: str = "Proposed"
    tone: str = "quiet"
    decided: str = ""
    result: str = ""
    output: str | None = None
    files: tuple[e.Attachment, ...] = ()
    took: int | None = None
    can_be_repeated: bool = False
    checks: list[e.CheckRan] = field(default_factory=list)
    log: list[tuple[int, str]] = field(default_factory=list)
    voters: list[str] = field(default_factory=list)
    edited_by: str = ""
    proposed: Any = None
    child: e.ChildStarted | None = None

    @property
    def lent(self) -> str:
        budget = self.child.budget if self.child else e.NOTHING
        return ", ".join(describe(name, budget[name]) for name in DIMENSIONS)

    @property
    def changes(self) -> list[tuple[str, list[Any], list[Any]]]:
        """Each edited argument, with its value before and after; an absent one has none."""
        old, new = (self.proposed, self.arguments) if self.edited_by else ({}, {})
        rows = [(n, [old[n]] if n in old else [], [new[n]] if n in new else []) for n in old | new]
        return [
            (name, before, after) for name, before, after in rows if dumps(before) != dumps(after)
        ]


@dataclass
class Step:
    seq: int
    at: int
    number: int
    attempt: str
    is_summary: bool = False
    is_from_outline: bool = False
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
        written = [block["text"] for block in self.blocks if block["kind"] == "text"]
        return "\n\n".join(written or [block["text"] for block in self.blocks])

    @property
    def is_routine(self) -> bool:
        """Only reads that went well, so nothing in it needs to stay in sight."""
        calm = (call.tone == "good" and call.effect not in e.EFFECTS for call in self.calls)
        return all(calm) and not (self.trouble or self.is_open or any(c.child for c in self.calls))


@dataclass
class Note:
    seq: int
    at: int
    note: str
    tone: str = "quiet"
    compaction: e.Compacted | None = None


class Timeline:
    def __init__(self, records: list[e.Record], *, is_external: bool = False) -> None:
        self._is_external = is_external
        self.items: list[Step | Note] = []
        self.calls: dict[str, CallView] = {}
        self.first_seq = records[0].seq if records else 1
        self.context_tokens = 0
        # Requests about calls that this timeline does not show.
        self._asked: dict[str, str] = {}
        self._last_stop: tuple[Status, str] | None = None
        for record in records:
            self.add(record)

    def add(self, record: e.Record, *, is_late: bool = False) -> None:
        if call := self.calls.get(getattr(record.entry, "call", None) or ""):
            return _update_call(call, record)
        self._add_to_step(record)
        return None if is_late else self._add_note(record)

    @classmethod
    def ending_at(
        cls, run_id: uuid.UUID, seq: int, steps: int = STEPS_PER_PAGE, *, is_external: bool = False
    ) -> "Timeline":
        """A turn's calls all end before the next model call, so that is where pages are cut."""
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
        """Only notes: each call is on its node's page."""
        last = journal.read(
            run_id, upto=seq, kinds=_OF_A_FLOW, backwards=True, limit=NOTES_PER_PAGE
        )
        return cls(last[::-1])

    @property
    def unfinished(self) -> list[str]:
        calls = [f'"call":"{call.id}"' for call in self.calls.values() if not call.result]
        return calls + [f'"attempt":"{step.attempt}"' for step in self.steps if step.is_open]

    @property
    def steps(self) -> list[Step]:
        return [item for item in self.items if isinstance(item, Step)]

    @property
    def folded_before(self) -> int:
        """Steps that began before this entry are shown as one line."""
        return min((step.seq for step in self.steps[-UNFOLDED_STEPS:]), default=0)

    def _add_to_step(self, record: e.Record) -> None:
        seq, at, entry = record
        attempt, steps = getattr(entry, "attempt", None), reversed(self.steps)
        step = next((each for each in steps if attempt in (None, each.attempt)), None)
        match entry:
            case e.ModelCalled():
                self.items.append(
                    Step(seq, at, entry.step, entry.attempt, entry.is_summary, entry.trimmed_to > 0)
                )
            case e.ModelReplied() | e.SummaryWritten() | e.ModelFailed() | e.ModelAbandoned() if (
                step
            ):
                step.is_open, step.took = False, at - step.at
                step.tokens, step.cost = entry.charged.tokens, entry.charged.cost
                self._end_step(step, entry)
            case e.CallProposed():
                arguments = value_of(entry.arguments)
                call = CallView(
                    entry.call,
                    entry.tool,
                    arguments,
                    entry.key,
                    shorten(f"{entry.tool} {as_text(arguments)}", 160),
                    bool(entry.serves),
                )
                self.calls[call.id] = call
                if (not step and self.first_seq == 1) or (self._is_external and not entry.serves):
                    # No model here proposed it, so it has no step of its own.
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
        elif isinstance(entry, e.ModelFailed):
            step.trouble, step.estimated = entry.detail, entry.estimated
        else:
            step.trouble, step.estimated = "This call to the model was cut off.", True

    def _add_note(self, record: e.Record) -> None:
        entry = record.entry
        if isinstance(entry, e.RequestOpened) and entry.call:
            self._asked[entry.request] = entry.summary
        elif isinstance(entry, e.RequestDecided) and (summary := self._asked.get(entry.request)):
            said = f"{entry.by} {PAST_TENSE[entry.verdict]} “{summary}”{because(entry.reason)}"
            return self.items.append(Note(record.seq, record.at, said, "told"))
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
        elif found := _note(entry):
            compaction = entry if isinstance(entry, e.Compacted) else None
            if not (isinstance(last, Note) and last.note == found[0]):
                self.items.append(Note(record.seq, record.at, *found, compaction))


def _note(entry: e.Entry) -> tuple[str, str] | None:
    match entry:
        case e.RunStarted() if entry.above and entry.above[-1].node:
            return f"Started by the flow {entry.above[-1].agent}, for {entry.by}.", "quiet"
        case e.NodeEnded(outcome="done"):
            way = f" It went the way {entry.port}." * bool(entry.port)
            return f"{entry.node} is done.{way}", "quiet"
        case e.NodeEnded(outcome="failed"):
            return f"{entry.node} failed. {entry.detail}", "bad"
        case e.NodeEnded():
            return f"{entry.node} was {entry.outcome}. {entry.detail}", "quiet"
        case e.NodeRetried():
            return f"{entry.by} tried {entry.node} again{because(entry.reason)}", "quiet"
        case e.CheckRan(passed=True):
            return f"The check “{entry.name}” passed.", "good"
        case e.BudgetCut():
            cut = ", ".join(describe(d, entry.take[d]) for d in DIMENSIONS if entry.take[d])
            return f"Its budget is smaller by {cut}: its flow no longer has that to lend.", "quiet"
        case e.RunStopped(reason="node_failed"):
            return "The flow failed.", "failed"
        case e.RunStarted() if entry.above:
            return f"Delegated by {entry.above[-1].agent}, for {entry.by}.", "quiet"
        case e.RunStarted():
            return f"Started by {entry.by}.", "quiet"
        case e.RunStopped() if entry.status is not Status.NEEDS_HUMAN or entry.reason == "stuck":
            return entry.detail, entry.status.value
        case e.RunWaiting(
            reason="halted" | "breaker" | "rate_limit" | "duplicate" | "tool_changed"
        ):
            return entry.detail, "waiting"
        case e.Inherited():
            how = (
                f"A fork, whose step 1 takes the place of step {entry.step}"
                if entry.step
                else "A follow-up"
            )
            return f"{how}. It starts from the conversation of the earlier run.", "quiet"
        case e.RunForked():
            return f"{entry.by} forked this run at step {entry.step}.", "quiet"
        case e.EventArrived():
            data = shorten(entry.data, 600)
            return f"The trigger {entry.trigger} brought outside data: {data}", "attention"
        case e.RunUpgraded(reason=outside.FOLLOWS):
            return f"From here it follows version {entry.version} of its agent.", "quiet"
        case e.RunPaused():
            return f"Paused by {entry.by}{because(entry.reason)}", "waiting"
        case e.RunResumed():
            return f"Resumed by {entry.by}.", "quiet"
        case e.RunUpgraded():
            noun = "flow" if entry.graph else "agent"
            return f"{entry.by} moved this run to version {entry.version} of its {noun}.", "quiet"
        case e.RunReviewed():
            return f"{entry.by} has seen that an approval expired.", "quiet"
        case e.Compacted():
            kept = f"the task and {counted(len(entry.kept), 'record')} were kept word for word"
            return (
                f"The conversation was shortened from {entry.tokens_before:,} tokens; {kept}.",
                "quiet",
            )
        case e.ModelTold(is_loop_warning=True):
            return f"Loopwarden noticed a loop and told the agent: {entry.text}", "attention"
        case e.BudgetRaised():
            added = ", ".join(describe(d, entry.add[d]) for d in DIMENSIONS if entry.add[d])
            return f"{entry.by} added {added} to the budget{because(entry.reason)}", "quiet"
        case e.WorkerLost():
            return f"The run was taken from worker {entry.worker}. {entry.why}", "attention"
        case e.ModelTold():
            return f"{entry.by or 'Loopwarden'} told the agent: {entry.text}", "told"
        case e.LateUsage():
            actual, estimate = dollars(entry.charged.cost), dollars(entry.replaces.cost)
            return f"A call that was cut off reported its cost: {actual}, not {estimate}.", "quiet"
        case e.RequestOpened(request_kind="alert"):
            return entry.summary, "bad"
        case e.RequestDecided(verdict="continue" | "acknowledge"):
            return f"{entry.by} {PAST_TENSE[entry.verdict]}{because(entry.reason)}", "quiet"
        case e.LateReceipt():
            return f"A late answer to an earlier call: {entry.text[:300]}", "quiet"
    return None


def _update_call(call: CallView, record: e.Record) -> None:
    line = None
    match entry := record.entry:
        case e.CallAdmitted():
            call.summary, call.effect, call.request = entry.summary, entry.effect, entry.request
            call.digest, call.status, call.tone = entry.digest, "Ready", "quiet"
            if entry.allowed_by and not entry.asks:
                call.decided = f"Allowed by rule {', '.join(entry.allowed_by)}"
        case e.CallEdited():
            call.proposed = call.arguments if call.proposed is None else call.proposed
            call.arguments, call.edited_by = value_of(entry.arguments), entry.by
        case e.RequestVoted():
            line = f"{entry.by} {PAST_TENSE[entry.verdict]}{because(entry.reason)}"
            call.voters = [] if entry.verdict == EDIT else [*call.voters, entry.by]
        case e.RequestRevised():
            call.status, call.tone = _ASKING["approval"], "approval"
        case e.ChildStarted():
            call.status, call.tone, call.child = "Delegated", "waiting", entry
        case e.CallSleeping():
            call.status, call.tone = "Sleeping", "waiting"
        case e.CheckRan():
            call.checks.append(entry)
        case e.RepeatAllowed():
            call.can_be_repeated, call.decided = False, f"{entry.by} allowed a repeat"
            line = call.decided + because(entry.reason)
        case e.RequestOpened():
            call.status, call.tone = _ASKING[entry.request_kind], entry.request_kind
        case e.RequestDecided():
            agreeing = call.voters if entry.verdict in NEED_A_QUORUM else []
            call.decided = f"{' and '.join([*agreeing, entry.by])} {PAST_TENSE[entry.verdict]}"
            call.status, call.tone, call.voters = "Ready", "quiet", []
            line = f"{entry.by} {PAST_TENSE[entry.verdict]}{because(entry.reason)}"
        case e.CallSent():
            call.status, call.tone, line = "Sent", "running", "Sent."
        case e.CallFailed():
            call.status, call.tone, line = "Attempt failed", "attention", entry.detail
            call.output = entry.output or call.output
        case e.CallAbandoned():
            call.status, call.tone, line = "No answer", "attention", "Its worker stopped waiting."
        case e.CallNotFound():
            too_early = ", but it could still arrive" if entry.look_again_at else ""
            line = f"A look-up found no trace of it{too_early}."
        case e.CallReceipt():
            call.status, call.tone = ("Done", "good") if entry.ok else ("Error", "bad")
            if entry.leaves_doubt:
                call.status, call.tone = "May have happened", "bad"
            elif entry.flawed and call.effect == "read":
                call.status, call.tone = "Bad answer", "bad"
            elif entry.flawed:
                call.status, call.tone = "Done, bad answer", "attention"
            call.result, call.output, call.took = entry.text, entry.output, entry.took
            call.files = entry.files
            line = f"The service answered {entry.status}." if entry.status else "It answered."
        case e.CallResolved():
            call.status, call.tone = _RESOLVED[entry.resolution]
            call.result, call.can_be_repeated = entry.text, entry.repeats is not None
            call.output = entry.output or call.output
        case e.LateReceipt():
            line = f"A late answer: {entry.text[:300]}"
    if line:
        call.log.append((record.at, line))
