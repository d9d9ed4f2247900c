"""What happens to a run from outside its loop: cancels, crashes, verdicts and expiry."""

from collections.abc import Iterable, Sequence

from approvals.request_kinds import RequestKind
from runs.core.conversation.builtin_tools import FINISH
from runs.core.decide.moves import Stop, next_move
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.status import ENDED, STOPPED, Status
from runs.core.model.model_call import estimate
from runs.core.state.call_state import Call, Phase
from runs.core.state.draft import Draft
from runs.core.tools.intents import ask_whether_it_happened
from runs.core.values.sentences import because

CRASHES_IN_A_ROW = 5


def abandon(draft: Draft) -> None:
    """Give up on everything in flight, because its worker is gone or is being fenced out."""
    if called := draft.state.conversation.model_call:
        draft.add(e.ModelAbandoned(attempt=called.attempt, charged=estimate(called)))
    for call in draft.state.calls:
        if call.phase is Phase.SENT:
            draft.add(e.CallAbandoned(call=call.id, attempt=call.attempts.latest))
            settle_if_it_arrived(draft, call.id)


def abandon_relayed(draft: Draft, calls: Iterable[e.ModelCalled]) -> None:
    """Give up on these model calls of an outside caller, and charge each its reservation."""
    for called in calls:
        draft.add(e.ModelAbandoned(attempt=called.attempt, charged=estimate(called)))


def fire_timer(draft: Draft) -> None:
    """Act on the deadlines that a caller has missed, and queue a run whose wait is over."""
    if lapse(draft):
        carry_on(draft, Reason.EXPIRED)
    state = draft.state
    wake_at = state.wake_at if state.status is Status.WAITING else None
    if any(at and at <= draft.now() for at in (wake_at, state.node_due_at)):
        draft.add(e.RunQueued(reason=Reason.TIMER))


def lapse(draft: Draft) -> bool:
    """Stop waiting for a caller that is late to start or report, and return whether it was."""
    now = draft.now()
    late = [call for call in draft.state.calls if (at := call.callers_deadline) and at <= now]
    for call in late:
        if call.phase is Phase.OFFERED:
            text = "It was ready for an hour, and its caller did not start it. It did not happen."
            if call.hook_waits_until:
                text = "Its hook had stopped waiting before it could start. It did not happen."
            draft.resolve(call, "expired", text)
        else:
            stop_awaiting_report(draft, call)
    return bool(late)


def stop_awaiting_report(draft: Draft, call: Call) -> None:
    """Give up on the report of a call that its caller has started. It may still come late."""
    draft.add(e.CallAbandoned(call=call.id, attempt=call.attempts.latest))
    if draft.state.status in ENDED:
        # No worker will come to ask about it.
        let_go(draft, [draft.state.call(call.id)], "The run has ended.")


def settle_if_it_arrived(draft: Draft, call_id: str) -> None:
    """End a call as having happened, if an earlier attempt's success has come in late."""
    if (call := draft.state.call(call_id)).attempts.late_success:
        draft.resolve(
            call, "happened", f"An earlier attempt succeeded: {call.attempts.late_success}"
        )


def cancel(draft: Draft, by: str, reason: str, *, is_from_above: bool = False) -> None:
    """Cancel the run at once or, if an effect is in flight, have its worker do so afterwards."""
    draft.add(e.CancelRequested(by=by, reason=reason, is_from_above=is_from_above))
    if not draft.state.effect_in_flight:
        honour_cancel(draft)


def honour_cancel(draft: Draft) -> None:
    """Carry out a requested cancel: give up the open calls and requests, and stop the run."""
    requested = draft.state.cancel
    assert requested
    abandon(draft)
    abandon_relayed(draft, draft.state.caller.relayed)
    for request in draft.state.requests:
        if not request.kind.traits.outlives_a_cancel:
            draft.withdraw(request, f"{requested.by} cancelled the run.")
    let_go(draft, draft.state.calls, "The run was cancelled.")
    detail = f"Cancelled by {requested.by}{because(requested.reason)}"
    draft.stop(Status.CANCELLED, Reason.CANCELLED, detail)


