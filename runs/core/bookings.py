"""What an entry means for the limits that runs share. The journal books it in the same commit."""

from dataclasses import dataclass
from decimal import Decimal

from runs.core import entries as e
from runs.core.state import State
from runs.core.text import shorten


@dataclass(frozen=True, slots=True)
class PoolChange:
    share: e.Share
    amount: Decimal
    # A reservation must fit under the limit. A settlement is a fact, and is always booked.
    must_fit: bool = False


@dataclass(frozen=True, slots=True)
class UniqueTaken:
    unique: e.Unique
    call: str


@dataclass(frozen=True, slots=True)
class UniqueSettled:
    """Without an `outcome`, the effect did not happen and its value is free again."""

    unique: e.Unique
    outcome: str | None


Booking = PoolChange | UniqueTaken | UniqueSettled


def of(before: State, entry: e.Entry) -> list[Booking]:
    match entry:
        case e.ModelCalled() | e.CallSent():
            booked: list[Booking] = [PoolChange(s, s.amount, must_fit=True) for s in entry.shares]
            if isinstance(entry, e.CallSent) and entry.unique:
                booked.append(UniqueTaken(entry.unique, entry.call))
            return booked
        case e.ModelReplied() | e.ModelFailed() | e.SummaryWritten() if before.model_call:
            return [PoolChange(s, entry.charged.cost - s.amount) for s in before.model_call.shares]
        case e.LateUsage():
            return [PoolChange(s, entry.charged.cost - s.amount) for s in entry.shares]
        case e.RequestOpened(request_kind="unknown_outcome"):
            unique = before.call(entry.call).unique
            doubt = "Its answer was lost, so it may have happened. A person has been asked."
            return [UniqueSettled(unique, doubt)] if unique else []
        case e.CallReceipt() | e.CallResolved():
            return _of_ending(before, entry)
    return []


def _of_ending(before: State, entry: e.CallReceipt | e.CallResolved) -> list[Booking]:
    call = before.call(entry.call)
    # A refusal speaks only for its own attempt: an earlier one that is in doubt stays charged.
    acted = entry.ok or call.doubts > 1 if isinstance(entry, e.CallReceipt) else entry.went_well
    booked: list[Booking] = [] if acted else [PoolChange(s, -s.amount) for s in call.shares]
    if call.unique:
        outcome = f"Its result: {shorten(entry.text, 2000)}" if acted else None
        booked.append(UniqueSettled(call.unique, outcome))
    return booked
