"""The schema of a flow and its nodes: one definition under `flows`."""

import re
from decimal import Decimal
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from approvals.quorum import Requirement
from runs.config.agent import DEFAULT_BUDGET, AgentConfig, CheckConfig, RetryConfig, check_ceiling
from runs.config.fields import (
    EXPIRES_SECONDS,
    Approvals,
    Count,
    Expiry,
    JsonSchema,
    Limits,
    Names,
    RetentionDays,
    Strict,
    Text,
    template,
)
from runs.core.format.budget import DIMENSIONS
from runs.core.format.flow_graph import (
    EVENT_PORT,
    FAILED_PORT,
    TIMEOUT_PORT,
    Edge,
    NodeKind,
    OnFailure,
    Vertex,
)

MOST_NODES = 100
LONGEST_WAIT_SECONDS = 366 * 86_400
_IDENTIFIER = r"[A-Za-z][A-Za-z0-9_]{0,39}"
# CEL's own words, and the variables of a flow.
_RESERVED = re.compile(
    "as|break|const|continue|else|false|for|function|if|import|in|let|loop|package|namespace|null"
    "|return|true|var|void|while|bool|bytes|double|int|list|map|string|type|uint|input|item|files"
)
_KINDS = ("for_each", "tool", "agent", "flow", "transform", "route", "join", "ask", "wait")
_FOR_A_CHILD = ("agent", "flow", "arguments", "task", "files", "input_schema", "budget")
_FOR_PEOPLE = ("approvals", "group", "four_eyes", "expires_seconds")
_KEYS = {
    "for_each": (*_FOR_A_CHILD, *_FOR_PEOPLE, "concurrency", "tolerate", "pilot"),
    "tool": ("arguments", "input_schema"),
    "agent": _FOR_A_CHILD,
    "flow": _FOR_A_CHILD,
    "transform": ("input_schema",),
    "route": ("arguments", "input_schema"),
    "join": ("input_schema",),
    "ask": ("arguments", "input_schema", "form", *_FOR_PEOPLE),
    "wait": (),
}


def _an_identifier(name: str) -> str:
    if not re.fullmatch(_IDENTIFIER, name):
        raise ValueError(
            "is not a usable name; use up to 40 letters, digits or `_`, a letter first"
        )
    return name


def _a_node_name(name: str) -> str:
    if _RESERVED.fullmatch(_an_identifier(name)):
        raise ValueError("has a meaning in expressions already; choose another name")
    return name


class Way(Strict):
    name: Annotated[str, AfterValidator(_an_identifier)]
    when: Text | None = None


class Wait(Strict):
    seconds: Annotated[Expiry, Field(le=LONGEST_WAIT_SECONDS)] | None = None
    until: Text | None = None
    events: bool = True

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if bool(self.seconds) == bool(self.until):
            raise ValueError("needs either `seconds` or `until`, so that the flow ends")
        return self


