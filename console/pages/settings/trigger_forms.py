"""The forms of schedules, webhooks and polls."""

from console.pages.settings import choices
from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import (
    ENABLED,
    Choice,
    Code,
    Column,
    Credential,
    Input,
    Number,
    pairs,
)
from runs.config.catalog import Catalog


def trigger(config: Catalog, kind: str) -> Form:
    agents = [(name, name) for name in config.runnable]
    agent = Choice("agent", "Agent", options=agents, is_required=True)
    if kind == "cron":
        missed = [("", "Run once for the latest"), ("skip", "Skip them")]
        overlap = [("", "Skip this tick"), ("allow", "Start another")]
        schedule = [
            Input("cron", "Schedule", "Minute, hour, day, month, weekday.", "0 2 * * *", True),
            Input("timezone", "Time zone", placeholder="UTC"),
            Code(
                "input",
                "Input of each run",
                "CEL over time. Plain text goes in quotes.",
                "'Review the open cases.'",
                True,
            ),
            Choice("missed", "If ticks were missed", options=missed),
            Choice("overlap", "If its last run is under way", options=overlap),
        ]
        return Form([Group("", [agent, *schedule, ENABLED])])
    event, over = ("item", "item") if kind == "poll" else ("body", "body and headers")
    each: list[Input] = [
        Code("when", "Only when", placeholder=f"{event}.status == 'open'"),
        Code(
            "input",
            "Input of the run",
            f"By default, the whole {event}.",
            f"{{'order': {event}.order}}",
        ),
        Code("dedupe", "Only once for each", placeholder=f"{event}.id", is_required=kind == "poll"),
        Code(
            "key",
            "Add to the open run of",
            "As outside data, instead of starting another.",
            f"{event}.order",
        ),
    ]
    source = _poll(config) if kind == "poll" else _webhook()
    return Form(
        [
            Group("", [agent, *source, ENABLED]),
            Group("For each event", each, note=f"CEL over {over}."),
        ]
    )


def _webhook() -> list[Input]:
    ways = [
        ("standard", "Standard Webhooks"),
        ("github", "GitHub's signature"),
        ("bearer", "A bearer token"),
    ]
    return [
        Choice("auth", "The sender proves itself with", options=ways, default="standard"),
        Credential("secret", "Secret", "The same as at the sender.", is_required=True),
    ]


def _poll(config: Catalog) -> list[Input]:
    name, value = (
        Column("name", "Its argument", "since"),
        Column("value", "From", "cursor", size="long"),
    )
    return [
        Choice("poll.tool", "Read with", options=choices.reads(config), is_required=True),
        pairs("poll.arguments", "Its arguments", "CEL over cursor.", "argument", name, value),
        Code("poll.items", "The items", "CEL over result.", "result"),
        Code(
            "poll.cursor", "The next cursor", "Optional. CEL over result and cursor.", "result.next"
        ),
        Input("poll.first_cursor", "First cursor", is_short=True),
        Number("poll.every_seconds", "Every, seconds", placeholder="60"),
    ]
