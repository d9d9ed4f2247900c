"""Locks for what has no row to lock. Each is held until the transaction ends."""

from enum import IntEnum

from django.db import connection


class Lock(IntEnum):
    """The kinds of advisory lock. Processes of different versions must agree on the numbers."""

    AGENT = 1
    THREAD = 3
    TREE = 4
    FORKS = 5
    REVISION = 6
    WORKSPACE_OBJECTS = 7
    NOTES = 8
    # The first release's name.
    LINEAGE = FORKS

    def take(self, name: object, *, shared: bool = False) -> None:
        """Wait for this kind's lock on `name`, and hold it until the transaction ends."""
        function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT {function}(%s, hashtext(%s))", [self.value, str(name)])
