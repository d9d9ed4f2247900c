"""Runs on Chat Completions and Responses, against each kind of server."""

import json
import threading
from dataclasses import replace
from decimal import Decimal

import pytest

from console.demo import messages_files
from console.demo.messages_wire import Turn, text, thinking, tool_use
from runs.actions import forking
from runs.config import catalog
from runs.core.format import entries as e
from runs.core.values import jsontext
from runs.doors import model_calls
from runs.history import replay
from runs.journal import files
from tests.support import samples
from tests.support.openai_api.habits import CHAT_SERVERS, Gemini, NoUsage, OpenAi, OpenRouter
from tests.support.servers import Answer, Refuses, Rewritten, Sends, calls, says
from tests.support.world import OPERATOR, PAY, READ, read

EVERY_SERVER = pytest.mark.parametrize(
    ("api", "habits"), [*(("chat", type(each)) for each in CHAT_SERVERS), ("responses", OpenAi)]
)
BOTH = pytest.mark.parametrize("api", ["chat", "responses"])
IDS = {"Gemini": "gemini-3-pro", "DeepSeek": "deepseek-v4-pro"}


def use(world, api, habits=OpenAi, **changes):
    world.use_api(api, habits(), **{"id": IDS.get(habits.__name__, "house-model")} | changes)


def pondering(*proposed):
    return Turn([thinking("Let me see."), text("Looking."), *(tool_use(*p) for p in proposed)])


def having_written(tokens, turn):
    def edit(events):
        for event in (each for each in events if isinstance(each, dict)):
            if usage := event.get("response", event).get("usage"):
                usage["output_tokens" if "response" in event else "completion_tokens"] = tokens
                usage.pop("total_tokens")
        return events

    return Rewritten(turn, edit)


@EVERY_SERVER
def test_reasoning_and_parallel_calls_go_back_and_each_token_is_charged_once(world, api, habits):
    use(world, api, habits)
    run = world.run(pondering(read(1), read(2)), pondering(read(3)), says("All found."))
    assert (run.state, run.output) == ("succeeded", "All found.")
    assert sorted(each.path for each in world.service.arrivals) == [f"/read/{n}" for n in (1, 2, 3)]
    reported = [
        sum(v for k, v in each.items() if k.endswith("tokens")) for each in world.model.usage
    ]
    assert run.spent["tokens"] == sum(reported)
    sent = [replay.request_of(run.id, replay.attempts_at(run.id, n)[-1]) for n in (1, 2, 3)]
    assert sent == [json.loads(body) for body in world.model.bodies]


@BOTH
def test_cached_tokens_are_charged_at_their_own_price(world, api):
    use(world, api)
    last = world.entries(world.run(calls(READ), calls(read(2))), e.ModelReplied)[-1]
    used = last.usage
    cost = used.input * 2 + used.cache_write * Decimal("2.5") + used.cache_read / Decimal(10)
    assert used.cache_read > 0 and last.charged.cost == (cost + used.output * 10) / 10**6


@BOTH
def test_a_server_that_reports_no_usage_is_charged_the_bound(world, api):
    use(world, api, NoUsage)
    (called, replied) = world.entries(world.run(says("Hi.")), e.ModelCalled, e.ModelReplied)
    assert (replied.usage, replied.charged.cost) == (None, called.reserved.cost)


@BOTH
def test_arguments_go_back_as_they_were_written(world, api):
    use(world, api)
    written = '{ "item" : "a", "rate": 1.123456789012345678 }'
    world.run(calls(("read", written)))
    assert json.dumps(written) in world.model.bodies[-1]


@BOTH
def test_a_call_that_was_cut_off_is_never_proposed(world, api):
    use(world, api)
    cut = Turn([tool_use("pay", '{"cents": 1')], "max_tokens")
    run = world.run([cut, says("Given up.")])
    assert world.entries(run, e.ModelFailed)[0].cause == "max_tokens"
    assert [each.tool for each in world.entries(run, e.CallProposed)] == ["finish"]


@BOTH
@pytest.mark.parametrize("details", [None, {"explanation": "I will not."}])
def test_a_refusal_ends_the_run(world, api, details):
    use(world, api)
    run = world.run(Turn([tool_use(*PAY)], "refusal", details))
    assert (world.standing(run), world.entries(run, e.CallProposed)) == (("failed", "refusal"), [])


@BOTH
def test_a_stream_without_its_ending_is_tried_again(world, api):
    use(world, api)
    run = world.run([Rewritten(calls(PAY), lambda events: events[:3]), says("Done.")])
    assert (run.state, world.entries(run, e.ModelFailed)[0].cause) == (
        "succeeded",
        "model_unavailable",
    )


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (*OpenAi().out_of_money, "provider_billing"),
        (
            400,
            Gemini().error(400, "API key not valid. Please pass a valid API key."),
            "bad_api_key",
        ),
        (400, OpenAi().error(400, "The response was filtered.", code="content_filter"), "refusal"),
        (404, OpenAi().error(404, "The model does not exist."), "unknown_model"),
    ],
)
def test_an_error_is_named(world, status, body, reason):
    use(world, "chat")
    assert world.standing(world.run(Sends(status, body))) == ("failed", reason)


