"""The dashboard keeps the figures of past days, and they never differ from a fresh reading."""

from dataclasses import replace
from datetime import timedelta

from django.db.models import F
from django.http import QueryDict
from django.utils import timezone

from console.pages.common.run_filter import RunFilter
from console.pages.dashboard import column_rows
from console.pages.dashboard.figures import Figures
from runs.actions import deciding, steering
from runs.history import retention
from runs.models import Activity, Run, Tally
from tests.support.servers import Refuses, calls, says
from tests.support.waiting import until
from tests.support.world import MANAGER, OPERATOR, PAY, as_superuser


def figures():
    with timezone.override("Asia/Kathmandu"):
        shown = Figures(RunFilter.of(MANAGER, QueryDict("range=30d")))
    # A wait that is still going on grows from one reading to the next.
    sums = {key: replace(each, waited_ms=0) for key, each in shown.by_both.items()}
    return sums, shown.by_model, shown.tools, shown.decisions, shown.p95_ms


def kept_and_fresh(monkeypatch):
    kept = figures()
    with monkeypatch.context() as patch:
        patch.setattr(column_rows, "_kept", {})
        return kept, figures()


def backdate(run, days):
    ago = timedelta(days)
    with as_superuser():
        times = {"created_at": F("created_at") - ago, "updated_at": F("updated_at") - ago}
        Run.objects.filter(id=run.id).update(**times)
        Tally.objects.filter(run=run).update(at=F("at") - ago)
        Activity.objects.filter(run=run).update(created_at=F("created_at") - ago)
    return run


def test_every_change_to_a_past_day_shows(world, monkeypatch):
    failed, waiting = backdate(world.run(Refuses(400)), 9), backdate(world.run(calls(PAY)), 5)
    changes = [
        lambda: backdate(world.run(says("Done.")), 20),
        lambda: world.approve_and_work(waiting),
        lambda: backdate(waiting, 2),
        lambda: steering.run_resume(OPERATOR, failed.id, "Mended."),
        lambda: world.model.plays(says("Done.")) or world.work(failed),
        lambda: (world.agent(retention_days=15), retention.purge_due(set())),
    ]
    before = figures()
    for change in changes:
        change()
        kept, fresh = kept_and_fresh(monkeypatch)
        assert kept == fresh != before
        before = kept


def test_an_approval_that_is_taken_back_days_later_is_no_formality(world, monkeypatch):
    monkeypatch.setattr("console.pages.dashboard.figures.ENOUGH_DECISIONS", 1)
    world.rule("all", "ask")
    request = world.decide(run := world.run(calls(PAY)), "approve")
    backdate(run, 3)
    chosen = RunFilter.of(MANAGER, QueryDict("range=7d"))
    assert Figures(chosen).formalities == [("all", 1, 1)]
    deciding.request_revoke(OPERATOR, request.id, "Wrong order.")
    assert Figures(chosen).formalities == []


def test_a_second_look_reads_only_the_last_days(world, monkeypatch):
    backdate(world.run(), 20)
    until(lambda: read_again(monkeypatch) <= 2)


def read_again(monkeypatch):
    figures()
    read, real = [], column_rows.ColumnRows._read
    with monkeypatch.context() as patch:
        patch.setattr(column_rows.ColumnRows, "_read", lambda s, p: read.extend(p) or real(s, p))
        figures()
    return len(read)
