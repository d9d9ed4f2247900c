"""Tools that their caller runs: what can come between asking, starting and reporting."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from approvals.errors import Conflict
from approvals.models import Request
from runs import journal
from runs.actions import deciding, halting, steering
from runs.config.changes import config_export
from runs.config.problems import InvalidDocument
from runs.core.format import entries as e
from runs.launch import calls_by_id, external_runs
from runs.models import Activity, PoolUse, Run
from runs.system import clock as real_clock
from runs.worker.after_restore import installation_hold
from tests.support.own_tools import ask, hand_to_its_caller, report, start, status
from tests.support.servers import Answer, Gate, calls
from tests.support.waiting import until
from tests.support.world import ADMIN, OPERATOR, PAY, READ, RECONCILE, SEND, SERVICE, pay


@pytest.fixture(autouse=True)
def own(world):
    hand_to_its_caller(world, "pay")
    world.rule("fine", "allow", when="args.cents < 100")


def ready(world, call=PAY, **more):
    asked = ask(*call, **more)
    world.work_on_all()
    if status(asked) == "pending":
        world.decide(asked.run, "approve")
        world.work_on_all()
    assert status(asked) == "ready"
    return asked


def started(world, call=PAY, **more):
    asked = ready(world, call, **more)
    assert start(asked) == call[1]
    return asked


def after(seconds, world, clock):
    clock.advance(seconds)
    world.work_on_all()


def test_of_racing_starts_one_gets_the_arguments_and_takes_one_turn_of_the_rate(world):
    world.tool("pay", rate_limit={"calls": 2, "seconds": 600})
    asked = ready(world)
    answers = world.together(*[lambda: start(asked)] * 6)
    assert sorted(answers, key=str) == [*["already_started"] * 5, {"cents": 10}]
    assert len(world.entries(asked.run, e.CallSent)) == 1
    second, third = ready(world, pay(2)), ready(world, pay(3))
    assert [start(second), start(third)] == [{"cents": 2}, "not_ready"]
    world.work_on_all()
    assert world.standing(asked.run) == ("waiting", "rate_limit")


@pytest.mark.parametrize("limit", ["pool", "unique"])
def test_of_two_runs_that_race_for_a_limit_one_starts(world, limit):
    if limit == "pool":
        world.pool(tools=["pay"], sum="args.cents", limit=15)
    else:
        world.tool("pay", unique="args.cents")
    both = [ready(world, run=name) for name in "ab"]
    answers = world.together(*(lambda each=each: start(each) for each in both))
    assert sorted(answers, key=str) == ["not_ready", {"cents": 10}]
    report(both[answers.index({"cents": 10})])
    world.work_on_all()
    assert set(map(status, both)) == {"done", "pending" if limit == "pool" else "duplicate"}


def test_a_rule_that_changes_before_the_start_binds_it(world):
    denied, asked_about = ready(world, pay(1)), ready(world, pay(2))
    world.rule("no", "deny", when="args.cents == 1")
    world.rule("careful", "ask", when="args.cents == 2")
    assert [start(denied), start(asked_about)] == ["already_ended", "not_ready"]
    world.work_on_all()
    assert (status(denied), world.standing(denied.run)) == ("denied", ("needs_human", "approval"))
    world.decide(denied.run, "approve")
    world.work_on_all()
    assert start(asked_about) == {"cents": 2}


def test_a_rule_over_earlier_calls_sees_one_that_overtook_it(world):
    world.rule("once", "deny", when="calls.exists(c, c.args.cents == 2)")
    first, second = ready(world, pay(1)), ready(world, pay(2))
    assert [start(second), start(first)] == [{"cents": 2}, "already_ended"]


def test_a_halt_holds_a_ready_call_and_lists_a_started_one(world):
    running, asked = started(world), ready(world, pay(2))
    made = halting.halt_create(OPERATOR, halting.NewHalt(scope="effects", reason="Wait."))
    assert [each["call"] for each in made.in_flight] == [running.call]
    assert (start(asked), status(asked)) == ("not_ready", "pending")
    world.work_on_all()
    report(running)
    world.work_on_all()
    assert world.standing(asked.run) == ("waiting", "halted")
    halting.halt_lift(OPERATOR, made.id)
    world.work_on_all()
    assert start(asked) == {"cents": 2}


def test_a_halt_that_waits_for_one_start_is_not_overtaken_by_later_ones(world):
    first, later = ready(world, run="a"), ready(world, run="b")
    halt = halting.NewHalt(scope="effects", reason="Wait.")

    def blocked():
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_stat_clear_snapshot()")
            cursor.execute(
                "SELECT count(*) FROM pg_stat_activity "
                "WHERE wait_event_type = 'Lock' AND datname = current_database()"
            )
            return cursor.fetchone()[0]

    with ThreadPoolExecutor() as threads, journal.locked(first.run_id):
        threads.submit(world.together, lambda: start(first))
        until(lambda: blocked() == 1)
        threads.submit(world.together, lambda: halting.halt_create(OPERATOR, halt))
        until(lambda: blocked() == 2)
        overtaking = threads.submit(world.together, lambda: start(later))
        until(lambda: overtaking.done() or blocked() == 3)
    assert (status(first), overtaking.result()) == ("started", ["not_ready"])


@pytest.mark.parametrize("ending", ["cancelled", "declined", "refused", "pending"])
def test_a_ready_call_does_not_start_once_it_is_cancelled_revoked_ungranted_or_its_voter_has_left(
    world, staff, ending
):
    asked = ready(world, pay(500))
    {
        "cancelled": lambda: steering.run_cancel(OPERATOR, asked.run_id),
        "declined": lambda: deciding.request_revoke(OPERATOR, Request.objects.get().id),
        "refused": lambda: world.agent(tools=["read"]),
        "pending": lambda: staff.disable(OPERATOR),
    }[ending]()
    assert start(asked) == ("not_ready" if ending == "pending" else "already_ended")
    assert (status(asked), world.entries(asked.run, e.CallSent)) == (ending, [])


def test_an_approval_cannot_be_taken_back_or_withdrawn_after_the_start(world):
    asked = started(world, pay(500))
    with pytest.raises(Conflict, match="too late"):
        deciding.request_revoke(OPERATOR, Request.objects.get().id)
    assert not calls_by_id.call_withdraw(asked, "No.")


def test_a_call_can_be_withdrawn_while_its_preview_is_being_read(world):
    world.tool("pay", preview={"tool": "read", "arguments": {"item": "'a'"}})
    world.service.answers("/read", Answer(body={"owner": "us"}, gate=(reading := Gate())))
    world.keep_working()
    asked = ask(*PAY)
    reading.wait()
    assert calls_by_id.call_withdraw(asked, "No.")
    reading.open()
    until(lambda: world.standing(asked.run) == ("waiting", "caller"))
    assert (status(asked), world.entries(asked.run, e.WorkerLost)) == ("cancelled", [])


def test_a_call_that_nobody_starts_expires_and_its_run_ends(world, clock):
    asked = ready(world)
    after(3601, world, clock)
    assert (status(asked), start(asked)) == ("expired", "already_ended")
    after(86_401, world, clock)
    assert world.standing(asked.run) == ("failed", "abandoned")
    assert asked.run.spent["effects"] == 0


def test_an_offer_does_not_run_out_during_a_pause(world, clock):
    asked = ready(world)
    steering.run_pause(OPERATOR, asked.run_id)
    after(7200, world, clock)
    assert (status(asked), start(asked)) == ("pending", "not_ready")
    steering.run_resume(OPERATOR, asked.run_id)
    world.work_on_all()
    assert start(asked) == PAY[1]


def test_no_report_is_an_unknown_outcome_that_holds_back_effects_until_the_report(world, clock):
    world.tool("pay", effect="idempotent")
    world.rule("sending", "allow", ["send"])
    lost, offered = started(world), ready(world, pay(2))
    after(31, world, clock)
    ours = ask(*SEND)
    assert [start(lost), start(offered)] == ["already_started", "not_ready"]
    world.work_on_all()
    assert (world.standing(lost.run), status(ours)) == (
        ("needs_human", "unknown_outcome"),
        "pending",
    )
    report(lost)
    world.work_on_all()
    assert [status(each) for each in (lost, offered, ours)] == ["done", "ready", "done"]
    assert Request.objects.get().state == "withdrawn"


def test_a_worker_that_dies_casts_no_doubt_on_what_the_caller_has_in_hand(world):
    running, offered = started(world), ready(world, pay(2))
    ask(*READ)
    assert world.worker.leases.claim(running.run_id)
    assert start(offered) == {"cents": 2}
    world.take_away(running.run)
    world.work_on_all()
    assert [status(running), status(offered), Request.objects.count()] == ["started", "started", 0]


def test_the_deadline_runs_while_the_run_waits_for_a_person(world, clock):
    started(world)
    waiting = ask(*pay(500))
    world.work_on_all()
    after(31, world, clock)
    assert [each.kind for each in world.pending(waiting.run)] == ["approval", "unknown_outcome"]


def test_what_did_not_happen_is_not_handed_out_again_and_a_later_report_raises_an_alert(
    world, clock
):
    world.pool(tools=["pay"], sum="args.cents", limit=15)
    asked = started(world)
    after(40, world, clock)
    world.decide(asked.run, "not_happened", reason="It is not in the ledger.")
    world.work_on_all()
    assert (status(asked), start(asked)) == ("failed", "already_started")
    assert PoolUse.objects.get().used == 0
    report(asked)
    report(asked)
    assert "did not happen, but it did" in Request.objects.get(kind="alert").summary
    assert PoolUse.objects.get().used == 10


def test_a_look_up_settles_a_missing_report(world, clock):
    world.tool("pay", reconcile=RECONCILE)
    asked = started(world)
    world.service.ledger.append(world.entries(asked.run, e.CallProposed)[0].key)
    after(31, world, clock)
    assert (status(asked), Request.objects.count()) == ("done", 0)


def test_a_read_that_is_never_reported_fails_and_asks_nobody(world, clock):
    hand_to_its_caller(world, "read")
    asked = started(world, READ)
    after(31, world, clock)
    assert (status(asked), Request.objects.count()) == ("failed", 0)


def test_a_cancelled_run_still_takes_a_report_or_asks_about_its_lack(world, clock):
    reported, lost = started(world), started(world, pay(2))
    assert steering.run_cancel(OPERATOR, lost.run_id).state == "cancelled"
    report(reported)
    after(31, world, clock)
    assert [each.summary for each in world.pending(lost.run)] == ["Pay 2 cents"]
    world.decide(lost.run, "happened")
    outcomes = Activity.objects.filter(kind="effect").values_list("outcome", flat=True)
    assert (sorted(outcomes), world.fresh(lost.run).state) == (["done", "happened"], "cancelled")


@pytest.mark.parametrize(("trust_errors", "again"), [(False, "duplicate"), (True, "ready")])
def test_an_error_frees_a_unique_value_only_if_errors_are_trusted(world, trust_errors, again):
    world.tool("pay", unique="args.cents", trust_errors=trust_errors)
    report(asked := started(world), error="The bank said no.")
    repeat = ask(*PAY)
    world.work_on_all()
    assert (status(asked), status(repeat)) == ("error", again)


def test_calls_side_by_side_cannot_take_more_seconds_than_the_budget(world, clock):
    world.agent(budget={"seconds": 40})
    started(world)
    second = ready(world, pay(2))
    clock.advance(20)
    assert start(second) == "not_ready"
    world.work_on_all()
    assert world.standing(second.run) == ("exhausted", "seconds")


def test_a_late_start_reads_the_preview_again(world, clock):
    world.tool("pay", preview={"tool": "read", "arguments": {"item": "'a'"}})
    asked = ready(world, pay(500))
    world.service.answers("/read", Answer(body={"owner": "someone else"}))
    clock.advance(60)
    assert start(asked) == "not_ready"
    world.work_on_all()
    assert "Its target changed" in world.pending(asked.run)[0].facts["why"]


def test_after_a_restore_neither_a_ready_nor_a_started_call_can_be_started(world):
    both = [started(world), ready(world, pay(2))]
    with transaction.atomic():
        installation_hold(ADMIN, real_clock.moment())
    assert [start(each) for each in both] == ["already_started", "not_ready"]
    assert [each.kind for each in world.pending(both[0].run)] == ["unknown_outcome"] * 2


def test_our_own_loop_and_mcp_are_not_shown_the_tool_and_cannot_call_it(world):
    world.run(calls(PAY))
    assert "pay" not in [tool["name"] for tool in world.model.requests[0]["tools"]]
    assert "Loopwarden cannot run it" in str(world.model.results)
    caller = external_runs.Caller(SERVICE, "agent")
    assert "pay" not in [tool["name"] for tool, _ in external_runs.tools_for(caller)]
    asked = external_runs.call_ask(caller, *PAY)
    world.work_on_all()
    assert (status(asked), start(asked)) == ("refused", "not_caller_run")
    assert [run.spent["effects"] for run in Run.objects.all()] == [0, 0]


def test_a_tool_that_stops_being_the_callers_is_sent_by_nobody(world):
    asked = ready(world)
    world.tool("pay", caller=None, http=world.config["tools"]["send"]["http"])
    assert (start(asked), status(asked), world.service.arrivals) == ("already_ended", "refused", [])


@pytest.mark.parametrize(
    "use",
    [
        {"flows": {"flow": {"nodes": {"n": {"tool": "pay", "arguments": {"cents": "1"}}}}}},
        {"tools": {"send": {"reconcile": RECONCILE}, "ledger": {"http": None, "caller": True}}},
    ],
)
def test_a_flow_or_a_look_up_cannot_be_given_the_tool(world, use):
    with pytest.raises(InvalidDocument, match="only a program that runs it"):
        world.configure(**use)


def test_a_schema_without_properties_takes_any_arguments_and_caller_must_be_true(world):
    deploy = {"description": "Deploy.", "input_schema": {"type": "object"}, "caller": True}
    world.configure(tools={"deploy": deploy}, agents={"agent": {"tools": ["*"]}})
    started(world, ("deploy", {"version": "2.4"}))
    assert config_export()["tools"]["deploy"]["caller"] is True
    with pytest.raises(InvalidDocument, match="must be `true`"):
        world.tool("deploy", caller=False)