def test_a_refused_name_for_the_limit_says_which_to_use(world):
    use(world, "chat", max_tokens_field="max_tokens")
    assert "`max_tokens_field: max_completion_tokens`" in world.run(says("Hi.")).detail
    world.model.violations.clear()


def test_a_failure_in_mid_stream_is_charged_only_what_may_have_been_written(world):
    use(world, "chat", OpenRouter)
    failing = Rewritten(says("One two three."), lambda sent: [*sent[:-3], *OpenRouter().failure])
    run = world.run([failing, Refuses(429), says("Done.")])
    called, failed = world.entries(run, e.ModelCalled, e.ModelFailed)[:2]
    assert run.state == "succeeded" and 0 < failed.charged.cost < called.reserved.cost / 5


@BOTH
def test_files_are_shown_in_the_task_and_after_a_result(world, api):
    use(world, api)
    world.service.answers("/read", Answer(body=samples.image()))
    world.run(calls(READ), files=[files.file_upload(OPERATOR, "a.pdf", samples.pdf()).id])
    shown = messages_files.in_content(world.model.requests[-1]["messages"])
    assert [each["source"]["media_type"] for each in shown] == ["application/pdf", "image/png"]


@BOTH
def test_an_array_without_items_reaches_a_server_that_refuses_one(world, api):
    use(world, api)
    schema = {"type": "object", "properties": {"ids": {"type": "array"}}}
    world.config["tools"]["ledger"]["input_schema"] = schema
    world.agent(tools=["ledger"])
    assert world.run(calls(("ledger", {"ids": []}))).state == "succeeded"


@pytest.mark.parametrize(("api", "habits"), [("chat", Gemini), ("responses", OpenAi)])
def test_a_fork_leaves_the_reasoning_behind(world, api, habits):
    use(world, api, habits)
    run = world.run(pondering(READ), pondering(read(2)))
    assert world.work(forking.run_fork(OPERATOR, run.id, 2)).state == "succeeded"


@BOTH
def test_a_call_that_its_server_closed_at_the_limit_is_never_proposed(world, api):
    """vLLM completes the JSON of a call that ran out of tokens, and says `tool_calls`."""

    use(world, api, max_output_tokens=500)
    run = world.run([having_written(500, calls(PAY)), says("Given up.")])
    assert [each.tool for each in world.entries(run, e.CallProposed)] == ["finish"]


@BOTH
@pytest.mark.parametrize(("tokens", "summaries"), [(731, 1), (4096, 0)])
def test_a_reply_that_a_full_window_cut_short_leads_to_a_compaction(world, api, tokens, summaries):
    use(world, api)
    cut = having_written(tokens, Turn([text("On and")], "max_tokens"))
    world.model.plays_in_order([calls(READ), cut, says("Done.")])
    assert (world.run().state, len(world.model.summaries)) == ("succeeded", summaries)


def test_a_request_that_is_larger_than_the_rate_limit_is_shortened_and_not_waited_for(world):
    words = (
        "Request too large for gpt-4o in organization org-a on tokens per min (TPM): Limit 30000, "
        "Requested 31538. The input or output tokens must be reduced in order to run successfully."
    )
    use(world, "chat")
    too_large = Sends(429, OpenAi().error(429, words, code="rate_limit_exceeded"))
    world.model.plays_in_order([calls(READ), too_large, says("Done.")])
    assert (world.run().state, len(world.model.summaries)) == ("succeeded", 1)


def test_a_file_reserves_the_published_window_though_a_smaller_one_is_configured(world):
    use(world, "chat", id="gpt-4o", price=None, context_window=20_000)
    run = world.run(says("Hi."), files=[files.file_upload(OPERATOR, "a.pdf", samples.pdf()).id])
    assert world.entries(run, e.ModelCalled)[0].reserved.tokens >= 128_000


def test_a_released_journal_is_replayed_with_the_ids_that_were_sent(world):
    world.use_api("messages")
    run = world.run(Turn([tool_use(*READ) | {"id": "functions.read:0"}]), says("Done."))
    record = replay.attempts_at(run.id, 2)[-1]
    released = replace(record.entry, request_format=1)
    body = model_calls.request_body(
        catalog.model_version(released.model_version),
        replay.conversation(run.id, record.seq),
        released,
    )
    assert body["messages"][1]["content"][0]["id"] == "functions.read:0"


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_a_prompt_with_files_is_not_written_out_on_the_event_loop(world, api, monkeypatch):
    threads, dumps = [], jsontext.dumps

    def noting(value, **options):
        text = dumps(value, **options)
        threads.extend([threading.current_thread().name] * ("base64" in text))
        return text

    world.use_api(api)
    task = {"files": [files.file_upload(OPERATOR, "a.pdf", samples.pdf()).id]}
    monkeypatch.setattr(jsontext, "dumps", noting)
    assert world.run(says("Hi."), **task).state == "succeeded"
    assert threads and "event-loop" not in threads


@pytest.mark.parametrize("name", ["gpt-4.1", "gpt-5-chat-latest"])
def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning(world, name):
    use(world, "responses", id=name)
    world.run(says("Hi."))
    assert "include" not in json.loads(world.model.bodies[0])
