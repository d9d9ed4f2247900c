"""A strict scripted model and an outside service, on real sockets."""

import json
import re
import socket
import threading
import time
from dataclasses import dataclass, field

from console.demo import messages_rules, messages_wire, serving
from tests.support.habits import Claude, Habits
from tests.support.openai_api.checks import Refusal
from tests.support.openai_api.routes import OpenAiRoutes
from tests.support.steps import (
    Edited,
    Gate,
    Refuses,
    Rewritten,
    Sends,
    asks_for_a_summary,
    calls,
    paused,
    says,
    send_stream,
)

__all__ = [
    "Answer",
    "Arrival",
    "Edited",
    "Gate",
    "Listening",
    "Model",
    "Refuses",
    "Rewritten",
    "Sends",
    "Service",
    "asks_for_a_summary",
    "calls",
    "paused",
    "says",
]


class Listening:
    def __init__(self):
        owner = self

        class Handler(serving.Handler):
            def serve(self):
                owner.serve(self)

            def hang_up(self):
                self.close_connection = True
                self.connection.shutdown(socket.SHUT_RDWR)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

        self._handler, self.port = Handler, 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        self._server = serving.Server(("127.0.0.1", self.port), self._handler)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class Model(Listening):
    """Plays the step that matches the conversation's length. A list holds a step's attempts.

    It serves Messages, Chat Completions and Responses. `requests`, `usage` and what a script is
    given are in the Messages shape on all three, and `bodies` has the requests as they were sent.
    """

    def __init__(self):
        super().__init__()
        self.window, self.habits = 200_000, Claude()
        self.bodies, self.paths = [], []
        # The path that OpenAI's routes are under.
        self.prefix, self._openai = "/v1", OpenAiRoutes(self)
        # What it lists, or None if it has no list; and the only key that it takes, if not any.
        self.ids, self.key = ["house-model", "house-model-mini"], None
        self.listings = []
        self.steps, self.requests, self.headers, self.violations, self.usage = [], [], [], [], []
        self.counted, self.count_statuses = [], []
        self.script = self._next_step

    def plays(self, *steps):
        self.steps = [list(step) if isinstance(step, list) else [step] for step in steps]
        self.script = self._next_step

    def plays_in_order(self, steps, summary="Some work was done."):
        """For a conversation that is compacted, and so gets shorter: one step per request."""
        steps = iter(steps)
        self.script = lambda body: (
            says(summary) if asks_for_a_summary(body) else next(steps, says("All done."))
        )

    def passes_its_test(self):
        """Does what Test connection asks: calls the tool that is named, and repeats its result."""

        def script(body):
            last = body["messages"][-1]["content"][0]
            if last["type"] == "tool_result":
                return says(last["content"])
            tool, name = re.search(r"`(\w+)` with the name ([\w-]+)", self.last_words).groups()
            return calls((tool, {"name": name}))

        self.script = script

    @property
    def summaries(self):
        return [body for body in self.requests if asks_for_a_summary(body)]

    def _next_step(self, body):
        position = sum(message["role"] == "assistant" for message in body["messages"])
        if position >= len(self.steps):
            return says("All done.")
        attempts = self.steps[position]
        return attempts.pop(0) if len(attempts) > 1 else attempts[0]

    def serve(self, handler):
        path, sent = handler.path.partition("?")[0], handler.read_body()
        route = path.removeprefix(self.prefix) if path.startswith(self.prefix) else None
        is_anthropic = "/messages" in path or "anthropic-version" in handler.headers
        keys = (handler.headers[name] for name in ("Authorization", "X-Api-Key", "Api-Key"))
        if self.key and self.key not in (str(key).removeprefix("Bearer ") for key in keys):
            return self._refuse(handler, is_anthropic, 401, "authentication_error", "Invalid key.")
        if handler.command == "GET" and route == "/models" and self.ids is not None:
            return self.list_models(handler, is_anthropic)
        is_known = is_anthropic or route in (*self._openai.protocols, "/responses/input_tokens")
        if handler.command != "POST" or not is_known:
            message = f"Invalid URL ({handler.command} {path})"
            return self._refuse(handler, is_anthropic, 404, "not_found_error", message)
        body = json.loads(sent)
        if path.endswith("/count_tokens"):
            return self.count(handler, body)
        if route == "/responses/input_tokens":
            return self._openai.count(handler, body)
        self.paths.append(handler.path)
        self.bodies.append(sent.decode())
        self.headers.append(handler.headers)
        if route in self._openai.protocols:
            return self._openai.reply(handler, route, body)
        return self.reply(handler, body)

    def _refuse(self, handler, is_anthropic, status, kind, message):
        if is_anthropic:
            return handler.answer_model_error(status, kind, message)
        return self._openai.refuse(handler, Refusal(message, status=status))

    def list_models(self, handler, is_anthropic):
        self.listings.append(handler.headers)
        if not is_anthropic:
            usual = {"object": "model", "created": 1_790_000_000, "owned_by": "system"}
            listed = [{"id": each} | usual for each in self.ids]
            return handler.answer(200, {"object": "list", "data": listed})
        usual = {"type": "model", "created_at": "2026-09-21T00:00:00Z"}
        listed = [{"id": each, "display_name": each} | usual for each in self.ids]
        ends = {"first_id": next(iter(self.ids), None), "last_id": next(reversed(self.ids), None)}
        return handler.answer(200, {"data": listed, "has_more": False} | ends)

    def reply(self, handler, body):
        self.requests.append(body)
        habits = self.habits if isinstance(self.habits, Habits) else Claude()
        if violation := messages_rules.violation(body, self.window) or habits.objection(body):
            self.violations.append(violation)
            return handler.answer_model_error(400, "invalid_request_error", violation)
        step = self.script(body)
        if isinstance(step, Refuses):
            error = {"type": step.kind, "message": step.message, "details": step.details}
            return handler.answer(step.status, {"type": "error", "error": error}, step.headers)
        if isinstance(step, Sends):
            return handler.answer(step.status, step.body)
        edited = step if isinstance(step, Edited) else Edited(step, list)
        events = list(messages_wire.events(body, edited.turn))
        self.usage.append(events[0]["message"]["usage"] | events[-2]["usage"])
        return send_stream(handler, edited.edit(habits.stream(events)), messages_wire.encode)

    def count(self, handler, body):
        self.counted.append(body)
        self.count_headers = handler.headers
        if self.count_statuses:
            return handler.answer_model_error(self.count_statuses.pop(0), "api_error", "No.")
        assert not body.keys() & {"max_tokens", "stream"}
        self.violations += filter(None, [messages_rules.violation(body | {"max_tokens": 1}, 10**9)])
        return handler.answer(200, {"input_tokens": messages_rules.prompt_tokens(body)})

    @property
    def results(self):
        """The tool results in the last request, oldest first."""
        blocks = [
            block for message in self.requests[-1]["messages"] for block in message["content"]
        ]
        return [block for block in blocks if block["type"] == "tool_result"]

    @property
    def last_words(self):
        blocks = self.requests[-1]["messages"][-1]["content"]
        return "\n".join(block["text"] for block in blocks if block["type"] == "text")


