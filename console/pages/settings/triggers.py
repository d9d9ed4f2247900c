"""A trigger's next firings and recent deliveries, and trying those again."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from console.pages.access import WRITE, done, page, posted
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
