"""Serves OpenAI's routes for a scripted `Model`."""

import json

from console.demo import messages_wire
from console.demo.messages_rules import prompt_tokens, tokens_in
from tests.support.openai_api.chat import Chat
from tests.support.openai_api.checks import Refusal
from tests.support.openai_api.habits import OpenAi
from tests.support.openai_api.responses import Responses
from tests.support.steps import Edited, Refuses, Rewritten, Sends, send_stream

# What a reply may come to when the request has no limit that the server heeds.
LONGEST_REPLY = 128_000


class OpenAiRoutes:
    def __init__(self, model):
        self.model = model
        self.protocols = {"/chat/completions": Chat(), "/responses": Responses()}

    @property
    def habits(self):
        return self.model.habits if isinstance(self.model.habits, OpenAi) else OpenAi()

    def refuse(self, handler, refusal, headers=None):
        handler.answer(*self.habits.refusing(refusal), headers)

    def count(self, handler, body):
        try:
            request = self.protocols["/responses"].read(body, self.habits)
        except Refusal as refusal:
            self.model.violations.append(refusal.message)
            return self.refuse(handler, refusal)
        self.model.counted.append(request)
        self.model.count_headers = handler.headers
        if self.model.count_statuses:
            return self.refuse(handler, Refusal("No.", status=self.model.count_statuses.pop(0)))
        counted = {"object": "response.input_tokens", "input_tokens": prompt_tokens(request)}
        return handler.answer(200, counted)

    def reply(self, handler, route, body):
        protocol, request = self.protocols[route], body
        try:
            request = protocol.read(body, self.habits) | {"stream": bool(body.get("stream"))}
            self._check_limit(request)
        except Refusal as refusal:
            self.model.violations.append(refusal.message)
            return self.refuse(handler, refusal)
        finally:
            self.model.requests.append(request)
        size = prompt_tokens(request)
        size += (request["max_tokens"] or 0) if self.habits.reserves_the_reply else 0
        if size > self.model.window:
            # Recorded in Claude's words, so that a test can expect an overflow on any protocol.
            self.model.violations.append(f"prompt is too long: {size} tokens")
            return self.refuse(handler, protocol.too_long(self.habits, size, self.model.window))
        step = self.model.script(request)
        if isinstance(step, Refuses):
            return self._refuse_as_scripted(handler, protocol, step)
        if isinstance(step, Sends):
            return handler.answer(step.status, step.body)
        rewritten = step if isinstance(step, Rewritten) else Rewritten(step, list)
        pieces = rewritten.edit(self._pieces(protocol, body, request, rewritten.turn))
        if body.get("stream"):
            return send_stream(handler, pieces, protocol.encode)
        if "hang up" in pieces:
            return handler.hang_up()
        for gate in (piece for piece in pieces if hasattr(piece, "hold")):
            gate.hold()
        return handler.answer(200, protocol.whole([p for p in pieces if isinstance(p, dict)]))

    def _check_limit(self, request):
        if (limit := request["max_tokens"] or 0) > LONGEST_REPLY:
            raise Refusal(
                f"max_tokens is too large: {limit}. This model supports at most {LONGEST_REPLY} "
                f"completion tokens, whereas you provided {limit}.",
                "max_tokens",
                "invalid_value",
            )

    def _refuse_as_scripted(self, handler, protocol, step):
        """Says in this server's words what the step says in Claude's."""
        if "spend_limit" in str(step.details) and self.habits.out_of_money:
            return handler.answer(*self.habits.out_of_money, step.headers)
        refusal = Refusal(step.message, status=503 if step.status == 529 else step.status)
        if step.message.startswith("prompt is too long"):
            refusal = protocol.too_long(self.habits, self.model.window + 1, self.model.window)
        return self.refuse(handler, refusal, step.headers)

    def _pieces(self, protocol, body, request, step):
        edited = step if isinstance(step, Edited) else Edited(step, list)
        asked = request | {"max_tokens": request["max_tokens"] or LONGEST_REPLY}
        # These servers cache without being asked.
        asked |= {"cache_control": {}} if self.habits.caches else {}
        events = list(messages_wire.events(asked, edited.turn))
        translate = protocol.stream(body, self.habits, self._counts(events, edited.turn))
        # Through JSON, so that no piece shares anything with the script or with another piece.
        return [
            json.loads(json.dumps(piece)) if isinstance(piece, dict) else piece
            for event in edited.edit(events)
            for piece in (translate(event) if isinstance(event, dict) else [event])
        ]

    def _counts(self, events, turn):
        """Records the reply's usage in the Messages shape, and returns it as OpenAI splits it."""
        usage = events[0]["message"]["usage"] | events[-2]["usage"]
        if not self.habits.reports_cache_writes:
            usage["input_tokens"] += usage.pop("cache_creation_input_tokens", 0)
        self.model.usage.append(usage)
        thoughts = [block for block in turn.blocks if "thinking" in block["type"]]
        return {
            "prompt": sum(usage.values()) - usage["output_tokens"],
            "cached": usage.get("cache_read_input_tokens", 0),
            "written": usage.get("cache_creation_input_tokens", 0),
            "reply": usage["output_tokens"],
            "thought": min(tokens_in(thoughts), usage["output_tokens"]) if thoughts else 0,
        }
