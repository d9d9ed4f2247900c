"""Making a conversation fit for the model that reads it next, whoever wrote its turns."""

import re
from collections.abc import Callable
from typing import Any

Block = dict[str, Any]
Message = dict[str, Any]
# The key under which a block keeps what only the model that wrote it can read.
OPAQUE = "opaque"
_USUAL_ID = re.compile(r"[a-zA-Z0-9_-]+")


def without_thinking(message: Message) -> Message | None:
    """Return a message without its reasoning, or None if nothing else is in it."""
    content = [
        {key: value for key, value in block.items() if key != OPAQUE}
        for block in message["content"]
        if not block["type"].endswith("thinking")
    ]
    return message | {"content": content} if content else None


def is_a_usual_id(call_id: str) -> bool:
    """Whether Claude takes this as the id of a call."""
    return _USUAL_ID.fullmatch(call_id) is not None


def fitted(
    messages: list[Message], foreign: set[int], takes_id: Callable[[str], bool] | None
) -> list[Message]:
    """Return the messages without the reasoning of the `foreign` ones, which other models wrote.

    Their calls get new ids. With `takes_id`, so does any call whose id is refused or repeated. An
    id depends only on its place, so every later request starts as this one does.
    """
    result, seen = [], set()
    renamed: dict[str, str] = {}
    for at, message in enumerate(messages):
        if not (kept := without_thinking(message) if at in foreign else message):
            continue
        if message["role"] == "assistant":
            renamed = {}
        content = []
        for position, block in enumerate(kept["content"]):
            if block["type"] == "tool_use":
                old = block["id"]
                if at in foreign or (takes_id and (old in seen or not takes_id(old))):
                    # Nine letters and digits, which is all that Mistral takes.
                    renamed[old] = f"c{at:05}{position:03}"
                seen.add(renamed.get(old, old))
            key = {"tool_use": "id", "tool_result": "tool_use_id"}.get(block["type"], "")
            content.append(
                block | {key: renamed[block[key]]} if block.get(key) in renamed else block
            )
        result.append(kept | {"content": content})
    return result
