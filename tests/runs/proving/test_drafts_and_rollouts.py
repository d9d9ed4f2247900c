"""A draft gets no real run until it is rolled out, and then only its share."""

import pytest

from approvals.errors import Conflict, Forbidden, Invalid
from approvals.models import Request
from runs import access
from runs.actions import afterwards, following, forking, rolling_out, steering
from runs.config import catalog, changes, drafts, versions
from runs.config.document import parse
from runs.config.problems import InvalidDocument
from runs.core.values import intervals
from runs.launch import version_choice
from runs.models import Activity, AgentDraft
from runs.proving import rollouts
from tests.support.clients import Api, refusal, signed_in
from tests.support.effects import DRAFT, draft, ids, undoable
from tests.support.pages import Form, words
from tests.support.servers import calls, says
from tests.support.teams import Team, delegate
from tests.support.world import ADMIN, OPERATOR, PAY, READ, pay, schema

IMPOSSIBLE = calls(("finish", {"outcome": "impossible", "output": "No."}))


def roll(percent, **limits):
    rolling_out.rollout_set(ADMIN, "agent", percent, drafts.RolloutLimits(**limits))


def key_for(number):
    """An idempotency key that gets this version at the present share."""
    for key in map(str, range(10_000)):
        version = version_choice.for_a_run(catalog.current(), "agent", "Go.", key, is_dry=False)
        if version.number == number:
            yield key


def run_on(world, keys, *steps):
    world.model.plays(*steps)
    body = {"agent": "agent", "input": "Go."}
    started = Api(OPERATOR).post("/runs", body, **{"Idempotency-Key": next(keys)}).json()
    return world.work(access.run_get(ADMIN, started["id"]))


def test_a_draft_is_only_tried_dry_until_it_is_published_under_its_number(world):
    undoable(world)
    form = Form(signed_in(ADMIN), "/settings/agents/agent")
    assert (
        form.set({"f.instructions": DRAFT, "draft": "1"}).post()["HX-Redirect"] == "/agents/agent"
    )
    assert form.post().status_code == 409
    assert (
        world.start().version == 1 and changes.config_export()["agents"] == world.config["agents"]
    )
    with pytest.raises(Invalid, match="dry run"):
        world.start(draft=True)
    tried = world.run(calls(PAY), draft=True, dry_run=True)
    assert DRAFT in world.model.requests[-1]["system"] and not world.service.arrivals
    assert tried.version == following.run_follow_up(OPERATOR, tried.id, "More.").version == 2
    Form(signed_in(ADMIN), "/settings/agents/agent?draft").set({"f.description": "New."}).post()
    assert (
        refusal(Api(ADMIN).post("/agents/agent/rollout", {"percent": 100, "version": 2}))[0] == 409
    )
    assert refusal(Api(OPERATOR).post("/agents/agent/rollout", {"percent": 100}))[0] == 403
    now = Api(ADMIN).post("/agents/agent/rollout", {"percent": 100}).json()
    assert (now["live"], now["draft"], world.start().version) == (3, None, 3)
    assert changes.config_export()["agents"]["agent"]["instructions"] == DRAFT
    assert [each.version for each in versions.of("agents", "agent")] == [3, 1]
    assert Activity.objects.filter(summary="Published version 3 of agent", people=["ada"]).exists()


def test_what_a_draft_needs_is_checked_and_kept(world):
    with pytest.raises(InvalidDocument, match="names no tool"):
        draft(world, tools=["nothing"])
    with pytest.raises(InvalidDocument, match="is new"):
        drafts.drafts_apply(ADMIN, parse({"agents": {"other": world.config["agents"]["agent"]}}))
    draft(world, tools=["ledger"])
    with pytest.raises(Conflict, match="the draft of agent"):
        changes.definition_delete(ADMIN, "tools", "ledger", based_on=1)
    changes.definition_delete(ADMIN, "agents", "agent", based_on=1)
    assert (
        not catalog.current().drafts
        and catalog.current().any_agent["agent"].instructions == "Help."
    )


