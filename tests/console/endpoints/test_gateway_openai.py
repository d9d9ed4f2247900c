"""The gateway's routes for Chat Completions and Responses, with OpenAI's SDK as the caller."""

import base64
import io
import json
import sys
from decimal import Decimal

import anthropic
import openai
import pytest

from console.demo.messages_wire import Turn, text, thinking, tool_use
from runs.actions import halting
from runs.config import catalog
from runs.core.format import entries as e
from runs.doors import model_calls
from runs.history import evidence
from runs.journal.verification import Verifier
from runs.limits import breakers
from runs.models import Output, Run
from tests.console.endpoints.conftest import next_request
from tests.support import samples
from tests.support.clients import Api, signed_in, token_of
from tests.support.openai_api.habits import CHAT_SERVERS, OpenAi
from tests.support.recipes import recipe
from tests.support.servers import Edited, Model, Refuses, Rewritten, calls, says
from tests.support.world import MODEL_KEY, OPERATOR, READ, SERVICE, as_superuser, model_config, pay

LOOK = {"name": "look", "parameters": {"type": "object", "properties": {}}}
IMAGE = "data:image/png;base64," + base64.b64encode(samples.image((900, 900))).decode()


def user(content):
    return {"role": "user", "content": content}


class Chat:
    api, path, limit = "chat", "/v1/chat/completions", "max_completion_tokens"
    tools = ({"type": "function", "function": LOOK},)

    def __init__(self, sdk):
        self.sdk = sdk

    def ask(self, said=None, **fields):
        said = said or [user("Hello.")]
        return self.sdk.chat.completions.create(model="any", messages=said, **fields)

    def streamed(self, said, **fields):
        with self.sdk.chat.completions.stream(model="any", messages=said, **fields) as stream:
            return stream.get_final_completion()

    def read(self, reply):
        """Returns its text, its call's arguments, and what a caller would send next."""
        message = reply.choices[0].message
        (call,) = message.tool_calls
        result = {"role": "tool", "tool_call_id": call.id, "content": "A kettle."}
        return message.content, call.function.arguments, [message.to_dict(), result]


class Responses(Chat):
    api, path, limit = "responses", "/v1/responses", "max_output_tokens"
    tools = ({"type": "function"} | LOOK,)

    def ask(self, said=None, **fields):
        return self.sdk.responses.create(model="any", input=said or "Hello.", **fields)

    def streamed(self, said, **fields):
        with self.sdk.responses.stream(model="any", input=said, **fields) as stream:
            return stream.get_final_response()

    def read(self, reply):
        call = reply.output[-1]
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "A kettle."}
        return reply.output_text, call.arguments, [*(i.to_dict() for i in reply.output), result]


@pytest.fixture
def sdk(caller):
    url = f"{caller.url}/gateway/agent/v1"
    with openai.OpenAI(base_url=url, api_key=token_of(SERVICE), max_retries=0, timeout=60) as sdk:
        yield sdk


@pytest.fixture(params=[Chat, Responses], ids=lambda each: each.api)
def gpt(request, world, sdk):
    world.use_api(request.param.api)
    return request.param(sdk)


@pytest.fixture
def chat(world, sdk):
    world.use_api("chat")
    return Chat(sdk)


def sent(world, at=-1):
    return json.loads(world.model.bodies[at])


def tokens_used(world):
    return sum(sum(each.values()) for each in world.model.usage)


