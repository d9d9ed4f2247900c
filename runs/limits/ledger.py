"""Booking pools and unique values, inside the transaction that appends the entries behind them."""

import uuid
from collections import defaultdict
from decimal import Decimal

from django.db import connection

from runs.core.bookings import Booking, PoolChange, UniqueSettled, UniqueTaken
from runs.models import UniqueEffect

_ADD = """
INSERT INTO runs_pooluse (pool, period, bucket, used) VALUES (%s, %s, %s, %s)
ON CONFLICT (pool, period, bucket) DO UPDATE SET used = runs_pooluse.used + excluded.used
RETURNING used
"""
_TAKE = """
INSERT INTO runs_uniqueeffect (tool, value, nth, run, call, outcome, repeat_allowed_by)
VALUES (%s, %s, %s, %s, %s, '', '') ON CONFLICT DO NOTHING
"""


def book(run_id: uuid.UUID, bookings: list[Booking]) -> bool:
    """False if another run took the room or the value first. The caller must then roll back."""
    totals: dict[tuple[str, str, str], Decimal] = defaultdict(Decimal)
    limits = {}
    with connection.cursor() as cursor:
        for booking in bookings:
            if isinstance(booking, PoolChange):
                totals[booking.share.place] += booking.amount
                if booking.must_fit:
                    limits[booking.share.place] = booking.share.limit
        # In one order, so that two runs cannot each hold the pool that the other needs.
        for place in sorted(totals):
            cursor.execute(_ADD, [*place, totals[place]])
            if place in limits and cursor.fetchone()[0] > limits[place]:
                return False
        for booking in bookings:
            if isinstance(booking, UniqueTaken):
                unique = booking.unique
                cursor.execute(_TAKE, [unique.tool, unique.value, unique.nth, run_id, booking.call])
                if booking.must_be_free and not cursor.rowcount:
                    return False
            elif isinstance(booking, UniqueSettled):
                _settle(booking)
    return True


def _settle(booking: UniqueSettled) -> None:
    unique = booking.unique
    row = UniqueEffect.objects.filter(pk=(unique.tool, unique.value, unique.nth))
    if booking.outcome is None:
        row.delete()
    else:
        row.update(outcome=booking.outcome)
