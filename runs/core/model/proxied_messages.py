"""What an outside caller may ask of Anthropic's Messages API."""

from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

from runs.core.format.budget import USEFUL_REPLY_TOKENS
from runs.core.model.proxied_requests import Abilities, ProxiedRequest, field_of, objects_in

# The provider defines these tools, and the caller runs them.
_CALLERS_TOOLS = ("bash_", "text_editor_", "memory_", "computer_", "wait_")
_LEAST_THINKING_TOKENS = 1024


class MessagesRequest(ProxiedRequest):
    api = "messages"
    reply_tokens_keys = ("max_tokens",)
    free_fields = (
        *("messages", "system", "tools", "tool_choice", "metadata", "stop_sequences", "thinking"),
        *("output_config", "cache_control", "context_management", "temperature", "top_p", "top_k"),
        *("safeguards", "diagnostics", "server_timeout_minutes", "fallback_credit_token"),
    )
    counted_fields = ("messages", "system", "tools", "tool_choice", "thinking", "output_config")
    free_values = MappingProxyType(
        {
            "service_tier": ("auto", "standard_only"),
            "inference_geo": ("global",),
            "speed": ("standard",),
        }
    )

    @staticmethod
    def lacking(body: dict[str, Any], *, is_counting: bool) -> str | None:
        if not isinstance(body.get("messages"), list):
            return "messages: a list"
        return None if is_counting or "max_tokens" in body else "max_tokens: a number"

    @staticmethod
    def unpriced_parts(body: dict[str, Any]) -> Iterator[str]:
        for place, tool in _tools_in(body):
            if not (kind := _kind_of(tool)).startswith(("custom", *_CALLERS_TOOLS)):
                yield f"{place}.{kind}"
        if any(block.get("type") == "container_upload" for block in _blocks_in(body)):
            yield "container_upload"
        managing = body.get("context_management", {})
        edits = managing.get("edits", []) if isinstance(managing, dict) else None
        for edit in edits if isinstance(edits, list) else [None]:
            if not str(field_of(edit, "type")).startswith("clear_"):
                yield "context_management"

    @staticmethod
    def holds_files(body: dict[str, Any]) -> bool:
        return any(each.get("type") in ("image", "document") for each in objects_in(body))

    @property
    def defined_tools(self) -> int:
        return sum(_kind_of(tool) != "custom" for _, tool in _tools_in(self.body))

    def least_reply(self, wanted: int) -> int:
        """Return the smallest useful `max_tokens`, which leaves room for the thinking budget."""
        budget = field_of(self.body, "thinking", "budget_tokens")
        return min(
            wanted, USEFUL_REPLY_TOKENS + (budget if type(budget) is int and budget > 0 else 0)
        )

    def to_send(self, max_tokens: int, model: Abilities) -> dict[str, Any]:
        """Also fit the request to the model, since its caller may have written it for another."""
        body = super().to_send(max_tokens, model)
        if isinstance(thinking := body.get("thinking"), dict):
            budget, room = thinking.get("budget_tokens"), max_tokens - USEFUL_REPLY_TOKENS
            if thinking.get("type") == "adaptive" and not model.thinks_adaptively:
                del body["thinking"]
                # The provider refuses to clear thinking that was not asked for.
                if edits := body.get("context_management", {}).get("edits"):
                    rest = [each for each in edits if not each["type"].startswith("clear_thinking")]
                    body["context_management"] = body["context_management"] | {"edits": rest}
            elif type(budget) is int and budget >= max_tokens and room >= _LEAST_THINKING_TOKENS:
                body["thinking"] = thinking | {"budget_tokens": room}
        if not model.takes_effort and isinstance(config := body.get("output_config"), dict):
            body["output_config"] = {key: value for key, value in config.items() if key != "effort"}
            if not body["output_config"]:
                del body["output_config"]
        return body


def _tools_in(body: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield every tool that a request defines, with the name of the place where it does."""
    tools = body.get("tools", [])
    yield from (("tools", tool) for tool in (tools if isinstance(tools, list) else [None]))
    for block in _blocks_in(body):
        if block.get("type") == "tool_addition":
            tool = block.get("tool")
            if _kind_of(tool) == "tool_definition":
                yield "tool_addition", block["tool"].get("definition")
            # A reference names a tool that is checked where it is defined.
            elif _kind_of(tool) != "tool_reference":
                yield "tool_addition", tool


def _kind_of(tool: Any) -> str:
    return str(tool.get("type") or "custom") if isinstance(tool, dict) else ""


def _blocks_in(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the blocks of the prompt. A call's `input` is data, whatever it looks like."""
    waiting = [body.get("system"), body["messages"]]
    while waiting:
        if isinstance(part := waiting.pop(), list):
            waiting += part
        elif isinstance(part, dict):
            yield part
            waiting += [part.get("content"), part.get("tool_changes")]
