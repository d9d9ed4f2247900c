"""The schema of a destination for notifications: one definition under `notifications`."""

from collections.abc import Collection
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from approvals.actors import group_keys
from runs.config.fields import Names, Seconds, Strict, Text, check_address
from runs.config.rule import matches
from runs.core.tools.http_requests import SECRET

Event = Literal["request", "exhausted", "failed", "cancelled", "succeeded"]


class SlackConfig(Strict):
    bot_token: Text
    app_token: Text
    channel: Text
    # For GovSlack.
    api_url: Text = "https://slack.com/api/"

    @model_validator(mode="after")
    def _has_each_token_in_its_place(self) -> Self:
        check_address(self.api_url)
        if self.bot_token.startswith("xapp-") or self.app_token.startswith("xox"):
            raise ValueError("needs the token with xoxb- as `bot_token`, and xapp- as `app_token`")
        return self


class DestinationConfig(Strict):
    url: Text | None = None
    webhook: Text | None = None
    secret: Text | None = None
    slack: SlackConfig | None = None
    events: Annotated[tuple[Event, ...], Field(min_length=1)] = ("request", "exhausted", "failed")
    groups: Names | None = None
    agents: Names | None = None
    group_seconds: Seconds = Decimal(30)
    enabled: bool = True

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        ways = sum(map(bool, (self.url, self.webhook, self.slack)))
        if ways != 1 or bool(self.webhook) != bool(self.secret):
            raise ValueError("needs either `url`, `slack`, or `webhook` with `secret`")
        if self.webhook and not SECRET.match(self.webhook):
            check_address(self.webhook)
        return self

    def wants(
        self, event: str, agent: str | None, groups: list[str], audience: Collection[str]
    ) -> bool:
        """Whether this destination is to be told of an event.

        `groups` are those who must decide, if the event is a request. `audience` are the groups
        that may see the agent, and is empty unless the agent is closed.
        """
        ours = group_keys(self.groups or ())
        may_see = not audience or bool(ours & group_keys(audience))
        is_asked = event != "request" or bool(ours & group_keys(groups or audience))
        suits_groups = not ours or (may_see and is_asked)
        suits_agents = not (self.agents and agent) or matches(agent or "", self.agents or ())
        return self.enabled and event in self.events and suits_groups and suits_agents
