"""What each entry adds to the audit: effects with their fate, and what people did to a run."""

from dataclasses import dataclass, replace

from runs.core.format import entries as e
from runs.core.format.budget import DIMENSIONS, describe
from runs.core.state.call_state import Call
from runs.core.state.run_state import State


@dataclass(frozen=True, slots=True)
class Sent:
    """An audit line that says that an attempt of an effect was sent, or may have been."""

    at: int
    attempt: str
    call: Call
    outcome: str = "sent"


@dataclass(frozen=True, slots=True)
class Ended:
    """The outcome of an attempt that the audit lists as sent.

    Without an `outcome`, the attempt certainly never acted, and leaves the audit.
    """

    call: str
    attempt: str
    outcome: str | None
    text: str = ""


@dataclass(frozen=True, slots=True)
class PersonActed:
    """An audit line for something that a person did to a run."""

    at: int
    kind: str
    by: str
    summary: str
    reason: str = ""


AuditLine = Sent | Ended | PersonActed


def of(before: State, at: int, entry: e.Entry) -> AuditLine | None:
    """Return the audit line that an entry adds, if any, given the state before that entry."""
    if isinstance(entry, e.LateReceipt) and entry.ok is not None:
        return Ended(entry.call, entry.attempt, "done" if entry.ok else "error", entry.text)
    call = before.find_call(getattr(entry, "call", None))
    if isinstance(entry, e.CallDoubted) and call and not call.attempts.doubts:
        admitted = replace(call.admitted, summary=entry.summary)
        return Sent(at, entry.attempt, replace(call, admitted=admitted), "unknown")
    return _of_effect(call, at, entry) if call and call.is_effect else _of_person(at, entry)


def _of_effect(call: Call, at: int, entry: e.Entry) -> AuditLine | None:
    match entry:
        case e.CallSent():
            return Sent(at, entry.attempt, call)
        case e.CallReceipt():
            return Ended(entry.call, entry.attempt, "done" if entry.ok else "error", entry.text)
        case e.CallFailed():
            return Ended(
                entry.call, entry.attempt, "unknown" if entry.may_have_acted else None, entry.detail
            )
        case e.CallAbandoned():
            return Ended(entry.call, entry.attempt, "unknown")
        case e.CallResolved(resolution="happened"):
            return Ended(
                call.id, call.attempts.doubted or call.attempts.latest, "happened", entry.text
            )
        case e.RequestDecided(verdict="not_happened") | e.CallNotFound(look_again_at=None):
            return Ended(call.id, call.attempts.doubted or call.attempts.latest, "not_happened")
    return None


def _of_person(at: int, entry: e.Entry) -> AuditLine | None:
    match entry:
        case e.BudgetRaised():
            added = ", ".join(describe(d, entry.add[d]) for d in DIMENSIONS if entry.add[d])
            return PersonActed(at, "budget", entry.by, f"Added {added} to the budget", entry.reason)
        case e.CancelRequested(is_from_above=False):
            return PersonActed(at, "steering", entry.by, "Cancelled the run", entry.reason)
        case e.RunPaused(is_from_above=False):
            return PersonActed(at, "steering", entry.by, "Paused the run", entry.reason)
        case e.RunResumed():
            return PersonActed(at, "steering", entry.by, "Resumed the run", entry.reason)
        case e.RunUpgraded():
            noun = "flow" if entry.graph else "agent"
            moved = f"Moved the run to version {entry.version} of its {noun}"
            return PersonActed(at, "steering", entry.by, moved, entry.reason)
        case e.NodeRetried():
            return PersonActed(at, "steering", entry.by, f"Tried {entry.node} again", entry.reason)
        case e.RunForked():
            return PersonActed(at, "steering", entry.by, f"Forked the run at step {entry.step}")
        case e.RepeatAllowed():
            return PersonActed(
                at, "steering", entry.by, "Allowed an effect to be repeated", entry.reason
            )
        case e.EffectReviewed():
            marked = f"Marked as {entry.verdict}: {entry.summary}"
            return PersonActed(at, "review", entry.by, marked, entry.reason)
        case e.EffectUndone() if entry.undone_call:
            return PersonActed(at, "undo", entry.by, f"Undid: {entry.summary}", entry.reason)
        case e.ModelTold(by=str(by)):
            return PersonActed(at, "steering", by, "Wrote to the agent", entry.text)
    return None
