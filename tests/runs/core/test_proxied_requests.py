"""What the model proxy lets through, held against the request types of OpenAI's SDK."""

import json
import re
from typing import get_type_hints

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase

from runs.core.model import proxied_requests
from runs.core.model.proxied_chat import ChatRequest
from runs.core.model.proxied_messages import MessagesRequest
from runs.core.model.proxied_requests import Abilities, Unbounded
from runs.core.model.proxied_responses import ResponsesRequest
from runs.core.values import jsontext

WINDOW = 400_000
SEARCH = {"type": "web_search"}
FUNCTION = {"type": "function", "name": "look"}


def chat(**fields):
    return ChatRequest, {"messages": [{"role": "user", "content": "Hello."}]} | fields


def responses(*items, **fields):
    return ResponsesRequest, {"input": [*items] or "Hello."} | fields


def user(**part):
    return {"role": "user", "content": [part]}


def parsed(kind, body):
    return kind.parse(json.dumps(body).encode())


@pytest.mark.parametrize(
    ("kind", "params", "refused"),
    [
        (
            ChatRequest,
            CompletionCreateParamsBase,
            "audio function_call functions moderation prediction web_search_options",
        ),
        (
            ResponsesRequest,
            ResponseCreateParamsBase,
            "access_programs background_options conversation moderation previous_response_id "
            "prompt storage_routing",
        ),
    ],
)
def test_each_field_of_the_sdk_has_been_judged(kind, params, refused):
    passed = {"model", *kind.free_fields, *kind.free_values, *kind.reply_tokens_keys}
    assert get_type_hints(params).keys() - passed == set(refused.split())


REFUSED = [
    ("n=2", chat(n=2)),
    ("best_of", chat(best_of=3)),
    ("modalities", chat(modalities=["text", "audio"])),
    ("prediction", chat(prediction={"type": "content", "content": "Hi."})),
    ("web_search_options", chat(web_search_options={})),
    ("service_tier", chat(service_tier="priority")),
    ("tools.openrouter:web_search", chat(tools=[{"type": "openrouter:web_search"}])),
    ("type `function`", chat(tools=[{"type": "custom"}])),
    ("messages.input_audio", chat(messages=[user(type="input_audio")])),
    ("messages.audio", chat(messages=[{"role": "assistant", "audio": {"id": "audio_1"}}])),
    ("ttl=12h", chat(messages=[user(type="text", prompt_cache_breakpoint={"ttl": "12h"})])),
    ("max_tokens", chat(max_tokens=-1)),
    ("stream_options", chat(stream_options=[])),
    ("messages", chat(messages=None)),
    ("input", responses(input=None)),
    ("max_output_tokens", responses(max_output_tokens=True)),
    ("previous_response_id", responses(previous_response_id="resp_1")),
    ("conversation", responses(conversation="conv_1")),
    ("prompt", responses(prompt={"id": "pmpt_1"})),
    ("background=true", responses(background=True)),
    ("service_tier", responses(service_tier="ultrafast")),
    ("context_management", responses(context_management=[{"type": "compaction"}])),
    ("reasoning.mode=pro", responses(reasoning={"mode": "pro"})),
    ("ttl=12h", responses(prompt_cache_options={"ttl": "12h"})),
    ("tool_choice.web_search", responses(tool_choice=SEARCH)),
    ("tools.web_search", responses(tools=[SEARCH])),
    ("tools.web_search", responses(tools=[{"type": "namespace", "tools": [SEARCH]}])),
    ("tools.web_search", responses({"type": "additional_tools", "tools": [SEARCH]})),
    ("tools.web_search", responses({"type": "tool_search_output", "tools": [SEARCH]})),
    (
        "tools.web_search",
        responses({"type": "configuration_update", "tools": {"add": [{"definition": SEARCH}]}}),
    ),
    (
        "tools.shell",
        responses(tools=[{"type": "shell", "environment": {"type": "container_auto"}}]),
    ),
    ("tools.tool_search", responses(tools=[{"type": "tool_search"}])),
    (
        "reasoning.experimental",
        responses({"type": "configuration_update", "reasoning": {"experimental": {"a": 1}}}),
    ),
    ("input.item_reference", responses({"id": "msg_1"})),
    ("input.item_reference", responses({"id": "msg_1", "role": None})),
    ("input.compaction_trigger", responses({"type": "compaction_trigger"})),
    ("input.mcp_approval_response", responses({"type": "mcp_approval_response"})),
    (
        "input.input_audio",
        responses({"type": "function_call_output", "output": [{"type": "input_audio"}]}),
    ),
]


