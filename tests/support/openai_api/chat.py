"""`/chat/completions`: a scripted reply as chunks, or as one completion."""

import secrets
import time
from collections import defaultdict
from dataclasses import dataclass, field

from tests.support.habits import unnamed
from tests.support.openai_api import chat_requests
from tests.support.openai_api.checks import Refusal

DONE = b"data: [DONE]\n\n"
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


@dataclass
class IssuedCall:
    """A call as it was first streamed, with the thinking that came before it."""

    call: dict
    thoughts: str
    signatures: list
    # The messages that it answered, which a compaction changes.
    before: list


class Chat:
    encode = staticmethod(unnamed)

    def __init__(self):
        # By the model's id, and then the call's.
        self._issued = defaultdict(dict)

    def read(self, body, habits):
        model = str(body.get("model"))
        request = chat_requests.read(body, habits, self._issued[model])
        for message in request["messages"]:
            self._refuse_foreign_thoughts(model, message["content"])
        return request

    def _refuse_foreign_thoughts(self, model, blocks):
        """Stricter than the real servers, which cannot tell whose plain thoughts they are given."""
        ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if not ids or not blocks[0].get("thinking", "").strip():
            return
        if ids[0] not in self._issued[model]:
            raise Refusal("This reasoning was not written by this model.", "messages")

    def too_long(self, habits, size, window):
        return habits.too_long(size, window)

    def stream(self, body, habits, counts):
        return _Stream(body, habits, counts, self._issued[body["model"]]).translate

    def whole(self, chunks):
        """The completion that a request without `stream` gets."""
        message, calls, reason = {"role": "assistant", "content": None}, [], None
        for choice in (choice for chunk in chunks for choice in chunk["choices"]):
            reason, delta = choice["finish_reason"] or reason, dict(choice["delta"])
            for call in delta.pop("tool_calls", []):
                if "id" in call:
                    calls.append({key: call[key] for key in call if key != "index"})
                else:
                    calls[-1]["function"]["arguments"] += call["function"]["arguments"]
            for key, piece in delta.items():
                if key != "role" and (piece or (piece == "" and key != "content")):
                    message[key] = message[key] + piece if message.get(key) else piece
        message |= {"tool_calls": calls} if calls else {}
        choice = {"index": 0, "message": message, "finish_reason": reason, "logprobs": None}
        return chunks[-1] | {"object": "chat.completion", "choices": [choice]}


@dataclass
class _Stream:
    body: dict
    habits: object
    counts: dict
    issued: dict
    id: str = field(default_factory=lambda: f"chatcmpl-{secrets.token_hex(12)}")
    calls: dict = field(default_factory=dict)
    thoughts: str = ""
    signatures: list = field(default_factory=list)

    def translate(self, event):
        """Returns the chunks for one Messages event. An event that makes no sense goes as it is."""
        match event:
            case {"type": "message_start"}:
                return [*self.habits.opening, *self._delta(self.habits.first_delta())]
            case {"type": "content_block_start", "content_block": {"type": "tool_use"} as block}:
                function = {"name": block["name"], "arguments": ""}
                call = {"id": block["id"], "type": "function", "function": function}
                call = self.calls[event["index"]] = self.habits.call(call, len(self.calls))
                issued = IssuedCall(call, self.thoughts, [*self.signatures], self.body["messages"])
                self.issued.setdefault(block["id"], []).append(issued)
                return [] if self.habits.sends_calls_whole else self._delta({"tool_calls": [call]})
            case {"type": "content_block_delta", "delta": delta}:
                return self._delta(self._piece(event["index"], delta))
            case {"type": "content_block_stop", "index": index} if index in self.calls:
                is_due = self.habits.sends_calls_whole
                return self._delta({"tool_calls": [self.calls[index]]}) if is_due else []
            case {"type": "ping" | "content_block_start" | "content_block_stop"}:
                return []
            case {"type": "message_delta", "delta": end}:
                return self._ending(end)
            case {"type": "message_stop"}:
                return [DONE]
            case {"type": "error"}:
                return list(self.habits.failure)
            case {"type": "content_block_delta"}:
                return [self._chunk([{"index": 0, "delta": event["index"]}])]
        return [event]

    def _piece(self, index, delta):
        match delta["type"]:
            case "text_delta":
                return {"content": delta["text"]}
            case "thinking_delta":
                self.thoughts += delta["thinking"]
                return self.habits.thought(delta["thinking"])
            case "signature_delta":
                self.signatures.append(delta["signature"])
                return self.habits.signed(delta["signature"])
            case "input_json_delta" if self.habits.sends_calls_whole:
                self.calls[index]["function"]["arguments"] += delta["partial_json"]
            case "input_json_delta":
                piece = {"arguments": delta["partial_json"]}
                return {"tool_calls": [{"index": self.calls[index]["index"], "function": piece}]}
        return None

    def _ending(self, end):
        reason, refusal = _FINISH_REASONS.get(end["stop_reason"], end["stop_reason"]), []
        if explanation := (end.get("stop_details") or {}).get("explanation"):
            reason, refusal = "stop", self._delta({"refusal": explanation})
        choice = {"index": 0, "delta": {}, "finish_reason": self.habits.finish_reason(reason)}
        if not self._reports_usage:
            return [*refusal, self._chunk([choice])]
        usage = {"usage": self.habits.usage(**self.counts)}
        if self.habits.counts_in_every_chunk:
            return [*refusal, self._chunk([choice]) | usage]
        return [*refusal, self._chunk([choice]), self._chunk([]) | usage]

    @property
    def _reports_usage(self):
        is_asked = (self.body.get("stream_options") or {}).get("include_usage")
        is_due = is_asked or self.habits.reports_usage_unasked or not self.body.get("stream")
        return is_due and self.habits.reports_usage

    def _delta(self, delta):
        return [self._chunk([{"index": 0, "delta": delta, "finish_reason": None}])] if delta else []

    def _chunk(self, choices):
        chunk = {"id": self.id, "object": "chat.completion.chunk", "created": int(time.time())}
        chunk |= {"model": self.body["model"], "choices": choices}
        if not self._reports_usage:
            return chunk
        so_far = self.habits.usage(**self.counts | {"reply": 1, "thought": 0})
        return chunk | {"usage": so_far if self.habits.counts_in_every_chunk else None}
