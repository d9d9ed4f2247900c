import json
from concurrent.futures import wait

import pytest

from approvals.errors import Conflict
from console.demo.messages_wire import Turn, thinking, tool_use
from runs import journal
from runs.actions import forking, steering
from runs.agui import conversations
from runs.core.format import entries as e
from runs.history import replay
from runs.journal import files
from runs.models import Run
from tests.support import samples
from tests.support.clients import Api, refusal, signed_in
from tests.support.pages import HTMX, words
from tests.support.servers import Answer, Gate, Refuses, calls, paused, says
from tests.support.waiting import until
from tests.support.world import MANAGER, OPERATOR, PAY, READ, SEND, pay, read


def rebuilt(*runs):
    return [
        json.dumps(replay.request_of(run.id, record), sort_keys=True)
        for run in runs
        for record in journal.read(run.id, kinds=[e.ModelCalled])
    ]


def received(world):
    return [json.dumps(json.loads(body), sort_keys=True) for body in world.model.bodies]


def fork(world, origin, step, *steps, text=""):
    world.model.plays_in_order(steps)
    return world.work(forking.run_fork(OPERATOR, origin.id, step, text))


@pytest.mark.slow
def test_every_rebuilt_request_is_the_one_that_the_model_received(world):
    world.model.window = 12_000
    world.configure(models={"model": {"context_window": 12_000}})
    world.service.answers("/read", Answer(body={"text": "ü" * 900}))
    reading = [Turn([thinking(f"Step {n}."), tool_use(*read(n))]) for n in range(30)]
    world.model.plays_in_order([*reading[:15], Refuses(529), calls(PAY), *reading[15:]])
    picture = files.file_upload(OPERATOR, "a.png", samples.image())
    run = world.run(files=[picture.id], constraints=["Be brief."])
    steering.run_message(OPERATOR, run.id, "Hurry.")
    world.agent(instructions="Help more.")
    world.configure(models={"model": {"max_output_tokens": 1500}})
    steering.run_upgrade(OPERATOR, run.id)
    world.decide(run, "approve", arguments={"cents": 7})
    assert world.work(run).state == "succeeded"
    assert len(world.entries(run, e.Compacted)) >= 2
    forked = fork(world, run, 25, *reading[:12], text="Once more.")
    assert world.entries(forked, e.Compacted)

    world.configure(agents={"agent": {"tools": []}}, models={"model": {"id": "claude-opus-5-5"}})
    assert rebuilt(run, forked) == received(world)
    first = json.loads(world.model.bodies[0])
    assert Api(MANAGER).get(f"/runs/{run.id}/steps/1/request").json() == first
    assert refusal(Api(MANAGER).get(f"/runs/{run.id}/steps/99/request")) == (404, "not_found")


def test_a_fork_from_the_page_takes_the_step_again_on_a_fresh_budget(world):
    world.agent(budget={"steps": 2})
    origin = world.run(calls(READ, saying="First."), calls(read("b"), saying="Second."))
    client, step = signed_in(OPERATOR), f"/runs/{origin.id}/steps/2"
    page = words(client.get(step))
    assert step in client.get(f"/runs/{origin.id}").text
    assert "First." in page and "Second." not in page

    world.model.plays_in_order([says("Another way.")])
    client.post(f"{step}/fork", {"text": "Try another way."}, headers=HTMX)
    forked = world.work(Run.objects.get(forked_from=origin))
    assert (forked.state, forked.spent["steps"]) == ("succeeded", 1)
    assert "Try another way." in world.model.last_words
    assert "First." in received(world)[-1] and "Second." not in received(world)[-1]
    assert (world.fresh(origin).state, len(world.service.arrivals)) == ("exhausted", 2)


