"""One whole round of chaos, on the installation that Django is set up for."""

import random
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from django.db import connection

from bench.chaos import callers, coding, judge, people, plan, undoing
from bench.chaos.services import Bank, Model
from bench.chaos.stack import Stack
from console import environment
from runs.config.changes import config_apply
from runs.config.document import parse
from tests.support.waiting import until
from tests.support.world import ADMIN, COLLEAGUE, LEAD, OPERATOR

TASKS_AT_ONCE, TASKS_FOR_A_FAULT = 50, 12
# With no fault and no task ending for this long, what is still open is stuck.
STUCK_SECONDS = 90


@dataclass
class Outcome:
    seen: judge.Evidence
    faults: Counter[str]
    hits: Counter[str]
    log: str
    model_calls: Counter[str]

    @property
    def broken(self) -> dict[str, list[str]]:
        return {promise: cases for promise, cases in judge.verdict(self.seen).items() if cases}


class Round:
    def __init__(self, seed: int, count: int, source: Path, extra_turns: int = 0) -> None:
        self._seed, self._tasks = seed, plan.tasks(seed, count, extra_turns)
        self._bank, self._model = Bank(seed), Model(seed, self._tasks)
        config_apply(ADMIN, parse(plan.configuration(self._model.url, self._bank.url)))
        self._coding = coding.Coding(seed, environment.home().path / f"git-{uuid.uuid4()}")
        self._undoing = undoing.Undoing(seed)
        for beside in (self._coding, self._undoing):
            config_apply(ADMIN, parse(beside.configuration))
        self._notes, self._over = people.Notes(), threading.Event()
        self._open: set[Future[None]] = set()
        self._stack = Stack(source, self._bank, self._model)

    def play(self, tell: Callable[[str], None]) -> Outcome:
        threads = ThreadPoolExecutor(4 * TASKS_AT_ONCE)
        try:
            *clients, self._starter, self._reader = (
                people.Client(self._stack.url, actor, self._notes, self._over)
                for actor in (OPERATOR, COLLEAGUE, LEAD, OPERATOR, ADMIN)
            )
            connection.close()
            until(lambda: self._reader.once("GET", "/healthz"), 180)
            self._undoers = clients[:2]
            admin = people.Admin(self._notes)
            operators = [people.Operator(each, self._seed, self._bank, admin) for each in clients]
            self._staff = [threads.submit(operator.work) for operator in operators]
            if self._misbehave(threads, tell) and self._wait_until_open(0):
                self._wait_for_stragglers()
            seen = self._gather()
        finally:
            self._over.set()
            self._stack.stop()
            threads.shutdown()
            self._bank.stop()
            self._model.stop()
            self._coding.stop()
            self._undoing.stop()
        stack = self._stack
        return Outcome(seen, stack.faults, stack.hits, stack.log, self._model.calls_by_path)

    def _misbehave(self, threads: ThreadPoolExecutor, tell: Callable[[str], None]) -> bool:
        """Some tasks and then a fault, in turn, so that a slow machine meets as many as a fast."""
        dice, deck, count = random.Random(self._seed), self._stack.deck, len(self._tasks)
        rounds = max(1, round(count / TASKS_FOR_A_FAULT / len(deck)))
        faults = [fault for _ in range(rounds) for fault in dice.sample(deck, len(deck))]
        for place, fault in enumerate(faults):
            first, last = (count * n // len(faults) for n in (place, place + 1))
            if not self._wait_until_open(TASKS_AT_ONCE):
                return False
            self._open |= {threads.submit(self._see_through, t) for t in self._tasks[first:last]}
            coders = range(first, last, coding.ONE_IN)
            self._open |= {threads.submit(self._see_a_coder_through, number) for number in coders}
            for number in range(first, last, undoing.ONE_IN):
                self._open.add(threads.submit(self._undoing.see_through, self._undoers, number))
            time.sleep(dice.uniform(0, 1))
            tell(f"{last} started: {self._stack.suffer(fault)}")
        return True

    def _see_through(self, task: plan.Task) -> None:
        if task.kind == "outside":
            callers.OutsideLoop(self._starter, task, self._bank).work()
        else:
            callers.supervise(self._starter, task)

    def _see_a_coder_through(self, number: int) -> None:
        callers.ending_of(self._starter, self._coding.start(self._starter, number))

    def _wait_until_open(self, at_most: int) -> bool:
        """False if they are stuck."""
        while len(self._open) > at_most:
            ended, _ = wait([*self._open, *self._staff], STUCK_SECONDS, FIRST_COMPLETED)
            for future in ended:
                future.result()
            if not ended:
                return False
            self._open -= ended
        return True

    def _wait_for_stragglers(self) -> None:
        """A cancelled tree's effects in flight, and questions about them, end after its root."""
        lists = [("/runs", state) for state in ("queued", "running", "waiting")]
        lists.append(("/requests", "pending"))
        give_up_at = time.monotonic() + STUCK_SECONDS
        while time.monotonic() < give_up_at and any(
            self._reader.get(path, state=state, limit=1)["items"] for path, state in lists
        ):
            time.sleep(0.5)

    def _gather(self) -> judge.Evidence:
        return judge.Evidence(
            tasks=self._tasks,
            runs={run["id"]: run for run in self._reader.every("/runs")},
            requests={request["id"]: request for request in self._reader.every("/requests")},
            verify=self._stack.verify(),
            arrivals=list(self._bank.arrivals),
            bills=list(self._model.bills),
            told_done=set(self._model.told_done),
            invalid_requests=self._model.invalid,
            notes=self._notes,
            failures=self._stack.failures,
            branches=self._coding.branches(),
            grants=self._undoing.acts,
        )
