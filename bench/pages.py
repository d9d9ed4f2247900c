"""How long the main pages take with 100,000 runs and over 2,000,000 journal entries.

    .venv/bin/python -m bench.pages

A real daphne and Postgres, and one client on loopback. Each page is fetched whole, 40 times after
a first time that is shown apart. It exits with 1 if any page's p95 misses the target.
"""

import http.client
import shutil
import statistics
import sys
import time

from tests.conftest import HOME  # Sets Django up on a new home, so it comes first.

# isort: split
from django.conf import settings
from django.db import connection

from bench import installation
from console.accounts.users import user_add
from console.stack import database
from runs.models import JournalEntry, Run
from tests.support.clients import signed_in
from tests.support.processes import MANAGE, Process, free_port, is_listening
from tests.support.servers import calls
from tests.support.waiting import until
from tests.support.world import ADMIN, CAST, FINANCE, World, read

RUNS, PENDING, STEPS, FETCHES, TARGET_MS = 100_000, 200, 2000, 40, 200


def long_run(world: World) -> Run:
    world.agent(budget={"steps": 5000, "tokens": 10**9, "cost": 10**4}, compact_after_tokens=4000)
    world.model.plays_in_order(calls(read(n), saying=f"Looking at {n}.") for n in range(STEPS))
    world.advance(run := world.start()).result()
    return world.work(run)


def milliseconds(port: int, path: str, cookie: str) -> list[float]:
    client, times = http.client.HTTPConnection("127.0.0.1", port), []
    for _ in range(FETCHES + 1):
        began = time.perf_counter()
        client.request("GET", path, headers={"Cookie": cookie})
        response = client.getresponse()
        assert (response.status, bool(response.read())) == (200, True), path
        times.append(1000 * (time.perf_counter() - began))
    return times


def measure(run: Run) -> bool:
    name, port = settings.SESSION_COOKIE_NAME, free_port()
    cookie = f"{name}={signed_in(FINANCE[0]).cookies[name].value}; loopwarden_zone=Europe%2FMadrid"
    paths = ["/inbox", "/inbox?for=me", "/runs", "/runs?state=failed&agent=claims"]
    paths += [
        "/runs?q=T-150000",
        "/runs?q=kettle",
        "/runs?q=nothing",
        "/dashboard",
        "/dashboard?by=region",
    ]
    paths += ["/dashboard?range=30d", "/dashboard?range=90d", "/dashboard?range=90d&by=region"]
    paths += ["/audit", "/audit?q=refund&person=fin&kind=effect"]
    paths += ["/audit?q=nothing", f"/runs/{run.id}"]
    paths += ["/effects", "/effects?where=cents+%3E+50000&range=30d", "/agents", "/agents/claims"]
    web, is_met = Process([*MANAGE, "web", "--port", port]), True
    try:
        until(lambda: is_listening(port))
        print(f"{Run.objects.count():,} runs, {JournalEntry.objects.count():,} entries")
        print(f"{'first':>8} {'median':>8} {'p95':>8}")
        for path in paths:
            first, *times = milliseconds(port, path, cookie)
            p95 = statistics.quantiles(times, n=20, method="inclusive")[-1]
            is_met &= p95 < TARGET_MS
            figures = " ".join(f"{each:5.0f} ms" for each in (first, statistics.median(times), p95))
            print(f"{figures}  {path}{'' if p95 < TARGET_MS else '  MISSED'}", flush=True)
    finally:
        web.end()
    return is_met


def main() -> bool:
    with database.ready():
        for actor in CAST:
            user_add(ADMIN, actor.name, actor.role, actor.groups)
        world = World()
        installation.fill(world, RUNS, PENDING)
        run = long_run(world)
        world.close()
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")
            cursor.execute("CHECKPOINT")
        return measure(run)


if __name__ == "__main__":
    try:
        sys.exit(not main())
    finally:
        shutil.rmtree(HOME, ignore_errors=True)
