"""Telling workers that a run is queued: through the queue, and sooner by a `NOTIFY`.

A wake-up carries nothing, because a worker chooses its runs when it wakes. Duplicates are
harmless, and the sweeper makes up for wake-ups that are lost.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
from django.conf import settings
from django.db import Error, connection

TASK = "runs.work"
CHANNEL = "loopwarden_work"
# One message has a worker claim all that it can, so a burst of runs needs few. The wait also keeps
# the work of publishing out of the way of the `NOTIFY` and of the call that it leads to.
PUBLISH_AFTER_SECONDS = 0.2

logger = logging.getLogger(__name__)


class _Sender:
    """Sends from a thread of its own, so that a dead broker delays no page and no commit.

    Wake-ups that come while one is being sent are sent as one.
    """

    def __init__(self, send: Callable[[], None], after: float = 0) -> None:
        self._send, self._after = send, after
        self._is_due, self._is_urgent = threading.Event(), threading.Event()
        self._thread = ThreadPoolExecutor(1, "wakeups")

    def request(self) -> None:
        if not self._is_due.is_set():
            self._is_due.set()
            self._thread.submit(self._send_soon)

    def flush(self) -> None:
        self._is_urgent.set()
        self._thread.submit(self._is_urgent.clear).result()

    def _send_soon(self) -> None:
        self._is_urgent.wait(self._after)
        self._is_due.clear()
        self._send()


def wake() -> None:
    """Ask for the workers to be woken, without waiting for that."""
    for sender in _SENDERS:
        sender.request()


def flush() -> None:
    """Wait until every wake-up so far has been sent, or has failed."""
    for sender in _SENDERS:
        sender.flush()


def listen(on_wakeup: Callable[[], None]) -> None:
    """Call `on_wakeup` for each `NOTIFY`, and whenever one may have been missed. It never ends."""
    while True:
        with (
            suppress(psycopg.Error),
            psycopg.connect(settings.DATABASE_CONNINFO, autocommit=True) as database,
        ):
            database.execute(f"LISTEN {CHANNEL}")
            on_wakeup()
            for _ in database.notifies():
                on_wakeup()
        time.sleep(0.5)


def _notify() -> None:
    """Send the hint. Notifying transactions queue on one lock, so it is never part of a commit."""
    with suppress(Error), connection.cursor() as cursor:
        cursor.execute(f"NOTIFY {CHANNEL}")
    connection.close()


def _publish() -> None:
    from runs.system.broker import app  # Slow to import, and most commands wake nobody.

    try:
        app.send_task(TASK)
    except Exception as error:
        logger.warning("The queue is unreachable, so runs wait for the sweeper: %s", error)


_SENDERS = (_Sender(_notify), _Sender(_publish, PUBLISH_AFTER_SECONDS))
