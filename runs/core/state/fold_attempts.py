"""How the entries about a call's attempts change that call, and the count of effects."""

from runs.core.format import entries as e
from runs.core.format.budget import Spend
from runs.core.state.call_state import Call, Phase
from runs.core.state.run_state import State
from runs.core.values.fast_replace import replace

ONE_EFFECT = Spend(effects=1)
ONE_EFFECT_BACK = Spend(effects=-1)
# A preview that was read for an offer still counts if the caller starts the call this soon.
PROMPT_START_MS = 5000


def fold(state: State, entry: e.Entry) -> State | None:
    """Return the state after an entry that is about an attempt, or None for any other entry."""
    match entry:
        case e.CallSent():
            return _sent(state, entry)
        case e.CallOffered():
            call = state.call(entry.call)
            return state.with_call(replace(call, phase=Phase.OFFERED, offered_at=state.at))
        case e.StartAsked():
            if state.at - state.call(entry.call).offered_at > PROMPT_START_MS:
                state = with_stale_previews(state)
            return state.with_call(replace(state.call(entry.call), phase=Phase.READY))
        case e.CallSleeping():
            call = state.call(entry.call)
            attempts = replace(call.attempts, not_before=entry.until)
            return state.with_call(replace(call, phase=Phase.SLEEPING, attempts=attempts))
        case e.CallFailed():
            return _failed(state, entry)
        case e.CallAbandoned():
            return state.with_call(_abandoned(state.call(entry.call), entry))
        case e.CallDoubted():
            return _doubted(state, entry)
        case e.CallNotFound(look_again_at=int(later)):
            return state.with_call(_waiting_until(state.call(entry.call), later))
        case e.CallNotFound():
            return state.with_call(_ruled_out(state.call(entry.call), not_before=0))
        case e.LateReceipt(ok=True) if (resent := state.find_call(entry.call)) and resent.is_effect:
            attempts = replace(resent.attempts, late_success=entry.text)
            return state.with_call(replace(resent, attempts=attempts))
    return None


def with_stale_previews(state: State) -> State:
    """Mark every preview as stale, since any target may have changed after a wait or an effect."""
    for call in state.calls:
        if call.lookups.preview and not call.attempts.doubts:
            lookups = replace(call.lookups, preview_is_fresh=False, result_seq=0)
            state = state.with_call(replace(call, lookups=lookups))
    return state


def without_offers(state: State) -> State:
    """Take back the offers to a caller, so that none expires while it cannot be taken up."""
    for call in state.calls:
        if call.phase is Phase.OFFERED:
            state = state.with_call(replace(call, phase=Phase.READY))
    return state


def said_not_to_have_happened(state: State, call: Call, resend_at: int) -> State:
    """Return the state in which people have ruled out every attempt of this call."""
    call = _ruled_out(call, not_before=resend_at)
    attempts = replace(call.attempts, failures=0)
    if not (presumed := attempts.presumed):
        return state.with_call(replace(call, attempts=attempts))
    # A presumed attempt passed no limit and perhaps no person, so the call is admitted afresh.
    if attempts.possible_arrivals == 1:
        state = state.with_spent(ONE_EFFECT_BACK)
    attempts = replace(
        attempts,
        presumed=None,
        possible_arrivals=attempts.possible_arrivals - 1,
        shares=tuple(share for share in attempts.shares if share not in presumed.shares),
        unique=None if presumed.unique else attempts.unique,
        error="Waiting until an attempt from before the restore can no longer arrive.",
    )
    return state.with_call(replace(call, phase=Phase.PROPOSED, attempts=attempts))


def _sent(state: State, entry: e.CallSent) -> State:
    if state.call(entry.call).is_effect:
        state = with_stale_previews(state)
    call = state.call(entry.call)
    before = call.attempts
    if call.is_effect and not before.possible_arrivals:
        state = state.with_spent(ONE_EFFECT)
    attempts = replace(
        before,
        latest=entry.attempt,
        deadline=entry.deadline,
        first_sent_at=before.first_sent_at if before.doubts else state.at,
        possible_arrivals=before.possible_arrivals + call.is_effect,
        doubts=before.doubts + call.is_effect,
        shares=before.shares + entry.shares,
        unique=before.unique or entry.unique,
    )
    lookups = replace(call.lookups, result_seq=0)
    phase = Phase.STARTED if call.is_for_caller else Phase.SENT
    return state.with_call(replace(call, phase=phase, attempts=attempts, lookups=lookups))


def _failed(state: State, entry: e.CallFailed) -> State:
    call = state.call(entry.call)
    before = call.attempts
    # An attempt that certainly did nothing takes back its own doubt, never an earlier one's.
    undone = call.is_effect and not entry.may_have_acted
    if undone and before.possible_arrivals == 1:
        state = state.with_spent(ONE_EFFECT_BACK)
    attempts = replace(
        before,
        possible_arrivals=before.possible_arrivals - undone,
        doubts=before.doubts - undone,
        unique=before.unique if before.possible_arrivals - undone else None,
        failures=before.failures + (not entry.in_outage),
        doubted=before.doubted if undone else entry.attempt,
        error=entry.detail,
        not_before=entry.retry_at,
    )
    phase = Phase.IN_DOUBT if attempts.doubts else Phase.READY
    return state.with_call(replace(call, phase=phase, attempts=attempts))


def _abandoned(call: Call, entry: e.CallAbandoned) -> Call:
    error = "Its worker stopped before the answer was recorded."
    if call.is_for_caller:
        error = "Its caller started it, and did not report in time."
    attempts = replace(call.attempts, error=error, doubted=entry.attempt)
    return replace(
        call, phase=Phase.IN_DOUBT if attempts.doubts else Phase.READY, attempts=attempts
    )


def _doubted(state: State, entry: e.CallDoubted) -> State:
    call = state.call(entry.call)
    before = call.attempts
    if not before.possible_arrivals:
        state = state.with_spent(ONE_EFFECT)
    # A restored installation may itself be backed up and restored before anyone has answered.
    is_new = not before.presumed
    attempts = replace(
        before,
        presumed=before.presumed or entry,
        deadline=max(before.deadline, state.at),
        possible_arrivals=before.possible_arrivals + is_new,
        doubts=before.doubts + is_new,
        doubted=before.doubted if before.doubts else entry.attempt,
        shares=before.shares + entry.shares,
        unique=before.unique or entry.unique,
    )
    admitted = replace(
        call.admitted, tool_version=entry.tool_version, effect=entry.effect, summary=entry.summary
    )
    was_undecided = call.approval.was_undecided or entry.was_undecided
    call = replace(
        call,
        phase=Phase.IN_DOUBT,
        admitted=admitted,
        approval=replace(call.approval, was_undecided=was_undecided),
        attempts=attempts,
        lookups=replace(call.lookups, preview_is_fresh=False, result_seq=0),
    )
    return state.with_call(call)


def _waiting_until(call: Call, not_before: int) -> Call:
    attempts = replace(call.attempts, not_before=not_before)
    return replace(call, attempts=attempts, lookups=replace(call.lookups, result_seq=0))


def _ruled_out(call: Call, *, not_before: int) -> Call:
    """Return the call ready to be sent again, now that its attempts are known not to have acted."""
    call = _waiting_until(call, not_before)
    return replace(call, phase=Phase.READY, attempts=replace(call.attempts, doubts=0))
