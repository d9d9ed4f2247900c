"""An ended run's conversation goes on in a new run, with a new budget."""

import pytest
from django.db import transaction

from approvals.errors import Conflict
from runs.actions import following, steering
from runs.config.changes import config_export
from runs.config.problems import InvalidDocument
from runs.models import Run
from runs.triggers.deliveries import Firing
from runs.triggers.events import Event
from tests.support.clients import Api, refusal, signed_in
from tests.support.pages import words
from tests.support.servers import calls, says
from tests.support.world import OPERATOR, PAY, SERVICE
from tests.support.writes import LOST

TICKETS = {"agent": "agent", "auth": "bearer", "secret": "a-long-secret", "key": "body.ticket"}


def event(world, text, ticket=1):
    with transaction.atomic():
        delivery = Firing.of("tickets").deliver(Event.of(body={"ticket": ticket, "text": text}))
    world.work_on_all()
    return Run.objects.get(id=delivery.run_id)


def test_an_event_for_an_ended_run_has_its_conversation_its_effects_and_a_new_budget(world):
    world.configure(triggers={"tickets": TICKETS | {"continue": True}})
    world.agent(budget={"effects": 1})
    world.rule("once", "allow", when="!calls.exists(c, c.tool == 'pay' && c.outcome == 'done')")
    world.model.plays(calls(PAY), says("Paid."), calls(("pay", {"cents": 20})))
    first = event(world, "Refund me.")
    second = event(world, "And the postage.")
    assert (second.follows, second.input["text"]) == (first, "And the postage.")
    assert (
        "Refund me." in str(world.model.requests[-1]) and "outside data" in world.model.last_words
    )
    assert world.standing(second) == ("needs_human", "approval")
    assert world.approve_and_work(second).state == "succeeded"
    assert event(world, "Another matter.", ticket=2).follows is None
    assert config_export()["triggers"]["tickets"]["continue"] is True


def test_without_continue_it_starts_afresh(world):
    world.configure(triggers={"tickets": TICKETS})
    first = event(world, "One.")
    assert (second := event(world, "Two.")) != first and second.follows is None


def test_a_schedule_goes_on_from_its_last_run(world):
    nightly = {"agent": "agent", "cron": "0 2 * * *", "input": "'Review.'", "continue": True}
    world.configure(triggers={"tickets": nightly})
    first = event(world, "Monday")
    assert event(world, "Tuesday").follows == first


def test_continue_needs_a_key(world):
    with pytest.raises(InvalidDocument, match="needs a `key`"):
        world.configure(triggers={"tickets": TICKETS | {"key": None, "continue": True}})


def test_a_follow_up_stays_on_its_triggers_thread_and_happens_once(world):
    world.configure(triggers={"tickets": TICKETS | {"continue": True}})
    first = event(world, "One.")
    both = world.together(*[lambda: following.run_follow_up(OPERATOR, first.id, "Check it.")] * 2)
    (second,) = (each for each in both if isinstance(each, Run))
    assert sum(isinstance(each, Conflict) for each in both) == 1
    assert event(world, "Two.") == second
    third = event(world, "Three.")
    assert following.thread_of(second) == [first.id, second.id, third.id]
    page = words(signed_in(OPERATOR).get(f"/runs/{second.id}"))
    assert "Thread 3 runs" in page and "This conversation has gone on" in page


def test_a_follow_up_of_a_dry_run_is_dry_and_keeps_its_constraints(world):
    run = world.run(dry_run=True, constraints=["Be brief."])
    answer = Api(OPERATOR).post(f"/runs/{run.id}/follow-up", {"text": "Now pay."})
    later = world.work(Run.objects.get(id=answer.json()["id"]))
    assert answer.status_code == 201 and later.dry_run
    assert f"{OPERATOR.name} says: Now pay." in world.model.last_words
    assert Api(SERVICE).post(f"/runs/{later.id}/follow-up", {"text": "x"}).status_code == 404


def test_an_open_run_or_an_unknown_outcome_is_not_followed_up(world):
    world.service.answers("/pay", LOST)
    run = world.approve_and_work(world.run(calls(PAY)))
    path = f"/runs/{run.id}/follow-up"
    assert refusal(Api(OPERATOR).post(path, {"text": "Go."})) == (409, "wrong_state")
    steering.run_cancel(OPERATOR, run.id)
    assert refusal(Api(OPERATOR).post(path, {"text": "Go."})) == (409, "unknown_outcome")


def test_an_event_after_an_unknown_outcome_asks_before_the_same_tool_is_used(world):
    world.configure(triggers={"tickets": TICKETS | {"continue": True}})
    world.rule("all", "allow")
    world.service.answers("/pay", LOST)
    world.model.plays(calls(PAY), calls(("pay", {"cents": 11})))
    steering.run_cancel(OPERATOR, event(world, "One.").id)
    assert "may repeat" in world.pending(event(world, "Two."))[0].facts["why"]
