"""Making the moves that `flow_moves` chooses. A node only proposes calls; the doors do the rest."""

from dataclasses import replace
from functools import partial
from typing import Any, assert_never

from runs.config.flow import NodeConfig
from runs.core.cel.expressions import ExpressionError
from runs.core.conversation.builtin_tools import ASK_NODE, FINISH
from runs.core.decide import flow_moves, interruptions
from runs.core.format import entries as e
from runs.core.format.flow_graph import EVENT_PORT, TIMEOUT_PORT, Vertex
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.state.bookings import may_have_acted
from runs.core.values import jsontext
from runs.core.values.sentences import for_people, shorten
from runs.execution import parent_child
from runs.execution.claimed_run import ClaimedRun
from runs.flows import children, crossing, waits

# Who cancels a child that its flow no longer needs.
_THE_FLOW = "its flow"
_NOT_NEEDED = "A join went on without it."


def make(run: ClaimedRun, move: flow_moves.NodeMove) -> None:
    match move:
        case flow_moves.StartNode():
            _start(run, move.vertex)
        case flow_moves.EndNode():
            _end(run, move.vertex)
        case flow_moves.PassOver():
            why = _NOT_NEEDED if move.outcome == "dropped" else "The flow went another way."
            run.writer.add(e.NodeEnded(node=move.vertex.name, outcome=move.outcome, detail=why))
        case flow_moves.StopNode():
            interruptions.let_go(
                run.writer, flow_moves.calls_of(run.state, move.vertex), _NOT_NEEDED
            )
            if run.state.node(move.vertex.name).items:
                parent_child.cancel_items(run.writer, move.vertex.name, _THE_FLOW, _NOT_NEEDED)
        case flow_moves.StartItem():
            children.propose(run, move.vertex, move.number)
        case flow_moves.AskAfterPilot():
            children.ask_after_pilot(run, move.vertex)
        case flow_moves.FailFlow():
            _fail(run, move.vertex)
        case flow_moves.FinishFlow():
            _finish(run)
        case _:
            assert_never(move)


def _start(run: ClaimedRun, vertex: Vertex) -> None:
    writer, name, node = run.writer, vertex.name, run.flow.nodes[vertex.name]
    scope = crossing.Scope(run, vertex.sources)
    try:
        if node.wait:
            return writer.add(e.NodeStarted(node=name, until=waits.end_of(run, node.wait, scope)))
        crossed = _starting_value(run, vertex, scope)
        ways = (way.name for way in node.route or () if not way.when or scope.holds(way.when))
        if not (port := next(ways, "")) and node.route:
            raise ExpressionError("the `when` of every way is false")
    except ExpressionError as error:
        writer.add(e.NodeStarted(node=name))
        return _record_failure(run, vertex, f"It could not start: {error}.")

    text = jsontext.dumps(crossed)
    started = e.NodeStarted(node=name, output=writer.keep(text))
    if node.child:
        total = len(crossed) if node.for_each else 1
        return writer.add(replace(started, items=total, **children.bounds(run, node)))
    writer.add(started)
    if node.tool or node.ask:
        again = run.state.node(name).again
        return writer.add(writer.propose(node.tool or ASK_NODE, text, node=name, again=again))
    return writer.add(e.NodeEnded(node=name, outcome="done", output=started.output, port=port))


def _starting_value(run: ClaimedRun, vertex: Vertex, scope: crossing.Scope) -> Any:
    """Return what a node starts with: its items, its child's task, its arguments or its value."""
    node, arrived = run.flow.nodes[vertex.name], flow_moves.arrived(run.state, vertex)
    if node.for_each:
        if not isinstance(items := scope.value(node.for_each), list):
            raise ExpressionError(f"`{node.for_each}` is not a list")
        return items
    if node.child:
        return crossing.for_a_child(run, vertex, 1)["task"]
    if node.join:
        value = scope[arrived[0]] if node.join == "any" else {name: scope[name] for name in arrived}
    else:
        value = scope.value(node.transform) if node.transform else scope.each(node.arguments)
    return crossing.checked(run, vertex, value)


def _end(run: ClaimedRun, vertex: Vertex) -> None:
    writer, name, node = run.writer, vertex.name, run.state.node(vertex.name)
    if vertex.kind == "wait":
        return _end_a_wait(run, vertex)
    if node.items:
        output, trouble = children.result_of(run, vertex)
        if trouble:
            return _record_failure(run, vertex, trouble)
        return writer.add(e.NodeEnded(node=name, outcome="done", output=writer.keep(output)))

    result, stored = writer.entry(node.result_seq), None
    assert isinstance(result, e.CallReceipt | e.CallResolved)
    if not result.went_well:
        return _record_failure(run, vertex, for_people(result.text), _why_confirm(result))
    if isinstance(result, e.CallReceipt):
        if result.is_partial and _feeds_a_batch(run, name):
            cut = "Its answer was cut at the tool's limit, so a batch would miss items."
            return _record_failure(run, vertex, cut)
        stored = result.structured or result.output or writer.keep(result.text)
    elif vertex.kind == "ask":
        stored = writer.keep(result.text)
    return writer.add(e.NodeEnded(node=name, outcome="done", output=stored))


