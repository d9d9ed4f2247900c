"""The form of a notification."""

from typing import get_args

from console.pages.settings import choices
from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import (
    ENABLED,
    Credential,
    Input,
    Ticks,
    Words,
)
from runs.config.catalog import Catalog
from runs.config.destination import DestinationConfig, Event


def notification(config: Catalog, kind: str) -> Form:
    address: list[Input] = [
        Credential(
            "url",
            "Address",
            "An apprise URL, such as slack://…, msteams://… or mailtos://…",
            is_required=True,
        )
    ]
    if kind == "webhook":
        address = [
            Input("webhook", "URL", is_required=True),
            Credential("secret", "Signing secret", "whsec_ followed by base64.", is_required=True),
        ]
    elif kind == "slack":
        address = [
            Credential(
                "slack.bot_token",
                "Bot token",
                "xoxb-…, with the scope chat:write.",
                is_required=True,
            ),
            Credential(
                "slack.app_token", "App token", "xapp-…, from Socket Mode.", is_required=True
            ),
            Input("slack.channel", "Channel id", "Invite the app to it.", "C0123456789", True),
            Input("slack.api_url", "API address", "Only for GovSlack.", "https://slack.com/api/"),
        ]
    usual = DestinationConfig.model_fields["events"].default
    events = Ticks("events", "Events", names=get_args(Event), takes_patterns=False, default=usual)
    groups = Words("groups", "Only requests for these groups", placeholder="finance")
    return Form([Group("", [*address, events, groups, choices.agent_ticks(config), ENABLED])])
