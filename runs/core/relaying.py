"""An outside caller's request to the model: what can be priced, and how it is stored."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from runs.core import asking, jsontext
from runs.core import entries as e
from runs.core.budget import USEFUL_REPLY_TOKENS, Price
from runs.core.text import shorten
from runs.core.transcript import MARGIN_TOKENS

# Any other may change the price, or make the provider do work that no reservation covers.
_PRICED = (
    *("model", "messages", "system", "tools", "tool_choice", "max_tokens", "stream", "metadata"),
    *("stop_sequences", "thinking", "output_config", "cache_control", "context_management"),
    *("temperature", "top_p", "top_k"),
)
# The provider defines these, and the caller runs them.
_CALLERS_TOOLS = ("bash_", "text_editor_", "memory_", "computer_", "wait_")
_TOKENS_OF_SUCH_A_TOOL = 3000
_STORED_APART = ("system", "tools", "messages")


class Unbounded(ValueError):
    """Its message is for the caller."""


@dataclass(frozen=True)
class Request:
    body: dict[str, Any]
    size: int
    has_files: bool
    caches_for_an_hour: bool

    @classmethod
    def parse(cls, content: bytes, *, is_counting: bool = False) -> "Request":
        try:
            body = json.loads(content)
            size = jsontext.size(body)
            objects = list(_objects_in(body))
        except (ValueError, RecursionError):
            raise Unbounded("The body is not valid JSON, or holds what is not text.") from None
        if not (isinstance(body, dict) and isinstance(body.get("messages"), list)):
            raise Unbounded("messages: a list is required.")
        body = {key: value for key, value in body.items() if value is not None}
        if not (is_counting or (type(body.get("max_tokens")) is int and body["max_tokens"] > 0)):
            raise Unbounded("max_tokens: a whole number above zero is required.")
        if not isinstance(body.get("stream", False), bool):
            raise Unbounded("stream: true or false is required.")
        if unpriced := next(_unpriced(body), None):
            raise Unbounded(f"{shorten(unpriced, 100)}: Loopwarden cannot bound or price this.")
        has_files = any(each.get("type") in ("image", "document") for each in objects)
        return cls(body, size, has_files, any(each.get("ttl") == "1h" for each in objects))

    def bound(self, window: int, counted: int | None) -> int:
        """No fewer tokens than its prompt has. `counted` is the provider's estimate, for files."""
        if self.has_files:
            return (
                counted + counted // 20 + MARGIN_TOKENS if counted else max(window, self.size // 4)
            )
        defined = sum(tool.get("type", "custom") != "custom" for tool in self.body.get("tools", ()))
        return self.size + MARGIN_TOKENS + defined * _TOKENS_OF_SUCH_A_TOOL

    def least_reply(self, wanted: int) -> int:
        thinking = self.body.get("thinking")
        budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
        return min(
            wanted, USEFUL_REPLY_TOKENS + (budget if type(budget) is int and budget > 0 else 0)
        )

    def worst_price(self, price: Price) -> Price:
        return price.for_an_hour if self.caches_for_an_hour else price


def split(body: dict[str, Any], keep: Callable[[str], str]) -> str:
    """Stores each message once, however often it is sent. Returns the digest of the whole."""
    parts = {key: keep(jsontext.dumps(body[key])) for key in ("system", "tools") if key in body}
    messages = [keep(jsontext.dumps(message)) for message in body["messages"]]
    return keep(jsontext.dumps(body | parts | {"messages": messages}))


def parts_of(stored: str) -> list[str]:
    fields = json.loads(stored)
    return [*(fields[key] for key in ("system", "tools") if key in fields), *fields["messages"]]


def joined(stored: str, load: Callable[[str], str]) -> dict[str, Any]:
    def whole(part: str | list[str]) -> Any:
        return json.loads(load(part)) if isinstance(part, str) else [*map(whole, part)]

    return {k: whole(v) if k in _STORED_APART else v for k, v in json.loads(stored).items()}


def last_words(body: dict[str, Any]) -> str:
    """A caller's messages may have any shape."""
    for message in reversed(body["messages"]):
        if isinstance(message, dict) and message.get("role") == "user":
            content = message.get("content")
            blocks = content if isinstance(content, list) else [{"text": content}]
            texts = [b["text"] for b in blocks if isinstance(b, dict) and b.get("text")]
            if texts:
                return jsontext.clean_text("\n".join(map(str, texts)))
    return ""


def report(called: e.ModelCalled, price: Price, answer: asking.Reply | asking.NoReply) -> e.Entry:
    """Whatever the reply says, and however it ends, is the caller's to judge."""
    if isinstance(answer, asking.NoReply):
        return e.ModelFailed(
            attempt=called.attempt,
            cause=answer.cause,
            detail=answer.detail,
            charged=asking.estimate(called) if answer.began else e.NOTHING,
            estimated=answer.began,
        )
    return e.ModelReplied(
        attempt=called.attempt,
        content=answer.content,
        stop_reason=answer.stop_reason or "",
        charged=price.charge(answer.usage) if answer.usage else asking.estimate(called),
        usage=answer.usage,
    )


def _unpriced(body: dict[str, Any]) -> Iterator[str]:
    yield from (key for key in body if key not in _PRICED)
    tools, managing = body.get("tools", []), body.get("context_management", {})
    for tool in tools if isinstance(tools, list) else [None]:
        kind = (tool.get("type") or "custom") if isinstance(tool, dict) else ""
        if not str(kind).startswith(("custom", *_CALLERS_TOOLS)):
            yield f"tools.{kind}"
    edits = managing.get("edits", []) if isinstance(managing, dict) else None
    for edit in edits if isinstance(edits, list) else [None]:
        if not (isinstance(edit, dict) and str(edit.get("type")).startswith("clear_")):
            yield "context_management"


def _objects_in(value: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    if depth > 2 * jsontext.MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        yield value
    for item in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        if isinstance(item, dict | list):
            yield from _objects_in(item, depth + 1)
