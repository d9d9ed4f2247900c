"""Running the children of `up`: restart one that dies, and stop them all in order."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from console import environment
from console.stack import orphans
from console.stack.progress import say
from runs.worker.pulse import FILE as PULSE_FILE

TICK_SECONDS = 0.2
STOP_SECONDS = 20
FAILED_FIRST_STARTS = 3


@dataclass
class Child:
    """A process that the supervisor keeps running. `arguments` follow `python -m`."""

    name: str
    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    # Whether to stop this child after the others, which may still be calling it.
    stops_last: bool = False
    # Whether to wait past `STOP_SECONDS`, as for a worker whose effects in flight must not be cut
    # off.
    takes_its_time: bool = False
    # A file that the child touches for as long as its event loop turns.
    pulse_file: Path | None = None

    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0
    restart_at: float = 0
    quick_deaths: int = 0
    last_pulse: int | None = None
    silent_ticks: int = 0

    def tend(self) -> None:
        """Start the process if it is not running, with a growing delay if it keeps dying."""
        now = time.monotonic()
        if self.process and self._has_stopped_turning():
            say(f"The {self.name} has not moved for {_patience():.0f} seconds, so it is killed.")
            self.process.kill()
        if self.process and (code := self.process.poll()) is not None:
            how = f"by signal {-code}" if code < 0 else f"with exit code {code}"
            say(f"The {self.name} stopped {how} (process {self.process.pid}). Starting it again.")
            self.quick_deaths = self.quick_deaths + 1 if now - self.started_at < 10 else 0
            self.restart_at = now + min(10, 0.25 * (2 ** min(self.quick_deaths, 6) - 1))
            assert self.process.stdin
            self.process.stdin.close()
            self.process = None
        if self.process is None and now >= self.restart_at:
            own = {orphans.SUPERVISED: "1", "LOOPWARDEN_HOME": str(environment.home().path)}
            if self.pulse_file:
                self.pulse_file.touch()
                os.utime(self.pulse_file, ns=(0, 0))
                own[PULSE_FILE] = str(self.pulse_file)
            variables = os.environ | self.variables | own
            self.process = orphans.run_module(self.arguments, stdin=subprocess.PIPE, env=variables)
            self.started_at = now

    def _has_stopped_turning(self) -> bool:
        """Whether a child that has had a pulse has lost it.

        Ticks are counted, not seconds, so that a machine which wakes from sleep kills nobody.
        """
        pulse = 0
        with suppress(OSError):
            pulse = self.pulse_file.stat().st_mtime_ns if self.pulse_file else 0
        self.silent_ticks = self.silent_ticks + 1 if pulse and pulse == self.last_pulse else 0
        self.last_pulse = pulse
        return self.silent_ticks == int(_patience() / TICK_SECONDS)


def _patience() -> float:
    """Return the seconds for which a loop may stand still. By then its leases have run out."""
    return max(10, 2 * environment.lease_seconds())


class Supervisor:
    """Keeps the children running until a signal comes. A second Ctrl-C kills them."""

    def __init__(self) -> None:
        self._signals = 0
        # Until `run`, there is no child to wait for, so a signal simply ends the command.
        for number in (signal.SIGTERM, signal.SIGHUP):
            self._handle(number, signal.default_int_handler)

    def run(
        self,
        children: list[Child],
        *,
        is_ready: Callable[[], bool],
        on_ready: Callable[[], None],
        on_tick: Callable[[], None],
    ) -> None:
        """Run the children until a signal. `on_ready` is called once, when `is_ready` holds."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            self._handle(number, self._count_signal)
        say("Starting the web server and the workers…")
        ready = False
        try:
            while not self._signals:
                on_tick()
                for child in children:
                    child.tend()
                    if not ready and child.quick_deaths >= FAILED_FIRST_STARTS:
                        raise environment.SetupError(f"The {child.name} cannot start; see above.")
                if not ready and (ready := is_ready()):
                    on_ready()
                time.sleep(TICK_SECONDS)
        finally:
            say("Stopping. Calls in flight may finish; press Ctrl-C again to cut them off.")
            self._stop([child for child in children if not child.stops_last])
            self._stop([child for child in children if child.stops_last])

    def _stop(self, children: list[Child]) -> None:
        running = [(child, child.process) for child in children if child.process]
        for _, process in running:
            process.terminate()
        give_up_at = time.monotonic() + STOP_SECONDS
        while running := [pair for pair in running if pair[1].poll() is None]:
            for child, process in running:
                is_late = time.monotonic() > give_up_at and not child.takes_its_time
                if self._signals > 1 or is_late:
                    process.kill()
            time.sleep(0.05)

    def _count_signal(self, number: int, frame: object) -> None:
        self._signals = self._signals + 1 if number == signal.SIGINT else max(self._signals, 1)

    @staticmethod
    def _handle(number: int, handler: Callable[..., object]) -> None:
        # Under nohup, a hang-up is meant to be ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
