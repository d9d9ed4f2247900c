"""What happens by the clock. Every worker sweeps, and skips whatever another has locked."""

import logging
import uuid
from collections.abc import Callable

from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models.functions import Now

from approvals.models import Request
from runs import clock, journal, wakeups
from runs.core import entries as e
from runs.core import interruptions
from runs.core.state import CHECKPOINT_VERSION
from runs.core.states import Status
from runs.models import Lease, Run

logger = logging.getLogger(__name__)

# One statement, because an idle installation asks this twice a second.
_DUE = """
(SELECT 'lease', id FROM runs_lease JOIN runs_run ON id = run_id
 WHERE expires_at < now() AND run_id <> ALL(%(held)s::uuid[])
   AND checkpoint_version <= %(version)s LIMIT 200)
UNION ALL
(SELECT 'timer', id FROM runs_run
 WHERE wake_at < now() AND state = 'waiting' AND checkpoint_version <= %(version)s
 ORDER BY wake_at LIMIT 200)
UNION ALL
(SELECT 'unclaimed', id FROM runs_run
 WHERE wake_at < now() AND state = 'queued' AND checkpoint_version <= %(version)s
 ORDER BY wake_at LIMIT %(room)s)
UNION ALL
(SELECT 'request', run.id FROM approvals_request AS request JOIN runs_run AS run ON run.id = subject
 WHERE request.state = 'pending' AND expires_at <= now() AND checkpoint_version <= %(version)s
 LIMIT 200)
"""


def sweep(*, room: int, held: list[uuid.UUID]) -> None:
    """`room` bounds repeated wake-ups, which would otherwise flood a queue that is only slow."""
    with connection.cursor() as cursor:
        cursor.execute(_DUE, {"version": CHECKPOINT_VERSION, "room": room, "held": held})
        due = cursor.fetchall()
    for what, run_id in due:
        try:
            with transaction.atomic():
                if tip := journal.lock(run_id, skip_locked=True):
                    _HANDLERS[what](tip)
                    journal.append(tip)
        except (OperationalError, InterfaceError):
            raise
        except Exception:
            logger.exception("Run %s could not be swept; going on with the others.", run_id)


def _recover_lease(tip: journal.Tip) -> None:
    expired = Lease.objects.filter(run=tip.run_id, expires_at__lt=Now())
    if lease := expired.select_for_update(skip_locked=True).first():
        interruptions.lose_worker(tip, lease.worker, "Its worker stopped answering.")


def _fire_timer(tip: journal.Tip) -> None:
    state = tip.state
    if state.status is Status.WAITING and state.wake_at and state.wake_at <= tip.now():
        tip.add(e.RunQueued(reason="timer"))


def _wake_again(tip: journal.Tip) -> None:
    if tip.state.status is Status.QUEUED:
        later = clock.to_datetime(tip.now() + journal.REWAKE_MS)
        Run.objects.filter(id=tip.run_id).update(wake_at=later)
        transaction.on_commit(lambda: wakeups.wake(tip.run_id))


def _expire_requests(tip: journal.Tip) -> None:
    overdue = Request.objects.filter(subject=tip.run_id, state="pending", expires_at__lte=Now())
    ids = {str(request_id) for request_id in overdue.values_list("id", flat=True)}
    for request in tip.state.requests:
        if request.id in ids:
            interruptions.expire(tip, request)


_HANDLERS: dict[str, Callable[[journal.Tip], None]] = {
    "lease": _recover_lease,
    "timer": _fire_timer,
    "unclaimed": _wake_again,
    "request": _expire_requests,
}
