"""An imitation of Slack's Web API and Socket Mode.

Arguments and errors follow Slack's OpenAPI document, and payloads the samples in its Java SDK.
Blocks must also pass the validators of its Python SDK.
"""

import copy
import itertools
import json
import queue
import threading
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from urllib.parse import parse_qsl

from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.servers import Listening
from tests.support.waiting import until

BOT, APP, CHANNEL, TEAM = "xoxb-1-bot-token-4f2a", "xapp-1-app-token-9c7e", "C0123", "T01"
# What Slack gives a trigger and an acknowledgement.
PATIENCE_SECONDS = 3


class Refusal(Exception):
    pass


def demand(is_so, error="invalid_blocks"):
    if not is_so:
        raise Refusal(error)


def check_text(text, longest):
    demand(text["type"] in ("plain_text", "mrkdwn") and 0 < len(text["text"]) <= longest)


def check_blocks(blocks, most):
    demand(0 < len(blocks) <= most)
    for block in blocks:
        try:
            # The SDK drops a field that Slack does not know.
            demand(Block.parse(copy.deepcopy(block)).to_dict() == block)
        except SlackObjectFormationError:
            raise Refusal("invalid_blocks") from None
        demand(block["type"] in ("section", "context", "actions", "input"))
        if block["type"] == "section":
            check_text(block["text"], 3000)
        elif block["type"] == "context":
            demand(0 < len(block["elements"]) <= 10)
            for each in block["elements"]:
                check_text(each, 3000)
        elif block["type"] == "actions":
            ids = [each["action_id"] for each in block["elements"]]
            demand(0 < len(ids) == len(set(ids)) <= 25)
            for each in block["elements"]:
                check_text(each["text"], 75)
                demand(len(each.get("value", "")) <= 2000 and len(each.get("url", "")) <= 3000)
                demand(each.get("style", "primary") in ("primary", "danger"))
        else:
            check_text(block["label"], 2000)
            demand(len(options := block["element"].get("options", [])) <= 10)
            for each in options:
                check_text(each["text"], 75)


def text_in(message):
    parts = (each for block in message["blocks"] for each in block.get("elements", [block]))
    texts = (each["text"] for each in parts if "text" in each and each["type"] != "button")
    return "\n".join(text if isinstance(text, str) else text["text"] for text in texts)


def buttons_of(message):
    return {each["action_id"]: each for each in message["blocks"][-1].get("elements", [])}


