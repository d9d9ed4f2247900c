"""Schemathesis against the API's own OpenAPI document, as an admin and as a service.

    .venv/bin/pip install 'schemathesis>=4.32,<5'
    .venv/bin/pip install -c constraints.txt --upgrade jsonschema-rs
    .venv/bin/python -m bench.api_fuzz [--seed 1] [--cases 15] [OPERATION]...

Schemathesis asks for an older jsonschema-rs than the product needs, hence the second line.

A real daphne and Postgres, with runs in every state. Each operation gets that many requests that
fit the document and as many that do not, for each user; most are given real ids. No answer may be
a 5xx, or differ from the document in its status, content type, headers or schema. Every operation
must also succeed at least once. It exits with 1 and prints the request of each fault.

No operation takes an address or a command, so the installation can call only the scripted model and
the service that are set up here. A new operation is refused until it is listed in `REVIEWED`.
"""

import argparse
import json
import re
import shutil
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from typing import Any

import hypothesis
import requests
import schemathesis
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from tests.conftest import HOME  # Sets Django up on a new home, so it comes first.

# isort: split
from approvals.models import Request
from bench.fuzz.mutation import Chance
from console.accounts.users import user_add
from console.stack import database
from runs.actions import halting, steering
from runs.core.format import entries as e
from runs.journal import files
from runs.journal.verification import Verifier
from runs.launch import external_runs
from runs.models import Halt, Run
from tests.support import own_tools, samples
from tests.support.clients import bearer
from tests.support.fixtures import is_listening
from tests.support.flows import Flow, finishes, reads
from tests.support.processes import MANAGE, Process, free_port
from tests.support.servers import Refuses, calls
from tests.support.waiting import until
from tests.support.world import ADMIN, READ, SERVICE, World, pay

REVIEWED = {
    *("run_start", "run_list", "run_get", "run_events", "run_cancel", "run_pause", "run_resume"),
    *("run_upgrade", "run_message", "run_review", "run_reauthorize", "run_finish", "run_export"),
    *("run_replay", "run_fork", "call_override", "node_list", "node_retry", "key_list"),
    *("request_list", "request_get", "request_decide", "halt_list", "halt_create", "halt_lift"),
    *("file_upload", "file_list", "file_get"),
    *("call_create", "call_get", "call_start", "call_report", "call_withdraw"),
    "request_revoke",
}
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


