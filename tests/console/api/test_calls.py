"""`/api/v1/calls`, and waiting for a call or a run."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx2
import psutil
import pytest

from console.configuration.yaml_file import ConfigFile
from runs.config.changes import config_apply
from runs.core.values import jsontext
from tests.console.endpoints.conftest import next_request
from tests.support.clients import Api, bearer, refusal, token_of
from tests.support.own_tools import ask, hand_to_its_caller
from tests.support.recipes import recipe
from tests.support.servers import Answer, calls
from tests.support.waiting import until
from tests.support.world import (
    ADMIN,
    FINANCE,
    MANAGER,
    OPERATOR,
    PAY,
    READ,
    SERVICE,
    SHOP_TOKEN,
    pay,
)


@pytest.fixture
def api(world):
    hand_to_its_caller(world, "pay")
    world.rule("fine", "allow", when="args.cents < 100")
    world.keep_working()
    return Api(SERVICE)


def create(api, call=PAY, **headers):
    return api.post("/calls", {"agent": "agent", "tool": call[0], "arguments": call[1]}, **headers)


def started(api):
    path = f"/calls/{create(api).json()['id']}"
    until(lambda: api.post(f"{path}/start").status_code == 200)
    return path


def test_a_call_is_asked_for_started_once_and_reported(api):
    made = create(api, **{"Idempotency-Key": "k", "Loopwarden-Run": "job 1"})
    path = f"/calls/{made.json()['id']}"
    assert (made.status_code, made.json()["status"]) == (201, "ready")
    assert api.get(f"/runs/{made.json()['run']}").json()["title"] == "job 1"
    assert refusal(api.post(f"{path}/result", {"result": 1})) == (409, "not_started")
    handed = api.post(f"{path}/start").json()
    assert (handed["arguments"], len(handed["idempotency_key"])) == ({"cents": 10}, 36)
    for action in ("start", "withdraw"):
        assert refusal(api.post(f"{path}/{action}")) == (409, "already_started")
    assert create(api, **{"Idempotency-Key": "k"}).json()["status"] == "started"
    assert refusal(create(api, pay(2), **{"Idempotency-Key": "k"}))[0] == 409
    for neither_or_both in ({}, {"result": 1, "error": "No."}, {"error": 1}):
        assert refusal(api.post(f"{path}/result", neither_or_both))[0] == 422
    for _ in range(2):
        assert api.post(f"{path}/result", {"result": {"id": 7}}).json()["status"] == "done"
    assert refusal(api.post(f"{path}/result", {"error": "No."})) == (409, "already_reported")
    assert create(api).json()["id"] != create(api).json()["id"]


def test_a_result_comes_back_as_it_was_less_its_secrets(api):
    exact = {"amount": Decimal("0.12345678901234567890123")}
    for result in (None, "", "12", "Two\nlines", exact, ["x" * 30_000]):
        body = jsontext.dumps({"result": result}).encode()
        reply = jsontext.parse(api.post(f"{started(api)}/result", body).content)
        assert (reply["status"], reply["result"]) == ("done", result)
    assert SHOP_TOKEN not in api.post(f"{started(api)}/result", {"error": SHOP_TOKEN}).text


def test_only_whoever_asked_may_act_on_a_call(api, staff):
    path = f"/calls/{create(api).json()['id']}"
    staff.change(FINANCE[0], SERVICE.role, FINANCE[0].groups)
    stranger, operator = Api(FINANCE[0]), Api(OPERATOR)
    assert (stranger.get(path).status_code, Api(MANAGER).get(path).status_code) == (404, 200)
    for action in ("start", "result", "withdraw"):
        assert refusal(stranger.post(f"{path}/{action}", {"result": 1})) == (404, "not_found")
        assert refusal(operator.post(f"{path}/{action}", {"result": 1})) == (403, "not_your_call")
    assert api.get(path).json()["status"] == "ready"


def test_a_call_needs_an_agent_that_is_open_to_its_caller(world, api):
    payroll = world.config["agents"]["agent"] | {"groups": ["finance"]}
    flow = {"nodes": {"n": {"tool": "read", "arguments": {"item": "'a'"}}}}
    world.configure(agents={"payroll": payroll}, flows={"flow": flow})
    asked = [api.post("/calls", {"agent": n, "tool": "pay"}) for n in ("payroll", "flow", "nobody")]
    assert [each.status_code for each in asked] == [403, 404, 404]


def test_a_caller_that_has_lost_its_agent_may_report_but_reads_nothing(world, api):
    path, running = f"/calls/{create(api, READ).json()['id']}", started(api)
    until(lambda: api.get(path).json()["status"] == "done")
    world.agent(groups=["finance"])
    assert (api.get(path).status_code, api.post(f"{path}/withdraw").status_code) == (404, 404)
    assert api.post(f"{running}/result", {"result": 1}).status_code == 200


def test_a_withdrawn_call_leaves_the_inbox(api):
    call = create(api, pay(500)).json()
    assert (call["status"], call["request"]) == ("pending", str(next_request().id))
    assert api.post(f"/calls/{call['id']}/withdraw").json()["status"] == "cancelled"
    assert api.get(f"/requests/{call['request']}").json()["state"] == "withdrawn"


def test_a_worker_sends_any_other_tool_unless_mcp_is_closed(world, api):
    world.service.answers("/read", Answer(body={"stock": 3}))
    path = f"/calls/{create(api, READ).json()['id']}"
    assert until(lambda: api.get(path).json()["result"]) == {"stock": 3}
    assert refusal(api.post(f"{path}/start")) == (409, "not_caller_run")
    assert refusal(api.post(f"{path}/result", {"result": 1})) == (409, "not_started")
    world.agent(doors=[])
    assert (refusal(create(api, READ)), create(api).status_code) == ((403, "door_closed"), 201)


def test_an_exhausted_run_says_so_and_takes_no_new_call(world, api):
    world.agent(budget={"effects": 1})
    started(api)
    path = f"/calls/{create(api).json()['id']}"
    until(lambda: api.get(path).json()["stopped"])
    assert refusal(create(api)) == (403, "exhausted")


def test_a_start_waits_for_its_preview_to_be_read_again(world, clock, api):
    world.tool("pay", preview={"tool": "read", "arguments": {"item": "'a'"}})
    path = f"/calls/{create(api).json()['id']}"
    until(lambda: api.get(path).json()["status"] == "ready")
    clock.advance(60)
    assert (api.post(f"{path}/start").status_code, len(world.service.at("/read"))) == (200, 2)


def test_callers_wait_for_a_call_or_a_run_and_hold_no_thread(world, web):
    hand_to_its_caller(world, "pay")
    world.model.plays(calls(READ))
    asked, run = ask(*PAY), world.start(by=SERVICE)
    world.work(asked.run)
    process, paths = psutil.Process(web.pid), [f"/calls/{asked.identity}", f"/runs/{run.id}"]
    with (
        httpx2.Client(base_url=f"{web.url}/api/v1", headers=bearer(SERVICE), timeout=60) as http,
        ThreadPoolExecutor(40) as threads,
    ):
        for wait, status in {"61": 422, "nan": 422, "soon": 422, "0": 200}.items():
            assert http.get(paths[0], params={"wait": wait}).status_code == status
        assert http.get("/calls/other?wait=50").status_code == 404
        before = process.num_threads()
        waiting = [threads.submit(http.get, f"{path}?wait=50") for path in paths * 20]
        began = time.monotonic()
        assert http.get(f"{paths[0]}?wait=0.3").json()["status"] == "pending"
        assert time.monotonic() - began >= 0.3 and process.num_threads() < before + 20
        assert not any(each.done() for each in waiting)
        world.decide(asked.run, "approve")
        world.work_on_all()
        answers = [each.result(20).json() for each in waiting]
    assert {each.get("status") or each["state"] for each in answers} == {"ready", "succeeded"}


def test_the_manuals_program_runs_what_a_person_made_of_its_call(world, web, spawn):
    page = "guides/caller-tools.md"
    config_apply(ADMIN, ConfigFile(page, recipe(page, "yaml").encode()).document)
    world.keep_working()
    variables = {"LOOPWARDEN_URL": web.url, "LOOPWARDEN_TOKEN": token_of(SERVICE)}
    program = spawn(sys.executable, "-c", recipe(page, "python"), **variables)
    world.decide(next_request(), "approve", arguments={"version": "2.4.1"})
    assert program.wait() == 0, program.output
    assert program.output.startswith("Deploying 2.4.1\ndone oli changed the arguments")
