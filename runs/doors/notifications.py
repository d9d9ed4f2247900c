"""Delivering each notification in the outbox at least once.

This happens apart from any run, so that a dead destination slows no run down.
"""

import json
import random
from datetime import timedelta

from django.conf import settings
from django.db import connection
from django.db.models import F
from django.db.models.functions import Coalesce, Now

from approvals.models import Request
from runs.adapters import notify
from runs.config import catalog
from runs.config.destination import DestinationConfig
from runs.core.tools.http_requests import fill_secrets
from runs.core.values import notification_text
from runs.core.values.retries import Backoff
from runs.doors import slack
from runs.inbox.outbox import CHANGED
from runs.models import Destination, Notification
from runs.system import clock, live_hints

BACKOFF = Backoff(attempts=0, first_seconds=5, max_seconds=900)
KEPT_FOR = timedelta(days=3)
# Longer than one delivery can take, so a worker that dies only delays the rest.
HELD_FOR = timedelta(seconds=4 * notify.TIMEOUT_SECONDS)
AT_ONCE = 1000


def claim_due() -> list[str]:
    """Claim the destinations that have notifications due. The caller must `deliver` to each."""
    due = Notification.objects.filter(due_at__lte=Now(), retry_at__lte=Now())
    names = list(due.values_list("destination", flat=True).distinct())
    Destination.objects.bulk_create(
        [Destination(name=name) for name in names], ignore_conflicts=True
    )
    free = Destination.objects.filter(next_at__lte=Now())
    return [name for name in names if free.filter(name=name).update(next_at=Now() + HELD_FOR)]


def deliver(name: str) -> None:
    """Send a destination its due notifications, and drop those that are no longer wanted.

    A webhook gets each by itself, and so does Slack what can be decided there. The rest go as one.
    """
    config, row = catalog.current(), Destination.objects.filter(name=name)
    if not (destination := config.document.notifications.get(name)):
        Notification.objects.filter(destination=name).delete()
        row.delete()
        return None
    waiting = Notification.objects.filter(destination=name, due_at__lte=Now())
    if dropped := waiting.filter(due_at__lt=Now() - KEPT_FOR).delete()[0]:
        row.update(dropped=F("dropped") + dropped)
    pending = Request.objects.in_state("pending").values("id")
    waiting.exclude(only_while_pending=None).exclude(only_while_pending__in=pending).delete()
    if not destination.enabled:
        waiting.delete()
    elif not destination.slack:
        waiting.filter(event=CHANGED).delete()

    batch = list(waiting.filter(retry_at__lte=Now()).order_by("due_at", "id")[:AT_ONCE])
    for part in _in_messages(destination, batch):
        row.update(next_at=Now() + HELD_FOR)
        sent = Notification.objects.filter(id__in=[each.id for each in part])
        try:
            if error := _send(config, destination, part):
                return _record_failure(name, config.redact(error))
        except slack.Refused as refusal:
            if not refusal.retry_after:
                return _record_failure(name, config.redact(str(refusal)))
            row.update(next_at=Now() + timedelta(seconds=refusal.retry_after))
            return None
        except notify.Rejected as rejection:
            sent.update(retry_at=Now() + timedelta(seconds=BACKOFF.max_seconds))
            row.update(failing_since=Coalesce("failing_since", Now()), error=str(rejection))
            live_hints.shared_changed()
            continue
        sent.delete()
        if row.exclude(failing_since=None).update(failures=0, failing_since=None, error=""):
            live_hints.shared_changed()
        row.update(delivered_at=Now())
    # Whatever comes during this pause goes out as one message.
    pause = float(destination.group_seconds) if destination.url and batch else 0
    row.update(next_at=Now() + timedelta(seconds=pause))
    return None


def _in_messages(to: DestinationConfig, batch: list[Notification]) -> list[list[Notification]]:
    alone = [each for each in batch if to.webhook or (to.slack and slack.has_a_message(each))]
    ids = {each.id for each in alone}
    together = [each for each in batch if each.id not in ids]
    return [[each] for each in alone] + [together] * bool(together)


def _send(config: catalog.Catalog, to: DestinationConfig, part: list[Notification]) -> str | None:
    """Send one message with these notifications, and return what went wrong, or None."""
    if to.slack:
        slack.send(config, to.slack, part)
        return None
    address = fill_secrets(to.url or to.webhook or "", config.secret).strip()
    connection.close()
    if to.url:
        events = [(each.event, each.data) for each in part]
        return notify.to_people(address, *notification_text.compose(settings.LINK_BASE, events))
    (one,) = part
    data = one.data | {"url": notification_text.link(settings.LINK_BASE, one.data)}
    body = json.dumps({"type": one.event, "timestamp": one.created_at.isoformat(), "data": data})
    secret = fill_secrets(to.secret or "", config.secret).strip()
    return notify.to_webhook(address, secret, f"msg_{one.id.hex}", body)


def _record_failure(name: str, error: str) -> None:
    """Record a failed delivery, and put off the destination's next one."""
    row, now = Destination.objects.get(name=name), clock.now()
    row.failures, row.error = row.failures + 1, error
    row.failing_since = row.failing_since or clock.to_datetime(now)
    row.next_at = clock.to_datetime(now + BACKOFF.delay(min(row.failures, 20), random.random()))
    row.save()
    live_hints.shared_changed()
