"""One entry under `notifications`."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from runs.config.fields import Seconds, Strict, Text
from runs.config.model import check_address
from runs.config.rule import Names, matches
from runs.core.http_requests import SECRET

Event = Literal["request", "exhausted", "failed", "cancelled", "succeeded"]


class DestinationConfig(Strict):
    url: Text | None = None
    webhook: Text | None = None
    secret: Text | None = None
    events: Annotated[tuple[Event, ...], Field(min_length=1)] = ("request", "exhausted", "failed")
    groups: Names | None = None
    agents: Names | None = None
    group_seconds: Seconds = Decimal(30)
    enabled: bool = True

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.url) == bool(self.webhook) or bool(self.webhook) != bool(self.secret):
            raise ValueError("needs either `url`, or `webhook` with `secret`")
        if self.webhook and not SECRET.match(self.webhook):
            check_address(self.webhook)
        return self

    def wants(self, event: str, agent: str | None, groups: list[str]) -> bool:
        """`groups` are those that must decide a request. They narrow no other event."""
        is_theirs = event != "request" or not self.groups or bool({*self.groups} & {*groups})
        is_its_agent = not (self.agents and agent) or matches(agent or "", self.agents or ())
        return self.enabled and event in self.events and is_theirs and is_its_agent
