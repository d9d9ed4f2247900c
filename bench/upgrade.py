"""Upgrading from the released version to this one.

    .venv/bin/python -m bench.upgrade

First a rolling restart, while runs make slow writes. Then an installation with runs in every state.
It takes the release from this checkout's git history. Writes are judged by what the service got.
"""

import json
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from bench.checks import check, judged
from console.demo.messages_wire import Turn
from tests.support.processes import ROOT, Process, free_port
from tests.support.servers import Answer, Arrival, Model, Service, calls, says
from tests.support.waiting import until

RELEASE, RUNS, WRITES = "e467865", 40, 12
# By task: where the release leaves the run, and what its model calls before it pays.
STATES: dict[str, tuple[str, list[Any]]] = {
    "succeeded": ("succeeded unverified", []),
    "failed": ("failed impossible", [("finish", {"outcome": "impossible", "output": "No."})]),
    "cancelled": ("cancelled cancelled", []),
    "asks": ("needs_human approval", []),
    "question": ("needs_human question", [("ask_human", {"question": "Shall I?"})]),
    "lost": ("needs_human unknown_outcome", []),
    "exhausted": ("exhausted steps", []),
    "paused": ("waiting paused", []),
    "asleep": ("waiting sleep", [("sleep", {"seconds": 3600})]),
    "thinking": ("running working", [("pay", {"ref": "before thinking"})]),
    "sending": ("running working", []),
    "queued": ("queued started", []),
}
VERDICTS: dict[str, dict[str, Any]] = {
    "approval": {"verdict": "approve"},
    "question": {"verdict": "answer", "answer": "Yes."},
    "unknown_outcome": {"verdict": "happened"},
    "budget": {"verdict": "approve", "add": {"steps": 5}},
}


def turn(body: dict[str, Any]) -> Turn:
    step, ticket = len(body["messages"]) // 2, body["messages"][0]["content"][0]["text"]
    return calls(("pay", {"ref": f"{ticket}/{step}"})) if step < WRITES else says("Done.")


def slowly(arrival: Arrival) -> Answer:
    time.sleep(1.5)
    return Answer()


def configuration(model: Model, service: Service) -> dict[str, Any]:
    pay = {
        "description": "Pay.",
        "input_schema": {"type": "object", "properties": {"ref": {"type": "string"}}},
        "http": {"method": "POST", "url": f"{service.url}/pay"},
    }
    budget = {"steps": 50, "effects": WRITES, "cost": 50}
    return {
        "models": {"model": {"id": "claude-sonnet-5-6", "base_url": model.url}},
        "tools": {"pay": pay},
        "rules": {"free": {"tools": ["pay"], "then": "allow"}},
        "agents": {
            "agent": {"model": "model", "instructions": "Pay.", "tools": ["pay"], "budget": budget}
        },
    }


class Installation:
    """A home that the released version has set up, with its web process and a worker running."""

    def __init__(self, stack: ExitStack, config: dict[str, Any]) -> None:
        self.stack, self.port = stack, free_port()
        self.folder = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        # Under root, Postgres runs as another user.
        self.folder.chmod(0o711)
        (old := self.folder / "release").mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        self.old_web, self.old_worker = self.web(old), self.start(old, "worker")
        self.apply(old, config)
        self.output_of(old, "adduser", "oli", "--role", "operator")
        headers = {"Authorization": f"Bearer {self.output_of(old, 'token', 'oli')}"}
        address = f"http://127.0.0.1:{self.port}/api/v1"
        self.api = httpx2.Client(base_url=address, headers=headers, trust_env=False)

    def start(self, source: Path, *arguments: object) -> Process:
        command = [sys.executable, source / "manage.py", *arguments]
        process = Process(command, source, LOOPWARDEN_HOME=self.folder / "home")
        self.stack.callback(process.end)
        return process

    def web(self, source: Path) -> Process:
        return self.start(source, "web", "--port", self.port).says("The web console is at")

    def output_of(self, source: Path, *arguments: object) -> str:
        process = self.start(source, *arguments)
        assert process.wait() == 0, process.output
        return process.output.strip()

    def apply(self, source: Path, config: dict[str, Any], *flags: str) -> None:
        (file := self.folder / "config.json").write_text(json.dumps(config))
        self.output_of(source, "apply", file, *flags)

    def get(self, path: str) -> Any:
        return self.api.get(path).raise_for_status().json()

    def post(self, path: str, **body: Any) -> Any:
        return self.api.post(path, json=body).raise_for_status().json()


