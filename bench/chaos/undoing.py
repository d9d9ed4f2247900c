"""Runs whose effects two people undo at the same moment, and the promises about that."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench.chaos import callers, plan
from bench.chaos.people import Client, Json
from tests.support.servers import Answer, Arrival, Model, Service, calls, says

AGENT, GRANTS = "granter", 3
# Among the tasks that start before one fault, one in this many has such a run beside it.
ONE_IN = 4


class Undoing:
    """A service that grants and revokes, and sometimes hangs up before or after it has acted."""

    def __init__(self, seed: int) -> None:
        self.service, self.model = Service(), Model()
        # By task: what the service did, in order.
        self.acts: dict[str, list[str]] = {}
        self._dice = random.Random(seed)
        self.model.script = self._script
        for path in ("/grant", "/revoke"):
            self.service.answers(path, self._act)

    @property
    def configuration(self) -> Json:
        def tool(path: str, **more: object) -> Json:
            fields = {"task": {"type": "string"}, "n": {"type": "integer"}}
            return {
                "description": "Do it.",
                "input_schema": {"type": "object", "properties": fields},
                "http": {"method": "POST", "url": f"{self.service.url}{path}"},
                "timeout_seconds": plan.TOOL_SECONDS,
                "settle_seconds": plan.SETTLE_SECONDS,
                "reconcile": {"tool": "granted", "expect": "idempotency_key in result.keys"},
            } | more

        ledger = {"method": "GET", "url": f"{self.service.url}/ledger"}
        undo = {"tool": "revoke", "arguments": {"task": "args.task", "n": "args.n"}}
        model = {"id": AGENT, "base_url": self.model.url, "price": {"input": 0, "output": 0}}
        agent = {"model": AGENT, "instructions": "Grant.", "tools": ["grant"]}
        agent |= {"retry": {"attempts": 50, "first_seconds": 0.2, "max_seconds": 1}}
        return {
            "models": {AGENT: model},
            "tools": {
                "granted": {"description": "List.", "effect": "read", "http": ledger},
                "grant": tool("/grant", undo=undo),
                "revoke": tool("/revoke"),
            },
            "rules": {"grants": {"tools": ["grant"], "then": "allow"}},
            "agents": {AGENT: agent | {"budget": {"seconds": 10**5, "tokens": 10**8}}},
        }

    def see_through(self, people: list[Client], number: int) -> None:
        client, self.acts[f"g{number}"] = people[0], []
        new = {"agent": AGENT, "input": f"g{number}"}
        run = client.post("/runs", new, **{"Idempotency-Key": f"granting-{number}"}).json()["id"]
        callers.ending_of(client, run)
        ids = [each["id"] for each in client.get("/effects", run=run)["items"]]
        body = {"effects": ids, "reason": "They were wrong."}
        with ThreadPoolExecutor() as together:
            list(together.map(lambda each: each.post("/effects/undo", body), people))
        while not all(each["undone_by"] for each in client.get("/effects", run=run)["items"]):
            client.wait(2)

    def stop(self) -> None:
        self.service.stop()
        self.model.stop()

    def _script(self, body: Json) -> object:
        step, task = len(body["messages"]) // 2, body["messages"][0]["content"][0]["text"]
        return calls(("grant", {"task": task, "n": step})) if step < GRANTS else says("Done.")

    def _act(self, arrival: Arrival) -> Answer:
        chance = self._dice.random()
        if acts := chance > 0.07:
            self.acts[arrival.json["task"]].append(f"{arrival.path} {arrival.json['n']}")
        # Slow enough for a fault to meet a call in flight.
        time.sleep(0.3)
        return Answer(hang_up=chance < 0.14, acts=acts)


def broken(acts: dict[str, list[str]]) -> Iterator[str]:
    """Each grant must be revoked exactly once, newest first."""
    wanted = [f"/grant {n}" for n in range(GRANTS)] + [f"/revoke {n}" for n in range(GRANTS)][::-1]
    return (f"{task}: {done}" for task, done in acts.items() if done != wanted)
