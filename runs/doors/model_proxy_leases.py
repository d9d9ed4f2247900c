"""Leases on relayed model calls, so that a dead web process does not keep a budget reserved."""

from collections.abc import Collection
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Expression, QuerySet
from django.db.models.functions import Now

from runs.core.decide import interruptions
from runs.core.format.reasons import Reason
from runs.journal import JournalWriter
from runs.models import RelayLease


def take(writer: JournalWriter, attempt: str) -> None:
    """Take the lease on a model call, in the commit that reserves the call."""

    def store() -> None:
        RelayLease.objects.create(attempt=attempt, run_id=writer.run_id, expires_at=_expiry())

    writer.other_writes.append(store)


@transaction.atomic
def renew(attempts: Collection[str]) -> None:
    _unlocked(RelayLease.objects.filter(attempt__in=attempts)).update(expires_at=_expiry())


def end(attempt: str) -> None:
    RelayLease.objects.filter(attempt=attempt).delete()


def abandon_expired(writer: JournalWriter) -> None:
    """Give up the run's model calls whose leases have expired, and charge each its reservation.

    If the web process was only stalled, its late report replaces that estimate.
    """
    expired = _unlocked(RelayLease.objects.filter(run=writer.run_id, expires_at__lt=Now()))
    attempts = set(expired.values_list("attempt", flat=True))
    RelayLease.objects.filter(attempt__in=attempts).delete()
    if lost := [call for call in writer.state.caller.relayed if call.attempt in attempts]:
        interruptions.abandon_relayed(writer, lost)
        interruptions.carry_on(writer, Reason.ANSWERED)


def _unlocked(leases: QuerySet[RelayLease]) -> QuerySet[RelayLease]:
    """Leave out the rows that others hold. Renewing and sweeping would otherwise deadlock."""
    return RelayLease.objects.filter(pk__in=leases.select_for_update(skip_locked=True).values("pk"))


def _expiry() -> Expression:
    return Now() + timedelta(seconds=settings.LEASE_SECONDS)
