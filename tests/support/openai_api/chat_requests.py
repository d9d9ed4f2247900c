"""Checks a Chat Completions request, and reads it into the Messages shape."""

from console.demo.messages_wire import text, thinking
from tests.support.openai_api import checks
from tests.support.openai_api.checks import NUMBER, Refusal, fields

_FIELDS = checks.SHARED_FIELDS | {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "n", "seed"), int),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), NUMBER),
    **dict.fromkeys(("audio", "logit_bias", "prediction", "response_format"), dict),
    **dict.fromkeys(("reasoning_effort", "verbosity"), str),
    **dict.fromkeys(("functions", "modalities"), list),
    "function_call": (str, dict),
    "logprobs": bool,
    "stop": (str, list),
    "web_search_options": dict,
}
_CONTENT = (str, list)
_PARTS = {"text": str, "image_url": dict, "file": dict}


def read(body, habits, issued):
    """`issued` has the replies that this request's model gave, by the ids of their calls."""
    optional = _FIELDS | dict.fromkeys(habits.request_fields, object)
    fields(body, "", {"model": str, "messages": list}, optional)
    checks.not_empty(body["messages"], "messages")
    _check_options(body)
    system, messages = _conversation(body["messages"], habits)
    habits.objection(body, issued)
    limit = next(filter(None, map(body.get, habits.limit_fields)), None)
    request = {"model": body["model"], "system": system, "messages": messages, "max_tokens": limit}
    if body.get("tools") is not None:
        checks.at_most(body["tools"], "tools", 128)
        request["tools"] = [_tool(each, f"tools[{n}]") for n, each in enumerate(body["tools"])]
    if effort := body.get("reasoning_effort"):
        checks.one_of(effort, "reasoning_effort", checks.EFFORTS)
        request["output_config"] = {"effort": effort}
    return request | checks.tool_choice(body)


def _check_options(body):
    needs = {"stream_options": "stream", "tool_choice": "tools", "parallel_tool_calls": "tools"}
    for name, needed in needs.items():
        if body.get(name) is not None and not body.get(needed):
            raise Refusal(f"'{name}' is only allowed when '{needed}' is specified.", name)
    options = dict.fromkeys(("include_usage", "include_obfuscation"), bool)
    fields(body.get("stream_options") or {}, "stream_options", {}, options)
    for name in ("max_tokens", "max_completion_tokens"):
        checks.at_least(body.get(name), name, 1)


def _tool(tool, where):
    checks.kind_of(tool, where, ["function"])
    fields(tool, where, {"type": str, "function": dict})
    optional = {"description": str, "parameters": dict, "strict": bool}
    fields(tool["function"], f"{where}.function", {"name": str}, optional)
    return checks.tool(tool["function"], f"{where}.function")


def _conversation(sent, habits):
    system, messages, unanswered = [], [], []
    for position, message in enumerate(sent):
        where = f"messages[{position}]"
        roles = ("system", "developer", "user", "assistant", "tool")
        if (role := checks.kind_of(message, where, roles, "role")) != "tool":
            _require_answers(unanswered)
        if role == "assistant":
            messages.append({"role": role, "content": _assistant(message, where, habits)})
            unanswered = [call["id"] for call in message.get("tool_calls") or []]
        elif role == "tool":
            checks.append(messages, "user", [_result(message, where, habits, unanswered)])
        else:
            fields(message, where, {"role": str, "content": _CONTENT}, {"name": str})
            if role == "user":
                checks.append(messages, role, _blocks(message, where, habits.part_types))
            else:
                system += [block["text"] for block in _blocks(message, where, ["text"])]
    _require_answers(unanswered)
    return "\n\n".join(system), messages


def _require_answers(unanswered):
    if unanswered:
        raise Refusal(
            "An assistant message with 'tool_calls' must be followed by tool messages responding "
            "to each 'tool_call_id'. The following tool_call_ids did not have response messages: "
            + ", ".join(unanswered),
            "messages",
        )


def _result(message, where, habits, unanswered):
    fields(message, where, {"role": str, "content": _CONTENT, "tool_call_id": str}, {"name": str})
    if (call_id := message["tool_call_id"]) not in unanswered:
        raise Refusal(
            "Invalid parameter: messages with role 'tool' must be a response to a preceeding "
            "message with 'tool_calls'.",
            f"{where}.role",
        )
    unanswered.remove(call_id)
    blocks = _blocks(message, where, habits.part_types)
    if any(block["type"] != "text" for block in blocks):
        raise Refusal(
            f"Invalid '{where}'. Image URLs are only allowed for messages with role 'user', "
            "but this message with role 'tool' contains an image URL.",
            where,
            "invalid_value",
        )
    return checks.tool_result(call_id, blocks)


def _assistant(message, where, habits):
    optional = {"content": _CONTENT, "tool_calls": list, "name": str, "refusal": str}
    optional |= {"audio": dict, "function_call": dict, "annotations": list}
    fields(message, where, {"role": str}, optional | dict.fromkeys(habits.message_fields, object))
    if (calls := message.get("tool_calls")) is not None:
        checks.at_most(calls, f"{where}.tool_calls", 128)
    elif message.get("content") is None:
        raise Refusal("Invalid value for 'content': expected a string, got null.", where)
    details = "".join(each.get("text") or "" for each in message.get("reasoning_details") or [])
    thoughts = details or message.get("reasoning_content") or message.get("reasoning")
    return [
        *([thinking(thoughts)] if thoughts else []),
        *(_blocks(message, where, ["text"]) if message.get("content") else []),
        *(_call(call, f"{where}.tool_calls[{n}]", habits) for n, call in enumerate(calls or [])),
    ]


def _call(call, where, habits):
    # The SDK's stream helper leaves `index` and `parsed_arguments` in what programs send back.
    optional = dict.fromkeys(("index", *habits.call_fields), object)
    fields(call, where, {"id": str, "type": str, "function": dict}, optional)
    checks.kind_of(call, where, ["function"])
    function, required = call["function"], {"name": str, "arguments": str}
    fields(function, f"{where}.function", required, {"parsed_arguments": object})
    checks.at_most(call["id"], f"{where}.id", habits.longest_call_id)
    checks.function_name(function["name"], f"{where}.function.name")
    return checks.tool_use(call["id"], function["name"], function["arguments"])


def _blocks(message, where, kinds):
    if isinstance(content := message["content"], str):
        return [text(content)]
    checks.not_empty(content, f"{where}.content")
    return [_block(part, f"{where}.content[{n}]", kinds) for n, part in enumerate(content)]


def _block(part, where, kinds):
    kind = checks.kind_of(part, where, kinds)
    fields(part, where, {"type": str, kind: _PARTS[kind]}, {"prompt_cache_breakpoint": dict})
    value, where = part[kind], f"{where}.{kind}"
    if kind == "image_url":
        fields(value, where, {"url": str}, {"detail": str})
        return checks.file_block("image", value["url"], f"{where}.url")
    if kind == "file":
        fields(value, where, {"file_data": str, "filename": str})
        return checks.file_block("document", value["file_data"], f"{where}.file_data")
    return text(value)