def let_go(draft: Draft, calls: Sequence[Call], why: str) -> None:
    """Cancel open calls, none of which a worker may have in flight.

    A call that may have acted stays open, and a person is asked about it. A delegated call stays
    open too, and so does an effect that its caller has started, until its report or its deadline.
    """
    for call in reversed(calls):
        if call.child or not draft.state.find_call(call.id):
            continue  # A resume goes on with the same child, and so repeats none of its effects.
        if call.is_effect and call.phase is Phase.STARTED:
            continue
        drop_lookups(draft, call.id, why)
        if not call.attempts.doubts:
            draft.withdraw(draft.state.request_for(call.id), why)
            draft.resolve(call, "cancelled", _cancelled_text(call, why.removesuffix(".")))
        elif not draft.state.request_for(call.id):
            ask_whether_it_happened(draft, call, call.attempts.error)


def _cancelled_text(call: Call, why: str) -> str:
    if (
        call.admitted.effect == "read" and call.attempts.latest
    ) or call.admitted.effect == "builtin":
        return f"{why} before this call was answered."
    if call.attempts.possible_arrivals:
        return f"{why} before this call was sent again. It did not happen."
    return f"{why} before this call was sent. It did not happen."


def lose_worker(draft: Draft, worker: str, why: str) -> None:
    """Record that the run's worker is gone, and queue the run again.

    A run that was being cancelled ends instead, and one that keeps losing its worker gets stuck.
    """
    abandon(draft)
    draft.add(e.WorkerLost(worker=worker, why=why))
    if draft.state.cancel:
        honour_cancel(draft)
    elif (crashes := draft.state.troubles.crashes) >= CRASHES_IN_A_ROW:
        draft.get_stuck(f"The same step has lost its worker {crashes} times in a row. {why}")
    else:
        draft.add(e.RunQueued(reason=Reason.RECOVERED))


def pause(draft: Draft, by: str, reason: str, *, is_from_above: bool = False) -> None:
    draft.add(e.RunPaused(by=by, reason=reason, is_from_above=is_from_above))
    carry_on(draft, Reason.PAUSED)


def resume(draft: Draft, by: str, reason: str) -> None:
    """Resume a run that is cancelled, failed or paused, or wake one that is asleep."""
    before = draft.state
    draft.add(e.RunResumed(by=by, reason=reason))
    if before.status in (Status.CANCELLED, Status.FAILED):
        if reason and before.setup.has_model:
            draft.add(e.ModelTold(text=f"{e.RESUMED} {reason}", by=by, pin=True))
        return draft.add(e.RunQueued(reason=Reason.RESUMED))
    for call in () if before.pause else before.calls:
        if call.phase is Phase.SLEEPING:
            draft.resolve(call, "ok", f"{by} woke you early.")
            if reason:
                draft.add(e.ModelTold(text=reason, by=by, pin=True))
    return carry_on(draft, Reason.RESUMED)


def upgrade(draft: Draft, upgraded: e.RunUpgraded) -> None:
    """Move the run to another version of its agent or flow.

    Checks that are under way start again, because the new version's may differ.
    """
    for call in draft.state.calls:
        if call.tool == FINISH:
            drop_lookups(draft, call.id, "The run was moved to another version.")
    draft.add(upgraded)


def drop_lookups(draft: Draft, call_id: str, why: str) -> None:
    """Cancel the open look-ups that were made on behalf of this call."""
    for lookup in draft.state.calls:
        if lookup.lookup_for == call_id:
            draft.withdraw(draft.state.request_for(lookup.id), why)
            draft.resolve(lookup, "cancelled", f"No longer needed. {why}")


def tell(draft: Draft, by: str, text: str, *, pin: bool) -> None:
    """Pass a person's message to the model, and queue the run if it can now move."""
    draft.add(e.ModelTold(text=text, by=by, pin=pin))
    carry_on(draft, Reason.MESSAGE)


