"""A conversation and its tools as the Responses API takes them."""

from collections.abc import Iterator
from typing import Any

from runs.core.conversation.transcript import OPAQUE, Block, Message
from runs.core.model.openai_requests import arguments_of, data_url, function_of, name_of, parts_of

Item = dict[str, Any]


def tools(definitions: list[Block]) -> list[dict[str, Any]]:
    # Strict is the default, and would make every optional argument required.
    return [{"type": "function", **function_of(tool), "strict": False} for tool in definitions]


def items(conversation: list[Message]) -> list[Item]:
    """Return a request's `input`."""
    return [
        item
        for message in conversation
        for item in (_of_the_model if message["role"] == "assistant" else _to_the_model)(
            message["content"]
        )
    ]


def _of_the_model(blocks: list[Block]) -> Iterator[Item]:
    # Reasoning is refused without the item that follows it, and without its content, since the
    # server has stored nothing.
    reasoning: list[Item] = []
    for block in blocks:
        opaque = block.get(OPAQUE, {})
        if block["type"] == "thinking" and opaque.keys() & {"encrypted_content", "content"}:
            reasoning.append(opaque)
        elif block["type"] in ("text", "tool_use"):
            yield from reasoning
            reasoning = []
            yield _call(block) if block["type"] == "tool_use" else _said(block) | opaque


def _said(block: Block) -> Item:
    return {"role": "assistant", "content": block["text"]}


def _call(block: Block) -> Item:
    call = {"call_id": block["id"], "name": name_of(block), "arguments": arguments_of(block)}
    return {"type": "function_call", **call}


def _to_the_model(blocks: list[Block]) -> Iterator[Item]:
    for block in blocks:
        if block["type"] == "tool_result":
            text, files = parts_of(block)
            output = [{"type": "input_text", "text": text}, *map(_part, files)] if files else text
            yield {
                "type": "function_call_output",
                "call_id": block["tool_use_id"],
                "output": output,
            }
    if rest := [_part(block) for block in blocks if block["type"] != "tool_result"]:
        yield {"role": "user", "content": rest}


def _part(block: Block) -> Item:
    if block["type"] == "text":
        return {"type": "input_text", "text": block["text"]}
    if block["type"] == "image":
        return {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
    return {"type": "input_file", "filename": "document.pdf", "file_data": data_url(block)}
