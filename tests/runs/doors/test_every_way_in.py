"""The same guarantees, whoever makes the call: our loop, a child, a flow or an outside caller."""

import pytest

from approvals.errors import Conflict
from approvals.models import Request
from runs.actions import halting, steering
from runs.launch import external_runs
from runs.models import JournalEntry, Output, Run
from tests.support import own_tools
from tests.support.flows import Flow, pays
from tests.support.servers import Answer, Gate, calls
from tests.support.teams import Team, delegate
from tests.support.world import OPERATOR, PAY, SERVICE, SHOP_TOKEN, pay
from tests.support.writes import LOST


def by_the_loop(world, *wanted):
    world.model.plays(calls(*wanted))
    return world.start()


def by_a_child(world, *wanted):
    team = Team(world)
    team.plays("boss", calls(delegate()))
    team.plays("agent", calls(*wanted))
    return world.start(agent="boss")


def by_a_flows_node(world, *wanted):
    """With the budget that the test has given the agent."""
    budget = world.config["agents"]["agent"].get("budget", {})
    nodes = {f"n{at}": pays(arguments["cents"]) for at, (_, arguments) in enumerate(wanted)}
    Flow(world).has({"budget": budget}, **nodes)
    return world.start(agent="flow")


def by_an_outside_caller(world, *wanted):
    return [
        external_runs.call_ask(external_runs.Caller(SERVICE, "agent"), *call).run for call in wanted
    ][-1]


def by_a_caller_that_runs_it(world, *wanted):
    own_tools.hand_to_its_caller(world, "pay")
    world.tool("pay", timeout_seconds=0.2)
    own_tools.keep_paying(world)
    return [own_tools.ask(*call).run for call in wanted][-1]


SENT_BY_A_WORKER = [by_the_loop, by_a_child, by_a_flows_node, by_an_outside_caller]


@pytest.fixture(params=[*SENT_BY_A_WORKER, by_a_caller_that_runs_it])
def propose(request, world):
    """Returns the run that a person would see first."""

    def propose(*wanted):
        root = request.param(world, *wanted)
        world.work_on_all()
        return root

    return propose


def decide(world, verdict, **fields):
    world.decide(Request.objects.get(state="pending"), verdict, **fields)
    world.work_on_all()


def paid(world):
    return [arrival.json["cents"] for arrival in world.service.at("/pay")]


def acting():
    return Run.objects.exclude(agent="boss").get()


def test_what_was_approved_is_what_runs_once(world, propose):
    propose(PAY)
    assert paid(world) == []
    request = Request.objects.get()
    edit = lambda: world.decide(request, "approve", arguments={"cents": 7})  # noqa: E731
    assert sum(isinstance(each, Conflict) for each in world.together(edit, edit, edit)) == 2
    world.work_on_all()
    assert paid(world) == [7]


def test_a_write_whose_answer_is_lost_waits_for_a_person(world, propose):
    world.rule("fine", "allow")
    world.service.answers("/pay", LOST)
    propose(PAY)
    assert acting().reason == "unknown_outcome"
    decide(world, "happened")
    assert paid(world) == [10]


def test_a_budget_holds_until_it_is_raised(world, propose):
    world.rule("fine", "allow")
    world.agent(budget={"effects": 1})
    propose(PAY, pay(11))
    assert (acting().reason, paid(world)) == ("effects", [10])
    decide(world, "approve", add={"effects": 1})
    assert paid(world) == [10, 11]


def test_a_pool_holds(world, propose):
    world.rule("fine", "allow")
    world.pool(tools=["pay"], sum="args.cents", limit=20)
    propose(PAY, pay(11))
    assert (acting().reason, paid(world)) == ("pool", [10])


def test_a_halt_holds_an_approved_call(world, propose):
    propose(PAY)
    halt = halting.halt_create(OPERATOR, halting.NewHalt(scope="effects", reason="Wait."))
    decide(world, "approve")
    assert (acting().reason, paid(world)) == ("halted", [])
    halting.halt_lift(OPERATOR, halt.id)
    world.work_on_all()
    assert paid(world) == [10]


def test_a_secret_reaches_only_its_service(world, propose):
    world.rule("fine", "allow")
    world.service.answers("/pay", Answer(body={"echo": SHOP_TOKEN, "more": "x" * 30_000}))
    propose(PAY)
    assert SHOP_TOKEN in world.service.arrivals[0].headers["Authorization"]
    stored = [*JournalEntry.objects.values_list("data"), *Output.objects.values_list("text")]
    assert "echo" in str(stored) and SHOP_TOKEN not in str([stored, world.model.requests])


def test_a_cancel_stops_an_approved_call(world, propose):
    root = propose(PAY)
    world.decide(Request.objects.get(), "approve")
    steering.run_cancel(OPERATOR, root.id)
    world.work_on_all()
    assert ({run.state for run in Run.objects.all()}, paid(world)) == ({"cancelled"}, [])


@pytest.mark.parametrize("propose", SENT_BY_A_WORKER, indirect=True)
def test_kill_9_in_mid_write_repeats_nothing(world, propose, start_worker):
    world.service.answers("/pay", Answer(gate=(gate := Gate())))
    propose(PAY)
    worker = start_worker()
    world.decide(Request.objects.get(), "approve")
    gate.wait()
    worker.popen.kill()
    worker.wait()
    gate.open()
    world.take_away(acting())
    world.work_on_all()
    assert (acting().reason, paid(world)) == ("unknown_outcome", [10])