def test_a_fork_knows_of_later_effects_and_repeats_none_without_a_person(world):
    world.rule("fine", "allow", tools=["pay", "send"])
    origin = world.run(calls(READ), calls(PAY))
    forked = fork(world, origin, 1, calls(SEND), calls(pay(11)))
    assert (
        'pay {"cents":10}, which answered'
        in world.model.requests[-2]["messages"][0]["content"][-1]["text"]
    )
    (request,) = world.pending(forked)
    assert (request.tool, len(world.service.at("/pay"))) == ("pay", 1)
    assert '{"cents":10}' in words(signed_in(OPERATOR).get(f"/inbox/{request.id}"))
    world.approve_and_work(forked)
    first, second = world.service.at("/pay")
    assert first.key != second.key


def test_an_effect_in_the_forks_own_conversation_holds_only_its_exact_repeat(world):
    world.rule("fine", "allow")
    forked = fork(world, world.run(calls(PAY)), 2, calls(pay(20)), calls(PAY))
    assert [arrival.json["cents"] for arrival in world.service.arrivals] == [10, 20]
    assert forked.state == "needs_human"


def test_no_approval_is_inherited_and_an_origin_hears_of_what_its_fork_did(world):
    origin = world.run(calls(PAY))
    world.decide(origin, "approve")
    forked = fork(world, origin, 1, calls(PAY))
    assert (forked.state, world.service.arrivals) == ("needs_human", [])
    world.approve_and_work(forked)
    assert (world.work(origin).state, len(world.service.arrivals)) == ("needs_human", 1)


def test_a_decline_is_inherited(world):
    world.decide(origin := world.run(calls(PAY)), "decline")
    forked = fork(world, world.work(origin), 1, calls(PAY))
    assert (forked.state, world.service.arrivals) == ("succeeded", [])


@pytest.mark.slow
def test_two_forks_at_the_same_moment_send_one_effect(world):
    world.rule("fine", "allow")
    origin = world.run(says("Nothing to do."))
    world.model.plays(paused(calls(PAY), gate := Gate()))
    forks = [forking.run_fork(OPERATOR, origin.id, 1) for _ in range(4)]
    working = [world.advance(each) for each in forks]
    until(lambda: len(world.model.requests) == 5)
    gate.open()
    wait(working)
    assert sorted(world.work(each).state for each in forks) == ["needs_human"] * 3 + ["succeeded"]
    assert len(world.service.arrivals) == 1


def test_rules_see_nothing_unsent_of_what_the_origin_did_after_the_step(world):
    world.rule("after", "allow", tools=["send"], when="calls.exists(c, c.verdict == 'approved')")
    world.decide(origin := world.run(calls(PAY)), "approve")
    assert fork(world, origin, 1, calls(SEND)).state == "needs_human"


def test_the_turns_of_a_thread_are_relatives_too(world):
    def turn(name, *steps):
        world.model.plays_in_order(steps)
        place = conversations.message_send(
            OPERATOR, "agent", "t", conversations.Message(name, "Go.", [])
        )
        return world.work(Run.objects.get(id=place.run_id))

    world.rule("fine", "allow")
    first = turn("1", Refuses(400))
    turn("2")
    with pytest.raises(Conflict, match="gone on"):
        steering.run_resume(OPERATOR, first.id, "Mended.")
    fork(world, first, 1, calls(PAY))
    assert (turn("3", calls(PAY)).state, len(world.service.arrivals)) == ("needs_human", 1)


def test_a_fork_can_be_a_dry_run_and_its_form_says_when_it_is_not(world):
    world.rule("all", "allow")
    origin = world.run(calls(PAY))
    assert "This is a real run" in words(signed_in(OPERATOR).get(f"/runs/{origin.id}/steps/1"))
    made = Api(OPERATOR).post(f"/runs/{origin.id}/fork", {"step": 1, "dry_run": True}).json()
    fork = world.work(Run.objects.get(id=made["id"]))
    assert (fork.dry_run, fork.state, len(world.service.at("/pay"))) == (True, "succeeded", 1)
    assert "This is a real run" not in words(signed_in(OPERATOR).get(f"/runs/{fork.id}/steps/1"))
    assert forking.run_fork(OPERATOR, fork.id, 1).dry_run
