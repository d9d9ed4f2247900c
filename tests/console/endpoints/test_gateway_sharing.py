"""Calls that share a budget through the gateway, and a web process that dies with one reserved."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import anthropic
import httpx2
import pytest
from django.db.models.functions import Now

from runs import journal
from runs.core.format import entries as e
from runs.models import RelayLease, Run
from tests.console.endpoints.conftest import Caller
from tests.support.processes import MANAGE, free_port, is_listening
from tests.support.servers import Gate, paused, says
from tests.support.waiting import until

# What Claude Code asks for, which could cost $1.41.
MOST = 128_000


def streamed(caller, **fields):
    with caller.claude.messages.stream(**caller.request(**fields)) as stream:
        return stream.get_final_text()


@pytest.fixture
def gate(world):
    """The model holds every reply until this is opened."""
    world.model.plays(paused(says("One two three four."), gate := Gate()))
    yield gate
    gate.open()


@pytest.mark.parametrize("cost", [1, 1.5])
def test_calls_that_each_ask_for_the_longest_reply_run_side_by_side(world, caller, gate, cost):
    world.agent(budget={"cost": cost})
    with ThreadPoolExecutor(5) as threads:
        asking = [threads.submit(streamed, caller, max_tokens=MOST) for _ in range(5)]
        until(lambda: len(world.model.requests) == 5)
        assert journal.state_of(Run.objects.get()).reserved.cost <= cost
        gate.open()
        assert {each.result() for each in asking} == {"One two three four."}
    assert min(body["max_tokens"] for body in world.model.requests) >= 8192
    assert not RelayLease.objects.exists()
    # A chosen length that the budget can cover is not shortened.
    streamed(caller, max_tokens=80_000)
    assert world.model.requests[-1]["max_tokens"] == 80_000


def test_calls_whose_prompts_do_not_fit_together_take_turns(world, caller):
    world.agent(budget={"cost": 1}, hold_seconds=30)
    world.model.plays(paused(says("One two three four."), gate := Gate()))
    long = {"max_tokens": MOST, "system": "Mind the gap. " * 8000}
    with ThreadPoolExecutor(5) as threads:
        asking = [threads.submit(streamed, caller, **long) for _ in range(5)]
        until(lambda: len(world.model.requests) == 2)
        assert journal.state_of(Run.objects.get()).left.cost < Decimal("0.3")
        gate.open()
        assert {each.result() for each in asking} == {"One two three four."}
    assert Run.objects.get().spent["steps"] == 5


def test_a_call_that_finds_no_room_in_time_gets_a_429_and_one_that_left_is_not_sent(
    world, caller, gate
):
    world.agent(budget={"cost": 0.1})
    with caller.ask(max_tokens=MOST, stream=True) as first:
        with pytest.raises(anthropic.RateLimitError, match="in flight") as busy:
            caller.ask(max_tokens=MOST, stream=True)
        assert busy.value.response.headers["retry-after"] == "2"
        world.agent(hold_seconds=30)
        with pytest.raises(httpx2.ReadTimeout):
            caller.http.post("/gateway/agent/v1/messages", json=caller.request(), timeout=0.3)
        gate.open()
        list(first)
    caller.ask(system="The last.")
    assert [body.get("system") for body in world.model.requests] == [None, "The last."]


def test_a_killed_web_process_holds_its_reservation_only_for_its_lease(world, caller, spawn, gate):
    world.agent(budget={"cost": 1})
    web = spawn(*MANAGE, "web", "--port", port := free_port(), LOOPWARDEN_LEASE_SECONDS=1)
    until(lambda: is_listening(port))
    with closing(Caller(f"http://127.0.0.1:{port}")) as doomed:
        with doomed.ask(max_tokens=MOST, stream=True):
            first_expiry, run = RelayLease.objects.get().expires_at, Run.objects.get()
            until(RelayLease.objects.filter(expires_at__gt=first_expiry).exists)
            assert not world.entries(run, e.ModelAbandoned)
            web.popen.kill()
        (abandoned,) = until(lambda: world.entries(run, e.ModelAbandoned), 10)
    state = journal.state_of(world.fresh(run))
    assert (state.reserved.cost, run.cost) == (0, abandoned.charged.cost)
    assert not RelayLease.objects.exists()
    gate.open()
    assert streamed(caller, max_tokens=MOST) == "One two three four."


def test_the_next_call_frees_an_expired_lease_though_no_worker_runs(world, web, gate):
    world.agent(budget={"steps": 1}, hold_seconds=0)
    with closing(Caller(web.url)) as caller, caller.ask(stream=True) as stalled:
        RelayLease.objects.update(expires_at=Now())
        with caller.ask(stream=True) as second:
            (abandoned,) = world.entries(run := Run.objects.get(), e.ModelAbandoned)
            gate.open()
            list(stalled), list(second)
    (late,) = world.entries(run, e.LateUsage)
    assert 0 < late.charged.cost < abandoned.charged.cost
