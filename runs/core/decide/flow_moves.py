"""What a flow does next with its nodes: a pure function of its state."""

from dataclasses import dataclass
from typing import Literal

from runs.core.format.budget import Shortfall, Spend
from runs.core.format.flow_graph import Items, Vertex, is_taken
from runs.core.state import child_budgets
from runs.core.state.call_state import Call
from runs.core.state.run_state import State


@dataclass(frozen=True)
class StartNode:
    vertex: Vertex


@dataclass(frozen=True)
class EndNode:
    vertex: Vertex


@dataclass(frozen=True)
class PassOver:
    """The move that ends a node without running it."""

    vertex: Vertex
    outcome: Literal["skipped", "dropped"]


@dataclass(frozen=True)
class StopNode:
    """The move that stops a node under way, because a join has gone on without it."""

    vertex: Vertex


@dataclass(frozen=True)
class StartItem:
    vertex: Vertex
    number: int


@dataclass(frozen=True)
class AskAfterPilot:
    """The move that asks a person whether a batch may go on after its pilot."""

    vertex: Vertex


@dataclass(frozen=True)
class FailFlow:
    vertex: Vertex


@dataclass(frozen=True)
class FinishFlow:
    pass


NodeMove = (
    StartNode | EndNode | PassOver | StopNode | StartItem | AskAfterPilot | FailFlow | FinishFlow
)


def next_for_nodes(state: State, now: int = 0) -> NodeMove | None:
    """Return the next move that starts, ends or stops a node, or that fails the flow.

    These moves come before any call, so that no call is sent for a flow or a branch that is over.
    """
    for vertex in state.graph:
        if _is_over(state, vertex, now):
            return EndNode(vertex)
    if fatal := fatal_failures(state):
        return FailFlow(fatal[0])
    for vertex in (each for each in state.graph if not state.node(each.name).has_ended):
        is_waiting = state.node(vertex.name).status == "waiting"
        if is_waiting and _is_cut_off(state, vertex):
            return PassOver(vertex, "skipped")
        if is_unwanted(state, vertex):
            if is_waiting:
                return PassOver(vertex, "dropped")
            if _can_be_stopped(state, vertex):
                return StopNode(vertex)
        elif is_waiting and _is_ready(state, vertex):
            return StartNode(vertex)
    return None


def next_for_items(state: State) -> NodeMove | Shortfall | None:
    """Return the move that starts the next item or asks about a pilot, or what the budget lacks."""
    shortfall = None
    for vertex in state.graph:
        node = state.node(vertex.name)
        if not (node.status == "running" and node.items and _has_items_to_start(state, vertex)):
            continue
        items, proposals = node.items, len(calls_of(state, vertex))
        assert items.next
        if vertex.pilot and items.next > vertex.pilot and not items.is_piloted:
            if not (items.open or proposals):
                return AskAfterPilot(vertex)
        elif items.working + items.queued + proposals < vertex.concurrency:
            lacking = child_budgets.lacking(
                state.left, share_of(state, vertex), state.has_open_children
            )
            if not lacking:
                return StartItem(vertex, items.next)
            shortfall = shortfall or lacking
    # Open children will give back what they do not spend.
    return None if state.has_open_children else shortfall


def share_of(state: State, vertex: Vertex) -> Spend:
    """Return the budget for one child of this node."""
    items = state.items(vertex.name)
    lenders = [state.node(each.name) for each in state.graph if each.kind in ("agent", "for_each")]
    if vertex.kind == "for_each":
        # Twice the concurrency, or the first item to spend would leave too little for the next.
        shares = min(2 * vertex.concurrency, items.total) * sum(not n.has_ended for n in lenders)
        return child_budgets.share(state.account.budget, max(1, shares), items.least, items.most)
    unserved = sum(
        not (n.has_ended or (n.items and n.items.ended + n.items.open == n.items.total))
        for n in lenders
    )
    # Rather than start on next to nothing, the node waits for the others or asks for more.
    least = child_budgets.share(state.account.budget, 4 * len(lenders), items.least, items.most)
    return child_budgets.share(state.left, max(1, unserved), least, items.most)


