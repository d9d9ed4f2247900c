"""A reply of the Messages API, put together from its events."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from runs.core.conversation import tool_inputs
from runs.core.conversation.transcript import OPAQUE
from runs.core.model.assembly import Assembly, Event, OnText, words
from runs.core.model.replies import Reply
from runs.core.values import jsontext

_OURS = (tool_inputs.EXACT, OPAQUE)
_ORDINARY_ENDINGS = (None, "end_turn", "tool_use")


@dataclass
class _Block:
    fields: dict[str, Any]
    # The block's `input`, spelled as in the event that started the block.
    first_input: str = ""
    # The pieces of its `text`, `thinking` or `input`.
    pieces: dict[str, list[str]] = field(default_factory=dict)


class MessagesAssembly(Assembly):
    """A reply of the Messages API.

    It follows each event's index, because some servers overlap their blocks or use an index twice.
    """

    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._blocks: list[_Block] = []
        self._positions: dict[int, int] = {}
        self._start: dict[str, Any] = {}
        self._end: dict[str, Any] = {}
        self._stopped = False

    @property
    def is_complete(self) -> bool:
        return self._stopped and self._end.get("stop_reason") is not None

    def event_of(self, name: str, text: str) -> Event | None:
        # OpenAI's ending, which proxies send after `message_stop` or in its place.
        if text.strip() == "[DONE]":
            name, text = "", '{"type":"message_stop"}'
        return super().event_of(name, text)

    def events_of_a_whole(self, text: str) -> Iterator[Event]:
        if (message := jsontext.parse(text)).get("error"):
            yield Event("error", message, text)
            return
        for data in _as_streamed(message, text):
            yield Event(data["type"], data, jsontext.dumps(data, ensure_ascii=True))

    def add(self, kind: str, event: dict[str, Any], text: str) -> None:
        match kind:
            case "message_start":
                self._start = event["message"]
                self.read_usage(self._start, is_last=False)
            case "content_block_start":
                self._begin(event["index"], event["content_block"], text)
            case "content_block_delta":
                self._extend(self._positions[event["index"]], event["delta"])
            case "message_delta":
                if self._end.get("stop_reason") in _ORDINARY_ENDINGS:
                    said = (event.get("delta") or {}).items()
                    self._end |= {k: v for k, v in said if v is not None or k not in self._end}
                self.read_usage(event, is_last=True)
            case "message_stop":
                self._stopped = True
                self.read_usage(event, is_last=True)

    def reply(self) -> Reply:
        stop_reason = words(self._end["stop_reason"], 60)
        stored, as_sent, arguments = [], [], {}
        for position, block in enumerate(self._blocks):
            whole = block.fields | {key: "".join(each) for key, each in block.pieces.items()}
            kept = {k: v for k, v in whole.items() if v is not None and k not in _OURS}
            if whole["type"] == "tool_use":
                kept |= {"id": str(whole["id"]), "name": str(whole["name"])}
            if whole["type"] == "tool_use" or "input" in whole:
                # A proxy whose backend died closes the open call as if it had no arguments.
                nothing = "{}" if stop_reason == "tool_use" else ""
                text = "".join(block.pieces.get("input", ())) or block.first_input or nothing
                arguments[position] = tool_inputs.storable(text)
                whole["input"] = tool_inputs.verbatim(arguments[position])
                kept |= tool_inputs.for_the_journal(text)
            as_sent.append(whole)
            stored.append(jsontext.clean(kept))
        details = self._end.get("stop_details") or {}
        explanation = str(details.get("explanation") or details.get("category") or "")
        return Reply(
            content=stored,
            stop_reason=stop_reason,
            usage=self.meter.usage,
            arguments=arguments,
            stop_details=words(explanation, 400),
            message=self._start | self._end | {"content": as_sent, "usage": self.meter.as_json()},
            reported=self.meter.reported,
        )

    def read_usage(self, holder: dict[str, Any], *, is_last: bool) -> None:
        self.meter.read(holder.get("usage"), is_last=is_last, has_content=self.streamed_bytes > 0)

    def _begin(self, index: int, fields: dict[str, Any], text: str) -> None:
        block, kind = _Block(fields), fields["type"]
        self._positions[index] = len(self._blocks)
        self._blocks.append(block)
        if fields.get("input"):
            block.first_input = tool_inputs.spelled(text, "content_block", "input")
        if kind in ("text", "thinking"):
            self._write(self._positions[index], kind, fields.get(kind) or "")
        else:
            self._count(text)

    def _extend(self, position: int, delta: dict[str, Any]) -> None:
        fields = self._blocks[position].fields
        match delta["type"]:
            case "text_delta":
                self._write(position, "text", delta["text"])
            case "thinking_delta":
                self._write(position, "thinking", delta["thinking"])
            case "input_json_delta":
                self._write(position, "input", delta["partial_json"])
            case "signature_delta":
                fields["signature"] = delta["signature"]
                self._count(delta["signature"] or "")
            case "citations_delta":
                fields["citations"] = [*(fields.get("citations") or []), delta["citation"]]

    def _write(self, position: int, key: str, text: str) -> None:
        self._count(text)
        self._blocks[position].pieces.setdefault(key, []).append(text)
        if text and key != "input":
            self._on_text(position, key, text)


def _as_streamed(message: dict[str, Any], text: str) -> Iterator[dict[str, Any]]:
    ending = {key: message.get(key) for key in ("stop_reason", "stop_sequence", "stop_details")}
    yield {"type": "message_start", "message": message | dict.fromkeys(ending) | {"content": []}}
    for index, spelled in tool_inputs.members(tool_inputs.spelled(text, "content")):
        block, delta = message["content"][index], None
        if "input" in block:
            written = tool_inputs.spelled(spelled, "input")
            block, delta = (
                block | {"input": {}},
                {"type": "input_json_delta", "partial_json": written},
            )
        elif (kind := block["type"]) in ("text", "thinking"):
            block, delta = block | {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        if delta:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, "usage": message.get("usage") or {}}
    yield {"type": "message_stop"}
