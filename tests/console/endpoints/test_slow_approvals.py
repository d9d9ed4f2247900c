"""What becomes of a call on /mcp whose approval takes longer than its caller waits."""

import json
import socket
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from django.db.models import F
from django.db.models.functions import Now

from approvals.models import Request
from runs import journal
from runs.actions import halting
from runs.config.changes import config_export
from runs.core.format import entries as e
from runs.models import CallerWait, Run
from tests.console.endpoints.conftest import next_request
from tests.support.clients import signed_in, token_of
from tests.support.pages import Form, words
from tests.support.processes import MANAGE, free_port, is_listening
from tests.support.servers import Answer
from tests.support.waiting import until
from tests.support.world import ADMIN, OPERATOR, PAY, SERVICE, pay

ACCEPT = "application/json, text/event-stream"
NEWEST = "2026-07-28"


@pytest.fixture
def patient(world, caller):
    world.agent(hold_seconds=60, withdraw_after_seconds=120)
    return caller


def begin_call(url, version="2025-11-25"):
    """Sends a call, and returns the open socket on which its answer would come."""
    params = {"name": PAY[0], "arguments": PAY[1]}
    headers = {"Host": "localhost", "Accept": ACCEPT, "Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {token_of(SERVICE)}", "MCP-Protocol-Version": version}
    if version == NEWEST:
        headers |= {"Mcp-Method": "tools/call", "Mcp-Name": PAY[0]}
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
    body = json.dumps({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params})
    head = "".join(f"{k}: {v}\r\n" for k, v in (headers | {"Content-Length": len(body)}).items())
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port), 30)
    connection.sendall(f"POST /mcp/agent HTTP/1.1\r\n{head}\r\n{body}".encode())
    return connection


def age_the_waits(seconds):
    """The fixture `clock` cannot be reset while a worker sweeps in the background."""
    with journal.locked(Run.objects.get().id):
        CallerWait.objects.update(withdraw_at=F("withdraw_at") - timedelta(seconds=seconds))


def until_held():
    until(Run.objects.filter(detail="pay is sent only while its caller waits for it.").exists)


def assert_withdrawn_unsent(world):
    until_held()
    age_the_waits(121)
    (ending,) = until(lambda: world.entries(Run.objects.get(), e.CallResolved))
    assert (ending.resolution, world.service.arrivals) == ("cancelled", [])
    assert ending.text == "Its caller stopped waiting before this call was sent. It did not happen."


@pytest.mark.parametrize("version", ["2025-11-25", NEWEST])
def test_an_approval_after_the_caller_hung_up_sends_nothing(world, patient, version):
    with begin_call(patient.url, version):
        request = next_request()
    until(CallerWait.objects.filter(is_gone=True).exists)
    world.decide(request, "approve")
    assert_withdrawn_unsent(world)


def test_an_approval_after_the_caller_cancelled_sends_nothing(world, patient):
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
    with begin_call(patient.url):
        request = next_request()
        reply = patient.http.post("/mcp/agent", json=cancel, headers={"Accept": ACCEPT})
        assert reply.status_code == 202
        world.decide(request, "approve")
        assert_withdrawn_unsent(world)


def test_an_approval_just_after_the_web_process_died_sends_nothing(world, spawn):
    world.agent(hold_seconds=60, withdraw_after_seconds=120)
    world.keep_working()
    web = spawn(*MANAGE, "web", "--port", port := free_port())
    until(lambda: is_listening(port))
    with begin_call(f"http://127.0.0.1:{port}"):
        request = next_request()
        web.popen.kill()
        web.wait()
        world.decide(request, "approve")
    assert_withdrawn_unsent(world)


def test_pending_is_no_error_and_a_caller_that_then_gives_up_sends_nothing(world, caller):
    world.agent(pending_is_error=False, withdraw_after_seconds=120)
    result = caller.post_call(*PAY).json()["result"]
    assert (result["_meta"]["loopwarden/status"], result["isError"]) == ("pending", False)
    assert "within 120 s, it is withdrawn" in result["content"][0]["text"]
    world.decide(next_request(), "approve")
    assert_withdrawn_unsent(world)

    assert caller.call(*PAY)[0] == "cancelled"
    caller.post_call(*PAY)
    world.decide(next_request(), "decline")
    assert caller.post_call(*PAY).json()["result"]["isError"]