def test_a_tool_round_is_relayed_charged_stored_and_shown(world, gpt, caller):
    written = '{"at": 1.123456789012345678}'
    world.model.plays(Turn([thinking("Hm."), text("Grüß dich."), tool_use("look", written)]))
    said = [{"role": "system", "content": "Be brief."}, user("Refund my kettle.")]
    for reply in (gpt.streamed(said, tools=gpt.tools), gpt.ask(said, tools=gpt.tools)):
        words, arguments, more = gpt.read(reply)
        assert (words, arguments, reply.model) == ("Grüß dich.", written, "house-model")
    gpt.ask([*said, *more], tools=gpt.tools)
    assert all(MODEL_KEY in str(each) and "lw_" not in str(each) for each in world.model.headers)

    run = Run.objects.get()
    assert (run.spent["steps"], run.spent["tokens"]) == (3, tokens_used(world)) and run.cost > 0
    assert Api(OPERATOR).get(f"/runs/{run.id}/steps/3/request").json() == sent(world)
    assert Output.objects.filter(text__contains="Refund my kettle.").count() == 1
    browser = signed_in(OPERATOR)
    timeline, step = (browser.get(f"/runs/{run.id}{page}").text for page in ("", "/steps/3"))
    assert "Grüß dich." in timeline and "look" in timeline
    assert all(each in step for each in ("Be brief.", "Grüß dich.", "1.123456789", "A kettle."))
    caller.call(*pay(5))
    assert "Refund my kettle." in browser.get(f"/inbox/{next_request().id}").text


def test_the_evidence_holds_every_part_of_a_request_and_a_change_to_one_shows(world, gpt):
    gpt.ask([user("Refund my kettle.")], tools=gpt.tools)
    gpt.ask()
    run = Run.objects.get()
    evidence.export(OPERATOR, run.id, (exported := io.BytesIO()).write)
    assert all(each in exported.getvalue() for each in (b"my kettle", b"Hello.", b"properties"))
    part = Output.objects.get(text__contains="my kettle")
    with as_superuser():
        Output.objects.filter(pk=part.pk).update(text=part.text.replace("kettle", "yacht"))
    problems = Verifier().problems(run.id)
    with as_superuser():
        part.save()
    assert "altered or removed" in str(problems)


def test_every_chat_servers_reply_reaches_the_sdk(world, chat):
    world.model.plays(calls(READ, saying="Looking."))
    for habits in CHAT_SERVERS:
        world.use_api("chat", habits)
        words, arguments, _ = chat.read(chat.ask(max_tokens=500))
        assert (words, json.loads(arguments)) == ("Looking.", READ[1]), habits
        assert world.model.requests[-1]["max_tokens"] == 500, habits
        deltas = [chunk.choices[0].delta for chunk in chat.ask(stream=True)]
        assert "".join(delta.content or "" for delta in deltas) == "Looking.", habits
    assert Run.objects.get().spent["tokens"] == tokens_used(world)


def test_usage_is_always_charged_and_is_streamed_only_to_a_caller_that_asked(world, chat, caller):
    assert all(chunk.choices for chunk in chat.ask(stream=True))
    *_, last = chat.ask(stream=True, stream_options={"include_usage": True})
    assert last.usage.completion_tokens == world.model.usage[1]["output_tokens"]
    body = {"messages": [user("Hello.")], "stream": True}
    assert caller.http.post(f"/gateway/agent{chat.path}", json=body).text.endswith("[DONE]\n\n")
    assert Run.objects.get().spent["tokens"] == tokens_used(world)


def test_every_call_has_a_limit_that_the_budget_covers_until_it_is_spent(world, gpt):
    gpt.ask()
    assert sent(world)[gpt.limit] == 16_000
    world.agent(budget={"cost": 0.05})
    world.model.plays(Turn([text("Long.")], "max_tokens"))
    patient = type(gpt)(gpt.sdk.with_options(default_headers={"Loopwarden-Run": "b"}))
    with pytest.raises(openai.PermissionDeniedError, match="budget") as refused:  # noqa: PT012
        for _ in range(20):
            patient.ask(**{gpt.limit: 100_000})
    assert (refused.value.code, refused.value.type) == ("exhausted", "permission_error")
    assert Decimal("0.03") < Run.objects.get(title="b").cost <= Decimal("0.05")


