"""Runs that commit together each get their own outcome."""

from decimal import Decimal

import psycopg
import pytest
from django.conf import settings
from django.db import connection

from runs import journal
from runs.actions import steering
from runs.config import catalog
from runs.core.format import entries as e
from runs.core.state.bookings import PoolChange
from runs.journal import group_commit
from runs.models import Activity, PoolUse
from runs.system import event_loop
from tests.support.servers import calls
from tests.support.statements import recorded
from tests.support.world import OPERATOR, PAY


def claimed(world, count, takes=0):
    """Writers of running runs, each with one new entry, and a share of a pool of ten."""
    ids = [world.start().id for _ in range(count)]
    writers = [writer for _, writer in world.worker.leases.claim_all(ids)]
    for writer in writers:
        writer.add(e.ModelTold(text="Noted."))
        share = e.Share("pool", "today", Decimal(takes), Decimal(10))
        writer.bookings += [PoolChange(share, share.amount, must_fit=True)] * bool(takes)
    return writers


def together(writers, revision=None):
    revision = revision or catalog.current().revision
    return event_loop.run([group_commit.commit(writer, revision) for writer in writers])


def is_stored(writer):
    return bool(journal.read(writer.run_id, kinds=[e.ModelTold]))


def test_ready_runs_are_one_statement(world):
    writers = claimed(world, 5, takes=2)
    with recorded() as statements:
        assert together(writers) == [True] * 5
    assert sum("runs_journalentry" in each for each in statements) == 1
    assert all(map(is_stored, writers)) and PoolUse.objects.get().used == 10


def test_a_run_that_was_overtaken_or_is_locked_holds_up_no_other_and_books_nothing(world):
    cancelled, locked, free = writers = claimed(world, 3, takes=2)
    steering.run_cancel(OPERATOR, cancelled.run_id)
    with psycopg.connect(settings.DATABASE_CONNINFO) as other:
        other.execute("SELECT FROM runs_run WHERE id = %s FOR UPDATE", [locked.run_id])
        assert together(writers) == [False, False, True]
    assert [is_stored(each) for each in (cancelled, locked, free)] == [False, False, True]
    assert PoolUse.objects.get().used == 2
    journal.commit(locked, catalog.current().revision)
    assert is_stored(locked)


def test_a_group_that_overfills_a_pool_is_settled_run_by_run(world):
    writers = claimed(world, 3, takes=4)
    assert together(writers) == [False] * 3
    for writer in writers[:2]:
        journal.commit(writer, catalog.current().revision)
    with pytest.raises(journal.Overtaken):
        journal.commit(writers[2], catalog.current().revision)
    assert PoolUse.objects.get().used == 8


def test_a_changed_configuration_fails_every_run_that_judged_by_the_old_one(world):
    writers, revision = claimed(world, 2), catalog.current().revision
    world.rule("new", "deny")
    assert together(writers, revision) == [False, False]


def test_a_group_whose_answer_was_lost_is_not_stored_twice(world, monkeypatch):
    execute = group_commit._Writer._execute

    async def without_an_answer(self, swaps):
        await execute(self, swaps)
        raise psycopg.OperationalError

    monkeypatch.setattr(group_commit._Writer, "_execute", without_an_answer)
    world.rule("free", "allow")
    world.pool(tools=["pay"], count=5)
    run = world.run(calls(PAY))
    assert (run.state, len(world.service.arrivals), PoolUse.objects.get().used) == (
        "succeeded",
        1,
        1,
    )
    assert Activity.objects.get(kind="effect").outcome == "done"


def test_a_broken_connection_is_replaced(world):
    first, second, third = claimed(world, 3)
    assert together([first]) == [True]
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE query LIKE '%FOR SHARE SKIP LOCKED%' AND pid <> pg_backend_pid()"
        )
    assert together([second]) + together([third]) == [False, True]
