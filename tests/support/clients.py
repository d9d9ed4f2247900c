import json

from ag_ui.core import Event
from django.test import Client
from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from console.accounts.tokens import token_create
from console.models import User
from tests.support.world import OPERATOR


def token_of(actor):
    return token_create(actor, User.objects.get(username=actor.name), "a test")


def bearer(actor):
    return {"Authorization": f"Bearer {token_of(actor)}"} if actor else {}


def signed_in(actor, **options):
    client = Client(SERVER_NAME="localhost", **options)
    client.force_login(User.objects.get(username=actor.name))
    return client


class Api:
    def __init__(self, actor):
        self.client = Client(SERVER_NAME="localhost", headers=bearer(actor))

    def get(self, path):
        return self.client.get(f"/api/v1{path}")

    def post(self, path, body=b"", **headers):
        content = body if isinstance(body, bytes) else json.dumps(body)
        return self.client.post(f"/api/v1{path}", content, "application/json", headers=headers)


def open_socket(web, path, actor=OPERATOR):
    return connect(web.socket_url + path, additional_headers=bearer(actor), proxy=None)


def close_code(socket, seconds):
    try:
        while True:
            socket.recv(seconds)
    except ConnectionClosed as closed:
        return closed.rcvd.code


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def assert_valid_stream(events):
    """AG-UI's schema, and its rules of order."""
    adapter, run, is_open = TypeAdapter(Event), None, set()
    for event in events:
        adapter.validate_python(event)
        family, _, part = event["type"].rpartition("_")
        keys = ("stepName", "toolCallId", "messageId", "subagentRunId")
        name = (family, next(filter(None, map(event.get, keys)), None))
        if event["type"] == "RUN_STARTED":
            assert run is None
            run = event["runId"]
            continue
        assert run, f"{event} is outside any run"
        if family == "RUN":
            assert not is_open
            assert event.get("runId", run) == run
            run = None
        elif part in ("START", "STARTED"):
            assert name not in is_open
            is_open.add(name)
        elif part in ("END", "FINISHED", "ERROR"):
            is_open.remove(name)
        elif part in ("CONTENT", "ARGS"):
            assert name in is_open
            assert event["delta"]
