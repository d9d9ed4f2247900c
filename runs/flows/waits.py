"""A node that waits for an event or a time."""

from datetime import datetime

from approvals.request_kinds import RequestKind
from runs.config.flow import LONGEST_WAIT_SECONDS, Wait
from runs.core.cel.expressions import ExpressionError
from runs.core.format import entries as e
from runs.core.format.flow_graph import Vertex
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


def event_for(run: ClaimedRun, vertex: Vertex) -> tuple[int, e.EventArrived] | None:
    """Return the event that ends a wait, with its entry's number: the oldest that no node took."""
    if not (vertex.takes_events and run.state.events):
        return None
    event = run.writer.entry(seq := run.state.events[0])
    assert isinstance(event, e.EventArrived)
    return seq, event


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
