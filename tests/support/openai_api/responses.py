"""`/responses`: a scripted reply as events, or as one response."""

import copy
import itertools
import secrets
import time

from console.demo import messages_wire
from tests.support.openai_api import responses_requests
from tests.support.openai_api.checks import Refusal

_COMPLETE = ("end_turn", "stop_sequence", "tool_use")
_INCOMPLETE = {
    "max_tokens": "max_output_tokens",
    "model_context_window_exceeded": "max_output_tokens",
    "refusal": "content_filter",
}


class Responses:
    encode = staticmethod(messages_wire.encode)

    def __init__(self):
        self.reasonings, self.reasoning_before = {}, {}

    def read(self, body, habits):
        return responses_requests.read(body, self.reasonings, self.reasoning_before)

    def too_long(self, habits, size, window):
        message = (
            "Your input exceeds the context window of this model. "
            "Please adjust your input and try again."
        )
        return Refusal(message, "input", "context_length_exceeded")

    def stream(self, body, habits, counts):
        return _Stream(self, body, counts if habits.reports_usage else None).translate

    def whole(self, events):
        return events[-1]["response"]


def _new_id(prefix):
    return f"{prefix}_{secrets.token_hex(24)}"


class _Stream:
    def __init__(self, server, body, counts):
        self.server, self.body, self.counts = server, body, counts
        self.id, self.numbers = _new_id("resp"), itertools.count()
        # By the index of the Messages block. Dictionaries keep the order of the output.
        self.items = {}
        self.shows_thoughts = bool((body.get("reasoning") or {}).get("summary"))

    def translate(self, event):
        """Returns the events for one Messages event. One that makes no sense stays senseless."""
        # Copied one by one, as the item that an event shows goes on growing.
        return [
            copy.deepcopy(each) | {"sequence_number": next(self.numbers)}
            for each in self._events(event)
        ]

    def _events(self, event):
        match event:
            case {"type": "message_start"}:
                for name in ("created", "in_progress"):
                    yield {"type": f"response.{name}", "response": self._response("in_progress")}
            case {"type": "content_block_start", "index": index, "content_block": block}:
                yield from self._start(index, block)
            case {"type": "content_block_delta", "index": index} if index not in self.items:
                yield {"type": "response.output_text.delta", "output_index": index}
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                yield from self._piece(index, delta)
            case {"type": "content_block_stop", "index": index}:
                yield from self._stop(index)
            case {"type": "message_delta", "delta": end}:
                yield from self._ending(end)
            case {"type": "error", "error": error}:
                failure = {"code": "server_error", "message": error["message"]}
                yield {
                    "type": "response.failed",
                    "response": self._response("failed", error=failure),
                }
            case {"type": "ping" | "message_stop"}:
                pass
            case _:
                yield event

    def _start(self, index, block):
        if block["type"] == "tool_use":
            item = {"id": _new_id("fc"), "type": "function_call", "status": "in_progress"}
            item |= {"call_id": block["id"], "name": block["name"], "arguments": ""}
        elif block["type"] in ("text", "refusal"):
            item = {"id": _new_id("msg"), "type": "message", "status": "in_progress"}
            item |= {"role": "assistant", "content": []}
        else:
            # The SDK warns that the encrypted content is not whole until the item is done.
            item = {"id": _new_id("rs"), "type": "reasoning", "summary": []}
            item["encrypted_content"] = "gAAAAA"
        before = next(reversed(self.items.values()), {})
        if before.get("type") == "reasoning" and item["type"] != "reasoning":
            self.server.reasoning_before[item["id"]] = before["id"]
        self.items[index] = item
        yield self._about_item(index, "added")
        if item["type"] == "message":
            part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
            part = part if block["type"] == "text" else {"type": "refusal", "refusal": ""}
            item["content"].append(part)
            yield self._about(index, "content_part.added", content_index=0, part=part)

    def _piece(self, index, delta):
        item = self.items[index]
        match delta:
            case {"text": words}:
                item["content"][0]["text"] += words
                yield self._about(
                    index, "output_text.delta", content_index=0, delta=words, logprobs=[]
                )
            case {"refusal": words}:
                item["content"][0]["refusal"] += words
                yield self._about(index, "refusal.delta", content_index=0, delta=words)
            case {"partial_json": piece}:
                item["arguments"] += piece
                yield self._about(index, "function_call_arguments.delta", delta=piece)
            case {"thinking": words} if self.shows_thoughts:
                if not item["summary"]:
                    item["summary"].append(part := {"type": "summary_text", "text": ""})
                    yield self._about_summary(index, "part.added", part=part)
                item["summary"][0]["text"] += words
                yield self._about_summary(index, "text.delta", delta=words)

    def _stop(self, index):
        item = self.items[index]
        if item["type"] == "reasoning":
            for part in item["summary"]:
                yield self._about_summary(index, "text.done", text=part["text"])
                yield self._about_summary(index, "part.done", part=part)
            item["encrypted_content"] += secrets.token_urlsafe(96)
            self.server.reasonings[item["encrypted_content"]] = self.body["model"], item["id"]
        elif item["type"] == "message":
            part = item["content"][0]
            said = {key: part[key] for key in part.keys() & {"text", "logprobs", "refusal"}}
            yield self._about(index, f"{part['type']}.done", content_index=0, **said)
            yield self._about(index, "content_part.done", content_index=0, part=part)
        else:
            call = {"name": item["name"], "arguments": item["arguments"]}
            yield self._about(index, "function_call_arguments.done", **call)
        if "status" in item:
            item["status"] = "completed"
        yield self._about_item(index, "done")

    def _ending(self, end):
        reason = end["stop_reason"]
        if explanation := (end.get("stop_details") or {}).get("explanation"):
            yield from self._start("refusal", {"type": "refusal"})
            yield from self._piece("refusal", {"refusal": explanation})
            yield from self._stop("refusal")
            reason = "end_turn"
        status = "completed" if reason in _COMPLETE else "incomplete"
        details = None if reason in _COMPLETE else {"reason": _INCOMPLETE.get(reason, reason)}
        usage = self.counts and _usage(**self.counts)
        response = self._response(status, incomplete_details=details, usage=usage)
        yield {"type": f"response.{status}", "response": response}

    def _about_item(self, index, stage):
        place = {"output_index": list(self.items).index(index), "item": self.items[index]}
        return {"type": f"response.output_item.{stage}"} | place

    def _about_summary(self, index, name, **more):
        return self._about(index, f"reasoning_summary_{name}", summary_index=0, **more)

    def _about(self, index, name, /, **more):
        place = {"item_id": self.items[index]["id"], "output_index": list(self.items).index(index)}
        return {"type": f"response.{name}"} | place | more

    def _response(self, status, **more):
        echoed = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "store": True}
        echoed |= {"instructions": None, "max_output_tokens": None, "model": None}
        return {
            "id": self.id,
            "object": "response",
            "created_at": int(time.time()),
            "status": status,
            "output": list(self.items.values()),
            "service_tier": "default",
            **{name: self.body.get(name, usual) for name, usual in echoed.items()},
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **more,
        }


def _usage(prompt, cached, written, reply, thought):
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
        "output_tokens": reply,
        "output_tokens_details": {"reasoning_tokens": thought},
        "total_tokens": prompt + reply,
    }
