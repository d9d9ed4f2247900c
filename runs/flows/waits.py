"""A node that waits for an event or a time."""

from datetime import datetime

from approvals.request_kinds import RequestKind
from runs.config.flow import LONGEST_WAIT_SECONDS, Wait
from runs.core.cel.expressions import ExpressionError
from runs.core.decide import flow_moves
from runs.core.format import entries as e
from runs.core.format.flow_graph import EVENT_PORT, TIMEOUT_PORT, Vertex
from runs.core.values import jsontext
from runs.execution.claimed_run import ClaimedRun
from runs.flows import crossing
from runs.system import clock


def end_of(run: ClaimedRun, wait: Wait, scope: crossing.Scope) -> int:
    """Return when a wait that starts now is over. A dry run's is over at once."""
    now = run.writer.now()
    end = _time(wait.until, scope) if wait.until else now + int((wait.seconds or 0) * 1000)
    if end > now + LONGEST_WAIT_SECONDS * 1000:
        raise ExpressionError(f"`{wait.until}` is more than a year away")
    return now if run.state.setup.is_dry_run else max(now, end)


def ended(run: ClaimedRun, vertex: Vertex) -> e.NodeEnded:
    """Return the entry that ends a wait, with the oldest event that no node has taken."""
    name, state = vertex.name, run.state
    if flow_moves.is_unwanted(state, vertex):
        return e.NodeEnded(node=name, outcome="dropped", detail="A join went on without it.")
    if not (vertex.takes_events and state.events):
        port = TIMEOUT_PORT * vertex.takes_events
        return e.NodeEnded(node=name, outcome="done", output=run.writer.keep("null"), port=port)
    event = run.writer.entry(seq := state.events[0])
    assert isinstance(event, e.EventArrived)
    if event.is_a_bounce:
        why = "A mail of this flow came back undelivered."
        error = run.writer.keep(jsontext.dumps({"error": why}))
        output = error if vertex.on_failure == "branch" else None
        return e.NodeEnded(node=name, outcome="failed", detail=why, output=output, event=seq)
    output = run.writer.keep(event.value)
    return e.NodeEnded(node=name, outcome="done", output=output, port=EVENT_PORT, event=seq)


def alert_if_unheard(run: ClaimedRun) -> None:
    """Tell people if a flow that waits is ending without having taken every event."""
    has_waits = any(vertex.takes_events for vertex in run.state.graph)
    if has_waits and run.state.conversation.unread_event:
        why = "This flow has ended, but an event came in that none of its nodes took. Read it."
        run.writer.ask(RequestKind.ALERT, why)


def _time(source: str, scope: crossing.Scope) -> int:
    value = scope.value(source)
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        moment = None
    if not (moment and moment.tzinfo):
        raise ExpressionError(f"`{source}` is not a time with its zone, as in 2027-03-01T09:00:00Z")
    return clock.from_datetime(moment)