@dataclass
class Arrival:
    method: str
    path: str
    headers: object
    body: bytes
    at: float = field(default_factory=time.time)

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def key(self):
        return self.headers["Idempotency-Key"]


@dataclass
class Answer:
    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)
    gate: Gate | None = None
    hang_up: bool = False
    # False for a write that the service loses before acting on it.
    acts: bool = True


class Service(Listening):
    """Records every arrival. `/ledger` lists the keys of the writes that it acted on."""

    def __init__(self):
        super().__init__()
        self.arrivals, self.ledger, self._answers = [], [], {}

    def answers(self, path, *answers):
        """The last answer repeats. An answer may be a function of the arrival."""
        self._answers[path] = list(answers)

    def at(self, path):
        return [arrival for arrival in self.arrivals if arrival.path.startswith(path)]

    def serve(self, handler):
        arrival = Arrival(handler.command, handler.path, handler.headers, handler.read_body())
        self.arrivals.append(arrival)
        queue = next(
            (q for path, q in self._answers.items() if arrival.path.startswith(path)), None
        )
        answer = (queue.pop(0) if len(queue) > 1 else queue[0]) if queue else Answer()
        answer = answer(arrival) if callable(answer) else answer
        if arrival.method != "GET" and answer.acts:
            self.ledger.append(arrival.key)
        if answer.gate:
            answer.gate.hold()
        if answer.hang_up:
            return handler.hang_up()
        usual = {"keys": self.ledger} if arrival.path == "/ledger" else {"ok": arrival.path}
        body = usual if answer.body is None else answer.body
        return handler.answer(answer.status, body, answer.headers)
