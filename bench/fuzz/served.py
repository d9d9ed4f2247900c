"""Parsers that need an installation: Postgres, a web process and a scripted model on loopback."""

import base64
import hashlib
import hmac
import io
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlencode

import httpx2
from django.db import connection
from django.http import QueryDict
from django.utils import timezone
from standardwebhooks import Webhook

from approvals import signing
from approvals.errors import Forbidden, Invalid
from bench.fuzz.mutation import Chance, encoded
from bench.fuzz.parser import Refused, fuzzed
from console.accounts.users import user_add
from console.demo import messages_wire, serving
from console.pages.common.periods import Period
from console.stack import database
from runs import access
from runs.actions import steering
from runs.config.changes import secret_set
from runs.core.format import entries as e
from runs.core.format.status import STOPPED
from runs.core.values import search_terms
from runs.doors.model_proxy_routes import PATHS
from runs.history import evidence
from runs.journal import files
from runs.journal.verification import Verifier
from runs.models import Breaker
from runs.triggers import webhooks
from tests.support.clients import bearer, signed_in
from tests.support.fixtures import is_listening
from tests.support.processes import MANAGE, Process, free_port
from tests.support.servers import Model, calls
from tests.support.waiting import until
from tests.support.world import ADMIN, OPERATOR, PAY, READ, World, model_config

HOOK_SECRET = "whsec_" + base64.b64encode(b"the secret of a hook").decode()
ASKED = {"model": "any", "max_tokens": 2000, "messages": [{"role": "user", "content": "Hello."}]}
_TURN = calls(READ, saying="Looking.")
_TURN.blocks[1]["id"] = "toolu_1"
_TURN.blocks.insert(0, messages_wire.thinking("Hm."))
STREAM = list(messages_wire.events(ASKED, _TURN))
STREAM[0]["message"]["id"] = "msg_1"
_WHOLE_REPLIES = {
    "/v1/chat/completions": {
        "choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}]
    },
    "/v1/responses": {"status": "completed", "output": []},
}
here = SimpleNamespace()


class Lenient(Model):
    """Answers anything. The next reply may be given as bytes."""

    next_reply: bytes | None = None

    def serve(self, handler: serving.Handler) -> None:
        handler.read_body()
        if handler.path.endswith(("/count_tokens", "/input_tokens")):
            return handler.answer(200, {"input_tokens": 10})
        if whole := _WHOLE_REPLIES.get(handler.path):
            return handler.answer(200, whole)
        usual = messages_wire.events(ASKED, messages_wire.Turn([messages_wire.text("Done.")]))
        reply, self.next_reply = self.next_reply, None
        reply = b"".join(map(messages_wire.encode, usual)) if reply is None else reply
        return handler.answer(200, reply, {"Content-Type": "text/event-stream"})


@contextmanager
def installation() -> Iterator[None]:
    with database.ready(), ExitStack() as stack:
        for actor in (ADMIN, OPERATOR):
            user_add(ADMIN, actor.name, actor.role, ())
        stack.callback((world := World()).close)
        stack.callback((model := Lenient()).stop)
        file = files.file_upload(OPERATOR, "a.txt", b"Hello.")
        run = world.approve_and_work(world.run(calls(READ), calls(PAY), files=[file.id]))
        evidence.export(ADMIN, run.id, (exported := io.BytesIO()).write)
        secret_set(ADMIN, "hook", HOOK_SECRET)
        hook = {"agent": "agent", "secret": "${secret:hook}", "dedupe": "body.id"}
        world.configure(
            models={"model": {"base_url": model.url}},
            triggers={auth: hook | {"auth": auth} for auth in ("standard", "github", "bearer")},
        )
        world.configure(
            models={api: model_config(model, api) for api in _OF_OPENAI},
            agents={api: {"model": api, "instructions": "Help."} for api in _OF_OPENAI},
        )
        world.agent(hold_seconds=0, retry={"attempts": 1})
        web = Process([*MANAGE, "web", "--port", port := free_port()])
        stack.callback(web.wait)
        stack.callback(web.popen.kill)
        until(lambda: is_listening(port), 90)
        client = httpx2.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers=bearer(OPERATOR) | {"Accept": "application/json, text/event-stream"},
            cookies={name: each.value for name, each in signed_in(ADMIN).cookies.items()},
            timeout=30,
            trust_env=False,
        )
        vars(here).update(world=world, model=model, web=web, http=client, runs=0, logged=0)
        here.evidence, here.keys = exported.getvalue(), signing.trusted_keys()
        _allow_only({port, model.port, world.model.port, world.service.port})
        yield


