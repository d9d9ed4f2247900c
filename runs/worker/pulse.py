"""Measuring how late the event loop is, and showing a supervisor that it still turns."""

import asyncio
import os
import time
from collections import deque
from concurrent.futures import Future
from contextlib import suppress

from runs.system import event_loop

# The variable in which a supervisor names a file, whose time is then updated at every tick.
FILE = "LOOPWARDEN_PULSE_FILE"
TICK_SECONDS = 0.25
REMEMBERED_SECONDS = 60


class Pulse:
    def __init__(self) -> None:
        self._due_at = float("inf")
        self._lags = deque([0.0], maxlen=int(REMEMBERED_SECONDS / TICK_SECONDS))

    def start(self) -> Future[None]:
        self._due_at = time.monotonic()
        return event_loop.start(self._tick())

    @property
    def lag(self) -> float:
        """The seconds by which the loop is late now."""
        return max(0, time.monotonic() - self._due_at)

    @property
    def longest_lag(self) -> float:
        """The most seconds by which the loop was late in about the last minute."""
        return max(self.lag, *self._lags.copy())

    async def _tick(self) -> None:
        path = os.environ.get(FILE)
        while True:
            self._due_at = time.monotonic() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            self._lags.append(self.lag)
            if path:
                with suppress(OSError):
                    os.utime(path)
