"""An agent's other models, which stand in while its own is away."""

import html
import re
from decimal import Decimal

import pytest

from console.demo.messages_wire import Turn, text, thinking, tool_use
from runs.config.problems import InvalidDocument
from runs.core.format import entries as e
from runs.limits import breakers
from runs.models import Tally
from tests.support.clients import signed_in
from tests.support.openai_api.habits import DeepSeek, Gemini, OpenAi
from tests.support.servers import Answer, Model, Refuses, Sends, calls, says
from tests.support.world import ADMIN, OPERATOR, PAY, READ, model_config, read

DOWN = Refuses(529, "overloaded_error")


@pytest.fixture
def spare(world):
    server = Model()
    world.use_api("messages")

    def stand_in(api="chat", habits=None, **changes):
        server.habits = habits or server.habits
        price = {"price": {"input": 100, "output": 100, "cache_read": 100, "cache_write": 100}}
        model = model_config(server, api) | price | changes
        agent = {"fallback": ["spare"], "budget": {"cost": 100}}
        world.configure(models={"spare": model}, agents={"agent": agent})
        return server

    yield stand_in
    server.stop()
    assert server.violations == []


def answered_by(world, run):
    called = {each.attempt: each.fallback for each in world.entries(run, e.ModelCalled)}
    return [called[each.attempt] for each in world.entries(run, e.ModelReplied)]


def pondering(item, call_id=None):
    call = tool_use(*read(item))
    return Turn([thinking("Hm."), text("Next."), call | {"id": call_id or call["id"]}])


@pytest.mark.parametrize(
    ("api", "habits", "changes"),
    [
        ("chat", Gemini(), {"id": "gemini-3-pro"}),
        ("chat", DeepSeek(), {"id": "deepseek-v4-pro"}),
        ("responses", OpenAi(), {}),
        ("messages", None, {"id": "claude-opus-5-6"}),
    ],
)
def test_a_run_changes_model_and_back_with_valid_requests_on_both_sides(
    world, spare, api, habits, changes
):
    world.agent(retry={"attempts": 1})
    other = spare(api, habits, **changes)
    world.model.plays(pondering(0), DOWN, pondering(2), DOWN, says("Done."))
    other.plays(*(pondering(n, "functions.read:0") for n in range(4)))
    run = world.run()
    assert (run.state, answered_by(world, run)) == ("succeeded", ["", "spare", "", "spare", ""])
    assert len(world.service.arrivals) == 4


def test_the_fallback_is_charged_at_its_own_prices_and_is_shown(world, spare):
    spare().plays(says("Done."))
    run = world.run(DOWN)
    (replied,) = world.entries(run, e.ModelReplied)
    assert len(world.model.requests) == 3
    assert run.cost == replied.charged.tokens * Decimal(100) / 10**6
    assert Tally.objects.get(name="house-model").cost == run.cost
    assert "fallback: spare" in signed_in(OPERATOR).get(f"/runs/{run.id}").text


def test_the_dashboard_counts_a_fallbacks_answers_and_links_to_their_runs(world, spare):
    spare().plays(says("Done."))
    usual, stood_in = world.run(says("Done.")), world.run(DOWN)
    browser = signed_in(ADMIN)
    ((link, words),) = re.findall(
        r'href="([^"]*fell_back[^"]*)">([^<]*)', browser.get("/dashboard").text
    )
    assert words == "As a fallback: 1 of its 1 answer"
    listed = browser.get(html.unescape(link)).text
    assert (str(stood_in.id) in listed, str(usual.id) in listed) == (True, False)


def test_an_open_breaker_is_passed_at_once_and_the_run_returns_when_it_closes(world, spare, clock):
    world.agent(retry={"attempts": 8})
    spare().plays(calls(READ), calls(PAY))
    run = world.run(DOWN)
    assert len(world.model.requests) == breakers.FAILURES_TO_OPEN
    world.model.script = lambda body: says("Done.")
    clock.advance(5)
    assert answered_by(world, world.approve_and_work(run)) == ["spare", "spare", ""]
    assert not breakers.is_open(f"model {world.model.url}")


