"""The demo's process: the order desk and the scripted model, on one loopback port."""

import json
import os
import secrets
import sys
import time
from pathlib import Path
from urllib.parse import unquote

from console.demo import messages_rules, messages_wire, script, serving
from console.demo.desk import Desk
from console.stack import orphans

WINDOW = 200_000
# Slow enough to watch it write.
SECONDS_PER_WORD = 0.045


class Handler(serving.Handler):
    desk: Desk
    token: str

    def do_GET(self) -> None:
        if self.path == "/ledger":
            self.answer(200, {"refunds": self.desk.refunds()})
        elif not self.path.startswith("/orders/"):
            self.answer(404, {"error": "Try /ledger."})
        elif self._is_authorized():
            self.answer(*self.desk.order(unquote(self.path.removeprefix("/orders/"))))

    def do_POST(self) -> None:
        try:
            body = json.loads(self.read_body())
            if self.path == "/v1/messages":
                self._play(body)
            elif self.path == "/v1/messages/count_tokens":
                self.answer(200, {"input_tokens": messages_rules.prompt_tokens(body)})
            elif self.path != "/refunds":
                self.answer(404, {"error": "Try /refunds."})
            elif self._is_authorized():
                key = self.headers.get("Idempotency-Key", "")
                self.answer(*self.desk.refund(body["order"], body["cents"], body["reason"], key))
        except (ValueError, KeyError, TypeError, AttributeError):
            self.answer_model_error(400, "invalid_request_error", "The demo cannot follow this.")

    def _is_authorized(self) -> bool:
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
    serving.Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
