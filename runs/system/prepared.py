"""Preparing the few statements that are frequent, and costlier to plan than to run."""

import psycopg
from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.backends.utils import CursorWrapper


def preparing_cursor() -> CursorWrapper:
    """Return a cursor that prepares its statements. With Django's, each one is planned anew."""
    connection.ensure_connection()
    return CursorWrapper(psycopg.Cursor(connection.connection), connections[DEFAULT_DB_ALIAS])
