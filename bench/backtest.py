"""A backtest of 1,000 runs, through a killed worker, beside live runs of the same agent.

    .venv/bin/python -m bench.backtest

Two real worker processes and Postgres, and an instant scripted model. Each run reads, pays and
ends. Live runs are timed one after another, from their start to their end: first alone, and then
while the backtest goes on. A second backtest has a tenth of the money that it needs.
It exits with 1 if a promise or a target is missed.
"""

import shutil
import statistics
import sys
import time
from collections.abc import Callable
from decimal import Decimal

from tests.conftest import HOME  # Sets Django up on a new home, so it comes first.

# isort: split
import signal

from django.db.models import Sum

from bench.batch import start_worker
from console.stack import database
from runs.actions import backtests
from runs.journal.verification import Verifier
from runs.models import Backtest, Lease, Run
from runs.proving import reports
from tests.support import effects
from tests.support.processes import Process
from tests.support.servers import calls
from tests.support.waiting import until
from tests.support.world import ADMIN, PAY, READ, World

RUNS = 1000
# A live run may share the processor with a backtest, but must never queue behind it.
DELAY_AT_MOST_MS = 250


def live_ms(world: World, goes_on: Callable[[int], bool]) -> list[float]:
    took: list[float] = []
    while goes_on(len(took)):
        run = world.start()
        until(lambda run=run: world.fresh(run).state == "succeeded", 60)  # type: ignore[misc]
        took.append((run.updated_at - run.created_at).total_seconds() * 1000)
        world.model.requests.clear()
        time.sleep(0.2)
    return took


def kill_one_that_is_busy(workers: list[Process]) -> bool:
    """Frozen first, so that it cannot finish its cases between the look and the kill."""
    for at, worker in enumerate(workers):
        worker.signal(signal.SIGSTOP)
        is_busy = Lease.objects.filter(worker__contains=f":{worker.pid}:").exists()
        worker.signal(signal.SIGKILL if is_busy else signal.SIGCONT)
        if is_busy:
            workers[at] = start_worker()
            return True
    return False


def ended(backtest: Backtest) -> tuple[reports.Report, Decimal]:
    until(lambda: backtests.backtest_get(ADMIN, backtest.id).state != "running", 900)
    spent = Run.objects.filter(backtest=backtest.id).aggregate(cost=Sum("cost"))["cost"]
    return reports.of(ADMIN, backtests.backtest_get(ADMIN, backtest.id)), spent


def measure(world: World, workers: list[Process]) -> dict[str, bool]:
    past = [world.start() for _ in range(RUNS)]
    until(lambda: not Run.objects.exclude(state="succeeded").exists(), 900)
    alone = live_ms(world, lambda count: count < 30)
    effects.draft(world)
    began, backtest = time.time(), effects.start_backtest(*past)
    done = backtest.cases.filter(state="ended")
    beside = live_ms(world, lambda _: done.count() < RUNS * 2 // 3)
    until(lambda: kill_one_that_is_busy(workers), 60)
    report, spent = ended(backtest)
    took, limit = time.time() - began, round(backtest.projected / 10, 2)
    short, spent_of_short = ended(effects.start_backtest(*past, budget=limit))

    print(f"{RUNS} cases in {took:.0f} s for ${spent:.2f}; ${backtest.projected:.2f} was projected")
    for name, times in (("alone", alone), ("beside it", beside)):
        middle = f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms"
        print(f"{len(times)} live runs {name}: {middle}")
    print(f"With ${limit}: ${spent_of_short:.4f} spent, {dict(short.draft.outcomes)}")
    tried = Run.objects.exclude(backtest=None)
    delay = statistics.median(beside) - statistics.median(alone)
    return {
        "every case is the same": report.draft.outcomes == {"same": RUNS},
        "the kill met a case": tried.filter(entries__kind="worker_lost").exists(),
        "nothing was sent": len(world.service.arrivals) == 2 * (RUNS + len(alone) + len(beside)),
        "both budgets held": spent <= Decimal(backtest.budget["cost"]) and spent_of_short <= limit,
        "every case is counted": short.draft.outcomes.total() == RUNS,
        "live runs were not delayed": delay <= DELAY_AT_MOST_MS,
        "every journal verifies": not any(
            map(Verifier().problems, tried.values_list("id", flat=True))
        ),
    }


def main() -> None:
    with database.ready():
        world, workers = World(), [start_worker(), start_worker()]
        try:
            world.model.plays(calls(READ), calls(PAY))
            world.rule("fine", "allow")
            promises = measure(world, workers)
        finally:
            for worker in workers:
                worker.popen.kill()
            world.close()
    shutil.rmtree(HOME, ignore_errors=True)
    missed = [promise for promise, is_kept in promises.items() if not is_kept]
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
