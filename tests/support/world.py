"""One installation with a model, a service, and an agent that has `read`, `pay` and `send`."""

import copy
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connection, transaction

from approvals.actors import Actor, Role
from approvals.models import Request
from approvals.voting import Decision
from runs import journal
from runs.actions import deciding
from runs.config.changes import config_apply, secret_set
from runs.config.document import parse
from runs.core.format.status import STOPPED
from runs.doors import servers
from runs.launch.starting import NewRun, run_start
from runs.limits import breakers
from runs.models import Loan, Run
from runs.worker import sweeper
from runs.worker.process import RunWorker
from tests.support.openai_api.habits import OpenAi
from tests.support.servers import Model, Service
from tests.support.waiting import until

ADMIN = Actor("ada", Role.ADMIN)
OPERATOR = Actor("oli", Role.OPERATOR)
COLLEAGUE = Actor("ona", Role.OPERATOR)
MANAGER = Actor("max", Role.MANAGER)
SERVICE = Actor("sam", Role.SERVICE)
FINANCE = [Actor(name, Role.OPERATOR, frozenset({"finance"})) for name in ("fay", "fin", "flo")]
LEAD = Actor("lea", Role.OPERATOR, frozenset({"leads"}))
CAST = (ADMIN, OPERATOR, COLLEAGUE, MANAGER, SERVICE, *FINANCE, LEAD)
SHOP_TOKEN = "shop/token+7f3a=9c1e5b"
MODEL_KEY = "model-key-41d8e2a6"
# The protocol of every world's model, unless a test calls `use_api`.
API = os.environ.get("LOOPWARDEN_TEST_API", "messages")

READ = ("read", {"item": "a"})
PAY = ("pay", {"cents": 10})
SEND = ("send", {"text": "hello"})
RECONCILE = {"tool": "ledger", "expect": "idempotency_key in result.keys"}


def pay(cents):
    return "pay", {"cents": cents}


def read(item):
    return "read", {"item": str(item)}


def schema(**properties):
    types = {name: {"type": kind} for name, kind in properties.items()}
    return {"type": "object", "properties": types, "required": list(properties)}


def merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return copy.deepcopy(changes)
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def model_config(server, api):
    """A model's definition for a scripted server. Each protocol has the same prices and limits."""
    model = {"id": "claude-sonnet-5-6", "base_url": server.url, "api_key": "${secret:model}"}
    if api == "messages":
        return model
    model |= {"api": api, "id": "house-model", "base_url": server.url + server.prefix}
    model["price"] = {"input": 2, "output": 10, "cache_read": "0.1", "cache_write": "2.5"}
    if api == "chat":
        model["max_tokens_field"] = getattr(server.habits, "limit_fields", OpenAi.limit_fields)[0]
    return model | {"context_window": 1_000_000}


@contextmanager
def as_superuser():
    """Past the append-only triggers, as only the database's owner could get."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL session_replication_role = replica")
        yield cursor


class ObedientWorker(RunWorker):
    def advance(self, run_id):
        """One claim of one run, out of turn but within its agent's concurrency."""
        self.take_turn(lambda: self.leases.claim(run_id))


