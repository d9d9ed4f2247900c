"""The product's processes, and what is done to them."""

import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from django.db import Error, connection

from bench.chaos.services import Bank, Model, Service
from tests.support.postgres import crash_postgres
from tests.support.processes import Process, free_port

LEASE_SECONDS = 3


class Stack:
    """One web process and two workers, from the code in `source`."""

    def __init__(self, source: Path, bank: Bank, model: Model) -> None:
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.faults: Counter[str] = Counter()
        self._source, self._port, self._bank, self._model = source, port, bank, model
        self._started: list[Process] = []
        self._web = self._start("web", "--port", port)
        self._workers = [self._start("worker"), self._start("worker")]

    @property
    def deck(self) -> list[Callable[[], None]]:
        return [
            self.kill_a_worker_during_an_effect,
            self.kill_a_worker_during_a_reply,
            self.freeze_a_worker_during_an_effect,
            self.freeze_a_worker_during_a_reply,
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
        self._replace(self._strike(self._bank, signal.SIGKILL))

    def kill_a_worker_during_a_reply(self) -> None:
        self._replace(self._strike(self._model, signal.SIGKILL))

    def freeze_a_worker_during_an_effect(self) -> None:
        self._thaw(self._strike(self._bank, signal.SIGSTOP))

    def freeze_a_worker_during_a_reply(self) -> None:
        self._thaw(self._strike(self._model, signal.SIGSTOP))

    def kill_the_web_process(self) -> None:
        self._web.signal(signal.SIGKILL)
        self._web.wait()
        self._web = self._start("web", "--port", self._port).says("The web console is at")

    def crash_postgres(self) -> None:
        crash_postgres()

    def empty_the_queue(self) -> None:
        self._to_the_queue("SELECT pgmq.purge_queue('loopwarden')")

    def duplicate_the_queue(self) -> None:
        self._to_the_queue(
            "SELECT pgmq.send('loopwarden', message) FROM (SELECT message FROM pgmq.q_loopwarden "
            "LIMIT 5) AS some_of_it"
        )

    def take_a_service_down(self) -> None:
        service = (self._bank, self._model)[self.faults["take a service down"] % 2]
        service.down_until = time.time() + 2

    def verify(self) -> tuple[int, str]:
        verifier = self._start("verify")
        return verifier.popen.wait(600), verifier.output

    @property
    def died_by_themselves(self) -> list[str]:
        alive = [self._web, *self._workers]
        return [each.output[-500:] for each in alive if each.popen.poll() is not None]

    def stop(self) -> str:
        """Returns all that its processes wrote."""
        for process in self._started:
            process.signal(signal.SIGKILL)
            process.wait()
        return "".join(process.output for process in self._started)

    def _start(self, *arguments: object) -> Process:
        command = [sys.executable, self._source / "manage.py", *arguments]
        self._started.append(Process(command, self._source, LOOPWARDEN_LEASE_SECONDS=LEASE_SECONDS))
        return self._started[-1]

    def _strike(self, service: Service, number: int) -> Process:
        """Signals the worker that is waiting for that service, or else the older one."""
        port, released = service.catch(6) or (0, threading.Event())
        worker = max(self._workers, key=lambda each: port in _ports_of(each))
        worker.signal(number)
        released.set()
        return worker

    def _replace(self, worker: Process) -> None:
        worker.wait()
        self._workers.remove(worker)
        self._workers.append(self._start("worker"))

    def _thaw(self, worker: Process) -> None:
        time.sleep(LEASE_SECONDS + 2)
        worker.signal(signal.SIGCONT)

    def _to_the_queue(self, statement: str) -> None:
        """Many times in a second, because it is usually empty."""
        for _ in range(30):
            with suppress(Error), connection.cursor() as cursor:
                cursor.execute(statement)
            connection.close()
            time.sleep(0.03)


def _ports_of(process: Process) -> set[int]:
    with suppress(psutil.Error):
        return {each.laddr.port for each in psutil.Process(process.pid).net_connections("tcp4")}
    return set()
