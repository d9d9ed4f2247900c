import asyncio
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopwarden_client import ApiError, AsyncClient, Client, Unreachable
from runs.models import Run
from tests.support.clients import Api, assert_valid_stream, token_of
from tests.support.processes import ROOT, free_port
from tests.support.servers import Answer, calls, says
from tests.support.world import PAY, READ, SERVICE


def test_a_run_is_waited_for_until_it_needs_a_person_or_until_it_ends(world, client):
    world.model.plays(calls(PAY), says("Paid."))
    run = client.run("agent", "Pay.", labels={"from": "café"})
    assert client.wait(run).state == "needs_human"
    with pytest.raises(TimeoutError, match="still needs_human"):
        client.wait(run.id, until="ended", timeout=0)
    world.decide(Run.objects.get(), "approve")
    run = client.wait(run, until="ended")
    assert (run.state, run.output, run["labels"]) == ("succeeded", "Paid.", {"from": "café"})


def test_a_lost_answer_starts_no_second_run_and_loses_no_event(world, line):
    world.model.plays(calls(READ), says("Read."))
    line.loses_the_first_answer_to("/runs", "/events")
    run = line.client.run("agent", "Read.")
    events = list(line.client.events(run))
    assert line.paths.count("/api/v1/runs") == 2 and Run.objects.count() == 1
    assert events == Api(SERVICE).get(f"/runs/{run.id}/events").json()["items"]
    assert_valid_stream(events)
    for place in (3, len(events) - 1):
        after = events[place]["metadata"]["cursor"]
        assert list(line.client.events(run, after=after)) == events[place + 1 :]


def test_the_async_client_follows_a_run_through_its_approval(world, web):
    world.keep_working()
    world.model.plays(calls(PAY), says("Paid."))

    async def follow():
        async with AsyncClient(web.url, token_of(SERVICE)) as client:
            run, outcomes = await client.run("agent", "Pay.", idempotency_key="ticket é"), []
            async for event in client.events(run, until="ended"):
                outcomes += [event["outcome"]["type"]] if "outcome" in event else []
                if event.get("outcome", {}).get("interrupts"):
                    world.decide(Run.objects.get(), "approve")
            again = await client.run("agent", "Pay.", idempotency_key="ticket é")
            return outcomes, again.id == run.id, (await client.wait(run)).output

    # Playwright may have an event loop in this thread.
    with ThreadPoolExecutor(1) as thread:
        seen = thread.submit(asyncio.run, follow()).result()
    assert seen == (["interrupt", "success"], True, "Paid.")


def test_errors_say_what_is_wrong_and_never_show_the_token(world, web, client):
    with pytest.raises(ApiError, match="agent") as refused:
        client.run("agnet", "Go.")
    assert refused.value.status == 422
    with Client(web.url, "lw_wrong") as stranger, pytest.raises(ApiError, match="401"):
        stranger.get("any")
    world.service.answers("/api", Answer(body=b"<html>"))
    with Client(world.service.url, "lw_x") as lost, pytest.raises(ApiError, match="address of a"):
        lost.get("any")
    nobody = Client(f"http://127.0.0.1:{free_port()}", "lw_secret", retry_seconds=0.15)
    with nobody, pytest.raises(Unreachable) as failed:
        nobody.get("any")
    assert "lw_secret" not in repr(failed.value) + repr(vars(nobody))
    for url, token in (("localhost:8000", "lw_x"), (web.url, "")):
        with pytest.raises(ValueError, match="must"):
            Client(url, token)


def test_the_package_has_one_dependency_and_imports_nothing_of_the_servers():
    project = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]
    code = "import sys, loopwarden_client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "client", text=True)
    assert len(project["dependencies"]) == 1
    assert not {"django", "pydantic", "runs", "console", "approvals"} & {*loaded.split()}