class Slack(Listening):
    def __init__(self):
        super().__init__()
        self.messages, self.whispers, self.views, self.refused = [], [], [], []
        # Errors to answer the next calls with.
        self.errors, self.sockets = [], []
        self._triggers, self._tickets, self._turn = {}, set(), itertools.count()
        self._acks = defaultdict(queue.SimpleQueue)
        self._socket_server = serve(self._hold, "127.0.0.1", 0)
        threading.Thread(target=self._socket_server.serve_forever, daemon=True).start()
        self.definition = {
            "bot_token": BOT,
            "app_token": APP,
            "channel": CHANNEL,
            "api_url": self.url,
        }

    def close(self):
        self._socket_server.shutdown()
        self.stop()

    def serve(self, handler):
        method, sent = handler.path.strip("/"), handler.read_body()
        is_json = handler.headers.get("Content-Type", "").startswith("application/json")
        body = json.loads(sent or "{}") if is_json else dict(parse_qsl(sent.decode()))
        if self.errors and (error := self.errors.pop(0)):
            status = 429 if error == "ratelimited" else 200
            return handler.answer(
                status, {"ok": False, "error": error}, {"Retry-After": "1"} if status == 429 else {}
            )
        try:
            token = handler.headers.get("Authorization", "").removeprefix("Bearer ")
            demand(token in (BOT, APP), "invalid_auth")
            demand((token == APP) == (method == "apps.connections.open"), "not_allowed_token_type")
            answer = {"ok": True} | getattr(self, "_" + method.replace(".", "_"))(**body)
        except Refusal as refusal:
            self.refused.append(str(refusal))
            answer = {"ok": False, "error": str(refusal)}
        return handler.answer(200, answer)

    def refresh(self):
        """Asks each connection to make way for a new one, as Slack does every few hours."""
        old = list(until(lambda: self.sockets))
        for each in old:
            each.send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
        until(lambda: self.sockets and not set(old) & set(self.sockets))

    def click(self, user, message, action, seconds_ago=0):
        """Returns the payload, which `deliver` can bring again."""
        self._triggers[trigger := uuid.uuid4().hex] = time.monotonic() - seconds_ago
        pressed = buttons_of(message)[action] | {"action_ts": f"{time.time():.6f}"}
        payload = {"type": "block_actions", "trigger_id": trigger, "actions": [pressed]}
        self.deliver(payload := payload | self._from(user) | {"channel": {"id": CHANNEL}})
        return payload

    def submit(self, user, text, remember=None):
        """Sends the last form that was opened, and returns its errors."""
        view = self.views[-1]
        values = {"text": {"text": {"type": "plain_text_input", "value": text or None}}}
        for block in (block for block in view["blocks"] if block.get("block_id") == "remember"):
            ticked = [each for each in block["element"]["options"] if each["value"] == remember]
            values["remember"] = {"remember": {"type": "checkboxes", "selected_options": ticked}}
        payload = {"type": "view_submission", "view": view | {"state": {"values": values}}}
        errors = self.deliver(payload | self._from(user)).get("errors", {})
        assert errors.keys() <= {block.get("block_id") for block in view["blocks"]}
        return errors.get("text")

    def deliver(self, payload):
        """Gives a payload to one connection, each in turn, and returns its acknowledgement's."""
        sockets, envelope = until(lambda: self.sockets), uuid.uuid4().hex
        about = {"type": "interactive", "envelope_id": envelope}
        about["accepts_response_payload"] = payload["type"] == "view_submission"
        sockets[next(self._turn) % len(sockets)].send(json.dumps(about | {"payload": payload}))
        return self._acks[envelope].get(timeout=PATIENCE_SECONDS).get("payload") or {}

    def _from(self, user):
        return {"user": {"id": f"U{user}", "username": user, "team_id": TEAM}, "team": {"id": TEAM}}

    def _hold(self, socket):
        self._tickets.remove(socket.request.path.partition("ticket=")[2])
        socket.send(json.dumps({"type": "hello"}))
        self.sockets.append(socket)
        with suppress(ConnectionClosed):
            for text in socket:
                self._acks[json.loads(text)["envelope_id"]].put(json.loads(text))
        self.sockets.remove(socket)

    def _apps_connections_open(self, token=APP):
        self._tickets.add(ticket := uuid.uuid4().hex)
        return {
            "url": f"ws://127.0.0.1:{self._socket_server.socket.getsockname()[1]}/link?ticket={ticket}"
        }

    def _checked(self, channel, text, blocks):
        demand(channel == CHANNEL, "channel_not_found")
        demand(text, "no_text")
        if blocks is not None:
            check_blocks(blocks, 50)
        return {"text": text, "blocks": blocks}

    def _chat_postMessage(self, channel, text, blocks=None, unfurl_links=True, unfurl_media=True):
        message = self._checked(channel, text, blocks) | {
            "ts": f"1800000000.{len(self.messages):06}"
        }
        self.messages.append(message)
        return {"channel": channel, "ts": message["ts"]}

    def _chat_update(self, channel, ts, text, blocks):
        places = [at for at, each in enumerate(self.messages) if each["ts"] == ts]
        demand(places, "message_not_found")
        demand(len(text) <= 4000, "msg_too_long")
        self.messages[places[0]] = self._checked(channel, text, blocks) | {"ts": ts}
        return {"channel": channel, "ts": ts}

    def _chat_postEphemeral(self, channel, user, text, blocks):
        self.whispers.append((user, text_in(self._checked(channel, text, blocks))))
        return {}

    def _views_open(self, trigger_id, view):
        demand(trigger_id in self._triggers, "exchanged_trigger_id")
        demand(
            time.monotonic() - self._triggers.pop(trigger_id) < PATIENCE_SECONDS,
            "expired_trigger_id",
        )
        check_blocks(view["blocks"], 100)
        check_text(view["title"], 24)
        check_text(view["submit"], 24)
        demand(len(view["private_metadata"]) <= 3000, "invalid_arguments")
        self.views.append(view | {"id": f"V{uuid.uuid4().hex}"})
        return {"view": self.views[-1]}
