"""How each entry changes a run's state."""

from collections.abc import Iterable
from dataclasses import replace
from decimal import Decimal
from typing import Any

from runs.core import entries as e
from runs.core.budget import Spend
from runs.core.jsontext import fingerprint
from runs.core.state import Call, Phase, State
from runs.core.states import Status, check_transition

WAITING_FOR_A_WORKER = "Waiting for a worker."
ONE_STEP = Spend(steps=1)
ONE_EFFECT = Spend(effects=1)


def refold(records: Iterable[e.Record]) -> State:
    state = State()
    for record in records:
        state = fold(state, record.at, record.entry)
    return state


def fold(state: State, at: int, entry: e.Entry) -> State:
    # Working time passes only while something is in flight, and never past its deadline.
    worked = min(at, state.busy_until) - state.at
    spent = state.spent + Spend(seconds=Decimal(worked) / 1000) if worked > 0 else state.spent
    state = replace(state, seq=state.seq + 1, at=at, spent=spent)
    for part in (_call, _model, _request, _run):
        if changed := part(state, entry):
            return changed
    return state


def _run(state: State, entry: e.Entry) -> State | None:
    match entry:
        case e.RunStarted():
            return replace(
                state,
                reason="started",
                detail=WAITING_FOR_A_WORKER,
                agent=entry.agent,
                agent_version=entry.agent_version,
                prompt=entry.prompt,
                budget=entry.budget,
            )
        case e.RunQueued():
            return _become(state, Status.QUEUED, entry.reason, WAITING_FOR_A_WORKER)
        case e.RunClaimed():
            return _become(state, Status.RUNNING, "working", "Working.")
        case e.RunWaiting():
            return _become(state, Status.WAITING, entry.reason, entry.detail, entry.until)
        case e.RunStopped():
            return _become(state, entry.status, entry.reason, entry.detail)
        case e.CancelRequested():
            detail = f"{entry.by} cancelled this run. An effect is in flight; it ends first."
            return replace(state, cancel=entry, reason="cancelling", detail=detail)
        case e.RunResumed():
            done = state.outcome if state.outcome and state.outcome.outcome == "done" else None
            return replace(
                state, cancel=None, outcome=done, model_failure=None, model_failures=0, crashes=0
            )
        case e.BudgetRaised():
            return replace(state, budget=state.budget + entry.add)
        case e.WorkerLost():
            return replace(state, crashes=state.crashes + 1)
        case e.OutcomeClaimed():
            return replace(state, outcome=entry)
    return None


def _become(
    state: State, status: Status, reason: str, detail: str, wake_at: int | None = None
) -> State:
    check_transition(state.status, status)
    return replace(state, status=status, reason=reason, detail=detail, wake_at=wake_at)


def _model(state: State, entry: e.Entry) -> State | None:
    match entry:
        case e.ModelCalled():
            return replace(state, model_call=entry)
        case e.ModelReplied():
            return replace(
                state,
                spent=state.spent + entry.charged + ONE_STEP,
                model_call=None,
                model_failure=None,
                model_failures=0,
                crashes=0,
                turn_went_wrong=False,
            )
        case e.ModelFailed():
            return replace(
                state,
                spent=state.spent + entry.charged,
                model_call=None,
                model_failure=entry,
                model_failures=state.model_failures + 1,
            )
        case e.ModelAbandoned():
            return replace(state, spent=state.spent + entry.charged, model_call=None)
        case e.LateUsage():
            return replace(state, spent=state.spent + entry.charged - entry.replaces)
    return None


