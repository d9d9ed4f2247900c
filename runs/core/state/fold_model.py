"""How the entries about the model change a run's conversation and its spend."""

from runs.core.format import entries as e
from runs.core.format.budget import Spend
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.state.run_state import State
from runs.core.values.fast_replace import replace

ONE_STEP = Spend(steps=1)
# In `models_given_up`, this leaves only the agent's own model.
EVERY_FALLBACK = "*"


def fold(state: State, entry: e.Entry) -> State | None:
    """Return the state after an entry that is about the model, or None for any other entry."""
    return _for_an_outside_run(state, entry) or _for_our_loop(state, entry)


def _for_an_outside_run(state: State, entry: e.Entry) -> State | None:
    caller = state.caller
    match entry:
        case e.ModelCalled() if entry.is_relayed:
            relayed = (*caller.relayed, entry)
            caller = replace(
                caller, relayed=relayed, last_relayed_step=entry.step, heard_at=state.at
            )
            return replace(state, caller=caller)
        case e.ModelReplied() | e.ModelFailed() | e.ModelAbandoned() if state.is_relayed(
            entry.attempt
        ):
            steps = ONE_STEP if isinstance(entry, e.ModelReplied) else e.NOTHING
            rest = tuple(call for call in caller.relayed if call.attempt != entry.attempt)
            state = state.with_spent(entry.charged + steps)
            return replace(state, caller=replace(caller, relayed=rest))
    return None


def _for_our_loop(state: State, entry: e.Entry) -> State | None:
    talk, troubles = state.conversation, state.troubles
    match entry:
        case e.ModelTold(is_loop_warning=True):
            progress = replace(troubles.progress, warned=True, evidence=None)
            return replace(state, troubles=replace(troubles, progress=progress))
        case e.ModelTold(by=str()):
            return replace(state, conversation=replace(talk, has_unread_message=True), outcome=None)
        case e.EventArrived():
            calls = tuple(replace(call, event=state.seq) for call in state.calls)
            talk = replace(talk, has_unread_message=True, unread_event=state.seq)
            events = state.events + (state.seq,) * bool(entry.value)
            return replace(state, calls=calls, conversation=talk, outcome=None, events=events)
        case e.NotesRecalled():
            talk = replace(talk, notes=talk.notes | {entry.memory: entry.notes})
            return replace(state, conversation=talk)
        case e.EffectUndone() if state.setup.has_model and state.status is not Status.SUCCEEDED:
            return replace(state, conversation=replace(talk, has_unread_message=True), outcome=None)
        case e.ModelCalled(question=str()):
            return replace(state, conversation=replace(talk, model_call=entry))
        case e.JudgeReplied():
            return _answered(state, entry.charged)
        case e.ModelCalled() if entry.fallback != talk.fallback:
            return _for_our_loop(_turned_to(state, entry.fallback), entry)
        case e.ModelCalled(is_summary=True):
            return replace(state, conversation=replace(talk, model_call=entry))
        case e.ModelCalled():
            talk = replace(talk, model_call=entry, has_unread_message=False, unread_event=0)
            return replace(state, conversation=talk)
        case e.ModelReplied():
            talk = replace(talk, overflowed=False, turn_went_wrong=False, turn_bytes=0)
            troubles = replace(troubles, progress=troubles.progress.after_turn())
            return _answered(replace(state, conversation=talk, troubles=troubles), entry.charged)
        case e.SummaryWritten():
            talk = replace(talk, has_summary=True)
            return _answered(replace(state, conversation=talk), entry.charged)
        case e.Compacted():
            talk = replace(talk, context_seq=state.seq, has_summary=False, overflowed=False)
            return replace(state, conversation=talk)
        case e.ModelFailed():
            overflowed = talk.overflowed or entry.cause == Reason.CONTEXT_WINDOW
            failures = troubles.model_failures + (not entry.in_outage)
            # A refused request may be a refusal of its content, which is not shopped around.
            name = EVERY_FALLBACK if entry.cause == Reason.REQUEST_REFUSED else talk.fallback
            given_up = troubles.models_given_up + (name,) * entry.falls_back
            return replace(
                state.with_spent(entry.charged),
                conversation=replace(talk, model_call=None, overflowed=overflowed),
                troubles=replace(
                    troubles, model_failure=entry, model_failures=failures, models_given_up=given_up
                ),
            )
        case e.ModelAbandoned():
            talk = replace(talk, model_call=None)
            return replace(state.with_spent(entry.charged), conversation=talk)
        case e.LateUsage():
            return state.with_spent(entry.charged - entry.replaces)
    return None


def _turned_to(state: State, fallback: str) -> State:
    """Change models. Each has its own window and attempts, which a return does not renew."""
    talk, troubles = state.conversation, state.troubles
    failed = troubles.failures_of_others + (talk.fallback,) * troubles.model_failures
    others = tuple(name for name in failed if name != fallback)
    troubles = replace(troubles, model_failures=failed.count(fallback), failures_of_others=others)
    talk = replace(talk, fallback=fallback, overflowed=False)
    return replace(state, conversation=talk, troubles=troubles)


def _answered(state: State, charged: Spend) -> State:
    return replace(
        state.with_spent(charged + ONE_STEP),
        conversation=replace(state.conversation, model_call=None),
        troubles=replace(
            state.troubles,
            model_failure=None,
            model_failures=0,
            models_given_up=(),
            failures_of_others=(),
            crashes=0,
        ),
    )
