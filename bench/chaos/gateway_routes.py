"""Asking the model through each route of `/gateway`, with its maker's SDK.

A caller keeps its conversation in the Messages shape. Each function returns the answer and the
calls that its reply proposes, or None in their place if the reply was cut off.
"""

import json
from typing import Any

import anthropic
import httpx2
import openai

from bench.chaos import plan
from bench.chaos.people import Json
from runs.core.model import chat_requests, responses_requests

Asked = tuple[httpx2.Response, list[Json] | None]
REFUSED = (anthropic.APIStatusError, openai.APIStatusError)
UNREACHED = (anthropic.APIConnectionError, openai.APIConnectionError)
_TOOLS: Any = [
    {"name": name, "description": name, "input_schema": {"type": "object"}}
    for name in ("look", *plan.EFFECTS)
]


def by_messages(url: str, messages: Any, **options: Any) -> Asked:
    answer = anthropic.Anthropic(base_url=url, **options).messages.with_raw_response.create(
        model="any", max_tokens=plan.LONGEST_REPLY, tools=_TOOLS, messages=messages
    )
    reply = answer.parse()
    calls = [b.to_dict(exclude_none=True) for b in reply.content if b.type == "tool_use"]
    return answer.http_response, calls if reply.stop_reason in ("tool_use", "end_turn") else None


def by_chat(url: str, messages: Any, **options: Any) -> Asked:
    sdk: Any = openai.OpenAI(base_url=f"{url}/v1", **options)
    answer = sdk.chat.completions.with_raw_response.create(
        model="any",
        tools=chat_requests.tools(_TOOLS),
        messages=chat_requests.messages("Work.", messages, "any"),
    )
    (choice,) = answer.parse().choices
    if choice.finish_reason == "length":
        return answer.http_response, None
    return answer.http_response, [_call(c.id, c.function) for c in choice.message.tool_calls or ()]


def by_responses(url: str, messages: Any, **options: Any) -> Asked:
    sdk: Any = openai.OpenAI(base_url=f"{url}/v1", **options)
    answer = sdk.responses.with_raw_response.create(
        model="any",
        tools=responses_requests.tools(_TOOLS),
        input=responses_requests.items(messages),
    )
    if (reply := answer.parse()).status != "completed":
        return answer.http_response, None
    calls = [_call(item.call_id, item) for item in reply.output if item.type == "function_call"]
    return answer.http_response, calls


def _call(call_id: str, function: Any) -> Json:
    arguments = json.loads(function.arguments)
    return {"type": "tool_use", "id": call_id, "name": function.name, "input": arguments}


EVERY = (by_messages, by_chat, by_responses)
