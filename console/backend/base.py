import select
from typing import Any

import psycopg
from django.db.backends.postgresql import base


class DatabaseWrapper(base.DatabaseWrapper):
    """In place of CONN_HEALTH_CHECKS, which costs every commit a round trip and, after Postgres
    restarts, sleeps longer for each dead connection that it meets."""

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        connection = super().get_new_connection(conn_params)
        if (pool := self.pool) and not _is_alive(connection):
            pool.drain()
            pool.putconn(connection)
            return super().get_new_connection(conn_params)
        return connection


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
