"""What a pooler changes. `python -m bench.scale_out --pgbouncer MODE` tries the real one."""

import psycopg
import pytest
from django.conf import settings
from django.db import connection

from console.environment import SetupError
from console.stack import pooling


def test_the_timeouts_need_no_startup_option_and_yield_to_one(installation):
    def timeouts(database):
        names = ("idle_in_transaction_session_timeout", "lock_timeout")
        return [database.execute(f"SHOW {name}").fetchone()[0] for name in names]

    connection.ensure_connection()
    assert connection.connection.info.options == ""
    assert timeouts(connection.connection) == ["10s", "15s"]
    with psycopg.connect(settings.DATABASE_CONNINFO, options="-c lock_timeout=1min") as own:
        connection._configure_connection(own)
        assert timeouts(own) == ["10s", "1min"]


def test_a_pooler_is_refused_unless_it_keeps_the_session(installation, monkeypatch):
    class Forgetful(psycopg.Connection):
        def execute(self, query):
            result = super().execute(query)
            super().execute("DISCARD ALL")
            return result

    monkeypatch.setattr(psycopg.ConnectionInfo, "backend_pid", -1)
    with psycopg.connect(settings.DATABASE_CONNINFO, autocommit=True) as kept:
        pooling.check_keeps_sessions(kept)
    monkeypatch.setattr(pooling, "PATIENCE_SECONDS", 0.1)
    with (
        Forgetful.connect(settings.DATABASE_CONNINFO, autocommit=True) as forgetful,
        pytest.raises(SetupError, match="pool_mode = session"),
    ):
        pooling.check_keeps_sessions(forgetful)
