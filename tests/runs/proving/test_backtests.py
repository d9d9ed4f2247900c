"""A backtest answers from the records. `backtest` checks that it sends and asks nothing."""

from decimal import Decimal

import pytest
from django.db.models import Sum

from approvals.errors import Conflict, Invalid, NotFound
from runs.actions import afterwards, backtests, following, forking, note_keeping, steering
from runs.core.format import entries as e
from runs.history import retention
from runs.journal import scheduling
from runs.models import Activity, Notification, Run
from runs.proving import backtesting, reports
from tests.support.clients import Api, refusal
from tests.support.effects import DRAFT, backtest, draft, ids, pays, start_backtest, undoable
from tests.support.servers import Answer, Gate, Refuses, calls, paused, says
from tests.support.teams import Team, delegate
from tests.support.world import ADMIN, MANAGER, OPERATOR, PAY, READ, SEND, pay, read, schema

ASK = ("ask_human", {"question": "Shall I?"})


def tried(world, run, *steps):
    """Returns the one case of a draft that takes these steps."""
    draft(world)
    world.model.plays(*steps)
    return backtest(world, run).draft.cases[0]


def told(world):
    return [str(block["content"]) for block in world.model.results]


@pytest.mark.parametrize(
    ("judged", "now", "outcome", "findings"),
    [
        ("approve", [10], "same", ["kept"]),
        ("approve", [], "different", ["missing"]),
        ("approve", [11], "different", ["changed"]),
        ("approve", [10, 10], "different", ["kept", "new"]),
        ("decline", [], "different", ["gone"]),
        ("decline", [10], "same", ["still_there"]),
        ("decline", [10, 10], "same", ["still_there"]),
        ("wrong", [], "different", ["gone"]),
        ("wrong", [11], "different", ["still_there"]),
        ("right", [], "different", ["missing"]),
        ("", [], "different", ["moved"]),
    ],
)
def test_peoples_verdicts_say_what_a_difference_means(world, judged, now, outcome, findings):
    if judged in ("approve", "decline"):
        world.decide(run := world.run(calls(PAY)), judged)
        world.work(run)
    else:
        undoable(world)
        run = pays(world, 10)
    if judged in ("wrong", "right"):
        afterwards.effects_review(OPERATOR, ids(), judged, "Because.")
    case = tried(world, run, *(calls(pay(cents)) for cents in now))
    assert (case.outcome, case.findings) == (outcome, findings)
    assert case.is_troubling == (findings not in (["kept"], ["gone"]))


def test_the_model_is_told_what_the_past_run_was_told(world):
    world.configure(
        notifications={
            "hook": {"url": f"json://127.0.0.1:{world.service.port}", "events": ["succeeded"]}
        }
    )
    world.tool("pay", preview={"tool": "read", "arguments": {"item": "'target'"}}, unique="1")
    world.rule("look", "deny", when="!calls.exists(c, c.tool == 'read' && c.result.n == 1)")
    world.rule("known", "deny", when="preview.n == 0 || !('read' in sources.cents)")
    check = {"name": "booked", "tool": "ledger", "expect": "size(result.keys) == 1"}
    world.agent(checks=[check])
    world.service.answers("/read/a", *(Answer(body={"n": n, "due": 1250}) for n in (1, 2, 3)))
    world.service.answers("/read/target", Answer(body={"n": 9}))
    steps = calls(READ), calls(READ), calls(ASK), calls(pay(1250)), calls(READ)
    world.decide(run := world.run(*steps), "answer", answer="Yes.")
    world.approve_and_work(world.work(run))
    then, notified = told(world), Notification.objects.count()
    case = tried(world, run, *steps)
    assert (case.outcome, told(world)) == ("same", then) and DRAFT in world.model.requests[-1][
        "system"
    ]
    assert world.entries(Run(id=case.run), e.OutcomeClaimed)[0].checks == ("booked",)
    assert (Notification.objects.count(), len(ids())) == (notified, 1)


def test_a_read_does_not_show_an_effect_that_the_draft_has_not_made(world):
    undoable(world)
    world.service.answers("/read", Answer(body="unpaid"), Answer(body="paid"))
    run = world.run(calls(READ), calls(PAY), calls(READ))
    tried(world, run, calls(READ), calls(READ))
    assert ["unpaid" in each for each in told(world)] == [True, True]


