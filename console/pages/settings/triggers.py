"""A trigger's form, its next firings and its recent deliveries."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from console.pages.access import WRITE, done, page, posted
from console.pages.settings.forms import Form, Group
from console.pages.settings.inputs import Choice, Code, Column, Credential, Input, Number, pairs
from console.pages.settings.tool_forms import ENABLED
from runs.config.catalog import Catalog
from runs.config.trigger import TriggerConfig
from runs.models import Delivery, Trigger
from runs.triggers import deliveries

FIRINGS_SHOWN = 3
_OUTCOMES = {
    "started": ("Started a run", "good"),
    "added": ("Added to a run", "good"),
    "duplicate": ("A repeat", "quiet"),
    "ignored": ("Ignored", "quiet"),
    "skipped": ("Skipped", "attention"),
    "failed": ("Failed", "bad"),
}


@dataclass(frozen=True)
class TriggerView:
    row: Trigger
    config: TriggerConfig

    @property
    def firings(self) -> list[tuple[datetime, str]]:
        config, zone = self.config, ZoneInfo(self.config.timezone)
        ticks = config.ticks_after(timezone.now()) if config.cron and config.enabled else ()
        return [
            (tick, f"{tick.astimezone(zone):%a %-d %b, %H:%M %Z}")
            for tick in islice(ticks, FIRINGS_SHOWN)
        ]

    @property
    def failed(self) -> int:
        return self.row.deliveries.filter(outcome="failed").count()

    @property
    def deliveries(self) -> list[tuple[Delivery, str, str]]:
        """With those that failed, however much has come since."""
        rows = self.row.deliveries.select_related("run").defer("run__checkpoint").order_by("-id")
        shown = {*rows[: deliveries.KEPT], *rows.filter(outcome="failed")[: deliveries.KEPT]}
        return [(each, *_OUTCOMES[each.outcome]) for each in sorted(shown, key=lambda d: -d.id)]


@page(Permission.CONFIGURE, WRITE)
def delivery_retry(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    """One of them, or else all."""
    if (number := posted(request, "id", longest=18)).isdecimal():
        tried = [deliveries.delivery_retry(actor, name, int(number))]
    else:
        tried = deliveries.deliveries_retry(actor, name)
    if failed := [each for each in tried if each.outcome == "failed"]:
        raise Invalid(
            "not_delivered", f"{len(failed)} of {len(tried)} failed again: {failed[0].why}"
        )
    return done()


def form(config: Catalog, kind: str) -> Form:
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
    reads = [(name, name) for name, tool in config.tools.items() if tool.effect == "read"]
    name, value = (
        Column("name", "Its argument", "since"),
        Column("value", "From", "cursor", size="long"),
    )
    return [
        Choice("poll.tool", "Read with", options=reads, is_required=True),
        pairs("poll.arguments", "Its arguments", "CEL over cursor.", "argument", name, value),
        Code("poll.items", "The items", "CEL over result.", "result"),
        Code(
            "poll.cursor", "The next cursor", "Optional. CEL over result and cursor.", "result.next"
        ),
        Input("poll.first_cursor", "First cursor", is_short=True),
        Number("poll.every_seconds", "Every, seconds", placeholder="60"),
    ]
