import base64
import re
from unittest import mock
from urllib.parse import quote

import pytest
from django.db import OperationalError, connection, transaction

from approvals.errors import Conflict
from runs import journal
from runs.actions import steering
from runs.config.tool_kinds import ToolConfig
from runs.core.format import entries as e
from runs.doors import results
from runs.journal import companion_rows, store
from runs.models import Activity, Output, Tally
from runs.system.clock import from_datetime
from tests.support.servers import Answer, Gate, Refuses, calls, says
from tests.support.statements import recorded
from tests.support.waiting import until
from tests.support.world import MODEL_KEY, OPERATOR, PAY, READ, RECONCILE, SHOP_TOKEN, pay, read
from tests.support.writes import LOST, NEVER_SEEN, paid, paying


@pytest.mark.parametrize("answer", [LOST, Answer(500), Answer(408), Answer(302)])
def test_a_write_without_a_receipt_is_never_sent_again(world, answer):
    run = paid(world, answer)
    assert world.standing(run) == ("needs_human", "unknown_outcome")
    (request,), (arrival,) = world.pending(run), world.service.arrivals
    assert (request.facts["key"], request.expires_at) == (arrival.key, None)
    assert run.spent["effects"] == 1


@pytest.mark.slow
def test_a_write_that_outlasts_its_timeout_is_unknown(world):
    gate = Gate()
    run = paid(world, Answer(gate=gate), timeout_seconds=0.3)
    gate.open()
    assert world.standing(run) == ("needs_human", "unknown_outcome")


def test_happened_goes_on_without_sending(world):
    run = paid(world, LOST)
    world.decide(run, "happened")
    world.work(run)
    assert "oli confirmed that this happened" in world.model.results[0]["content"]
    assert len(world.service.arrivals) == 1


def test_not_happened_sends_the_same_bytes_once_the_first_can_no_longer_arrive(world, clock):
    clock.skip_waits()
    run = paid(world, NEVER_SEEN, Answer(), settle_seconds=20)
    world.decide(run, "not_happened")
    world.work(run)
    first, second = world.service.arrivals
    assert (first.body, first.key) == (second.body, second.key)
    sent, resent = journal.read(run.id, kinds=[e.CallSent])
    assert resent.at >= sent.entry.deadline + 20_000
    assert run.spent["effects"] == 1


def test_a_look_up_settles_a_lost_reply(world):
    run = paid(world, LOST, reconcile=RECONCILE)
    assert world.standing(run)[0] == "succeeded"
    assert "shows it happened" in world.model.results[0]["content"]
    assert len(world.service.at("/pay")) == 1


def test_a_look_up_that_finds_nothing_counts_only_after_the_deadline(world, clock):
    clock.skip_waits()
    paid(world, NEVER_SEEN, Answer(), reconcile=RECONCILE)
    paths = [arrival.path for arrival in world.service.arrivals]
    assert paths == ["/pay", "/ledger", "/ledger", "/pay"]


@pytest.mark.slow
def test_a_write_that_lands_between_two_look_ups_is_not_sent_again(world, clock):
    clock.skip_waits()
    world.service.answers("/ledger", Answer(body={"keys": []}), Answer())
    run = paid(world, LOST, reconcile=RECONCILE)
    assert world.standing(run)[0] == "succeeded"
    assert len(world.service.at("/pay")) == 1


@pytest.mark.parametrize("answer", [Answer(500), Answer(404), Answer(body={"other": "shape"})])
def test_a_look_up_that_fails_leaves_it_to_a_person(world, answer):
    world.service.answers("/ledger", answer)
    run = paid(world, LOST, reconcile=RECONCILE)
    assert world.standing(run) == ("needs_human", "unknown_outcome")
    assert len(world.service.at("/pay")) == 1


def test_an_idempotent_call_is_sent_again_with_the_same_key(world):
    run = paid(world, LOST, Answer(409), Answer(), effect="idempotent")
    assert len(world.service.arrivals) == 3
    assert len({(arrival.key, arrival.body) for arrival in world.service.arrivals}) == 1
    assert (run.state, run.spent["effects"]) == ("succeeded", 1)


def test_an_idempotent_call_past_its_keys_life_is_treated_as_a_write(world):
    run = paid(world, LOST, effect="idempotent", key_ttl_seconds=1)
    assert world.standing(run) == ("needs_human", "unknown_outcome")
    assert len(world.service.arrivals) == 1


@pytest.mark.parametrize("later", [Answer(429), Answer(401)])
def test_a_refused_resend_does_not_clear_the_first_attempts_doubt(world, later):
    run = paid(world, LOST, later, effect="idempotent")
    assert world.standing(run) == ("needs_human", "unknown_outcome")


def test_a_write_that_could_not_connect_is_retried_and_costs_no_effect(world):
    run = world.run(calls(PAY))
    world.service.stop()
    world.approve_and_work(run)
    told = world.model.results[0]["content"]
    assert "failed after 3 attempts" in told and "It did not happen" in told
    assert run.spent["effects"] == 0