def roll(stack: ExitStack) -> None:
    model, service = Model(), Service()
    model.script = turn
    service.answers("/pay", slowly)
    here = Installation(stack, configuration(model, service))
    api, start = here.api, here.start
    for number in range(RUNS):
        api.post("/runs", json={"agent": "agent", "input": f"t{number}"}).raise_for_status()
    until(lambda: len(service.arrivals) >= RUNS)

    start(ROOT, "worker")
    for name, process in (("worker", here.old_worker), ("web process", here.old_web)):
        has_stopped = process.wait() == 1 and "A newer version" in process.output
        check(f"The released {name} stops, and says why", has_stopped)
    check("It stopped with work left", len(service.arrivals) < RUNS * WRITES)
    here.web(ROOT)

    def states() -> Counter[str]:
        return Counter(run["state"] for run in api.get("/runs?limit=100").json()["items"])

    until(lambda: not states().keys() & {"queued", "running", "waiting"}, 120)
    check(f"Every run succeeds: {dict(states())}", states() == {"succeeded": RUNS})
    arrived = Counter(arrival.json["ref"] for arrival in service.arrivals)
    check("Each write arrives once", [*arrived.values()] == [1] * RUNS * WRITES)
    check("Every journal verifies", start(ROOT, "verify").wait() == 0)


def in_every_state(stack: ExitStack) -> None:
    model, service, upgraded = Model(), Service(), threading.Event()
    stack.callback(upgraded.set)

    def script(body: dict[str, Any]) -> Turn:
        step, task = len(body["messages"]) // 2, body["messages"][0]["content"][0]["text"]
        if task == "thinking" and step == 1:
            upgraded.wait()
        steps = [*STATES[task][1], ("pay", {"ref": task})]
        return calls(steps[step]) if step < len(steps) else says("Done.")

    def pay(arrival: Arrival) -> Answer:
        if arrival.json["ref"] == "sending":
            upgraded.wait()
        return Answer(hang_up=arrival.json["ref"] == "lost")

    model.script, config = script, configuration(model, service)
    service.answers("/pay", pay)
    config["rules"]["free"]["when"] = "!(args.ref in ['asks', 'paused', 'cancelled'])"
    config["agents"]["agent"]["tools"] += ["sleep"]
    here, runs = Installation(stack, config), {}

    def standing(task: str) -> str:
        return "{state} {reason}".format(**here.get(f"/runs/{runs[task]}"))

    for task, (wanted, _) in STATES.items():
        if task == "queued":
            until(lambda: any(each.json["ref"] == "sending" for each in service.at("/pay")))
            here.old_worker.signal(signal.SIGKILL)
        budget = {"steps": 1} if task == "exhausted" else {}
        runs[task] = here.post("/runs", agent="agent", input=task, budget=budget)["id"]
        if verb := {"paused": "pause", "cancelled": "cancel"}.get(task):
            until(lambda task=task: standing(task) == "needs_human approval")
            here.post(f"/runs/{runs[task]}/{verb}")
        until(lambda task=task, wanted=wanted: standing(task) == wanted)
    check(
        "The release has left runs in every state", len({standing(t).split()[0] for t in runs}) == 8
    )
    here.old_web.signal(signal.SIGTERM)
    here.old_web.wait()
    upgraded.set()
    here.start(ROOT, "worker")
    here.web(ROOT)
    for task in ("paused", "asleep", "failed", "cancelled"):
        here.post(f"/runs/{runs[task]}/resume", reason="Go on.")

    def decide_all() -> bool:
        for request in here.get("/requests?state=pending")["items"]:
            verdict = VERDICTS[request["kind"]]
            here.post(f"/requests/{request['id']}/decision", digest=request["digest"], **verdict)
        return all(standing(task).startswith("succeeded") for task in runs)

    until(decide_all, 120)
    paid = Counter(arrival.json["ref"] for arrival in service.at("/pay"))
    # The cancel ended that run's one payment, and its script does not propose it again.
    wanted = [*STATES.keys() - {"cancelled"}, "before thinking"]
    check("Each goes on to its end, and pays once", paid == Counter(wanted))
    use_the_new_features(here, config, service, runs["succeeded"])
    check("Every journal verifies", here.start(ROOT, "verify").wait() == 0)


def use_the_new_features(
    here: Installation, config: dict[str, Any], service: Service, run: str
) -> None:
    (effect,) = here.get(f"/effects?run={run}")["items"]
    is_listed = (effect["arguments"], effect["version"]) == ({"ref": "succeeded"}, 1)
    check("An effect of the release is listed with its arguments and version", is_listed)
    pay = config["tools"]["pay"]
    back = pay | {"http": pay["http"] | {"url": f"{service.url}/back"}}
    undo = {"tool": "back", "arguments": {"ref": "args.ref"}}
    here.apply(ROOT, {"tools": {"pay": pay | {"undo": undo}, "back": back}})
    here.post("/effects/undo", effects=[effect["id"]], reason="It was wrong.")
    until(lambda: here.get(f"/effects?run={run}")["items"][0]["undone_by"])
    check("It is undone", [each.json for each in service.at("/back")] == [effect["arguments"]])
    draft = config["agents"]["agent"] | {"instructions": "Pay with care."}
    here.apply(ROOT, {"agents": {"agent": draft}}, "--draft")
    path = f"/backtests/{here.post('/backtests', agent='agent', runs=[run])['id']}"
    until(lambda: here.get(path)["state"] == "done")
    check("Its run is backtested", here.get(path)["findings"] == {"still_there": 1})


def main() -> None:
    for scenario in (roll, in_every_state):
        with ExitStack() as stack:
            scenario(stack)


if __name__ == "__main__":
    with judged(300):
        main()
