"""Claude Code's hooks. `bench.claude_code` runs the real program."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from approvals.models import Request
from runs.actions import steering
from runs.core.format import entries as e
from runs.launch import calls_by_id
from runs.launch.external_runs import Caller, WaitingHook
from runs.models import JournalEntry, Output, Run
from tests.console.endpoints.conftest import next_request
from tests.support.clients import signed_in, token_of
from tests.support.own_tools import hand_to_its_caller, status
from tests.support.waiting import until
from tests.support.world import OPERATOR, PAY, SERVICE

SESSION = "0b1c7a52-6f0e-4a8e-9d55-3c2f1e7b9a10"
LS = {"command": "ls"}


@pytest.fixture
def hook(world, caller):
    bash = {"description": "Run a command.", "caller": True}
    world.configure(tools={"Bash": bash}, agents={"agent": {"tools": ["*"], "hold_seconds": 50}})
    world.rule("listing", "allow", ["Bash"], when="args.command == 'ls'")

    def hook(name, arguments=LS, use="toolu_1", tool="Bash", timeout=60, **more):
        body = {"hook_event_name": name, "session_id": SESSION, "cwd": "/srv", "tool_name": tool}
        body |= {"tool_input": arguments, "tool_use_id": use} | more
        path = "/gateway/agent/hooks/claude-code"
        return caller.http.post(path, content=json.dumps(body), timeout=timeout)

    return hook


def verdict(answer):
    output = answer.raise_for_status().json()["hookSpecificOutput"]
    return output["permissionDecision"], output["permissionDecisionReason"]


def test_a_sessions_tools_and_model_calls_are_one_run_that_ends_with_it(world, caller, hook):
    caller.ask(extra_headers={"X-Claude-Code-Session-Id": SESSION})
    allowed = hook("PreToolUse")
    assert verdict(allowed)[0] == "allow" and "updatedInput" not in allowed.text
    assert verdict(hook("PreToolUse"))[0] == "deny"
    assert hook("PostToolUse", tool_response={"stdout": "a\x00b"}).json() == {}
    for use in ("toolu_2", "toolu_3"):
        hook("PreToolUse", use=use)
    hook("PostToolUseFailure", use="toolu_2", error="Exit code 1")
    batch = [{"tool_use_id": f"toolu_{n}", "tool_response": "Denied."} for n in range(5)]
    assert hook("PostToolBatch", tool_calls=batch).json() == {}
    hook("SessionEnd")
    run = world.work(Run.objects.get())
    assert (run.title, run.state, run.spent["steps"]) == (
        "Claude Code session 0b1c7a52",
        "succeeded",
        1,
    )
    receipts = world.entries(run, e.CallReceipt)
    assert [each.ok for each in receipts] == [True, False, False]
    assert "a\ufffdb" in receipts[0].text and "Denied." in receipts[2].text


def test_sessions_share_a_run_as_before_if_their_agent_has_no_tool_of_its_callers(caller):
    for session in "ab":
        caller.ask(extra_headers={"X-Claude-Code-Session-Id": session})
    assert Run.objects.count() == 1


def test_an_edit_goes_back_as_the_updated_input(world, hook):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(hook, "PreToolUse", {"command": "rm -r build"})
        world.decide(next_request(), "approve", arguments={"command": "rm build/a"})
    assert verdict(waiting.result())[0] == "allow"
    assert waiting.result().json()["hookSpecificOutput"]["updatedInput"] == {
        "command": "rm build/a"
    }


def test_a_hooks_card_has_its_deadline_its_directory_and_its_line_breaks(world, hook):
    world.tool("Bash", summary="Run\n{args.command}")
    with ThreadPoolExecutor() as threads:
        threads.submit(hook, "PreToolUse", {"command": "cd a\r\n\nrm -rf build\n"}, cwd="/srv/<b>")
        request = next_request()
        card = signed_in(OPERATOR).get(f"/inbox/{request.id}")
        world.decide(request, "decline")
    assert 30 < (request.expires_at - request.created_at).total_seconds() <= 50
    assert request.summary == "Run cd a ↵ rm -rf build"
    assert "In the directory <code>/srv/&lt;b&gt;</code>" in card.text


def test_an_edit_from_a_number_to_a_truth_value_goes_back_too(world, hook):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(hook, "PreToolUse", {"command": "rm a", "backup": 0})
        world.decide(next_request(), "approve", arguments={"command": "rm a", "backup": False})
    assert waiting.result().json()["hookSpecificOutput"]["updatedInput"]["backup"] is False


def test_closing_the_door_denies_a_call_that_is_waiting(world, hook):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(hook, "PreToolUse", {"command": "rm -r build"})
        request = next_request()
        world.agent(doors=[])
        world.decide(request, "approve")
    assert verdict(waiting.result())[0] == "deny"


def test_a_command_that_prints_the_sessions_token_does_not_store_it(caller, hook):
    token = token_of(SERVICE)
    printed = f"HOME=/srv\nLOOPWARDEN_TOKEN={token}\n"
    hook("PreToolUse")
    hook("PostToolUse", tool_response={"stdout": printed})
    caller.ask(messages=[{"role": "user", "content": printed}])
    stored = str([*JournalEntry.objects.values_list("data"), *Output.objects.values_list("text")])
    assert token not in stored and stored.count("LOOPWARDEN_TOKEN=[redacted]") >= 2


def test_a_call_is_withdrawn_when_its_hook_gives_up(world, hook):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(hook, "PreToolUse", {"command": "rm -r build"}, timeout=1)
        request = next_request()
    assert isinstance(waiting.exception(), httpx2.ReadTimeout)
    until(Request.objects.filter(id=request.id, state="withdrawn").exists)
    assert world.entries(Run.objects.get(), e.CallSent) == []


def test_a_call_whose_hook_died_with_its_web_process_lapses_at_the_hooks_deadline(world, clock):
    hand_to_its_caller(world, "pay")
    world.rule("all", "allow")
    asked = calls_by_id.call_create(Caller(SERVICE, "agent", ""), *PAY, hook=WaitingHook(30, ""))
    world.work_on_all()
    assert status(asked) == "ready"
    clock.advance(31)
    world.work_on_all()
    assert status(asked) == "expired"


@pytest.mark.slow
def test_a_call_that_nobody_decides_is_denied_after_the_hold(world, hook):
    world.agent(hold_seconds=0)
    decision, reason = verdict(hook("PreToolUse", {"command": "rm -r build"}))
    assert decision == "deny" and "not allowed within 3 seconds" in reason
    assert not Request.objects.filter(state="pending").exists()


def test_whatever_cannot_be_allowed_is_denied_in_a_200(world, hook):
    world.rule("fine", "allow")
    world.rule("never", "deny", ["Bash"], when="args.command == 'halt'")
    cases = {
        "denied by the rule never": {"arguments": {"command": "halt"}},
        "does not list the tool bash. An admin can add it.": {"tool": "bash"},
        "not for its caller to run": {"tool": PAY[0], "arguments": PAY[1]},
        "U+0000": {"arguments": {"command": "ls\x00"}},
        "`tool_input` is missing or unusable": {"arguments": "ls"},
        "`session_id` is missing or unusable": {"session_id": None},
    }
    for words, case in cases.items():
        decision, reason = verdict(hook("PreToolUse", use=str(hash(words)), **case))
        assert decision == "deny" and words in reason
    assert (world.service.arrivals, hook("PostToolUse").status_code) == ([], 404)


@pytest.mark.parametrize("state", ["exhausted", "cancelled"])
def test_a_stopped_run_stops_its_session_and_outlasts_it(world, hook, state):
    world.agent(budget={"effects": 1})
    hook("PreToolUse")
    hook("PostToolUse")
    if state == "cancelled":
        steering.run_cancel(OPERATOR, Run.objects.get().id)
    for use in ("toolu_2", "toolu_3"):
        answer = hook("PreToolUse", use=use)
        assert (verdict(answer)[0], answer.json()["continue"]) == ("deny", False)
        hook("SessionEnd")
    assert Run.objects.get().state == state
