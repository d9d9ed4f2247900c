"""A database that is running, migrated, and readable with this installation's key."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psycopg
from django.conf import settings
from django.core.management import call_command
from django.db import ProgrammingError, connection

from approvals import signing
from console import environment
from console.environment import SetupError
from console.stack import binaries, embedded, pooling, schema
from console.stack.progress import step
from runs.system import live_hints, wakeups

_MIGRATION_LOCK = 0x6C6F6F70


@contextmanager
def ready() -> Iterator[None]:
    """Keep the database running for the block, after migrating it and checking the key."""
    with running():
        _migrate()
        yield


@contextmanager
def running() -> Iterator[None]:
    """Keep the database running for the block, without migrating: it may be empty, old or new."""
    with ExitStack() as stack:
        if environment.is_embedded():
            stack.enter_context(embedded.using(environment.home(), settings.DATABASE_CONNINFO))
        stack.callback(_disconnect)
        yield


def keep_running() -> None:
    """Start the embedded Postgres's keeper again if it has died."""
    if environment.is_embedded():
        embedded.ensure_keeper(environment.home())


@contextmanager
def exclusively() -> Iterator[psycopg.Connection]:
    """Hold the migration lock, so that no other process starts on this database meanwhile.

    Yields the lock's connection. Raises `SetupError` if the server or its pooler is unsuitable.
    """
    try:
        guard = psycopg.connect(settings.DATABASE_CONNINFO, autocommit=True)
    except psycopg.Error as error:
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(f"DATABASE_URL leads to no usable database: {cause}") from None
    with guard:
        if guard.info.server_version < binaries.OLDEST * 10_000:
            raise SetupError(f"The database must be Postgres {binaries.OLDEST} or newer.")
        if guard.info.parameter_status("server_encoding") != "UTF8":
            raise SetupError("The database must use UTF8. Create one with `createdb -E UTF8`.")
        pooling.check_keeps_sessions(guard)
        # Several processes may start at once on a new database.
        guard.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
        yield guard


def _migrate() -> None:
    with exclusively() as guard:
        try:
            schema.refuse_newer()
            if not schema.is_current():
                with step("Preparing the tables"):
                    call_command("migrate", verbosity=0, skip_checks=True)
        except (ProgrammingError, psycopg.errors.InsufficientPrivilege) as error:
            message = f"The tables could not be made. The database's user must own it. ({error})"
            raise SetupError(message) from None
        if not settings.BROKER_URL:
            _install_queue(guard)
        signing.ensure_key()


def _install_queue(guard: psycopg.Connection) -> None:
    if guard.execute("SELECT to_regclass('pgmq.meta')").fetchone() == (None,):
        from pgmq.install import install_pgmq_from_sql  # Slow to import, and needed once.

        with psycopg.connect(settings.DATABASE_CONNINFO) as transactional:
            install_pgmq_from_sql(conn=transactional)


def _disconnect() -> None:
    wakeups.flush()
    live_hints.flush()
    # It is slow to import, and has nothing to send unless something has imported it.
    if tracing := sys.modules.get("runs.reports.tracing"):
        tracing.flush()
    connection.close()
    connection.close_pool()  # type: ignore[attr-defined]
