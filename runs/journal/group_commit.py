"""Committing the entries of every run that is ready in one statement, from the event loop.

Nothing waits for a group to fill: a group is whatever became ready while the last one was written.
"""

import asyncio
import logging
from collections import deque
from contextvars import Context

import psycopg
from django.conf import settings

from runs.journal import companion_rows, store, swap
from runs.journal.swap import Swap
from runs.journal.writer import JournalWriter

MOST_RUNS = 100
# Locked runs are skipped, but a pool's row cannot be. So the whole group gives up on it soon.
# The statement's plan is made once, perhaps while the tables are still tiny.
_SET_UP = """
SET lock_timeout = '200ms'; SET jit = off;
SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off
"""

logger = logging.getLogger(__name__)


class _Writer:
    """The one task and connection through which a process's groups are written."""

    def __init__(self) -> None:
        self._ready: deque[tuple[Swap, asyncio.Future[bool]]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._database: psycopg.AsyncConnection | None = None

    async def write(self, own: Swap) -> bool:
        """Return True once the swap is durable, or False if it was not made or may not be."""
        loop = asyncio.get_running_loop()
        self._ready.append((own, outcome := loop.create_future()))
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._write_all(), context=Context())
        is_durable: bool = await outcome
        return is_durable

    async def _write_all(self) -> None:
        while self._ready:
            group = [self._ready.popleft() for _ in range(min(MOST_RUNS, len(self._ready)))]
            try:
                moved = await self._execute([own for own, _ in group])
            except Exception as error:
                # The runs are tried one by one, so each meets only an error of its own.
                is_usual = isinstance(error, psycopg.OperationalError | psycopg.IntegrityError)
                level = logging.DEBUG if is_usual else logging.WARNING
                logger.log(level, "A grouped commit met a %s.", type(error).__name__)
                moved = set()
            for place, (_, outcome) in enumerate(group):
                if not outcome.done():
                    outcome.set_result(place in moved)

    async def _execute(self, swaps: list[Swap]) -> set[int]:
        if self._database is None or self._database.closed:
            self._database = await psycopg.AsyncConnection.connect(
                settings.DATABASE_CONNINFO, autocommit=True
            )
            await self._database.execute(_SET_UP)
        values = swap.values_for(swaps)
        cursor = await self._database.execute(swap.SKIPPING_LOCKED, values, prepare=True)
        return {place for (place,) in await cursor.fetchall()}


_writer = _Writer()


async def commit(writer: JournalWriter, revision: int) -> bool:
    """Store a worker's entries with those of other runs, and return True once they are durable.

    After False, call `store.commit`, which waits for locks and finds out what stood in the way.
    """
    if not writer.records:
        return True
    if companion_rows.are_needed(writer):
        return False
    if is_durable := await _writer.write(own := Swap.of(writer, revision, is_whole=True)):
        for announce in store.announcements(writer):
            announce()
        writer.move_on(own.head)
    return is_durable
