"""The next move: a pure function of the state and the time."""

from dataclasses import dataclass

from runs.core.conversation.builtin_tools import FINISH, SLEEP
from runs.core.decide import flow_moves
from runs.core.format.budget import Shortfall
from runs.core.format.entries import Blocked, ModelCalled, OpenRequest, OutcomeClaimed, RunWaiting
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.state.call_state import Call, Phase
from runs.core.state.run_state import State, UndoProgress
from runs.core.values import jsontext
from runs.core.values.sentences import because, counted, shorten

PARALLEL_READS = 16
SILENCE_MS = 86_400_000
# How long past a relayed call's deadline its web process is taken to be dead.
RELAY_GRACE_MS = 5000
_ASLEEP = Reason.SLEEP, "The agent chose to sleep."
_FOR_MAIL = Reason.ANSWER, "Waiting for an answer by mail."
FOR_CHILDREN = RunWaiting(
    reason=Reason.CHILDREN, detail="Waiting for the runs that it delegated to."
)
FOR_AN_EARLIER_UNDO = RunWaiting(
    reason=Reason.EARLIER_UNDO, detail="Waiting until the later effects of its tree are undone."
)


@dataclass(frozen=True)
class AskModel:
    pass


@dataclass(frozen=True)
class AskJudge:
    """The move that asks a model about a claim of success. Performing `finish` can lead to it."""

    call: Call


@dataclass(frozen=True)
class Admit:
    """The move that judges a proposed call."""

    call: Call


@dataclass(frozen=True)
class Compact:
    """The move that replaces the older conversation with the summary that has been written."""


@dataclass(frozen=True)
class Perform:
    """The move that performs a call of a built-in tool."""

    call: Call


@dataclass(frozen=True)
class Send:
    """The move that sends one effect, or several reads side by side."""

    calls: tuple[Call, ...]


@dataclass(frozen=True)
class Offer:
    """The move that lets a caller start the calls that it runs, if nothing stands in their way."""

    calls: tuple[Call, ...]


@dataclass(frozen=True)
class Recover:
    """The move that deals with an effect whose outcome is unknown."""

    call: Call


@dataclass(frozen=True)
class UndoNext:
    """The move that proposes the call for a step of an undo, counted from 0."""

    step: int


@dataclass(frozen=True)
class HandBack:
    """The move by which a worker gives the run back, having dropped what it had in flight."""


@dataclass(frozen=True)
class GiveUp:
    """The move that abandons an outside caller's overdue model calls."""

    calls: tuple[ModelCalled, ...]


@dataclass(frozen=True)
class HonourCancel:
    pass


@dataclass(frozen=True)
class Stop:
    """The move that ends the run, or stops it until a person or a pool lets it go on."""

    status: Status
    reason: Reason
    detail: str
    blocked: Blocked | None = None


Move = (
    AskModel
    | Compact
    | Admit
    | Perform
    | Send
    | Offer
    | Recover
    | UndoNext
    | HandBack
    | GiveUp
    | HonourCancel
    | Stop
    | RunWaiting
    | Shortfall
    | flow_moves.NodeMove
)


def next_move(state: State, now: int) -> Move:
    """Return what the run does next. This changes nothing: the worker carries the move out."""
    if state.cancel:
        return HonourCancel()
    if state.busy_until:
        # A worker decides only between calls, so it has dropped whatever is still marked in flight.
        return HandBack()
    if pause := state.pause:
        return RunWaiting(
            reason=Reason.PAUSED, detail=f"Paused by {pause.by}{because(pause.reason)}"
        )
    if state.setup.is_external:
        return _next_for_a_caller(state, now)
    if state.is_flow:
        return _next_for_a_flow(state, now)
    if state.conversation.has_summary:
        return Compact()
    if state.calls:
        return _next_for_calls(state, now)
    if state.undo:
        return _next_for_an_undo(state.undo, has_failed=state.conversation.turn_went_wrong)
    if not state.setup.has_model:
        if state.conversation.turn_went_wrong:
            return Stop(Status.FAILED, Reason.TOOL_FAILED, "The call did not succeed.")
        return Stop(Status.SUCCEEDED, Reason.UNVERIFIED, "The call succeeded.")
    if state.outcome:
        return _end(state.outcome, is_dry_run=state.setup.is_dry_run)
    if failure := state.troubles.model_failure:
        if failure.retry_at is None:
            return Stop(Status.FAILED, failure.cause, failure.detail)
        if failure.retry_at > now:
            return RunWaiting(reason=Reason.RETRY, detail=failure.detail, until=failure.retry_at)
    return AskModel()


def overdue(state: State, now: int) -> tuple[ModelCalled, ...]:
    """Return the relayed model calls whose web process is taken to be dead."""
    return tuple(call for call in state.caller.relayed if call.deadline + RELAY_GRACE_MS <= now)


