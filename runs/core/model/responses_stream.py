"""A reply of the Responses API, put together from its events."""

from collections.abc import Iterator
from typing import Any

from runs.core.conversation import tool_inputs
from runs.core.conversation.transcript import OPAQUE, Block
from runs.core.model import openai_usage
from runs.core.model.assembly import Assembly, Event, OnText, call_block, words
from runs.core.model.replies import Reply
from runs.core.values import jsontext

_TEXT_EVENTS = {
    "response.output_text.delta": "text",
    "response.reasoning_text.delta": "thinking",
    "response.reasoning_summary_text.delta": "thinking",
}
_ENDINGS = ("response.completed", "response.incomplete")
_WHY_INCOMPLETE = {"max_output_tokens": "max_tokens", "content_filter": "refusal"}
_KEPT_OF_REASONING = ("type", "id", "summary", "content", "encrypted_content")


class ResponsesAssembly(Assembly):
    """A reply of the Responses API, with one block of the Messages API for each of its items."""

    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._items: list[dict[str, Any]] = []
        self._response: dict[str, Any] | None = None

    @property
    def is_complete(self) -> bool:
        return self._response is not None

    def events_of_a_whole(self, text: str) -> Iterator[Event]:
        if (whole := jsontext.parse(text)).get("error") and "output" not in whole:
            yield Event("error", whole, text)
            return
        data = {"type": f"response.{whole['status']}", "response": whole, "sequence_number": 0}
        yield Event(data["type"], data, jsontext.dumps(data, ensure_ascii=True))

    def error_in(self, event: Event) -> Any:
        if event.kind != "response.failed":
            return super().error_in(event)
        self.read_usage(event.data["response"], is_last=True)
        return event.data["response"].get("error") or {"message": "The response failed"}

    def add(self, kind: str, event: dict[str, Any], text: str) -> None:
        if isinstance(event.get("delta"), str):
            self._count(event["delta"])
        if kind in _TEXT_EVENTS and event["delta"]:
            at = event.get("output_index", len(self._items))
            self._on_text(at, _TEXT_EVENTS[kind], event["delta"])
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
            self._count(event["item"].get("encrypted_content") or "")
        elif kind in _ENDINGS:
            # Some servers do not repeat the items here.
            output = event["response"].get("output") or self._items
            self._response = {"status": kind.partition(".")[2], **event["response"]}
            self._response["output"] = output
            self.read_usage(self._response, is_last=True)

    def read_usage(self, holder: dict[str, Any], *, is_last: bool) -> None:
        usage = openai_usage.restated(holder, "input", "output")
        self.meter.read(usage, is_last=is_last, has_content=bool(holder.get("output")))

    def reply(self) -> Reply:
        assert self._response
        items = self._response["output"]
        arguments = {
            position: tool_inputs.storable(item.get("arguments") or "{}")
            for position, item in enumerate(items)
            if item["type"] == "function_call"
        }
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
        content = [_block(item, arguments.get(at, "")) for at, item in enumerate(items)]
        return Reply(
            content=jsontext.clean(content),
            stop_reason="refusal" if refusal else _stop_reason(self._response, bool(arguments)),
            usage=self.meter.usage,
            arguments=arguments,
            stop_details=words(refusal, 400),
            message=self._response,
            reported=self.meter.reported,
        )


def _stop_reason(response: dict[str, Any], has_calls: bool) -> str:
    if response["status"] != "completed":
        why = (response.get("incomplete_details") or {}).get("reason") or response["status"]
        return _WHY_INCOMPLETE.get(why) or words(why, 60)
    calls = (item for item in response["output"] if item["type"] == "function_call")
    if any(call.get("status") == "incomplete" for call in calls):
        return "max_tokens"
    return "tool_use" if has_calls else "end_turn"


def _block(item: dict[str, Any], arguments: str) -> Block:
    match item["type"]:
        case "function_call":
            return call_block(item["call_id"], item["name"], arguments)
        case "message":
            block = {"type": "text", "text": "".join(_texts_in(item["content"]))}
            return block | {OPAQUE: {"phase": item["phase"]}} if item.get("phase") else block
        case "reasoning":
            said = "\n\n".join(_texts_in(item.get("summary") or item.get("content") or ()))
            kept = {key: item[key] for key in _KEPT_OF_REASONING if item.get(key)}
            return {"type": "thinking", "thinking": said, OPAQUE: {"summary": []} | kept}
    # Only an outside caller can have asked for another kind of item.
    return {"type": "text", "text": ""}


def _texts_in(parts: Any) -> Iterator[str]:
    return (part.get("text") or "" for part in parts)
