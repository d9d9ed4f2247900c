import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum

import pytest

from approvals.models import Request
from loopwarden_client import AsyncClient, Client, NotRun, Unreachable, idempotency_key
from runs import journal
from runs.core.format import entries as e
from runs.models import Run
from tests.console.endpoints.conftest import next_request
from tests.support.clients import token_of
from tests.support.processes import ROOT, free_port
from tests.support.recipes import recipe
from tests.support.servers import Gate, says
from tests.support.world import SERVICE

TOOL = {"description": "Deploy.", "input_schema": {"type": "object"}, "caller": True}


@pytest.fixture(autouse=True)
def _tool(world):
    world.configure(tools={"deploy": TOOL}, agents={"agent": {"tools": ["deploy"]}})


@pytest.fixture
def allowed(world, _tool):
    world.rule("fine", "allow", tools=["deploy"])


@pytest.fixture
def thread():
    with ThreadPoolExecutor(4) as threads:
        yield threads.submit


@pytest.fixture
def made():
    return []


@pytest.fixture
def deploy(made):
    def deploy(release, force=False, note=None):
        made.append((release, force, note))
        return {"live": release}

    return deploy


def receipts(world):
    return [(r.ok, r.text) for r in world.entries(Run.objects.get(), e.CallReceipt)]


def test_the_function_runs_once_with_the_edited_arguments(world, client, deploy, made, thread):
    result = thread(client.gate("agent", "deploy")(deploy), "v2")
    request = next_request()
    assert (request.arguments, made) == ({"release": "v2", "force": False}, [])
    exact = Decimal("0.12345678901234567891")
    world.decide(request, "approve", arguments={"release": "v1", "note": exact})
    assert (result.result(), made) == ({"live": "v1"}, [("v1", False, exact)])
    assert [ok for ok, text in receipts(world) if "v1" in text] == [True]


def test_a_refusal_of_any_kind_runs_nothing(world, client, deploy, made, thread):
    world.rule("never", "deny", tools=["deploy"], when="args.force")
    gated = client.gate("agent", "deploy")(deploy)
    declined = thread(gated, "v2")
    world.decide(next_request(), "decline", reason="Not on a Friday.")
    assert (declined.exception().status, "Friday" in str(declined.exception())) == (
        "declined",
        True,
    )
    assert thread(gated, "v3", force=True).exception().status == "denied"
    assert thread(client.gate("agent", "dploy")(deploy), "v3").exception().status == "refused"
    with pytest.raises(TypeError, match="must be JSON"):
        gated(object())
    nobody = Client(f"http://127.0.0.1:{free_port()}", "lw_x", retry_seconds=0)
    with nobody, pytest.raises(Unreachable):
        nobody.gate("agent", "deploy")(deploy)("v4")
    assert made == []


def test_a_gate_has_no_worker_send_a_tool_that_is_not_its_callers(world, client):
    world.agent(tools=["pay"])
    world.rule("paying", "allow")
    with pytest.raises(NotRun, match=r"does not have `caller: true`.*\(refused\)"):
        client.gate("agent", "pay")(lambda cents: None)(10)
    assert world.service.arrivals == []


def test_an_argument_that_would_come_back_as_something_else_is_refused(allowed, client, deploy):
    stage = StrEnum("Stage", ["TEST", "LIVE"])
    for changed in (stage.TEST, [{"to": stage.TEST}], {42: "ten"}):
        with pytest.raises(TypeError, match="must be JSON"):
            client.gate("agent", "deploy")(deploy)(changed)
    assert not Run.objects.exists()


def test_only_a_methods_own_cls_is_kept_from_the_rules(world, allowed, client):
    world.rule("never", "deny", tools=["deploy"], when="has(args.cls) && args.cls == 'huge'")
    for function in (lambda release, cls: None, lambda release, **more: None):
        with pytest.raises(NotRun, match="denied"):
            client.gate("agent", "deploy")(function)("v2", cls="huge")


def test_a_default_does_not_bring_back_what_an_edit_removed(world, client, made, thread):
    @client.gate("agent", "deploy")
    def deploy(release, drop_tables=True):
        made.append(drop_tables)

    result = thread(deploy, "v2")
    world.decide(next_request(), "approve", arguments={"release": "v2"})
    assert "An edit removed `drop_tables`" in str(result.exception())
    assert (made, [ok for ok, _ in receipts(world)]) == ([], [False])


def test_a_budget_stops_the_gate_for_its_run_alone(world, allowed, client, deploy, made):
    world.agent(budget={"effects": 1})
    gated = client.gate("agent", "deploy", run=lambda arguments: arguments["release"])(deploy)
    gated("v1")
    for _ in range(2):
        with pytest.raises(NotRun, match=r"budget of 1 effect.*\(stopped\)"):
            gated("v1", note="again")
    gated("v2")
    assert [release for release, *_ in made] == ["v1", "v2"]


