"""The SQL that a process sends, from any thread and from the grouped commit."""

from contextlib import contextmanager
from unittest.mock import patch

import psycopg
from django.db.backends.utils import CursorWrapper


@contextmanager
def recorded():
    seen = []

    def noting(execute):
        return lambda self, sql, *rest, **more: (
            seen.append(sql) or execute(self, sql, *rest, **more)
        )

    with (
        patch.object(CursorWrapper, "execute", noting(CursorWrapper.execute)),
        patch.object(psycopg.AsyncConnection, "execute", noting(psycopg.AsyncConnection.execute)),
    ):
        yield seen
