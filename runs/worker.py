"""A worker process: its threads advance runs, while it keeps their leases and sweeps."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from django.conf import settings
from django.db import Error, InterfaceError, OperationalError, connection

from approvals.errors import Conflict
from runs import loop, sweeper
from runs.claim import Claim, Superseded
from runs.core import interruptions
from runs.core.states import Status
from runs.leases import Leaseholder
from runs.models import Run, Worker

SLICE_SECONDS = 20
SWEEP_SECONDS = 0.5
# After SIGTERM, for model calls and reads. An effect always gets its whole timeout.
GRACE_SECONDS = 10

logger = logging.getLogger(__name__)


class RunWorker:
    def __init__(self, threads: int) -> None:
        self.leases = Leaseholder(threads)
        self._stopped = threading.Event()
        self._chores: list[threading.Thread] = []

    def start(self) -> None:
        Worker.forget_the_long_dead()
        connection.close()
        # Often enough to drop the model call of a cancelled run within two seconds.
        self._repeat(self.leases.heartbeat, min(1.0, settings.LEASE_SECONDS / 4))
        self._repeat(self._sweep, SWEEP_SECONDS)

    def begin_stopping(self) -> None:
        """Runs are handed back as their calls end."""
        self.leases.stopping = True
        if holds := self.leases.holds:
            logger.warning("Stopping once the calls of %d runs have ended.", len(holds))
        timer = threading.Timer(GRACE_SECONDS, self.leases.abort_all)
        timer.daemon = True
        timer.start()

    def stop(self) -> None:
        self._stopped.set()
        for chore in self._chores:
            chore.join(timeout=2)
        with suppress(Error):
            self.leases.retire()

    def advance(self, run_id: uuid.UUID) -> None:
        """Claim the run if it is queued, and step until it stops or its time slice ends."""
        try:
            if not self.leases.stopping and (claimed := self.leases.claim(run_id)):
                try:
                    self._drive(Claim(*claimed))
                finally:
                    self.leases.release(claimed[0])
        except Superseded:
            logger.info("Run %s was cancelled or taken over.", run_id)
        except (Conflict, OperationalError, InterfaceError) as error:
            logger.warning("Run %s was left for later: %s", run_id, error)
        finally:
            connection.close()

    def _drive(self, claim: Claim) -> None:
        slice_ends = time.monotonic() + SLICE_SECONDS

        def should_yield() -> bool:
            nonlocal slice_ends
            if self.leases.stopping:
                return True
            if self.leases.free_threads or time.monotonic() < slice_ends:
                return False
            slice_ends = time.monotonic() + SLICE_SECONDS
            return Run.objects.filter(state=Status.QUEUED).exists()

        try:
            loop.drive(claim, should_yield)
        except Superseded:
            raise
        except Exception as error:
            logger.exception("Run %s met an unexpected error.", claim.hold.run_id)
            claim.catch_up()
            why = f"It met an unexpected {type(error).__name__}; the worker's log has the rest."
            interruptions.lose_worker(claim.tip, self.leases.name, why)
            loop.drive(claim, should_yield)

    def _sweep(self) -> None:
        sweeper.sweep(room=self.leases.free_threads, held=[h.run_id for h in self.leases.holds])

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        def until_stopped() -> None:
            while not self._stopped.is_set():
                try:
                    chore()
                except (OperationalError, InterfaceError) as error:
                    logger.warning("The database did not answer: %s", error)
                except Exception:
                    logger.exception("A worker's routine task failed; it will run again.")
                finally:
                    connection.close()
                self._stopped.wait(seconds)

        self._chores.append(threading.Thread(target=until_stopped, daemon=True))
        self._chores[-1].start()
