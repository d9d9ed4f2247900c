import pytest

from approvals.errors import Conflict, Invalid
from runs.actions import steering
from runs.core.format import entries as e
from runs.doors import model_calls
from runs.models import Lease
from tests.support.servers import Answer, Gate, Refuses, calls, paused, says
from tests.support.world import OPERATOR, PAY, READ, SEND, pay
from tests.support.writes import LOST, paid, paying


def cancel(run):
    return steering.run_cancel(OPERATOR, run.id, "Enough.")


def reaching(world, state):
    world.model.plays(
        {
            "waiting": [Refuses(529, headers={"Retry-After": "600"}), says("Hi.")],
            "needs_human": calls(PAY),
            "failed": [Refuses(400), says("Hi.")],
        }.get(state, says("Hi."))
    )
    run = world.start(budget={"steps": 0} if state == "exhausted" else {})
    if state != "queued":
        world.worker.advance(run.id)
    assert world.fresh(run).state == state
    return run


@pytest.mark.parametrize("state", ["queued", "waiting", "needs_human", "exhausted", "failed"])
def test_any_unfinished_run_is_cancelled_at_once_and_can_be_resumed(world, state):
    run = cancel(reaching(world, state))
    assert (run.state, run.detail) == ("cancelled", "Cancelled by oli: Enough.")
    assert world.pending(run) == []
    assert cancel(run).seq == run.seq
    assert steering.run_resume(OPERATOR, run.id).state == "queued"
    assert world.work(run).state == ("exhausted" if state == "exhausted" else "succeeded")


def test_a_succeeded_run_stays_succeeded(world):
    run = reaching(world, "succeeded")
    for action in (steering.run_cancel, steering.run_resume):
        with pytest.raises(Conflict):
            action(OPERATOR, run.id, "Why not.")


def test_repairing_a_failed_run_needs_a_reason_which_the_model_hears(world):
    run = world.run(calls(("finish", {"outcome": "impossible"})))
    with pytest.raises(Invalid):
        steering.run_resume(OPERATOR, run.id)
    steering.run_resume(OPERATOR, run.id, "Stock has arrived.")
    assert world.work(run).state == "succeeded"
    assert "Stock has arrived." in world.model.last_words


@pytest.mark.parametrize("events_sent", [0, 4])
def test_cancel_does_not_wait_for_the_model(world, events_sent):
    gate = Gate()
    world.model.plays(paused(says("Never finished at all."), gate, events_sent))
    run = world.start()
    working = world.advance(run)
    gate.wait()
    assert cancel(run).state == "cancelled"
    working.result(30)
    gate.open()
    (called,) = world.entries(run, e.ModelCalled)
    assert world.fresh(run).spent["tokens"] == called.reserved.tokens
    assert not Lease.objects.exists()


def test_cancel_during_a_slow_read_never_starts_the_approved_write_behind_it(world):
    gate = Gate()
    world.service.answers("/read", Answer(gate=gate))
    world.model.plays(calls(READ, SEND))
    run = world.start()
    working = world.advance(run)
    gate.wait()
    world.decide(run, "approve")
    assert cancel(run).state == "cancelled"
    working.result(30)
    gate.open()

    steering.run_resume(OPERATOR, run.id, "Go on.")
    world.work(run)
    last = world.model.requests[-1]["messages"][-1]["content"]
    assert [block["type"] for block in last] == ["tool_result", "tool_result", "text"]
    assert "before this call was sent" in last[1]["content"]
    assert world.service.at("/send") == []


def test_cancel_waits_for_an_effect_in_flight_and_keeps_its_receipt(world):
    answer = Answer(gate=Gate())
    run, working = paying(world, answer, calls(pay(1), pay(2)))
    cancel(run)
    assert world.standing(run) == ("running", "cancelling")
    answer.gate.open()
    working.result()
    assert world.fresh(run).state == "cancelled"
    assert len(world.entries(run, e.CallReceipt)) == len(world.service.arrivals) == 1
    assert world.pending(run) == []


def test_a_cancel_that_was_waiting_for_a_dead_worker_ends_as_unknown(world):
    answer = Answer(gate=Gate(), hang_up=True)
    run, working = paying(world, answer)
    cancel(run)
    world.take_away(run)
    answer.gate.open()
    working.result()
    assert world.fresh(run).state == "cancelled"
    assert [request.kind for request in world.pending(run)] == ["unknown_outcome"]


def test_an_unknown_outcome_outlives_a_cancel_and_its_verdict_sends_nothing(world):
    run = cancel(paid(world, LOST))
    with pytest.raises(Conflict, match="whether this happened"):
        steering.run_resume(OPERATOR, run.id)
    world.decide(run, "not_happened")
    assert (world.fresh(run).state, run.spent["effects"]) == ("cancelled", 1)
    steering.run_resume(OPERATOR, run.id)
    assert world.work(run).state == "succeeded"
    assert len(world.service.arrivals) == 1


@pytest.mark.slow
def test_a_cancel_that_races_the_final_answer_leaves_one_final_state(world):
    for _ in range(10):
        gate = Gate()
        world.model.plays(paused(says("The end."), gate))
        run = world.start()
        working = world.advance(run)
        gate.wait()
        _, outcome = world.together(gate.open, lambda run=run: cancel(run))
        working.result()
        final = "succeeded" if isinstance(outcome, Conflict) else "cancelled"
        assert {stop.status for stop in world.entries(run, e.RunStopped)} == {final}


def test_late_usage_replaces_the_estimate(world, monkeypatch):
    monkeypatch.setattr(world.worker.leases, "heartbeat", lambda: None)
    gate = Gate()
    world.model.plays(paused(calls(PAY, saying="Too late now."), gate))
    run = world.start()
    working = world.advance(run)
    gate.wait()
    estimate = cancel(run).spent["tokens"]
    gate.open()
    working.result()
    assert world.fresh(run).spent["tokens"] == sum(world.model.usage[0].values()) < estimate
    assert (run.state, world.pending(run)) == ("cancelled", [])


def test_a_step_that_always_crashes_asks_for_a_person(world, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_calls, "ask_model", lambda run: 1 / 0)
        run = world.run()
    assert world.standing(run) == ("needs_human", "stuck")
    assert len(world.entries(run, e.WorkerLost)) == 5
    world.decide(run, "continue", answer="Mended.")
    assert world.work(run).state == "succeeded"
    assert "oli says: Mended." in world.model.last_words
