"""The schema of an agent's definition, under `agents`, and of a skill's, under `skills`."""

import re
from decimal import Decimal
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from approvals.actors import Actor, Permission, group_keys
from runs.config.fields import (
    EXPIRES_SECONDS,
    Count,
    Expiry,
    JsonSchema,
    Limits,
    Names,
    RetentionDays,
    Seconds,
    Strict,
    Text,
    cel,
    template,
)
from runs.config.rule import matches
from runs.core.cel.expressions import variables
from runs.core.conversation import builtin_tools
from runs.core.decide.loop_guard import Patience
from runs.core.format.budget import DIMENSIONS, Spend
from runs.core.values.retries import Backoff

DEFAULT_BUDGET = Spend(
    steps=100, seconds=Decimal(3600), tokens=10_000_000, cost=Decimal(10), effects=25
)
# Stands in for an agent when a tool or a model is tried. No real agent can have this name.
PROBE = "(try)"
# A model's test has it load this skill, which no agent has, and answer with the code in it.
PROBE_SKILL, PROBE_CODE = "connection-test", "heron-7291"


EndpointName = Literal["agui", "mcp", "gateway"]
ENDPOINTS: tuple[EndpointName, ...] = get_args(EndpointName)


def _an_origin(text: str) -> str:
    if not re.fullmatch(r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?", text):
        raise ValueError("must look like https://app.example.com, in lower case and with no path")
    return text


Origin = Annotated[str, AfterValidator(_an_origin)]


def check_ceiling(budget: Spend, ceiling: Spend) -> None:
    """Raise `ValueError` if the ceiling is below the budget in any dimension."""
    for name in DIMENSIONS:
        if ceiling[name] < budget[name]:
            raise ValueError(
                f"has a `ceiling` for {name} ({ceiling[name]}) below its `budget` "
                f"({budget[name]}); raise the one or lower the other"
            )


class RetryConfig(Strict):
    attempts: Annotated[Count, Field(ge=1, le=100)] = 8
    first_seconds: Seconds = Decimal(1)
    max_seconds: Seconds = Decimal(60)


class LoopsConfig(Strict):
    warn_after: Annotated[Count, Field(ge=2)] = 3
    stop_after: Annotated[Count, Field(ge=3)] = 5

    @model_validator(mode="after")
    def _warns_first(self) -> Self:
        if self.stop_after <= self.warn_after:
            raise ValueError("needs a `stop_after` that is larger than its `warn_after`")
        return self


class ResultsConfig(Strict):
    max_bytes: Annotated[Count, Field(ge=300)] = 20_000
    max_turn_bytes: Annotated[Count, Field(ge=300)] = 60_000


class SkillConfig(Strict):
    description: Annotated[Text, Field(max_length=500)]
    instructions: Annotated[Text, Field(max_length=50_000)]


_BEFORE_LOOKUP = cel("input", "output", "receipts")


class JudgeConfig(Strict):
    model: Text
    rubric: Annotated[Text, Field(max_length=20_000)]


class CheckConfig(Strict):
    name: Annotated[Text, Field(max_length=200)]
    when: Annotated[Text, _BEFORE_LOOKUP] | None = None
    tool: Text | None = None
    arguments: dict[str, Annotated[Text, _BEFORE_LOOKUP]] = Field(default_factory=dict)
    expect: Annotated[Text, cel("input", "output", "receipts", "result")] | None = None
    judge: JudgeConfig | None = None

    @model_validator(mode="after")
    def _has_a_tool_if_it_needs_one(self) -> Self:
        if bool(self.expect) == bool(self.judge):
            raise ValueError("needs either `expect` or `judge`, and not both")
        if self.judge and (self.tool or self.arguments):
            raise ValueError("has a `judge`, which reads no tool; remove `tool` and `arguments`")
        if not self.tool and (self.arguments or "result" in variables(self.expect or "true")):
            raise ValueError("has `arguments` or uses `result`, so it needs a `tool`")
        return self

    @property
    def expressions(self) -> list[str]:
        """All the CEL expressions of this check."""
        return [source for source in (self.when, self.expect, *self.arguments.values()) if source]


class AgentConfig(Strict):
    model: Text
    fallback: Annotated[tuple[Text, ...], Field(max_length=10)] = ()
    instructions: Text
    description: Text | None = None
    constraints: tuple[Text, ...] = ()
    title: Annotated[Text, template("input")] | None = None
    link: Annotated[Text, template("input")] | None = None
    groups: Names | None = None
    demo: bool = False
    input_schema: JsonSchema | None = None
    output_schema: JsonSchema | None = None
    checks: tuple[CheckConfig, ...] = ()
    check_attempts: Annotated[Count, Field(ge=1)] = 3
    tools: tuple[Text, ...] = ()
    load_tools: Literal["auto", "all", "on_demand"] = "auto"
    always_load: tuple[Text, ...] = ()
    skills: tuple[Text, ...] = ()
    delegates: tuple[Text, ...] = ()
    max_depth: Annotated[Count, Field(ge=1, le=10)] = 3
    max_children: Annotated[Count, Field(ge=1, le=100)] = 10
    budget: Limits = Limits()
    ceiling: Limits = Limits()
    retry: RetryConfig = RetryConfig()
    loops: LoopsConfig = LoopsConfig()
    results: ResultsConfig = ResultsConfig()
    compact_after_tokens: Annotated[Count, Field(ge=500)] | None = None
    concurrency: Annotated[Count, Field(ge=1)] = 100
    max_queued: Annotated[Count, Field(ge=1)] = 10_000
    expires_seconds: Expiry = EXPIRES_SECONDS
    doors: tuple[EndpointName, ...] = ENDPOINTS
    origins: tuple[Origin, ...] = ()
    hold_seconds: Annotated[Seconds, Field(le=3600)] = Decimal(30)
    pending_is_error: bool = True
    withdraw_after_seconds: Annotated[Seconds, Field(ge=1, le=86_400)] | None = None
    retention_days: RetentionDays | None = None

    @model_validator(mode="after")
    def _ceiling_is_above_budget(self) -> Self:
        check_ceiling(self.full_budget, self.full_ceiling)
        return self

    @property
    def models(self) -> tuple[str, ...]:
        """The names of its model and of those that stand in for it, in order."""
        return self.model, *self.fallback

    @property
    def full_budget(self) -> Spend:
        """The budget, with the default for each dimension that is not set."""
        return self.budget.over(DEFAULT_BUDGET)

    @property
    def full_ceiling(self) -> Spend:
        """The ceiling, with twice the budget for each dimension that is not set."""
        return self.ceiling.over(self.full_budget + self.full_budget)

    @property
    def backoff(self) -> Backoff:
        retry = self.retry
        return Backoff(retry.attempts, float(retry.first_seconds), float(retry.max_seconds))

    @property
    def patience(self) -> Patience:
        """How many repeats and failed checks the loop guard tolerates."""
        return Patience(self.loops.warn_after, self.loops.stop_after, self.check_attempts)

    def admits(self, actor: Actor) -> bool:
        """Whether the agent is open to this actor: it has no groups, or they are in one.

        An actor who may configure is always admitted.
        """
        is_member = not self.groups or actor.is_in_any(self.groups)
        return is_member or actor.may(Permission.CONFIGURE)

    def is_as_private_as(self, other: "AgentConfig") -> bool:
        """Whether everyone who may see this agent's runs may also see the other's."""
        return not other.groups or bool(
            self.groups and group_keys(self.groups) <= group_keys(other.groups)
        )

    def has_memory(self, name: str) -> bool:
        """Whether the agent has any tool of this memory."""
        return any(self.grants(f"{name}__{tool}") for tool in ("search", "remember", "forget"))

    def grants(self, tool: str) -> bool:
        """Whether the agent may call this tool. Most built-in tools need not be listed."""
        if tool == builtin_tools.DELEGATE:
            return bool(self.delegates)
        if tool == builtin_tools.LOAD_SKILL:
            return bool(self.skills)
        if tool in builtin_tools.DEFINITIONS:
            return tool != builtin_tools.SLEEP or tool in self.tools
        return matches(tool, self.tools)
