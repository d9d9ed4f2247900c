"""Reserving tool calls: the budget's last word before an intent."""

from decimal import Decimal

from runs.core import entries as e
from runs.core.budget import USEFUL_SECONDS, Shortfall
from runs.core.draft import Draft
from runs.core.state import Call


def intend(draft: Draft, timeouts: list[tuple[Call, Decimal]]) -> list[e.CallSent]:
    """Add an intent for every call, or else none, and stop the run as exhausted."""
    left, now = draft.state.left, draft.now()
    for call, timeout in timeouts:
        if call.is_effect and not call.possible_arrivals and left.effects < 1:
            draft.exhaust(Shortfall("effects", 1))
            return []
        # A read may be cut short. An effect that was cut short would have an unknown outcome.
        needed = timeout if call.is_effect else min(timeout, USEFUL_SECONDS)
        if needed > left.seconds:
            draft.exhaust(Shortfall("seconds", needed))
            return []
    intents = [
        e.CallSent(
            call=call.id,
            attempt=draft.new_id(),
            deadline=now + int(min(timeout, left.seconds) * 1000),
        )
        for call, timeout in timeouts
    ]
    for intent in intents:
        draft.add(intent, at=now)
    return intents


def ask_whether_it_happened(draft: Draft, call: Call, why: str) -> None:
    draft.ask(
        "unknown_outcome",
        call.summary,
        call=call,
        why=why,
        key=call.key,
        sent_at=call.first_sent_at,
    )
