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
    usual = DestinationConfig.model_fields["events"].default
    events = Ticks("events", "Events", names=get_args(Event), takes_patterns=False, default=usual)
    groups = Words("groups", "Only requests for these groups", placeholder="finance")
    return Form([Group("", [*address, events, groups, choices.agent_ticks(config), ENABLED])])