def fatal_failures(state: State) -> list[Vertex]:
    """Return the failed nodes that fail the whole flow, earliest first."""
    failed = (v for v in state.graph if state.node(v.name).status == "failed")
    fatal = (vertex for vertex in failed if vertex.on_failure == "fail")
    return sorted(fatal, key=lambda vertex: state.node(vertex.name).ended_seq)


def arrived(state: State, vertex: Vertex) -> list[str]:
    """Return the sources whose edge to this node was taken, in the order in which they ended.

    Sources that failed, and so have no output, come last if the flow merely continued past them.
    """
    taken = {
        edge.source
        for edge in vertex.after
        if is_taken(edge, state.vertex(edge.source), state.node(edge.source))
    }
    return sorted(
        taken, key=lambda name: (_failed_and_continued(state, name), state.node(name).ended_seq)
    )


def is_unwanted(state: State, vertex: Vertex) -> bool:
    """Whether this node leads only to joins that have gone on without it."""
    targets = [(v, state.node(v.name).status) for v in state.graph if vertex.name in v.sources]
    unneeded = [status == "dropped" or (v.kind, status) == ("any", "done") for v, status in targets]
    skipped = sum(status == "skipped" for _, status in targets)
    return any(unneeded) and sum(unneeded) + skipped == len(targets)


def has_too_many_failures(vertex: Vertex, items: Items) -> bool:
    return items.failures > vertex.tolerates(items.total)


def calls_of(state: State, vertex: Vertex) -> list[Call]:
    return [call for call in state.calls if call.node == vertex.name]


def not_started(state: State, vertex: Vertex) -> list[int]:
    """Return the numbers of the items that `Items.not_started` counts, in order."""
    items = state.items(vertex.name)
    proposed = (call.item for call in calls_of(state, vertex) if call.item and not call.child)
    return [*sorted({*items.redo, *proposed}), *range(items.proposed + 1, items.total + 1)]


def _failed_and_continued(state: State, name: str) -> bool:
    return state.node(name).status == "failed" and state.vertex(name).on_failure == "continue"


def _is_ready(state: State, vertex: Vertex) -> bool:
    if vertex.kind == "any" and any(
        not _failed_and_continued(state, n) for n in arrived(state, vertex)
    ):
        return True
    return all(state.node(source).has_ended for source in vertex.sources)


def _is_cut_off(state: State, vertex: Vertex) -> bool:
    """Whether a node can never start, because the edges that it needs were not taken.

    A join needs one edge that was taken. Any other node needs one from each source.
    """
    dead = sum(state.node(source).has_ended for source in vertex.sources)
    dead -= len(arrived(state, vertex))
    return dead == len(vertex.sources) if vertex.kind in ("all", "any") else dead > 0


def _is_over(state: State, vertex: Vertex, now: int) -> bool:
    node = state.node(vertex.name)
    if node.status != "running" or calls_of(state, vertex):
        return False
    if vertex.kind == "wait":
        has_an_event = vertex.takes_events and bool(state.events)
        return has_an_event or node.until <= now or is_unwanted(state, vertex)
    return not node.items or not (node.items.open or _has_items_to_start(state, vertex))


def _has_items_to_start(state: State, vertex: Vertex) -> bool:
    """Whether the node has more items to start."""
    node, items = state.node(vertex.name), state.items(vertex.name)
    is_stopped = items.is_dropped or node.result_seq or has_too_many_failures(vertex, items)
    return items.next is not None and not is_stopped


def _can_be_stopped(state: State, vertex: Vertex) -> bool:
    """Whether an unwanted node still has anything to stop.

    An effect that may have happened stays open until someone has said whether it did.
    """
    if items := state.node(vertex.name).items:
        return not items.is_dropped
    return any(not (c.attempts.doubts and state.request_for(c.id)) for c in calls_of(state, vertex))
