"""One entry under `triggers`: a schedule, a webhook or a poll."""

from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator, model_validator

from runs.config.fields import AgentOrFlow, Seconds, Strict, Text, Zone, cel
from runs.core import expressions

_VARIABLES = {"cron": ("time",), "webhook": ("body", "headers"), "poll": ("item",)}
_ONLY_FOR = {"timezone": "cron", "missed": "cron", "overlap": "cron", "secret": "webhook"}


class PollConfig(Strict):
    tool: Text
    arguments: dict[str, Annotated[Text, cel("cursor")]] = Field(default_factory=dict)
    items: Annotated[Text, cel("result")] = "result"
    cursor: Annotated[Text, cel("result", "cursor")] | None = None
    first_cursor: Any = ""
    # Within the day after which the run that reads for it would count as abandoned.
    every_seconds: Annotated[Seconds, Field(ge=1, le=43_200)] = Decimal(60)


class TriggerConfig(Strict):
    agent: AgentOrFlow
    cron: Text | None = None
    timezone: Zone = "UTC"
    missed: Literal["once", "skip"] = "once"
    overlap: Literal["skip", "allow"] = "skip"
    auth: Literal["standard", "github", "bearer"] | None = None
    secret: Text | None = None
    poll: PollConfig | None = None
    when: Text | None = None
    input: Text | None = None
    dedupe: Text | None = None
    key: Text | None = None
    enabled: bool = True

    @field_validator("cron")
    @classmethod
    def _is_a_schedule(cls, text: str | None) -> str | None:
        try:
            if text is not None:
                next(CronSim(text, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            why = str(error).lower() or "it never comes"
            raise ValueError(f"is not valid cron ({why}); 0 2 * * * is each night at two") from None
        return text

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if [bool(self.cron), bool(self.secret or self.auth), bool(self.poll)].count(True) != 1:
            raise ValueError("needs one of `cron`, `poll`, or `auth` with `secret`")
        for key in sorted(self.model_fields_set & _ONLY_FOR.keys()):
            if _ONLY_FOR[key] != self.kind:
                raise ValueError(f"has `{key}`, which goes only with a {_ONLY_FOR[key]}")
        needed = {"cron": "input", "webhook": "secret", "poll": "dedupe"}[self.kind]
        if not getattr(self, needed):
            raise ValueError(f"is a {self.kind}, so it needs `{needed}`")
        for source in filter(None, (self.when, self.input, self.dedupe, self.key)):
            expressions.check(source, _VARIABLES[self.kind])
        return self

    @property
    def kind(self) -> str:
        return "cron" if self.cron else "poll" if self.poll else "webhook"

    @property
    def input_source(self) -> str:
        return self.input or _VARIABLES[self.kind][0]

    def ticks_after(self, moment: datetime) -> Iterator[datetime]:
        ticks = CronSim(self.cron or "", moment.astimezone(ZoneInfo(self.timezone)))
        # In UTC: to Python, a local time that comes twice is equal to itself.
        return (tick.astimezone(UTC) for tick in ticks)

    def first_due(self, now: datetime) -> datetime | None:
        if not self.enabled or self.kind == "webhook":
            return None
        return next(self.ticks_after(now)) if self.cron else now
