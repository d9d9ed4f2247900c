"""Booking pools and unique values, inside the transaction that appends the entries behind them."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, assert_never

from django.db import IntegrityError, connection
from pydantic_core import to_json

from runs.core.state.bookings import Booking, PoolChange, UniqueSettled, UniqueTaken
from runs.limits import pools
from runs.models import PoolUse, UniqueEffect

# Rows are locked in one order, so that two runs cannot each hold the pool that the other needs.
_ADD = """
INSERT INTO runs_pooluse AS old (pool, period, bucket, used, ceiling)
SELECT pool, period, bucket, sum(used), min(ceiling) FROM json_to_recordset(%(pools)s::json)
    AS (n int, pool text, period text, bucket text, used numeric, ceiling numeric) {only_of}
GROUP BY pool, period, bucket ORDER BY pool, period, bucket
ON CONFLICT (pool, period, bucket)
DO UPDATE SET used = old.used + excluded.used, ceiling = excluded.ceiling
"""
ADD = _ADD.format(only_of="")
# The part of the journal's statement that books the pools of the runs which it has moved.
ADD_FOR_MOVED = _ADD.format(only_of="JOIN moved USING (n)")
_TAKE = """
INSERT INTO runs_uniqueeffect (tool, value, nth, run, call, outcome, repeat_allowed_by)
VALUES (%s, %s, %s, %s, %s, '', '') ON CONFLICT DO NOTHING
"""


def changes(bookings: list[Booking]) -> list[dict[str, Any]]:
    """Return the rows that `ADD` takes: the net change that these bookings make to each pool.

    Only a reservation has a ceiling, which the table's constraint then enforces.
    """
    rows: dict[tuple[str, str, str], dict[str, Any]] = {}
    for booking in bookings:
        if isinstance(booking, PoolChange):
            pool, period, bucket = place = booking.share.place
            row = rows.setdefault(
                place, {"pool": pool, "period": period, "bucket": bucket, "used": 0}
            )
            row["used"] += booking.amount
            if booking.must_fit:
                row["ceiling"] = booking.share.limit
    return list(rows.values())


@contextmanager
def refusing(refusal: type[Exception]) -> Iterator[None]:
    """Raise `refusal` if the block overfills a pool, because another run took the room first."""
    try:
        yield
    except IntegrityError as error:
        if PoolUse.WITHIN_ITS_CEILING not in str(error):
            raise
        pools.forget_what_was_left()
        raise refusal from None


def book(run_id: uuid.UUID, bookings: list[Booking]) -> bool:
    """Write these bookings, and return False if another run took a unique value first.

    The caller must then roll back.
    """
    with connection.cursor() as cursor:
        if rows := changes(bookings):
            cursor.execute(ADD, {"pools": to_json(rows).decode()})
        for booking in bookings:
            if isinstance(booking, UniqueTaken):
                unique = booking.unique
                cursor.execute(_TAKE, [unique.tool, unique.value, unique.nth, run_id, booking.call])
                if booking.must_be_free and not cursor.rowcount:
                    return False
            elif isinstance(booking, UniqueSettled):
                _settle(booking)
            elif not isinstance(booking, PoolChange):
                assert_never(booking)
    return True


def _settle(booking: UniqueSettled) -> None:
    """Record the outcome of a unique value's effect, or free the value if there is none."""
    unique = booking.unique
    row = UniqueEffect.objects.filter(pk=(unique.tool, unique.value, unique.nth))
    if booking.outcome is None:
        row.delete()
    else:
        row.update(outcome=booking.outcome)
