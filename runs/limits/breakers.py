"""One breaker for each model server and tool service, shared by all workers.

A breaker opens after several failures in a row, and runs then wait. One call at a time is let
through as a probe. Once a probe succeeds, the waiting runs are released in growing batches.
"""

import logging
import uuid
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal

from django.db import Error, transaction
from django.db.models import F

from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.values.retries import LONGEST_RETRY_AFTER_SECONDS
from runs.limits import notices
from runs.models import Breaker, Lease
from runs.system import clock, live_hints

FAILURES_TO_OPEN = 5
LONGEST_PAUSE_SECONDS = 29
RELEASE_EVERY = timedelta(milliseconds=400)
# How long a run that was woken to probe has, before another is woken too.
TIME_TO_PROBE = timedelta(seconds=2)
FORGOTTEN_AFTER = timedelta(seconds=60)

logger = logging.getLogger(__name__)
# Services whose last call failed, as this process last heard. Calls to others need no query.
_troubled: set[str] = set()


def key(service: str) -> str:
    """Return the key on which runs that wait for this service are blocked."""
    return f"breaker {service}"


def heard_of(services: Iterable[str]) -> None:
    """Replace this process's list of the services whose last call failed."""
    global _troubled
    _troubled = set(services)


def may_be_open(service: str) -> bool:
    """Whether this process has heard that the service is failing. It makes no query."""
    return service in _troubled


@transaction.atomic
def enter(service: str, run_id: uuid.UUID, *, is_effect: bool) -> e.RunWaiting | bool:
    """Ask the breaker to let a call through, and return the entry for waiting if it does not.

    Otherwise returns True if the call is the one probe of an open breaker, and False if the breaker
    is closed.
    """
    breaker = Breaker.objects.select_for_update().filter(service=service).first()
    if not (breaker and breaker.opened_at):
        return False
    _troubled.add(service)
    if breaker.next_at <= clock.moment() and (
        breaker.prober == run_id or not _is_being_probed(breaker)
    ):
        Breaker.objects.filter(service=service).update(prober=run_id)
        return True
    return waiting_for(breaker, is_effect=is_effect)


def waiting_for(breaker: Breaker, *, is_effect: bool) -> e.RunWaiting:
    """Return the entry that makes a run wait for this open breaker."""
    detail = f"{breaker} is down, so its breaker is open. {breaker.error}"
    # Reads are woken to probe first: an effect that fails may leave a person in doubt.
    blocked = e.Blocked(key(breaker.service), Decimal(is_effect))
    return e.RunWaiting(reason=Reason.BREAKER, detail=detail, blocked=blocked)


def succeeded(service: str) -> None:
    """Record that the service answered, which closes its breaker. Database errors are logged."""
    if service not in _troubled:
        return
    try:
        rows = Breaker.objects.filter(service=service)
        if rows.exclude(opened_at=None).update(
            opened_at=None, next_at=clock.moment(), batch=2, failures=0
        ):
            live_hints.shared_changed()
        rows.update(failures=0)
        _troubled.discard(service)
    except Error as error:
        logger.warning("A breaker could not be closed: %s", error)


def failed(
    service: str, run_id: uuid.UUID, error: str, patience: Decimal, retry_after: float | None
) -> bool:
    """Count a failure against the service, and return whether its breaker is now open.

    After `patience` seconds of outage, people get a notice. A database error is only logged,
    because the attempt's result is still waiting to be stored.
    """
    _troubled.add(service)
    try:
        with transaction.atomic():
            Breaker.objects.bulk_create([Breaker(service=service)], ignore_conflicts=True)
            breaker = Breaker.objects.select_for_update().get(service=service)
            breaker.failures, breaker.error = breaker.failures + 1, error
            opens = not breaker.opened_at and breaker.failures >= FAILURES_TO_OPEN
            if opens:
                breaker.opened_at, breaker.probes = clock.moment(), 0
                breaker.ask_at = clock.moment() + timedelta(seconds=float(patience))
                transaction.on_commit(live_hints.shared_changed)
            if opens or (breaker.opened_at and breaker.prober == run_id):
                pause = min(LONGEST_PAUSE_SECONDS, 2 ** min(breaker.probes, 5))
                breaker.next_at = clock.moment() + timedelta(seconds=pause)
                breaker.probes, breaker.prober, breaker.woken_at = breaker.probes + 1, None, None
            if breaker.opened_at and retry_after:
                asked = timedelta(seconds=min(retry_after, LONGEST_RETRY_AFTER_SECONDS))
                breaker.next_at = max(breaker.next_at, clock.moment() + asked)
            breaker.save()
            return breaker.opened_at is not None
    except Error as problem:
        logger.warning("A failure could not be counted against its breaker: %s", problem)
        return False


@transaction.atomic
def room(service: str) -> int:
    """Return how many waiting runs to release now: one to probe, or a batch that doubles.

    It also raises the notice of an outage that has lasted too long.
    """
    breaker = Breaker.objects.select_for_update(skip_locked=True).filter(service=service).first()
    if not breaker:
        return 0
    now, rows = clock.moment(), Breaker.objects.filter(service=service)
    if breaker.opened_at and breaker.ask_at and breaker.ask_at <= now:
        summary = f"{breaker} has been down since {breaker.opened_at:%H:%M} UTC."
        notices.raise_once("outage", key(service), breaker.opened_at, summary, error=breaker.error)
    if breaker.next_at > now:
        return 0
    if not breaker.opened_at:
        rows.update(
            next_at=now + RELEASE_EVERY, batch=F("batch") * 2 if breaker.batch < 128 else 128
        )
        return breaker.batch
    if _is_being_probed(breaker) or (breaker.woken_at and now < breaker.woken_at + TIME_TO_PROBE):
        return 0
    rows.update(woken_at=now)
    return 1


def is_open(service: str) -> bool:
    return Breaker.objects.filter(service=service).exclude(opened_at=None).exists()


def forget_if_unused(service: str) -> None:
    """Close a breaker that has been idle for a while. Call it only if no run waits for it.

    Nothing would ever probe such a breaker, so its banner would stay. One more failure opens a
    model's again: runs with a fallback never wait, and would each sit through all five.
    """
    idle = Breaker.objects.filter(service=service, next_at__lt=clock.moment() - FORGOTTEN_AFTER)
    if (breaker := idle.exclude(opened_at=None).first()) and not _is_being_probed(breaker):
        failures = FAILURES_TO_OPEN - 1 if breaker.is_of_a_model else 0
        idle.update(opened_at=None, failures=failures, batch=2)
        live_hints.shared_changed()


def _is_being_probed(breaker: Breaker) -> bool:
    return breaker.prober is not None and Lease.objects.filter(run=breaker.prober).exists()
