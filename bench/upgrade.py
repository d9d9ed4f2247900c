"""A rolling restart from the released version to this one, while runs make slow writes.

    .venv/bin/python -m bench.upgrade

It takes the release from this checkout's git history. Writes are judged by what the service got.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx2

from bench.checks import check, judged
from console.demo.messages_wire import Turn
from tests.support.processes import ROOT, Process, free_port
from tests.support.servers import Answer, Arrival, Model, Service, calls, says
from tests.support.waiting import until

RELEASE, RUNS, WRITES = "e467865", 40, 12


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


def upgrade(folder: Path, stack: ExitStack) -> None:
    def start(source: Path, *arguments: object) -> Process:
        command = [sys.executable, source / "manage.py", *arguments]
        stack.callback((process := Process(command, source, LOOPWARDEN_HOME=folder / "home")).end)
        return process

    def output_of(source: Path, *arguments: object) -> str:
        process = start(source, *arguments)
        assert process.wait() == 0, process.output
        return process.output.strip()

    (old := folder / "release").mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
    model, service, port = Model(), Service(), free_port()
    model.script = turn
    service.answers("/pay", slowly)
    (folder / "config.json").write_text(json.dumps(configuration(model, service)))

    old_web = start(old, "web", "--port", port).says("The web console is at")
    old_worker = start(old, "worker")
    output_of(old, "apply", folder / "config.json")
    output_of(old, "adduser", "oli", "--role", "operator")
    headers = {"Authorization": f"Bearer {output_of(old, 'token', 'oli')}"}
    api = httpx2.Client(
        base_url=f"http://127.0.0.1:{port}/api/v1", headers=headers, trust_env=False
    )
    for number in range(RUNS):
        api.post("/runs", json={"agent": "agent", "input": f"t{number}"}).raise_for_status()
    until(lambda: len(service.arrivals) >= RUNS)

    start(ROOT, "worker")
    for name, process in (("worker", old_worker), ("web process", old_web)):
        has_stopped = process.wait() == 1 and "A newer version" in process.output
        check(f"The released {name} stops, and says why", has_stopped)
    check("It stopped with work left", len(service.arrivals) < RUNS * WRITES)
    start(ROOT, "web", "--port", port).says("The web console is at")

    def states() -> Counter[str]:
        return Counter(run["state"] for run in api.get("/runs?limit=100").json()["items"])

    until(lambda: not states().keys() & {"queued", "running", "waiting"}, 120)
    check(f"Every run succeeds: {dict(states())}", states() == {"succeeded": RUNS})
    arrived = Counter(arrival.json["ref"] for arrival in service.arrivals)
    check("Each write arrives once", [*arrived.values()] == [1] * RUNS * WRITES)
    check("Every journal verifies", start(ROOT, "verify").wait() == 0)


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ExitStack() as stack:
        # Under root, Postgres runs as another user.
        Path(folder).chmod(0o711)
        upgrade(Path(folder), stack)


if __name__ == "__main__":
    with judged(300):
        main()
