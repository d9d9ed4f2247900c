import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import anthropic
import psutil
import pytest
from django.db import connection

from console.demo.messages_wire import Turn, text, thinking, tool_use
from runs import journal
from runs.actions import halting, steering
from runs.core.decide import moves
from runs.core.format import entries as e
from runs.models import Output, Run
from tests.console.endpoints.conftest import Caller, next_request
from tests.support import samples
from tests.support.clients import Api, signed_in, token_of
from tests.support.processes import MANAGE, free_port, is_listening
from tests.support.servers import Edited, Gate, Refuses, paused, says
from tests.support.waiting import until
from tests.support.world import MODEL_KEY, OPERATOR, SERVICE, pay


def test_both_headers_and_both_ways_of_reading_get_the_agents_model_and_are_charged(world, caller):
    world.model.plays(Turn([thinking("Hm."), text("Grüß dich."), tool_use("look", {"at": [1]})]))
    whole = caller.ask()
    other = anthropic.Anthropic(base_url=caller.claude.base_url, auth_token=token_of(SERVICE))
    with other, other.messages.stream(**caller.request()) as stream:
        streamed = stream.get_final_message()
    for reply in (whole, streamed):
        thought, said, call = reply.content
        assert (thought.thinking, said.text, call.input) == ("Hm.", "Grüß dich.", {"at": [1]})
        assert (reply.model, reply.stop_reason) == ("claude-sonnet-5-6", "tool_use")
        assert thought.signature
    assert all(MODEL_KEY in str(headers) for headers in world.model.headers)
    assert "lw_" not in str([dict(headers) for headers in world.model.headers])

    run = Run.objects.get()
    tokens = sum(each["input_tokens"] + each["output_tokens"] for each in world.model.usage)
    assert (run.spent["steps"], run.spent["tokens"]) == (2, tokens) and run.cost > 0
    assert Api(OPERATOR).get(f"/runs/{run.id}/steps/2/request").json() == world.model.requests[1]
    assert Output.objects.filter(text__contains="Hello.").count() == 1


def test_counting_tokens_opens_no_run(world, caller):
    counted = caller.claude.messages.count_tokens(
        model="any", messages=caller.request()["messages"]
    )
    assert counted.input_tokens > 0 and world.model.counted[0]["model"] == "claude-sonnet-5-6"
    assert Run.objects.count() == 0


def test_an_exhausted_run_refuses_without_retries_until_it_is_given_more(world, caller):
    world.agent(budget={"steps": 1})
    caller.ask()
    for _ in range(2):
        with pytest.raises(anthropic.PermissionDeniedError, match="1 step is used up") as refused:
            caller.claude.with_options(max_retries=3).messages.create(**caller.request())
        assert refused.value.body["error"]["type"] == "permission_error"
    world.decide(next_request("budget"), "approve", add={"steps": 1})
    assert caller.ask().content[0].text == "All done." and len(world.model.requests) == 2


def test_callers_at_once_never_pass_a_cost_budget(world, caller):
    world.agent(budget={"cost": 0.1})
    world.model.plays(Turn([text("Long.")], "max_tokens"))
    for _ in range(4):
        outcomes = world.together(*[caller.ask] * 8)
        assert {getattr(each, "status_code", 200) for each in outcomes} <= {200, 403, 429}
    assert Decimal("0.05") < Run.objects.get().cost <= Decimal("0.1")
    assert world.work(Run.objects.get()).state == "exhausted"


def test_a_pool_bounds_the_spend_of_a_caller_that_opens_run_after_run(world, caller):
    world.pool(cost=0.05)
    world.model.plays(Turn([text("Long.")], "max_tokens"))
    with pytest.raises(anthropic.PermissionDeniedError, match="pool"):  # noqa: PT012
        for n in range(20):
            caller.ask(extra_headers={"Loopwarden-Run": str(n)})
    assert 0 < sum(Run.objects.values_list("cost", flat=True)) <= Decimal("0.05")


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools.web_search"),
        ({"speed": "fast"}, "speed"),
        ({"inference_geo": "us"}, "inference_geo"),
        ({"fallbacks": "default"}, "fallbacks"),
        ({"max_tokens": None}, "max_tokens"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "context_management"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"messages": "Hello."}, "messages"),
        ({"stream": "no"}, "stream"),
    ],
)
def test_what_cannot_be_priced_is_refused_by_name(world, caller, fields, named):
    with pytest.raises(anthropic.BadRequestError, match=named):
        caller.ask(extra_body=fields)
    assert world.model.requests == []


def test_fields_that_cannot_raise_the_price_pass_unchanged(world, caller):
    fields = {"service_tier": "standard_only", "inference_geo": "global", "speed": "standard"}
    fields["safeguards"] = [{"type": "dangerous_tool_use", "classifier_context": {"v": 1}}]
    fields["diagnostics"] = {"previous_message_id": "msg_1"}
    caller.ask(extra_body=fields)
    assert world.model.requests[0].items() >= fields.items()


def test_an_image_is_counted_before_it_is_reserved(world, caller):
    data = base64.b64encode(samples.image((900, 900))).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    reply = caller.ask(messages=[{"role": "user", "content": [image]}])
    (called,) = world.entries(Run.objects.get(), e.ModelCalled)
    assert reply.usage.input_tokens < called.reserved.tokens - 2000 < 10_000


