"""The demo's process: the order desk and the scripted model, on one loopback port."""

import json
import os
import secrets
import sys
import threading
import time
from pathlib import Path
from urllib.parse import unquote

from console.demo import coding, git_server, messages_rules, messages_wire, sales, script, serving
from console.demo.desk import Answer, Desk
from console.stack import orphans

WINDOW = 200_000
# Slow enough that a person can watch the scripted model write.
SECONDS_PER_WORD = 0.045
_BOOKS = ("refunds", "charges", "quotations")
_creating = threading.Lock()


class Handler(serving.Handler):
    """Serves the order desk, its git repository, and the scripted model under /v1/messages."""

    desk: Desk
    token: str
    repositories: Path

    def do_GET(self) -> None:
        kind, _, key = map(unquote, self.path[1:].partition("/"))
        if kind == "shop.git":
            self._serve_the_repository()
        elif kind == "ledger":
            books = {name: self.desk.booked(name[:2]) for name in _BOOKS}
            self.answer(200, books | {"requests": self.desk.requests})
        elif kind not in ("orders", "enquiries", "customers", "stock"):
            self.answer(404, {"error": "Try /ledger."})
        elif self._is_authorized():
            self.answer(*self.desk.order(key) if kind == "orders" else sales.look_up(kind, key))

    def do_POST(self) -> None:
        if self.path.startswith("/shop.git/"):
            return self._serve_the_repository()
        try:
            body = json.loads(self.read_body())
            if self.path == "/v1/messages":
                self._play(body)
            elif self.path == "/v1/messages/count_tokens":
                self.answer(200, {"input_tokens": messages_rules.prompt_tokens(body)})
            elif self.path[1:] not in _BOOKS:
                self.answer(404, {"error": "Try /refunds."})
            elif self._is_authorized():
                self.answer(*self._write(body, self.headers.get("Idempotency-Key", "")))
        except (ValueError, KeyError, TypeError, AttributeError):
            self.answer_model_error(400, "invalid_request_error", "The demo cannot follow this.")
        return None

    def _serve_the_repository(self) -> None:
        with _creating:
            coding.make_the_repository(self.repositories)
        self.answer(*git_server.answer_to(self, self.repositories, self.token))

    def _write(self, body: messages_rules.Json, key: str) -> Answer:
        if self.path == "/refunds":
            return self.desk.refund(body["order"], body["cents"], body["reason"], key)
        if self.path == "/charges":
            return self.desk.charge(body["refund"], body["cents"], key)
        return sales.send_quotation(self.desk, body["enquiry"], body["cents"], body["text"], key)

    def _is_authorized(self) -> bool:
        self.desk.count_a_request()
        given = self.headers.get("Authorization", "").encode()
        if not (matches := secrets.compare_digest(given, f"Bearer {self.token}".encode())):
            self.answer(401, {"error": "The order desk needs its token."})
        return matches

    def _play(self, body: messages_rules.Json) -> None:
        if violation := messages_rules.violation(body, WINDOW):
            return self.answer_model_error(400, "invalid_request_error", violation)
        turn = script.next_turn(body)
        self.begin_stream()
        for event in messages_wire.events(body, turn):
            self.stream(messages_wire.encode(event))
            if event.get("delta", {}).get("type") == "text_delta":
                time.sleep(SECONDS_PER_WORD)
        return self.stream(b"")


if __name__ == "__main__":
    orphans.stop_with_supervisor()
    Handler.desk, Handler.token = Desk(Path(sys.argv[2])), os.environ["ORDER_DESK_TOKEN"]
    Handler.repositories = Path(sys.argv[2]).with_name("demo-git")
    serving.Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
