"""What each entry takes from, or gives back to, the limits that runs share.

The journal books these changes in the same commit as the entry.
"""

from dataclasses import dataclass
from decimal import Decimal

from runs.core.format import entries as e
from runs.core.state.run_state import State
from runs.core.values.sentences import shorten


@dataclass(frozen=True, slots=True)
class PoolChange:
    """An amount to take from a pool or, if it is negative, to give back."""

    share: e.Share
    amount: Decimal
    # A reservation must fit under the limit. A settlement is a fact, and is always booked.
    must_fit: bool = False


@dataclass(frozen=True, slots=True)
class UniqueTaken:
    """A call's claim on one value of its tool's `unique`, so that no other call repeats it."""

    unique: e.Unique
    call: str
    must_be_free: bool = True


@dataclass(frozen=True, slots=True)
class UniqueSettled:
    """The outcome of the effect that holds a `unique` value.

    Without an `outcome`, the effect did not happen and its value is free again.
    """

    unique: e.Unique
    outcome: str | None


Booking = PoolChange | UniqueTaken | UniqueSettled


def of(before: State, entry: e.Entry) -> list[Booking]:
    """Return the bookings that an entry needs, given the state before that entry."""
    match entry:
        case e.ModelCalled() | e.CallSent():
            booked: list[Booking] = [PoolChange(s, s.amount, must_fit=True) for s in entry.shares]
            if isinstance(entry, e.CallSent) and entry.unique:
                booked.append(UniqueTaken(entry.unique, entry.call))
            return booked
        case e.ModelReplied() | e.ModelFailed() | e.SummaryWritten() | e.JudgeReplied() if (
            called := before.find_model_call(entry.attempt)
        ):
            return [PoolChange(s, entry.charged.cost - s.amount) for s in called.shares]
        case e.LateUsage():
            return [PoolChange(s, entry.charged.cost - s.amount) for s in entry.shares]
        case e.CallDoubted():
            booked = [PoolChange(s, s.amount) for s in entry.shares]
            if entry.unique:
                booked.append(UniqueTaken(entry.unique, entry.call, must_be_free=False))
            return booked
        case e.RequestDecided(verdict="not_happened") if given := before.call(
            entry.call
        ).attempts.presumed:
            booked = [PoolChange(s, -s.amount) for s in given.shares]
            return [*booked, UniqueSettled(given.unique, None)] if given.unique else booked
        case e.RequestOpened(request_kind="unknown_outcome"):
            unique = before.call(entry.call).attempts.unique
            doubt = "Its answer was lost, so it may have happened. A person has been asked."
            return [UniqueSettled(unique, doubt)] if unique else []
        case e.CallFailed(may_have_acted=False):
            # Free the `unique` value: the next try may be far off, and no run should wait for it.
            call = before.call(entry.call)
            return (
                [UniqueSettled(call.attempts.unique, None)]
                if call.attempts.unique and call.attempts.possible_arrivals == 1
                else []
            )
        case e.LateReceipt():
            booked = [PoolChange(s, s.amount) for s in entry.shares]
            if entry.unique:
                taken = UniqueTaken(entry.unique, entry.call, must_be_free=False)
                booked += [taken, UniqueSettled(entry.unique, _outcome(entry.text))]
            return booked
        case e.CallReceipt() | e.CallResolved():
            return _of_ending(before, entry)
    return []


def may_have_acted(ending: e.CallReceipt | e.CallResolved) -> bool:
    """Whether a call that ended with this entry did its work, or may have."""
    return (
        ending.ok or ending.leaves_doubt if isinstance(ending, e.CallReceipt) else ending.went_well
    )


def _of_ending(before: State, entry: e.CallReceipt | e.CallResolved) -> list[Booking]:
    call = before.call(entry.call)
    # A read that was cut off has still reached its service.
    was_cut_off = (
        call.admitted.effect == "read" and getattr(entry, "resolution", None) == "cancelled"
    )
    acted = may_have_acted(entry) or was_cut_off
    booked: list[Booking] = (
        [] if acted else [PoolChange(s, -s.amount) for s in call.attempts.shares]
    )
    if call.attempts.unique:
        booked.append(UniqueSettled(call.attempts.unique, _outcome(entry.text) if acted else None))
    return booked


def _outcome(text: str) -> str:
    return f"Its result: {shorten(text, 2000)}"
