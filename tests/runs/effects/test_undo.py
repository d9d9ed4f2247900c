"""An undo passes the whole door, and is sent at most once. The judge is what the service got."""

import io
import signal
from functools import partial

import pytest

from approvals import signing
from approvals.errors import Conflict, Forbidden, Invalid
from approvals.models import Request
from runs.actions import afterwards, following, halting, steering
from runs.config.problems import InvalidDocument
from runs.core.format import entries as e
from runs.history import evidence, retention
from runs.models import Activity, Run, Undo
from tests.support.clients import Api, refusal
from tests.support.effects import effects, ids, pays, taken_back, undo, undoable
from tests.support.servers import Answer, Gate, calls
from tests.support.teams import Team, delegate
from tests.support.waiting import until
from tests.support.world import (
    ADMIN,
    COLLEAGUE,
    FINANCE,
    MANAGER,
    OPERATOR,
    READ,
    RECONCILE,
    SEND,
    SHOP_TOKEN,
    pay,
)
from tests.support.writes import LOST, NEVER_SEEN

pytestmark = pytest.mark.guarantees


@pytest.fixture(autouse=True)
def _undoable(world):
    undoable(world)


def undone(world, **chosen):
    runs = undo(**chosen)
    world.work_on_all()
    return [world.fresh(run) for run in runs]


def why_not(**chosen):
    return [row.why_not for row in afterwards.undo_plan(OPERATOR, ids(**chosen)).left_out]


def test_what_was_shown_is_sent_newest_first_and_everything_says_so(world):
    world.tool("send", http={"headers": {"X-Run": "{run.id}"}})
    run = pays(world, 1, 2, 3)
    plan, asked = afterwards.undo_plan(OPERATOR, ids()), len(world.model.requests)
    (undoing,) = undone(world)
    assert taken_back(world) == ["p3", "p2", "p1"] and len(world.model.requests) == asked
    sent = [x.request for x in world.entries(undoing, e.CallAdmitted)]
    assert sent == [row.request for row in plan.rows] and SHOP_TOKEN not in str(sent)
    assert world.standing(undoing) == ("succeeded", "undone") and not Request.objects.exists()
    assert {tuple(each.people) for each in effects(tool="send")} == {("oli",)}
    listed = Api(MANAGER).get("/effects?tool=pay").json()["items"]
    assert {each["undone_by"] for each in listed} == {str(undoing.id)}
    assert Activity.objects.filter(kind="undo", run=run).count() == 3
    evidence.export(ADMIN, run.id, (exported := io.BytesIO()).write)
    evidence.Checker(signing.trusted_keys()).check(exported.getvalue().splitlines())
    assert exported.getvalue().count(b'"effect_undone"') == 3
    assert why_not() == ["It is already undone."] * 3
    assert why_not(tool="send") == ["It is itself an undo."] * 3


def test_two_people_who_undo_together_send_it_once(world):
    pays(world, 1, 2)
    pays(world, 3)
    results = world.together(partial(undo, OPERATOR), partial(undo, COLLEAGUE))
    assert sorted(isinstance(each, Conflict) for each in results) == [False, True]
    world.work_on_all()
    assert sorted(taken_back(world)) == ["p1", "p2", "p3"]


def test_the_route_starts_nothing_if_any_cannot_be_undone_or_the_calls_have_changed(world):
    world.rule("words", "allow", tools=["send"])
    world.run(calls(pay(1), SEND))
    api, body = Api(OPERATOR), {"effects": [*map(str, ids(tool=""))], "reason": "Wrong."}
    plan = api.post("/effects/undo/plan", {"effects": body["effects"]}).json()
    assert (
        plan["calls"][0]["arguments"] == {"text": "p1"} and "no `undo`" in plan["cannot"][0]["why"]
    )
    assert refusal(api.post("/effects/undo", body)) == (409, "cannot_undo")
    body |= {"effects": [plan["calls"][0]["effect"]]}
    world.tool("send", timeout_seconds=7)
    stale = api.post("/effects/undo", body | {"digest": plan["digest"]})
    assert refusal(stale) == (409, "stale_digest") and Run.objects.count() == 1
    with pytest.raises(Forbidden):
        undo(MANAGER)
    assert len(api.post("/effects/undo", body).json()["runs"]) == 1


def test_it_stops_at_a_failure_says_so_and_what_is_left_can_be_tried_again(world):
    pays(world, 1, 2, 3)
    world.service.answers("/send", Answer(), Answer(422, {"error": "Closed."}), Answer())
    (run,) = undone(world)
    assert taken_back(world) == ["p3", "p2"] and "left 1 earlier effect" in run.detail
    (alert,) = world.pending(run)
    assert "Pay 2 cents" in alert.summary and "Closed." in alert.facts["why"]
    with pytest.raises(Conflict, match="not resumed"):
        steering.run_resume(OPERATOR, run.id, "Mended.")
    undone(world, arguments=("cents < 3",))
    assert taken_back(world) == ["p3", "p2", "p2", "p1"]
    assert len({arrival.key for arrival in world.service.at("/send")}) == 4


