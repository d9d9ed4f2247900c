import json

import pytest

from approvals.models import Request
from runs.config.problems import InvalidDocument
from tests.support.clients import signed_in
from tests.support.servers import Answer, calls, says
from tests.support.world import OPERATOR, PAY, READ, SEND, pay, read


def errors(world):
    return [result.get("is_error", False) for result in world.model.results]


def sent(world):
    return [arrival.json["cents"] for arrival in world.service.at("/pay")]


def test_deny_beats_ask_beats_allow(world):
    world.rule("any", "allow", tools=["p*"])
    world.rule("large", "ask", when="args.cents > 100")
    world.rule("huge", "deny", when="args.cents > 1000")
    run = world.run(calls(pay(1)), calls(pay(5000)), calls(pay(500)))
    assert sent(world) == [1]
    assert "denied by the rule huge (args.cents > 1000)" in world.model.results[1]["content"]
    assert [request.arguments for request in world.pending(run)] == [{"cents": 500}]


def test_the_card_and_the_signature_name_every_rule_that_asked(world):
    world.rule("large", "ask", when="args.cents > 1", description="Over one cent.")
    world.rule("always", "ask")
    world.agent(constraints=["Be kind."])
    run = world.run(calls(PAY))
    page = signed_in(OPERATOR).get(f"/runs/{run.id}").text
    assert "Stopped by the rules always and large (Over one cent)" in page
    assert "Enforced" in page and "Told to the model" in page
    statement = json.loads(world.decide(run, "approve").votes.get().statement)
    assert statement["rules"].keys() == {"always", "large"}


@pytest.mark.parametrize(
    ("then", "asks", "refusals"), [("allow", 1, []), ("ask", 1, []), ("deny", 0, [True])]
)
@pytest.mark.parametrize("when", ["input.order == 1", "args.cents"])
def test_a_condition_that_cannot_be_evaluated_never_lets_a_call_through(
    world, then, asks, refusals, when
):
    if then != "allow":
        world.rule("any", "allow")
    world.rule("broken", then, when=when)
    world.run(calls(PAY))
    assert (Request.objects.count(), errors(world), sent(world)) == (asks, refusals, [])


def test_a_card_names_the_allow_rule_that_could_not_be_evaluated(world):
    world.rule("small", "allow", tools=["pay"], when="args.cents / 0 < 5")
    world.run(calls(PAY))
    assert "The rule small could not allow it" in Request.objects.get().facts["why"]


def test_a_rule_sees_the_input_and_binds_only_its_agents(world):
    world.configure(agents={"other": world.config["agents"]["agent"]})
    world.rule("own", "deny", tools=["read"], agents=["ag*"], when="args.item != input.item")
    for agent, expected in (("agent", [False, True]), ("other", [False, False])):
        world.run(calls(READ, read("b")), agent=agent, input={"item": "a"})
        assert errors(world) == expected


def test_no_email_after_reading_payroll(world):
    world.rule("free", "allow", tools=["send"])
    world.rule(
        "leak",
        "deny",
        tools=["send"],
        when="calls.exists(c, c.tool == 'read' && c.args.item == 'payroll')",
    )
    world.run(calls(SEND), calls(read("payroll")), calls(("send", {"text": "Salaries"})))
    assert errors(world) == [False, False, True]


def test_a_read_of_the_same_turn_is_seen_at_dispatch(world):
    world.rule("free", "allow", tools=["send"])
    world.rule("leak", "deny", tools=["send"], when="calls.exists(c, c.tool == 'read')")
    world.run(calls(SEND, read("payroll")))
    assert (errors(world), world.service.at("/send")) == ([True, False], [])


@pytest.mark.parametrize("in_one_turn", [False, True])
def test_ask_on_the_third_refund(world, in_one_turn):
    world.rule("free", "allow")
    world.rule(
        "third",
        "ask",
        when="size(calls.filter(c, c.tool == 'pay' && c.outcome != 'not_sent')) >= 2",
    )
    three = [pay(1), pay(2), pay(3)]
    run = world.run(*([calls(*three)] if in_one_turn else map(calls, three)))
    assert (sent(world), len(world.pending(run))) == ([1, 2], 1)
    world.approve_and_work(run)
    assert sent(world) == [1, 2, 3]


def test_a_rule_sees_whole_results_and_verdicts(world):
    world.service.answers("/read", Answer(body={"padding": "x" * 40_000, "total": 50}))
    looked_up = (
        "calls.exists(c, c.tool == 'read' && c.outcome == 'done' && c.result.total >= args.cents)"
    )
    world.rule("within", "deny", when=f"!{looked_up}")
    world.rule("sulk", "deny", tools=["send"], when="calls.exists(c, c.verdict == 'declined')")
    run = world.run(calls(pay(1)), calls(READ), calls(pay(51)), calls(pay(50)), calls(SEND))
    assert world.pending(run)[0].arguments == {"cents": 50}
    world.decide(run, "decline")
    world.work(run)
    assert errors(world) == [True, False, True, True, True]
    assert Request.objects.count() == 1


@pytest.mark.parametrize(("then", "ending"), [("deny", "succeeded"), ("ask", "needs_human")])
def test_a_rule_made_stricter_after_approval_stops_the_call(world, then, ending):
    run = world.run(calls(PAY))
    world.decide(run, "approve")
    world.rule("strict", then)
    assert (world.work(run).state, sent(world)) == (ending, [])


def test_a_decline_beats_a_later_allow(world):
    run = world.run(calls(PAY), calls(PAY))
    world.decide(run, "decline")
    world.rule("free", "allow")
    assert (world.work(run).state, sent(world)) == ("succeeded", [])


def test_a_rule_can_hold_a_read_or_a_final_answer_but_a_glob_spares_built_in_tools(world):
    world.rule("all", "deny", tools=["*"])
    assert world.run(says("Done.")).state == "succeeded"
    world.rule("all", "ask", tools=["read", "finish"])
    run = world.run(calls(READ), says("Done."))
    assert [world.pending(run)[0].tool, world.pending(world.approve_and_work(run))[0].tool] == [
        "read",
        "finish",
    ]
    assert world.approve_and_work(run).output == "Done."


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"when": "args.cents >"}, "not valid CEL"),
        ({"when": "args.cent > 1"}, "the nearest is `cents`"),
        ({"when": "preview.total > 1"}, "none of its tools has"),
        ({"agents": ["nobody"]}, "names no agent"),
        ({"until": "next week"}, "must be a date"),
        ({"escalate": {"after_seconds": 1, "group": "leads"}}, "no `group`"),
    ],
)
def test_rules_are_compiled_when_applied(world, fields, said):
    with pytest.raises(InvalidDocument, match=said):
        world.rule("bad", "ask", **fields)
