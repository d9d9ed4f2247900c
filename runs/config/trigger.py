"""The schema of one definition under `triggers`: a schedule, a webhook, a poll or a mailbox."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from runs.config.fields import AgentOrFlow, Seconds, Strict, Text, Zone, cel, check_expression

_VARIABLES = {
    "cron": ("time",),
    "webhook": ("body", "headers"),
    "poll": ("item",),
    "mailbox": ("item",),
}
_ONLY_FOR = {"timezone": "cron", "missed": "cron", "overlap": "cron"} | dict.fromkeys(
    ("secret", "previous_secret", "when_busy"), "webhook"
)
_ONLY_WITH_AUTH = {"header": ("hmac", "bearer")} | dict.fromkeys(
    ("algorithm", "prefix", "timestamp_header", "signs"), ("hmac",)
)
# These senders repeat a refused event for hours or days. Slack gives up after five minutes.
_SENDERS_THAT_RETRY = ("standard", "stripe", "shopify", "bearer")

Auth = Literal["standard", "github", "stripe", "slack", "shopify", "hmac", "bearer", "basic"]


class PollConfig(Strict):
    tool: Text
    arguments: dict[str, Annotated[Text, cel("cursor")]] = Field(default_factory=dict)
    items: Annotated[Text, cel("result")] = "result"
    cursor: Annotated[Text, cel("result", "cursor")] | None = None
    first_cursor: Any = ""
    # At most half a day: after a day of silence, the run that polls would count as abandoned.
    every_seconds: Annotated[Seconds, Field(ge=1, le=43_200)] = Decimal(60)


class TriggerConfig(Strict):
    model_config = ConfigDict(serialize_by_alias=True)

    agent: AgentOrFlow
    cron: Text | None = None
    timezone: Zone = "UTC"
    missed: Literal["once", "skip"] = "once"
    overlap: Literal["skip", "allow"] = "skip"
    auth: Auth | None = None
    secret: Text | None = None
    previous_secret: Text | None = None
    header: Text | None = None
    algorithm: Literal["sha256", "sha1", "sha384", "sha512"] = "sha256"
    prefix: Text | None = None
    timestamp_header: Text | None = None
    signs: Text = "{body}"
    when_busy: Literal["hold", "refuse"] | None = None
    poll: PollConfig | None = None
    mailbox: Text | None = None
    when: Text | None = None
    input: Text | None = None
    dedupe: Text | None = None
    key: Text | None = None
    continue_: bool | None = Field(default=None, alias="continue")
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

    @field_validator("header", "timestamp_header")
    @classmethod
    def _is_a_headers_name(cls, name: str | None) -> str | None:
        # Web servers drop a header that has an underscore.
        if name is not None and not re.fullmatch(r"[A-Za-z0-9-]+", name):
            raise ValueError("must be a header's name of letters, digits and -, as in X-Signature")
        return name

    @model_validator(mode="after")
    def _is_of_one_kind(self, info: ValidationInfo) -> Self:
        if sum(map(bool, (self.cron, self.secret or self.auth, self.poll, self.mailbox))) != 1:
            raise ValueError("needs one of `cron`, `poll`, `mailbox`, or `auth` with `secret`")
        if self.continue_ and not (self.key or self.cron or self.mailbox):
            raise ValueError("has `continue`, so it needs a `key` to say which events go together")
        for key in sorted(self.model_fields_set & _ONLY_FOR.keys()):
            if _ONLY_FOR[key] != self.kind:
                raise ValueError(f"has `{key}`, which goes only with a {_ONLY_FOR[key]}")
        needed = {"cron": "input", "webhook": "secret", "poll": "dedupe"}.get(self.kind)
        if needed and not getattr(self, needed):
            raise ValueError(f"is a {self.kind}, so it needs `{needed}`")
        for source in filter(None, (self.when, self.input, self.dedupe, self.key)):
            check_expression(source, _VARIABLES[self.kind], info)
        return self

    @model_validator(mode="after")
    def _can_verify_a_signature(self) -> Self:
        for key, ways in _ONLY_WITH_AUTH.items():
            if getattr(self, key) != type(self).model_fields[key].default and self.auth not in ways:
                raise ValueError(f"has `{key}`, which goes only with `auth: {' or '.join(ways)}`")
        if self.auth == "hmac" and not self.header:
            raise ValueError("is signed with an HMAC, so it needs the `header` that holds it")
        names = re.findall(r"\{(\w*)\}", self.signs)
        if sorted(names) != ["body", *["timestamp"] * bool(self.timestamp_header)]:
            raise ValueError(
                "has `signs`, which must hold {body} once, and {timestamp} once if there is a "
                '`timestamp_header`, as in "{timestamp}.{body}"'
            )
        return self

    @property
    def sender(self) -> Auth:
        """The way in which a webhook's sender proves who it is."""
        return self.auth or "standard"

    @property
    def secrets(self) -> list[str]:
        """The webhook's secret and its previous one, as far as they are set."""
        return [each for each in (self.secret, self.previous_secret) if each]

    @property
    def holds_when_busy(self) -> bool:
        """Whether an event that cannot start a run yet is kept, instead of being refused.

        By default it is kept only if its sender would not send it again.
        """
        if self.when_busy:
            return self.when_busy == "hold"
        return bool(self.mailbox) or self.sender not in _SENDERS_THAT_RETRY

    @property
    def continues(self) -> bool:
        """Whether an event that belongs to an ended run goes on with that run's conversation."""
        return bool(self.mailbox) if self.continue_ is None else self.continue_

    @property
    def kind(self) -> str:
        return next((key for key in ("cron", "poll", "mailbox") if getattr(self, key)), "webhook")

    @property
    def input_source(self) -> str:
        """The CEL expression that makes a run's task from an event."""
        return self.input or _VARIABLES[self.kind][0]

    def ticks_after(self, moment: datetime) -> Iterator[datetime]:
        """Yield the times of the schedule that come after this moment, in UTC."""
        ticks = CronSim(self.cron or "", moment.astimezone(ZoneInfo(self.timezone)))
        # Python takes the two occurrences of a repeated local time for equal, so UTC is used.
        return (tick.astimezone(UTC) for tick in ticks)

    def first_due(self, now: datetime) -> datetime | None:
        """Return when the trigger should first act, or None if it does not act by the clock."""
        if not (self.enabled and (self.cron or self.poll)):
            return None
        return next(self.ticks_after(now)) if self.cron else now
