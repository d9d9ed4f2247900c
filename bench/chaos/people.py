"""Operators and an admin. They note what they asked for, and what they were answered."""

import random
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

import httpx2
from django.db import Error, connection

from approvals.actors import Actor
from bench.chaos import plan
from bench.chaos.services import Bank
from runs.config.changes import config_apply
from runs.config.document import parse
from tests.support.clients import token_of
from tests.support.world import ADMIN

Json = dict[str, Any]
_MORE = {"steps": 2, "seconds": 60, "tokens": 9000, "cost": 0.3, "effects": 1}


@dataclass
class Decision:
    at: float
    by: str
    request: Json
    body: Json
    # None if no answer came, and so it may or may not count.
    status: int | None = None
    reply: Json = field(default_factory=dict)

    @property
    def may_count(self) -> bool:
        return self.status in (None, 200)

    @property
    def arguments(self) -> Json:
        return self.body.get("arguments") or self.request["arguments"]


@dataclass
class Notes:
    decisions: list[Decision] = field(default_factory=list)
    # Of every run that anyone has looked at.
    task_of: dict[str, int] = field(default_factory=dict)
    roots: dict[int, str] = field(default_factory=dict)
    # When a cancel was confirmed, and when someone then tried to resume.
    cancelled_at: dict[int, float] = field(default_factory=dict)
    resumed_at: dict[int, float] = field(default_factory=dict)
    # A flow that fails cancels its children, and with them what was approved but not yet sent.
    repaired: set[int] = field(default_factory=set)
    pool_raises: list[tuple[float, str]] = field(default_factory=list)
    # The id of each call whose arguments a caller was given, and the calls that it then dropped or
    # whose hand-over it may have missed.
    handed_over: list[str] = field(default_factory=list)
    dropped: set[str] = field(default_factory=set)
    server_errors: list[str] = field(default_factory=list)


class Over(Exception):
    """The time is up."""


class Client:
    def __init__(self, url: str, actor: Actor, notes: Notes, over: threading.Event) -> None:
        self.name, self.token, self.notes, self._over = actor.name, token_of(actor), notes, over
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx2.Client(base_url=url, headers=headers, timeout=30, trust_env=False)

    def once(self, method: str, path: str, **more: Any) -> httpx2.Response | None:
        try:
            answer = self.http.request(method, path, **more)
        except httpx2.TransportError:
            return None
        if answer.status_code >= 500 and answer.status_code != 503:
            self.notes.server_errors.append(f"{answer.status_code} for {method} {path}")
        return answer if answer.status_code < 500 and answer.status_code != 429 else None

    def insist(self, method: str, path: str, **more: Any) -> httpx2.Response:
        while (answer := self.once(method, path, **more)) is None:
            self.wait(0.5)
        return answer

    def get(self, path: str, **params: Any) -> Json:
        return self.insist("GET", f"/api/v1{path}", params=params).raise_for_status().json()

    def post(self, path: str, body: Json, **headers: str) -> httpx2.Response:
        return self.insist("POST", f"/api/v1{path}", json=body, headers=headers)

    def every(self, path: str, **params: Any) -> Iterator[Json]:
        while True:
            page = self.get(path, **params | {"limit": 500})
            yield from page["items"]
            if not page["next"]:
                return
            params["after"] = page["next"]

    def wait(self, seconds: float) -> None:
        if self._over.wait(seconds):
            raise Over


class Admin:
    def __init__(self, notes: Notes) -> None:
        self._notes, self._limits, self._lock = notes, dict(plan.POOL_STEPS), threading.Lock()
        self._answered: set[str] = set()

    def raise_pool(self, notice: Json) -> None:
        name = notice["facts"]["pool"]
        with self._lock:
            if notice["id"] not in self._answered:
                self._answered.add(notice["id"])
                self._notes.pool_raises.append((time.time(), name))
                self._limits[name] += Decimal(plan.POOL_STEPS[name])
            try:
                config_apply(ADMIN, parse({"pools": plan.pools(self._limits)}))
            except Error:
                pass  # The notice is still pending, so someone will try again.
            finally:
                connection.close()


class Operator:
    """Several work on one inbox without a word to each other."""

    def __init__(self, client: Client, seed: int, bank: Bank, admin: Admin) -> None:
        self._client, self._bank, self._admin = client, bank, admin
        self._dice = random.Random(f"{seed} {client.name}")

    def work(self) -> None:
        while True:
            inbox = self._client.get("/requests", state="pending")["items"]
            for request in self._dice.sample(inbox, min(10, len(inbox))):
                if body := self._verdict(request):
                    self._decide(request, body | {"digest": request["digest"]})
            self._client.wait(0.5)

    def _decide(self, request: Json, body: Json) -> None:
        client = self._client
        client.notes.decisions.append(decision := Decision(time.time(), client.name, request, body))
        path = f"/api/v1/requests/{request['id']}/decision"
        if (answer := client.once("POST", path, json=body)) is not None:
            decision.reply, decision.status = answer.json(), answer.status_code

    def _verdict(self, request: Json) -> Json | None:
        if any(vote["by"] == self._client.name for vote in request["votes"]):
            return None
        match request["kind"]:
            case "approval":
                return self._on_a_call(request)
            case "unknown_outcome":
                return self._after_asking_the_bank(request)
            case "budget":
                return self._on_more_budget(request)
            case "pool":
                return self._admin.raise_pool(request)
            case "stuck":
                return {"verdict": "continue"}
        return {"verdict": "acknowledge"}

    def _on_a_call(self, request: Json) -> Json:
        arguments, chance = request["arguments"], self._dice.random()
        if chance < 0.12:
            return {"verdict": "decline", "reason": "No."}
        if chance < 0.24 and request["tool"] in plan.EFFECTS:
            return {
                "verdict": "approve",
                "arguments": arguments | {"cents": arguments["cents"] - 7},
            }
        return {"verdict": "approve"}

    def _after_asking_the_bank(self, request: Json) -> Json | None:
        if "ref" not in request["arguments"]:
            # A push looks at its branch before it is sent again.
            return {"verdict": "not_happened"}
        age = time.time() - datetime.fromisoformat(request["created_at"]).timestamp()
        if self._bank.keys_for(request["arguments"]["ref"]):
            return {"verdict": "happened"}
        is_settled = age > plan.TOOL_SECONDS + plan.SETTLE_SECONDS
        return {"verdict": "not_happened"} if is_settled else None

    def _on_more_budget(self, request: Json) -> Json | None:
        run, task_of = self._client.get(f"/runs/{request['run']}"), self._client.notes.task_of
        if found := re.search(r"task (\d+)", str(run["input"])):
            task_of[run["id"]] = int(found[1])
        if run["id"] not in task_of or run["reason"] not in _MORE:
            return None
        if self._dice.random() < 0.12:
            return {"verdict": "decline"}
        return {"verdict": "approve", "add": {run["reason"]: _MORE[run["reason"]]}}
