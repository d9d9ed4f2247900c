"""The last steps before a tool call is sent: checking the budget, and adding the intent."""

from dataclasses import dataclass
from decimal import Decimal

from approvals.request_kinds import RequestKind
from runs.core.format import entries as e
from runs.core.format.budget import USEFUL_SECONDS, Shortfall
from runs.core.state.call_state import Call
from runs.core.state.draft import Draft
from runs.core.state.run_state import State

# The one key of the stored request of a call that its caller runs. It holds the arguments.
FOR_ITS_CALLER = "for_its_caller"


@dataclass(frozen=True, slots=True)
class Cleared:
    """A call that may leave, and what it takes from the limits that runs share."""

    call: Call
    timeout: Decimal
    shares: tuple[e.Share, ...] = ()
    unique: e.Unique | None = None
    is_probe: bool = False


def shortfall(state: State, call: Call, timeout: Decimal) -> Shortfall | None:
    """Return what the budget lacks for sending this call, or None if it is enough."""
    if call.is_effect and not call.attempts.possible_arrivals and state.left.effects < 1:
        return Shortfall("effects", 1)
    # A read may be cut short. An effect that was cut short would have an unknown outcome.
    needed = timeout if call.is_effect else min(timeout, USEFUL_SECONDS)
    return Shortfall("seconds", needed) if needed > state.left.seconds else None


def intend(draft: Draft, cleared: list[Cleared]) -> list[e.CallSent]:
    """Add an intent for each cleared call to the draft, and return the intents.

    The caller must have checked that none of the calls has a `shortfall`.
    """
    seconds, now = draft.state.left.seconds, draft.now()
    intents = [
        e.CallSent(
            call=each.call.id,
            attempt=draft.new_id(),
            deadline=now + int(min(each.timeout, seconds) * 1000),
            shares=each.shares,
            unique=each.unique,
        )
        for each in cleared
    ]
    for intent in intents:
        draft.add(intent, at=now)
    return intents


def ask_whether_it_happened(draft: Draft, call: Call, why: str) -> None:
    """Open a request that asks people whether an effect with an unknown outcome happened."""
    draft.ask(
        RequestKind.UNKNOWN_OUTCOME,
        call.admitted.summary,
        call=call,
        why=why,
        key=call.key,
        sent_at=call.attempts.first_sent_at,
        **call.approval.quorum or {},
    )