def test_a_change_to_the_live_version_stops_the_rollout_and_is_never_overwritten(world):
    draft(world), roll(50)
    world.agent(tools=["read"])
    assert AgentDraft.objects.get().percent == 0
    for percent in (10, 100):
        with pytest.raises(Conflict, match="would be lost"):
            roll(percent)
    draft(world), roll(10), draft(world, description="Untried.")
    assert catalog.current().drafts["agent"].percent == 0


def test_the_share_is_stable_and_only_grows(world):
    draft(world)
    keys = {}
    for percent in (10, 50):
        roll(percent)
        with catalog.pinned():
            keys[percent] = set(key_for(2))
    assert 900 < len(keys[10]) < 1100 and 4800 < len(keys[50]) < 5200 and keys[10] < keys[50]
    assert {world.start().version for _ in range(30)} == {1, 2}
    assert {world.start(dry_run=True).version for _ in range(10)} == {1}


def test_a_conversation_stays_on_its_version_until_that_is_stopped(world):
    draft(world), roll(50)
    old, new = (run_on(world, key_for(number), says("Done.")) for number in (1, 2))
    for percent, last in ((99, old), (1, new)):
        roll(percent)
        later = world.work(following.run_follow_up(OPERATOR, last.id, "More."))
        assert later.version == last.version
    with pytest.raises(Forbidden):
        rolling_out.rollout_set(OPERATOR, "agent", 5)
    rolling_out.rollout_set(OPERATOR, "agent", 0)
    assert following.run_follow_up(OPERATOR, later.id, "More.").version == 1
    with pytest.raises(Conflict, match="gets no real runs"):
        forking.run_fork(OPERATOR, new.id, 1)


def test_children_get_their_share_and_no_task_is_lost_to_the_drafts_schema(world):
    team = Team(world)
    team.plays("boss", calls(delegate()))
    draft(world), roll(99)
    team.run(), team.run(), team.run()
    assert 2 in {child.version for child in team.children()}
    draft(world, input_schema=schema(order="string")), roll(99)
    assert world.start().version == 1


@pytest.mark.parametrize("limit", ["failures", "declines", "wrong", "cost"])
def test_it_stops_by_itself_past_a_limit_and_says_so(world, limit):
    if limit == "wrong":
        undoable(world)
    draft(world, instructions=DRAFT * (300 if limit == "cost" else 1)), roll(50)
    live, drafted = key_for(1), key_for(2)
    for _ in range(3):
        run_on(world, live, says("Done."))
    for _ in range(3):
        rollouts.stop_those_past_limits()
        assert AgentDraft.objects.get().percent == 50
        step = {"failures": IMPOSSIBLE, "cost": says("Done.")}.get(limit, calls(PAY))
        run = run_on(world, drafted, step)
        if limit == "declines":
            world.decide(run, "decline")
        elif limit == "wrong":
            afterwards.effects_review(OPERATOR, ids(run=run.id), "wrong", "No.")
    rollouts.stop_those_past_limits(), rollouts.stop_those_past_limits()
    notice = Request.objects.get(state="pending")
    said = {"failures": "3 of 3 runs of the draft did not", "declines": "declined", "cost": "costs"}
    assert said.get(limit, "3 effects") in notice.facts["error"]
    assert {world.start().version for _ in range(10)} == {1}
    world.sweep()
    assert "Compare the two versions" in words(signed_in(OPERATOR).get(f"/inbox/{notice.id}"))
    assert "3 of 3 (44% to 100%)" in words(signed_in(OPERATOR).get("/agents/agent"))
    world.agent(groups=["finance"])
    assert not access.requests_for(OPERATOR).exists()


def test_a_draft_that_is_no_worse_than_the_live_version_goes_on(world):
    draft(world), roll(50)
    for keys in (key_for(1), key_for(2)):
        for _ in range(4):
            run_on(world, keys, IMPOSSIBLE)
    rollouts.stop_those_past_limits()
    counts = Api(OPERATOR).get("/agents/agent/rollout").json()
    assert (counts["percent"], counts["counts"]["2"]["success"]) == (50, [0, 4])


