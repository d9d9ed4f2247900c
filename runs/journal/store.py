"""Appending to journals from a thread: under a run's lock, or as a worker that holds its lease.

Locks are taken in one order: the configuration, runs (ancestor first), requests, pools by name.
"""

import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from django.db import DEFAULT_DB_ALIAS, connection, transaction

from runs.core.format.status import ENDED, Status
from runs.journal import companion_rows, swap
from runs.journal.swap import Swap
from runs.journal.writer import JournalWriter, Overtaken
from runs.limits import ledger
from runs.models import JournalEntry, Run
from runs.reports import tracing
from runs.system import clock, live_hints, wakeups
from runs.system.prepared import preparing_cursor

_COLUMNS = ("id", "title", "epoch", "seq", "head", "checkpoint_version", "checkpoint")
_LOCK = f"""
SELECT clock_timestamp(), {", ".join(_COLUMNS)} FROM runs_run WHERE id = ANY(%s) FOR NO KEY UPDATE
"""


@contextmanager
def locked(run_id: uuid.UUID) -> Iterator[JournalWriter]:
    """Hold the run's lock, then commit what was added. An exception commits nothing."""
    with transaction.atomic():
        writer = lock(run_id)
        assert writer, run_id
        yield writer
        append(writer)


def lock(run_id: uuid.UUID, *, skip_locked: bool = False) -> JournalWriter | None:
    """Lock a run and return its writer, or None if the run is missing or was skipped.

    The caller is in a transaction, and calls `append` before it ends.
    """
    runs = lock_rows([run_id], skip_locked=skip_locked)
    return JournalWriter(runs[0]) if runs else None


def lock_rows(run_ids: Collection[uuid.UUID], *, skip_locked: bool) -> list[Run]:
    """Lock these runs, and return as much of their rows as a `JournalWriter` needs."""
    assert connection.in_atomic_block
    asked_at = clock.now()
    with preparing_cursor() as cursor:
        ids = [uuid.UUID(str(each)) for each in run_ids]
        cursor.execute(_LOCK + "SKIP LOCKED" * skip_locked, [ids])
        rows = cursor.fetchall()
    for database_time, *_ in rows[-1:]:
        clock.observe(database_time, asked_at)
    return [Run.from_db(DEFAULT_DB_ALIAS, _COLUMNS, row[1:]) for row in rows]


def append(writer: JournalWriter) -> None:
    """Store the writer's entries. The caller holds the run's lock."""
    append_all([writer])


def append_all(writers: Sequence[JournalWriter]) -> None:
    """Store the entries of several writers together. The caller holds their runs' locks."""
    swaps = [Swap.of(writer, None, is_whole=False) for writer in writers if writer.records]
    _write(swaps)
    for each in swaps:
        each.writer.move_on(each.head)


def commit(writer: JournalWriter, revision: int) -> None:
    """Store a worker's entries without holding the run's lock. Raises `Overtaken`.

    It is safe to call after a database error, whether that met this function or a grouped commit.
    """
    if not writer.records:
        return
    own = Swap.of(writer, revision, is_whole=not companion_rows.are_needed(writer))
    try:
        if own.is_whole:
            _write([own])
        else:
            with transaction.atomic():
                _write([own])
    except Overtaken:
        # An earlier try, whose answer was lost with its connection, may be what overtook this one.
        ours = JournalEntry.objects.filter(run=writer.run_id, seq=writer.state.seq, hash=own.head)
        if not ours.exists():
            raise
    writer.move_on(own.head)


def announcements(writer: JournalWriter) -> Iterator[Callable[[], None]]:
    """Yield the calls that tell workers, pages and traces about entries that are committed."""
    state, before = writer.state, writer.committed
    if state.status is Status.QUEUED:
        yield wakeups.wake
    yield partial(live_hints.changed, writer.run_id)
    if tracing.is_on():
        has_ended = state.status in ENDED and before.status is not state.status
        yield partial(tracing.committed, writer.run_id, writer.records, has_ended)


def _write(swaps: Sequence[Swap]) -> None:
    """Make the swaps and write their companion rows, or raise `Overtaken` if a guard fails."""
    if not swaps:
        return
    with ledger.refusing(Overtaken), preparing_cursor() as cursor:
        cursor.execute(swap.WAITING_FOR_LOCKS, swap.values_for(swaps))
        if cursor.rowcount < len(swaps):
            raise Overtaken
    for each in swaps:
        if not each.is_whole:
            companion_rows.write(each.writer, each.head)
        for announce in announcements(each.writer):
            transaction.on_commit(announce)
