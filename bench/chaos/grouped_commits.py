"""Catching a worker's grouped commit in the middle, from inside Postgres."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from django.conf import settings

from tests.support.waiting import until

PATIENCE_SECONDS = 5
# Only the grouped form of the journal's statement has this clause, within the part that is shown.
_WAITING = """
SELECT pid FROM pg_stat_activity
WHERE wait_event = %s AND query LIKE '%%FOR SHARE SKIP LOCKED%%' AND pid <> pg_backend_pid()
"""
# A cancel only ends the wait for the standby, since the commit has happened.
_LET_GO = """
SELECT pg_cancel_backend(pid) FROM pg_stat_activity
WHERE wait_event = 'SyncRep' AND query NOT LIKE '%FOR SHARE SKIP LOCKED%'
"""


@contextmanager
def held_before_writing() -> Iterator[list[int]]:
    """Yield the backends of groups that wait for a lock. Each gives up by itself very soon."""
    with _session() as locker, _session() as watcher:
        yield _caught(watcher, "relation", locker)


@contextmanager
def held_after_writing() -> Iterator[list[int]]:
    """Yield the backends of groups that have committed, and wait for a standby that is missing."""
    with _session() as session:
        try:
            session.execute("ALTER SYSTEM SET synchronous_standby_names = 'nobody'")
            session.execute("SELECT pg_reload_conf()")
            yield _caught(session, "SyncRep")
        finally:
            session.execute("ALTER SYSTEM RESET synchronous_standby_names")
            session.execute("SELECT pg_reload_conf()")


def cut_off(backends: list[int]) -> int:
    """End these backends' connections, and return how many were ended."""
    with _session() as session:
        ended = "SELECT FROM unnest(%s::int[]) AS pid WHERE pg_terminate_backend(pid, 1000)"
        return session.execute(ended, [backends]).rowcount


def _caught(
    watcher: psycopg.Connection, event: str, locker: psycopg.Connection | None = None
) -> list[int]:
    """Wait for groups to be held. Other commits are let go, as the next group may need them."""
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < give_up_at:
        if locker:
            locker.execute("BEGIN; LOCK runs_tally IN SHARE MODE")
        time.sleep(0.03)
        if caught := watcher.execute(_WAITING, [event]).fetchall():
            return [pid for (pid,) in caught]
        if locker:
            locker.execute("ROLLBACK")
        else:
            watcher.execute(_LET_GO)
    return []


def _session() -> psycopg.Connection:
    def connected() -> psycopg.Connection | None:
        try:
            return psycopg.connect(settings.DATABASE_CONNINFO, autocommit=True)
        except psycopg.OperationalError:
            return None

    return until(connected)