def test_a_rate_limited_write_waits_as_long_as_it_is_told(world, clock):
    clock.skip_waits()
    run = paid(world, Answer(429, headers={"Retry-After": "120"}, acts=False), Answer())
    first, second = journal.read(run.id, kinds=[e.CallSent])
    assert second.at - first.at >= 120_000
    assert len(world.service.ledger) == 1


def test_a_definite_error_goes_to_the_model(world):
    paid(world, Answer(422, {"error": "too much"}))
    (result,) = world.model.results
    assert result["is_error"] and "422" in result["content"] and "too much" in result["content"]
    assert len(world.service.arrivals) == 1


def test_a_read_is_retried_and_then_reported(world):
    world.service.answers("/read/a", LOST, Answer(503), Answer())
    world.service.answers("/read/b", Answer(503))
    world.run(calls(read("a"), read("b")))
    assert [result.get("is_error", False) for result in world.model.results] == [False, True]
    assert len(world.service.arrivals) == 6


def test_the_reads_of_a_turn_are_in_flight_together(world):
    gates = [Gate(), Gate()]
    world.service.answers("/read", *(Answer(gate=gate) for gate in gates))
    world.model.plays(calls(read("a"), read("b")))
    working = world.advance(world.start())
    for gate in gates:
        gate.wait()
    assert world.model.requests[1:] == []
    for gate in gates:
        gate.open()
    working.result()
    assert len(world.model.results) == 2


def test_redirects_and_cookies_are_not_followed(world):
    headers = {"Location": f"{world.service.url}/read/moved", "Set-Cookie": "who=first"}
    world.service.answers("/read/a", Answer(301, b"", headers))
    world.run(calls(READ), calls(read("b")))
    assert [(a.path, a.headers["Cookie"]) for a in world.service.arrivals] == [
        ("/read/a", None),
        ("/read/b", None),
    ]


def test_a_repaired_run_reuses_the_receipt(world):
    run = world.approve_and_work(world.run(calls(PAY), [Refuses(400), says("Paid.")]))
    assert run.state == "failed"
    steering.run_resume(OPERATOR, run.id, "Fixed.")
    assert world.work(run).state == "succeeded"
    assert len(world.service.arrivals) == 1


def test_a_receipt_that_postgres_would_refuse_is_saved_cleaned(world):
    run = paid(world, Answer(body=b'{"a": "x\x00y\xed\xa0\x80", "b": NaN, "c": "\\ud800"}'))
    assert run.state == "succeeded"
    assert "x\ufffdy" in world.model.results[0]["content"]


def test_an_echoed_secret_appears_nowhere(world, caplog):
    forms = [SHOP_TOKEN, quote(SHOP_TOKEN, safe=""), base64.b64encode(SHOP_TOKEN.encode()).decode()]
    echo = {"error": forms, "padding": "x" * 30_000, "again": forms}
    world.service.answers("/", Answer(500, echo), Answer(403, echo))
    run = world.run(calls(READ), Refuses(401, "authentication_error", f"Bad key {MODEL_KEY}"))
    assert world.service.arrivals[0].headers["Authorization"] == f"Bearer {SHOP_TOKEN}"
    assert Output.objects.exists()

    everything = str(world.model.requests) + caplog.text + run.detail
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT t::text FROM {table} t")
            everything += str(cursor.fetchall())
    assert "[redacted]" in everything
    assert [form for form in (*forms, MODEL_KEY) if form in everything] == []


def test_a_late_receipt_settles_an_unknown_outcome(world):
    answer = Answer(gate=Gate())
    run, working = paying(world, answer)
    world.take_away(run)
    (request,) = world.pending(world.work(run))
    answer.gate.open()
    working.result()
    with pytest.raises(Conflict, match="answer arrived"):
        world.decide(request, "not_happened")
    assert world.work(run).state == "succeeded"
    assert len(world.service.arrivals) == 1


def test_a_late_receipt_prevents_the_resend_and_raises_an_alert(world):
    answer = Answer(gate=Gate())
    run, working = paying(world, answer)
    world.take_away(run)
    world.decide(world.work(run), "not_happened")
    world.worker.advance(run.id)
    assert world.standing(run) == ("waiting", "settling")
    assert from_datetime(run.wake_at) == world.entries(run, e.CallSent)[0].deadline + 5000

    answer.gate.open()
    working.result()
    (alert,) = world.pending(world.work(run))
    assert (
        alert.summary
        == "oli said that “Pay 10 cents” did not happen, but it did. It was not resent."
    )
    assert (run.state, len(world.service.arrivals)) == ("succeeded", 1)
    world.decide(alert, "acknowledge")
    assert world.pending(run) == []


@pytest.mark.parametrize(("status", "alerts"), [(200, 0), (422, 1)])
def test_a_late_receipt_after_happened_alerts_only_if_it_disagrees(world, status, alerts):
    answer = Answer(status, gate=Gate())
    run, working = paying(world, answer)
    world.take_away(run)
    world.decide(world.work(run), "happened")
    world.work(run)
    answer.gate.open()
    working.result()
    assert len(world.entries(run, e.LateReceipt)) == 1
    assert [request.kind for request in world.pending(run)] == ["alert"] * alerts


