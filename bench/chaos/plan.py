"""The work, drawn from a seed, and the configuration that governs it."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from itertools import chain
from typing import Any

from tests.support.world import schema

ALLOWED_UP_TO, TWO_PEOPLE_FROM, DENIED_FROM = 100, 5000, 9000
TOOL_SECONDS, SETTLE_SECONDS, MODEL_SECONDS = 2, 1, 6
# Dollars for a million tokens.
INPUT_PRICE, OUTPUT_PRICE = 10, 50
LONGEST_REPLY = 4000
# `book` is idempotent. `pay` is a write that can be looked up, and `mail` one that cannot.
SENT = ("pay", "mail", "book")
# An outside caller sends this one itself, and has this long to report.
WIRE, WIRE_SECONDS = "wire", 4
EFFECTS = (*SENT, WIRE)
POOLED = ("pay", "mail", WIRE)
# Each pool starts at this, and an admin adds as much whenever it has run dry.
POOL_STEPS = {"spend": Decimal(8), "cents": Decimal(60_000)}
OUTSIDE_BUDGET = {"steps": 3, "tokens": 500_000, "cost": 0.5, "effects": 2}
# What a child is lent at most, which is often too little.
CHILD_BUDGET = {"steps": 2, "effects": 2}
# A run with few seconds meets a model that is slow, but never late for the shortest deadline.
FEW_SECONDS, SLOW_REPLY_SECONDS = 2.5, 0.7
_LARGE = {"steps": 500, "seconds": 10**5, "tokens": 10**8, "cost": 500, "effects": 200}


@dataclass(frozen=True)
class Call:
    tool: str
    # Unique to this call, so that the services can tell a repeat.
    ref: str
    cents: int

    @property
    def arguments(self) -> dict[str, Any]:
        return {"ref": self.ref, "cents": self.cents}


@dataclass(frozen=True)
class Task:
    number: int
    kind: str
    # The calls of each turn, first of the root and then of each child.
    parts: list[list[list[Call]]]
    budget: dict[str, Any]
    # What an operator does to it unasked, and after how many seconds.
    meddling: tuple[str, ...]
    patience: float

    @property
    def calls(self) -> list[Call]:
        return [call for part in self.parts for turn in part for call in turn]

    def part_with(self, ref: str) -> int:
        return next(n for n, part in enumerate(self.parts) for c in chain(*part) if c.ref == ref)

    def words(self, part: int) -> str:
        return f"task {self.number} part {part}"

    @property
    def request(self) -> dict[str, Any]:
        task: Any = self.words(0)
        if self.kind == "flow":
            task = {call.tool: call.arguments for call in self.parts[0][0]}
            task |= {"name": self.words(0), "parts": [self.words(1), self.words(2)]}
        return {"agent": self.kind, "input": task, "budget": self.budget}


def number_in(ref: str) -> int:
    return int(ref.partition("-")[0])


def tasks(seed: int, count: int, extra_turns: int = 0) -> list[Task]:
    return [_task(random.Random(f"{seed} {n}"), n, extra_turns) for n in range(count)]


def _task(dice: random.Random, number: int, extra_turns: int) -> Task:
    kind, refs = ("loop", "parent", "loop", "flow", "loop", "outside")[number % 6], iter(range(999))

    def call(tool: str) -> Call:
        low, high = dice.choices([(1, 100), (200, 4000), (5100, 8000), (9100, 9900)], [8, 7, 2, 1])[
            0
        ]
        return Call(tool, f"{number}-{next(refs)}", dice.randint(low, high))

    def turns(most: int) -> list[list[Call]]:
        sizes = dice.choices([1, 2], [4, 1], k=dice.randint(1, most))
        tools = ["look", *SENT, *[WIRE] * 3 * (kind == "outside")]
        return [[call(dice.choice(tools)) for _ in range(size)] for size in sizes]

    parts = [[list(map(call, ["look", *SENT]))] if kind == "flow" else turns(4)]
    parts += [turns(2), turns(2)] if kind in ("parent", "flow") else []
    budget = {"steps": 30, "seconds": 3600, "tokens": 500_000, "cost": 5, "effects": 12}
    tight = {"steps": 3, "tokens": 9000, "cost": 0.2, "effects": 1}
    tight |= {"seconds": FEW_SECONDS} if kind == "loop" else {}
    if dice.random() < 0.4:
        budget |= [dice.choice(list(tight.items()))]
    elif kind == "loop" and extra_turns:
        budget = {name: most // 2 for name, most in _LARGE.items()}
        for _ in range(extra_turns):
            tools = dice.choices(SENT, k=3)
            cents = dice.randint(1, ALLOWED_UP_TO)
            parts[0].append([Call(tool, f"{number}-{next(refs)}", cents) for tool in tools])
    meddling = dice.choices(
        [(), ("cancel",), ("cancel", "resume"), ("pause", "resume")], [20, 2, 2, 1]
    )[0]
    if kind == "outside":
        budget, meddling = OUTSIDE_BUDGET, ()
    return Task(number, kind, parts, budget, meddling, dice.uniform(0, 4))


def pools(limits: dict[str, Decimal]) -> dict[str, Any]:
    return {
        "spend": _TODAY | {"cost": int(limits["spend"])},
        "cents": _TODAY | {"tools": POOLED, "sum": "args.cents", "limit": int(limits["cents"])},
    }


# Where it is noon, so that no pool renews while the judge is counting.
_TODAY = {"period": "day", "timezone": f"Etc/GMT{datetime.now(UTC).hour - 12:+}"}


def configuration(model_url: str, bank_url: str) -> dict[str, Any]:
    def tool(effect: str, method: str, path: str) -> dict[str, Any]:
        return {
            "description": path,
            "effect": effect,
            "input_schema": schema(ref="string", cents="integer"),
            "http": {"method": method, "url": bank_url + path},
            "timeout_seconds": TOOL_SECONDS,
            "settle_seconds": SETTLE_SECONDS,
        }

    def node(name: str, after: str, **more: str) -> dict[str, Any]:
        arguments = {field: f"input.{name}.{field}" for field in ("ref", "cents")}
        return {"tool": name, "arguments": arguments, "after": after.split()} | more

    def rule(then: str, when: str, **more: int) -> dict[str, Any]:
        return {"tools": EFFECTS, "when": f"args.cents {when}", "then": then} | more

    price = dict.fromkeys(["input", "cache_read", "cache_write"], INPUT_PRICE)
    model = {"id": "claude-sonnet-5-6", "base_url": model_url, "timeout_seconds": MODEL_SECONDS}
    model |= {"price": price | {"output": OUTPUT_PRICE}, "max_output_tokens": LONGEST_REPLY}
    limits = {"retry": {"first_seconds": 0.2, "max_seconds": 1}, "ceiling": _LARGE}
    agent = {"model": "scripted", "instructions": "Work.", "tools": ["look", *EFFECTS]} | limits
    reconcile = {"tool": "find", "arguments": {"ref": "args.ref", "cents": "0"}}
    nodes = {
        "look": node("look", "", on_failure="continue"),
        "pay": node("pay", "look", on_failure="continue"),
        "book": node("book", "look", on_failure="continue"),
        "parts": {"for_each": "input.parts", "agent": "loop", "after": "look", "tolerate": 2},
        "go": {"ask": "Go on?", "after": ["pay", "book"]},
        "mail": node("mail", "go parts"),
    }
    return {
        "models": {
            "scripted": model,
            "chat": model | {"api": "chat", "id": "gpt-a", "base_url": f"{model_url}/v1"},
            "responses": model | {"api": "responses", "id": "gpt-b", "base_url": f"{model_url}/v1"},
        },
        "tools": {
            "look": tool("read", "GET", "/look"),
            "find": tool("read", "GET", "/find"),
            "book": tool("idempotent", "POST", "/book"),
            "mail": tool("write", "POST", "/mail"),
            WIRE: tool("write", "POST", "/wire")
            | {"http": None, "caller": True, "timeout_seconds": WIRE_SECONDS},
            "pay": tool("write", "POST", "/pay")
            | {"reconcile": reconcile | {"expect": "idempotency_key in result.keys"}},
        },
        "rules": {
            "small": rule("allow", f"<= {ALLOWED_UP_TO}"),
            "large": rule("ask", f">= {TWO_PEOPLE_FROM}", approvals=2),
            "too-large": rule("deny", f">= {DENIED_FROM}"),
        },
        "pools": pools(POOL_STEPS),
        "agents": {
            "loop": agent | {"concurrency": 100, "budget": CHILD_BUDGET, "fallback": ["chat"]},
            "parent": agent | {"delegates": ["loop"], "fallback": ["responses"]},
            "outside": agent
            | {"budget": OUTSIDE_BUDGET, "fallback": ["chat", "responses"]}
            | {"hold_seconds": 5, "withdraw_after_seconds": 120},
        },
        "flows": {"flow": {"nodes": nodes} | limits},
    }