def test_a_halt_a_bad_token_and_a_huge_body_are_refused_in_openais_shape(world, gpt):
    with pytest.raises(openai.AuthenticationError) as refused:
        type(gpt)(gpt.sdk.with_options(api_key="sk-theirs")).ask()
    assert refused.value.code == "unauthorized"
    with pytest.raises(openai.APIStatusError) as refused:
        gpt.ask([user("x" * 33 * 2**20)])
    assert (refused.value.status_code, refused.value.code) == (413, "too_large")
    halting.halt_create(OPERATOR, halting.NewHalt(scope="agent", name="agent", reason="Wait."))
    with pytest.raises(openai.PermissionDeniedError, match="Wait") as refused:
        gpt.ask()
    assert (refused.value.code, world.model.requests) == ("halted", [])


def test_the_providers_errors_pass_unchanged_but_never_its_key(world, gpt):
    headers = {"x-request-id": "req_7", "x-should-retry": "false", "retry-after-ms": "20"}
    world.model.plays(
        [
            Refuses(429, message=f"Slow down, {MODEL_KEY}", headers=headers),
            Refuses(401, message="Incorrect API key provided: mode****e2a6"),
            Edited(says("Half a reply"), lambda events: [*events[:4], "hang up"]),
        ]
    )
    with pytest.raises(openai.RateLimitError, match="Slow down") as limited:
        type(gpt)(gpt.sdk.with_options(max_retries=3)).ask()
    error = limited.value
    assert (error.code, error.type, error.request_id) == (
        "rate_limit_exceeded",
        "requests",
        "req_7",
    )
    with pytest.raises(openai.PermissionDeniedError, match="Ask an admin") as denied:
        gpt.ask()
    assert "e2a6" not in error.response.text + denied.value.response.text
    assert Run.objects.get().cost == 0
    with pytest.raises(openai.APIError, match="broke"):
        list(gpt.ask(stream=True))
    assert Run.objects.get().cost > 0


def test_a_failure_inside_a_stream_is_the_providers_own_event(world, sdk):
    world.use_api("chat")
    world.model.plays(Rewritten(says("Never."), lambda chunks: [*chunks[:2], *OpenAi().failure]))
    with pytest.raises(openai.APIError, match="The server had an error") as failed:
        list(Chat(sdk).ask(stream=True))
    assert failed.value.type == "server_error"

    def failing(events):
        error = {"code": "server_error", "message": "Out of order."}
        response = events[0]["response"] | {"status": "failed", "error": error}
        return [events[0], {"type": "response.failed", "response": response, "sequence_number": 1}]

    world.use_api("responses")
    world.model.plays(Rewritten(says("Never."), failing))
    *_, last = Responses(sdk).ask(stream=True)
    assert (last.type, last.response.error.message) == ("response.failed", "Out of order.")
    with pytest.raises(openai.InternalServerError, match="Out of order"):
        Responses(sdk).ask()


def test_a_route_of_another_protocol_names_the_right_one(world, gpt, caller):
    other = (Responses if gpt.api == "chat" else Chat)(gpt.sdk)
    with pytest.raises(openai.BadRequestError, match=f"POST /gateway/agent{gpt.path}"):
        other.ask()
    with pytest.raises(anthropic.BadRequestError, match=f"POST /gateway/agent{gpt.path}"):
        caller.ask()
    with pytest.raises(anthropic.BadRequestError, match=gpt.path):
        caller.claude.messages.count_tokens(model="any", messages=[user("Hello.")])
    world.use_api("messages")
    with pytest.raises(openai.BadRequestError, match="POST /gateway/agent/v1/messages"):
        gpt.ask()
    assert (Run.objects.count(), world.model.requests) == (0, [])


def test_both_sdks_list_the_models(world, sdk, caller):
    world.configure(models={"gpt": model_config(world.model, "chat")})
    world.agent(fallback=["gpt"])
    for client in (sdk, caller.claude):
        assert [each.id for each in client.models.list()] == ["claude-sonnet-5-6", "house-model"]
    world.agent(doors=["mcp"])
    with pytest.raises(openai.PermissionDeniedError) as refused:
        sdk.models.list()
    assert (refused.value.code, Run.objects.count()) == ("door_closed", 0)


