"""The real SDK reads what the scripted model sends, and the model refuses what real servers do."""

import base64
import io

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from PIL import Image
from pydantic import TypeAdapter

from console.demo.messages_wire import Turn, text, thinking, tool_use
from tests.support.habits import name_of
from tests.support.openai_api import habits as servers
from tests.support.servers import Edited, Model, Refuses, calls, says

FUNCTION = {"name": "read", "parameters": {"type": "object", "properties": {}}}
GO = {"role": "user", "content": "Go."}
CHAT = {"model": "m", "tools": [{"type": "function", "function": FUNCTION}]}
RESPONSES = {"model": "m", "tools": [FUNCTION | {"type": "function"}], "store": False}
RESPONSES["reasoning"] = {"summary": "auto"}


@pytest.fixture
def model():
    model = Model()
    both = [tool_use("read", {"item": item}) for item in "ab"]
    model.plays(Turn([thinking("Let me see."), text("Both now."), *both]), says("Done."))
    yield model
    model.stop()


@pytest.fixture
def sdk(model):
    with openai.OpenAI(base_url=model.url + "/v1", api_key="key", max_retries=0) as client:
        yield client


def picture():
    Image.new("RGB", (4, 4)).save(content := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def chat_round(sdk):
    reply = sdk.chat.completions.create(messages=[GO], **CHAT).to_dict()
    message = ChatCompletion.model_validate(reply).choices[0].message.to_dict()
    answer = {"role": "tool", "content": "Error: Gone."}
    return [GO, message, *(answer | {"tool_call_id": c["id"]} for c in message["tool_calls"])]


def responses_round(sdk):
    output = [item.to_dict() for item in sdk.responses.create(input=[GO], **RESPONSES).output]
    answer = {"type": "function_call_output", "output": "Here."}
    return [GO, *output, *(answer | {"call_id": item["call_id"]} for item in output[2:])]


@pytest.mark.parametrize("habits", servers.CHAT_SERVERS, ids=name_of)
def test_a_round_of_calls_on_each_chat_server_reads_as_messages(model, sdk, habits):
    model.habits = habits
    reply = sdk.chat.completions.create(messages=chat_round(sdk), **CHAT)
    assert reply.choices[0].message.content == "Done."
    assert reply.usage.total_tokens == sum(model.usage[1].values())
    assert [(r["is_error"], r["content"]) for r in model.results] == [(True, "Gone.")] * 2
    assert model.requests[1]["messages"][1]["content"][-1]["input"] == {"item": "b"}


def test_the_sdk_assembles_a_chat_stream_which_has_usage_only_when_asked(model, sdk):
    asking = {"stream_options": {"include_usage": True}}
    with sdk.chat.completions.stream(messages=[GO], **CHAT, **asking) as stream:
        reply = stream.get_final_completion()
    made = [call.function.arguments for call in reply.choices[0].message.tool_calls]
    assert made == ['{"item": "a"}', '{"item": "b"}']
    assert (
        0 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens
    )
    for chunk in sdk.chat.completions.create(messages=[GO], stream=True, **CHAT):
        assert ChatCompletionChunk.model_validate(chunk.to_dict()).usage is None


def test_the_sdk_assembles_a_response_whose_events_have_its_types(model, sdk):
    with sdk.responses.stream(input=[GO], **RESPONSES) as stream:
        reply = stream.get_final_response()
    assert (reply.output_text, reply.output[0].summary[0].text) == ("Both now.", "Let me see.")
    assert reply.usage.total_tokens == sum(model.usage[0].values())
    assert sdk.responses.create(input=responses_round(sdk), **RESPONSES).output_text == "Done."
    assert [result["content"] for result in model.results] == ["Here."] * 2
    declined = Turn([thinking("No."), tool_use("read", {})], "refusal", {"explanation": "Unsafe."})
    types = TypeAdapter(ResponseStreamEvent)
    for turn, last in [(declined, "completed"), (Turn([text("A")], "max_tokens"), "incomplete")]:
        model.plays(turn)
        tools = {"tools": [RESPONSES["tools"][0] | {"strict": False}]}
        events = sdk.responses.create(input="Go.", stream=True, **RESPONSES | tools)
        assert [types.validate_python(e.to_dict()) for e in events][-1].response.status == last


def changed(items, position, **fields):
    item = {key: value for key, value in (items[position] | fields).items() if value is not None}
    return [*items[:position], item, *items[position + 1 :]]


def first_call(items, **fields):
    return changed(items, 1, tool_calls=changed(items[1]["tool_calls"], 0, **fields))


@pytest.mark.parametrize(
    ("habits", "change", "said"),
    [
        (servers.OpenAi(), lambda m: m[:-1], "did not have response messages"),
        (servers.OpenAi(), lambda m: [GO, m[-1]], "must be a response to"),
        (servers.OpenAi(), lambda m: first_call(m, id="c" * 41), "string too long"),
        (servers.OpenAi(), lambda m: changed(m, 1, reasoning_content="Hm."), "Unknown parameter"),
        (
            servers.OpenAi(),
            lambda m: changed(
                m, 2, content=[{"type": "image_url", "image_url": {"url": picture()}}]
            ),
            "only allowed for messages with role 'user'",
        ),
        (
            servers.OpenAi(),
            lambda m: changed(m, 0, content="word " * 200_000),
            "prompt is too long",
        ),
        (servers.Gemini(), lambda m: first_call(m, extra_content=None), "missing a thought_sig"),
        (servers.DeepSeek(), lambda m: changed(m, 1, reasoning_content=""), "must be passed back"),
        (servers.OpenRouter(), lambda m: changed(m, 1, reasoning_details=None), "signature"),
        (servers.Vllm(), lambda m: first_call(m, function={"name": "a", "arguments": "{"}), "argu"),
    ],
)
def test_a_chat_server_refuses(model, sdk, habits, change, said):
    model.habits = habits
    with pytest.raises(openai.BadRequestError):
        sdk.chat.completions.create(messages=change(chat_round(sdk)), **CHAT)
    assert [said in violation for violation in model.violations] == [True]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda items: {"input": items[:-1]}, "No tool output found"),
        (lambda items: {"input": [GO, items[-1]]}, "No tool call found"),
        (lambda items: {"input": changed(items, 1, encrypted_content=None)}, "not persisted"),
        (lambda items: {"input": [*items[:2], GO]}, "required following item"),
        (lambda items: {"input": [GO, *items[2:]]}, "required 'reasoning' item"),
        (lambda items: {"input": items, "model": "another"}, "could not be verified"),
        (lambda items: {"input": items, "max_output_tokens": 15}, "below minimum"),
        (lambda items: {"input": items, "extra_body": {"max_tokens": 99}}, "Unknown parameter"),
    ],
)
def test_the_responses_server_refuses(model, sdk, change, said):
    with pytest.raises(openai.APIStatusError):
        sdk.responses.create(**RESPONSES | change(responses_round(sdk)))
    assert [said in violation for violation in model.violations] == [True]


def test_scripted_failures_reach_the_sdk_as_its_own_errors(model, sdk):
    broken = Edited(calls(("read", {})), lambda events: [*events[:3], {"type": "error"}])
    model.plays([Refuses(429), broken])
    with pytest.raises(openai.RateLimitError):
        sdk.responses.create(input="Go.", **RESPONSES)
    with pytest.raises(openai.APIError, match="server had an error"):
        list(sdk.chat.completions.create(messages=[GO], stream=True, **CHAT))
    assert [each.id for each in sdk.models.list()] == model.ids
    model.key = "another"
    with pytest.raises(openai.AuthenticationError):
        sdk.models.list()
