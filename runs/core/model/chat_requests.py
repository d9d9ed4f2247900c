"""A conversation and its tools as Chat Completions takes them."""

from collections.abc import Iterator
from typing import Any

from runs.core.conversation.transcript import OPAQUE, Block, Message
from runs.core.model.openai_requests import (
    arguments_of,
    data_url,
    function_of,
    name_of,
    parts_of,
    text_of,
)

# Google's documented stand-in for a call that Gemini did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def tools(definitions: list[Block]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": function_of(tool)} for tool in definitions]


def messages(system: str, conversation: list[Message], model: str) -> list[Message]:
    """Return the messages of a request to the model with this id."""
    model = model.lower().removeprefix("models/")
    translated: list[Message] = [{"role": "system", "content": system}]
    for message in conversation:
        if message["role"] == "assistant":
            translated.append(_of_the_model(message["content"], model))
        else:
            translated += _to_the_model(message["content"], model)
    return translated


def _of_the_model(blocks: list[Block], model: str) -> Message:
    calls = [_call(block) for block in blocks if block["type"] == "tool_use"]
    message: Message = {"role": "assistant", "content": text_of(blocks) or (None if calls else "")}
    # These refuse a turn without reasoning, even if another model took it.
    if model.startswith(("deepseek", "kimi")):
        message["reasoning_content"] = " "
    for block in blocks:
        if block["type"] == "thinking" and (opaque := block.get(OPAQUE)):
            message |= opaque.get("fields", {})
            if name := opaque.get("text_in"):
                message[name] = block["thinking"]
    if calls and "gemini" in model and "reasoning_details" not in message:
        calls[0].setdefault("extra_content", _UNSIGNED)
    return message | {"tool_calls": calls} if calls else message


def _call(block: Block) -> dict[str, Any]:
    function = {"name": name_of(block), "arguments": arguments_of(block)}
    return {"id": block["id"], "type": "function", "function": function, **block.get(OPAQUE, {})}


def _to_the_model(blocks: list[Block], model: str) -> Iterator[Message]:
    """Yield a message for each result, and one for the rest. A result can hold only text."""
    rest: list[Block] = []
    for block in blocks:
        if block["type"] != "tool_result":
            rest.append(block)
            continue
        text, files = parts_of(block)
        yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text}
        if files:
            lead = f"The files in the result of the call {block['tool_use_id']}:"
            rest += [{"type": "text", "text": lead}, *files]
    if any(block["type"] != "text" for block in rest):
        yield {"role": "user", "content": [_part(block, model) for block in rest]}
    elif rest:
        yield {"role": "user", "content": text_of(rest)}


def _part(block: Block, model: str) -> dict[str, Any]:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    # Google's own server takes a PDF only as an image.
    if block["type"] == "image" or model.startswith("gemini"):
        return {"type": "image_url", "image_url": {"url": data_url(block)}}
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": data_url(block)}}
