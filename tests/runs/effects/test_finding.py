"""Listing effects, reviewing them, and drawing a sample for review."""

import uuid
from decimal import Decimal

import pytest

from approvals.errors import Conflict, Forbidden, Invalid, NotFound
from console.pages.common.reviews import Reviews
from runs.actions import afterwards, steering
from runs.core.format import entries as e
from runs.effects import listing, sampling
from runs.models import Activity
from tests.support.clients import Api, refusal, signed_in
from tests.support.effects import effects, ids, pays, undoable
from tests.support.pages import HTMX, words
from tests.support.servers import calls
from tests.support.teams import Team, delegate
from tests.support.world import ADMIN, FINANCE, MANAGER, OPERATOR, PAY, pay, schema
from tests.support.writes import LOST, paid


def cents(**chosen):
    return [each.summary.split()[1] for each in effects(**chosen)]


def test_the_route_says_what_was_done_on_whose_authority_and_under_which_version(world):
    run = world.run(calls(PAY))
    world.agent(instructions="Newer.")
    steering.run_upgrade(OPERATOR, run.id)
    world.decide(run, "approve", arguments={"cents": 7})
    world.work(run)
    undoable(world)
    pays(world, 20)
    api = Api(MANAGER)
    allowed, approved = api.get("/effects").json()["items"]
    assert (approved["arguments"], approved["version"]) == ({"cents": 7}, 2)
    assert approved["authorized_by"] == {"people": ["oli"], "rules": []}
    assert (allowed["result"], allowed["authorized_by"]["rules"]) == ({"id": "p20"}, ["small"])
    assert [allowed[key] for key in ("outcome", "review", "undone_by")] == ["done", None, None]
    for query, found in (
        ("rule=small", [allowed]),
        (f"run={run.id}", [approved]),
        ("version=1", []),
    ):
        assert api.get(f"/effects?{query}").json()["items"] == found
    assert api.get("/effects?argument=cents<10&since=2020-01-01T00:00Z").json()["items"] == [
        approved
    ]
    assert refusal(api.get("/effects?colour=red"))[0] == 422
    assert [each["version"] for each in api.get("/runs?version=2").json()["items"]] == [2, 2]


def test_a_rule_finds_what_it_asked_about_and_a_run_finds_its_tree(world):
    world.rule("large", "ask")
    team = Team(world)
    team.plays("boss", calls(delegate()))
    team.plays("agent", calls(PAY))
    root = team.run()
    world.approve_and_work(team.children()[0])
    assert cents(rule="large") == cents(run=root.id) == ["10"] and not cents(rule="other")


def test_arguments_are_compared_and_added_up_exactly(world):
    fields = schema(cents="number", order="integer", currency="string", note="string")
    world.tool("pay", input_schema=fields)
    world.rule("small", "allow")
    given = [(0.1, "EUR", "Late 50%"), (0.2, "EUR", "007"), (9.0, "USD", "7")]
    rows = [{"cents": c, "order": 5, "currency": unit, "note": note} for c, unit, note in given]
    world.run(calls(*(("pay", row) for row in rows)))
    tests = {"cents > 0.1": 2, "cents=9": 1, "note = 7": 1, "note ~ LATE 50%": 1, "note > 1": 2}
    for test, count in (tests | {"note != '007'": 2, "absent > 1": 0, "args.order = 5": 3}).items():
        assert len(effects(arguments=(test,))) == count, test
    for test in ("cents", "cents > 1,000"):
        with pytest.raises(Invalid, match="Write it"):
            effects(arguments=(test,))
    (total,) = listing.totals(listing.effects_for(ADMIN))
    assert total.sums == [("cents", "EUR", *[Decimal("0.3")] * 2), ("cents", "USD", 9, 9)]