@pytest.mark.parametrize(("named", "asked"), REFUSED, ids=[named for named, _ in REFUSED])
def test_what_could_escape_the_bound_is_refused_by_name(named, asked):
    with pytest.raises(Unbounded, match=re.escape(named)):
        parsed(*asked)


@pytest.mark.parametrize(
    "asked",
    [
        chat(n=1, modalities=["text"], service_tier="default", audio=None, top_k=5),
        responses(background=False, reasoning={"effort": "high", "mode": "standard"}),
        responses(tools=[{"type": "namespace", "tools": [FUNCTION]}, {"type": "custom"}]),
        responses(tools=[FUNCTION | {"parameters": {"default": {"type": "input_image"}}}]),
        responses({"type": "reasoning", "id": "rs_1", "encrypted_content": "gAAA"}),
        responses({"type": "shell_call_output", "output": [{"stdout": "a.txt"}]}),
    ],
)
def test_what_costs_the_usual_price_is_bounded_by_its_bytes(asked):
    assert parsed(*asked).bound(WINDOW, None) < 2000


@pytest.mark.parametrize(
    "asked",
    [
        chat(messages=[user(type="image_url", image_url={"url": "https://a.example/a.png"})]),
        chat(messages=[user(type="file", file={"file_id": "file-1"})]),
        responses(user(type="input_file", file_url="https://a.example/a.pdf")),
        responses({"type": "function_call_output", "output": [{"type": "input_image"}]}),
        responses({"type": "computer_call_output", "output": {"type": "computer_screenshot"}}),
        responses({"type": "reasoning", "id": "rs_1", "summary": []}),
        responses({"type": "compaction", "encrypted_content": "gAAA"}),
    ],
)
def test_what_the_provider_fetches_or_decodes_takes_the_whole_window(asked):
    assert parsed(*asked).bound(WINDOW, None) == WINDOW


def test_a_tool_that_the_provider_defines_and_the_caller_runs_is_reserved_for():
    tools = [{"type": "shell", "environment": {"type": "local"}}, {"type": "apply_patch"}]
    assert parsed(*responses(tools=tools)).bound(WINDOW, None) > 6000


def test_only_the_limit_that_the_server_heeds_is_sent():
    request = parsed(*chat(max_tokens=900, max_completion_tokens=5000))
    body = request.to_send(700, Abilities("max_tokens", takes_effort=True, thinks_adaptively=True))
    assert request.asked_tokens == 900
    assert (body["max_tokens"], "max_completion_tokens" in body) == (700, False)


@pytest.mark.parametrize("kind", [MessagesRequest, ChatRequest, ResponsesRequest])
def test_a_field_of_any_shape_is_refused_or_is_stored_and_read_back(kind):
    odd = [None, 1, "a", [], {}, [None, 1, "a", []], {"type": []}, [{"type": {}, "role": []}]]
    inner = ("content", "output", "tools", "reasoning", "environment", "prompt_cache_breakpoint")
    odd += [[{"role": "user", key: each}] for key in inner for each in odd]
    usual = {"input": "Hi."} if kind is ResponsesRequest else {"messages": [], "max_tokens": 9}
    store = {}

    def keep(text):
        store[jsontext.digest(text)] = text
        return jsontext.digest(text)

    for body in (usual | {k: v} for k in (*kind.free_fields, *kind.free_values) for v in odd):
        try:
            request = parsed(kind, body)
        except Unbounded:
            continue
        assert request.bound(WINDOW, None) > request.least_reply(9) > 0
        sent = request.to_send(9, Abilities(kind.reply_tokens_keys[0], False, False))
        stored = store[proxied_requests.split(sent, keep)]
        assert set(proxied_requests.parts_of(stored)) <= store.keys()
        assert proxied_requests.joined(stored, store.__getitem__) == sent
        assert isinstance(proxied_requests.last_words(sent), str)
    assert store
