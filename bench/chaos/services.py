"""A bank and a model that misbehave, and keep their own record of what they were sent."""

import json
import queue
import random
import re
import select
import threading
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlsplit

from bench.chaos import plan
from console.demo import messages_rules, messages_wire
from tests.support.openai_api.chat import Chat
from tests.support.openai_api.checks import Refusal
from tests.support.openai_api.habits import OpenAi
from tests.support.openai_api.responses import Responses
from tests.support.servers import Listening, calls, says

_OPENAI = OpenAi()


class Service(Listening):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.down_until = 0.0
        self._dice, self._traps = random.Random(seed), queue.SimpleQueue[Any]()

    def catch(self, seconds: float) -> tuple[int, threading.Event] | None:
        """Holds back the next answer, and gives its caller's port and the way to release it."""
        self._traps.put(caught := queue.SimpleQueue[tuple[int, threading.Event]]())
        try:
            return caught.get(timeout=seconds)
        except queue.Empty:
            return None

    def _fate(self, **percent: float) -> str:
        if time.time() < self.down_until:
            return "refuses"
        rest = 100 - sum(percent.values())
        return self._dice.choices([*percent, "answers"], [*percent.values(), rest])[0]

    def _linger(self, handler: Any) -> None:
        try:
            released = threading.Event()
            self._traps.get_nowait().put((handler.client_address[1], released))
            released.wait(1)
        except queue.Empty:
            time.sleep(self._dice.uniform(0, 0.2))


@dataclass(frozen=True)
class Arrival:
    at: float
    call: plan.Call
    key: str
    # False if it was refused or dropped, or was the replay of a key.
    acted: bool


