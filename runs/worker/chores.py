"""What a worker does by the clock: its heartbeat, the sweep, triggers, notifications and purges."""

import logging
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from django.conf import settings
from django.db import Error, InterfaceError, OperationalError, connection

from runs.config import catalog
from runs.doors import notifications, sandboxes, servers, slack
from runs.execution.leases import Leaseholder
from runs.history import retention
from runs.journal import workspace_objects
from runs.models import Worker
from runs.proving import backtesting, rollouts
from runs.reports import late_changes
from runs.triggers import clockwork
from runs.triggers.mail import reader
from runs.worker import sweeper
from runs.worker.pulse import Pulse

SWEEP_SECONDS = 0.5
_WHEN_DUE = ("triggers", "mailboxes", "notifications", "servers", "backtests", "rollouts")

T = TypeVar("T")
Job = Callable[[], None]
logger = logging.getLogger(__name__)


class Chores:
    """One worker's recurring work. `wake` is called when a queued run is overdue."""

    def __init__(self, leases: Leaseholder, wake: Job) -> None:
        # Where jobs go that may take long, so that one which hangs delays no other.
        self.hand_over: Callable[[Job], object] = _in_a_thread
        self._leases, self._wake = leases, wake
        self._pulse, self._slack = Pulse(), slack.Listeners()
        self._not_purged: set[uuid.UUID] = set()
        self._purging = threading.Lock()
        self._stopped = threading.Event()
        self._due = {name: threading.Event() for name in _WHEN_DUE}
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        Worker.forget_the_long_dead()
        connection.close()
        self._pulse.start()
        # Often enough to drop the model call of a cancelled run within two seconds.
        self._repeat(self._beat, min(1.0, settings.LEASE_SECONDS / 4))
        self._repeat(self.sweep, SWEEP_SECONDS)
        self._repeat(self.fire_triggers, 0, when="triggers")
        self._repeat(self._read_mail, 0, when="mailboxes")
        self._repeat(self._notify, 1, when="notifications")
        self._repeat(self._check_servers, 2, when="servers")
        self._repeat(backtesting.advance_all, 0, when="backtests")
        self._repeat(rollouts.stop_those_past_limits, 2, when="rollouts")
        self._repeat(servers.close_unused, 2)
        self._repeat(self._slack.tend, 2)
        self._repeat(partial(self._aside, self._purge), 60)
        self._repeat(self.check_the_sandbox, 5)
        self._repeat(sandboxes.evict, 60)

    def stop(self) -> None:
        """End the chores, leave the list of workers, and close the connections to servers."""
        for event in (self._stopped, *self._due.values()):
            event.set()
        for thread in self._threads:
            thread.join(timeout=2)
        with suppress(Error):
            self._leases.retire()
        servers.close_all()
        self._slack.close()

    def sweep(self) -> None:
        held = [lease.run_id for lease in self._leases.held]
        if sweeper.sweep(held=held, aside=self._aside, on_due=lambda name: self._due[name].set()):
            self._wake()

    def fire_triggers(self) -> None:
        for name in clockwork.due():
            safely(partial(clockwork.advance, name))

    def check_the_sandbox(self) -> None:
        """Find out whether this worker has a sandbox, if one is needed. Its beats tell others."""
        if self._leases.sandbox_problem != "" and catalog.current().document.needs_a_sandbox:
            connection.close()
            self._leases.sandbox_problem = sandboxes.problem()

    def _beat(self) -> None:
        """Renew the leases, unless the loop has stopped: other workers must then take the runs."""
        if self._pulse.lag > settings.LEASE_SECONDS:
            logger.error("The event loop has not turned for %.0f seconds.", self._pulse.lag)
        else:
            self._leases.heartbeat(self._pulse.longest_lag)

    def _purge(self) -> None:
        if self._purging.acquire(blocking=False):
            try:
                late_changes.forget_old()
                while retention.purge_due(self._not_purged) and not self._leases.stopping:
                    pass
                workspace_objects.collect()
            finally:
                self._purging.release()

    def _read_mail(self) -> None:
        for name in [] if self._leases.stopping else reader.claim_due():
            self._aside(partial(reader.read, name))

    def _notify(self) -> None:
        for name in [] if self._leases.stopping else notifications.claim_due():
            self._aside(partial(notifications.deliver, name))

    def _check_servers(self) -> None:
        is_for_others = bool(self._leases.sandbox_problem) and Worker.any_has_a_sandbox()
        for name in (
            [] if self._leases.stopping else servers.claim_due(leave_confined=is_for_others)
        ):
            self._aside(partial(servers.check, name))

    def _aside(self, job: Job) -> None:
        self.hand_over(partial(safely, job))

    def _repeat(self, chore: Job, seconds: float, *, when: str = "") -> None:
        """Do a chore again and again, with a pause between. With `when`, only if that is due."""

        def until_stopped() -> None:
            while (not when or self._due[when].wait()) and not self._stopped.is_set():
                if when:
                    self._due[when].clear()
                safely(chore)
                self._stopped.wait(seconds)

        self._threads.append(threading.Thread(target=until_stopped, daemon=True))
        self._threads[-1].start()


def safely(chore: Callable[[], T]) -> T | None:
    """Do a chore, log its failure, and give back the database connection."""
    try:
        return chore()
    except (OperationalError, InterfaceError) as error:
        logger.warning("The database did not answer: %s", error)
    except Exception:
        logger.exception("A worker's routine task failed; it will run again.")
    finally:
        connection.close()
    return None


def _in_a_thread(job: Job) -> None:
    threading.Thread(target=job, daemon=True).start()
