"""Chunks of Chat Completions in the shapes that imitating servers give them."""

import pytest

from runs.core.conversation import tool_inputs
from runs.core.format.budget import Usage
from runs.core.model import replies
from runs.core.model.chat_stream import ChatAssembly


def piece(name=None, arguments="", **more):
    call = {"index": 0, "function": {"name": name, "arguments": arguments}, **more}
    return {"choices": [{"delta": {"tool_calls": [call]}}]}


def ending(reason):
    return {"choices": [{"delta": {}, "finish_reason": reason}]}


def reply_of(*chunks):
    assembly = ChatAssembly(lambda *_: None)
    for chunk in chunks:
        assembly.add("", chunk, "")
    return assembly.reply()


def calls_of(*pieces):
    reply = reply_of(*pieces, ending("tool_calls"))
    return [(reply.content[at]["name"], text) for at, text in replies.calls_in(reply).items()]


@pytest.mark.parametrize("more", [{}, {"id": "call_0"}])
def test_a_call_never_gets_the_arguments_of_another_tool(more):
    found = calls_of(piece("refund_all", **more), piece("read", '{"id": 1}', **more))
    assert found == [("refund_all", "{}"), ("read", '{"id": 1}')]


def test_two_calls_of_one_tool_under_one_index_stay_apart():
    found = calls_of(piece("read", '{"id": 1}'), piece("read", '{"id": 2}'))
    assert found == [("read", '{"id": 1}'), ("read", '{"id": 2}')]


def test_arguments_are_not_parsed_again_for_each_piece_that_repeats_the_name(monkeypatch):
    parsed, is_whole = [], tool_inputs.is_whole
    monkeypatch.setattr(tool_inputs, "is_whole", lambda text: parsed.append(1) or is_whole(text))
    texts = ['{"text": "', *["word "] * 200, '"}']
    assert calls_of(*(piece("write", text) for text in texts)) == [("write", "".join(texts))]
    assert len(parsed) < 5


@pytest.mark.parametrize(
    ("last", "stop_reason"),
    [("length", "max_tokens"), ("content_filter", "refusal"), ("stop", "tool_use")],
)
def test_an_ending_after_each_call_does_not_hide_how_the_reply_ended(last, stop_reason):
    first = piece("read", "{}", id="a"), ending("tool_calls")
    assert reply_of(*first, piece("pay", id="b"), ending(last)).stop_reason == stop_reason


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        # LiteLLM in front of Claude, and Alibaba's names for a write to the cache.
        ({"cache_creation_input_tokens": 90}, Usage(10, 5, 0, 90)),
        ({"prompt_tokens_details": {"cache_creation_input_tokens": 90}}, Usage(10, 5, 0, 90)),
        # A proxy that counts as the Messages API does, with the cache beside the prompt.
        ({"prompt_tokens_details": {"cached_tokens": 900}}, Usage(100, 5, 900)),
        ({"cache_read_input_tokens": 900, "total_tokens": 1005}, Usage(100, 5, 900)),
    ],
)
def test_the_cache_is_charged_under_each_of_its_names(usage, expected):
    usage = {"prompt_tokens": 100, "completion_tokens": 5} | usage
    assert reply_of(piece("read", "{}"), ending("tool_calls") | {"usage": usage}).usage == expected