class Bank(Service):
    """Only `book` honours the Idempotency-Key. Every other effect happens as often as it comes."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.arrivals: list[Arrival] = []
        self._keys: dict[str, list[str]] = {}
        self._lock = threading.Lock()

    def keys_for(self, ref: str) -> list[str]:
        """Those of the effects that happened."""
        return self._keys.get(ref, [])

    def serve(self, handler: Any) -> None:
        url, body = urlsplit(handler.path), handler.read_body()
        fate = self._fate(refuses=3, drops=2, hangs_up=3, fails_after=3, is_late=1, times_out=2)
        if fate == "is_late":
            # A little after its caller has given up. `settle_seconds` counts from the deadline, and
            # a request that left late has less than its whole timeout.
            select.select([handler.connection], [], [], plan.TOOL_SECONDS)
            time.sleep(plan.SETTLE_SECONDS / 4)
        if handler.command == "POST":
            call = plan.Call(url.path[1:], **json.loads(body))
            self._record(call, handler.headers["Idempotency-Key"], fate not in ("refuses", "drops"))
            self._linger(handler)
        if fate == "times_out":
            time.sleep(plan.TOOL_SECONDS + 1)
        if fate in ("drops", "hangs_up"):
            return handler.hang_up()
        if fate in ("refuses", "fails_after"):
            return handler.answer(self._dice.choice([500, 502, 503]), {"error": "Not now."})
        ref = call.ref if handler.command == "POST" else parse_qs(url.query)["ref"][0]
        return handler.answer(200, {"ref": ref, "keys": self.keys_for(ref)})

    def _record(self, call: plan.Call, key: str, acts: bool) -> None:
        with self._lock:
            acts = acts and not (call.tool == "book" and key in self.keys_for(call.ref))
            self.arrivals.append(Arrival(time.time(), call, key, acts))
            if acts:
                self._keys[call.ref] = [*self.keys_for(call.ref), key]


@dataclass(frozen=True)
class Bill:
    at: float
    task: int
    part: int
    # How many of its replies the conversation had kept.
    step: int
    prompt: int
    output: int
    # How long the model took before it began to answer, at least.
    seconds: float


class Model(Service):
    """It plays each task's turns, in any protocol, and sometimes writes all that it may."""

    def __init__(self, seed: int, tasks: list[plan.Task]) -> None:
        super().__init__(seed)
        self.bills: list[Bill] = []
        self.invalid: list[str] = []
        # The effects that it was told had been made.
        self.told_done: set[str] = set()
        self.calls_by_path: Counter[str] = Counter()
        self._tasks = tasks
        self._protocols = {"/v1/chat/completions": Chat(), "/v1/responses": Responses()}

    def serve(self, handler: Any) -> None:
        sent, protocol = json.loads(handler.read_body()), self._protocols.get(handler.path)
        try:
            body = protocol.read(sent, _OPENAI) if protocol else sent
            violation = None if protocol else messages_rules.violation(body, 200_000)
        except Refusal as refusal:
            violation = refusal.message
        if violation:
            self.invalid.append(violation)
            return handler.answer_model_error(400, "invalid_request_error", violation)
        # Want of money sends a run to its fallback at once, and it is back for the next step.
        fate = self._fate(refuses=3, hangs_up=2, times_out=0.3, wants_money=0 if protocol else 30)
        if fate == "refuses":
            return handler.answer_model_error(529, "overloaded_error", "Overloaded")
        if fate == "wants_money" and self._task_of(body)[0].kind != "outside":
            return handler.answer_model_error(402, "billing_error", "Add credit.")
        events, bill = self._reply(body, short_of_the_limit=1 if protocol else 0)
        self.calls_by_path[handler.path] += 1
        pieces = list(map(messages_wire.encode, events))
        if protocol:
            counts = dict.fromkeys(("cached", "written", "thought"), 0)
            counts |= {"prompt": bill.prompt, "reply": bill.output}
            translate = protocol.stream(sent, _OPENAI, counts)
            translated = (piece for event in events for piece in translate(event))
            pieces = [p if isinstance(p, bytes) else protocol.encode(p) for p in translated]
        time.sleep(bill.seconds)
        self._linger(handler)
        handler.begin_stream()
        handler.stream(b"".join(pieces[:2]))
        if fate == "times_out":
            time.sleep(plan.MODEL_SECONDS + 1)
        if fate in ("times_out", "hangs_up"):
            return handler.hang_up()
        handler.stream(b"".join(pieces[2:]))
        return handler.stream(b"")

    def _task_of(self, body: dict[str, Any]) -> tuple[plan.Task, int]:
        found = re.search(r"task (\d+) part (\d)", json.dumps(body["messages"][0]))
        assert found
        return self._tasks[int(found[1])], int(found[2])

    def _reply(
        self, body: dict[str, Any], short_of_the_limit: int
    ) -> tuple[list[dict[str, Any]], Bill]:
        messages, (task, part) = body["messages"], self._task_of(body)
        turns = [[(call.tool, call.arguments) for call in turn] for turn in task.parts[part]]
        if task.kind == "parent" and part == 0:
            turns[:0] = [[("delegate", {"agent": "loop", "task": task.words(n)}) for n in (1, 2)]]
        step = sum(message["role"] == "assistant" for message in messages)
        turn = calls(*turns[step]) if step < len(turns) else says("Done.")
        events = list(messages_wire.events(body, turn))
        usage = events[-2]["usage"]
        if self._dice.random() < 0.2:
            # On OpenAI's protocols, a call that ends at the very limit is taken to be cut off.
            usage["output_tokens"] = body["max_tokens"] - short_of_the_limit
        prompt = messages_rules.prompt_tokens(body)
        seconds = plan.SLOW_REPLY_SECONDS * (task.budget.get("seconds") == plan.FEW_SECONDS)
        bill = Bill(time.time(), task.number, part, step, prompt, usage["output_tokens"], seconds)
        self.bills.append(bill)
        self._note_results([block for message in messages[1:] for block in message["content"]])
        return events, bill

    def _note_results(self, blocks: list[dict[str, Any]]) -> None:
        refs = {b["id"]: b["input"]["ref"] for b in blocks if b.get("name") in plan.EFFECTS}
        for block in blocks:
            if block.get("tool_use_id") in refs and not block.get("is_error"):
                self.told_done.add(refs[block["tool_use_id"]])
