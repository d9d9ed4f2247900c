"""The product's processes, and what is done to them."""

import re
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from django.db import OperationalError, connection

from bench.chaos import grouped_commits
from bench.chaos.services import Bank, Model, Service
from console import environment
from tests.support.postgres import crash_postgres
from tests.support.processes import Process, free_port

LEASE_SECONDS = 3
_UNEXPECTED = re.compile(
    r".*(?:unexpected error|could not be advanced|task failed|could not be swept).*"
)


class Stack:
    """One web process and two workers, from the code in `source`."""

    def __init__(self, source: Path, bank: Bank, model: Model) -> None:
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.faults: Counter[str] = Counter()
        # What the faults really met.
        self.hits: Counter[str] = Counter()
        self._source, self._port, self._bank, self._model = source, port, bank, model
        self._started: list[Process] = []
        self._killed: list[Process] = []
        self._web = self._start("web", "--port", port)
        self._workers = [self._start("worker"), self._start("worker")]

    @property
    def deck(self) -> list[Callable[[], None]]:
        return [
            self.kill_a_worker_during_an_effect,
            self.kill_a_worker_during_a_reply,
            self.freeze_a_worker_during_an_effect,
            self.freeze_a_worker_during_a_reply,
            self.kill_a_worker_during_a_command,
            self.kill_the_workers_during_a_grouped_commit,
            self.lose_a_grouped_commit,
            self.lose_the_answer_to_a_grouped_commit,
            self.kill_the_web_process,
            self.crash_postgres,
            self.empty_the_queue,
            self.duplicate_the_queue,
            self.take_a_service_down,
        ]

    def suffer(self, fault: Callable[[], None]) -> str:
        fault()
        self.faults[name := fault.__name__.replace("_", " ")] += 1
        return name

    def kill_a_worker_during_an_effect(self) -> None:
        self._replace(self._freeze(self._bank))

    def kill_a_worker_during_a_reply(self) -> None:
        self._replace(self._freeze(self._model))

    def freeze_a_worker_during_an_effect(self) -> None:
        self._thaw(self._freeze(self._bank))

    def freeze_a_worker_during_a_reply(self) -> None:
        self._thaw(self._freeze(self._model))

    def kill_a_worker_during_a_command(self) -> None:
        give_up_at, busy = time.monotonic() + 6, list[Process]()
        while not busy and time.monotonic() < give_up_at:
            time.sleep(0.02)
            busy = list(filter(_runs_a_command, self._workers))
        self.hits["workers in mid-command"] += bool(busy)
        self._replace((busy or self._workers)[0])

    def kill_the_workers_during_a_grouped_commit(self) -> None:
        """Both, because a connection does not say whose it is. The commit then lands."""
        with grouped_commits.held_after_writing() as caught:
            self.hits["groups whose worker died"] += len(caught)
            for worker in list(self._workers):
                self._replace(worker)

    def lose_a_grouped_commit(self) -> None:
        with grouped_commits.held_before_writing() as caught:
            self.hits["groups lost"] += grouped_commits.cut_off(caught)

    def lose_the_answer_to_a_grouped_commit(self) -> None:
        with grouped_commits.held_after_writing() as caught:
            self.hits["groups whose answer was lost"] += grouped_commits.cut_off(caught)

    def kill_the_web_process(self) -> None:
        self._kill(self._web)
        self._web = self._start("web", "--port", self._port).says("The web console is at")

    def crash_postgres(self) -> None:
        crash_postgres()

    def empty_the_queue(self) -> None:
        self._to_the_queue("dropped", "SELECT pgmq.purge_queue('loopwarden')")

    def duplicate_the_queue(self) -> None:
        self._to_the_queue(
            "repeated",
            "SELECT count(*) FROM (SELECT message FROM pgmq.q_loopwarden LIMIT 5) AS few, "
            "pgmq.send('loopwarden', message)",
        )

    def take_a_service_down(self) -> None:
        service = (self._bank, self._model)[self.faults["take a service down"] % 2]
        service.down_until = time.time() + 2

    def verify(self) -> tuple[int, str]:
        verifier = Process([sys.executable, self._source / "manage.py", "verify"], self._source)
        return verifier.popen.wait(600), verifier.output

    @property
    def failures(self) -> list[str]:
        dead = [each.output[-500:] for each in self._started if each.popen.poll() is not None]
        return dead + _UNEXPECTED.findall(self.log)

    @property
    def log(self) -> str:
        return "".join(process.output for process in (*self._killed, *self._started))

    def stop(self) -> None:
        for process in list(self._started):
            self._kill(process)

    def _start(self, *arguments: object) -> Process:
        command = [sys.executable, self._source / "manage.py", *arguments]
        # Each worker has a disk of its own, so one that is replaced has lost its folders.
        disk = environment.home().path / f"disk-{len(self._started) + len(self._killed)}"
        variables = {"LOOPWARDEN_LEASE_SECONDS": LEASE_SECONDS, "LOOPWARDEN_WORKSPACES_DIR": disk}
        self._started.append(Process(command, self._source, **variables))
        return self._started[-1]

    def _freeze(self, service: Service) -> Process:
        """Stops the worker that is waiting for that service, or else the older one."""
        port, released = service.catch(6) or (0, threading.Event())
        worker = max(self._workers, key=lambda each: port in _ports_of(each))
        self.hits["workers in mid-call"] += port in _ports_of(worker)
        worker.signal(signal.SIGSTOP)
        released.set()
        return worker

    def _replace(self, worker: Process) -> None:
        self._kill(worker)
        self._workers.remove(worker)
        self._workers.append(self._start("worker"))

    def _kill(self, process: Process) -> None:
        if process.popen.poll() is None:
            self._started.remove(process)
            self._killed.append(process)
            process.signal(signal.SIGKILL)
            process.wait()

    def _thaw(self, worker: Process) -> None:
        time.sleep(LEASE_SECONDS + 2)
        worker.signal(signal.SIGCONT)

    def _to_the_queue(self, fate: str, statement: str) -> None:
        """Many times, because it is usually empty."""
        before = self.hits.total()
        for tries in range(150):
            if tries >= 30 and self.hits.total() > before:
                return
            with suppress(OperationalError), connection.cursor() as cursor:
                cursor.execute(statement)
                self.hits[f"messages {fate}"] += cursor.fetchone()[0]
            connection.close()
            time.sleep(0.03)


def _ports_of(process: Process) -> set[int]:
    with suppress(psutil.Error):
        return {each.laddr.port for each in psutil.Process(process.pid).net_connections("tcp4")}
    return set()


def _runs_a_command(worker: Process) -> bool:
    with suppress(psutil.Error):
        family = psutil.Process(worker.pid).children(recursive=True)
        return any(each.name() == "sleep" for each in family)
    return False
