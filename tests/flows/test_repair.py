import pytest

from approvals.errors import Conflict
from runs import actions, steering
from tests.support.flows import finishes, pays, reads
from tests.support.servers import Answer, calls
from tests.support.world import OPERATOR, PAY, pay, schema
from tests.support.writes import LOST

BROKEN = Answer(404, {"error": "No such thing"})
CHILD = {"agent": "agent", "task": "'Go.'"}


def test_a_repair_goes_on_at_the_failed_node(world, flow):
    world.rule("fine", "allow")
    world.service.answers("/read", BROKEN, Answer())
    flow.has(book=pays(), look=reads(after="book"), last=pays(11, after="look"))
    assert flow.run().detail.startswith("The node look failed. The service answered 404")
    assert (flow.repair().state, flow.paid) == ("succeeded", [10, 11])


def test_a_failure_holds_the_other_branches_and_a_repair_takes_them_up(world, flow):
    world.rule("small", "allow", when="args.cents < 100")
    flow.each_child(lambda task: [calls(PAY), calls(pay(800))])
    flow.has(child=CHILD, large=pays(900), review={"ask": "Go on?"})
    flow.run()
    assert flow.decide("decline", about="Go on").reason == "node_failed"
    assert (flow.pending, flow.children()[0].state) == ([], "cancelled")
    flow.repair()
    assert flow.pending == ["Go on?", "Pay 900 cents"]
    flow.decide("approve")
    assert (flow.decide("approve").state, flow.paid) == ("succeeded", [10, 900])
    assert [child.state for child in flow.children()] == ["succeeded"]


def test_a_failed_child_goes_on_as_the_same_run(world, flow):
    world.rule("fine", "allow")
    flow.each_child(lambda task: [calls(PAY), finishes("No.", "impossible"), finishes("Yes.")])
    flow.has(child=CHILD)
    assert "cannot be done: No." in flow.run().detail
    with pytest.raises(Conflict, match="tried again from its flow"):
        steering.run_resume(OPERATOR, flow.children()[0].id, "Mended.")
    assert (flow.repair().output, flow.paid, len(flow.children())) == ({"child": "Yes."}, [10], 1)
    assert "Mended." in str(world.model.requests[-1])


def test_an_effect_that_may_have_happened_is_repeated_only_by_a_person(world, flow):
    world.rule("fine", "allow")
    world.tool("pay", output_schema=schema(receipt="string"))
    flow.has(book=pays())
    assert flow.run().state == "failed"
    flow.repair()
    assert flow.paid == [10] and "may have happened" in world.pending(flow.root)[0].facts["why"]


def test_a_declined_call_is_asked_about_again_even_if_a_rule_now_allows_it(world, flow):
    flow.has(book=pays())
    flow.run()
    flow.decide("decline")
    world.rule("fine", "allow")
    assert (flow.repair().reason, flow.paid) == ("approval", [])
    assert (flow.decide("approve").state, flow.paid) == ("succeeded", [10])


def test_no_repair_while_an_outcome_is_unknown(world, flow):
    world.rule("fine", "allow")
    world.service.answers("/pay", LOST)
    flow.has(book=pays(), review={"ask": "Go on?"})
    flow.run()
    assert flow.decide("decline", about="Go on").state == "failed"
    with pytest.raises(Conflict, match="whether this happened"):
        flow.repair()
    flow.decide("happened")
    flow.repair()
    assert (flow.decide("approve").state, flow.paid) == ("succeeded", [10])


def test_a_repair_can_move_to_a_mended_version_that_keeps_what_has_run(world, flow):
    world.rule("fine", "allow")
    flow.has(book=pays(), sum={"after": "book", "transform": "book.missing"})
    assert "needs the field 'missing'" in flow.run().detail
    flow.has(renamed=pays(), sum={"after": "renamed", "transform": "renamed.ok"})
    with pytest.raises(Conflict, match="The node book has run"):
        flow.repair(upgrade=True)
    flow.has(book=pays(), sum={"after": "book", "transform": "book.ok"}, more=pays(11, after="sum"))
    assert flow.repair().state == "failed"
    assert (flow.repair(upgrade=True).state, flow.paid) == ("succeeded", [10, 11])


def test_after_a_cancel_an_approval_is_asked_for_again(world, flow):
    flow.has(look=reads(), book=pays(after="look"))
    world.decide(flow.run(), "approve")
    actions.run_cancel(OPERATOR, flow.root.id)
    assert (flow.repair().reason, len(world.service.arrivals)) == ("approval", 1)


def test_a_retried_child_takes_no_more_than_its_flow_has_left(world, flow):
    world.rule("fine", "allow")
    flow.each_child(lambda task: [finishes("No.", "impossible"), calls(PAY)])
    batch = {"for_each": "[1]", "agent": "agent", "tolerate": 1}
    flow.has({"budget": {"effects": 1}}, each=batch, book=pays(11, after="each"))
    assert (flow.run().state, flow.paid) == ("succeeded", [11])
    steering.node_retry(OPERATOR, flow.root.id, "each")
    flow.work()
    assert (flow.children()[0].reason, flow.paid) == ("effects", [11])
    flow.decide("approve", add={"effects": 1})
    assert (flow.root.budget["effects"], flow.paid) == (2, [11, 10])