def _next_for_an_undo(undo: UndoProgress, *, has_failed: bool) -> Move:
    if undo.is_waiting:
        return FOR_AN_EARLIER_UNDO
    if has_failed:
        left = undo.steps - undo.begun
        rest = f" It stopped there, and left {counted(left, 'earlier effect')} alone." * bool(left)
        return Stop(Status.FAILED, Reason.TOOL_FAILED, f"An undo did not succeed.{rest}")
    if undo.begun < undo.steps:
        return UndoNext(undo.begun)
    return Stop(Status.SUCCEEDED, Reason.UNDONE, f"Undid {counted(undo.steps, 'effect')}.")


def _next_for_a_caller(state: State, now: int) -> Move:
    if lost := overdue(state, now):
        return GiveUp(lost)
    if refusal := state.caller.refusal:
        return Stop(Status.EXHAUSTED, refusal.reason, refusal.detail, refusal.blocked)
    if state.calls:
        return _next_for_calls(state, now)
    if state.caller.relayed:
        until = min(call.deadline for call in state.caller.relayed) + RELAY_GRACE_MS
        return RunWaiting(
            reason=Reason.CALLER, detail="The model is writing for its caller.", until=until
        )
    if state.outcome:
        return _end(state.outcome, is_dry_run=False)
    if state.caller.is_closed:
        why = state.troubles.last_failed_check or "A rule or a person refused that."
        return Stop(Status.FAILED, Reason.NOT_ACCEPTED, f"Its caller said that it was done. {why}")
    if now >= (until := state.caller.heard_at + SILENCE_MS):
        return Stop(Status.FAILED, Reason.ABANDONED, "Its caller was silent for a day.")
    return RunWaiting(reason=Reason.CALLER, detail="Waiting for its next call.", until=until)


def _next_for_a_flow(state: State, now: int) -> Move:
    if for_nodes := flow_moves.next_for_nodes(state, now):
        return for_nodes
    for_calls = _next_for_calls(state, now) if state.calls else None
    if isinstance(for_calls, Admit | Perform):
        return for_calls
    for_items = flow_moves.next_for_items(state)
    if isinstance(for_items, Shortfall) and isinstance(for_calls, Send | Recover):
        return for_calls
    if move := for_items or for_calls:
        return move
    if state.has_open_children:
        return RunWaiting(reason=Reason.CHILDREN, detail=_awaited(state))
    if waits := [
        v for v in state.graph if v.kind == "wait" and state.node(v.name).status == "running"
    ]:
        first = min(waits, key=lambda vertex: state.node(vertex.name).until)
        detail = (
            f"The node {first.name} waits for {'an event' if first.takes_events else 'its time'}."
        )
        return RunWaiting(
            reason=Reason.WAIT_NODE, detail=detail, until=state.node(first.name).until
        )
    if state.outcome:
        return _end(state.outcome, is_dry_run=state.setup.is_dry_run, is_flow=True)
    if state.conversation.turn_went_wrong:
        why = state.troubles.last_failed_check or "A rule or a person refused that."
        return Stop(Status.FAILED, Reason.NOT_ACCEPTED, f"Its nodes have all ended. {why}")
    return flow_moves.FinishFlow()


def _awaited(state: State) -> str:
    """Return a sentence that names the nodes whose children a flow waits for."""
    awaited = []
    for vertex in state.graph:
        if (items := state.node(vertex.name).items) and items.open:
            notes = [f"{items.ended:,} of {items.total:,} ended"] * (vertex.kind == "for_each")
            if items.parked:
                notes.append(f"{counted(items.parked, 'run')} waiting for a person")
            awaited.append(f"{vertex.name} ({', '.join(notes)})" if notes else vertex.name)
    return f"Waiting for {' and '.join(awaited)}."


def _next_for_calls(state: State, now: int) -> Move:
    calls = _calls_in_play(state)
    served = {call.lookup_for for call in calls}
    for call in calls:
        is_queued = call.behind and state.find_call(call.behind)
        if call.phase is Phase.PROPOSED and call.id not in served and not is_queued:
            return Admit(call)
        if (
            call.admitted.effect == "builtin"
            and call.phase is Phase.READY
            and call.id not in served
        ):
            return Perform(call)
        if call.phase is Phase.SLEEPING:
            if call.attempts.not_before <= now or state.conversation.has_unread_message:
                return Perform(call)
            reason, detail = _FOR_MAIL if call.awaits_mail else _ASLEEP
            return RunWaiting(reason=reason, detail=detail, until=call.attempts.not_before)

    movable = [
        call
        for call in calls
        if call.is_for_caller and call.id not in served and _is_next_for_a_worker(state, call)
    ]
    if due := [call for call in movable if call.attempts.not_before <= now]:
        doubted = next((call for call in due if call.phase is Phase.IN_DOUBT), None)
        return Recover(doubted) if doubted else Offer(tuple(due[:PARALLEL_READS]))

    ours = [call for call in calls if not call.is_for_caller]
    movable += [c for c in ours if c.admitted.effect == "read" and c.phase is Phase.READY]
    if due := [call for call in movable if call.attempts.not_before <= now]:
        return Send(tuple(due[:PARALLEL_READS]))

    # Only the first effect may move: an undecided or unknown one holds back those behind it. So
    # does a call that is not admitted yet because its preview is being read. A flow's calls are on
    # branches of their own, and hold back nothing.
    effects = [call for call in ours if call.is_effect or call.phase is Phase.PROPOSED]
    if any(call.is_for_caller and call.is_in_doubt for call in calls):
        effects = []
    for effect in effects if state.is_flow else effects[:1]:
        if effect.phase in (Phase.READY, Phase.IN_DOUBT) and effect.id not in served:
            if effect.attempts.not_before <= now:
                return Send((effect,)) if effect.phase is Phase.READY else Recover(effect)
            movable.append(effect)
    if movable:
        return _wait_for(min(movable, key=lambda call: call.attempts.not_before))
    asked = next(filter(None, (state.request_for(call.id) for call in calls)), None)
    if asked:
        return ask_for(asked)
    if awaited := [call for call in calls if call.callers_deadline]:
        return for_the_caller(min(awaited, key=lambda call: call.callers_deadline or 0))
    assert state.children
    return FOR_CHILDREN


