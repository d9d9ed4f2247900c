"""How each entry changes a run's state. The other `fold_` modules each take one concern."""

from collections.abc import Iterable
from decimal import Decimal

from runs.core.format import entries as e
from runs.core.format.budget import Spend
from runs.core.format.reasons import Reason
from runs.core.format.status import FOR_PEOPLE, Status, check_transition
from runs.core.state import fold_attempts, fold_calls, fold_model, fold_nodes
from runs.core.state.run_state import Setup, State, Troubles, UndoProgress
from runs.core.values.fast_replace import replace

WAITING_FOR_A_TURN = "Waiting for its turn."


def refold(records: Iterable[e.Record]) -> State:
    """Return the state that a whole journal leads to."""
    state = State()
    for record in records:
        state = fold(state, record.at, record.entry)
    return state


def fold(state: State, at: int, entry: e.Entry) -> State:
    """Return the state after one more entry, which was written at the time `at`."""
    # Working time passes only while something is in flight, and never past its deadline.
    if (worked := min(at, state.working_until) - state.at) > 0:
        state = state.with_spent(Spend(seconds=Decimal(worked) / 1000))
    waited = state.waited_ms + (at - state.at if state.status in FOR_PEOPLE else 0)
    state = replace(state, seq=state.seq + 1, at=at, waited_ms=waited)
    for part in _PARTS:
        if changed := part(state, entry):
            return changed
    return state


def _fold_status(state: State, entry: e.Entry) -> State | None:
    match entry:
        case e.RunQueued():
            # Time spent waiting for Loopwarden does not count as an outside caller's silence.
            state = state if entry.reason == Reason.TIMER else _with_caller_heard(state)
            return _become(state, Status.QUEUED, entry.reason, WAITING_FOR_A_TURN)
        case e.RunClaimed():
            state = replace(fold_attempts.with_stale_previews(state), claimed_seq=state.seq)
            return _become(state, Status.RUNNING, Reason.WORKING, "Working.")
        case e.RunWaiting():
            state = _become(state, Status.WAITING, entry.reason, entry.detail)
            return replace(state, wake_at=entry.until, blocked=entry.blocked)
        case e.RunStopped():
            state = _become(state, entry.status, entry.reason, entry.detail)
            if entry.status is Status.EXHAUSTED or entry.reason == Reason.STUCK:
                state = fold_attempts.without_offers(state)
            return replace(state, blocked=entry.blocked, caller=replace(state.caller, refusal=None))
        case e.CancelRequested():
            detail = f"{entry.by} cancelled this run. An effect is in flight; it ends first."
            # A person's pause of this run itself outlasts a cancel that comes from a run above.
            pause = state.pause if entry.is_from_above and not state.is_held_from_above else None
            return replace(
                state, cancel=entry, pause=pause, reason=Reason.CANCELLING, detail=detail
            )
        case e.RunPaused() if state.status is Status.RUNNING:
            detail = f"{entry.by} paused this run. What is in flight ends first."
            state = fold_attempts.without_offers(state)
            return replace(state, pause=entry, reason=Reason.PAUSING, detail=detail)
        case e.RunPaused():
            return replace(fold_attempts.without_offers(state), pause=entry)
        case e.RunResumed():
            return _resumed(_with_caller_heard(state))
    return None


def _fold_run(state: State, entry: e.Entry) -> State | None:
    account, relations, troubles = state.account, state.relations, state.troubles
    match entry:
        case e.RunStarted():
            return _with_caller_heard(_started(state, entry))
        case e.ChildAccounted():
            state = fold_nodes.accounted(state, entry) if entry.node else state
            lent, spent_below = account.lent + entry.held, account.spent_below + entry.spent
            return replace(state, account=replace(account, lent=lent, spent_below=spent_below))
        case e.Inherited():
            relations = replace(relations, has_origin=True, has_relatives=True)
            return replace(
                state, relations=relations, declined=entry.declined, workspaces=entry.workspaces
            )
        case e.RunForked():
            return replace(state, relations=replace(relations, has_relatives=True))
        case e.CallerRefused():
            return replace(state, caller=replace(state.caller, refusal=entry, heard_at=state.at))
        case e.RunUpgraded():
            state = fold_nodes.upgraded(fold_calls.unchecked(state), entry.graph)
            setup = replace(state.setup, agent_version=entry.agent_version, prompt=entry.prompt)
            return replace(state, setup=setup)
        case e.RunReviewed():
            return replace(state, troubles=replace(troubles, approval_expired=False))
        case e.BudgetRaised():
            account = replace(account, budget=account.budget + entry.add)
            return replace(state, account=account, caller=replace(state.caller, refusal=None))
        case e.BudgetCut():
            return replace(state, account=replace(account, budget=account.budget - entry.take))
        case e.WorkerLost():
            return replace(state, troubles=replace(troubles, crashes=troubles.crashes + 1))
        case e.OutcomeClaimed():
            return replace(state, outcome=entry)
        case e.UndoReleased() if state.undo:
            return replace(state, undo=replace(state.undo, is_waiting=False))
    return None


