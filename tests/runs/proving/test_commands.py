"""`apply --draft` and `backtest`, as a CI job runs them, and a backtest through a kill."""

import signal

import yaml

from runs.actions import afterwards, backtests
from runs.config import catalog
from runs.models import Lease, Run
from runs.proving import reports
from tests.support.effects import DRAFT, draft, ids, pays, start_backtest, undoable
from tests.support.processes import MANAGE
from tests.support.servers import Gate, calls, paused, says
from tests.support.waiting import until
from tests.support.world import ADMIN, OPERATOR, PAY, READ, merged


def test_a_file_becomes_a_draft_whose_backtest_fails_until_the_wrong_effect_is_gone(
    world, spawn, start_worker, tmp_path
):
    undoable(world)
    world.configure(agents={"other": world.config["agents"]["agent"]})
    pays(world, 10)
    afterwards.effects_review(OPERATOR, ids(), "wrong", "No.")
    edits = {"agents": {"agent": {"instructions": DRAFT}}, "rules": {"small": {"then": "deny"}}}
    (file := tmp_path / "all.yaml").write_text(yaml.safe_dump(merged(world.config, edits)))
    applied, _ = spawn(*MANAGE, "apply", "--draft", file), start_worker()
    assert applied.wait() == 0 and applied.output.count("Warning") == 1
    assert "rules.small is not applied" in applied.output
    config = catalog.current()
    assert (list(config.drafts), config.document.rules["small"].then) == (["agent"], "allow")
    for step, status, words in ((calls(PAY), 1, "still there: pay"), (says("No."), 0, "Clean.")):
        world.model.plays(step)
        tried = spawn(*MANAGE, "backtest", "agent", "--budget", "2.50")
        assert tried.wait() == status and words in tried.output


def test_a_backtest_goes_on_after_kill_9_and_pays_for_what_was_cut_off(world, start_worker):
    runs = [world.run(calls(READ)) for _ in range(20)]
    draft(world)
    world.model.plays(
        calls(READ), [*[says("Done.")] * 9, paused(says("Hm."), gate := Gate()), says("Done.")]
    )
    worker, started = start_worker(), start_backtest(*runs, budget=50)
    gate.wait()
    worker.signal(signal.SIGKILL), gate.open(), start_worker()
    until(lambda: backtests.backtest_get(ADMIN, started.id).state == "done", 90)
    report, tried = (
        reports.of(ADMIN, backtests.backtest_get(ADMIN, started.id)),
        Run.objects.exclude(backtest=None),
    )
    assert report.draft.outcomes == {"same": 20} and len(world.service.arrivals) == 20
    assert tried.count() == 20 and tried.filter(entries__kind="worker_lost").exists()
    assert float(report.backtest.spent["cost"]) == float(sum(run.cost for run in tried))
    assert not Lease.objects.exists()
