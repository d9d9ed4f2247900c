"""Checks a Responses request, and reads it into the Messages shape. No response is ever stored."""

from console.demo.messages_wire import text, thinking
from tests.support.openai_api import checks
from tests.support.openai_api.checks import Refusal, fields

_FIELDS = checks.SHARED_FIELDS | {
    **dict.fromkeys(("instructions", "previous_response_id", "truncation"), str),
    **dict.fromkeys(("max_output_tokens", "max_tool_calls"), int),
    **dict.fromkeys(("prompt", "reasoning", "text"), dict),
    **dict.fromkeys(("access_programs", "background_options", "image", "storage_routing"), dict),
    **dict.fromkeys(("context_management", "include"), list),
    "background": bool,
    "conversation": (str, dict),
}
_CONTENT = (str, list)
_ANY_ITEM = {"type": str, "id": str, "status": str}
# Each kind of item: the beginning of its id, and its required and optional fields.
_ITEMS = {
    "message": ("msg", {"role": str, "content": _CONTENT}, {"phase": str}),
    "reasoning": ("rs", {"summary": list}, {"encrypted_content": str, "content": list}),
    "function_call": (
        "fc",
        {"call_id": str, "name": str, "arguments": str},
        {"caller": dict, "namespace": str, "parsed_arguments": object},
    ),
    "function_call_output": (
        "fc",
        {"call_id": str, "output": _CONTENT},
        {"caller": dict, "namespace": str, "name": str},
    ),
}
_INPUT_PARTS = ("input_text", "input_image", "input_file")
_PARTS = {
    "input_text": ({"text": str}, {}),
    "input_image": ({"image_url": str}, {"detail": str, "file_id": str}),
    "input_file": ({"file_data": str, "filename": str}, {"detail": str, "file_id": str}),
    "output_text": ({"text": str}, {"annotations": list, "logprobs": list, "parsed": object}),
    "refusal": ({"refusal": str}, {}),
}


def read(body, reasonings, reasoning_before):
    """`reasonings` has each reasoning item and its model, by its encrypted content.

    `reasoning_before` has the id of the reasoning item that came before an item, by that one's id.
    """
    fields(body, "", {"model": str, "input": _CONTENT}, _FIELDS)
    _check_options(body)
    items = body["input"]
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    checks.not_empty(items, "input")
    system, messages = [body["instructions"]] if body.get("instructions") else [], []
    for position, item in enumerate(items):
        role, blocks = _item(item, f"input[{position}]")
        if role in ("system", "developer"):
            system += [block["text"] for block in blocks]
        else:
            checks.append(messages, role, blocks)
    _check_calls(items)
    _check_reasoning(body, items, reasonings, reasoning_before)
    request = {"model": body["model"], "system": "\n\n".join(system), "messages": messages}
    request["max_tokens"] = body.get("max_output_tokens")
    if body.get("tools"):
        request["tools"] = [_tool(each, f"tools[{n}]") for n, each in enumerate(body["tools"])]
    if effort := (body.get("reasoning") or {}).get("effort"):
        checks.one_of(effort, "reasoning.effort", checks.EFFORTS)
        request["output_config"] = {"effort": effort}
    return request | checks.tool_choice(body)


def _check_options(body):
    checks.at_least(body.get("max_output_tokens"), "max_output_tokens", 16)
    fields(body.get("stream_options") or {}, "stream_options", {}, {"include_obfuscation": bool})
    names = ("effort", "summary", "generate_summary", "context", "mode")
    fields(body.get("reasoning") or {}, "reasoning", {}, dict.fromkeys(names, str))
    known = ("reasoning.encrypted_content", "message.output_text.logprobs")
    for position, name in enumerate(body.get("include") or []):
        checks.one_of(name, f"include[{position}]", known)
    if previous := body.get("previous_response_id"):
        message = f"Previous response with id '{previous}' not found."
        raise Refusal(message, "previous_response_id", "previous_response_not_found")


def _tool(tool, where):
    checks.kind_of(tool, where, ["function"])
    optional = {"description": str, "parameters": dict, "strict": bool, "defer_loading": bool}
    optional |= {"allowed_callers": list, "output_schema": dict}
    fields(tool, where, {"type": str, "name": str}, optional)
    return checks.tool(tool, where)


