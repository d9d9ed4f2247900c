"""A figure is the same on its page, behind its link and in its export."""

import html
import re
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db.models import F

from approvals.models import Request
from console.pages.common import numbers
from runs.actions import steering
from runs.core.format.budget import dollars
from runs.models import Run, Tally
from tests.console.pages.test_reports import listed, table
from tests.support.clients import signed_in
from tests.support.flows import Flow
from tests.support.pages import words
from tests.support.servers import Refuses, calls, says
from tests.support.waiting import until
from tests.support.world import MANAGER, OPERATOR, PAY, READ, as_superuser, schema
from tests.support.writes import LOST, paid

EACH = {"for_each": "input", "agent": "agent"}


@pytest.fixture
def manager(world):
    return signed_in(MANAGER)


@pytest.fixture
def flow(world):
    return Flow(world)


def link(page, text):
    """The address of the first link that reads so."""
    for address, inner in re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', page.text):
        if text in re.sub("<[^>]+>", "", inner):
            return html.unescape(address)
    raise AssertionError(f"No link reads {text}: {words(page)}")


def exported(client, address, column):
    return sum(Decimal(row[column]) for row in table(client.get(address.replace("?", ".csv?", 1))))


def ids(*runs):
    return {str(run.id) for run in runs}


@pytest.mark.slow
def test_a_flows_spend_is_that_of_the_runs_below_it(world, flow, manager):
    world.run(labels={"flow": "flow"})
    flow.has(each=EACH)
    root = flow.run([1, 2, 3])
    cost = sum(child.cost for child in flow.children())
    page = manager.get("/dashboard?agent=flow")
    assert f"Spend {dollars(cost)}" in words(page) and "No model was called" not in words(page)
    assert f"Cost per success {dollars(cost)}" in words(page)
    assert "<option selected>flow<" in page.text

    spend, started = link(page, "Spend"), link(page, "Runs started 1")
    assert f"3 runs, {dollars(cost)}." in words(manager.get(spend))
    assert exported(manager, "/dashboard?agent=flow", "spend_usd") == cost
    assert exported(manager, "/dashboard?agent=flow", "succeeded") == 1
    assert exported(manager, spend, "spend_usd") == cost
    assert listed(manager, started) == listed(manager, link(page, "Success rate")) == ids(root)
    assert f"1 run, $0.00 and {dollars(cost)} below." in words(manager.get(started))
    assert exported(manager, started, "cost_below_usd") == cost
    assert link(manager.get("/dashboard"), "See what this flow spent") == "?agent=flow"


@pytest.mark.slow
def test_a_flow_inside_another_has_its_own_spend_and_its_items_waits(world, flow, manager):
    flow.each_child(lambda task: [calls(PAY)])
    flow.has(name="inner", each=EACH)
    flow.has(
        part={"flow": "inner", "task": "[1]"}, beside={"agent": "agent", "task": "'Beside it.'"}
    )
    flow.run()
    item = Run.objects.get(parent__agent="inner")
    for name, runs in (("inner", [item]), ("flow", Run.objects.filter(agent="agent"))):
        page = manager.get(f"/dashboard?agent={name}")
        assert f"Spend {dollars(sum(run.cost for run in runs))}" in words(page)
        assert listed(manager, link(page, f"{len(runs)} waiting for a person")) == ids(*runs)


def test_a_private_flow_cannot_be_used_as_a_filter(flow, manager):
    flow.has(each=EACH)
    flow.run([1])
    flow.has({"groups": ["finance"]}, each={"transform": "1"})
    assert listed(manager, "/runs?under=flow") == set()
    assert "No runs in this period" in words(manager.get("/dashboard?agent=flow"))


def test_a_pool_over_a_flow_links_to_the_runs_that_drew_on_it(world, flow, manager):
    flow.has(each=EACH)
    world.pool("monthly", cost=100, agents=["flow"])
    flow.run([1, 2])
    assert listed(manager, link(manager.get("/dashboard"), "monthly")) == ids(*flow.children())


