"""A run in the hands of one worker."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from django.db import InterfaceError, OperationalError, connection

from runs import journal
from runs.config import catalog
from runs.core.decide import attempt_results
from runs.core.format import entries as e
from runs.core.values.cached import cached_property
from runs.execution.context import RunContext
from runs.execution.leases import LocalLease
from runs.journal import group_commit
from runs.models import JournalEntry
from runs.system import blocking, clock, event_loop

# How long a worker keeps a receipt in memory while the database is away.
PATIENCE_SECONDS = 600

T = TypeVar("T")
logger = logging.getLogger(__name__)


class Superseded(Exception):
    """The lease has ended, so this worker may start nothing more for the run."""


class ClaimedRun(RunContext):
    """A run that a worker holds the lease on. One coroutine advances it.

    New entries collect in `writer`, and are committed together just before anything is sent.
    """

    def __init__(self, lease: LocalLease, writer: journal.JournalWriter) -> None:
        super().__init__(writer)
        self.lease = lease
        self._reports: list[attempt_results.Report] = []

    async def do(self, work: Callable[..., T], *arguments: Any, is_heavy: bool = False) -> T:
        """Call `work` on the event loop if it does not block, and otherwise in a thread.

        So it may be begun twice. What the first try added to the run is taken back, and it must
        change nothing else that matters before its first query.
        """
        if not (is_heavy or self._has_large_values):
            go_back, reported = self.writer.savepoint(), len(self._reports)
            try:
                return blocking.refused(work, *arguments)
            except blocking.WouldBlock:
                go_back()
                del self._reports[reported:]
                if self._seen > self.state.seq:
                    self.forget_history()
        async with _turns_of(self.state.lane):
            return await blocking.in_a_thread(blocking.FOR_MOVES, work, *arguments)

    async def unless_aborted(self, calls: Sequence[Awaitable[T]]) -> list[T]:
        """Make calls together, and return their results, or none if the lease is aborted first."""
        aborted, scope = self._aborted, asyncio.timeout(None)
        is_waiting = True

        def drop(_: object) -> None:
            if is_waiting:
                scope.reschedule(0)

        try:
            async with scope:
                aborted.add_done_callback(drop)
                return await event_loop.together(calls)
        except TimeoutError:
            if not scope.expired():
                raise
            return []
        finally:
            is_waiting = False
            aborted.remove_done_callback(drop)

    def report(self, *entries: e.Entry) -> None:
        """Add the entries that say how an attempt ended.

        Unlike other entries, they survive a failed commit: `catch_up` stores them.
        """
        report = attempt_results.Report(list(entries), clock.now())
        self._reports.append(report)
        attempt_results.record(self.writer, report, self.writer.history)

    async def make_durable(self) -> None:
        """Store the new entries, with those of other runs if possible. Raises `Overtaken`."""
        if self._call_history:
            await self.do(self._follow)
        else:
            self._follow()
        if await group_commit.commit(self.writer, self.catalog.revision):
            self._reports.clear()
        else:
            await blocking.in_a_thread(blocking.FOR_COMMITS, self.commit)

    def commit(self) -> None:
        """Store the new entries by themselves, from a thread. Raises `Overtaken`."""
        self._follow()
        persistently(lambda: journal.commit(self.writer, self.catalog.revision))
        self._reports.clear()

    def catch_up(self) -> None:
        """Reload the run after a failed commit. Raises `Superseded` if the lease has ended.

        Attempt results are stored first. Every other uncommitted entry is dropped.
        """
        self.writer = persistently(self._store_reports)
        self._reports.clear()
        self.forget_history()
        if self.writer.epoch != self.lease.epoch:
            raise Superseded
        self.catalog = persistently(catalog.current)

    @property
    def _has_large_values(self) -> bool:
        """Whether a move may handle a large value without reading it from the database first."""
        state = self.state
        arguments = sum(len(call.arguments) for call in state.calls)
        return bool(self.writer.outputs or state.graph) or arguments >= event_loop.SMALL_BYTES

    @cached_property
    def _aborted(self) -> asyncio.Future[None]:
        return asyncio.wrap_future(self.lease.aborted)

    def _store_reports(self) -> journal.JournalWriter:
        with journal.locked(self.writer.run_id) as writer:
            for report in self._reports:
                if not JournalEntry.objects.filter(reports=report.result.attempt).exists():
                    attempt_results.record(writer, report, writer.history)
            writer.outputs.update(self.writer.outputs)
        return writer


@cache
def _turns_of(agent: str) -> asyncio.Semaphore:
    return asyncio.Semaphore(blocking.MOVES_OF_ONE_AGENT)


def persistently(write: Callable[[], T]) -> T:
    """Call `write`, retrying for up to `PATIENCE_SECONDS` while the database is unreachable.

    The connection is closed after every try.
    """
    blocking.announce()
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return write()
        except (OperationalError, InterfaceError) as error:
            if time.monotonic() > give_up_at:
                raise
            logger.warning("The database did not answer; trying again: %s", error)
        finally:
            connection.close()
        time.sleep(0.5)