def test_the_providers_errors_pass_in_its_shape_but_never_its_key(world, caller):
    world.model.plays(
        [
            Refuses(429, "rate_limit_error", f"Slow down, {MODEL_KEY}", {"retry-after": "7"}),
            Refuses(401, "authentication_error", f"Bad key {MODEL_KEY}"),
            Edited(says("Half a reply"), lambda events: [*events[:4], "hang up"]),
        ]
    )
    with pytest.raises(anthropic.RateLimitError, match="Slow down") as limited:
        caller.ask()
    assert limited.value.response.headers["retry-after"] == "7"
    with pytest.raises(anthropic.PermissionDeniedError, match="Ask an admin") as denied:
        caller.ask()
    assert MODEL_KEY not in limited.value.response.text + denied.value.response.text
    assert Run.objects.get().cost == 0
    with pytest.raises(anthropic.APIError):
        list(caller.ask(stream=True))
    assert Run.objects.get().cost > 0
    assert [each.step for each in world.entries(Run.objects.get(), e.ModelCalled)] == [1, 2, 3]


def test_the_providers_error_keeps_its_code_its_id_and_its_advice_not_to_retry(world, caller):
    headers = {"request-id": "req_7", "x-should-retry": "false", "anthropic-organization-id": "o"}
    code = {"error_code": "enforced_spend_limit_reached"}
    world.model.plays(Refuses(429, "rate_limit_error", "Spend limit reached.", headers, code))
    with pytest.raises(anthropic.RateLimitError) as limited:
        caller.claude.with_options(max_retries=3).messages.create(**caller.request())
    error = {"type": "rate_limit_error", "message": "Spend limit reached.", "details": code}
    assert limited.value.body == {"type": "error", "error": error}
    assert (limited.value.error_code, limited.value.request_id) == (code["error_code"], "req_7")
    assert len(world.model.requests) == 1
    assert "anthropic-organization-id" not in limited.value.response.headers


def test_the_card_shows_what_the_outside_agent_was_asked(caller):
    caller.ask(messages=[{"role": "user", "content": "Refund my kettle."}])
    caller.call(*pay(5))
    assert "Refund my kettle." in signed_in(OPERATOR).get(f"/inbox/{next_request().id}").text


def test_a_web_process_that_is_stopped_settles_its_calls(world, spawn):
    world.model.plays(paused(says("One two three four."), gate := Gate()))
    web = spawn(*MANAGE, "web", "--port", port := free_port())
    until(lambda: is_listening(port))
    with closing(Caller(f"http://127.0.0.1:{port}")) as caller, caller.ask(stream=True):
        web.popen.terminate()
        web.wait()
    gate.open()
    state = journal.state_of(Run.objects.get())
    assert (state.reserved.cost, state.account.spent.cost > 0) == (0, True)


def test_a_halt_stops_the_gateway(world, caller):
    halting.halt_create(OPERATOR, halting.NewHalt(scope="agent", name="agent", reason="Wait."))
    with pytest.raises(anthropic.PermissionDeniedError, match="Wait"):
        caller.ask()


def test_a_caller_that_disconnects_is_charged_for_the_whole_reply(world, caller):
    world.model.plays(paused(says("One two three four."), gate := Gate()))
    with caller.ask(stream=True) as stream:
        next(stream)
    run = Run.objects.get()
    assert journal.state_of(run).reserved.cost > 0
    gate.open()
    (replied,) = until(lambda: world.entries(run, e.ModelReplied))
    assert replied.usage.output == world.model.usage[0]["output_tokens"]
    assert world.fresh(run).cost == replied.charged.cost > 0


def test_a_call_that_nobody_settles_is_estimated_and_a_late_report_corrects_it(
    world, caller, monkeypatch
):
    world.model.plays(paused(says("One two three four."), gate := Gate()))
    with caller.ask(stream=True) as stream:
        next(stream)
        run = Run.objects.get()
        until(lambda: world.fresh(run).state == "waiting")
        monkeypatch.setattr(moves, "RELAY_GRACE_MS", -(10**9))
        # So that a worker looks at it now.
        steering.run_pause(OPERATOR, run.id)
        steering.run_resume(OPERATOR, run.id)
        (abandoned,) = until(lambda: world.entries(run, e.ModelAbandoned))
        gate.open()
        list(stream)
    assert 0 < world.fresh(run).cost < abandoned.charged.cost


def test_callers_that_wait_hold_no_thread_and_no_connection(world, caller, web):
    world.agent(hold_seconds=60)
    world.model.plays(paused(says("One two three four."), gate := Gate()))
    threads = psutil.Process(web.pid).num_threads()
    with ThreadPoolExecutor(80) as callers:
        asking = [
            callers.submit(caller.ask, extra_headers={"Loopwarden-Run": str(n)}) for n in range(40)
        ]
        paying = [callers.submit(caller.call, *pay(n)) for n in range(40)]
        until(lambda: len(world.model.requests) == 40)
        run = until(Run.objects.filter(title="Calls by sam").first)
        until(lambda: len(world.pending(run)) == 40)
        assert psutil.Process(web.pid).num_threads() < threads + 20
        with connection.cursor() as cursor:
            busy = "SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in%%'"
            until(lambda: cursor.execute(busy).fetchone() == (0,))
        assert caller.http.get("/api/v1/runs").status_code == 200
        gate.open()
        for request in world.pending(run):
            world.decide(request, "decline")
        assert {each.result()[0] for each in paying} == {"declined"}
        assert {each.result().stop_reason for each in asking} == {"end_turn"}