class Stock:
    """Real things to ask about, all started by the service so that both users see them."""

    def __init__(self, world: World) -> None:
        self.world, self.flow, self.runs, self.cents = world, Flow(world), [], 0
        world.agent(hold_seconds=0)
        world.tool("send", unique="args.text")
        world.configure(tools={"own": {"description": "Its caller runs it.", "caller": True}})
        world.rule("careful", "ask", tools=["own"], when="has(args.careful)")
        world.agent(tools=["read", "pay", "send", "own"])
        world.rule("free", "allow", tools=["send", "own"])
        self.flow.has(look=reads(), each={"for_each": "input", "agent": "agent"})
        self.files = [
            files.file_upload(SERVICE, name, content).id
            for name, content in (("a.txt", b"A"), ("a.png", samples.image()), ("a", b"\0"))
        ]
        self.files.append(files.file_upload(SERVICE, "a.pdf", samples.pdf()).id)

    def renew(self) -> None:
        world, mine = self.world, {"by": SERVICE}
        for halt in Halt.objects.filter(lifted_at=None):
            halting.halt_lift(ADMIN, halt.id)
        for run in Run.objects.filter(state__in=("queued", "waiting"), parent=None):
            steering.run_cancel(ADMIN, run.id, "")
        self.cents += 1
        send = calls(("send", {"text": str(self.cents)}))
        repeated = world.run(send, send, files=self.files, **mine)
        self.call = world.entries(repeated, e.CallProposed)[-1].call
        self.runs = [
            repeated,
            world.run(calls(pay(self.cents)), **mine),
            world.run(calls(("ask_human", {"question": "Why?"})), **mine),
            world.run(calls(READ), budget={"steps": 1}, **mine),
            world.run(Refuses(400), **mine),
            steering.run_pause(ADMIN, world.start(**mine).id, ""),
            external_runs.call_ask(
                external_runs.Caller(SERVICE, "agent", f"r{self.cents}"), *READ
            ).run,
        ]
        Run.objects.filter(id=repeated.id).update(needs_attention=True)
        self.flow.each_child(lambda _: [finishes("No.", "impossible")])
        self.runs.append(world.start(agent="flow", input=["a"], **mine))
        self.asked = [own_tools.ask("own", {}, f"own {self.cents}") for _ in range(4)]
        self.runs.insert(1, own_tools.ask("own", {"careful": True}, f"late {self.cents}").run)
        world.work_on_all()
        world.decide(self.runs[1], "approve")
        for asked in self.asked[:2]:
            own_tools.start(asked)
        world.model.plays()
        # So that the runs above have a version to move to.
        world.agent(instructions=f"Help, {self.cents}.")
        halting.halt_create(ADMIN, halting.NewHalt(scope="tool", name="ledger", reason="A test."))

    def make_real(self, case: schemathesis.Case, chance: Chance) -> None:
        run = chance.choice(self.runs)
        request = chance.choice(Request.objects.filter(subject__in=[r.id for r in self.runs]))
        ids = {
            "runs": run.id,
            "requests": request.id,
            "calls": chance.choice(self.asked).identity,
            "halts": Halt.objects.latest("created_at").id,
        }
        real = {
            "id": str(ids.get(case.path.split("/")[3])),
            "run": str(run.id),
            "parent": str(self.runs[-1].id),
            "after": None,
            "step": 1,
            "file": chance.choice(self.files),
            "files": self.files[:2],
            "digest": request.digest,
            "call": self.call,
            "node": "each",
            "agent": "agent",
            "name": "agent",
            "flow": "flow",
            "verdict": chance.choice(("approve", "decline", "answer")),
            "add": {"steps": 1},
        }
        if "{call}" in case.path or "{file}" in case.path or "{node}" in case.path:
            real["id"] = str(self.runs[-1 if "{node}" in case.path else 0].id)
        is_json = case.media_type == "application/json"
        for part in (case.path_parameters, case.query, case.body if is_json else None):
            for name in sorted(real.keys() & part.keys()) if isinstance(part, dict) else ():
                if chance.random() < 0.85:
                    part[name] = real[name]
        if isinstance(case.query, dict) and re.fullmatch(r"[\d.]+", str(case.query.get("wait"))):
            case.query["wait"] = 0.01
        if is_json and isinstance(case.body, dict) and chance.random() < 0.3:
            usual = {"reason": "Why not.", "text": "Hello.", "input": "Go."}
            wanted = case.operation.definition.raw["operationId"]
            case.body = {
                "run_start": {"agent": "agent", "input": "Go.", "labels": {"a": "b"}},
                "halt_create": {"scope": "agent", "name": "agent", "reason": usual["reason"]},
                "request_decide": {"verdict": "decline", "digest": request.digest, "reason": "No."},
                "run_reauthorize": {"add": {"steps": 1, "cost": "0.5"}},
                "run_fork": {"step": 1, "text": usual["text"]},
                "run_message": {"text": usual["text"]},
                "call_create": {"agent": "agent", "tool": "own", "arguments": {"a": 1}},
                "call_report": {"result": {"a": 1}},
                "run_finish": {"output": {"a": 1}},
            }.get(wanted, {"reason": usual["reason"]})
            with suppress(ValueError):
                changed = chance.choice((case.body, chance.changed(case.body)))
                json.dumps(changed, allow_nan=False)
                case.body = changed


