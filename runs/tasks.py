"""The Celery entry point: one task, which is only a wake-up."""

import warnings

from celery import signals
from celery.exceptions import SecurityWarning

from runs import wakeups
from runs.broker import app
from runs.worker import RunWorker


def serve(threads: int) -> None:
    """Work until SIGTERM or SIGINT."""
    worker = RunWorker(threads)

    def work() -> None:
        worker.work()

    # Its warning about root is about pickled messages, and only JSON is accepted here.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    app.task(name=wakeups.TASK)(work)
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_ready.connect(lambda **_: worker.start(), weak=False)
    signals.worker_shutting_down.connect(lambda **_: worker.begin_stopping(), weak=False)
    try:
        app.Worker(
            pool="threads",
            # The spare ones carry out decisions while the rest are busy.
            concurrency=threads + max(4, threads // 10),
            quiet=True,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        ).start()
    finally:
        worker.stop()
