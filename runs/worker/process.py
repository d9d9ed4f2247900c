"""A worker: it claims queued runs, and advances each as a coroutine on the event loop."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial

from django.db import InterfaceError, OperationalError, connection

from approvals.errors import Conflict
from runs import journal
from runs.config import catalog
from runs.core.decide import interruptions
from runs.core.format.reasons import Reason
from runs.core.state.run_state import State
from runs.doors import sandboxes
from runs.execution.claimed_run import ClaimedRun, Superseded
from runs.execution.leases import Leaseholder, LocalLease
from runs.journal import scheduling
from runs.system import blocking, event_loop, logs, wakeups
from runs.worker import loop, sweeper
from runs.worker.chores import Chores, safely

# How long a run keeps its place while another agent's runs wait, and while its own agent's do.
SLICE_SECONDS = 5
OWN_SLICE_SECONDS = 60
# How long model calls and reads may go on after SIGTERM. An effect always gets its whole timeout.
GRACE_SECONDS = 10
# Few enough that a decision never waits long behind a batch, and other workers get their share.
CLAIMED_AT_ONCE = 25
# How soon to look again when the runs whose turn it is were locked.
_AGAIN_SECONDS = 0.05

logger = logging.getLogger(__name__)


class RunWorker:
    """One worker process, apart from Celery. It advances up to `threads` runs at once."""

    def __init__(self, threads: int, wake: Callable[[], None] | None = None) -> None:
        self.leases = Leaseholder(threads)
        self.chores = Chores(self.leases, wake or self.wake)
        self._woken = threading.Event()
        self._claiming = threading.Thread(target=self._claim_when_woken, daemon=True)
        self._advancing: set[Future[bool]] = set()
        self._is_anyone_in_line = False
        self._last_served: dict[str, float] = {}
        self._last_heads: tuple[float, list[scheduling.Head]] = (0, [])

    def start(self) -> None:
        """Start claiming runs, and doing the chores."""
        self.chores.start()
        self._claiming.start()
        threading.Thread(target=wakeups.listen, args=[self.wake], daemon=True).start()

    def wake(self) -> None:
        """Have the worker look for runs to claim. Any thread may call this, at no cost."""
        self._woken.set()

    def begin_stopping(self) -> None:
        """Claim no more runs, and hand each run back when its calls have ended.

        Model calls and reads are dropped after `GRACE_SECONDS`.
        """
        self.leases.stopping = True
        if held := self.leases.held:
            logger.warning("Stopping once the calls of %d runs have ended.", len(held))
        timer = threading.Timer(GRACE_SECONDS, self.leases.abort_all)
        timer.daemon = True
        timer.start()

    def stop(self) -> None:
        """Wait until every run has been handed back, and then end the chores."""
        if not self.leases.stopping:
            self.begin_stopping()
        self.wake()
        if self._claiming.is_alive():
            self._claiming.join()
        wait(self._advancing.copy())
        self.chores.stop()

    def work(self) -> None:
        """Advance whichever run is next, and then the next, until none may be claimed."""
        while self.take_turn(lambda: next(iter(self._claim(self._next_in_line(1))), None)):
            pass

    def take_turn(
        self, claim: Callable[[], tuple[LocalLease, journal.JournalWriter] | None]
    ) -> bool:
        """Claim a run, and block until it stops or yields. False if none was claimed."""
        try:
            with catalog.pinned():
                if self.leases.stopping or not (claimed := claim()):
                    return False
                run = ClaimedRun(*claimed)
        except (Conflict, OperationalError, InterfaceError) as error:
            logger.warning("A run was left for later: %s", error)
            return False
        finally:
            connection.close()
        return event_loop.start(self._advance(run)).result()

    def _claim_when_woken(self) -> None:
        is_contended = False
        while not self.leases.stopping:
            self._woken.wait(_AGAIN_SECONDS if is_contended else None)
            self._woken.clear()
            is_contended = bool(safely(self._start_a_batch))

    def _start_a_batch(self) -> bool:
        """Claim the next runs and start them. Return whether some could not be claimed."""
        with catalog.pinned():
            heads = [] if self.leases.stopping else self._next_in_line(CLAIMED_AT_ONCE)
            runs = [ClaimedRun(*claimed) for claimed in self._claim(heads)]
        # Outside the block, or each run would inherit the pinned configuration for good.
        for run in runs:
            self._advancing.add(future := event_loop.start(self._advance(run)))
            future.add_done_callback(self._forget)
        if len(runs) == CLAIMED_AT_ONCE:
            self.wake()
        return len(runs) < len(heads)

    def _forget(self, advanced: Future[bool]) -> None:
        self._advancing.discard(advanced)
        if self._is_anyone_in_line:
            self.wake()
        if error := advanced.exception():
            logger.error("A run could not be advanced.", exc_info=error)

    def _next_in_line(self, most: int) -> list[scheduling.Head]:
        # True while it is not known, so that a run which ends meanwhile has us look again.
        self._is_anyone_in_line = True
        if (most := min(most, self.leases.room_with_errands)) <= 0:
            return []
        has_room, heads = self.leases.free_threads > 0, scheduling.heads(most)
        for_others = sandboxes.agents_for_others(self.leases.sandbox_problem)
        heads = [head for head in heads if head.agent not in for_others]
        spare = self.leases.free_threads - self.leases.threads // 2
        chosen = scheduling.claimable(heads, has_room, self._last_served, spare)[:most]
        self._is_anyone_in_line = len(heads) > len(chosen) or not has_room
        return chosen

    def _claim(
        self, heads: list[scheduling.Head]
    ) -> list[tuple[LocalLease, journal.JournalWriter]]:
        claimed = self.leases.claim_all([head.run_id for head in heads]) if heads else []
        for _, writer in claimed:
            self._last_served[writer.state.agent] = time.monotonic()
        return claimed

    async def _advance(self, run: ClaimedRun) -> bool:
        """Advance a run until it stops or yields, and let it go. False if it was left for later."""
        try:
            with logs.about(run.lease.run_id):
                await self._advance_past_one_error(run)
                await run.do(sweeper.tell_parent, run.state)
                await run.do(sweeper.follow_up, run.lease.run_id, run.state)
                logger.info("Let go of a run that is %s (%s).", run.state.status, run.state.reason)
        except Superseded:
            logger.info("Run %s was cancelled or taken over.", run.lease.run_id)
        except (Conflict, OperationalError, InterfaceError) as error:
            logger.warning("A run was left for later: %s", error)
            return False
        finally:
            self.leases.release(run.lease)
        return True

    async def _advance_past_one_error(self, run: ClaimedRun) -> None:
        began = looked_at = time.monotonic()

        def reason_to_yield() -> Reason | None:
            nonlocal looked_at
            if self.leases.stopping:
                return Reason.HANDED_BACK
            if (now := time.monotonic()) - looked_at < SLICE_SECONDS:
                return None
            reason, looked_at = self._someone_elses_turn(run.state, now - began), now
            if reason:
                # One run that waits is no reason for many to yield.
                self._last_heads = (0, [])
            return reason

        try:
            await loop.advance(run, reason_to_yield)
        except Superseded:
            raise
        except Exception as error:
            logger.exception("Run %s met an unexpected error.", run.lease.run_id)
            await blocking.in_a_thread(blocking.FOR_COMMITS, run.catch_up)
            why = f"It met an unexpected {type(error).__name__}; the worker's log has the rest."
            await run.do(partial(interruptions.lose_worker, run.writer, self.leases.name, why))
            await loop.advance(run, reason_to_yield)

    def _someone_elses_turn(self, state: State, seconds: float) -> Reason | None:
        """Return why a run that has had its place for `seconds` should yield it, or None."""
        read_at, heads = self._last_heads
        if time.monotonic() - read_at > SLICE_SECONDS / 5:
            _, heads = self._last_heads = time.monotonic(), scheduling.heads()
        is_full, agent = self.leases.free_threads <= 0, state.agent
        for head in (each for each in heads if not each.is_of_a_backtest):
            if state.setup.replays:
                if is_full and head.has_room:
                    return Reason.HANDED_BACK
            elif head.agent == agent:
                if seconds >= OWN_SLICE_SECONDS and (is_full or not head.has_room):
                    return Reason.TURN_ENDED
            elif is_full and head.has_room and head.running < scheduling.running(agent):
                return Reason.HANDED_BACK
        return None