def test_a_wait_that_is_still_going_on_is_in_both_exports(world, manager):
    world.run(calls(PAY))
    with as_superuser():
        Run.objects.update(updated_at=F("updated_at") - timedelta(minutes=11))
    assert "Waiting for people 11 min" in words(manager.get("/dashboard"))
    waits = [
        exported(manager, address, "seconds_waited_for_people")
        for address in ("/dashboard?", "/runs?", "/dashboard?")
    ]
    assert waits[0] >= 660 and waits == sorted(waits)


def test_the_export_behind_a_periods_spend_adds_up_to_it(world, manager):
    run = world.run(calls(PAY))
    earlier = run.cost
    Tally.objects.update(at=F("at") - timedelta(20))
    world.approve_and_work(run)
    for period, spend in (("7d", run.cost - earlier), ("30d", run.cost)):
        behind = link(manager.get(f"/dashboard?range={period}"), f"Spend {dollars(spend)}")
        assert exported(manager, behind, "spend_usd") == spend


def test_a_message_does_not_restart_the_longest_wait(world, manager):
    run = world.run(calls(PAY))
    Request.objects.update(created_at=F("created_at") - timedelta(minutes=11))
    request = Request.objects.get()
    world.run(calls(PAY))
    steering.run_message(OPERATOR, run.id, "Any news?")
    page = manager.get("/dashboard")
    assert f'longest wait began <time datetime="{request.created_at.isoformat()}"' in page.text
    assert link(page, "The longest wait") == f"/inbox/{request.id}"


def test_now_counts_only_the_chosen_agents_unknown_outcomes(world, manager):
    world.configure(agents={"other": world.config["agents"]["agent"]})
    doubted = paid(world, LOST)
    world.run(calls(PAY))
    assert "Nothing needs attention" in words(manager.get("/dashboard?agent=other"))
    page = manager.get("/dashboard?agent=agent")
    assert listed(manager, link(page, "1 unknown outcome")) == ids(doubted)


def test_a_breakdown_keeps_the_label_that_the_page_is_filtered_by(world, manager):
    ours = world.run(labels={"team": "a", "region": "eu"})
    world.run(labels={"team": "b", "region": "eu"})
    page = manager.get("/dashboard?label=team=a&by=region")
    assert listed(manager, link(page, "eu")) == ids(ours)
    assert "Only runs labelled team=a" in words(page) and 'name="label" value="team=a"' in page.text


def test_a_decision_counts_in_a_period_in_which_no_run_started(world, manager):
    world.decide(world.run(calls(PAY)), "decline")
    with as_superuser():
        Run.objects.update(created_at=F("created_at") - timedelta(30))
        Tally.objects.update(at=F("at") - timedelta(30))
    assert len(listed(manager, link(manager.get("/dashboard"), "Median decision"))) == 1


@pytest.mark.slow
def test_the_success_rate_is_rounded(world, manager):
    for step in [says("Done.")] * 7 + [Refuses(400)] * 2:
        world.run(step)
    assert "Success rate 78%" in words(manager.get("/dashboard"))


def test_only_all_is_a_hundred_percent_and_only_none_is_zero():
    shown = [numbers.percent_of(part, 1000) for part in (0, 1, 125, 999, 1000)]
    assert shown == [0, 1, 13, 99, 100]


@pytest.mark.slow
def test_paused_runs_have_a_filter(world, manager):
    runs = [world.run(calls(PAY)), world.start(), world.run(calls(READ), budget={"steps": 0})]
    resumed = world.start()
    for run in (*runs, resumed):
        steering.run_pause(OPERATOR, run.id)
    steering.run_resume(OPERATOR, resumed.id)
    world.run(calls(("send", {"text": '"pause":{"by":'})))
    assert listed(manager, "/runs?state=paused") == ids(*runs)
    assert '<option value="paused" selected>Paused' in manager.get("/runs?state=paused").text


def test_a_polls_run_is_called_a_poll(world, manager):
    world.tool("ledger", input_schema=schema())
    poll = {"tool": "ledger", "items": "[]"}
    world.configure(triggers={"it": {"agent": "agent", "poll": poll, "dedupe": "item"}})
    until(lambda: world.worker.chores.fire_triggers() or Run.objects.exists())
    page = manager.get("/runs").text
    assert '"tag">Poll<' in page and "Outside" not in page
