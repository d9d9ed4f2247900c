"""A trigger's next firings and recent deliveries, and retrying or discarding deliveries."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice
from zoneinfo import ZoneInfo

from django.db.models import QuerySet
from django.db.models.functions import Left
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from console.accounts.page_access import WRITE, done, page, posted
from runs.config import catalog
from runs.config.trigger import TriggerConfig
from runs.core.values import jsontext
from runs.limits import halts
from runs.models import Delivery, Mailbox, Trigger
from runs.triggers import backlog, deliveries

FIRINGS_SHOWN, HELD_SHOWN, CHARACTERS_SHOWN = 3, 50, 5000
_OUTCOMES = {
    "started": ("Started a run", "good"),
    "added": ("Added to a run", "good"),
    "duplicate": ("A repeat", "quiet"),
    "ignored": ("Ignored", "quiet"),
    "skipped": ("Skipped", "attention"),
    "failed": ("Failed", "bad"),
    "unreadable": ("Unreadable", "bad"),
}


@dataclass(frozen=True)
class TriggerView:
    """What a trigger's page shows beside its form."""

    row: Trigger
    config: TriggerConfig

    @property
    def firings(self) -> list[tuple[datetime, str]]:
        """A schedule's next few ticks, each also as text in the trigger's own time zone."""
        config, zone = self.config, ZoneInfo(self.config.timezone)
        ticks = config.ticks_after(timezone.now()) if config.cron and config.enabled else ()
        return [
            (tick, f"{tick.astimezone(zone):%a %-d %b, %H:%M %Z}")
            for tick in islice(ticks, FIRINGS_SHOWN)
        ]

    @property
    def mailbox(self) -> Mailbox | None:
        return Mailbox.objects.filter(name=self.config.mailbox or "").first()

    @property
    def failed(self) -> int:
        """The number of deliveries that failed."""
        return self.row.deliveries.filter(outcome="failed").count()

    @cached_property
    def held(self) -> int:
        """The number of events that are held."""
        return self.row.deliveries.filter(outcome="held").count()

    @property
    def first_held(self) -> list[tuple[Delivery, str]]:
        """The oldest held deliveries, each with its event as text."""
        rows = self._rows.filter(outcome="held").order_by("id")[:HELD_SHOWN]
        return [(each, _event_text(each)) for each in rows]

    @property
    def held_until(self) -> str:
        """A phrase that says when the held events will start their runs."""
        if not self.config.enabled:
            return "once this trigger is switched on"
        if halts.of_triggers(catalog.current()):
            return "once the halt of triggers is lifted"
        if self.failed >= deliveries.FAILURES_KEPT:
            return "once its failed events have been tried again"
        return f"as the queue of {self.config.agent} has room"

    @property
    def deliveries(self) -> list[tuple[Delivery, str, str, str]]:
        """The latest deliveries, each with its event as text, and its outcome's word and tone.

        Failed deliveries are included, however many others have come since.
        """
        rows = self._rows.exclude(outcome="held").order_by("-id")
        shown = {*rows[: deliveries.KEPT], *rows.filter(outcome="failed")[: deliveries.KEPT]}
        return [
            (each, _event_text(each), *_OUTCOMES[each.outcome])
            for each in sorted(shown, key=lambda d: -d.id)
        ]

    @property
    def _rows(self) -> QuerySet[Delivery]:
        """The deliveries without their whole events and inputs, which may be megabytes each."""
        rows = self.row.deliveries.select_related("run")
        light = rows.only("trigger", "at", "outcome", "why", "size", "run__title")
        return light.annotate(start=Left("event_json", CHARACTERS_SHOWN + 1))


@page(Permission.CONFIGURE, WRITE)
def delivery_retry(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    """Retry the failed delivery with the posted `id`, or all that failed if there is no id."""
    if (number := posted(request, "id", longest=18)).isdecimal():
        tried = [deliveries.delivery_retry(actor, name, int(number))]
    else:
        tried = deliveries.deliveries_retry(actor, name)
    if failed := [each for each in tried if each.outcome == "failed"]:
        raise Invalid(
            "not_delivered", f"{len(failed)} of {len(tried)} failed again: {failed[0].why}"
        )
    return done()


@page(Permission.CONFIGURE, WRITE)
def held_discard(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    """Discard the held event with the posted `id`, or all that are held if there is no id."""
    number = posted(request, "id", longest=18)
    backlog.held_discard(actor, name, int(number) if number.isdecimal() else None)
    return done()


def _event_text(delivery: Delivery) -> str:
    """Return a delivery's event as expressions see it, cut short if it is long.

    The stored JSON is a list: first the event, and then the ids that it was sent under.
    """
    start: str = vars(delivery)["start"]
    if not start or len(start) > CHARACTERS_SHOWN:
        return start and f"{start[1:]}…"
    return jsontext.dumps(jsontext.parse(start)[0])
