"""What restoring a backup does to one run.

The installation that the backup came from may have gone on with the run.
"""

from dataclasses import replace

from approvals.request_kinds import RequestKind
from runs.core.decide import interruptions
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.status import STOPPED, Status
from runs.core.state.call_state import Phase
from runs.core.state.draft import Draft


def drop_flights(draft: Draft) -> None:
    """Abandon every attempt and model call that was in flight when the backup was taken."""
    interruptions.abandon(draft)
    for call in draft.state.calls:
        if call.phase is Phase.STARTED:
            interruptions.stop_awaiting_report(draft, call)
    interruptions.abandon_relayed(draft, draft.state.caller.relayed)


def doubt(draft: Draft, doubted: e.CallDoubted, taken: str) -> None:
    """Mark a call as possibly sent after the backup, and ask a person whether it happened.

    Only a person can settle that: its idempotency key may have expired, and the call may have been
    edited since. `taken` says when the backup was taken.
    """
    why = "A backup was restored."
    request = draft.state.request_for(doubted.call)
    is_undecided = request is not None and request.kind == "approval"
    draft.withdraw(request, why)
    interruptions.drop_lookups(draft, doubted.call, why)
    call = draft.state.call(doubted.call)
    sent = (
        {"sent_at": call.attempts.first_sent_at}
        if call.attempts.doubts > bool(call.attempts.presumed)
        else {}
    )
    stood = "had not been sent yet"
    if call.attempts.doubts:
        stood = "had no known outcome"
    elif is_undecided:
        stood = "was awaiting approval"
    draft.add(replace(doubted, was_undecided=is_undecided))
    call = draft.state.call(call.id)
    draft.ask(
        RequestKind.UNKNOWN_OUTCOME,
        call.admitted.summary,
        call=call,
        why=f"It {stood} when the backup of {taken} was taken, and may have been sent since.",
        key=call.key,
        is_restored=True,
        **sent,
        **call.approval.quorum or {},
    )
    if draft.state.status in STOPPED:
        interruptions.carry_on(draft, Reason.PAUSED)


def hold(draft: Draft, pause: e.RunPaused) -> None:
    """Abandon what a restored run had in flight, and pause it or finish a pending cancel.

    A person's own pause stays, so that resuming a run above does not end it.
    """
    drop_flights(draft)
    if draft.state.status is Status.RUNNING and draft.state.cancel:
        return interruptions.honour_cancel(draft)
    if draft.state.status is Status.RUNNING:
        draft.add(e.RunQueued(reason=Reason.RECOVERED))
    if not draft.state.pause:
        draft.add(pause)
    return interruptions.carry_on(draft, Reason.PAUSED)
