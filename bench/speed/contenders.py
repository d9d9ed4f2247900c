"""Loopwarden and its peers behind one interface, each with a database in the same cluster."""

import json
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

import psycopg
from django.conf import settings
from django.db import connection

from console import environment
from runs.config.changes import config_apply, secret_set
from runs.config.document import parse
from runs.core.format.status import STOPPED
from runs.launch.starting import NewRun, run_start
from runs.models import Run
from tests.support.processes import MANAGE, ROOT, Process, free_port
from tests.support.workers import once_alive
from tests.support.world import ADMIN, OPERATOR, SHOP_TOKEN, schema

HERE = Path(__file__).parent
# Every table outside Postgres's own, with its indexes, once its dead rows are gone.
_SIZE = """
SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r'
AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema')
"""


class Instant:
    def __init__(self) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.process = Process([sys.executable, HERE / "instant.py", port]).says("Listening.")

    def seen(self) -> dict[str, float]:
        with urlopen(f"{self.url}/seen") as answer:
            return json.load(answer)

    def release(self) -> None:
        urlopen(f"{self.url}/release").close()


class Contender:
    database: str

    def seconds_for(self, runs: int, steps: int, tool: str = "read") -> float:
        raise NotImplementedError

    def bytes_for(self, runs: int, steps: int) -> float:
        """What each of these runs adds to the database."""
        before = self._size()
        self.seconds_for(runs, steps)
        return (self._size() - before) / runs

    def _size(self) -> int:
        with psycopg.connect(self.database, autocommit=True) as session:
            session.execute("VACUUM FULL")
            return int(session.execute(_SIZE).fetchall()[0][0])


class Peer(Contender):
    def __init__(self, name: str, instant: Instant) -> None:
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name}")
        sockets = quote(str(environment.home().sockets), safe="")
        self.database = f"postgresql://postgres@/{name}?host={sockets}"
        arguments = [_peers_python(), HERE / "peers.py", name, instant.url, self.database]
        arguments += [ROOT, sysconfig.get_path("purelib")]
        self.process = subprocess.Popen(
            arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def seconds_for(self, runs: int, steps: int, tool: str = "read") -> float:
        assert self.process.stdin and self.process.stdout
        print(runs, steps, tool, file=self.process.stdin, flush=True)
        return next(float(line[5:]) for line in self.process.stdout if line.startswith("took "))

    def stop(self) -> None:
        self.process.kill()


class Loopwarden(Contender):
    """With its budgets, loop guard, result gate and redaction, and a rule, a pool and a check."""

    def __init__(self, instant: Instant) -> None:
        self.database = settings.DATABASE_CONNINFO
        secret_set(ADMIN, "shop", SHOP_TOKEN)
        headers = {"Authorization": "Bearer ${secret:shop}"}
        tool = {"description": "Read an item.", "input_schema": schema(item="string")}
        agent = {
            "model": "model",
            "instructions": "Help.",
            "tools": ["read", "pay", "note"],
            "checks": [{"name": "it says so", "expect": "output == 'Done.'"}],
            "budget": {"steps": 5000, "tokens": 10**10, "cost": 10**4, "effects": 5000},
            "concurrency": 10_000,
        }
        read = {"method": "GET", "url": instant.url + "/read/{item}", "headers": headers}
        pay = {"method": "POST", "url": f"{instant.url}/pay", "headers": headers}
        tools = {"read": tool | {"effect": "read", "http": read}, "pay": tool | {"http": pay}}
        tools["note"] = tool | {"http": pay | {"url": f"{instant.url}/note"}}
        private = {"tools": ["read"], "when": "args.item == 'x'", "then": "deny"}
        notes = {"tools": ["note"], "when": "args.item != 'x'", "then": "allow"}
        document = {
            "models": {"model": {"id": "claude-sonnet-5-6", "base_url": instant.url}},
            "tools": tools,
            "rules": {"private": private, "notes": notes},
            "pools": {"spend": {"period": "month", "cost": 10**6}},
            "agents": {"agent": agent},
        }
        config_apply(ADMIN, parse(document))
        self.worker = self.start_worker()
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.web = Process([*MANAGE, "web", "--port", port]).says("The web console is at")

    def stop(self) -> None:
        for process in (self.worker, self.web):
            process.popen.kill()

    def start_worker(self) -> Process:
        return once_alive(Process([*MANAGE, "worker", "--concurrency", 6000]))

    def start(self, task: str) -> Run:
        return run_start(OPERATOR, NewRun(agent="agent", input=task))

    def seconds_for(self, runs: int, steps: int, tool: str = "read") -> float:
        """By the journals' own times, so that watching can be slow and cost little."""
        began = time.time()
        task = f"steps={steps} {tool}"
        started = Run.objects.filter(id__in=[self.start(task).id for _ in range(runs)])
        while started.exclude(state__in=STOPPED).exists():
            time.sleep(0.2)
        assert all(run.reason == "verified" and run.spent["steps"] >= steps for run in started)
        return max(run.updated_at for run in started).timestamp() - began


def _peers_python() -> Path:
    python, wanted, marker = (
        HERE / ".venv/bin/python",
        HERE / "requirements.txt",
        HERE / ".venv/installed",
    )
    if not marker.exists() or marker.read_text() != wanted.read_text():
        print("Installing the peers…", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", HERE / ".venv"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", wanted], check=True)
        marker.write_text(wanted.read_text())
    return python
