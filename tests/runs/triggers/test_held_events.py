import pytest

from approvals.models import Request
from runs.actions import halting
from runs.core.format import entries as e
from runs.models import Activity, Delivery, Run
from runs.triggers import backlog, clockwork, deliveries
from tests.runs.triggers.conftest import (
    BEARER,
    as_github,
    from_github,
    halt_triggers,
    inputs,
    outcomes,
    post,
)
from tests.runs.triggers.test_bodies import MULTIPART, SCAN, files_of, multipart
from tests.support.clients import signed_in
from tests.support.pages import HTMX, words
from tests.support.waiting import until
from tests.support.world import ADMIN, OPERATOR


def sent(*texts, **more):
    return [from_github(text=text, **more).json()["outcome"] for text in texts]


@pytest.mark.slow
def test_events_are_held_through_a_halt_and_start_once_in_order(world, hook, monkeypatch):
    monkeypatch.setattr(deliveries, "KEPT", 1)
    hook(auth="github", input="body.text", when="body.text != 'noise'")
    halt = halt_triggers()
    assert sent("a", "b", "a", "noise") == ["held", "held", "duplicate", "ignored"]
    world.worker.chores.fire_triggers()
    assert inputs() == []
    assert "it holds 2 events" in words(signed_in(OPERATOR).get("/halts"))
    assert "It holds 2 events" in words(signed_in(ADMIN).get("/settings/triggers"))
    page = words(signed_in(ADMIN).get("/settings/triggers/it"))
    assert "2 held events" in page and "once the halt of triggers is lifted" in page
    assert "What came { " in page
    halting.halt_lift(ADMIN, halt.id)
    assert sent("c") == ["held"]
    world.together(world.worker.chores.fire_triggers, world.worker.chores.fire_triggers)
    assert inputs() == ["a", "b", "c"]
    assert sent("b", "d") == ["duplicate", "started"]


def test_held_events_start_as_the_queue_has_room(world, hook):
    world.agent(max_queued=1)
    hook(auth="github", input="body.text")
    assert sent("a", "b", "c") == ["started", "held", "held"]
    for expected in ("a", "ab", "abc"):
        world.worker.chores.fire_triggers()
        assert inputs() == list(expected)
        world.work(Run.objects.get(state="queued"))


@pytest.mark.slow
def test_news_for_an_open_run_does_not_wait_for_room(world, hook):
    world.agent(max_queued=1)
    hook(auth="github", input="body.text", key="body.ticket")
    assert sent("a", ticket=1) + sent("b", "b2", ticket=2) == ["started", "held", "held"]
    assert sent("a2", ticket=1) == ["added"]
    halt = halt_triggers()
    assert sent("a3", ticket=1) == ["held"]
    halting.halt_lift(ADMIN, halt.id)
    assert sent("a4", ticket=1) == ["held"]
    world.worker.chores.fire_triggers()
    first = Run.objects.get()
    assert [each.data for each in world.entries(first, e.EventArrived)] == ["a2", "a3", "a4"]
    world.work(first)
    world.worker.chores.fire_triggers()
    assert (inputs(), backlog.counts()) == (["a", "b"], {})


@pytest.mark.parametrize("cause", ["halt", "queue"])
def test_a_sender_that_retries_is_told_to_unless_the_trigger_holds(world, hook, cause):
    world.agent(max_queued=1)
    hook(auth="bearer")
    halt_triggers() if cause == "halt" else world.start()
    response = post("{}", BEARER)
    assert (response.status_code, response["Retry-After"], outcomes()) == (429, "30", [])
    hook(when_busy="hold")
    assert post("{}", BEARER).json() == {"outcome": "held", "run": None}


def test_a_release_that_dies_half_way_loses_and_repeats_nothing(world, hook, monkeypatch):
    hook(auth="github", input="body.text")
    halt = halt_triggers()
    sent("a", "b")
    halting.halt_lift(ADMIN, halt.id)
    new_run = deliveries.inputs.new_run
    with monkeypatch.context() as patch:
        patch.setattr(deliveries.inputs, "new_run", lambda *a: 1 / 0 if inputs() else new_run(*a))
        with pytest.raises(ZeroDivisionError):
            clockwork.advance("it")
    clockwork.advance("it")
    assert inputs() == ["a", "b"]


@pytest.mark.slow
def test_a_worker_that_is_killed_while_it_releases(world, hook, start_worker):
    hook(auth="github", input="body.text")
    halt, texts = halt_triggers(), [f"{n:03}" for n in range(70)]
    sent(*texts)
    halting.halt_lift(ADMIN, halt.id)
    halting.halt_create(ADMIN, halting.NewHalt(scope="all", reason="No run is needed."))
    doomed = start_worker()
    until(inputs)
    doomed.popen.kill()
    start_worker()
    until(lambda: not backlog.counts())
    assert inputs() == texts


def test_a_held_event_keeps_its_files_and_one_that_fails_blocks_no_other(world, hook):
    hook(auth="github", input="body.text")
    halt = halt_triggers()
    from_github(other=1)
    mail = multipart(('name="text"', b"Hi"), ('name="f"; filename="scan"', SCAN))
    post(mail, as_github(mail), MULTIPART)
    halting.halt_lift(ADMIN, halt.id)
    hook(enabled=False)
    world.worker.chores.fire_triggers()
    assert outcomes() == ["held", "held"]
    hook(enabled=True)
    world.worker.chores.fire_triggers()
    assert (outcomes(), files_of(Run.objects.get())) == (["failed", "started"], {"scan": SCAN})


def test_a_full_backlog_refuses_and_alerts_and_an_admin_can_discard(world, hook, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_EVENTS", 3)
    hook(auth="github", input="body.text")
    halt = halt_triggers()
    sent("a", "b", "c")
    assert from_github(text="d").status_code == 429
    assert "room for no more" in Request.objects.get(kind="alert").facts_json
    url = "/settings/triggers/it/discard"
    assert signed_in(OPERATOR).post(url, headers=HTMX).status_code == 403
    for chosen, left in (({"id": Delivery.objects.earliest("id").id}, {"it": 2}), ({}, {})):
        signed_in(ADMIN).post(url, chosen, headers=HTMX)
        assert backlog.counts() == left
    assert Activity.objects.filter(summary__startswith="Discarded").count() == 2
    halting.halt_lift(ADMIN, halt.id)
    assert sent("a") == ["started"]