@pytest.mark.parametrize("fails", [False, True])
def test_a_tree_is_undone_newest_first_under_each_runs_own_agent(world, fails):
    team = Team(world)
    team.hire("boss", delegates=["agent"], tools=["pay"])
    team.plays("boss", calls(pay(1)), calls(delegate()), calls(pay(3)))
    team.plays("agent", calls(pay(2)))
    root = team.run()
    world.rule("no", "deny", tools=["send"], agents=["boss"], when="args.text == 'p9'")
    world.service.answers("/send", Answer(), Answer(422 if fails else 200), Answer())
    runs = undo(run=root.id)
    # Nothing but its turn lets a waiting one go.
    steering.run_pause(OPERATOR, runs[2].id), steering.run_resume(OPERATOR, runs[2].id)
    world.work_on_all()
    assert [run.agent for run in runs] == ["boss", "agent", "boss"]
    assert taken_back(world) == ["p3", "p2", "p1"][: 3 - fails]
    assert world.fresh(runs[2]).state == ("cancelled" if fails else "succeeded")
    assert not Undo.objects.filter(state="open").exists()


def test_the_rules_of_the_runs_above_apply(world):
    team = Team(world)
    team.plays("boss", calls(delegate()))
    team.plays("agent", calls(pay(2)))
    team.run(input="locked")
    world.rule("no", "deny", tools=["send"], agents=["boss"], when="input == 'locked'")
    assert "denied by the rule no" in why_not()[0]


def test_an_unknown_outcome_is_settled_first(world):
    world.service.answers("/pay", Answer(body={"id": "p1"}), LOST)
    run = pays(world, 1, 2)
    assert ["not known" in why_not()[0], "settled first" in why_not()[1]] == [True, True]
    assert "settled first" in why_not(arguments=("cents = 1",))[0]
    world.decide(run, "happened")
    assert why_not() == ["Its undo needs the service's answer, and that was lost."]


@pytest.mark.parametrize(("answer", "verdict"), [(LOST, "happened"), (NEVER_SEEN, "not_happened")])
def test_an_undo_whose_answer_is_lost_waits_for_a_person_even_if_cancelled(world, answer, verdict):
    pays(world, 1)
    world.service.answers("/send", answer, Answer())
    (run,) = undone(world)
    steering.run_cancel(OPERATOR, run.id)
    world.sweep()
    assert why_not() == ["It is being undone."]
    world.decide(run, verdict)
    world.sweep()
    assert why_not() == ["It is already undone."] * (verdict == "happened")
    assert taken_back(world) == ["p1"]


def test_a_look_up_settles_it_and_a_preview_is_read(world):
    world.tool("send", reconcile=RECONCILE, preview={"tool": "read", "arguments": {"item": "'a'"}})
    pays(world, 1, 2)
    world.service.answers("/send", LOST)
    assert undone(world)[0].state == "succeeded" and taken_back(world) == ["p2", "p1"]
    assert len(world.service.at("/read")) == 2


@pytest.mark.parametrize("needs", [{"approvals": 2}, {"four_eyes": True}, {"group": "finance"}])
def test_a_rule_that_needs_other_people_sends_it_to_the_inbox(world, needs):
    pays(world, 1)
    world.rule("careful", "ask", tools=["send"], **needs)
    assert "inbox" in afterwards.undo_plan(OPERATOR, ids()).rows[0].caveat
    (run,) = undone(world)
    assert (run.reason, taken_back(world)) == ("approval", [])
    for voter in FINANCE[: needs.get("approvals", 1)]:
        world.decide(run, "approve", voter)
    assert world.work(run).state == "succeeded" and taken_back(world) == ["p1"]


@pytest.mark.parametrize("change", ["none", "tool", "disabled", "regrouped", "denied"])
def test_a_halt_holds_it_and_it_is_judged_again_afterwards(world, staff, change):
    pays(world, 1)
    world.rule("careful", "ask", tools=["send"], group="finance")
    halt = halting.halt_create(OPERATOR, halting.NewHalt(scope="effects", reason="Wait."))
    assert "halted" in afterwards.undo_plan(FINANCE[0], ids()).rows[0].caveat
    (run,) = undone(world, by=FINANCE[0])
    assert run.reason == "halted"
    {
        "none": str,
        "tool": partial(world.tool, "send", timeout_seconds=9),
        "disabled": partial(staff.disable, FINANCE[0]),
        "regrouped": partial(staff.change, FINANCE[0], FINANCE[0].role, ()),
        "denied": partial(world.rule, "no", "deny", tools=["send"]),
    }[change]()
    halting.halt_lift(OPERATOR, halt.id)
    expected = {"none": "undone", "denied": "tool_failed"}.get(change, "approval")
    assert world.work(run).reason == expected
    assert taken_back(world) == ["p1"] * (change == "none")