def test_a_fallback_in_the_same_protocol_answers_during_an_outage_at_its_own_price(world, chat):
    spare = Model()
    free = {"id": "spare-model", "price": {"input": 0, "output": 0}}
    claude = model_config(spare, "messages")
    world.configure(models={"claude": claude, "spare": model_config(spare, "chat") | free})
    world.agent(fallback=["claude", "spare"])

    def knock_out(name):
        service = model_calls.service_of(model_calls.endpoint_of(catalog.current(), name))
        for _ in range(breakers.FAILURES_TO_OPEN):
            breakers.failed(service, Run.objects.get().id, "Down.", Decimal(600), 60)

    try:
        assert chat.ask().model == "house-model"
        cost = Run.objects.get().cost
        knock_out("model")
        assert (chat.ask().model, Run.objects.get().cost) == ("spare-model", cost)
        knock_out("spare")
        with pytest.raises(openai.InternalServerError, match="breaker") as down:
            chat.ask()
    finally:
        spare.stop()
    assert (down.value.status_code, spare.violations) == (503, [])
    called = world.entries(Run.objects.get(), e.ModelCalled)
    assert [each.model for each in called] == ["house-model", "spare-model"]


def test_an_image_is_counted_where_that_is_possible_and_otherwise_takes_the_window(world, sdk):
    world.use_api("responses")
    Responses(sdk).ask([user([{"type": "input_image", "image_url": IMAGE}])])
    world.use_api("chat")
    Chat(sdk).ask([user([{"type": "image_url", "image_url": {"url": IMAGE}}])])
    counted, uncounted = world.entries(run := Run.objects.get(), e.ModelCalled)
    assert counted.reserved.tokens < 20_000 and uncounted.reserved.tokens > 1_000_000
    for step in (1, 2):
        assert IMAGE[:300] not in signed_in(OPERATOR).get(f"/runs/{run.id}/steps/{step}").text


def test_a_call_of_a_tool_that_is_no_function_is_recorded(world, sdk):
    call = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c", "name": "sql", "input": "1"}

    def with_the_call(events):
        events[-1]["response"]["output"].append(call)
        return events

    world.use_api("responses")
    world.model.plays(Rewritten(says("Asking."), with_the_call))
    assert Responses(sdk).ask().output[-1].to_dict() == call
    (replied,) = world.entries(Run.objects.get(), e.ModelReplied)
    assert (replied.content[-1]["name"], replied.content[-1]["input"]) == ("sql", {"input": "1"})


def test_the_models_extra_body_wins_and_a_dear_field_is_refused_by_name(world, gpt):
    world.configure(models={"model": {"extra_body": {"temperature": 0}}})
    gpt.ask(temperature=1, service_tier="flex", store=False)
    assert (sent(world)["temperature"], sent(world)["service_tier"]) == (0, "flex")
    with pytest.raises(openai.BadRequestError, match=r"service_tier.*cannot bound or price"):
        gpt.ask(service_tier="priority")
    assert len(world.model.requests) == 1


@pytest.mark.parametrize(("heading", "api"), [("OpenAI's", "chat"), ("Anthropic's", "messages")])
def test_the_manuals_recipe_runs_as_printed(world, web, spawn, heading, api):
    world.use_api(api)
    world.configure(agents={"support": world.config["agents"]["agent"]})
    world.model.plays(says("It is on its way."))
    code = recipe("guides/gateway.md", "python", f"With {heading}")
    program = spawn(
        sys.executable, "-c", code, LOOPWARDEN_URL=web.url, LOOPWARDEN_TOKEN=token_of(SERVICE)
    )
    assert program.wait() == 0 and "It is on its way." in program.output
    assert Run.objects.get().title == "ticket-1042"