def _allow_only(ports: set[int]) -> None:
    def check(event: str, arguments: tuple[Any, ...]) -> None:
        address = {"socket.connect": arguments[1:2], "socket.getaddrinfo": [arguments]}.get(event)
        if address and (
            address[0][0] not in ("127.0.0.1", b"127.0.0.1") or address[0][1] not in ports
        ):
            raise SystemExit(f"A parser tried to reach {address[0][:2]}.")

    sys.addaudithook(check)


def _changed_evidence(chance: Chance) -> bytes:
    lines = here.evidence.splitlines(keepends=True)
    at = chance.randrange(len(lines))
    match chance.randrange(6):
        case 0:
            lines.insert(chance.randrange(len(lines)), lines[at] if at % 2 else lines.pop(at))
        case 1:
            del lines[at]
        case 2:
            lines[at] = chance.changed_bytes(lines[at])
        case 3:
            line, byte = bytearray(lines[at]), chance.randrange(len(lines[at]))
            line[byte] ^= 1 << chance.randrange(8)
            lines[at] = bytes(line)
        case _:
            lines[at] = evidence._encoded(chance.changed(json.loads(lines[at])))
    return b"".join(lines)


@fuzzed(6000, _changed_evidence, evidence.Broken)
def evidence_file(content: bytes) -> None:
    """Only a byte order mark and line ends may differ, as an editor leaves them."""
    evidence.Checker(here.keys).check(io.BytesIO(content))
    lines = content.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n").split(b"\n")
    assert [line.rstrip(b"\r") for line in lines] == here.evidence.splitlines(), "It verified."


@fuzzed(3000, lambda c: c.changed_text("INV-2026-1042 zoë@shop.example 日本語 o'k"))
def search_words(text: str) -> None:
    """Whatever is indexed is found by its own words. JSON's escapes are read only by the index."""
    search_terms.vector(search_terms.of(text)).encode()
    text = text.replace("\\", " ")
    if wanted := search_terms.wanted(text):
        with connection.cursor() as cursor:
            values = [search_terms.vector(search_terms.of(text)), search_terms.query(*wanted)]
            cursor.execute("SELECT %s::tsvector @@ %s::tsquery", values)
            assert cursor.fetchone() == (True,)


def _a_period(chance: Chance) -> tuple[str, str, str]:
    moments = ("2027-01-31", "2026-03-29T02:30", "2999-12-31T23:59-12:00", "2000-W01-1", "20270131")
    start, end = (
        chance.choice((m, m, "", chance.changed_text(m))) for m in chance.sample(moments, 2)
    )
    return start, end, chance.choice(("UTC", "Europe/Madrid", "Pacific/Kiritimati"))


@fuzzed(8000, _a_period, Invalid)
def period(given: tuple[str, str, str]) -> None:
    with timezone.override(given[2]):
        found = Period.of(QueryDict(_query({"from": given[0], "to": given[1]})))
        assert f"{found}{found.first_day}{found.last_day}"
        assert not (found.start and found.end) or found.start < found.end


def _query(values: dict[str, str]) -> str:
    return urlencode({name: encoded(text) for name, text in values.items()})


def _a_filter(chance: Chance) -> str:
    usual = {"q": "go", "state": "open", "reason": "done", "agent": "agent", "label": "a=b"}
    usual |= {"held_by": "halt 1", "only": "real", "when": chance.choice(("spent", "decided"))}
    usual |= {"name": "pay", "range": "7d", "after": f"1_{'a' * 32}", "by": "ada", "kind": "effect"}
    usual |= dict(zip(("from", "to"), _a_period(chance), strict=False))
    chosen = {name: usual[name] for name in chance.sample(list(usual), 3)}
    name = chance.choice(list(chosen))
    chosen[name] = chance.changed_text(chosen[name])
    page = chance.choice(("runs", "runs", "runs.csv", "audit", "audit.csv", "dashboard"))
    # The server hangs up on a head of over 16 kB.
    return f"/{page}?{_query({name: text[:400] for name, text in chosen.items()})}"


