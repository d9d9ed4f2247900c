"""The picture of a flow: its design alone, or with the progress of one run."""

from dataclasses import dataclass
from decimal import Decimal

from django.urls import reverse

from console.pages.flows import layout
from console.templatetags.display import duration
from runs.config.flow import FlowConfig, NodeConfig
from runs.core.cel import expressions
from runs.core.decide import flow_moves
from runs.core.format.budget import dollars
from runs.core.format.flow_graph import Vertex
from runs.core.format.status import ENDED, Status
from runs.core.state.call_state import Phase
from runs.core.state.run_state import State
from runs.core.values.sentences import shorten

# Wider than this, a picture scrolls instead of shrinking.
_WIDEST_TO_SHRINK = 1450
_ENDINGS = {
    "done": ("Done", "good"),
    "failed": ("Failed", "bad"),
    "skipped": ("Skipped", "quiet"),
    "dropped": ("Not needed", "quiet"),
}


@dataclass(frozen=True)
class Box:
    """A node in the picture."""

    name: str
    what: str
    x: float
    y: float
    url: str = ""
    word: str = ""
    tone: str = "designed"
    figures: str = ""


@dataclass(frozen=True)
class Line:
    """An edge in the picture. `crosses` says what its target reads from its source."""

    source: str
    target: str
    path: str
    label: str
    end: layout.Point
    crosses: str
    url: str = ""
    is_taken: bool = False


@dataclass(frozen=True)
class Picture:
    width: int
    height: int
    boxes: list[Box]
    lines: list[Line]

    @property
    def fits(self) -> bool:
        """Whether the picture is narrow enough to be shrunk to the page instead of scrolling."""
        return self.width <= _WIDEST_TO_SHRINK


def of_design(flow: FlowConfig) -> Picture:
    """Return the picture of a flow's definition, with no progress and no links."""
    placed = layout.layout_of(graph := flow.graph)
    boxes = [Box(v.name, what_is(flow.nodes[v.name]), *placed.corners[v.name]) for v in graph]
    lines = [_line(flow, placed, source, v) for v in graph for source in v.sources]
    return Picture(placed.width, placed.height, boxes, lines)


def of_run(run_id: object, flow: FlowConfig, state: State, hidden: list[str]) -> Picture:
    """Return the picture of a flow's run. It links to no run of an agent in `hidden`."""
    placed, boxes, lines = layout.layout_of(state.graph), [], []
    for vertex in state.graph:
        name, node = vertex.name, state.node(vertex.name)
        url = own_page = reverse("run_node", args=[run_id, name])
        if vertex.kind == "agent" and node.items and flow.nodes[name].child not in hidden:
            url = reverse("run", args=[node.items.last_child]) if node.items.last_child else url
        about = (url, *standing_of(state, vertex), figures_of(state, name))
        boxes.append(Box(name, what_is(flow.nodes[name]), *placed.corners[name], *about))
        lines += [
            _line(flow, placed, source, vertex, f"{own_page}#from-{source}", is_taken=is_taken)
            for source in vertex.sources
            for is_taken in [source in crossed_into(state, vertex)]
        ]
    return Picture(placed.width, placed.height, boxes, lines)


def crossed_into(state: State, vertex: Vertex) -> list[str]:
    """Return the sources whose edges led into a node. An `any` join takes only the first."""
    if not state.node(vertex.name).started_at:
        return []
    return flow_moves.arrived(state, vertex)[: 1 if vertex.kind == "any" else None]


def what_is(node: NodeConfig) -> str:
    """Return a short caption for a node, such as "Tool get_order"."""
    return {
        "tool": f"Tool {node.tool}",
        "agent": f"{'Agent' if node.agent else 'Flow'} {node.child}",
        "for_each": f"Each: {node.child}",
        "transform": "Transform",
        "route": "Router",
        "all": "Join all",
        "any": "Join any",
        "ask": "A form" if node.form else "A person",
        "wait": "Wait for an event" if node.ports else "Wait",
    }[node.kind]


def standing_of(state: State, vertex: Vertex) -> tuple[str, str]:
    """Return the word for a node's progress, and the tone that colours it."""
    node, calls = state.node(vertex.name), flow_moves.calls_of(state, vertex)
    if node.status == "done" and node.items and node.items.failures:
        return f"Done, {node.items.failures:,} failed", "exhausted"
    if node.has_ended:
        return _ENDINGS[node.status]
    if node.status == "waiting":
        return "Not started", "designed"
    if any(call.phase is Phase.ASKING for call in calls) and state.status is not Status.CANCELLED:
        return "Needs a person", "attention"
    if state.status in ENDED or state.pause:
        return "Paused" if state.pause else "Stopped", "quiet"
    if node.items and node.items.parked and not node.items.working:
        return "Needs a person", "attention"
    is_moving = (
        node.items.working if node.items else state.status in (Status.RUNNING, Status.QUEUED)
    )
    return ("Working", "running") if is_moving else ("Waiting", "waiting")


def figures_of(state: State, name: str) -> str:
    """Return a node's line of numbers: its ended items or its duration, and its cost."""
    node, parts = state.node(name), []
    if node.items and state.vertex(name).kind == "for_each":
        parts.append(f"{node.items.ended:,}/{node.items.total:,}")
    elif node.started_at and node.ended_at:
        parts.append(duration(max(1, node.ended_at - node.started_at)))
    if node.items and (node.items.spent.cost > Decimal(0) or node.has_ended):
        parts.append(dollars(node.items.spent.cost))
    return " · ".join(parts)


def readers_of(node: NodeConfig, source: str) -> dict[tuple[str | int, ...], str]:
    """Return the node's expressions that read `source`, by their path in its definition."""
    found = node.expressions.items()
    return {place: text for place, text in found if source in expressions.variables(text)}


def _line(
    flow: FlowConfig,
    placed: layout.Layout,
    source: str,
    target: Vertex,
    url: str = "",
    *,
    is_taken: bool = False,
) -> Line:
    node, points = flow.nodes[target.name], placed.routes[source, target.name]
    ports = ", ".join(edge.port for edge in target.after if edge.source == source and edge.port)
    crosses = ", ".join(readers_of(node, source).values()) or ("all" if node.join else "nothing")
    path, label = layout.curve(points), shorten(ports, 16)
    return Line(source, target.name, path, label, points[-1], shorten(crosses), url, is_taken)
