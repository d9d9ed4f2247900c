"""A node that waits for an event or a time."""

import pytest
from django.db import transaction

from runs.actions import steering
from runs.config.problems import InvalidDocument
from runs.models import Run
from runs.triggers.deliveries import Firing
from runs.triggers.events import Event
from tests.support.clients import signed_in
from tests.support.flows import pays, reads
from tests.support.pages import words
from tests.support.world import OPERATOR

HOUR = {"wait": {"seconds": 3600}}


@pytest.fixture
def event(world, flow):
    def event(**body):
        trigger = {"flow": "flow", "auth": "bearer", "secret": "a-long-secret", "key": "'one'"}
        world.configure(triggers={"it": trigger})
        with transaction.atomic():
            flow.root = Run.objects.get(id=Firing.of("it").deliver(Event.of(body=body)).run_id)
        return flow.work()

    return event


def two_ways(flow):
    flow.world.rule("all", "allow")
    flow.has(
        answer=HOUR,
        yes=pays("answer.cents", after="answer.event"),
        no=reads(after="answer.timeout"),
    )


def test_an_event_is_the_nodes_output_and_no_reason_to_ask(flow, event):
    two_ways(flow)
    run = event()
    assert flow.world.standing(run) == ("waiting", "wait_node")
    assert "Wait for an event" in words(signed_in(OPERATOR).get(f"/runs/{run.id}/nodes/answer"))
    assert event(cents=600).state == "succeeded"
    assert (flow.paid, flow.nodes["no"]) == ([600], "skipped")


def test_without_an_event_it_goes_the_other_way(flow, event, clock):
    two_ways(flow)
    event()
    clock.advance(3601)
    assert flow.work().state == "succeeded"
    assert (flow.paid, flow.nodes["no"], flow.output("answer")) == ([], "done", None)


def test_events_that_came_early_are_each_taken_once_in_order(flow, event):
    flow.has(first={"ask": "Go?"}, a=HOUR | {"after": "first"}, b=HOUR | {"after": "a"})
    for number in range(3):
        event(number=number)
    assert flow.decide("approve").state == "succeeded"
    assert (flow.output("a"), flow.output("b")) == ({"number": 1}, {"number": 2})


def test_its_time_comes_while_another_branch_needs_a_person_but_not_in_a_pause(flow, clock):
    flow.has(
        pay=pays(), pause={"wait": {"seconds": 60, "events": False}}, look=reads(after="pause")
    )
    steering.run_pause(OPERATOR, flow.run().id, "")
    clock.advance(61)
    assert flow.work().wake_at is None and flow.nodes["pause"] == "running"
    steering.run_resume(OPERATOR, flow.root.id)
    assert flow.work().state == "needs_human" and flow.nodes["look"] == "done"
    flow.run()
    clock.advance(61)
    assert flow.work().state == "needs_human" and flow.nodes["look"] == "done"


def test_it_waits_until_a_time_from_the_data(flow):
    flow.has(due={"wait": {"until": "input.due"}})
    assert flow.run({"due": "2020-01-01T00:00:00Z"}).state == "succeeded"
    assert "not a time with its zone" in flow.run({"due": "2020-01-01"}).detail
    assert "more than a year away" in flow.run({"due": "2999-01-01T00:00:00Z"}).detail


def test_a_join_or_a_dry_run_does_not_wait_for_it(flow):
    flow.has(slow=HOUR, quick=reads(), either={"join": "any", "after": ["slow", "quick"]})
    assert flow.run().state == "succeeded" and flow.nodes["slow"] == "dropped"
    flow.has(slow=HOUR)
    assert flow.run(dry_run=True).state == "succeeded"


def test_a_wait_must_have_an_end(flow):
    with pytest.raises(InvalidDocument, match="either `seconds` or `until`"):
        flow.has(forever={"wait": {"events": True}})
