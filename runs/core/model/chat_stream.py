"""A reply of Chat Completions, put together from its chunks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from runs.core.conversation import tool_inputs
from runs.core.conversation.transcript import OPAQUE, Block
from runs.core.model import openai_usage
from runs.core.model.assembly import Assembly, Event, OnText, call_block, words
from runs.core.model.replies import Reply
from runs.core.values import jsontext

_STOP_REASONS = {
    "stop": "end_turn",
    "eos": "end_turn",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "length": "max_tokens",
    "model_length": "model_context_window_exceeded",
    "content_filter": "refusal",
}
# How OpenRouter, vLLM and DeepSeek end a reply that their backend gave up.
_BREAKDOWNS = ("error", "abort", "insufficient_system_resource")
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_DONE = Event("", {}, "[DONE]")


@dataclass
class _Part:
    """A text, a stretch of reasoning or a call, as its pieces arrive."""

    kind: str
    pieces: list[str] = field(default_factory=list)
    id: str = ""
    name: str = ""
    # What must be sent back with a call, such as Gemini's signature.
    opaque: dict[str, Any] = field(default_factory=dict)


class ChatAssembly(Assembly):
    """A reply of Chat Completions, in the blocks of the Messages API."""

    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._parts: list[_Part] = []
        self._calls: dict[Any, _Part] = {}
        self._head: dict[str, Any] = {}
        # What must be sent back with the whole message, by the name of its field.
        self._opaque: dict[str, Any] = {}
        self._reasoning_field = self._refusal = self._finish_reason = ""
        self._logprobs: list[Any] = []
        self._is_done = False

    @property
    def is_complete(self) -> bool:
        return self._is_done

    @property
    def has_ended(self) -> bool:
        return bool(self._finish_reason)

    def event_of(self, name: str, text: str) -> Event | None:
        if (text := text.strip()) == _DONE.text:
            return _DONE
        data = jsontext.parse(text) if text.startswith("{") else {"message": text}
        if name == "error" or data.get("error") or data.get("object") == "error":
            return Event("error", data, text)
        return Event("", data, text) if data.keys() & {"choices", "usage"} else None

    def events_of_a_whole(self, text: str) -> Iterator[Event]:
        if (whole := jsontext.parse(text)).get("error"):
            yield Event("error", whole, text)
            return
        choice = dict(whole["choices"][0])
        delta = choice.pop("message")
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
        chunk = whole | {"object": "chat.completion.chunk", "choices": [choice | {"delta": delta}]}
        yield Event("", chunk, jsontext.dumps(chunk, ensure_ascii=True))
        yield _DONE

    def error_in(self, event: Event) -> Any:
        choice = (event.data.get("choices") or [{}])[0]
        if (reason := choice.get("finish_reason")) in _BREAKDOWNS and event.kind != "error":
            return choice.get("error") or {"message": f"The reply ended with {reason}"}
        return super().error_in(event)

    def add(self, kind: str, event: dict[str, Any], text: str) -> None:
        self._is_done = not event
        self._head |= {key: value for key, value in event.items() if value and key != "choices"}
        for choice in (event.get("choices") or ())[:1]:
            self._extend(choice.get("delta") or {})
            self._logprobs += (choice.get("logprobs") or {}).get("content") or ()
            if reason := choice.get("finish_reason"):
                self._finish_reason = max(self._finish_reason, words(reason, 60), key=_weight_of)
        self.read_usage(event, is_last=self.has_ended)

    def read_usage(self, holder: dict[str, Any], *, is_last: bool) -> None:
        if holder.get("usage"):
            usage = openai_usage.restated(self._head | holder, "prompt", "completion")
            self.meter.read(usage, is_last=is_last, has_content=bool(self._parts))

    def reply(self) -> Reply:
        # Gemini adds its cause, as in "content_filter: SAFETY".
        reason, _, details = self._finish_reason.partition(": ")
        stop_reason = "refusal" if self._refusal else _STOP_REASONS.get(reason, self._finish_reason)
        content: list[Block] = []
        arguments: dict[int, str] = {}
        for position, part in enumerate(self._parts):
            if part.kind != "tool_use":
                content.append({"type": part.kind, part.kind: "".join(part.pieces)})
                continue
            arguments[position] = tool_inputs.storable(self._arguments_of(part))
            block = call_block(part.id or f"call_{position}", part.name, arguments[position])
            content.append(block | {OPAQUE: part.opaque} if part.opaque else block)
        return Reply(
            content=jsontext.clean(self._with_what_goes_back(content)),
            stop_reason=stop_reason,
            usage=self.meter.usage,
            arguments=arguments,
            stop_details=words(self._refusal or details, 400),
            message=self._as_a_whole(),
            reported=self.meter.reported,
        )

    def _arguments_of(self, call: _Part) -> str:
        """A call without arguments may come without `{}`, but so does one that was cut off."""
        return "".join(call.pieces) or "{}" * (self._finish_reason == "tool_calls")

    def _extend(self, delta: dict[str, Any]) -> None:
        if name := next(filter(delta.get, _REASONING_FIELDS), None):
            self._reasoning_field = name
            self._write("thinking", delta[name])
        content = delta.get("content") or ""
        # Mistral's reasoning models send a list of parts.
        parts: list[Any] = content if isinstance(content, list) else [{"text": content}]
        for part in parts:
            self._write("thinking", "".join(each["text"] for each in part.get("thinking", ())))
            self._write("text", part.get("text", ""))
        self._refusal += delta.get("refusal") or ""
        for detail in delta.get("reasoning_details") or ():
            _add_detail(self._opaque.setdefault("reasoning_details", []), detail)
        if extra := delta.get("extra_content"):
            self._opaque["extra_content"] = extra
        for piece in delta.get("tool_calls") or ():
            self._extend_call(piece)

    def _write(self, kind: str, text: str) -> None:
        if not text:
            return
        at = next((at for at, part in enumerate(self._parts) if part.kind == kind), None)
        if at is None:
            at = len(self._parts)
            self._parts.append(_Part(kind))
        self._parts[at].pieces.append(text)
        self._count(text)
        self._on_text(at, kind, text)

    def _extend_call(self, piece: dict[str, Any]) -> None:
        function, index = piece.get("function") or {}, piece.get("index")
        call_id, name = str(piece.get("id") or ""), function.get("name") or ""
        call = self._calls.get(index)
        if not call or _starts_another(call, call_id, name, function.get("arguments")):
            self._parts.append(call := _Part("tool_use"))
            self._calls[index] = call
        call.id, call.name = call.id or call_id, call.name or name
        if arguments := function.get("arguments"):
            is_text = isinstance(arguments, str)
            call.pieces.append(arguments if is_text else jsontext.dumps(arguments))
            self._count(call.pieces[-1])
        if extra := piece.get("extra_content"):
            call.opaque["extra_content"] = extra

    def _with_what_goes_back(self, content: list[Block]) -> list[Block]:
        """Put the message's opaque fields on its thinking block, which may have to be made."""
        opaque: dict[str, Any] = {"fields": self._opaque} if self._opaque else {}
        # OpenRouter's details hold the same text again.
        if self._reasoning_field and "reasoning_details" not in self._opaque:
            opaque |= {"text_in": self._reasoning_field}
        if not opaque:
            return content
        if not any(block["type"] == "thinking" for block in content):
            content = [*content, {"type": "thinking", "thinking": ""}]
        return [b | {OPAQUE: opaque} if b["type"] == "thinking" else b for b in content]

    def _as_a_whole(self) -> dict[str, Any]:
        texts = {part.kind: "".join(part.pieces) for part in self._parts}
        message = {"role": "assistant", "content": texts.get("text"), **self._opaque}
        message["refusal"] = self._refusal or None
        if self._reasoning_field:
            message[self._reasoning_field] = texts["thinking"]
        calls = [
            {
                "id": part.id or f"call_{position}",
                "type": "function",
                "function": {"name": part.name, "arguments": self._arguments_of(part)},
                **part.opaque,
            }
            for position, part in enumerate(self._parts)
            if part.kind == "tool_use"
        ]
        choice = {
            "index": 0,
            "message": message | {"tool_calls": calls} if calls else message,
            "finish_reason": self._finish_reason,
            "logprobs": {"content": self._logprobs} if self._logprobs else None,
        }
        head = {key: value for key, value in self._head.items() if key != "obfuscation"}
        return head | {"object": "chat.completion", "choices": [choice]}


def _weight_of(finish_reason: str) -> int:
    """Some servers send several endings, such as one for each call. Trouble outweighs them."""
    return {"": 0, "stop": 1, "tool_calls": 2}.get(finish_reason, 3)


def _starts_another(call: _Part, call_id: str, name: str, arguments: Any) -> bool:
    """Whether a piece that has the index of `call` belongs to a new call.

    Gemini and Ollama give every call the same index, or none, and perhaps no id. Others repeat a
    call's name, or give it a new id, in each of its pieces.
    """
    if not name:
        return False
    if call.name not in ("", name) or (call_id and call.id not in ("", call_id)):
        return True
    may_be_closed = call.pieces and call.pieces[-1].rstrip()[-1:] in ("}", "")
    is_next = arguments and may_be_closed and not call_id
    return bool(is_next and tool_inputs.is_whole("".join(call.pieces)))


def _add_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """Join a piece of OpenRouter's reasoning to the one that it continues, or else append it."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = details[-1] if details else {}
    is_the_same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
    if key and is_the_same and not last.get("signature"):
        text = (last.get(key) or "") + (piece.get(key) or "")
        last |= {name: value for name, value in piece.items() if value} | {key: text}
    else:
        details.append(dict(piece))