class NodeConfig(Strict):
    description: Text | None = None
    after: tuple[Text, ...] = ()
    for_each: Text | None = None
    tool: Text | None = None
    agent: Text | None = None
    flow: Text | None = None
    transform: Text | None = None
    route: Annotated[tuple[Way, ...], Field(max_length=20)] | None = None
    join: Literal["all", "any"] | None = None
    ask: Annotated[Text, template("args")] | None = None
    wait: Wait | None = None
    arguments: dict[str, Text] = Field(default_factory=dict)
    task: Text | None = None
    files: Text | None = None
    input_schema: JsonSchema | None = None
    form: JsonSchema | None = None
    approvals: Approvals = 1
    group: Text | None = None
    four_eyes: bool = False
    expires_seconds: Expiry | None = None
    budget: Limits = Limits()
    concurrency: Annotated[Count, Field(ge=1, le=200)] = 10
    tolerate: Any = 0
    pilot: Count = 0
    on_failure: OnFailure = "fail"

    @field_validator("after", mode="before")
    @classmethod
    def _may_be_one(cls, after: object) -> object:
        return [after] if isinstance(after, str) else after

    @field_validator("tolerate")
    @classmethod
    def _is_a_count_or_a_share(cls, value: object) -> object:
        is_share = isinstance(value, str) and re.fullmatch(r"(100|\d{1,2}(\.\d{1,3})?) ?%", value)
        if not (is_share or (type(value) is int and 0 <= value < 10**9)):
            raise ValueError("must be a number of items, as in 5, or a share of them, as in 2%")
        return value

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        given = [key for key in _KINDS if getattr(self, key)]
        if not given:
            raise ValueError(f"needs one of {', '.join(f'`{key}`' for key in _KINDS)}")
        if self.for_each and not self.child:
            raise ValueError("has `for_each`, so it needs an `agent` or a `flow` for each item")
        allowed = {"description", "after", "on_failure", given[0], *_KEYS[given[0]]}
        for key in sorted(self.model_fields_set - allowed):
            raise ValueError(f"has `{key}`, which does not go with `{given[0]}`")
        for one, other in (("agent", "flow"), ("task", "arguments")):
            if getattr(self, one) and getattr(self, other):
                raise ValueError(f"has both `{one}` and `{other}`; keep one")
        if self.agent and not (self.task or self.arguments or self.for_each):
            raise ValueError("needs a `task` or `arguments`: an agent knows nothing else")
        if self.join and len({edge.source for edge in self.edges}) < 2:
            raise ValueError("is a join, so it needs two or more nodes in `after`")
        if self.form is not None and not self.form.get("properties"):
            raise ValueError("has a `form` without `properties`, so there is nothing to fill in")
        if len(set(self.ports)) < len(self.ports) or FAILED_PORT in self.ports:
            raise ValueError(f"needs a different name for each way, and none may be {FAILED_PORT}")
        for way in (each for each in (self.route or ())[:-1] if not each.when):
            raise ValueError(f"never gets past the way `{way.name}`, which has no `when`")
        return self

    @property
    def kind(self) -> NodeKind:
        kinds: dict[NodeKind, object] = {
            "for_each": self.for_each,
            "agent": self.child,
            "tool": self.tool,
            "transform": self.transform,
            "route": self.route,
            "ask": self.ask,
            "wait": self.wait,
        }
        return self.join or next(kind for kind, value in kinds.items() if value)

    @property
    def child(self) -> str:
        """The agent or flow that this node starts, or "" if it starts none."""
        return self.agent or self.flow or ""

    @property
    def edges(self) -> tuple[Edge, ...]:
        return tuple(map(Edge.parse, dict.fromkeys(self.after)))

    @property
    def ports(self) -> list[str]:
        """The names of the ways out of a `route` or a `wait` node."""
        if self.wait:
            return [EVENT_PORT, TIMEOUT_PORT] if self.wait.events else []
        return [way.name for way in self.route or ()]

    @property
    def expressions(self) -> dict[tuple[str | int, ...], str]:
        """The node's CEL expressions, each by its path within the node."""
        found: dict[tuple[str | int, ...], str | None] = {
            (key,): getattr(self, key) for key in ("for_each", "transform", "task", "files")
        }
        found |= {("arguments", name): source for name, source in self.arguments.items()}
        found |= {("route", at, "when"): way.when for at, way in enumerate(self.route or ())}
        found["wait", "until"] = self.wait.until if self.wait else None
        return {place: source for place, source in found.items() if source}

    def requirement(self, name: str) -> Requirement:
        """Return who must vote on this node's question, as a requirement with this name."""
        return Requirement(name, self.approvals, self.group, self.four_eyes)

    def vertex(self, name: str) -> Vertex:
        """Return the node as a run's journal records it in the flow's graph."""
        is_share = isinstance(self.tolerate, str)
        return Vertex(
            name,
            self.kind,
            self.edges,
            self.on_failure,
            concurrency=self.concurrency if self.for_each else 1,
            pilot=self.pilot,
            tolerated=0 if is_share else self.tolerate,
            tolerated_percent=Decimal(self.tolerate.rstrip(" %") if is_share else 0),
            takes_events=bool(self.wait and self.wait.events),
        )


class FlowConfig(Strict):
    description: Text | None = None
    title: Annotated[Text, template("input")] | None = None
    link: Annotated[Text, template("input")] | None = None
    groups: Names | None = None
    demo: bool = False
    constraints: tuple[Text, ...] = ()
    input_schema: JsonSchema | None = None
    nodes: Annotated[
        dict[Annotated[str, AfterValidator(_a_node_name)], NodeConfig],
        Field(min_length=1, max_length=MOST_NODES),
    ]
    output: Text | None = None
    output_schema: JsonSchema | None = None
    checks: tuple[CheckConfig, ...] = ()
    budget: Limits = Limits()
    ceiling: Limits = Limits()
    max_depth: Annotated[Count, Field(ge=1, le=10)] = 4
    retry: RetryConfig = RetryConfig()
    max_queued: Annotated[Count, Field(ge=1)] = 10_000
    expires_seconds: Expiry = EXPIRES_SECONDS
    retention_days: RetentionDays | None = None

    @model_validator(mode="after")
    def _budgets_fit(self) -> Self:
        budget = self.budget.over(DEFAULT_BUDGET)
        check_ceiling(budget, self.ceiling.over(budget + budget))
        for name, node in self.nodes.items():
            for dimension in (d for d in DIMENSIONS if node.budget.over(budget)[d] > budget[d]):
                raise ValueError(
                    f"gives the node {name} more {dimension} than its own `budget` has "
                    f"({budget[dimension]}); raise the one or lower the other"
                )
        return self

    @cached_property
    def as_agent(self) -> AgentConfig:
        """The flow as an agent without a model, which is how endpoints, budgets and lists see it.

        It is granted the tools, agents and flows that its nodes name.
        """
        shared = {key: value for key, value in self if key in AgentConfig.model_fields}
        nodes = self.nodes.values()
        return AgentConfig.model_construct(
            model="",
            instructions="",
            tools=tuple(node.tool for node in nodes if node.tool),
            delegates=tuple(node.child for node in nodes if node.child),
            doors=(),
            **shared,
        )

    @property
    def takes_a_list(self) -> bool:
        """Whether the flow's task is a list of items."""
        if self.input_schema:
            return self.input_schema.get("type") == "array"
        return any(node.for_each == "input" for node in self.nodes.values())

    @property
    def graph(self) -> tuple[Vertex, ...]:
        """The nodes, ordered so that each comes after those it follows. Raises `CycleError`."""
        sources = {name: [edge.source for edge in node.edges] for name, node in self.nodes.items()}
        order = TopologicalSorter(sources).static_order()
        return tuple(self.nodes[name].vertex(name) for name in order)
