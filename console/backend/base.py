"""The database wrapper, which replaces dead pooled connections and sets our timeouts."""

import select
from typing import Any

import psycopg
from django.db.backends.postgresql import base

from runs.system import blocking

# A frozen process must not hold a run's lock for long, and nobody may wait on a lock for ever. The
# timeouts are not startup options, which PgBouncer refuses or drops. Any that DATABASE_URL sets
# still win.
_SET_TIMEOUTS = """
SELECT set_config(name, wanted, false) FROM pg_settings
JOIN (VALUES ('idle_in_transaction_session_timeout', '10s'), ('lock_timeout', '15s'))
    AS ours (name, wanted) USING (name)
WHERE source <> 'client'
"""


class DatabaseWrapper(base.DatabaseWrapper):
    """A Postgres connection that drains the pool as soon as the pool hands out a dead one.

    This replaces CONN_HEALTH_CHECKS, which costs every commit a round trip and, after Postgres
    restarts, sleeps longer for each dead connection that it meets.
    """

    def ensure_connection(self) -> None:
        blocking.announce()
        super().ensure_connection()

    def cursor(self) -> Any:
        blocking.announce()
        return super().cursor()

    def chunked_cursor(self) -> Any:
        blocking.announce()
        return super().chunked_cursor()

    def close(self) -> None:
        blocking.announce()
        super().close()

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        connection = super().get_new_connection(conn_params)
        if (pool := self.pool) and not _is_alive(connection):
            pool.drain()
            pool.putconn(connection)
            return super().get_new_connection(conn_params)
        return connection

    def _configure_connection(self, connection: psycopg.Connection) -> bool:
        super()._configure_connection(connection)  # type: ignore[misc]
        connection.execute(_SET_TIMEOUTS)
        return True


def _is_alive(connection: psycopg.Connection) -> bool:
    # An idle connection has nothing to read, unless the server has said goodbye.
    incoming = select.poll()
    incoming.register(connection.fileno(), select.POLLIN)
    try:
        if incoming.poll(0):
            connection.execute("SELECT 1")
    except psycopg.OperationalError:
        return False
    return True
