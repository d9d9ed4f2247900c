"""The schema of a rule's definition, under `rules`, and of a pool's, under `pools`."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import field_validator, model_validator

from approvals.quorum import Requirement
from runs.config.fields import (
    Amount,
    Approvals,
    Count,
    Expiry,
    Money,
    Names,
    Seconds,
    Strict,
    Text,
    Zone,
    cel,
)
from runs.core.conversation.builtin_tools import DEFINITIONS
from runs.core.tools.rules import VARIABLES, Then


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether the name matches any of these shell-style patterns, such as `shop__*`."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Scoped(Strict):
    agents: Names | None = None
    tools: Names | None = None
    enabled: bool = True

    def covers_agent(self, agent: str) -> bool:
        return self.enabled and (self.agents is None or matches(agent, self.agents))

    def covers(self, agent: str, tool: str) -> bool:
        """Whether this rule or pool applies to this agent's calls of this tool.

        A built-in tool must be named, or denying `*` would keep a run from ever finishing.
        """
        if tool in DEFINITIONS:
            return self.covers_agent(agent) and tool in (self.tools or ())
        return self.covers_agent(agent) and (self.tools is None or matches(tool, self.tools))


class Escalation(Strict):
    after_seconds: Seconds
    group: Text


class RuleConfig(Scoped):
    when: Annotated[Text, cel(*VARIABLES)] | None = None
    then: Then
    description: Text | None = None
    until: str | None = None

    approvals: Approvals = 1
    group: Text | None = None
    four_eyes: bool = False
    console_only: bool = False
    expires_seconds: Expiry | None = None
    escalate: Escalation | None = None

    @field_validator("until")
    @classmethod
    def _is_a_time(cls, text: str | None) -> str | None:
        try:
            if text is not None:
                _end_of(text)
        except (ValueError, OverflowError):
            raise ValueError("must be a date, as in 2027-06-30, or a time with its zone") from None
        return text

    @model_validator(mode="after")
    def _asks_if_it_says_whom(self) -> Self:
        for key in (
            "approvals",
            "group",
            "four_eyes",
            "console_only",
            "expires_seconds",
            "escalate",
        ):
            if self.then != "ask" and getattr(self, key) != RuleConfig.model_fields[key].default:
                raise ValueError(f"has `{key}`, which goes only with `then: ask`")
        if self.escalate and not self.group:
            raise ValueError("has `escalate` but no `group`, so everyone may vote already")
        return self

    def has_lapsed(self, now: datetime) -> bool:
        return self.until is not None and now >= _end_of(self.until)

    def requirement(self, name: str, since: str) -> Requirement:
        """Return who must vote when this rule asks. The time to escalate runs from `since`."""
        after, to = (
            (float(self.escalate.after_seconds), self.escalate.group)
            if self.escalate
            else (None, None)
        )
        return Requirement(name, self.approvals, self.group, self.four_eyes, after, to, since)


def _end_of(until: str) -> datetime:
    """Return the moment at which an `until` lapses. A date lasts through that day, in UTC."""
    moment = datetime.fromisoformat(until)
    if len(until) == len("2027-06-30"):
        return moment.replace(tzinfo=UTC) + timedelta(days=1)
    if moment.tzinfo is None:
        raise ValueError
    return moment


class PoolConfig(Scoped):
    period: Literal["hour", "day", "month"]
    timezone: Zone = "UTC"
    cost: Money | None = None
    count: Count | None = None
    sum: Annotated[Text, cel("args", "input")] | None = None
    limit: Amount | None = None
    per: Annotated[Text, cel("args", "input")] | None = None

    @model_validator(mode="after")
    def _measures_one_thing(self) -> Self:
        if [self.cost, self.count, self.sum].count(None) != 2:
            raise ValueError("needs exactly one of `cost`, `count` and `sum`")
        if (self.sum is None) != (self.limit is None):
            raise ValueError("needs `sum` and `limit` together, or neither")
        if self.cost is not None and (self.tools or self.per):
            raise ValueError("limits the cost of models, so it cannot have `tools` or `per`")
        if self.cost is None and not self.tools:
            raise ValueError("needs `tools`: the calls that it counts")
        return self

    @property
    def ceiling(self) -> Decimal:
        """The most that may be used in one period, in whatever the pool measures."""
        return Decimal(next(x for x in (self.cost, self.count, self.limit) if x is not None))

    def period_at(self, moment: datetime) -> tuple[datetime, datetime]:
        """Return the start and the end, in UTC, of the period that contains this moment."""
        local = moment.astimezone(ZoneInfo(self.timezone))
        start = local.replace(minute=0, second=0, microsecond=0)
        if self.period == "hour":
            # In UTC, because the local clock repeats an hour each autumn.
            return start.astimezone(UTC), start.astimezone(UTC) + timedelta(hours=1)
        start = start.replace(hour=0, fold=0)
        end = start + timedelta(days=1)
        if self.period == "month":
            start = start.replace(day=1)
            end = (start + timedelta(days=32)).replace(day=1)
        return start.astimezone(UTC), end.astimezone(UTC)

    def period_key(self, moment: datetime) -> str:
        """Return the key under which the pool's use is counted at this moment."""
        measure = "cost" if self.cost is not None else "sum" if self.sum else "count"
        return f"{measure} {self.period} {self.period_at(moment)[0]:%Y-%m-%dT%H:%MZ}"