def test_a_crash_during_the_first_write_leaves_the_second_unsent_and_not_unknown(world):
    answer = Answer(gate=Gate(), hang_up=True)
    run, working = paying(world, answer, calls(pay(1), pay(2)))
    world.take_away(run)
    answer.gate.open()
    working.result()
    assert [request.summary for request in world.pending(world.work(run))] == ["Pay 1 cents"]
    assert len(world.service.arrivals) == 1


def test_a_superseded_worker_cannot_record_an_intent(world):
    answer = Answer(gate=Gate())
    run, working = paying(world, answer, calls(pay(1), pay(2)))
    world.take_away(run)
    answer.gate.open()
    working.result()
    assert world.standing(run)[0] == "queued"
    assert len(world.entries(run, e.CallReceipt)) == len(world.service.arrivals) == 1


def test_a_change_during_one_write_binds_the_next(world):
    answer = Answer(gate=Gate())
    _, working = paying(world, answer, calls(pay(1), pay(2)))
    world.tool("pay", enabled=False)
    answer.gate.open()
    working.result()
    assert [result.get("is_error", False) for result in world.model.results] == [False, True]
    assert len(world.service.arrivals) == 1


def test_the_same_wake_up_many_times_advances_the_run_once(world):
    run = world.run(calls(PAY))
    world.decide(run, "approve")
    world.together(*[lambda: world.worker.advance(run.id)] * 6)
    until(lambda: world.fresh(run).state == "succeeded")
    assert (len(world.service.arrivals), len(world.model.requests)) == (1, 2)


@pytest.mark.slow
def test_a_commit_whose_answer_was_lost_is_recognized_and_not_repeated(world, monkeypatch):
    run = world.run(calls(PAY))
    world.decide(run, "approve")
    lost = []

    def lose_the_connection():
        lost.append(True)
        raise OperationalError("the connection is lost")

    def write_and_lose_the_answer(swaps):
        write(swaps)
        if swaps and swaps[0].revision and swaps[0].writer.state.status == "running":
            transaction.on_commit(lose_the_connection)

    write = store._write
    monkeypatch.setattr(store, "_write", write_and_lose_the_answer)
    # So that the run commits by itself, as it does for a request or a unique value.
    monkeypatch.setattr(companion_rows, "are_needed", lambda writer: True)
    assert world.work(run).state == "succeeded"
    assert len(lost) == 2
    assert Activity.objects.get(kind="effect").outcome == "done"
    assert Tally.objects.get(kind="tool").calls == 1
    assert len(world.entries(run, e.CallSent)) == len(world.service.arrivals) == 1


def test_an_ordinary_step_takes_two_commits_of_one_statement_each(world):
    def statements(steps):
        world.model.plays(*(calls(read(n)) for n in range(steps)))
        run = world.start()
        with recorded() as seen:
            world.worker.advance(run.id)
        # The signing key is read, and hints are sent, by the clock.
        return sum(not re.search("approvals_signingkey|notify", sql, re.I) for sql in seen)

    statements(1)
    assert statements(12) - statements(2) == 2 * 10


def test_a_definite_error_to_a_resend_says_that_the_first_may_have_happened(world):
    paid(world, LOST, Answer(404), effect="idempotent")
    assert "may have happened" in world.model.results[0]["content"]


@pytest.mark.parametrize("status", [429, 422, 500])
def test_a_success_that_arrives_during_its_resend_settles_the_call(world, status):
    first, second = Answer(gate=Gate()), Answer(status, gate=Gate(), acts=False)
    run, stalled = paying(world, first)
    world.service.answers("/pay", second, Answer())
    world.take_away(run)
    with mock.patch.object(ToolConfig, "settled_at", return_value=0):
        world.decide(world.work(run), "not_happened")
    resending = world.advance(run)
    second.gate.wait()
    for answer, worker in ((first, stalled), (second, resending)):
        answer.gate.open()
        worker.result()
    assert world.work(run).state == "succeeded"
    assert not world.model.results[0].get("is_error")
    assert (len(world.service.arrivals), len(world.service.ledger)) == (2, 1)


def test_a_write_that_always_kills_its_worker_gets_stuck_despite_its_look_up(world, monkeypatch):
    world.tool("pay", reconcile=RECONCILE, timeout_seconds=0.2, settle_seconds=0)
    world.service.answers("/pay", Answer(acts=False))
    judge = results.judge
    monkeypatch.setattr(
        results, "judge", lambda c, call, *r: 1 / 0 if call.is_effect else judge(c, call, *r)
    )
    run = world.approve_and_work(world.run(calls(PAY)))
    assert world.standing(run) == ("needs_human", "stuck")
    assert len(world.entries(run, e.WorkerLost)) == 5


def test_a_look_up_that_is_no_longer_a_read_is_left_to_a_person(world):
    world.tool("pay", reconcile=RECONCILE)
    answer = Answer(gate=Gate(), hang_up=True)
    run, working = paying(world, answer)
    world.configure(tools={"pay": {"reconcile": None}, "ledger": {"effect": "write"}})
    answer.gate.open()
    working.result()
    assert world.standing(run) == ("needs_human", "unknown_outcome")
