"""What requests in OpenAI's two protocols have in common."""

from collections.abc import Callable
from dataclasses import replace

from runs.core.conversation import tool_inputs
from runs.core.conversation.transcript import Block
from runs.core.json_schema import grammar_schemas
from runs.core.model.replies import Reply
from runs.core.values import jsontext

# The limit of Chat Completions. That of Responses is higher.
LONGEST_CALL_ID = 40
LONGEST_NAME = 64


def takes_id(call_id: str) -> bool:
    return 0 < len(call_id) <= LONGEST_CALL_ID


def name_of(tool: Block) -> str:
    """Return the name of a tool or of a call's tool, shortened if these protocols refuse it."""
    if len(name := str(tool["name"])) <= LONGEST_NAME:
        return name
    return f"{name[: LONGEST_NAME - 9]}_{jsontext.digest(name)[:8]}"


def with_full_names(reply: Reply, tools: Callable[[], list[Block]]) -> Reply:
    """Return a reply whose calls name their tools in full. `tools` is asked only if need be."""
    if not any(len(block.get("name", "")) == LONGEST_NAME for block in reply.content):
        return reply
    full = {name_of(tool): tool["name"] for tool in tools()}
    content = [b | {"name": full[b["name"]]} if b.get("name") in full else b for b in reply.content]
    return replace(reply, content=content)


def function_of(tool: Block) -> Block:
    """Return a tool's definition. OpenAI needs `properties`, even if there are none."""
    parameters = grammar_schemas.spelled_out(tool["input_schema"])
    parameters.setdefault("properties", {})
    return {"name": name_of(tool), "description": tool["description"], "parameters": parameters}


def arguments_of(call: Block) -> str:
    """Return a call's arguments as the model wrote them, or `{}` if they were no JSON object."""
    return call.get(tool_inputs.EXACT) or jsontext.dumps(call["input"])


def text_of(blocks: list[Block]) -> str:
    return "\n\n".join(block["text"] for block in blocks if block["type"] == "text")


def parts_of(result: Block) -> tuple[str, list[Block]]:
    """Return a result's text and its files. Neither protocol has a flag for an error."""
    content = result.get("content", "")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = "Error: " * result.get("is_error", False) + text_of(blocks)
    return text, [block for block in blocks if block["type"] != "text"]


def data_url(file: Block) -> str:
    return f"data:{file['source']['media_type']};base64,{file['source']['data']}"