def test_the_card_of_an_abandoned_call_leaves_the_inbox(world, caller):
    world.agent(withdraw_after_seconds=120)
    caller.call(*PAY)
    request = next_request()
    age_the_waits(100)
    caller.call(*PAY)
    age_the_waits(100)
    until(lambda: CallerWait.objects.count() == 1)
    assert Request.objects.get().state == "pending"
    age_the_waits(21)
    until(Request.objects.filter(id=request.id, state="withdrawn").exists)
    until(lambda: world.standing(Run.objects.get()) == ("waiting", "caller"))
    assert not CallerWait.objects.exists()


def test_a_caller_that_waits_for_longer_than_the_setting_has_its_call_sent(world, patient):
    world.agent(withdraw_after_seconds=1)
    with begin_call(patient.url) as connection:
        request, first = next_request(), CallerWait.objects.get().withdraw_at
        until(lambda: (CallerWait.objects.get().withdraw_at - first).total_seconds() > 1)
        world.decide(request, "approve")
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")
    assert len(world.service.arrivals) == 1


def test_an_approval_between_two_calls_is_sent_when_the_caller_is_back(world, caller):
    world.agent(withdraw_after_seconds=120)
    caller.call(*PAY)
    world.decide(next_request(), "approve")
    until_held()
    assert caller.collect(*PAY)[0] == "done"
    assert (len(world.service.arrivals), Request.objects.count()) == (1, 1)


def test_lifting_a_halt_does_not_send_an_abandoned_call(world, caller):
    world.agent(withdraw_after_seconds=120)
    world.rule("fine", "allow")
    halt = halting.halt_create(OPERATOR, halting.NewHalt(scope="effects", reason="Wait."))
    until(lambda: "Wait." in caller.call(*PAY)[1])
    halting.halt_lift(OPERATOR, halt.id)
    assert_withdrawn_unsent(world)


def test_a_waiting_caller_gives_no_go_ahead_to_anothers_call(world, caller):
    world.agent(withdraw_after_seconds=120)
    caller.call(*PAY)
    world.decide(next_request(), "approve")
    until_held()
    world.rule("small", "allow", when="args.cents == 5")
    age_the_waits(100)
    caller.call(*pay(5))
    until_held()
    age_the_waits(21)
    assert caller.collect(*pay(5))[0] == "done"
    assert [arrival.json for arrival in world.service.arrivals] == [{"cents": 5}]


def test_an_abandoned_call_that_may_have_happened_is_still_asked_about(world, caller):
    world.agent(withdraw_after_seconds=120)
    world.rule("fine", "allow")
    world.service.answers("/pay", Answer(hang_up=True))
    caller.call(*PAY)
    request = next_request("unknown_outcome")
    age_the_waits(121)
    until(CallerWait.objects.filter(withdraw_at__gt=Now()).exists)
    assert Request.objects.get().state == "pending"
    world.decide(request, "not_happened")
    age_the_waits(3600)
    (ending,) = until(lambda: world.entries(Run.objects.get(), e.CallResolved))
    assert (ending.resolution, len(world.service.arrivals)) == ("cancelled", 1)


def test_a_new_agents_form_chooses_the_safe_settings_and_takes_fallbacks(world):
    world.configure(models=dict.fromkeys(("second", "third"), world.config["models"]["model"]))
    admin = signed_in(ADMIN)
    typed = {"name": "new", "f.instructions": "Help.", "f.fallback": "third, second"}
    assert Form(admin, "/settings/new/agents").set(typed).post().text == ""
    assert config_export()["agents"]["new"] == {
        "model": "model",
        "fallback": ["third", "second"],
        "instructions": "Help.",
        "pending_is_error": False,
        "withdraw_after_seconds": 120,
    }
    assert "model, then third, then second ·" in words(admin.get("/settings/agents"))