def _started(state: State, entry: e.RunStarted) -> State:
    setup = Setup(
        started_by=entry.by,
        is_dry_run=entry.is_dry_run,
        has_model=entry.has_model,
        is_external=entry.is_external,
        agent_version=entry.agent_version,
        prompt=entry.prompt,
        replays=entry.replays,
    )
    undo = entry.undoing
    return replace(
        state,
        undo=UndoProgress(undo.of, undo.above, len(undo.steps), 0, bool(undo.after))
        if undo
        else None,
        reason=Reason.STARTED,
        detail=WAITING_FOR_A_TURN,
        agent=entry.agent,
        setup=setup,
        account=replace(state.account, budget=entry.budget),
        relations=replace(state.relations, above=entry.above),
        declined=entry.declined,
        graph=entry.graph,
    )


def _with_caller_heard(state: State) -> State:
    """Restart the clock that measures an outside caller's silence."""
    if not state.setup.is_external:
        return state
    return replace(state, caller=replace(state.caller, heard_at=state.at))


def _become(state: State, status: Status, reason: Reason, detail: str) -> State:
    check_transition(state.status, status)
    return replace(state, status=status, reason=reason, detail=detail, wake_at=None, blocked=None)


def _resumed(state: State) -> State:
    if state.status is Status.RUNNING:
        return replace(state, pause=None, reason=Reason.WORKING, detail="Working.")
    if state.status not in (Status.CANCELLED, Status.FAILED):
        return replace(state, pause=None)
    if state.is_flow:
        state = replace(
            state,
            conversation=replace(state.conversation, turn_went_wrong=False),
            troubles=replace(state.troubles, last_failed_check=""),
        )
    done = state.outcome if state.outcome and state.outcome.outcome == "done" else None
    return replace(_with_troubles_reset(state), cancel=None, outcome=done)


def _with_troubles_reset(state: State) -> State:
    """Start every count of a run's troubles again, because a person has looked at the run."""
    troubles = Troubles(
        last_failed_check=state.troubles.last_failed_check,
        approval_expired=state.troubles.approval_expired,
    )
    conversation = replace(state.conversation, overflowed=False)
    return replace(state, troubles=troubles, conversation=conversation)


def _fold_request(state: State, entry: e.Entry) -> State | None:
    match entry:
        case e.RequestOpened():
            request = e.OpenRequest(entry.request, entry.request_kind, entry.summary, entry.call)
            state = replace(state, requests=(*state.requests, request))
            return fold_calls.asked(state, entry.call, entry.facts) if entry.call else state
        case e.RequestRevised():
            renamed = (
                replace(r, summary=entry.summary) if r.id == entry.request else r
                for r in state.requests
            )
            return fold_calls.asked(
                replace(state, requests=tuple(renamed)), entry.call, entry.facts
            )
        case e.RequestDecided():
            state = _without_request(state, entry.request)
            if state.status is Status.QUEUED:
                state = replace(state, reason=Reason.DECIDED)
            if entry.call:
                return fold_calls.decided(state, entry)
            return _with_troubles_reset(state) if entry.verdict == "continue" else state
        case e.RequestClosed():
            closed = next(request for request in state.requests if request.id == entry.request)
            state = _without_request(state, entry.request)
            if closed.kind != "approval":
                return state
            if entry.state == "expired":
                return replace(state, troubles=replace(state.troubles, approval_expired=True))
            call = state.find_call(closed.call)
            return fold_calls.no_longer_asked(state, call) if call else state
    return None


def _without_request(state: State, request_id: str) -> State:
    return replace(state, requests=tuple(r for r in state.requests if r.id != request_id))


# The first part that knows an entry folds it. `fold_nodes` must precede `fold_calls`, because both
# know `ChildStarted`.
_PARTS = (
    fold_nodes.fold,
    fold_calls.fold,
    fold_attempts.fold,
    fold_model.fold,
    _fold_request,
    _fold_status,
    _fold_run,
)