@pytest.mark.parametrize(
    ("step", "gap"),
    [
        (calls(read("other")), "no answer to"),
        (calls(("ask_human", {"question": "May I?"})), "no answer to"),
        (Refuses(400, "invalid_request_error"), "refused"),
    ],
)
def test_what_was_never_recorded_makes_it_incomplete_and_proves_no_fix(world, step, gap):
    world.decide(run := world.run(calls(ASK), calls(PAY)), "answer", answer="Yes.")
    world.decide(world.work(run), "decline")
    case = tried(world, world.work(run), step)
    assert (case.outcome, case.findings) == ("incomplete", ["unknown"]) and gap in case.gap


def test_a_draft_that_loops_or_runs_out_fails_and_asks_nobody(world):
    run = world.run(calls(READ))
    case = tried(world, run, *[calls(READ)] * 12)
    assert (case.outcome, case.findings) == ("different", ["ending"])
    for steer in (steering.run_resume, following.run_follow_up, steering.run_message):
        with pytest.raises(Conflict, match="backtest"):
            steer(OPERATOR, case.run, "Go on.")
    with pytest.raises(Conflict, match="backtest"):
        forking.run_fork(OPERATOR, case.run, 1)
    draft(world, budget={"steps": 1})
    assert "1 step" in backtest(world, run).draft.cases[0].comparison.after.detail


def test_messages_notes_and_an_earlier_conversation_are_as_they_were(world):
    world.configure(memories={"notes": {}}, agents={"agent": {"tools": ["read", "notes__*"]}})
    note_keeping.note_add(OPERATOR, "notes", "agent", "An old note.")
    first = world.run(says("First."), calls(ASK), says("Second."))
    run = world.work(following.run_follow_up(OPERATOR, first.id, "And now?"))
    steering.run_message(OPERATOR, run.id, "Hurry.")
    world.decide(run, "answer", answer="Yes.")
    world.work(run)
    note_keeping.note_add(OPERATOR, "notes", "agent", "What only hindsight knows.")
    draft(world)
    assert backtest(world, run).draft.is_clean
    sent = str(world.model.requests[-1]["messages"])
    assert all(sent.count(each) == 1 for each in ("First.", "And now?", "Hurry."))
    assert "An old note." in sent and "hindsight" not in sent and first.follow_ups.count() == 1


def test_children_run_on_their_own_records_and_a_closed_one_stays_closed(world):
    undoable(world)
    world.agent(groups=["finance"])
    team = Team(world)
    team.plays("boss", calls(delegate()))
    team.plays("agent", calls(READ), calls(PAY))
    root = team.run()
    draft(world, "boss", instructions="You are boss. Take care.")
    report = backtest(world, root)
    assert report.draft.cases[0].findings == ["kept"]
    (as_a_stranger,) = reports.of(OPERATOR, report.backtest).draft.cases
    assert (as_a_stranger.outcome, as_a_stranger.changes) == ("incomplete", [])
    draft(world, "boss", instructions="You are boss.", tools=["read"])
    team.plays("boss", calls(READ))
    assert backtest(world, root).draft.cases[0].outcome == "incomplete"


@pytest.mark.parametrize("budget", [{"cost": "0.02"}, {"steps": 7}, {"tokens": 9000}])
def test_one_budget_holds_for_all_cases_and_those_left_stay_in_the_count(world, budget):
    runs = [world.run(calls(READ)) for _ in range(10)]
    draft(world)
    report = backtest(world, *runs, budget=budget)
    ((name, limit),) = budget.items()
    spent = sum(Decimal(run.spent[name]) for run in Run.objects.exclude(backtest=None))
    assert 0 < spent == Decimal(report.backtest.spent[name]) <= Decimal(limit)
    assert report.backtest.state == "stopped" and "used up" in report.backtest.detail
    outcomes = report.draft.outcomes
    assert outcomes["same"] and outcomes["incomplete"] == 10 - outcomes["same"] > 0


def test_the_routes_with_the_live_version_beside_the_draft(world):
    world.rule("all", "allow", tools=["pay", "send"])
    run, api = world.run(calls(PAY)), Api(OPERATOR)
    body = {"agent": "agent", "runs": [str(run.id)], "with_live": True, "budget": 5}
    assert refusal(api.post("/backtests", body)) == (409, "no_draft")
    draft(world)
    world.model.script = lambda asked: (
        says("Done.") if asked["messages"][1:] else calls(SEND if DRAFT in asked["system"] else PAY)
    )
    started = api.post("/backtests", body)
    assert (started.status_code, started.json()["state"]) == (201, "running")
    assert Decimal(started.json()["projected_cost"]) == 2 * run.cost
    world.work_on_all()
    done = Api(MANAGER).get(f"/backtests/{started.json()['id']}").json()
    (case,), (live,) = done["cases"], done["live_cases"]
    assert (done["state"], case["run"], case["outcome"]) == ("done", str(run.id), "different")
    assert case["before"] == live["after"] == [{"tool": "pay", "arguments": {"cents": 10}}]
    assert case["after"] == [{"tool": "send", "arguments": {"text": "hello"}}]
    assert len(api.get("/runs").json()["items"]) == 1
    with pytest.raises(Invalid, match="has not ended"):
        start_backtest(world.start())