def _item(item, where):
    """Returns the role that the item has in the Messages shape, and its blocks."""
    kind = checks.kind_of(item, where, _ITEMS, default="message")
    prefix, required, optional = _ITEMS[kind]
    fields(item, where, required, _ANY_ITEM | optional)
    if (item_id := item.get("id")) is not None:
        checks.at_most(item_id, f"{where}.id", 64)
        if not item_id.startswith(prefix):
            message = (
                f"Invalid '{where}.id': '{item_id}'. Expected an ID that begins with '{prefix}'."
            )
            raise Refusal(message, f"{where}.id", "invalid_value")
    if "call_id" in item:
        checks.at_most(item["call_id"], f"{where}.call_id", 64)
    if kind == "reasoning":
        for position, part in enumerate(item["summary"]):
            fields(part, f"{where}.summary[{position}]", {"type": str, "text": str})
        return "assistant", [thinking("".join(part["text"] for part in item["summary"]))]
    if kind == "function_call":
        checks.function_name(item["name"], f"{where}.name")
        return "assistant", [checks.tool_use(item["call_id"], item["name"], item["arguments"])]
    if kind == "function_call_output":
        blocks = _blocks(item["output"], f"{where}.output", _INPUT_PARTS)
        return "user", [checks.tool_result(item["call_id"], blocks)]
    role = checks.kind_of(item, where, ("user", "assistant", "system", "developer"), "role")
    kinds = {"assistant": ("output_text", "refusal"), "user": _INPUT_PARTS}
    return role, _blocks(item["content"], f"{where}.content", kinds.get(role, ["input_text"]))


def _blocks(content, where, kinds):
    if isinstance(content, str):
        return [text(content)]
    return [_block(part, f"{where}[{n}]", kinds) for n, part in enumerate(content)]


def _block(part, where, kinds):
    required, optional = _PARTS[kind := checks.kind_of(part, where, kinds)]
    fields(part, where, {"type": str} | required, optional | {"prompt_cache_breakpoint": dict})
    if kind == "input_image":
        return checks.file_block("image", part["image_url"], f"{where}.image_url")
    if kind == "input_file":
        return checks.file_block("document", part["file_data"], f"{where}.file_data")
    return text(part["refusal" if kind == "refusal" else "text"])


def _check_calls(items):
    unanswered, ids = [], set()
    for item in items:
        if item.get("id") and item["id"] in ids:
            raise Refusal(f"Duplicate item found with id {item['id']}.", "input")
        ids.add(item.get("id"))
        if item.get("type") == "function_call":
            unanswered.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            if (call_id := item["call_id"]) not in unanswered:
                message = f"No tool call found for function call output with call_id {call_id}."
                raise Refusal(message, "input")
            unanswered.remove(call_id)
    if unanswered:
        raise Refusal(f"No tool output found for function call {unanswered[0]}.", "input")


def _check_reasoning(body, items, reasonings, reasoning_before):
    ids = {item.get("id") for item in items}
    for item, following in zip(items, [*items[1:], {}], strict=True):
        item_id, kind = item.get("id"), item.get("type")
        if (needed := reasoning_before.get(item_id)) and needed not in ids:
            raise Refusal(
                f"Item '{item_id}' of type '{kind}' was provided without its required "
                f"'reasoning' item: '{needed}'.",
                "input",
            )
        if kind != "reasoning":
            continue
        if not item.get("encrypted_content"):
            raise Refusal(
                f"Item with id '{item_id}' not found. Items are not persisted when `store` is set "
                "to false. Try again with `store` set to true, or remove this item from your "
                "input.",
                "input",
                status=404,
            )
        model, issued_id = reasonings.get(item["encrypted_content"], (None, None))
        if model != body["model"] or item_id not in (None, issued_id):
            message = f"The encrypted content for item {item_id} could not be verified."
            raise Refusal(message, code="invalid_encrypted_content")
        is_ours = following.get("role") == "assistant"
        if not is_ours and following.get("type") not in ("reasoning", "function_call"):
            raise Refusal(
                f"Item '{item_id}' of type 'reasoning' was provided without its required "
                "following item.",
                "input",
            )
