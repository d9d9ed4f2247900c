"""What a workspace adds to a command, how soon another worker goes on, and what it stores.

.venv/bin/python -m bench.workspace [--files 10000] [--per-folder 100] [--steps 200]
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench import scratch  # Sets Django up on a new home, so it comes first.

# isort: split
from django.conf import settings
from django.db import connection

from runs import journal
from runs.actions import steering
from runs.adapters.workspaces import folder, keepers
from runs.core.format import entries as e
from runs.models import Run
from runs.system import event_loop
from tests.support.processes import MANAGE, Process
from tests.support.servers import calls, says
from tests.support.waiting import until
from tests.support.workers import once_alive
from tests.support.workspaces import GitServer, a_sleep, processes_of, push, steps
from tests.support.world import OPERATOR, PAY, World

_STORED = "SELECT count(*), coalesce(sum(length(compressed)), 0) FROM runs_workspaceobject"


def repository(count: int, per_folder: int) -> dict[str, bytes]:
    """Made up: files of about 4 kB, in words that compress as code does."""
    dice = random.Random(1)
    words = [f"{dice.getrandbits(24):x}" for _ in range(500)]
    return {
        f"src/part{n // per_folder}/file{n}.py": "".join(
            " ".join(dice.choices(words, k=8)) + "\n" for _ in range(75)
        ).encode()
        for n in range(count)
    }


def stored() -> tuple[int, int]:
    with connection.cursor() as cursor:
        cursor.execute(_STORED)
        return cursor.fetchone()


def durations(run: Run) -> list[int]:
    """Each call's milliseconds, from its proposal to the entry that follows its receipt."""
    records, proposed, found = journal.read(run.id), {}, []
    for at, (_, moment, entry) in enumerate(records):
        if isinstance(entry, e.CallProposed):
            proposed[entry.call] = moment
        elif isinstance(entry, e.CallReceipt):
            found.append(records[at + 1].at - proposed[entry.call])
    return found


def measure(world: World, remote: GitServer, paths: list[str], count: int) -> bool:
    """Print the figures, and return whether they meet their targets."""
    world.agent(tools=["repo__*", "pay"], budget={"steps": 10**4, "tokens": 10**9, "cost": 10**4})
    first = scratch.work(world, start(world, steps("true")))
    objects, size = stored()
    print(f"The first run's first call: {durations(first)[0]:,} ms, storing {size:,} bytes")

    chosen = random.Random(2).choices(paths, k=count)
    edits = [f"echo step {n} >>{path}" for n, path in enumerate(chosen)]
    script = [*steps("true", *edits), calls(PAY), *steps(f"cat {chosen[-1]}", push())]
    run = scratch.work(world, start(world, script))
    opening, *each = durations(run)
    p95, more = statistics.quantiles(each, n=20)[-1], stored()
    print(f"A later run's first call: {opening:,} ms")
    print(
        f"A call that changes one file: median {statistics.median(each):.0f} ms, p95 {p95:.0f} ms"
    )
    print(f"{count} steps stored {more[0] - objects} objects, of {more[1] - size:,} bytes")

    folder.remove(Path(settings.WORKSPACES_FOLDER))
    event_loop.run([keepers.end_idle()])
    for _ in ("the payment", "the push"):
        world.decide(run, "approve")
        scratch.work(world, run)
    *_, _, going_on, _ = durations(run)
    assert f"step {count - 1}" in world.entries(run, e.CallReceipt)[-2].text
    print(f"Going on with an empty disk: {going_on:,} ms")
    print(f"The push, once approved: {world.entries(run, e.CallReceipt)[-1].took:,} ms")
    assert len(remote.git("diff", "--name-only", "main", "fix").split()) == len(set(chosen))
    return p95 <= 150 and going_on <= 10_000


def measure_a_cancel(world: World) -> bool:
    waits = []
    for _ in range(5):
        sleep = a_sleep()
        run = start(world, steps(f"trap '' TERM; setsid {sleep} & {sleep}"))
        until(lambda sleep=sleep: len(processes_of(sleep)) == 2)
        began = time.monotonic()
        steering.run_cancel(OPERATOR, run.id)
        until(lambda sleep=sleep: not processes_of(sleep))
        waits.append(time.monotonic() - began)
    print(f"From a cancel to its last process, the longest of five: {max(waits):.2f} s")
    return max(waits) <= 2


def start(world: World, script: list) -> Run:
    world.model.window = 10**7
    world.model.plays_in_order([*script, says("Done.")])
    return world.start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("--files", 10_000), ("--per-folder", 100), ("--steps", 200)):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    files = repository(options.files, options.per_folder)
    print(f"{len(files):,} files, {sum(map(len, files.values())):,} bytes")
    with scratch.installation(), tempfile.TemporaryDirectory() as name:
        world = World()
        remote = GitServer(Path(name), files).give_to(world)
        is_met = measure(world, remote, list(files), options.steps)
        worker = once_alive(Process([*MANAGE, "worker"]))
        try:
            is_met &= measure_a_cancel(world)
        finally:
            worker.popen.terminate()
            worker.wait()
            world.close()
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
