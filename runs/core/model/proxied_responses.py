"""What an outside caller may ask of OpenAI's Responses API."""

from collections.abc import Iterator
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from runs.core.model.assembly import call_block
from runs.core.model.proxied_chat import OPENAI_FIELDS, USUAL_TIERS, long_caches
from runs.core.model.proxied_requests import ProxiedRequest, field_of, listed
from runs.core.model.replies import Reply
from runs.core.values import jsontext

_OWN_TOOLS = ("function", "custom", "namespace")
# The provider defines these tools, and the caller runs them. `_is_run_by_the_caller` has two more.
_DEFINED_TOOLS = ("apply_patch", "local_shell", "computer", "computer_use_preview")
_CALLS = ("function", "custom_tool", "apply_patch", "local_shell", "shell", "computer")
_ARGUMENTS = ("input", "arguments", "action", "actions", "operation")
_ITEMS = (
    *("message", "reasoning", "compaction", "additional_tools", "configuration_update"),
    *("tool_search_call", "tool_search_output"),
    *(f"{tool}_call{ending}" for tool in _CALLS for ending in ("", "_output")),
)
# Audio and video are not among them, because their tokens have prices of their own.
_TEXTS = ("input_text", "output_text", "refusal", "reasoning_text")
_FILES = ("input_image", "input_file", "computer_screenshot")


class ResponsesRequest(ProxiedRequest):
    api = "responses"
    reply_tokens_keys = ("max_output_tokens",)
    free_fields = (
        *OPENAI_FIELDS,
        *("input", "instructions", "text", "reasoning", "include", "truncation", "image"),
        "max_tool_calls",
    )
    counted_fields = (
        *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "reasoning"),
        *("text", "truncation"),
    )
    free_values = MappingProxyType(
        {"background": (False,), "context_management": ([],), "service_tier": USUAL_TIERS}
    )

    @staticmethod
    def lacking(body: dict[str, Any], *, is_counting: bool) -> str | None:
        if not isinstance(body.get("instructions", ""), str):
            return "instructions: a text"
        return None if isinstance(body.get("input"), str | list) else "input: a text or a list"

    @staticmethod
    def unpriced_parts(body: dict[str, Any]) -> Iterator[str]:
        for tool in _tools_in(body):
            if not _is_run_by_the_caller(tool):
                yield f"tools.{field_of(tool, 'type')}"
        choice = field_of(body, "tool_choice", "type")
        if choice not in (None, "allowed_tools", "shell", *_OWN_TOOLS, *_DEFINED_TOOLS):
            yield f"tool_choice.{choice}"
        for item in (items := _items_in(body)):
            # An item with nothing but an id stands for whatever the provider has stored under it.
            kind = item.get("type") or ("message" if item.get("role") else "item_reference")
            if kind not in _ITEMS:
                yield f"input.{kind}"
        for part in (parts := _parts_in(body)):
            if (kind := part.get("type")) not in (*_TEXTS, *_FILES):
                yield f"input.{kind}"
        for holder in (body, *items):
            if (mode := field_of(holder, "reasoning", "mode")) not in (None, "standard"):
                yield f"reasoning.mode={mode}"
            if field_of(holder, "reasoning", "experimental"):
                yield "reasoning.experimental"
        yield from long_caches(body, parts)

    @staticmethod
    def holds_files(body: dict[str, Any]) -> bool:
        has_a_file = any(part["type"] in _FILES for part in _parts_in(body))
        return has_a_file or any(map(_hides_its_size, _items_in(body)))

    @property
    def defined_tools(self) -> int:
        return sum(tool["type"] not in _OWN_TOOLS for tool in _tools_in(self.body))

    def as_recorded(self, reply: Reply) -> Reply:
        """Also keep the calls of tools other than functions, which only outside callers have."""
        content = list(reply.content)
        for position, item in enumerate(reply.message["output"]):
            if (kind := str(item["type"])).endswith("_call") and kind != "function_call":
                name = item.get("name") or kind.removesuffix("_call")
                asked = {key: item[key] for key in _ARGUMENTS if key in item}
                block = call_block(item.get("call_id"), name, jsontext.dumps(asked))
                content[position] = jsontext.clean(block)
        return replace(reply, content=content)


def _is_run_by_the_caller(tool: Any) -> bool:
    match field_of(tool, "type"):
        case "shell":
            return tool.get("environment") is None or (
                field_of(tool, "environment", "type") == "local"
            )
        case "tool_search":
            return bool(tool.get("execution") == "client")
        case kind:
            return kind in (*_OWN_TOOLS, *_DEFINED_TOOLS)


def _hides_its_size(item: dict[str, Any]) -> bool:
    """Whether an item may stand for more tokens than it has bytes.

    The provider looks up reasoning that comes without its content. A compaction may hold files.
    """
    if item.get("type") == "reasoning":
        return not (item.get("encrypted_content") or item.get("content"))
    return item.get("type") == "compaction"


def _tools_in(body: dict[str, Any]) -> Iterator[Any]:
    """Yield every tool that a request defines: at its top, in an item, or in a namespace."""
    waiting = [*listed(body.get("tools"))]
    for item in _items_in(body):
        tools = item.get("tools")
        if isinstance(tools, dict) and item.get("type") == "configuration_update":
            # A reference names a tool that is checked where it is defined.
            entries = [*listed(tools.get("add")), *listed(tools.get("replace"))]
            waiting += filter(None, (field_of(entry, "definition") for entry in entries))
        else:
            waiting += listed(tools)
    while waiting:
        yield (tool := waiting.pop())
        waiting += listed(field_of(tool, "tools"))


def _items_in(body: dict[str, Any]) -> list[dict[str, Any]]:
    return [item for item in listed(body["input"]) if isinstance(item, dict)]


def _parts_in(body: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the parts of messages and of tools' results. A shell's result has only text."""
    items = (item for item in _items_in(body) if item.get("type") != "shell_call_output")
    parts = (
        part for item in items for key in ("content", "output") for part in listed(item.get(key))
    )
    return [part for part in parts if isinstance(part, dict)]
