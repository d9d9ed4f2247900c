"""Runs share one event loop: what may run on it, and what happens when it stops."""

import threading
import time
import uuid

import psutil
import pytest
from django.conf import settings

from runs.core.format import entries as e
from runs.execution import context
from runs.execution.claimed_run import ClaimedRun
from runs.models import Lease, Run, Worker
from runs.system import event_loop, ids
from runs.worker.pulse import Pulse
from tests.support.servers import Gate, calls, paused, says
from tests.support.waiting import until
from tests.support.world import read


def test_a_move_that_needs_the_database_is_taken_back_and_made_in_a_thread(world):
    run, threads = ClaimedRun(*world.worker.leases.claim(world.start().id)), []

    def move():
        threads.append(threading.current_thread().name.partition("_")[0])
        run.writer.add(e.ModelTold(text="Once."))
        run.writer.keep(threads[-1])
        return Run.objects.count()

    assert event_loop.run([run.do(move)]) == [1]
    assert threads == ["event-loop", "moves"]
    assert (len(run.writer.records), list(run.writer.outputs.values())) == (1, ["moves"])


def test_an_agent_whose_moves_all_wait_leaves_threads_for_another(world):
    world.configure(agents={"other": world.config["agents"]["agent"]})
    run, gate = ClaimedRun(*world.worker.leases.claim(world.start().id)), Gate()
    waiting = [event_loop.start(run.do(gate.hold, is_heavy=True)) for _ in range(200)]
    gate.wait()
    assert world.run(agent="other").state == "succeeded" and not waiting[0].done()
    gate.open()
    for each in waiting:
        each.result()


def test_a_conversation_that_was_let_go_of_is_sent_the_same(world, monkeypatch):
    def lengths():
        world.model.requests.clear()
        world.run(calls(read(1)), calls(read(2)), says("Done."))
        return [len(str(body)) for body in world.model.requests]

    kept = lengths()
    monkeypatch.setattr(context, "MOST_BYTES_KEPT", 0)
    assert lengths() == kept and len(kept) == 3


@pytest.mark.slow
def test_a_worker_holds_more_runs_than_it_has_threads(world, start_worker):
    world.agent(concurrency=300)
    gate = Gate()
    world.model.plays(paused(says("Slow words here."), gate))
    worker = start_worker(lease=15)
    for _ in range(250):
        world.start()
    until(lambda: len(world.model.requests) == 250)
    assert psutil.Process(worker.pid).num_threads() < 125
    gate.open()
    until(lambda: Run.objects.filter(state="succeeded").count() == 250)


def test_a_lease_is_rewritten_only_when_it_is_due(world):
    lease, _ = world.worker.leases.claim(world.start().id)
    first = Lease.objects.get().expires_at
    lease.valid_until = float("inf")
    world.worker.leases.heartbeat()
    assert Lease.objects.get().expires_at == first
    lease.valid_until = time.monotonic()
    world.worker.leases.heartbeat()
    assert Lease.objects.get().expires_at > first and lease.is_valid()


def test_a_stopped_loop_shows_as_lag_and_its_worker_stops_beating(world, monkeypatch):
    pulse, gate, chores = Pulse(), Gate(), world.worker.chores

    async def stop_the_loop():
        gate.hold()

    ticking = pulse.start()
    monkeypatch.setattr(chores, "_pulse", pulse)
    monkeypatch.setattr(settings, "LEASE_SECONDS", 0.1)
    stopped = event_loop.start(stop_the_loop())
    until(lambda: pulse.lag > 0.1)
    chores._beat()
    gate.open()
    stopped.result()
    assert not Worker.objects.exists()
    until(lambda: chores._beat() or Worker.objects.filter(loop_lag__gt=0.1).exists())
    ticking.cancel()


def test_ids_are_distinct_version_4_uuids():
    made = {ids.new() for _ in range(1000)}
    assert len(made) == 1000
    assert all(str(uuid.UUID(each, version=4)) == each for each in made)