def generated(operation: Any, mode: GenerationMode, count: int, seed: int) -> list[Any]:
    cases = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(operation.as_strategy(generation_mode=mode))
    def collect(case: Any) -> None:
        # A plain copy: the original would judge itself again after `make_real`, and can fail to.
        parts = ("path_parameters", "query", "headers", "body", "media_type")
        cases.append(operation.Case(**{part: getattr(case, part) for part in parts}))

    # An operation that takes only text has no request that does not fit.
    with suppress(Unsatisfiable, schemathesis.core.control.SkipTest):
        collect()
    return cases


def fuzz(stack: ExitStack, options: argparse.Namespace) -> list[str]:
    for actor in (ADMIN, SERVICE):
        user_add(ADMIN, actor.name, actor.role, ())
    stack.callback((world := World()).close)
    web = Process([*MANAGE, "web", "--port", port := free_port()])
    stack.callback(web.wait)
    stack.callback(web.popen.kill)
    until(lambda: is_listening(port), 90)
    stock, session, url = Stock(world), requests.Session(), f"http://127.0.0.1:{port}"
    session.trust_env = False
    schema = schemathesis.openapi.from_dict(session.get(f"{url}/api/v1/openapi.json").json())
    schema.validate()
    schema.config.generation.update(with_security_parameters=False)
    operations = {
        (o := each.ok()).definition.raw["operationId"]: o for each in schema.get_all_operations()
    }
    if unknown := (operations.keys() - REVIEWED) | (set(options.operations) - operations.keys()):
        return [f"Check that these exist, and take no address or command: {sorted(unknown)}"]

    faults, statuses = {}, defaultdict[str, Counter[int]](Counter)
    tokens = {actor.name: bearer(actor) for actor in (ADMIN, SERVICE)}
    for name in options.operations or operations:
        chance = Chance(f"{options.seed} {name}")
        for user, token in tokens.items():
            if not stock.runs or (operations[name].method != "get" and user == ADMIN.name):
                stock.renew()
            for mode in GenerationMode:
                for case in generated(
                    operations[name], mode, options.cases, chance.getrandbits(32)
                ):
                    stock.make_real(case, chance)
                    headers = token if chance.random() < 0.97 else {"Authorization": "Bearer no"}
                    response = case.call(url, session, headers, allow_redirects=False, timeout=30)
                    statuses[name][response.status_code] += 1
                    try:
                        case.validate_response(response, checks=CHECKS)
                    except FailureGroup as group:
                        sent = response.request
                        for failure in group.exceptions:
                            faults.setdefault(
                                (name, failure.title, response.status_code),
                                f"{name}, as {user}: {failure.title} ({response.status_code}) "
                                f"{failure.message[:300]}\n  {sent.method} {sent.url[:500]} "
                                f"{sent.body!a:.500}",
                            )
        print(f"{name:<16} {dict(sorted(statuses[name].items()))}", flush=True)
        world.work_on_all()
    print(f"{sum(each.total() for each in statuses.values()):,} requests")
    runs = Run.objects.values_list("id", flat=True)
    return [
        *faults.values(),
        *(f"{name} never succeeded." for name, seen in statuses.items() if min(seen) >= 300),
        *(f"Run {run}: {problem}" for run in runs for problem in Verifier().problems(run)),
        *["A worker met an error."] * runs.filter(entries__kind=e.WorkerLost.kind).exists(),
        *[web.output[-6000:]] * ("Traceback" in web.output),
    ]


def main() -> None:
    arguments = argparse.ArgumentParser(prog="python -m bench.api_fuzz")
    arguments.add_argument("operations", nargs="*", metavar="OPERATION")
    arguments.add_argument("--seed", type=int, default=1)
    arguments.add_argument("--cases", type=int, default=15)
    hypothesis.configuration.set_hypothesis_home_dir(f"{HOME}/hypothesis")
    try:
        options = arguments.parse_args()
        with database.ready(), ExitStack() as stack:
            faults = fuzz(stack, options)
    finally:
        shutil.rmtree(HOME, ignore_errors=True)
    sys.exit("\n".join(f"FAULT: {fault}" for fault in faults) or 0)


if __name__ == "__main__":
    main()