def _end_a_wait(run: ClaimedRun, vertex: Vertex) -> None:
    writer, name = run.writer, vertex.name
    if flow_moves.is_unwanted(run.state, vertex):
        return writer.add(e.NodeEnded(node=name, outcome="dropped", detail=_NOT_NEEDED))
    done = e.NodeEnded(node=name, outcome="done")
    if not (taken := waits.event_for(run, vertex)):
        port = TIMEOUT_PORT * vertex.takes_events
        return writer.add(replace(done, output=writer.keep("null"), port=port))
    seq, event = taken
    if event.is_a_bounce:
        return _record_failure(run, vertex, "A mail of this flow came back undelivered.", event=seq)
    return writer.add(replace(done, output=writer.keep(event.value), port=EVENT_PORT, event=seq))


def _feeds_a_batch(run: ClaimedRun, name: str) -> bool:
    """Whether a node's output reaches a batch without passing through a tool or an agent."""
    reached = {name}
    for vertex in run.state.graph:
        if reached.intersection(vertex.sources):
            if _holds_a_batch(run, run.flow.nodes[vertex.name]):
                return True
            if vertex.kind not in ("tool", "agent"):
                reached.add(vertex.name)
    return False


def _holds_a_batch(run: ClaimedRun, node: NodeConfig) -> bool:
    inner = run.catalog.document.flows.get(node.flow or "")
    return bool(
        node.for_each or (inner and any(_holds_a_batch(run, n) for n in inner.nodes.values()))
    )


def _why_confirm(result: e.CallReceipt | e.CallResolved) -> str:
    """Return why people must confirm a retry of this failed call, or "" if it cannot have acted."""
    has_acted = isinstance(result, e.CallReceipt) and may_have_acted(result)
    return "This node is tried again, and its earlier call may have happened." * has_acted


def _record_failure(
    run: ClaimedRun, vertex: Vertex, why: str, again: str = "", event: int = 0
) -> None:
    name, detail = vertex.name, shorten(why, 1000)
    if flow_moves.is_unwanted(run.state, vertex):
        return run.writer.add(e.NodeEnded(node=name, outcome="dropped", detail=_NOT_NEEDED))
    ended = e.NodeEnded(node=name, outcome="failed", detail=detail, again=again, event=event)
    if vertex.on_failure == "branch":
        ended = replace(ended, output=run.writer.keep(jsontext.dumps({"error": detail})))
    return run.writer.add(ended)


def _fail(run: ClaimedRun, vertex: Vertex) -> None:
    """Fail the flow. Its children stop as in a cancel, so that a repair resumes the same runs."""
    writer, why = run.writer, f"The node {vertex.name} failed."
    interruptions.let_go(writer, writer.state.calls, why)
    if writer.state.has_open_children:
        writer.other_writes.append(
            partial(parent_child.cancel_below_until_resumed, writer.run_id, _THE_FLOW, why)
        )
    writer.stop(Status.FAILED, Reason.NODE_FAILED, f"{why} {writer.state.node(vertex.name).detail}")


def _finish(run: ClaimedRun) -> None:
    """Propose `finish` with the flow's output, so that rules, schema and checks apply as usual."""
    writer, flow = run.writer, run.flow
    scope = crossing.Scope(run, list(flow.nodes))
    try:
        output = scope.value(flow.output) if flow.output else _default_output(run, scope)
    except ExpressionError as error:
        return writer.stop(Status.FAILED, Reason.NOT_ACCEPTED, f"Its `output` failed: {error}.")
    waits.alert_if_unheard(run)
    return writer.add(writer.propose(FINISH, jsontext.dumps({"outcome": "done", "output": output})))


def _default_output(run: ClaimedRun, scope: crossing.Scope) -> dict[str, Any]:
    """Return a flow's default output: the outputs of the done nodes that no other node follows."""
    state, output = run.state, {}
    followed = {source for vertex in state.graph for source in vertex.sources}
    for vertex in state.graph:
        if vertex.name not in followed and state.node(vertex.name).status == "done":
            output[vertex.name] = scope[vertex.name]
            if vertex.kind == "for_each":
                del output[vertex.name]["results"]
    return output