def test_a_review_is_in_the_journal_the_audit_and_the_dashboard_and_the_last_one_counts(world):
    undoable(world)
    run = pays(world, 1, 2, 3, 4)
    with pytest.raises(Invalid, match="reason"):
        afterwards.effects_review(OPERATOR, ids(), "wrong")
    afterwards.effects_review(OPERATOR, ids(), "wrong", "Too late.")
    body = {"effects": [str(ids()[0])], "verdict": "right"}
    assert Api(OPERATOR).post("/effects/review", body).json()["items"][0]["review"] == "right"
    assert (cents(standing="right"), cents(standing="not_undone")) == (["1"], ["2", "3", "4"])
    assert (
        len(world.entries(run, e.EffectReviewed))
        == Activity.objects.filter(kind="review").count()
        == 5
    )
    assert world.standing(run) == ("succeeded", "unverified")
    assert "75% wrong: 3 of the 4" in words(signed_in(MANAGER).get("/dashboard"))


def test_nothing_is_marked_if_one_effect_is_hidden_or_unknown_or_has_come_since(world):
    paid(world)
    paid(world, LOST)
    with pytest.raises(Conflict, match="not known"):
        afterwards.effects_review(OPERATOR, ids(), "right")
    as_shown = {"all": 1, "action": "right"}
    assert signed_in(OPERATOR).post("/effects/review", as_shown, headers=HTMX).status_code == 409
    world.agent(groups=["finance"])
    with pytest.raises(NotFound):
        afterwards.effects_review(OPERATOR, ids()[:1], "right")
    assert not effects(OPERATOR) and len(effects(FINANCE[0])) == 2 and not effects(standing="right")


def test_a_manager_has_a_share_of_what_rules_allow_put_up_for_review(world):
    paid(world)
    world.rule("small", "allow")
    pays(world, 1)
    with pytest.raises(Forbidden):
        sampling.sampling_set(OPERATOR, "agent", 100)
    sampling.sampling_set(MANAGER, "agent", 100)
    pays(world, 2, 3)
    world.rule("large", "ask", when="args.cents > 5")
    world.approve_and_work(world.run(calls(pay(6))))
    sampling.sampling_set(MANAGER, "agent", 0)
    pays(world, 4)
    assert cents(standing="to_review") == ["2", "3"]
    afterwards.effects_review(OPERATOR, ids(standing="to_review")[:1], "wrong", "No.")
    assert cents(standing="to_review") == ["3"]
    said = words(signed_in(MANAGER).get("/agents/agent"))
    assert "1 of 1 , with 1 not yet reviewed. So likely 9% to 100%" in said


def test_the_sample_is_near_its_share(world):
    sampling.sampling_set(MANAGER, "agent", 10)
    world.rule("small", "allow")
    pays(world, 1)
    like = Activity.objects.values().get(kind="effect")
    seeded = (uuid.uuid5(uuid.NAMESPACE_OID, str(n)) for n in range(2000))
    Activity.objects.bulk_create(Activity(**like | {"id": each}) for each in seeded)
    assert 160 < len(effects(standing="sampled")) < 240


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("cents > 5 and cents < 30", "1 × pay"),
        ("cents > 5,000", "needs a number"),
        ("cents => 5", "compares nothing"),
        ("2040", "compares nothing"),
        ("Cents > 5", "the nearest is"),
        ("cents > 500", "No effect matches"),
    ],
)
def test_a_slip_in_a_filter_is_named_on_the_page_and_is_no_all_clear(world, typed, said):
    undoable(world)
    pays(world, 1, 10)
    page = signed_in(OPERATOR).get("/effects", {"where": typed})
    assert said in words(page) and 'name="where"' in page.text


def test_the_estimate_leaves_room_for_the_sampled_effects_that_nobody_has_reviewed():
    estimate = Reviews("", reviewed=3, wrong=3, drawn=3, drawn_wrong=3, to_review=27).estimate
    assert (round(estimate.low, 2), round(estimate.high, 2)) == (0.03, 1)