def is_behind_a_doubt(state: State, call: Call) -> bool:
    """Whether a caller's effect must wait, because the outcome of another is unknown.

    Nothing else holds it back: a caller puts its own calls in order, and may nest them.
    """
    return call.is_effect and any(other.is_in_doubt for other in state.calls)


def for_the_caller(call: Call) -> RunWaiting:
    """Return the entry for waiting until a caller starts this call, or reports on it."""
    to = "start" if call.phase is Phase.OFFERED else "report on"
    detail = f"Waiting for its caller to {to}: {shorten(call.admitted.summary)}"
    return RunWaiting(reason=Reason.CALLER, detail=detail, until=call.callers_deadline)


def _is_next_for_a_worker(state: State, call: Call) -> bool:
    """Whether a call that its caller runs needs to be offered, or to have its outcome sought."""
    if call.phase is Phase.READY:
        return not is_behind_a_doubt(state, call)
    return call.phase is Phase.IN_DOUBT


def _calls_in_play(state: State) -> list[Call]:
    """Return the open calls that may move now, followed by the look-ups.

    A sleep waits for the calls before it, and holds back those after it. `finish` goes last, when
    it is known how the rest went.
    """
    lookups = [call for call in state.calls if call.lookup_for]
    calls = [call for call in state.calls if not call.lookup_for and call.tool != FINISH]
    sleeps = (at for at, call in enumerate(calls) if call.tool == SLEEP or call.awaits_mail)
    sleep = next(sleeps, len(calls))
    return [*(calls[: sleep or 1] or state.calls[:1]), *lookups]


def _wait_for(call: Call) -> RunWaiting:
    if (
        call.attempts.not_before > call.attempts.deadline
        and call.attempts.possible_arrivals
        and call.admitted.effect == "write"
    ):
        detail = f"Waiting until the last attempt of {call.tool} can no longer arrive."
        return RunWaiting(reason=Reason.SETTLING, detail=detail, until=call.attempts.not_before)
    return RunWaiting(
        reason=Reason.RETRY,
        detail=f"{call.tool}: {call.attempts.error}",
        until=call.attempts.not_before,
    )


def ask_for(request: OpenRequest) -> Stop:
    """Return the move that stops a run until a person settles this request."""
    lead = request.kind.traits.waiting_for
    return Stop(
        Status.NEEDS_HUMAN, Reason(request.kind.value), f"{lead}: {shorten(request.summary)}"
    )


def _end(claim: OutcomeClaimed, *, is_dry_run: bool, is_flow: bool = False) -> Stop:
    if is_dry_run and claim.outcome == "done":
        return Stop(Status.SUCCEEDED, Reason.UNVERIFIED, "The dry run is over. No effect was sent.")
    if claim.checks and len(claim.checks) == len(claim.judged):
        detail = f"A model judged it to pass: {', '.join(claim.judged)}. Nothing else checked it."
        return Stop(Status.SUCCEEDED, Reason.MODEL_JUDGED, detail)
    if claim.checks:
        detail = f"Passed {counted(len(claim.checks), 'check')}: {', '.join(claim.checks)}."
        return Stop(Status.SUCCEEDED, Reason.VERIFIED, detail)
    if claim.outcome == "done":
        detail = "The agent says that it is done. Nothing checked that."
        if is_flow:
            detail = "Its nodes have all ended. It has no check of its own."
        return Stop(Status.SUCCEEDED, Reason.UNVERIFIED, detail)
    said = jsontext.parse(claim.result)
    why = because(shorten(said) if isinstance(said, str) else "")
    return Stop(Status.FAILED, Reason.IMPOSSIBLE, f"The agent says that it cannot be done{why}")