def test_pools_hold_it_and_the_original_keeps_its_unique_value(world):
    world.tool("pay", unique="args.cents")
    pays(world, 1, 2)
    world.pool(tools=["send"], sum="1", limit=1)
    assert undone(world)[0].reason == "pool" and taken_back(world) == ["p2"]
    pays(world, 2)
    assert len(world.service.at("/pay")) == 2


def test_rules_see_the_calls_of_the_run_that_is_undone(world):
    world.run(calls(READ), calls(pay(1)))
    world.rule("look-first", "deny", tools=["send"], when="!calls.exists(c, c.tool == 'read')")
    assert undone(world)[0].state == "succeeded"


def test_an_open_run_is_told_and_cannot_count_on_the_receipt(world):
    world.agent(checks=[{"name": "paid", "expect": "size(receipts) == 1"}], check_attempts=1)
    run = world.run(calls(pay(1)), calls(("ask_human", {"question": "Done?"})))
    undone(world)
    world.decide(run, "answer", answer="Yes.")
    assert world.work(run).reason == "stuck"
    assert "oli has undone “Pay 1 cents”: It was wrong." in world.model.last_words


def test_the_run_that_goes_on_with_the_conversation_is_told(world):
    first = pays(world, 1)
    later = following.run_follow_up(OPERATOR, first.id, "And then?")
    undone(world)
    assert len(world.entries(later, e.EffectUndone)) == 1
    assert Activity.objects.filter(kind="undo").count() == 1


def test_it_stays_undone_when_its_undo_is_purged_and_goes_with_its_run(world, clock):
    run = pays(world, 1)
    (undoing,) = undone(world)
    world.agent(retention_days=1)
    clock.advance(2 * 86_400)
    assert retention._purge(undoing.id, 1, set()) and why_not() == ["It is already undone."]
    assert retention._purge(run.id, 1, set()) and not Undo.objects.exists()


@pytest.mark.parametrize(
    ("undo_", "problem"),
    [
        ({"tool": "sned"}, "nearest is `send`"),
        ({"tool": "read"}, "is a read"),
        ({"arguments": {"txet": "'a'"}}, "not an argument"),
        ({"arguments": {"text": "args.euros"}}, "args.euros"),
    ],
)
def test_a_mistaken_undo_is_refused_when_it_is_saved(world, undo_, problem):
    with pytest.raises(InvalidDocument, match=problem):
        world.tool("pay", undo=undo_)


@pytest.mark.parametrize(
    ("boundary", "arrivals"), [("before_intent", 0), ("after_intent", 0), ("before_receipt", 1)]
)
def test_kill_9_at_each_boundary_sends_each_undo_once(world, start_worker, boundary, arrivals):
    world.tool("send", timeout_seconds=3, settle_seconds=0)
    pays(world, 1, 2)
    doomed = start_worker(boundary, "SIGKILL")
    (run,) = undo()
    assert doomed.wait() == -signal.SIGKILL and len(taken_back(world)) == arrivals
    if world.work(run).reason == "unknown_outcome":
        world.decide(run, "happened" if arrivals else "not_happened")
    assert world.work(run).state == "succeeded" and taken_back(world) == ["p2", "p1"]


def test_a_cancel_lets_the_call_in_flight_end_and_sends_no_more(world):
    pays(world, 1, 2)
    world.service.answers("/send", Answer(gate=(gate := Gate())))
    (run,) = undo()
    working = world.advance(run)
    gate.wait()
    steering.run_cancel(OPERATOR, run.id)
    gate.open()
    working.result()
    until(lambda: world.sweep() or not Undo.objects.filter(state="open").exists())
    assert why_not() == ["It is already undone."] and taken_back(world) == ["p2"]


def test_an_error_in_answer_to_a_resend_leaves_it_to_a_person(world):
    pays(world, 1, 2)
    world.tool("send", effect="idempotent")
    world.service.answers("/send", LOST, Answer(422))
    (run,) = undone(world)
    assert world.work(run).reason == "unknown_outcome" and set(taken_back(world)) == {"p2"}
    world.service.answers("/send", Answer())
    world.decide(run, "happened")
    assert world.work(run).state == "succeeded" and taken_back(world)[-1] == "p1"


def test_a_rule_that_the_table_could_not_apply_asks_and_nobody_can_edit_the_call(world):
    world.tool("send", preview={"tool": "read", "arguments": {"item": "'a'"}})
    world.rule("danger", "ask", tools=["send"], when="preview.spent")
    world.service.answers("/read", Answer(body={"spent": True}))
    pays(world, 1)
    (run,) = undone(world)
    with pytest.raises(Invalid, match="cannot be edited"):
        world.decide(run, "approve", arguments={"text": "p999"})
    assert not taken_back(world)
    assert world.approve_and_work(run).state == "succeeded" and taken_back(world) == ["p1"]


def test_a_success_that_says_it_failed_does_not_count_as_undone(world):
    pays(world, 1)
    world.tool("send", error_when="!result.ok")
    world.service.answers("/send", Answer(body={"ok": False}))
    assert undone(world)[0].reason == "unknown_outcome" and not effects()[0].is_undone
