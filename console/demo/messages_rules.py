"""The checks that the Messages API makes, so that a scripted model refuses what Claude would."""

import hashlib
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError

from console.demo import messages_files

Json = dict[str, Any]
_KEYS = {"model", "max_tokens", "messages", "system", "tools", "tool_choice", "stream"}
_KEYS |= {"thinking", "cache_control", "output_config", "metadata", "stop_sequences"}
_KEYS |= {"context_management", "diagnostics", "safeguards"}
_KEYS |= {"inference_geo", "service_tier", "speed"}
_BLOCKS = {"text", "image", "document", "thinking", "redacted_thinking", "compaction"}
_BLOCKS |= {"tool_addition", "tool_removal"}


def tokens_in(value: Any) -> int:
    """Estimate a value's tokens: one for every four bytes of JSON, plus those of its files."""
    files = list(messages_files.in_content(value))
    size = len(json.dumps(value, ensure_ascii=False).encode())
    size -= sum(len(block["source"]["data"]) for block in files)
    return size // 4 + 1 + sum(map(messages_files.tokens_of, files))


def prompt_tokens(body: Json) -> int:
    return tokens_in([body.get("system"), body.get("tools"), body["messages"]])


def signature(body: Json, messages: list[Json], thinking: str) -> str:
    """Sign a thinking block, binding it to the system prompt, the tools and earlier messages."""
    bound = json.dumps([body.get("system"), body.get("tools"), messages, thinking])
    return hashlib.sha256(bound.encode()).hexdigest()


def violation(body: Json, window: int) -> str | None:
    """Return the API's error message for the first rule that a request breaks, or None."""
    return next(_violations(body, window), None)


def _violations(body: Json, window: int) -> Iterator[str]:
    for key in body.keys() - _KEYS:
        yield f"{key}: Extra inputs are not permitted"
    if not (isinstance(body.get("max_tokens"), int) and body["max_tokens"] >= 1):
        yield "max_tokens: must be a positive integer"
    else:
        yield from _limit_violations(body)
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "tool_choice: forced tool use is not supported by this model"
    if "system" in body and not str(body["system"]).strip():
        yield "system: text must contain non-whitespace text"
    yield from _tool_violations(body.get("tools", []))
    messages = body.get("messages")
    if not messages or messages[0]["role"] != "user":
        yield "messages: the first message must use the user role"
        return
    yield from messages_files.violations(messages)
    for position in range(len(messages)):
        for found in _message_violations(body, position):
            yield f"messages.{position}: {found}"
    ids = [b["id"] for message in messages for b in _blocks(message) if b["type"] == "tool_use"]
    # Other models number their calls afresh in each turn, and their servers accept repeated ids.
    if len(ids) != len(set(ids)) and str(body.get("model")).startswith("claude-"):
        yield "messages: tool_use ids must be unique"
    if ids and not body.get("tools"):
        yield "tools: must be defined when messages hold tool_use blocks"
    if (size := prompt_tokens(body)) > window:
        yield f"prompt is too long: {size} tokens > {window} maximum"


def _limit_violations(body: Json) -> Iterator[str]:
    model, thinking = str(body.get("model")), body.get("thinking", {})
    is_older = model == "claude-haiku-4-5"
    most = 64_000 if is_older else 128_000
    if model.startswith("claude-") and body["max_tokens"] > most:
        yield f"max_tokens: {body['max_tokens']} > {most}, the maximum for {model}"
    if is_older and "effort" in body.get("output_config", {}):
        yield "This model does not support the effort parameter."
    if is_older and thinking.get("type") == "adaptive":
        yield "adaptive thinking is not supported on this model"
    if not thinking and "clear_thinking" in str(body.get("context_management")):
        yield "the clear_thinking strategy requires `thinking` to be enabled"
    if thinking.get("budget_tokens", 0) >= body["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`"


def _tool_violations(tools: list[Json]) -> Iterator[str]:
    if len({tool["name"] for tool in tools}) < len(tools):
        yield "tools: names must be unique"
    for tool in tools:
        schema = tool["input_schema"]
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool["name"]):
            yield f"tools: {tool['name']!r} is not a valid name"
        if schema.get("type") != "object" or {"anyOf", "oneOf", "allOf"} & schema.keys():
            yield f"tools.{tool['name']}.input_schema: must be a plain object at the top level"
        if not all(
            re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema.get("properties", {})
        ):
            yield f"tools.{tool['name']}.input_schema: a property has an invalid name"
        if not _is_schema(json.dumps(schema)):
            yield f"tools.{tool['name']}.input_schema: is not valid JSON Schema"


@lru_cache(maxsize=1024)
def _is_schema(text: str) -> bool:
    try:
        Draft202012Validator.check_schema(json.loads(text))
    except SchemaError:
        return False
    return True


def _message_violations(body: Json, position: int) -> Iterator[str]:
    messages = body["messages"]
    blocks = _blocks(messages[position])
    if not blocks:
        yield "content must not be empty"
    in_results = [b for block in blocks if block["type"] == "tool_result" for b in _parts(block)]
    for block in (*blocks, *in_results):
        if block["type"] not in _BLOCKS and not block["type"].endswith(("_use", "_result")):
            yield f"{block['type']} is not a type of content block"
        if block["type"] == "text" and not block["text"].strip():
            yield "text content blocks must contain non-whitespace text"
        if block["type"] == "tool_use" and not isinstance(block.get("input"), dict):
            yield "tool_use.input must be an object"
        if block["type"] == "tool_result" and block.get("is_error") and not block.get("content"):
            yield "tool_result content cannot be empty if is_error is true"
        if block["type"] == "thinking":
            expected = signature(body, messages[:position], block["thinking"])
            if block.get("signature") != expected:
                yield "this thinking block is bound to a different conversation"

    before = _blocks(messages[position - 1]) if position else []
    asked = [block["id"] for block in before if block["type"] == "tool_use"]
    answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
    leading = all(block["type"] == "tool_result" for block in blocks[: len(answered)])
    if sorted(asked) != sorted(answered) or not leading:
        yield "each tool_use needs one tool_result, at the start of the next message"
    if position == len(messages) - 1 and any(block["type"] == "tool_use" for block in blocks):
        yield "tool_use ids were found without tool_result blocks after them"


def _blocks(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _parts(result: Json) -> list[Json]:
    return result["content"] if isinstance(result.get("content"), list) else []
