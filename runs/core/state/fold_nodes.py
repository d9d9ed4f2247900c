"""How each entry changes a flow's nodes."""

from runs.core.format import entries as e
from runs.core.format.flow_graph import Items, Node, Vertex
from runs.core.format.reasons import Reason
from runs.core.state.call_state import Call
from runs.core.state.child_budgets import with_child
from runs.core.state.run_state import State
from runs.core.values.fast_replace import replace


def fold(state: State, entry: e.Entry) -> State | None:
    """Return the state after an entry that is about a node, or None for any other entry."""
    match entry:
        case e.NodeStarted():
            items = None if entry.items is None else Items(entry.items, entry.most, entry.least)
            again = state.node(entry.node).again
            node = Node("running", state.at, crossed=entry.output, again=again, items=items)
            return _with_node(state, entry.node, replace(node, until=entry.until))
        case e.NodeEnded():
            node = replace(
                state.node(entry.node),
                status=entry.outcome,
                ended_at=state.at,
                ended_seq=state.seq,
                output=entry.output,
                port=entry.port,
                result_seq=entry.event or state.node(entry.node).result_seq,
                detail=entry.detail,
                again=entry.again or state.node(entry.node).again,
            )
            state = _without_event(state, entry.event) if entry.event else state
            return _with_node(state, entry.node, node)
        case e.ChildStarted() if entry.node:
            items = state.items(entry.node)
            items = replace(items, working=items.working + 1, last_child=entry.child)
            return _with_items(with_child(state, entry.budget), entry.node, items)
        case e.ItemMoved():
            items = state.items(entry.node).counting(entry.before, -1).counting(entry.after, 1)
            items = replace(items, spent_by_succeeded=items.spent_by_succeeded + entry.spent)
            state = replace(state, declined=state.declined + entry.declined)
            return _with_items(state, entry.node, items)
        case e.ItemsCancelled():
            items, is_dropped = state.items(entry.node), not state.node(entry.node).has_ended
            failed = items.failed + items.queued
            items = replace(items, is_dropped=is_dropped, queued=0, failed=failed)
            return _with_items(state, entry.node, items)
        case e.NodeRetried():
            return _retried(state, state.vertex(entry.node))
    return None


def accounted(state: State, entry: e.ChildAccounted) -> State:
    """Add what a child has spent to its node's total."""
    items = state.items(entry.node)
    return _with_items(state, entry.node, replace(items, spent=items.spent + entry.spent))


def proposed(state: State, call: Call) -> State:
    """Note in a node that this call has been proposed for it."""
    if not call.item:
        return _with_node(state, call.node, replace(state.node(call.node), call=call.id))
    items = state.items(call.node)
    redo = tuple(number for number in items.redo if number != call.item)
    items = replace(items, proposed=max(items.proposed, call.item), redo=redo)
    return _with_items(state, call.node, items)


def closed(state: State, call: Call, entry: e.CallReceipt | e.CallResolved) -> State:
    """Note a call's result in its node.

    A call that was cancelled never happened, so it is proposed again if the flow goes on.
    """
    was_cancelled = isinstance(entry, e.CallResolved) and entry.resolution == "cancelled"
    name, node = call.node, state.node(call.node)
    with_result = replace(node, result_seq=state.seq)
    if not (items := node.items):
        return _with_node(
            state, name, replace(node, status="waiting") if was_cancelled else with_result
        )
    if entry.went_well:
        return state if call.item else _with_items(state, name, replace(items, is_piloted=True))
    if not call.item:
        return state if was_cancelled else _with_node(state, name, with_result)
    if was_cancelled:
        return _with_items(state, name, replace(items, redo=(*items.redo, call.item)))
    return _with_items(
        state, name, replace(items, refused=(*items.refused, (call.item, state.seq)))
    )


def upgraded(state: State, graph: tuple[Vertex, ...]) -> State:
    """Move to a new graph, whose edges decide afresh about the nodes that were skipped."""
    names = {vertex.name for vertex in graph}
    kept = {n: node for n, node in state.nodes.items() if n in names and node.status != "skipped"}
    return replace(state, graph=graph, nodes=kept)


def _retried(state: State, vertex: Vertex) -> State:
    name, node = vertex.name, state.node(vertex.name)
    if not node.items or (node.has_ended and not node.items.last_child):
        return _with_node(state, name, Node(again=node.again))
    items = node.items
    # A cancelled item of a batch stays cancelled. An agent node's only child is retried even so,
    # because the repair is about that child.
    cancelled = items.cancelled if vertex.kind == "agent" else 0
    items = replace(
        items,
        queued=items.queued + items.failed + cancelled,
        failed=0,
        cancelled=items.cancelled - cancelled,
        retry_seq=state.seq,
    )
    is_fatal = node.status == "failed" and vertex.on_failure == "fail"
    is_unused = state.reason == Reason.NOT_ACCEPTED and all(
        name not in v.sources for v in state.graph
    )
    if node.has_ended and not (is_fatal or is_unused):
        return _with_items(state, name, items)  # The flow has gone on with what it had.
    items = replace(items, redo=(*items.redo, *(n for n, _ in items.refused)), refused=())
    node = replace(
        node, items=items, status="running", result_seq=0, detail="", ended_at=0, output=None
    )
    return _with_node(state, name, node)


def _without_event(state: State, seq: int) -> State:
    """Take an event that the flow waited for. It is no reason to ask about later effects."""
    events = tuple(each for each in state.events if each != seq)
    unread = state.conversation.unread_event
    talk = replace(state.conversation, unread_event=0 if unread == seq else unread)
    return replace(state, events=events, conversation=talk)


def _with_node(state: State, name: str, node: Node) -> State:
    return replace(state, nodes=state.nodes | {name: node})


def _with_items(state: State, name: str, items: Items) -> State:
    return _with_node(state, name, replace(state.node(name), items=items))
