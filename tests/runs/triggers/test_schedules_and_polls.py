from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from urllib.parse import parse_qs, urlsplit

import pytest

from approvals.errors import Invalid
from approvals.models import Request
from console.configuration.yaml_file import ConfigFile
from runs.config.changes import config_apply, definition_delete
from runs.config.trigger import TriggerConfig
from runs.models import Run, Trigger
from runs.system import clock
from tests.runs.triggers.conftest import outcomes
from tests.support.clients import signed_in
from tests.support.pages import words
from tests.support.recipes import recipe
from tests.support.servers import Answer
from tests.support.waiting import until
from tests.support.world import ADMIN, schema

POLL = {"tool": "list_mail", "arguments": {"after": "cursor"}, "items": "result.messages"}


@pytest.fixture
def mailbox(world):
    """Three to a page. It repeats the message at the cursor, as some services do."""
    mailbox = []

    def page(arrival):
        after = int(parse_qs(urlsplit(arrival.path).query).get("after", ["0"])[0])
        messages = [{"id": text, "text": text} for text in mailbox[max(0, after - 1) : after + 3]]
        return Answer(body={"messages": messages, "next": str(min(len(mailbox), after + 3))})

    http = {"method": "GET", "url": f"{world.service.url}/mail"}
    listing = {"description": "Mail.", "effect": "read", "input_schema": schema(after="string")}
    world.tool("list_mail", **listing, http=http)
    world.service.answers("/mail", page)
    return mailbox


def started_by(name):
    return sorted(run.input for run in Run.objects.filter(labels__trigger=name))


def fire(world, due):
    Trigger.objects.update(next_at=due)
    world.worker.chores.fire_triggers()


def poll_once(world):
    fire(world, clock.moment())
    while Trigger.objects.get().call:
        world.sweep()
        world.worker.advance(Trigger.objects.get().run)
        fire(world, clock.moment())


def test_two_workers_and_a_restart_fire_each_tick_and_start_each_item_once(
    world, mailbox, start_worker
):
    mailbox += [f"mail {n:02}" for n in range(8)]
    workers = [start_worker(), start_worker()]
    ticks = {"cron": "*/2 * * * * *", "input": "time", "overlap": "allow"}
    mail = {"poll": POLL | {"cursor": "result.next", "every_seconds": 1}, "dedupe": "item.id"}
    both = {"ticks": ticks, "mail": mail | {"input": "item.text"}}
    world.configure(triggers={name: each | {"agent": "agent"} for name, each in both.items()})
    until(lambda: len(started_by("ticks")) >= 2 and started_by("mail"))
    workers[0].popen.kill()
    mailbox += ["mail 08", "mail 09"]
    start_worker()
    workers[1].popen.kill()
    so_far = len(started_by("ticks"))
    until(lambda: len(started_by("ticks")) > so_far and len(started_by("mail")) >= 10)
    times = [datetime.fromisoformat(each) for each in started_by("ticks")]
    assert {later - earlier for earlier, later in pairwise(times)} == {timedelta(seconds=2)}
    assert started_by("mail") == mailbox


@pytest.mark.parametrize(
    ("cron", "after", "utc"),
    [
        ("30 2 * * *", (2027, 3, 27, 12), ["28 01:00", "29 00:30"]),
        ("30 2 * * *", (2027, 10, 30, 12), ["31 00:30", "01 01:30"]),
        ("30 * * * *", (2027, 10, 31, 0), ["31 00:30", "31 01:30", "31 02:30"]),
    ],
)
def test_daylight_saving(cron, after, utc):
    config = TriggerConfig(agent="a", cron=cron, timezone="Europe/Berlin", input="time")
    ticks = [datetime(*after, tzinfo=UTC)]
    for _ in utc:
        ticks.append(next(config.ticks_after(ticks[-1])))
    assert [f"{tick:%d %H:%M}" for tick in ticks[1:]] == utc
    assert list(islice(config.ticks_after(ticks[0]), len(utc))) == ticks[1:]


@pytest.mark.parametrize(("missed", "expected"), [("once", "started"), ("skip", "skipped")])
def test_missed_ticks_fire_once_or_not_at_all(world, trigger, missed, expected):
    last = (clock.moment() - timedelta(hours=12)).replace(minute=0, second=0, microsecond=0)
    trigger(cron=f"0 {last.hour} * * *", input="time", missed=missed)
    fire(world, last - timedelta(days=3))
    world.worker.chores.fire_triggers()
    assert outcomes() == [expected]
    assert started_by("it") == [last.isoformat()] * (missed == "once")
    page = words(signed_in(ADMIN).get("/settings/triggers/it"))
    assert "3 earlier ticks" in page and f"{last + timedelta(1):%a %-d %b, %H:%M} UTC" in page


def test_a_tick_is_skipped_while_the_last_run_is_open(world, trigger):
    trigger(cron="0 0 1 1 *", input="time")
    fire(world, clock.moment())
    fire(world, clock.moment())
    world.work(Run.objects.get())
    fire(world, clock.moment())
    assert outcomes() == ["started", "skipped", "started"]


def test_the_manuals_poll_calls_no_model_while_it_is_idle(world, mailbox):
    example = recipe("guides/triggers.md", "yaml", "Polls").replace("support", "agent")
    # The fixture's `list_mail` stands in for the example's.
    text = example[example.index("triggers:") :]
    config_apply(ADMIN, ConfigFile("triggers.yaml", text.encode()).document)
    for new in ([], ["a", "b"], [], ["c"]):
        mailbox += new
        poll_once(world)
        assert started_by("mailbox") == mailbox
    cursors = [arrival.path.partition("=")[2] for arrival in world.service.arrivals]
    assert (cursors, world.model.requests) == (["", "0", "2", "2"], [])


def test_a_failing_poll_alerts_keeps_its_cursor_and_recovers(world, mailbox, trigger):
    mailbox.append("a")
    trigger(poll=POLL | {"cursor": "result.next", "items": "result.mail"}, dedupe="item.id")
    poll_once(world)
    poll_once(world)
    assert Request.objects.get().summary == "The trigger it is failing."
    trigger(poll={"items": "result.messages"}, input="item.text")
    poll_once(world)
    assert (started_by("it"), Trigger.objects.get().error) == (["a"], "")

    reading = Run.objects.get(kind="external")
    definition_delete(ADMIN, "triggers", "it", based_on=2)
    world.worker.chores.fire_triggers()
    assert world.work(reading).state == "succeeded" and not Trigger.objects.exists()
    assert Request.objects.get().state == "withdrawn"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cron": "61 * * * *", "input": "time"}, "not valid cron"),
        ({"cron": "0 0 30 2 *", "input": "time"}, "not valid cron"),
        ({"cron": "0 * * * *", "input": "body"}, "body"),
        ({"cron": "0 * * * *", "input": "time", "timezone": "Berlin"}, "zone"),
        ({"auth": "github"}, "needs `secret`"),
        ({"poll": {"tool": "read"}}, "needs `dedupe`"),
        ({"poll": {"tool": "pay"}, "dedupe": "item"}, "read"),
    ],
)
def test_a_trigger_that_cannot_work_is_refused(trigger, fields, message):
    with pytest.raises(Invalid, match=message):
        trigger(**fields)
