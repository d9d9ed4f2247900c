"""Two web processes and two workers on an outside Postgres and Redis, while parts are taken away.

    .venv/bin/python -m bench.scale_out [--pgbouncer session|transaction]

It needs redis-server, and pgbouncer for that option. Everything is on loopback. Writes are judged
by what the outside service received.
"""

import argparse
import json
import re
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import httpx2
from websockets.sync.client import connect

from bench.checks import check, judged
from bench.fleet import PASSWORD, START_SECONDS, Fleet, fleet, submit
from console.demo.messages_wire import Turn
from tests.support.processes import Process, free_port, is_listening
from tests.support.servers import Answer, Arrival, Model, Service, calls, says
from tests.support.waiting import until

WRITE_SECONDS = 3
RUNS_AT_ONCE = 8
# Half of the time after which a socket catches up without having been told.
LIVE_SECONDS = 2.5


class Shop:
    """Each run reads once and then pays its ticket. Paying is slow, and waits for approval."""

    def __init__(self) -> None:
        self.model, self.service = Model(), Service()
        self.paying: set[str] = set()
        self.model.script = self._turn
        self.service.answers("/pay", self._pay)

    def config(self, **pay: object) -> dict[str, object]:
        def tool(effect: str, method: str, path: str, **properties: object) -> dict[str, object]:
            return {
                "description": path,
                "effect": effect,
                "input_schema": {"type": "object", "properties": properties},
                "http": {"method": method, "url": self.service.url + path},
            }

        paying = tool("write", "POST", "/pay", ticket={"type": "string"})
        return {
            "models": {"model": {"id": "claude-sonnet-5-6", "base_url": self.model.url}},
            "tools": {
                "ledger": tool("read", "GET", "/ledger"),
                "look": tool("read", "GET", "/look"),
                "pay": paying | {"timeout_seconds": 10, "settle_seconds": 1} | pay,
            },
            "agents": {
                "clerk": {"model": "model", "instructions": "Pay.", "tools": ["look", "pay"]}
            },
        }

    def paid(self) -> Counter[str]:
        return Counter(arrival.json["ticket"] for arrival in self.service.at("/pay"))

    def _turn(self, body: dict[str, Any]) -> Turn:
        ticket = re.search(r"T-\w+-\d+", json.dumps(body["messages"][0]))[0]
        turns = [calls(("look", {})), calls(("pay", {"ticket": ticket})), says("Paid.")]
        return turns[min(2, sum(each["role"] == "assistant" for each in body["messages"]))]

    def _pay(self, arrival: Arrival) -> Answer:
        self.paying.add(ticket := arrival.json["ticket"])
        time.sleep(WRITE_SECONDS)
        self.paying.discard(ticket)
        return Answer()


