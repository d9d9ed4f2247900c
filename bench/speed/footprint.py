"""What the whole stack takes from its machine: the web process, the worker and Postgres."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
from django.db import connection
from django.utils import timezone

from bench.installation import copy_runs
from bench.speed.contenders import Instant, Loopwarden
from console import environment
from runs.core.format.status import STOPPED
from runs.models import Run
from tests.support.waiting import until

PARKED, SLOW, IDLE_SECONDS = 50_000, 5000, 30
_WORDS = "Where is the kettle that I ordered from you? " * 900  # 40 kB


@dataclass(frozen=True)
class StepCost:
    worker_ms: float
    postgres_ms: float
    log_bytes: float


def park(ours: Loopwarden) -> None:
    """Copies of one real run that waits for an approval."""
    run = Run.objects.filter(id=ours.start("steps=2 pay").id)
    until(run.filter(state="needs_human").exists)
    copy_runs([str(run.get().id)], PARKED - 1)
    _ask("VACUUM ANALYZE")
    _ask("CHECKPOINT")


def step_cost(ours: Loopwarden, runs: int, steps: int) -> StepCost:
    def counters() -> list[float]:
        written = float(_ask("SELECT pg_current_wal_lsn() - '0/0'"))
        return [1000 * _cpu(psutil.Process(ours.worker.pid)), 1000 * _cpu(_postgres()), written]

    before = counters()
    ours.seconds_for(runs, steps)
    return StepCost(*((b - a) / (runs * steps) for a, b in zip(before, counters(), strict=True)))


def idle_percent(ours: Loopwarden) -> float:
    connection.close()
    time.sleep(3)
    before = sum(map(_cpu, _stack(ours)))
    time.sleep(IDLE_SECONDS)
    return 100 * (sum(map(_cpu, _stack(ours))) - before) / IDLE_SECONDS


@dataclass
class Peak:
    megabytes: float = 0
    connections: int = 0


@contextmanager
def loaded(ours: Loopwarden, instant: Instant) -> Iterator[Peak]:
    """Keep `SLOW` runs in a model call for the block. The peak is from their start to their end."""
    peak, over = Peak(), threading.Event()

    def watch() -> None:
        while not over.wait(2):
            family = [p for top in _stack(ours) for p in (top, *top.children(recursive=True))]
            peak.megabytes = max(peak.megabytes, sum(map(_pss, family)) / 10**6)
            connected = _ask("SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL")
            peak.connections = max(peak.connections, int(connected))
        connection.close()

    threading.Thread(target=watch, daemon=True).start()
    began = timezone.now()
    for number in range(SLOW):
        ours.start(f"steps=1 held {number} {_WORDS}")
    until(lambda: instant.seen()["thinking"] >= SLOW, 240)
    yield peak
    instant.release()
    runs = Run.objects.filter(created_at__gte=began, title__startswith="steps=1 held")
    while runs.exclude(state__in=STOPPED).exists():
        time.sleep(2)
    over.set()
    assert runs.filter(reason="verified").count() == SLOW


def _postgres() -> psutil.Process:
    """Its keeper, whose descendants are the server's processes."""
    pid = (environment.home().data / "postmaster.pid").read_text().split()[0]
    return psutil.Process(int(pid)).parents()[0]


def _stack(ours: Loopwarden) -> list[psutil.Process]:
    return [psutil.Process(ours.worker.pid), psutil.Process(ours.web.pid), _postgres()]


def _cpu(top: psutil.Process) -> float:
    seconds = 0.0
    for process in (top, *top.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def _pss(process: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess):
        return process.memory_full_info().pss
    return 0


def _ask(statement: str) -> float:
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone()[0] if cursor.description else 0
