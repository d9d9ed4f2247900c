"""A check that a model judges."""

import json
import uuid
from dataclasses import replace

import pytest

from runs import journal
from runs.actions import halting, steering
from runs.config.problems import InvalidDocument
from runs.core.decide import attempt_results
from runs.core.format import entries as e
from runs.history import replay
from runs.launch import external_runs
from tests.support.clients import Api, assert_valid_stream, signed_in
from tests.support.flows import Flow
from tests.support.pages import Form, words
from tests.support.servers import Gate, Model, Refuses, calls, paused, says
from tests.support.teams import Team, delegate
from tests.support.world import ADMIN, OPERATOR, PAY, model_config

POLITE = {"name": "polite", "judge": {"model": "judge", "rubric": "It promises no date."}}


def verdict(passed, reason="Fine."):
    return calls(("verdict", {"reason": reason, "passed": passed}))


@pytest.fixture
def judge(world, request):
    judge = Model()
    judge.plays(verdict(True))
    model = model_config(judge, getattr(request, "param", "messages"))
    world.configure(models={"judge": model}, agents={"agent": {"checks": [POLITE]}})
    yield judge
    judge.stop()
    assert judge.violations == []


@pytest.mark.parametrize("judge", ["messages", "chat", "responses"], indirect=True)
def test_its_failure_goes_back_to_the_agent_and_its_pass_is_only_model_judged(world, judge):
    world.rule("small", "allow")
    world.pool(cost=100)
    judge.plays([verdict(False, "It says Monday."), verdict(True)])
    run = world.run(calls(PAY), says("By Monday."), says("Soon."))
    assert (run.state, run.reason, run.output) == ("succeeded", "model_judged", "Soon.")
    assert "Its judge said: It says Monday." in world.model.last_words
    work = json.loads(judge.last_words)
    assert (work["task"], work["output"], work["told"]) == ("Go.", "Soon.", [])
    assert work["receipts"] == [{"tool": "pay", "args": {"cents": 10}, "result": {"ok": "/pay"}}]
    replies = world.entries(run, e.ModelReplied, e.JudgeReplied)
    assert run.cost == sum(each.charged.cost for each in replies) and run.spent["steps"] == 5
    assert replay.request_of(run.id, replay.attempts_at(run.id, 5)[0]) == json.loads(
        judge.bodies[1]
    )
    assert_valid_stream(Api(OPERATOR).get(f"/runs/{run.id}/events").json()["items"])
    page = words(signed_in(OPERATOR).get(f"/runs/{run.id}"))
    assert "model-judged" in page and "verified" not in page


def test_with_a_check_in_cel_it_is_verified_and_that_one_can_spare_the_judge(world, judge):
    world.agent(checks=[{"name": "short", "expect": "size(output) < 6"}, POLITE])
    assert world.run(says("Far too long."), says("Short")).reason == "verified"
    assert len(judge.requests) == 1


def test_it_is_reserved_first_and_halted_like_any_model(world, judge):
    run = world.run(says("Done."), budget={"steps": 1})
    assert (run.state, run.reason, judge.requests) == ("exhausted", "steps", [])
    halt = halting.halt_create(OPERATOR, halting.NewHalt(scope="model", name="judge", reason="No."))
    world.decide(run, "approve", add={"steps": 1})
    assert world.until_parked(run) == ("waiting", "halted")
    halting.halt_lift(OPERATOR, halt.id)
    assert world.work(run).reason == "model_judged"


@pytest.mark.parametrize(
    "reply",
    [
        says("It passed, I think."),
        calls(("verdict", {"passed": "false"})),
        calls(("verdict", {"passed": True}), ("verdict", {"passed": False})),
        Refuses(401, "authentication_error"),
    ],
)
def test_without_a_clear_verdict_nothing_passes_and_the_run_can_be_resumed(world, judge, reply):
    judge.plays(reply)
    run = world.run(says("Done."))
    assert run.state == "failed" and "“polite” could not be judged" in run.detail
    judge.plays(says('```json\n{"reason": "Fine.", "passed": true}\n```'))
    steering.run_resume(OPERATOR, run.id, "Mended.")
    assert world.work(run).reason == "model_judged"


def test_a_judge_that_is_cut_off_is_charged_its_reservation_and_asked_again(world, judge):
    judge.plays([paused(verdict(True), gate := Gate()), verdict(True)])
    world.model.plays(says("Done."))
    working = world.advance(run := world.start())
    gate.wait()
    world.take_away(run)
    working.result()
    gate.open()
    assert world.work(run).reason == "model_judged" and len(world.model.requests) == 1
    assert world.entries(run, e.ModelAbandoned)[0].charged.cost > 0


def test_it_judges_flows_and_outside_runs(world, judge):
    flow = Flow(world)
    flow.has({"checks": [POLITE]}, sum={"transform": "1 + 1"})
    assert flow.run().reason == "model_judged"
    caller = external_runs.Caller(OPERATOR, "agent", "key")
    with external_runs.run_of(caller, None) as writer:
        run_id = writer.run_id
    run = external_runs.run_finish(OPERATOR, run_id, "done", "Soon.")
    judge.plays([Refuses(529, "overloaded_error"), verdict(True)])
    assert world.work(run).reason == "model_judged"


def test_it_is_sent_no_receipt_that_the_runs_viewers_may_not_see(world, judge):
    team = Team(world)
    world.agent(checks=[], groups=["finance"])
    world.rule("small", "allow")
    team.hire("boss", delegates=["agent"], checks=[POLITE])
    team.plays("boss", calls(delegate()))
    team.plays("agent", calls(PAY))
    assert team.run().reason == "model_judged" and world.service.at("/pay")
    assert json.loads(judge.last_words)["receipts"] == []


def test_its_form_and_its_mistakes(world, judge):
    form = Form(signed_in(ADMIN), "/settings/agents/agent")
    assert form.set({"f.checks.rubric": "It is kind."}).post().status_code == 200
    world.run(says("Done."))
    assert judge.requests[0]["system"].endswith("It is kind.")
    for check, problem in (
        (POLITE | {"expect": "true"}, "not both"),
        ({"name": "a", "judge": {"model": "jugde", "rubric": "R."}}, "nearest is `judge`"),
    ):
        with pytest.raises(InvalidDocument, match=problem):
            world.agent(checks=[check])


def test_a_relayed_call_that_ends_while_the_judge_writes_is_charged_as_usual(world, judge):
    own = world.run(says("Done."))
    called, replied = (world.entries(own, kind)[0] for kind in (e.ModelCalled, e.ModelReplied))
    called, replied = (replace(each, attempt=str(uuid.UUID(int=1))) for each in (called, replied))
    with external_runs.run_of(external_runs.Caller(OPERATOR, "agent", "key"), None) as writer:
        writer.add(replace(called, output=writer.keep("{}"), deadline=writer.now() + 600_000))
    judge.plays([paused(verdict(True), gate := Gate()), verdict(True)])
    run = external_runs.run_finish(OPERATOR, writer.run_id, "done", "Soon.")
    working = world.advance(run)
    gate.wait()
    with journal.locked(run.id) as writer:
        report = attempt_results.Report([replied], writer.now())
        attempt_results.record(writer, report, writer.history)
    gate.open()
    working.result()
    assert world.work(run).reason == "model_judged"
    assert not world.entries(run, e.LateUsage, e.ModelAbandoned)