@fuzzed(400, _a_filter)
def filters(path: str) -> None:
    _judge(here.http.get(path))


def _judge(response: httpx2.Response) -> None:
    log, here.logged = here.web.output[here.logged :], len(here.web.output)
    assert "Traceback" not in log, log[-380:]
    assert response.status_code < 500, response.text
    if not response.is_success:
        raise Refused(response.text)


def _a_stream(chance: Chance) -> bytes:
    if chance.random() < 0.15:
        return chance.changed_bytes(b"".join(map(messages_wire.encode, STREAM)))
    grafts = [
        {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}},
        *({"type": kind} for kind in ("text", "tool_use", "thinking", "redacted_thinking")),
        *({"stop_reason": why} for why in ("refusal", "max_tokens", "pause_turn", "end_turn")),
        {"type": "citations_delta", "citation": {"cited_text": "a"}},
        {"cache_creation": {"ephemeral_1h_input_tokens": 5}},
    ]
    events = chance.changed(STREAM, grafts)
    return b"".join(
        f"event: {'error' if 'overloaded' in str(event) else 'a'}\n".encode()
        + f"data: {json.dumps(event)}\n\n".encode()
        for event in (events if isinstance(events, list) else [events])
    )


@fuzzed(400, _a_stream)
def model_stream(reply: bytes) -> None:
    """Through the real SDK, into a journal, and back into the next request."""
    world, here.model.next_reply = here.world, reply
    Breaker.objects.all().delete()
    state, _ = world.until_parked(run := world.start())
    if state not in STOPPED:
        steering.run_cancel(ADMIN, run.id, "")
    assert not world.entries(run, e.WorkerLost), "The worker met an unexpected error."
    assert Verifier().problems(run.id) == []
    if failed := world.entries(run, e.ModelFailed):
        raise Refused(failed[0].detail)


def _post(path: str, body: bytes) -> httpx2.Response:
    Breaker.objects.all().delete()
    here.runs += 1
    headers = {"Content-Type": "application/json", "Loopwarden-Run": f"run-{here.runs}"}
    with here.http.stream("POST", path, content=body, headers=headers) as response:
        if run_id := response.headers.get("loopwarden-run-id"):
            here.world.worker.advance(run_id := access.parsed_id(run_id))
            assert Verifier().problems(run_id) == []
            lost = here.world.entries(SimpleNamespace(id=run_id), e.WorkerLost)
            assert not lost, "The worker met an unexpected error."
        response.read()
    return response


_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
_MESSAGES = ASKED | {
    "system": [{"type": "text", "text": "Help.", "cache_control": {"ttl": "1h"}}],
    "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello."}, _IMAGE]}],
    "tools": [{"name": "a", "input_schema": {}}, {"type": "bash_20250124", "name": "bash"}],
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "context_management": {"edits": [{"type": "clear_thinking"}]},
    "stream": True,
}


@fuzzed(500, lambda c: (c.choice(("", "", "/count_tokens")), c.body(c.choice((ASKED, _MESSAGES)))))
def gateway_door(given: tuple[str, bytes]) -> None:
    _judge(_post(f"/gateway/agent/v1/messages{given[0]}", given[1]))


_OF_OPENAI: dict[str, dict[str, Any]] = {
    "chat": {
        "messages": [
            {"role": "system", "content": "Help."},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]},
            {"role": "assistant", "tool_calls": [{"id": "a", "function": {"arguments": "{}"}}]},
        ],
        "tools": [{"type": "function", "function": {"name": "a"}}],
        "max_tokens": 2000,
        "stream": True,
        "stream_options": {"include_usage": False},
    },
    "responses": {
        "instructions": "Help.",
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]},
            {"type": "reasoning", "encrypted_content": "a"},
            {"type": "function_call_output", "output": [{"type": "input_text", "text": "Hi."}]},
            {"type": "configuration_update", "tools": {"add": [{"definition": {"type": "shell"}}]}},
        ],
        "tools": [{"type": "namespace", "tools": [{"type": "function", "name": "a"}]}],
        "reasoning": {"mode": "standard"},
        "max_output_tokens": 2000,
        "stream": True,
    },
}


