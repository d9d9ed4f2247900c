"""A worker whose kernel refuses a sandbox runs nothing unconfined."""

import sys

import pytest
from django.conf import settings

from approvals.models import Request
from runs.core.format import entries as e
from runs.doors import sandboxes
from runs.models import Worker
from tests.support.clients import signed_in
from tests.support.pages import words
from tests.support.processes import MANAGE
from tests.support.waiting import until
from tests.support.workers import once_alive
from tests.support.workspaces import give_a_workspace, steps
from tests.support.world import ADMIN

REFUSAL = "bwrap: setting up uid map: Permission denied"


@pytest.fixture
def refusing(tmp_path, monkeypatch):
    """Says what bubblewrap says under Ubuntu's AppArmor."""
    (program := tmp_path / "bin" / "bwrap").parent.mkdir()
    program.write_text(f"#!/bin/sh\necho '{REFUSAL}' >&2\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setattr(settings, "BUBBLEWRAP", str(program))
    sandboxes.forget_the_trial()
    yield program
    sandboxes.forget_the_trial()


def test_the_run_waits_with_the_fix_and_goes_on_once_a_worker_has_a_sandbox(
    world, refusing, spawn, start_worker
):
    give_a_workspace(world)
    world.model.plays(*steps("true"))
    unable = once_alive(spawn(*MANAGE, "worker", LOOPWARDEN_BWRAP=refusing))
    first = world.start()
    until(lambda: world.standing(first) == ("waiting", "no_sandbox"))
    assert REFUSAL in first.detail and not world.entries(first, e.CallSent)
    assert Request.objects.get().summary == "No worker has a sandbox."
    until(Worker.why_none_has_a_sandbox)
    listed = words(signed_in(ADMIN).get("/settings/workspaces"))
    assert "Disabled" in listed and REFUSAL in listed

    start_worker()
    until(lambda: world.fresh(first).state == "succeeded")
    until(lambda: Request.objects.get().state == "withdrawn")
    later = [world.start() for _ in range(5)]
    until(lambda: all(world.fresh(run).state == "succeeded" for run in later))
    claims = [claim.worker for run in later for claim in world.entries(run, e.RunClaimed)]
    assert not [worker for worker in claims if f":{unable.pid}:" in worker]


def test_a_confined_server_is_not_started_at_all(world, refusing, tmp_path):
    command = [sys.executable, "-c", f"open({str(tmp_path / 'ran')!r}, 'w')"]
    (warning,) = world.server("files", command=command, confine={})
    assert REFUSAL in warning and not (tmp_path / "ran").exists()