def test_it_takes_neither_its_agents_concurrency_nor_a_live_runs_turn(world):
    runs = [world.run(says("Done.")) for _ in range(3)]
    world.agent(concurrency=1, max_queued=1)
    draft(world)
    world.model.plays([paused(says("Done."), gate := Gate()), says("Done.")])
    started = start_backtest(*runs)
    working = world.advance(Run.objects.filter(backtest=started.id).first())
    gate.wait()
    live, heads = world.start(), scheduling.heads(5)
    assert [head.run_id for head in scheduling.claimable(heads, True, {}, spare=1)] == [live.id]
    assert world.until_parked(live)[0] == "succeeded"
    stopped = backtests.backtest_stop(OPERATOR, started.id)
    working.result(), gate.open()
    assert (stopped.state, stopped.detail) == ("stopped", "oli stopped it.")
    total = Run.objects.filter(backtest=started.id).aggregate(cost=Sum("cost"))["cost"]
    assert reports.of(ADMIN, stopped).draft.outcomes == {"incomplete": 3} and total > 0


def test_a_saved_set_is_kept_from_retention_and_a_purge_erases_the_result(world, clock):
    undoable(world)
    kept, other = pays(world, 1), pays(world, 1)
    backtests.set_add(OPERATOR, "agent", "golden", [kept.id])
    draft(world)
    report = backtest(world, other, set="golden")
    world.agent(retention_days=1)
    clock.advance(2 * 86_400)
    retention.purge_due(set())
    assert [run.id for run in Run.objects.all()] == [kept.id]
    cases = reports.of(ADMIN, report.backtest).draft.cases
    assert [case.gap for case in cases] == ["Its past run has been purged.", ""]
    world.agent(groups=["finance"])
    assert backtests.sets_for(OPERATOR, "agent") == {}
    with pytest.raises(NotFound):
        backtests.backtest_get(OPERATOR, report.backtest.id)
    backtests.set_delete(ADMIN, "agent", "golden")
    assert retention.purge_due(set()) == 1 and Activity.objects.filter(kind="rollout").count() == 4
    backtesting.advance_all()


@pytest.mark.parametrize(
    ("hinder", "gap"),
    [
        (lambda world: world.tool("pay", enabled=False), "disabled"),
        (lambda world: world.rule("stop", "deny"), "still tried pay"),
        (lambda world: world.tool("pay", input_schema=schema(why="string")), "still tried pay"),
        (lambda world: world.agent(budget={"tokens": 10}), ""),
        (lambda world: world.model.plays(*[calls(("nope", {}))] * 20), ""),
    ],
)
def test_a_wrong_effect_is_not_gone_if_the_draft_could_not_have_made_it(world, hinder, gap):
    undoable(world)
    run = pays(world, 10)
    afterwards.effects_review(OPERATOR, ids(), "wrong", "No.")
    hinder(world)
    draft(world)
    (case,) = backtest(world, run).draft.cases
    assert case.findings[0] == "unknown" and case.is_troubling and gap in case.gap


def test_it_leaves_half_of_a_pool_to_the_live_runs(world):
    runs = [world.run(calls(READ)) for _ in range(10)]
    world.pool(cost="0.02")
    draft(world)
    with pytest.raises(Conflict, match=r"half of what is left in the pool .*: \$0.01"):
        start_backtest(*runs, budget="0.011")
    assert backtest(world, *runs).backtest.state == "stopped"
    assert world.run(calls(READ)).state == "succeeded"


def test_it_stops_when_a_pool_runs_out(world):
    run = world.run(calls(READ))
    draft(world)
    started = start_backtest(run)
    world.pool(cost="0.0001")
    world.work_on_all()
    for _ in range(2):
        backtesting.advance_all()
    started.refresh_from_db()
    assert started.state == "stopped" and "pool" in started.detail
