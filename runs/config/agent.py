"""One entry under `agents`."""

from collections.abc import Iterable
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import Field, model_validator

from runs.config.fields import Count, JsonSchema, Limits, Seconds, Strict, Text, template
from runs.core.budget import DIMENSIONS, Spend
from runs.core.retries import Backoff

DEFAULT_BUDGET = Spend(
    steps=100, seconds=Decimal(3600), tokens=10_000_000, cost=Decimal(10), effects=25
)


class RetryConfig(Strict):
    attempts: Annotated[Count, Field(ge=1, le=100)] = 8
    first_seconds: Seconds = Decimal(1)
    max_seconds: Seconds = Decimal(60)


class AgentConfig(Strict):
    not_built = ("groups", "output_schema", "checks", "delegates", "link", "skills")

    model: Text
    instructions: Text
    description: Text | None = None
    constraints: tuple[Text, ...] = ()
    title: Annotated[Text, template("input")] | None = None
    input_schema: JsonSchema | None = None
    tools: tuple[Text, ...] = ()
    budget: Limits = Limits()
    ceiling: Limits = Limits()
    retry: RetryConfig = RetryConfig()
    expires_seconds: Annotated[Seconds, Field(gt=0)] = Decimal(14 * 86_400)

    @model_validator(mode="after")
    def _ceiling_is_above_budget(self) -> Self:
        for name in DIMENSIONS:
            if self.full_ceiling[name] < self.full_budget[name]:
                raise ValueError(
                    f"has a `ceiling` for {name} ({self.full_ceiling[name]}) below its `budget` "
                    f"({self.full_budget[name]}); raise the one or lower the other"
                )
        return self

    @property
    def full_budget(self) -> Spend:
        return self.budget.over(DEFAULT_BUDGET)

    @property
    def full_ceiling(self) -> Spend:
        return self.ceiling.over(self.full_budget + self.full_budget)

    @property
    def backoff(self) -> Backoff:
        retry = self.retry
        return Backoff(retry.attempts, float(retry.first_seconds), float(retry.max_seconds))

    def grants(self, tool: str) -> bool:
        return matches(tool, self.tools)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