def test_errors_and_awkward_results_are_reported(world, allowed, client):
    @dataclass
    class Release:
        number: int

    class Deployer:
        @client.gate("agent", "deploy", omit=["result"])
        def deploy(self, result, /, **more):
            assert idempotency_key() and more == {"to": "eu"}
            if isinstance(result, Exception):
                raise result
            return result

    with pytest.raises(OSError, match="No space"):
        Deployer().deploy(OSError("No space\0\udcff"), to="eu")
    for result in (Release(7), float("inf"), "a\0b", "x" * 3_000_000):
        assert Deployer().deploy(result, to="eu") is result
    expected = ["OSError: No space", '"number"', "inf", "x00b", "xxx"]
    seen = [(ok, part in text) for part, (ok, text) in zip(expected, receipts(world), strict=True)]
    assert seen == [(False, True), *[(True, True)] * 4]


def test_lost_answers_make_one_call_and_one_effect(world, allowed, line, deploy, made):
    line.loses_the_first_answer_to("/calls", "/result")
    assert line.client.gate("agent", "deploy")(deploy)("v2") == {"live": "v2"}
    assert len(made) == len(world.entries(Run.objects.get(), e.CallProposed)) == 1
    assert len(receipts(world)) == 1 and line.paths.count("/api/v1/calls") == 2


def test_a_lost_hand_over_runs_nothing_and_says_so(world, allowed, line, deploy, made):
    line.loses_the_first_answer_to("/start")
    with pytest.raises(NotRun, match="was not run"):
        line.client.gate("agent", "deploy")(deploy)("v2")
    assert (made, [ok for ok, _ in receipts(world)]) == ([], [False])


def test_a_result_that_cannot_be_reported_is_still_returned(allowed, line, deploy, caplog):
    line.loses = lambda path: path.endswith("/result")
    with Client(line.url, token_of(SERVICE), retry_seconds=0) as client:
        assert client.gate("agent", "deploy")(deploy)("v2") == {"live": "v2"}
    assert "could not be reported" in caplog.text


def test_calls_with_one_key_share_one_approval_and_one_effect(world, client, deploy, made, thread):
    def gated(**options):
        return client.gate("agent", "deploy", key=lambda named: named["release"], **options)(deploy)

    with pytest.raises(NotRun, match="timeout"):
        gated(timeout=0)("v2")
    rivals = [thread(gated(), "v2") for _ in range(3)]
    world.decide(next_request(), "approve")
    assert {getattr(rival.exception(), "status", None) for rival in rivals} <= {None, "started"}
    assert gated()("v2") == {"live": "v2"}
    assert (len(made), Request.objects.count()) == (1, 1)


@pytest.mark.parametrize("lost", ["/calls", "/start"])
def test_a_cancel_while_an_answer_is_on_its_way_leaves_no_open_call(
    world, allowed, line, made, thread, lost
):
    answer = Gate()
    line.loses = lambda path: path.endswith(lost) and line.paths.count(path) == 1 and answer.hold()

    @line.client.gate("agent", "deploy")
    async def deploy():
        made.append("it")

    async def main():
        task = asyncio.create_task(deploy())
        await asyncio.to_thread(answer.wait)
        task.cancel()
        await asyncio.wait([task])

    thread(asyncio.run, main()).result()
    answer.open()
    assert (made, journal.state_of(Run.objects.get()).calls) == ([], ())


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_an_async_function_is_gated_and_a_cancel_withdraws_it(world, web, made, thread, kind):
    world.keep_working()
    client = kind(web.url, token_of(SERVICE))

    @client.gate("agent", "deploy")
    async def deploy(release):
        made.append(release)
        return release

    async def main():
        abandoned = asyncio.create_task(deploy("v1"))
        await asyncio.to_thread(next_request)
        abandoned.cancel()
        await asyncio.wait([abandoned])
        assert abandoned.cancelled() and Request.objects.get().state == "withdrawn"
        awaited = asyncio.create_task(deploy("v2"))
        await asyncio.to_thread(lambda: world.decide(next_request(), "approve"))
        return await awaited

    assert (thread(asyncio.run, main()).result(), made) == ("v2", ["v2"])


def test_the_manuals_examples_run_as_printed(world, web, spawn):
    agents = dict.fromkeys(("support", "releaser"), world.config["agents"]["agent"])
    world.configure(agents=agents)
    world.model.plays(says("It is on its way."))
    world.keep_working()

    def launch(heading):
        code, token = recipe("guides/client.md", "python", heading), token_of(SERVICE)
        arguments = sys.executable, "-c", code
        return spawn(
            *arguments, cwd=ROOT / "client", LOOPWARDEN_URL=web.url, LOOPWARDEN_TOKEN=token
        )

    starter, gated = launch("Starting a run"), launch("Gating")
    world.decide(next_request(), "approve")
    assert (gated.wait(), gated.output) == (0, "Deploying 2.4.0\n")
    assert starter.wait() == 0 and starter.output.endswith("succeeded It is on its way.\n")