class Trial:
    def __init__(self, machines: Fleet) -> None:
        self.fleet, self.shop = machines, Shop()
        self.ports = [free_port(), free_port()]
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports]
        machines.variables["LOOPWARDEN_URL"] = self.urls[0]
        self.webs = [machines.start("web", "--port", port) for port in self.ports]
        self.workers = [machines.start("worker") for _ in range(2)]
        self.http = httpx2.Client(timeout=30, trust_env=False)
        self.runs: dict[str, str] = {}
        self._turns = count()

    def is_refused(self) -> None:
        everyone = [*self.webs, *self.workers]
        until(lambda: all(p.popen.poll() is not None for p in everyone), START_SECONDS)
        refused = [p for p in everyone if p.wait() == 1 and "pool_mode = session" in p.output]
        check("Each process refuses to start, and says why", refused == everyone, len(refused))
        tables = self.fleet.rows("SELECT FROM pg_tables WHERE tableowner = current_user")
        check("The database is left empty", not tables, f"{len(tables)} tables")

    def starts(self) -> None:
        for web in self.webs:
            web.says("The web console is at", START_SECONDS)
        for worker in self.workers:
            self._until_working(worker)
        until(lambda: all(map(is_listening, self.ports)))
        migrated = sum("Preparing the tables" in p.output for p in self.fleet.processes)
        keys = len(self.fleet.rows("SELECT FROM approvals_signingkey"))
        check(
            "Four processes start at once on an empty database",
            migrated == keys == 1,
            f"{migrated} migrated it, {keys} signing key",
        )
        self.link = self.fleet.command("adduser", "ada", "--role", "admin").split()[-1]
        self.http.headers["Authorization"] = f"Bearer {self.fleet.command('token', 'ada')}"
        self.fleet.apply(self.shop.config())

    def shares_a_sign_in(self) -> None:
        with httpx2.Client(timeout=30, trust_env=False) as browser:
            seen = [browser.get(f"{self.urls[1]}/runs").status_code]
            submit(browser, self.link, password1=PASSWORD, password2=PASSWORD)
            seen.append(browser.get(f"{self.urls[1]}/runs").status_code)
        claim = "A sign-in on one web process is valid on the other"
        check(claim, seen == [302, 200], "HTTP {} before, {} after".format(*seen))

    def shares_a_file(self) -> None:
        content = b"%PDF is not what this is.\n" * 40_000
        sent = self.http.post(f"{self.urls[0]}/api/v1/files", files={"file": ("a.txt", content)})
        file, script = sent.json()["id"], self.shop.model.script
        self.shop.model.plays(calls(("read_result", {"file": file})))
        run = self._api("POST", "/runs", json={"agent": "clerk", "input": "Read.", "files": [file]})
        until(lambda: self._api("GET", f"/runs/{run['id']}")["state"] == "succeeded")
        self.shop.model.script = script
        was_read = "is not what this is" in json.dumps(self.shop.model.results)
        check("A file uploaded through one is read by a worker", was_read)
        opened = self.http.get(f"{self.urls[1]}/api/v1/runs/{run['id']}/files/{file}").content
        check("It opens through the other", opened == content, f"{len(opened):,} bytes")

    def shows_an_approval_live(self) -> None:
        """On the feed, which learns of a change only by being told."""
        run = self._start("T-live-0")
        (request,) = until(self._pending)
        url = self.urls[1].replace("http", "ws", 1)
        headers = {"Authorization": self.http.headers["Authorization"]}
        with (
            connect(f"{url}/ws/feed", additional_headers=headers, proxy=None) as feed,
            connect(f"{url}/ws/runs/{run}", additional_headers=headers, proxy=None) as events,
        ):
            _hears(events, lambda event: event["type"] == "RUN_FINISHED")
            decision = {"verdict": "approve", "digest": request["digest"]}
            began = time.monotonic()
            self.http.post(
                f"{self.urls[0]}/api/v1/requests/{request['id']}/decision", json=decision
            ).raise_for_status()
            is_heard = _hears(events, lambda event: "decided" in event.get("name", ""))
            took = time.monotonic() - began
            is_fed = _hears(feed, lambda event: event["value"].get("state") == "succeeded")
        claim = "An approval on one shows live on the other's sockets"
        check(claim, is_heard and is_fed and took < LIVE_SECONDS, f"{took * 1000:.0f} ms")

    def restarts_in_turn(self) -> None:
        in_flight, codes = [], []
        with self._load("rolling", "A rolling restart"):
            for place in range(2):
                worker = self._paying_worker(self.workers[:1] if place else self.workers)
                in_flight.append(len(self._writes_of(worker)))
                codes.append(self._stop(worker))
                self._replace(worker)
                codes.append(self._stop(self.webs[place]))
                self.webs[place] = self.fleet.start("web", "--port", self.ports[place])
                until(lambda place=place: is_listening(self.ports[place]), START_SECONDS)
        seen = f"exit codes {codes}, writes in flight {in_flight}"
        check("  each process stopped cleanly", codes == [0] * 4, seen)

    def loses_redis(self) -> None:
        with self._load("redis", "Losing Redis"):
            worker = self._paying_worker(self.workers)
            self.fleet.redis.kill()
            code = self._stop(worker)
        check("  a worker stopped cleanly while it was away", code == 0, f"exit code {code}")
        # A thread that ends a run looks for the next, so only an idle worker needs waking.
        took = self._time_a_run("T-away-0")
        check("  an idle worker takes a new run while it is away", took, f"{took} s")
        self.fleet.start_redis()
        self._replace(worker)
        listeners = self.fleet.redis_listeners
        with suppress(AssertionError):
            until(lambda: listeners() == 2, 60)
        took = self._time_a_run("T-back-0")
        seen = f"{listeners()} listen, {took} s"
        check("  both workers use it again once it is back, empty", listeners() == 2 and took, seen)

    def loses_a_worker(self) -> None:
        """Only here has the tool a look-up, which would hide an unknown outcome from the others."""
        look_up = {"tool": "ledger", "expect": "idempotency_key in result.keys"}
        self.fleet.apply(self.shop.config(reconcile=look_up))
        with self._load("killed", "Killing a worker"):
            self._paying_worker(self.workers).signal(signal.SIGKILL)
        looks = len(self.shop.service.at("/ledger"))
        check("  its writes in flight were looked up", looks, f"{looks} look-ups")

    def ends_sound(self) -> None:
        verify = self.fleet.start("verify")
        check("Every journal verifies", verify.popen.wait() == 0, verify.output.strip())
        check("Every request to the model was valid", not self.shop.model.violations)
        held = self.fleet.rows("SELECT FROM pg_stat_activity WHERE usename = current_user")
        print(f"{len(held) - 1} connections to Postgres are open at the end.")

    @contextmanager
    def _load(self, name: str, title: str) -> Iterator[None]:
        """Keeps runs going and approves them, through whichever web process answers."""
        is_over, tickets = threading.Event(), []

        def unfinished() -> list[str]:
            """A run that waits for a person to say what happened will not finish."""
            rows = self.fleet.rows(
                "SELECT id::text FROM runs_run WHERE state IN ('queued', 'running', 'waiting') "
                "OR (state, reason) = ('needs_human', 'approval')"
            )
            return [run for (run,) in rows]

        def drive() -> None:
            give_up_at = None
            while not give_up_at or (unfinished() and time.monotonic() < give_up_at):
                if is_over.is_set():
                    give_up_at = give_up_at or time.monotonic() + 90
                elif len(unfinished()) < RUNS_AT_ONCE:
                    tickets.append(f"T-{name}-{len(tickets)}")
                    self._start(tickets[-1])
                for request in self._pending():
                    decision = {"verdict": "approve", "digest": request["digest"]}
                    self._api("POST", f"/requests/{request['id']}/decision", json=decision)
                time.sleep(0.2)

        with ThreadPoolExecutor(1) as thread:
            driving = thread.submit(drive)
            try:
                until(lambda: len(tickets) >= RUNS_AT_ONCE / 2 or driving.done())
                yield
            finally:
                is_over.set()
            driving.result()
        paid, runs = self.shop.paid(), [self.runs[ticket] for ticket in tickets]
        states = Counter(self._api("GET", f"/runs/{run}")["state"] for run in runs)
        doubts = self._api("GET", "/requests?kind=unknown_outcome")["items"]
        unknown = sum(request["run"] in runs for request in doubts)
        times = Counter(paid[ticket] for ticket in tickets)
        check(f"{title} loses no run", states.keys() == {"succeeded"}, dict(states))
        check("  nobody is asked about an unknown outcome", not unknown, unknown)
        seen = f"{times[1]} once, {times[0]} never, {len(tickets) - times[0] - times[1]} repeated"
        check("  the service got each write once", times.keys() == {1}, seen)

    def _api(self, method: str, path: str, **options: object) -> Any:
        """As a load balancer would, it tries the other process when one does not answer."""

        def attempt() -> httpx2.Response | None:
            url = self.urls[next(self._turns) % 2]
            with suppress(httpx2.TransportError):
                response = self.http.request(method, f"{url}/api/v1{path}", **options)
                return None if response.status_code == 503 else response

        response = until(attempt)
        assert response.is_success or "already_decided" in response.text, response.text
        return response.json()

    def _start(self, ticket: str) -> str:
        task, key = {"agent": "clerk", "input": ticket}, {"Idempotency-Key": ticket}
        self.runs[ticket] = self._api("POST", "/runs", json=task, headers=key)["id"]
        return self.runs[ticket]

    def _time_a_run(self, ticket: str) -> float | None:
        """From its start to its request for approval."""
        began, run = time.monotonic(), self._start(ticket)
        with suppress(AssertionError):
            until(self._pending, 30)
        took = round(time.monotonic() - began, 1) if self._pending() else None
        self._api("POST", f"/runs/{run}/cancel", json={})
        return took

    def _pending(self) -> list[dict[str, Any]]:
        return self._api("GET", "/requests?state=pending&kind=approval")["items"]

    def _writes_of(self, worker: Process) -> set[str]:
        held = f"SELECT run_id::text FROM runs_lease WHERE worker LIKE '%:{worker.pid}:%'"
        runs = {run for (run,) in self.fleet.rows(held)}
        return runs & {self.runs.get(ticket) for ticket in self.shop.paying.copy()}

    def _paying_worker(self, among: list[Process]) -> Process:
        """One whose write has only just reached the service."""

        def find() -> Process | None:
            new = {self.runs.get(ticket) for ticket in self.shop.paying.copy() - earlier}
            return next((worker for worker in among if self._writes_of(worker) & new), None)

        earlier = self.shop.paying.copy()
        return until(find, 90)

    def _stop(self, process: Process) -> int:
        process.signal(signal.SIGTERM)
        return process.wait()

    def _replace(self, worker: Process) -> None:
        self.workers.remove(worker)
        self.workers.append(self.fleet.start("worker"))
        self._until_working(self.workers[-1])

    def _until_working(self, worker: Process) -> None:
        worker.says("The worker is starting", START_SECONDS)
        alive = f"SELECT FROM runs_worker WHERE id LIKE '%:{worker.pid}:%'"
        until(lambda: self.fleet.rows(alive), START_SECONDS)


def _hears(socket: Any, is_wanted: Callable[[dict[str, Any]], bool]) -> bool:
    with suppress(TimeoutError):
        while not is_wanted(json.loads(socket.recv(20))):
            pass
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scale_out", description=__doc__)
    parser.add_argument("--pgbouncer", choices=["session", "transaction"])
    mode = parser.parse_args().pgbouncer
    with judged(seconds=1200), fleet() as machines:
        if mode:
            machines.go_through_pgbouncer(mode)
        trial = Trial(machines)
        try:
            if mode == "transaction":
                return trial.is_refused()
            trial.starts()
            trial.shares_a_sign_in()
            trial.shares_a_file()
            trial.shows_an_approval_live()
            trial.restarts_in_turn()
            trial.loses_redis()
            trial.loses_a_worker()
            trial.ends_sound()
        finally:
            broken = [p.output for p in machines.processes if "Traceback" in p.output]
            check("No process logged a traceback", not broken, "\n".join(o[-3000:] for o in broken))


if __name__ == "__main__":
    main()
