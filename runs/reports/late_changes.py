"""Which past days' figures have changed, so that a report can keep those of the other days.

Triggers note each change to an ended run, a tally or a decision that is over an hour old. A change
to anything younger is not noted, and costs a step nothing.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import connection

KEPT_FOR = timedelta(days=14)
# The triggers' hour, and another for a transaction that was still open.
_SETTLED_AFTER = timedelta(hours=2)
_NOW = "SELECT pg_snapshot_xmin(pg_current_snapshot())::text, pg_catalog.now()"
_SINCE = """
SELECT DISTINCT date_trunc('day', since), date_trunc('day', until) + interval '1 day'
FROM runs_latechange WHERE made_by >= %s::xid8
"""


@dataclass(frozen=True)
class Mark:
    """A point in the database's history. Take it before reading the figures that are to be kept."""

    # Every transaction before this one had ended.
    oldest_open: str
    at: datetime

    @classmethod
    def now(cls) -> "Mark":
        with connection.cursor() as cursor:
            cursor.execute(_NOW)
            return cls(*cursor.fetchone())

    @property
    def settled_until(self) -> datetime:
        """The time before which every later change to the figures will be noted."""
        return self.at - _SETTLED_AFTER

    def changed_by(self, later: "Mark") -> list[tuple[datetime, datetime]] | None:
        """Return the spans whose figures may have changed since, or None if any may have."""
        if later.at - self.at > KEPT_FOR / 2 or int(later.oldest_open) < int(self.oldest_open):
            return None
        with connection.cursor() as cursor:
            cursor.execute(_SINCE, [self.oldest_open])
            return list(cursor.fetchall())


def forget_old() -> None:
    values: list[Any] = [KEPT_FOR]
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM runs_latechange WHERE made_at < now() - %s", values)