def test_after_a_quiet_spell_one_failure_is_enough_to_fall_back_again(world, spare, clock):
    world.agent(retry={"attempts": 8})
    spare()
    world.run(DOWN)
    clock.advance(120)
    world.sweep()
    assert not breakers.is_open(f"model {world.model.url}")
    run = world.run()
    assert len(world.model.requests) == breakers.FAILURES_TO_OPEN + 1
    page = signed_in(OPERATOR).get(f"/runs/{run.id}").text
    assert "Agents with a fallback use that." in page and "<dd>house-model <span" in page


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (Turn([], "refusal"), "refusal"),
        (Refuses(400, "invalid_request_error"), "request_refused"),
        (Refuses(401, "authentication_error"), "bad_api_key"),
    ],
)
def test_a_refusal_is_no_reason_to_switch(world, spare, step, reason):
    other = spare()
    assert (world.standing(world.run(step)), other.requests) == (("failed", reason), [])


def test_a_run_fails_when_every_model_has_had_its_attempts(world, spare):
    (other := spare()).plays(DOWN)
    assert world.standing(world.run(DOWN)) == ("failed", "model_unavailable")
    assert (len(world.model.requests), len(other.requests)) == (3, 3)


def test_the_conversation_is_compacted_to_fit_the_fallbacks_window(world, spare):
    other = spare(context_window=8000)
    other.window = 8000
    other.plays_in_order([says("Done.")])
    world.service.answers("/read", Answer(body={"text": "word " * 3500}))
    steps = [calls(read(1)), calls(read(2))]
    world.model.script = lambda body: steps.pop(0) if steps else DOWN
    run = world.run()
    assert (run.state, len(other.summaries)) == ("succeeded", 1)


@pytest.mark.parametrize(("names", "words"), [(["nope"], "names no model"), (["model"], "before")])
def test_a_fallback_must_be_another_model(world, names, words):
    with pytest.raises(InvalidDocument, match=words):
        world.agent(fallback=names)


def wait_for_its_own_model(world, clock):
    """Start a run in an outage, see it wait, and return it once its own model has come back."""
    world.agent(retry={"attempts": 8})
    world.model.plays([*[DOWN] * breakers.FAILURES_TO_OPEN, says("Done.")])
    run = world.start()
    while world.until_parked(run) != ("waiting", "breaker"):
        assert run.state == "waiting", run.detail
        clock.advance(0.2)
        world.sweep()
    clock.advance(5)
    return world.work(run)


@pytest.mark.parametrize(
    "step",
    [
        Sends(401, {"error": {"message": "Incorrect API key."}}),
        Sends(400, {"error": {"message": "This model does not support tools."}}),
        Sends(400, {"error": {"message": "The request exceeds the available context size."}}),
        Turn([text("On and on")], "max_tokens"),
    ],
    ids=["key", "request", "window", "cut off"],
)
def test_a_broken_fallback_leaves_the_run_waiting_for_its_own_model(world, spare, clock, step):
    spare().plays(step)
    run = wait_for_its_own_model(world, clock)
    assert (run.state, answered_by(world, run)) == ("succeeded", [""])


def test_a_request_that_a_fallback_refused_goes_to_no_other_fallback(world, spare, clock):
    (other := spare()).plays([Sends(400, {"error": {"message": "Content Exists Risk"}})])
    second = {"second": world.config["models"]["spare"]}
    world.configure(models=second, agents={"agent": {"fallback": ["spare", "second"]}})
    assert (wait_for_its_own_model(world, clock).state, len(other.requests)) == ("succeeded", 1)


def test_a_probe_of_its_own_model_does_not_renew_a_fallbacks_attempts(world, spare, clock):
    def slow_and_useless(body):
        clock.advance(30)
        return Turn([]) if len(other.requests) < 6 else says("Done.")

    world.agent(retry={"attempts": 8})
    (other := spare()).script = slow_and_useless
    world.model.plays(DOWN)
    run = world.start()
    while world.until_parked(run) != ("waiting", "breaker") and run.state == "waiting":
        clock.advance(0.2)
        world.sweep()
    assert (world.standing(run), len(other.requests)) == (("waiting", "breaker"), 3)


def test_a_fallback_that_cannot_be_asked_does_not_hide_why_the_run_failed(world, spare):
    spare(context_window=1000)
    world.agent(instructions="Help. " * 600)
    run = world.run(DOWN)
    assert world.standing(run) == ("failed", "model_unavailable")
    assert "(529)" in run.detail and "window of its fallback, spare" in run.detail
