"""The Celery entry point. Its one task is a wake-up, and its threads carry the longer chores."""

import gc
import resource
import warnings
from contextlib import suppress

from celery import signals
from celery.exceptions import SecurityWarning

from runs.system import wakeups
from runs.system.broker import app
from runs.worker.chores import Job
from runs.worker.process import RunWorker

CHORE_THREADS = 32
# A run has up to 16 reads in flight, each on a socket. The usual limit on open files is 1,024.
OPEN_FILES = 100_000


def serve(threads: int) -> None:
    """Run a worker that advances this many runs at once, until SIGTERM or SIGINT."""

    def hand_over(job: Job) -> None:
        """Give a job to Celery's threads, but not through the queue, which may be down."""
        with suppress(RuntimeError):  # The pool is stopping.
            celery.pool.apply_async(job, callback=lambda _: None)

    def wake() -> None:
        worker.wake()

    worker = RunWorker(threads)
    worker.chores.hand_over = hand_over
    _allow_more_open_files()
    # Celery's warning against running as root concerns pickled messages. Only JSON is accepted.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    app.task(name=wakeups.TASK)(wake)
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_ready.connect(lambda **_: worker.start(), weak=False)
    signals.worker_shutting_down.connect(lambda **_: worker.begin_stopping(), weak=False)
    celery = app.Worker(
        pool="threads",
        concurrency=CHORE_THREADS,
        quiet=True,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    # Imported modules are never garbage, and every run would stand still while they are walked.
    gc.freeze()
    try:
        celery.start()
    finally:
        worker.stop()


def _allow_more_open_files() -> None:
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if most == resource.RLIM_INFINITY else min(OPEN_FILES, most)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, wanted), most))