@fuzzed(500, lambda c: (api := c.choice(list(_OF_OPENAI)), c.body(_OF_OPENAI[api])))
def gateway_openai(given: tuple[str, bytes]) -> None:
    """A request that is relayed must also show on its step's page."""
    _judge(response := _post(f"/gateway/{given[0]}{PATHS[given[0]]}", given[1]))
    _judge(here.http.get(f"/runs/{response.headers['loopwarden-run-id']}/steps/1"))


def _an_agui_body(chance: Chance) -> bytes:
    data = {"type": "data", "value": "aGk=", "mimeType": "text/plain"}
    file = {"type": "document", "source": data, "metadata": {"filename": "a.txt"}}
    content = chance.choice(("Hello.", [{"type": "text", "text": "Hello."}, file]))
    body = {"threadId": f"t{chance.getrandbits(40)}", "runId": "r", "state": {}, "tools": []}
    body |= {"messages": [{"id": "m", "role": "user", "content": content}], "context": []}
    answer = {"interruptId": "a", "status": "resolved", "payload": {"add": {"cost": 1}}}
    more = chance.choice(({}, {"forwardedProps": {"input": {"a": 1}}}, {"resume": [answer]}))
    return chance.body(body | more)


@fuzzed(500, _an_agui_body)
def agui_door(body: bytes) -> None:
    _judge(_post("/agui/agent", body))


def _an_mcp_body(chance: Chance) -> bytes:
    call = {
        "name": "read",
        "arguments": {"item": "a"},
        "_meta": {"loopwarden/idempotency-key": "k"},
    }
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "a", "version": "1"}
    method, params = chance.choice(
        (*[("tools/call", call)] * 4, ("tools/list", {"cursor": "a"}), ("initialize", hello))
    )
    return chance.body({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


@fuzzed(500, _an_mcp_body)
def mcp_door(body: bytes) -> None:
    _judge(response := _post("/mcp/agent", body))
    if response.content and (error := response.json().get("error")):
        assert error["code"] not in (0, -32603), error
        raise Refused(error["message"])


def _a_delivery(chance: Chance) -> tuple[str, bytes, str, int]:
    event = {"id": chance.getrandbits(40), "order": {"lines": ["a"]}}
    body = chance.body(event)
    body = chance.choice((body, body, urlencode({"payload": body}).encode()))
    auth = chance.choice(("standard", "github", "bearer"))
    spoiled = chance.choice(("", "", "proof", "body", "time"))
    return auth, body, spoiled, chance.getrandbits(32)


@fuzzed(1500, _a_delivery, Invalid)
def webhook(given: tuple[str, bytes, str, int]) -> None:
    auth, body, spoiled, seed = given
    chance, at = Chance(seed), datetime.now(UTC) - timedelta(minutes=6 * (spoiled == "time"))
    name, proof = {
        "standard": (
            "webhook-signature",
            Webhook(HOOK_SECRET).sign(str(seed), at, body.decode(errors="replace")),
        ),
        "github": (
            "x-hub-signature-256",
            f"sha256={hmac.new(HOOK_SECRET.encode(), body, hashlib.sha256).hexdigest()}",
        ),
        "bearer": ("authorization", f"Bearer {HOOK_SECRET}"),
    }[auth]
    is_forged = (spoiled, auth) in (("time", "standard"), ("body", "standard"), ("body", "github"))
    if spoiled == "proof":
        changed = encoded(chance.changed_text(proof)).decode("latin-1")
        # A list of signatures may hold others too, and base64 has several spellings.
        is_forged = proof[3:-2] not in "".join(c for c in changed if c in proof)
        proof = changed
    headers = {"webhook-id": str(seed), "webhook-timestamp": str(int(at.timestamp())), name: proof}
    headers["content-type"] = "application/x-www-form-urlencoded" if seed % 2 else "text/plain"
    try:
        delivery = webhooks.receive(auth, headers, body + b" " * (spoiled == "body"))
    except Forbidden:
        assert spoiled or not body.isascii(), "A true signature was refused."
        raise Refused("The signature is wrong.") from None
    assert not is_forged, "A false signature was accepted."
    if delivery.run_id:
        steering.run_cancel(ADMIN, delivery.run_id, "")