def test_intervals_agree_with_the_textbooks():
    wilson = intervals.share(81, 263)
    assert (wilson.low, wilson.high) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    for count, t in ((2, 12.706), (4, 3.182), (6, 2.571), (11, 2.228), (101, 1.984)):
        assert intervals.mean(100, count**0.5, count).high - 100 == pytest.approx(t, rel=0.01)


def test_a_draft_has_the_groups_of_the_live_version(world):
    with pytest.raises(InvalidDocument, match="those of the live version"):
        draft(world, groups=["finance"])
    world.agent(groups=["finance"])
    draft(world)
    world.agent(groups=None)
    with pytest.raises(Conflict, match="those of the live version"):
        world.start(draft=True, dry_run=True)


def test_a_run_that_ended_on_a_stopped_draft_is_resumed_only_on_the_live_version(world):
    undoable(world)
    draft(world)
    roll(50)
    run = run_on(world, key_for(2), IMPOSSIBLE, calls(PAY))
    drafts.draft_discard(ADMIN, "agent")
    with pytest.raises(Conflict, match="gets no real runs now"):
        steering.run_resume(OPERATOR, run.id, "Again.")
    assert world.work(steering.run_resume(OPERATOR, run.id, "Again.", upgrade=True)).version == 1


def stopped_because():
    rollouts.stop_those_past_limits()
    return AgentDraft.objects.get().stopped_because


def test_runs_that_stall_count_against_the_draft(world):
    draft(world, budget={"steps": 1})
    roll(50)
    keys = key_for(2)
    assert {run_on(world, keys, calls(READ)).state for _ in range(3)} == {"exhausted"}
    assert "3 of 3 runs of the draft did not succeed" in stopped_because()


def test_a_run_that_was_moved_counts_for_the_draft_with_the_effects_that_it_made_there(world):
    undoable(world)
    draft(world)
    roll(50)
    run = run_on(world, key_for(2), calls(pay(1)), IMPOSSIBLE, calls(pay(2)))
    run = world.work(steering.run_resume(OPERATOR, run.id, "Go on.", upgrade=True))
    afterwards.effects_review(OPERATOR, ids(), "wrong", "No.")
    live, own = rollouts.compare(AgentDraft.objects.get())
    assert (run.state, len(ids()), live.runs) == ("succeeded", 2, 0)
    assert (own.counts["success"], own.wrong_effects) == ((0, 1), 1)


def test_the_runs_below_count_for_the_draft_that_delegated(world):
    undoable(world)
    team = Team(world)
    team.plays("boss", calls(delegate()))
    team.plays("agent", *(calls(pay(cents)) for cents in (1, 2, 3)))
    draft(world, "boss", instructions="You are boss. Take care.")
    rolling_out.rollout_set(ADMIN, "boss", 99)
    runs = [team.run() for _ in range(4)]
    afterwards.effects_review(OPERATOR, ids(), "wrong", "No.")
    assert "of the draft as wrong" in stopped_because()
    assert rollouts.compare(AgentDraft.objects.get())[1].cost.value > 2 * runs[0].cost


def test_a_rollout_that_is_started_again_keeps_its_record(world):
    undoable(world)
    draft(world)
    roll(50, wrong_effects=1)
    run_on(world, key_for(2), calls(PAY))
    afterwards.effects_review(OPERATOR, ids(), "wrong", "No.")
    assert stopped_because()
    with pytest.raises(Conflict, match="already past a limit"):
        roll(50, wrong_effects=1)
    assert AgentDraft.objects.get().percent == 0
    roll(50, wrong_effects=2)
    assert rollouts.compare(AgentDraft.objects.get())[1].wrong_effects == 1


def test_an_outdated_draft_is_saved_again_only_by_someone_who_saw_what_it_would_drop(world):
    draft(world)
    world.agent(constraints=["Promise no date."])
    admin, path = signed_in(ADMIN), "/settings/agents/agent?draft"
    assert "Promise no date." in words(admin.get(path))
    assert Form(admin, path).post().status_code == 409
    assert Form(admin, path).set({"caught_up": "3"}).post().status_code == 200
    assert not drafts.why_it_cannot_go_live(catalog.current(), "agent")