def apply_verdict(draft: Draft, decided: e.RequestDecided, answer: str) -> None:
    """Record a decision and its consequences. The caller records a raised budget first."""
    request = next(request for request in draft.state.requests if request.id == decided.request)
    is_presumed = request.call and draft.state.call(request.call).attempts.presumed
    is_resent = request.call and not (is_presumed or draft.state.call(request.call).is_for_caller)
    draft.add(decided)
    by = decided.by
    note = f" Their reason: {decided.reason}" if decided.reason else ""
    match request.kind, decided.verdict:
        case "approval", "decline":
            text = f"{by} declined this call, so it was not sent. Do not repeat it.{note}"
            draft.resolve(draft.state.call(request.call), "declined", text)
        case "question", "answer":
            draft.resolve(draft.state.call(request.call), "ok", f"{by} answered: {answer}")
        case "unknown_outcome", "happened":
            lost = "The record of this call" if is_presumed else "The service's reply"
            text = f"{lost} was lost, but {by} confirmed that this happened.{note}"
            draft.resolve(draft.state.call(request.call), "happened", text)
        case "unknown_outcome", "not_happened" if draft.state.status in ENDED:
            text = f"{by} confirmed that this did not happen. It was not sent again.{note}"
            draft.resolve(draft.state.call(request.call), "cancelled", text)
        case "unknown_outcome", "not_happened" if decided.reason and is_resent:
            text = f"“{request.summary}” {e.RESENT} {decided.reason}"
            draft.add(e.ModelTold(text=text, by=by, pin=True))
        case ("stuck", "stop") | ("budget", "decline"):
            return cancel(draft, by, decided.reason)
        case ("stuck", "continue") | ("budget", "approve"):
            if answer:
                draft.add(e.ModelTold(text=answer, by=by, pin=True))
            # An outside run may be asked about before a worker has stopped it.
            if draft.state.status not in (Status.QUEUED, Status.RUNNING):
                draft.add(e.RunQueued(reason=Reason.DECIDED))
            return None
    return carry_on(draft, Reason.DECIDED)


def revoke(draft: Draft, revoked: e.RequestDecided) -> None:
    """End an approved call that has not left, as a declined one."""
    call, why = draft.state.call(revoked.call), f"{revoked.by} took back its approval."
    drop_lookups(draft, call.id, why)
    draft.add(revoked)
    sent = "sent again" if call.attempts.possible_arrivals else "sent"
    note = f" Their reason: {revoked.reason}" if revoked.reason else ""
    text = f"{revoked.by} took back the approval, so this call was not {sent}. Do not repeat it."
    draft.resolve(call, "declined", text + note)
    state = draft.state
    if state.status is Status.EXHAUSTED and state.reason in (
        Reason.EFFECTS,
        Reason.SECONDS,
        Reason.POOL,
    ):
        # The budget or pool may have been short for this call alone. If not, the run stops again.
        draft.withdraw(state.request_of_kind(RequestKind.BUDGET), why)
        return draft.add(e.RunQueued(reason=Reason.DECIDED))
    return carry_on(draft, Reason.DECIDED)


def expire(draft: Draft, request: e.OpenRequest) -> None:
    """Close a request that nobody decided in time, and end its call as expired."""
    draft.add(e.RequestClosed(request=request.id, state="expired", why="Nobody decided in time."))
    text = request.kind.traits.told_on_expiry
    assert text, request.kind
    draft.resolve(draft.state.call(request.call), "expired", text)
    carry_on(draft, Reason.EXPIRED)


def carry_on(draft: Draft, reason: Reason) -> None:
    """Queue a waiting run if new entries let it move, or else restate why it cannot."""
    state = draft.state
    is_parked = state.status in (Status.WAITING, Status.NEEDS_HUMAN)
    is_free = state.caller.refusal or not state.request_of_kind(
        RequestKind.STUCK, RequestKind.BUDGET
    )
    if (is_parked and is_free) or (state.status is Status.QUEUED and state.pause):
        move = next_move(state, draft.now())
        if isinstance(move, Stop) and move.status is state.status:
            draft.stop(move.status, move.reason, move.detail, move.blocked)
        elif isinstance(move, e.RunWaiting) and (state.pause or state.status is Status.WAITING):
            draft.add(move)
        else:
            draft.add(e.RunQueued(reason=reason))
    elif state.status in STOPPED:
        draft.stop(state.status, state.reason, state.detail, state.blocked)
