"""Waking a worker for a run. Duplicates are harmless, and the sweeper repeats what is lost."""

import logging
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

TASK = "runs.advance"

logger = logging.getLogger(__name__)
# Its own thread, so that a dead broker delays no page and no commit.
_publisher = ThreadPoolExecutor(1, "wakeups")
_lock = threading.Lock()
_unsent: dict[uuid.UUID, None] = {}


def wake(run_id: uuid.UUID) -> None:
    with _lock:
        _unsent[run_id] = None
    _publisher.submit(_publish)


def flush() -> None:
    _publisher.submit(_publish).result()


def _publish() -> None:
    with _lock:
        runs = list(_unsent)
        _unsent.clear()
    if not runs:
        return
    from runs.broker import app  # Slow to import, and most commands wake nobody.

    try:
        for run_id in runs:
            app.send_task(TASK, [str(run_id)])
    except Exception as error:
        logger.warning("The queue is unreachable, so runs wait for the sweeper: %s", error)
