"""The checks that Chat Completions and Responses share, in the words that OpenAI uses."""

import json
import re

from console.demo import messages_files

NULL = type(None)
NUMBER = (int, float)
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# Neither protocol has a flag for a tool's error, so its text begins with this.
ERROR_MARK = "Error: "
# The top-level fields that both protocols have.
SHARED_FIELDS = {
    "stream": bool,
    "stream_options": dict,
    "tools": list,
    "tool_choice": (str, dict),
    "parallel_tool_calls": bool,
    "store": bool,
    **dict.fromkeys(("temperature", "top_p", "top_logprobs"), NUMBER),
    **dict.fromkeys(("metadata", "moderation", "prompt_cache_options"), dict),
    **dict.fromkeys(("prompt_cache_key", "prompt_cache_retention", "safety_identifier"), str),
    **dict.fromkeys(("service_tier", "user"), str),
}


class Refusal(Exception):
    def __init__(self, message, param=None, code=None, status=400):
        super().__init__(message)
        self.message, self.param, self.code, self.status = message, param, code, status


def fields(value, where, required, optional=None):
    """Refuses an object with a missing, unknown or mistyped field. An optional one may be null."""
    optional = optional or {}
    if not isinstance(value, dict):
        raise Refusal(f"Invalid type for '{where}': expected an object.", where, "invalid_type")
    for name in (*required, *value):
        param = f"{where}.{name}" if where else name
        if name not in value:
            message = f"Missing required parameter: '{param}'."
            raise Refusal(message, param, "missing_required_parameter")
        if name not in required and name not in optional:
            raise Refusal(f"Unknown parameter: '{param}'.", param, "unknown_parameter")
        if not isinstance(value[name], required.get(name) or (optional[name], NULL)):
            raise Refusal(f"Invalid type for '{param}'.", param, "invalid_type")


def one_of(value, param, allowed):
    if value not in tuple(allowed):
        supported = ", ".join(map(repr, allowed))
        message = f"Invalid value: {value!r}. Supported values are: {supported}."
        raise Refusal(message, param, "invalid_value")


def kind_of(value, where, allowed, key="type", default=None):
    kind = value.get(key, default) if isinstance(value, dict) else None
    one_of(kind, f"{where}.{key}", allowed)
    return kind


def not_empty(value, param):
    if len(value) == 0:
        kind = "string" if isinstance(value, str) else "array"
        raise Refusal(f"Invalid '{param}': empty {kind}.", param, f"empty_{kind}")


def at_most(value, param, length):
    not_empty(value, param)
    if len(value) > length:
        kind = "string" if isinstance(value, str) else "array"
        message = (
            f"Invalid '{param}': {kind} too long. Expected a {kind} with maximum length {length}, "
            f"but got a {kind} with length {len(value)} instead."
        )
        raise Refusal(message, param, f"{kind}_above_max_length")


def at_least(value, param, least):
    if value is not None and value < least:
        message = (
            f"Invalid '{param}': integer below minimum value. "
            f"Expected a value >= {least}, but got {value} instead."
        )
        raise Refusal(message, param, "integer_below_min_value")


def function_name(name, param):
    at_most(name, param, 64)
    if not re.fullmatch(r"[a-zA-Z0-9_-]+", name):
        message = (
            f"Invalid '{param}': string does not match pattern. "
            "Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'."
        )
        raise Refusal(message, param, "invalid_value")


def tool(function, where):
    """Checks a function's definition, and returns it in the Messages shape."""
    function_name(name := function["name"], f"{where}.name")
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    if fault := next(_schema_faults(schema, function.get("strict")), None):
        message = f"Invalid schema for function '{name}': {fault}."
        raise Refusal(message, f"{where}.parameters", "invalid_function_parameters")
    return {"name": name, "description": function.get("description"), "input_schema": schema}


def _schema_faults(schema, is_strict):
    if schema.get("type") != "object" or {"oneOf", "anyOf", "allOf", "enum", "not"} & schema.keys():
        yield (
            "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' "
            "at the top level"
        )
    if "properties" not in schema:
        yield "In context=(), object schema missing properties"
    for each in _subschemas(schema):
        if each.get("type") == "array" and "items" not in each:
            yield "array schema missing items"
        if is_strict and each.get("type") == "object":
            if each.get("additionalProperties") is not False:
                yield "'additionalProperties' is required to be supplied and to be false"
            if set(each.get("required", [])) != set(each.get("properties", {})):
                yield "'required' is required to include every key in properties"


def _subschemas(schema):
    if isinstance(schema, dict):
        yield schema
        inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", [])]
        for each in (*inner, schema.get("items")):
            yield from _subschemas(each)


def tool_choice(body):
    """Returns the request's `tool_choice` in the Messages shape, as fields to add."""
    if (choice := body.get("tool_choice")) is None:
        return {}
    if isinstance(choice, dict):
        return {"tool_choice": {"type": "tool", "name": choice.get("function", choice)["name"]}}
    one_of(choice, "tool_choice", ("none", "auto", "required"))
    return {"tool_choice": {"type": "any" if choice == "required" else choice}}


def file_block(kind, url, param):
    """Checks a data URL, and returns it as an `image` or a `document` block."""
    if not (found := re.fullmatch(r"data:([\w/+.-]+);base64,(.*)", url or "", re.DOTALL)):
        message = f"Invalid '{param}'. Expected a base64-encoded data URL."
        raise Refusal(message, param, "invalid_value")
    block = {"type": kind, "source": {"type": "base64", "media_type": found[1], "data": found[2]}}
    try:
        messages_files.tokens_of(block)
    except ValueError as error:
        raise Refusal(f"Invalid '{param}': {error}.", param, "invalid_value") from None
    return block


def tool_use(call_id, name, arguments):
    try:
        parsed = json.loads(arguments)
    except ValueError:
        parsed = arguments
    return {"type": "tool_use", "id": call_id, "name": name, "input": parsed}


def tool_result(call_id, blocks):
    result = {"type": "tool_result", "tool_use_id": call_id}
    if blocks and blocks[0].get("text", "").startswith(ERROR_MARK):
        result["is_error"] = True
        blocks = [blocks[0] | {"text": blocks[0]["text"].removeprefix(ERROR_MARK)}, *blocks[1:]]
    is_text = all(block["type"] == "text" for block in blocks)
    return result | {"content": "".join(block["text"] for block in blocks) if is_text else blocks}


def append(messages, role, blocks):
    """Adds blocks to the conversation, in its last message if that has the same role."""
    if messages and messages[-1]["role"] == role:
        messages[-1]["content"] += blocks
    else:
        messages.append({"role": role, "content": blocks})
