"""A flow's shape, which is a stored format, and how far each of its nodes has come."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal

from runs.core.format.budget import ZERO, Dimension, Spend

NodeKind = Literal["tool", "agent", "for_each", "transform", "route", "all", "any", "ask", "wait"]
OnFailure = Literal["fail", "continue", "branch"]
Outcome = Literal["done", "failed", "skipped", "dropped"]
# Where a node's child stands: `parked` while it needs a person, `queued` until it is retried.
Standing = Literal["working", "parked", "queued", "succeeded", "failed", "cancelled"]
OPEN_STANDINGS: tuple[Standing, ...] = ("working", "parked")
FAILED_PORT = "failed"
# The ways out of a `wait` node.
EVENT_PORT, TIMEOUT_PORT = "event", "timeout"


@dataclass(frozen=True, slots=True)
class Edge:
    """A link from an earlier node or from one of its ports, written `source` or `source.port`."""

    source: str
    port: str = ""

    @classmethod
    def parse(cls, text: str) -> "Edge":
        source, _, port = text.partition(".")
        return cls(source, port)

    def __str__(self) -> str:
        return f"{self.source}.{self.port}" if self.port else self.source


@dataclass(frozen=True, slots=True)
class Vertex:
    """A node's fixed place and settings in a flow's graph. `Node` holds its progress."""

    name: str
    kind: NodeKind
    after: tuple[Edge, ...] = ()
    on_failure: OnFailure = "fail"
    concurrency: int = 1
    pilot: int = 0
    # How many items may fail: a number of them, or a percentage.
    tolerated: int = 0
    tolerated_percent: Decimal = ZERO
    # For a `wait` node: whether an event ends it.
    takes_events: bool = False

    @property
    def sources(self) -> list[str]:
        """The names of the nodes that this one comes after, each once."""
        return list(dict.fromkeys(edge.source for edge in self.after))

    def tolerates(self, total: int) -> int:
        """Return how many of `total` items may fail without failing the node."""
        return max(self.tolerated, int(total * self.tolerated_percent / 100))


@dataclass(frozen=True)
class Items:
    """A node's children, as counts: a checkpoint must not grow with a batch."""

    total: int
    most: Spend
    least: Spend
    proposed: int = 0
    # The items to propose again, and the items that got no run, each with the entry that says why.
    redo: tuple[int, ...] = ()
    refused: tuple[tuple[int, int], ...] = ()
    working: int = 0
    parked: int = 0
    queued: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    spent: Spend = field(default_factory=Spend)
    spent_by_succeeded: Spend = field(default_factory=Spend)
    last_child: str = ""
    is_piloted: bool = False
    is_dropped: bool = False
    retry_seq: int = 0

    @property
    def open(self) -> int:
        return self.working + self.parked + self.queued

    @property
    def failures(self) -> int:
        return self.failed + len(self.refused)

    @property
    def ended(self) -> int:
        return self.succeeded + self.failures + self.cancelled

    @property
    def next(self) -> int | None:
        """The number of the next item to propose, counted from 1, or None if none is left."""
        if self.redo:
            return self.redo[0]
        return self.proposed + 1 if self.proposed < self.total else None

    @property
    def not_started(self) -> int:
        return self.total - self.ended - self.open

    def counting(self, standing: Standing, more: int) -> "Items":
        """Return these counts with `more` added to the count of this standing."""
        return replace(self, **{standing: getattr(self, standing) + more})

    def usual(self, name: Dimension) -> Decimal | None:
        """Return what a succeeded item spent on average, or None if none has succeeded."""
        return Decimal(self.spent_by_succeeded[name]) / self.succeeded if self.succeeded else None

    def rest(self, name: Dimension) -> Decimal | None:
        """Estimate what the items that have not ended will still spend, if any has succeeded."""
        if (usual := self.usual(name)) is None:
            return None
        others = self.open + self.failed + self.cancelled
        by_others = max(0, self.spent[name] - self.spent_by_succeeded[name])
        by_open = Decimal(by_others) * self.open / others if others else ZERO
        return usual * self.not_started + max(ZERO, usual * self.open - by_open)


@dataclass(frozen=True)
class Node:
    """How far one node of a flow has come."""

    status: Literal["waiting", "running"] | Outcome = "waiting"
    started_at: int = 0
    ended_at: int = 0
    ended_seq: int = 0
    # The digests of the stored data that crossed into the node, and of the node's output.
    crossed: str | None = None
    output: str | None = None
    port: str = ""
    detail: str = ""
    call: str = ""
    result_seq: int = 0
    # Why a person must confirm the node's call, if the node is tried again.
    again: str = ""
    items: Items | None = None
    until: int = 0

    @property
    def has_ended(self) -> bool:
        return self.status not in ("waiting", "running")


def is_taken(edge: Edge, source: Vertex, node: Node) -> bool:
    """Whether the flow follows this edge, given how its source node has ended."""
    if node.status == "done":
        return edge.port in ("", node.port)
    goes_on = {"continue": "", "branch": FAILED_PORT}.get(source.on_failure)
    return node.status == "failed" and edge.port == goes_on
