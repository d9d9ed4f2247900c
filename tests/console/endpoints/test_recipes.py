"""The manual's recipes, with the real clients, against daphne."""

import sys

import pytest

from runs.core.format import entries as e
from runs.models import Run
from tests.console.endpoints.conftest import next_request
from tests.support.clients import token_of
from tests.support.peers import PEERS, needs_langgraph, needs_node
from tests.support.recipes import recipe
from tests.support.servers import Answer, calls, says
from tests.support.world import OPERATOR, SERVICE, read

REFUND = ("refund", {"cents": 1250})


@pytest.fixture
def launch(world, web, spawn):
    support = world.config["agents"]["agent"] | {"tools": ["refund", "read"]}
    world.configure(tools={"refund": world.config["tools"]["pay"]}, agents={"support": support})
    world.service.answers("/pay", Answer(body={"id": "re_1"}))
    world.keep_working()
    return lambda actor, *program: spawn(
        *program, cwd=PEERS, LOOPWARDEN_URL=web.url, LOOPWARDEN_TOKEN=token_of(actor)
    )


@needs_langgraph
def test_langgraph_has_its_write_held_and_is_stopped_by_its_budget(world, launch):
    world.configure(agents={"support": {"budget": {"steps": 3}}})
    world.model.plays(calls(REFUND), *(calls(read(n)) for n in range(9)))
    agent = launch(
        SERVICE,
        PEERS / ".venv/bin/python",
        "-c",
        recipe("guides/outside-agents.md", "python", "LangGraph"),
    )
    request = next_request()
    assert (request.summary, world.service.arrivals) == ("Pay 1250 cents", [])
    world.decide(request, "approve")
    assert agent.wait() == 1
    assert "403" in agent.output and "The budget of 3 steps is used up" in agent.output
    assert (len(world.model.requests), len(world.service.at("/pay"))) == (3, 1)
    assert "re_1" in str(world.model.requests[1])

    run = world.work(Run.objects.get())
    assert (run.kind, run.state, run.reason) == ("external", "exhausted", "steps")
    order = [type(each) for each in world.entries(run, e.ModelReplied, e.CallReceipt)]
    assert order == [e.ModelReplied, e.CallReceipt] * 3


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_mcp_client_collects_a_pending_call_in_both_eras(world, launch, mode):
    world.configure(agents={"support": {"hold_seconds": 0.05}})
    code = recipe("guides/mcp.md", "python", "Any MCP").replace('"auto"', repr(mode))
    listing = "print(client.protocol_version, [t.name for t in (await client.list_tools()).tools])"
    code = code.replace("        while True:", f"        {listing}\n        while True:")
    client = launch(SERVICE, sys.executable, "-u", "-c", code).says("Pending. Waiting for approval")
    world.decide(next_request(), "approve")
    assert client.wait() == 0, client.output
    lines = client.output.splitlines()
    era = {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
    assert lines[0] == f"{era} ['read', 'refund', 'ask_human', 'read_result']"
    assert "re_1" in lines[-1] and len(world.service.arrivals) == 1


@needs_node
def test_the_official_ag_ui_client_approves_an_interrupt_and_resumes(world, launch):
    world.model.plays(calls(REFUND, saying="I will refund it."), says("It is refunded."))
    client = launch(
        OPERATOR, "node", "--input-type=module", "-e", recipe("guides/front-ends.md", "js")
    )
    assert (client.wait(), client.output) == (0, "Pay 1250 cents\nIt is refunded.\n")
    assert (Run.objects.get().state, len(world.service.arrivals)) == ("succeeded", 1)