def _call(state: State, entry: e.Entry) -> State | None:
    match entry:
        case e.CallProposed():
            call = Call(entry.call, entry.tool, entry.arguments, entry.key, entry.serves)
            if entry.serves:
                state = _change(state, entry.serves, looked_up_at=state.at, lookup_result_seq=0)
            return replace(state, calls=(*state.calls, call))
        case e.CallAdmitted():
            return _change(
                state,
                entry.call,
                phase=Phase.READY,
                tool_version=entry.tool_version,
                effect=entry.effect,
                summary=entry.summary,
                request=entry.request,
                digest=entry.digest,
            )
        case e.CallSent():
            return _sent(state, entry)
        case e.CallFailed():
            return _failed(state, entry)
        case e.CallAbandoned():
            phase = Phase.IN_DOUBT if state.call(entry.call).doubts else Phase.READY
            error = "Its worker stopped before the answer was recorded."
            return _change(state, entry.call, phase=phase, error=error)
        case e.CallNotFound(look_again_at=None):
            return _ruled_out(state, entry.call, not_before=0)
        case e.CallNotFound():
            return _change(state, entry.call, not_before=entry.look_again_at, lookup_result_seq=0)
        case e.LateReceipt(ok=True) if (resent := state.find_call(entry.call)) and resent.is_effect:
            return _change(state, entry.call, late_success=entry.text)
        case e.CallReceipt():
            return _close(state, entry.call, ok=entry.ok)
        case e.CallResolved():
            return _close(state, entry.call, ok=entry.resolution in ("ok", "happened"))
    return None


def _sent(state: State, entry: e.CallSent) -> State:
    call = state.call(entry.call)
    if call.is_effect and not call.possible_arrivals:
        state = replace(state, spent=state.spent + ONE_EFFECT)
    return _change(
        state,
        call.id,
        phase=Phase.SENT,
        attempt=entry.attempt,
        deadline=entry.deadline,
        first_sent_at=call.first_sent_at if call.doubts else state.at,
        possible_arrivals=call.possible_arrivals + call.is_effect,
        doubts=call.doubts + call.is_effect,
        lookup_result_seq=0,
    )


def _failed(state: State, entry: e.CallFailed) -> State:
    call = state.call(entry.call)
    # An attempt that certainly did nothing takes back its own doubt, never an earlier one's.
    undone = call.is_effect and not entry.may_have_acted
    if undone and call.possible_arrivals == 1:
        state = replace(state, spent=state.spent - ONE_EFFECT)
    return _change(
        state,
        call.id,
        phase=Phase.IN_DOUBT if call.doubts - undone else Phase.READY,
        possible_arrivals=call.possible_arrivals - undone,
        doubts=call.doubts - undone,
        failures=call.failures + 1,
        error=entry.detail,
        not_before=entry.retry_at,
    )


def _ruled_out(state: State, call_id: str, *, not_before: int) -> State:
    return _change(state, call_id, phase=Phase.READY, doubts=0, not_before=not_before)


def _close(state: State, call_id: str, *, ok: bool) -> State:
    call = state.call(call_id)
    if call.serves:
        state = _change(state, call.serves, lookup_result_seq=state.seq)
    return replace(
        state,
        calls=tuple(other for other in state.calls if other.id != call_id),
        turn_went_wrong=state.turn_went_wrong or not (ok or call.serves),
        # A look-up is no progress, or a write that kills its worker would be resent for ever.
        crashes=state.crashes if call.serves else 0,
    )


def _change(state: State, call_id: str, **changes: Any) -> State:
    changed = replace(state.call(call_id), **changes)
    return replace(state, calls=tuple(changed if c.id == call_id else c for c in state.calls))


def _request(state: State, entry: e.Entry) -> State | None:
    match entry:
        case e.RequestOpened():
            if entry.call:
                state = _change(state, entry.call, phase=Phase.ASKING)
            request = e.OpenRequest(entry.request, entry.request_kind, entry.summary, entry.call)
            return replace(state, requests=(*state.requests, request))
        case e.RequestDecided():
            return _decided(_without_request(state, entry.request), entry)
        case e.RequestClosed():
            return _without_request(state, entry.request)
    return None


def _decided(state: State, entry: e.RequestDecided) -> State:
    if not entry.call:
        return replace(state, crashes=0) if entry.verdict == "continue" else state
    call = state.call(entry.call)
    match entry.verdict:
        case "approve":
            return _change(state, call.id, phase=Phase.READY, approved_digest=call.digest)
        case "decline":
            declined = fingerprint(call.tool, call.arguments)
            return replace(state, declined=(*state.declined, declined))
        case "not_happened":
            state = _change(state, call.id, failures=0)
            return _ruled_out(state, call.id, not_before=entry.resend_at or 0)
    return state


def _without_request(state: State, request_id: str) -> State:
    return replace(state, requests=tuple(r for r in state.requests if r.id != request_id))
