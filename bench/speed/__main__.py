"""Speed and cost beside DBOS, LangGraph and a bare loop, each figure beside its target.

    .venv/bin/python -m bench.speed [PART ...]

docs/explanation/benchmarks.md has the method. It takes about a quarter of an hour, and exits with
1 on a miss.
"""

import argparse
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

from tests.conftest import HOME  # Sets Django up on a new home, so it comes first.

# isort: split
from django.conf import settings

from bench.speed import footprint, latency
from bench.speed.contenders import Contender, Instant, Loopwarden, Peer
from console.accounts.users import user_add
from console.stack import database
from tests.support.processes import command
from tests.support.world import ADMIN, OPERATOR

RUNS, STEPS, REPEATS = 50, 20, 5
# What counts as "linear" and as "the same".
WITHIN = 1.1
# Ten for each pool: the worker's, the web process's and this command's. Then queues and listeners.
MOST_CONNECTIONS = 40

# A measure, what it came to, its target, and whether that was met.
Row = tuple[str, str, str, bool | None]


def speed(everyone: dict[str, Contender], tool: str, targets: dict[str, float]) -> Iterator[Row]:
    seconds: dict[str, list[float]] = {name: [] for name in everyone}
    # In turns, so that a noisy minute falls on all of them. The first round warms up.
    for _ in range(1 + REPEATS):
        for name, contender in everyone.items():
            seconds[name].append(contender.seconds_for(RUNS, STEPS, tool))
    rates = {name: [RUNS * STEPS / s for s in each[1:]] for name, each in seconds.items()}
    for name, each in rates.items():
        figure = f"{median(each):.0f} ({min(each):.0f} to {max(each):.0f})"
        yield f"{'Steps' if tool == 'read' else 'Writes'} a second: {name}", figure, "", None
    for name in [name for name in rates if name.startswith(("dbos", "langgraph"))]:
        ratio, times = median(rates["loopwarden"]) / median(rates[name]), targets.get(name)
        target = (f"≥ {times}×", ratio >= times) if times else ("", None)
        yield f"  ours against {name}", f"{ratio:.2f}×", *target


def beside_peers(ours: Loopwarden, instant: Instant) -> Iterator[Row]:
    with ExitStack() as stack:
        everyone: dict[str, Contender] = {"loopwarden": ours}
        for name in ("dbos", "dbos_async", "langgraph", "bare", "bare_async"):
            everyone[name] = peer = Peer(name, instant)
            stack.callback(peer.stop)
        yield from speed(everyone, "read", {"dbos": 1.5, "langgraph": 3})
        writers = {name: everyone[name] for name in ("loopwarden", "dbos", "dbos_async")}
        yield from speed(writers, "note", {"dbos": 1})
        yield from storage(ours, everyone["dbos"])


def storage(ours: Contender, dbos: Contender) -> Iterator[Row]:
    short, theirs, long = ours.bytes_for(3, 200), dbos.bytes_for(3, 200), ours.bytes_for(1, 2000)
    figure = f"{short / 1000:.0f} kB, {short / theirs:.2f}× dbos's {theirs / 1000:.0f} kB"
    yield "Stored by a run of 200 steps", figure, "≤ 1.5×", short <= 1.5 * theirs
    growth = long / short / 10
    yield "  a step of 2,000 against one of 200", f"{growth:.2f}×", f"≤ {WITHIN}×", growth <= WITHIN


def waits(ours: Loopwarden, instant: Instant) -> Iterator[Row]:
    def row(measure: str, taken: list[float], most: int) -> Row:
        figure = f"p50 {median(taken):.0f} ms, p95 {latency.p95(taken):.0f} ms"
        return measure, figure, f"p95 ≤ {most} ms", latency.p95(taken) <= most

    yield row("Approval sent to request received", latency.approval_ms(ours, instant), 60)
    for _ in range(REPEATS):
        yield row(f"Commit to client, {latency.SOCKETS} sockets", latency.socket_ms(ours), 250)


def commands(ours: Loopwarden, instant: Instant) -> Iterator[Row]:
    def seconds() -> float:
        began = time.perf_counter()
        command("token", OPERATOR.name).check_returncode()
        return time.perf_counter() - began

    taken = median(seconds() for _ in range(REPEATS))
    yield "`loopwarden token`", f"{taken:.2f} s", "< 1 s", taken < 1


def crowded(ours: Loopwarden, instant: Instant) -> Iterator[Row]:
    def costs() -> footprint.StepCost:
        each = [footprint.step_cost(ours, RUNS, STEPS) for _ in range(REPEATS)]
        return sorted(each, key=lambda cost: cost.worker_ms + cost.postgres_ms)[REPEATS // 2]

    alone = costs()
    figure = f"worker {alone.worker_ms:.1f} ms, Postgres {alone.postgres_ms:.1f} ms"
    yield "A step's processor time and log", f"{figure}, {alone.log_bytes / 1000:.1f} kB", "", None
    footprint.park(ours)
    idle, among = footprint.idle_percent(ours), costs()
    yield f"Idle, with {footprint.PARKED:,} parked", f"{idle:.1f}% of a core", "≤ 2%", idle <= 2
    ratio = (among.worker_ms + among.postgres_ms) / (alone.worker_ms + alone.postgres_ms)
    yield "  a step then, against before", f"{ratio:.2f}×", f"≤ {WITHIN}×", ratio <= WITHIN
    with footprint.loaded(ours, instant) as peak:
        among = costs()
    megabytes, connections = peak.megabytes, peak.connections
    measure = f"  and {footprint.SLOW:,} in slow model calls"
    yield measure, f"{megabytes:.0f} MB (PSS)", "< 2,000 MB", megabytes < 2000
    ratio = (among.worker_ms + among.postgres_ms) / (alone.worker_ms + alone.postgres_ms)
    yield "  a step then, against alone", f"{ratio:.2f}×", "≤ 1.25×", ratio <= 1.25
    is_bounded = connections <= MOST_CONNECTIONS
    yield "  database connections then", str(connections), f"≤ {MOST_CONNECTIONS}", is_bounded


def recovery(ours: Loopwarden, instant: Instant) -> Iterator[Row]:
    taken, most = latency.recovery_seconds(ours, instant), settings.LEASE_SECONDS + 5
    yield "Worker killed to run moving again", f"{taken:.1f} s", f"≤ {most:.0f} s", taken <= most


PARTS = {each.__name__: each for each in (beside_peers, waits, commands, recovery, crowded)}


def rows(stack: ExitStack, parts: list[str]) -> Iterator[Row]:
    user_add(ADMIN, OPERATOR.name, OPERATOR.role, OPERATOR.groups)
    stack.callback((instant := Instant()).process.popen.kill)
    stack.callback((ours := Loopwarden(instant)).stop)
    for name, measures in PARTS.items():
        if name in parts or not parts:
            yield from measures(ours, instant)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"Only: {', '.join(PARTS)}.")
    if unknown := set(parts := parser.parse_args().parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    verdicts = []
    with database.ready(), ExitStack() as stack:
        for measure, figure, target, is_met in rows(stack, parts):
            verdicts.append({True: "met", False: "MISSED", None: ""}[is_met])
            print(f"{measure:<40}{figure:<42}{target:<14}{verdicts[-1]}".rstrip(), flush=True)
    shutil.rmtree(HOME, ignore_errors=True)
    sys.exit("MISSED" in verdicts)


if __name__ == "__main__":
    main()