class World:
    def __init__(self):
        self.model, self.service = Model(), Service()
        self.worker = ObedientWorker(threads=64)
        self._threads = ThreadPoolExecutor(64)
        self._closed = threading.Event()
        self._heartbeat = self._working = None
        self.while_waiting = lambda run: None
        breakers.heard_of([])
        secret_set(ADMIN, "shop", SHOP_TOKEN)
        secret_set(ADMIN, "model", MODEL_KEY)
        model = model_config(self.model, API)
        agent = {
            "model": "model",
            "instructions": "Help.",
            "tools": ["read", "pay", "send"],
            "retry": {"attempts": 3, "first_seconds": 0.01},
        }
        tools = {
            "read": self._tool("read", "GET", "/read/{item}", item="string"),
            "ledger": self._tool("read", "GET", "/ledger"),
            "pay": self._tool("write", "POST", "/pay", cents="integer"),
            "send": self._tool("write", "POST", "/send", text="string"),
        }
        tools["pay"]["summary"] = "Pay {args.cents} cents"
        self.config = {"models": {"model": model}, "tools": tools, "agents": {"agent": agent}}
        self.configure()

    def _tool(self, effect, method, path, **properties):
        headers = {"Authorization": "Bearer ${secret:shop}"}
        http = {"method": method, "url": self.service.url + path, "headers": headers}
        tool = {"description": path, "effect": effect, "input_schema": schema(**properties)}
        return tool | {"http": http}

    def configure(self, **sections):
        self.config = merged(self.config, sections)
        return config_apply(ADMIN, parse(self.config))

    def use_api(self, api, habits=None, **changes):
        """Replaces the model's definition with one for this protocol and this kind of server."""
        self.model.habits = habits or self.model.habits
        self.config["models"]["model"] = model_config(self.model, api)
        self.configure(models={"model": changes})

    def agent(self, **changes):
        self.configure(agents={"agent": changes})

    def tool(self, name, **changes):
        self.configure(tools={name: changes})

    def server(self, name, **changes):
        """Grants its tools, and returns the warnings that `apply` would print."""
        self.configure(servers={name: changes}, agents={"agent": {"tools": ["*"]}})
        return servers.check_all([name])

    def rule(self, name, then, tools=("pay",), **fields):
        self.configure(rules={name: {"then": then, "tools": list(tools)} | fields})

    def pool(self, name="pool", **fields):
        self.configure(pools={name: {"period": "month"} | fields})

    def until_parked(self, run):
        """Like `work`, but also returns when the run is waiting."""
        self.worker.advance(run.id)
        return self.standing(run)

    def start(self, by=OPERATOR, **fields):
        return run_start(by, NewRun.model_validate({"agent": "agent", "input": "Go."} | fields))

    def run(self, *steps, **fields):
        """Starts a run on these steps of the model, and works until it stops."""
        if steps:
            self.model.plays(*steps)
        return self.work(self.start(**fields))

    def work(self, run):
        def has_stopped():
            self.sweep()
            self.worker.advance(run.id)
            if self.fresh(run).state == "waiting" and run.wake_at:
                self.while_waiting(run)
            return run.state in STOPPED

        until(has_stopped)
        return run

    def advance(self, run):
        """One claim, in another thread. Returns its future."""
        self._heartbeat = self._heartbeat or self._threads.submit(self._beat)
        return self._threads.submit(self.worker.advance, run.id)

    def work_on_all(self):
        """Until nothing moves by itself any more, short of a timer."""
        for _ in range(1000):
            self.sweep()
            if not (run := Run.objects.filter(state="queued").order_by("created_at").first()):
                if not Loan.objects.filter(is_due=True).exists():
                    return
                continue
            self.worker.advance(run.id)
        raise AssertionError("The runs never came to rest.")

    def keep_working(self):
        """Works on every queued run until the test ends, for callers that wait on a door."""

        def work():
            while not self._closed.wait(0.01):
                self.sweep()
                for run in Run.objects.filter(state="queued"):
                    self.advance(run)
            connection.close()

        self._working = self._threads.submit(work)

    def together(self, *functions):
        """Calls them at the same moment. Returns each one's result or exception."""
        barrier = threading.Barrier(len(functions))

        def call(function):
            try:
                barrier.wait()
                return function()
            except Exception as error:
                return error
            finally:
                connection.close()

        return list(self._threads.map(call, functions))

    def sweep(self):
        sweeper.sweep(held=[])

    def take_away(self, run):
        """What happens when a worker is frozen for longer than its lease."""

        def was_swept():
            with transaction.atomic(), connection.cursor() as cursor:
                cursor.execute("UPDATE runs_lease SET expires_at = now() - interval '1 second'")
                self.sweep()
            return self.fresh(run).state != "running"

        until(was_swept)

    def fresh(self, run):
        run.refresh_from_db()
        return run

    def standing(self, run):
        return self.fresh(run).state, run.reason

    def pending(self, run):
        entries = journal.state_of(self.fresh(run)).requests
        return [Request.objects.get(id=request.id) for request in entries]

    def decide(self, target, verdict, by=OPERATOR, **fields):
        """`target` is a request, or a run whose first pending request is meant."""
        request = target if isinstance(target, Request) else self.pending(target)[0]
        return deciding.request_decide(by, request.id, Decision(verdict, request.digest, **fields))

    def approve_and_work(self, run):
        for request in self.pending(run):
            self.decide(request, "approve")
        return self.work(run)

    def entries(self, run, *kinds):
        return [record.entry for record in journal.read(run.id, kinds=kinds)]

    def stop_working(self):
        self._closed.set()
        if self._working:
            self._working.result()
        self.worker.leases.abort_all()
        self._threads.shutdown()

    def close(self):
        self.stop_working()
        servers.close_all()
        self.model.stop()
        self.service.stop()

    def _beat(self):
        while not self._closed.wait(0.05):
            self.worker.leases.heartbeat()
            connection.close()
