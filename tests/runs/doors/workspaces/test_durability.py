"""Postgres holds a workspace, and a worker's folder is only a cache."""

import base64
import io
import json
import signal
from datetime import timedelta
from pathlib import Path

import pytest
from django.conf import settings

from approvals import signing
from console import environment
from console.backups.restoring import backup_restore
from console.backups.taking import backup_take
from runs import journal
from runs.actions import forking
from runs.adapters.workspaces import folder
from runs.core.format import entries as e
from runs.doors import sandboxes
from runs.history import evidence, retention
from runs.journal import workspace_objects
from runs.journal.verification import Verifier
from runs.launch import starting
from runs.launch.starting import NewRun
from runs.models import Run, WorkspaceObject
from runs.system import clock
from tests.support.restoring import assert_all_verify, elsewhere
from tests.support.servers import calls, says
from tests.support.waiting import until
from tests.support.workspaces import (
    FILES,
    a_sleep,
    give_a_workspace,
    processes_of,
    push,
    shell,
    steps,
    stored_files,
    told,
    write,
)
from tests.support.world import ADMIN, OPERATOR, PAY

WAITS = calls(PAY)
LISTING = "find . -mindepth 1 ! -path './.git*' -printf '%p %y %m %l\\n' | sort; cat a/b"


def folders_of(run):
    return list(Path(settings.WORKSPACES_FOLDER).glob(f"{run.id}.*"))


def wipe():
    folder.remove(Path(settings.WORKSPACES_FOLDER))


def contents():
    return {
        each.content
        for each in workspace_objects.read(WorkspaceObject.objects.values_list("id", flat=True))
    }


def purge(run):
    long_ago = clock.moment() - timedelta(days=31)
    Run.objects.filter(id=run.id).update(created_at=long_ago, updated_at=long_ago)
    assert retention.purge_due(set()) == 1
    workspace_objects.collect()


def test_a_wiped_folder_comes_back_as_it_was(world):
    give_a_workspace(world)
    world.agent(tools=["repo__*", "pay"])
    make = "mkdir -p a empty/too; echo 1 >a/b; ln -s /none link; echo >x; chmod +x x; "
    make += "echo >$'\\377\\n'"
    run = world.run(*steps(make, LISTING), WAITS, *steps(LISTING))
    wipe()
    _, before, _, after = told(world, world.approve_and_work(run))
    assert "./x f 755" in before and "./empty/too d" in before
    assert after.startswith(before) and "laid out anew" in after


def test_every_kind_of_change_is_noticed(world):
    give_a_workspace(world)
    same_size_and_time = "cp -p a /tmp/a; echo 2 >a; touch -r /tmp/a a"
    swap = "rm -r d f; echo 3 >d; mkdir f; echo 4 >f/in"
    run = world.run(*steps("echo 1 >a; mkdir d; touch d/x f", same_size_and_time, swap))
    assert stored_files(run) == {"a": b"2\n", "d": b"3\n", "f/in": b"4\n"}
    assert [each.workspace.changed for each in world.entries(run, e.CallReceipt)] == [3, 1, 4]


def test_setup_remakes_the_cache_and_undoes_none_of_the_agents_work(world):
    setup = "mkdir -p .venv; echo made >>.venv/n; echo default >settings; touch gone"
    give_a_workspace(world, setup=setup, cache=[".venv", "__pycache__"])
    world.agent(tools=["repo__*", "pay"])
    work = "echo mine >settings; rm gone; mkdir -p a/__pycache__; touch a/__pycache__/x"
    look = "cat .venv/n settings; ls"
    run = world.run(*steps(work, look), WAITS, *steps(look))
    assert stored_files(run) == {"settings": b"mine\n"}
    wipe()
    _, before, _, after = told(world, world.approve_and_work(run))
    assert before.startswith("made\nmine\na\nsettings\n") and after.startswith(before)


def test_a_setup_that_fails_is_told_and_the_command_still_runs(world):
    give_a_workspace(world, setup="echo No such package; exit 4")
    (text,) = told(world, world.run(*steps("echo here")))
    assert text.startswith("here") and "setup failed. Exit code 4.\nNo such package" in text


def test_another_worker_goes_on_from_the_last_stored_tree(world, start_worker, user):
    sleep = a_sleep()
    # Only the second worker can read the file that lets the command end.
    (go := user / "given").mkdir()
    give_a_workspace(world, read=[str(go)])
    world.model.plays(*steps("echo 1 >log", f"echo 2 >>log; test -e {go}/on || {sleep}", "cat log"))
    worker = start_worker()
    run = world.start()
    until(lambda: processes_of(sleep))
    worker.signal(signal.SIGKILL)
    until(lambda: not processes_of(sleep))
    folder.remove(environment.workspaces_folder())
    (go / "on").touch()
    world.take_away(run)
    assert world.work(run).state == "succeeded"
    assert told(world, run)[-1] == "1\n2\n\n[Exit code 0.]"
    assert not world.entries(run, e.RequestOpened)


def test_a_folder_is_evicted_once_its_run_has_ended_or_has_long_been_idle(world, monkeypatch):
    give_a_workspace(world)
    world.agent(tools=["repo__*", "pay"])
    ended, waiting = world.run(*steps("touch a")), world.run(*steps("touch a"), WAITS)
    sandboxes.evict()
    assert (len(folders_of(ended)), len(folders_of(waiting))) == (0, 1)
    monkeypatch.setattr(sandboxes, "IDLE_SECONDS", 0)
    sandboxes.evict()
    assert not folders_of(waiting)


def test_a_fork_starts_with_the_files_of_its_step(world):
    give_a_workspace(world)
    origin = world.run(*steps("echo 1 >log", "echo 2 >>log"))
    world.model.plays(*steps("true", "echo other >>log"))
    fork = world.work(forking.run_fork(OPERATOR, origin.id, 2))
    assert (stored_files(origin)["log"], stored_files(fork)["log"]) == (b"1\n2\n", b"1\nother\n")


def test_a_delegated_child_has_a_workspace_of_its_own(world):
    give_a_workspace(world)
    child = world.config["agents"]["agent"] | {"instructions": "You are the child."}
    world.configure(agents={"child": child, "agent": {"delegates": ["child"]}})
    of_the_parent = steps("touch parents", ("delegate", {"agent": "child", "task": "Go."}), "ls")

    def script(body):
        turns = steps("ls; touch childs") if "the child" in str(body["system"]) else of_the_parent
        return [*turns, says("Done.")][len(body["messages"]) // 2]

    world.model.script = script
    parent = world.start()
    world.work_on_all()
    assert (list(stored_files(parent)), list(stored_files(parent.children.get()))) == (
        ["parents"],
        ["childs"],
    )


def test_runs_on_one_repository_share_its_objects_and_fetch_it_once(world, remote):
    world.run(*steps("git status --short; git log --format=%s"))
    objects, requests = WorkspaceObject.objects.count(), len(remote.requests)
    run = world.run(*steps("echo 1 >new; git status --short; git log --format=%s"))
    assert told(world, run)[0].startswith("?? new\nStart\n")
    assert (WorkspaceObject.objects.count(), len(remote.requests)) == (objects + 2, requests + 2)


def test_a_purge_deletes_what_only_its_runs_held(world, remote):
    world.agent(retention_days=30)
    old = world.run(*steps(write("a", "private"), write("a", "both")))
    new = world.run(*steps(write("b", "both")))
    purge(old)
    assert {b"both", *FILES.values()} <= contents() and b"private" not in contents()
    assert Verifier().problems(new.id) == []
    purge(new)
    assert not contents()


def test_a_small_change_to_a_large_file_or_folder_stores_little_and_outlasts_its_base(world):
    def stored_bytes():
        return sum(len(each.compressed) for each in WorkspaceObject.objects.all())

    give_a_workspace(world)
    world.agent(retention_days=30)
    large = "seq 100000 >log; for n in $(seq 1000); do echo $n >$n; done"
    world.run(*steps(large))
    once = stored_bytes()
    old = world.run(*steps(f"{large}; echo private >>log", *["sed -i '$s/.*/x&/' log"] * 5))
    assert stored_bytes() < 2.1 * once

    new = world.run(*steps(f"{large}; echo xxxxxprivate >>log"))
    purge(old)
    assert stored_files(new)["log"].endswith(b"\n100000\nxxxxxprivate\n")
    assert not any(content.endswith(b"\nprivate\n") for content in contents())


def test_evidence_holds_the_files_and_an_altered_one_shows(world, remote):
    run = world.approve_and_work(world.run(*steps(write("a", "written"), push())))
    evidence.export(ADMIN, run.id, (file := io.BytesIO()).write)
    lines = file.getvalue().splitlines()
    evidence.Checker(signing.trusted_keys()).check(lines)
    held = {base64.b64decode(x["base64"]) for x in map(json.loads, lines) if x["type"] == "object"}
    assert held == contents()
    forged = file.getvalue().replace(base64.b64encode(b"written"), base64.b64encode(b"another"))
    with pytest.raises(evidence.Broken, match="object of a workspace was altered"):
        evidence.Checker(signing.trusted_keys()).check(forged.splitlines())

    world.is_tampered = True
    other = WorkspaceObject.objects.get(size=len(FILES["README.md"])).compressed
    WorkspaceObject.objects.filter(size=len(b"written")).update(compressed=other)
    assert "a workspace's file" in Verifier().problems(run.id)[0]


def test_a_file_that_is_too_large_to_store_is_named(world):
    give_a_workspace(world)
    run = world.run(calls(shell("truncate -s 101M big; touch small")))
    assert "neither stored nor pushed" in told(world, run)[0]
    assert list(stored_files(run)) == ["small"]


@pytest.mark.slow
def test_a_backup_holds_the_workspace(world, remote, tmp_path):
    run = world.run(*steps(write("a", "written")))
    backup_take(backup := tmp_path / "backup")
    with elsewhere(tmp_path / "home"):
        backup_restore(ADMIN, backup)
        assert stored_files(run)["a"] == b"written"
        assert_all_verify()


def test_a_conversation_that_goes_on_keeps_its_files(world):
    give_a_workspace(world)
    first = world.run(*steps("echo 1 >log"))
    with journal.locked(first.id) as writer:
        earlier = forking.inherit(first.id, writer.state, writer.state.seq, keeps_task=False)
    world.model.plays_in_order(steps("echo 2 >>log"))
    new = NewRun(agent="agent", input="More.")
    second = world.work(starting.create(OPERATOR, new, earlier, follows=first))
    assert stored_files(second) == {"log": b"1\n2\n"}


def test_what_setup_made_is_there_after_the_first_call_was_undone(world):
    give_a_workspace(world, setup="echo x >generated.cfg", limits={"disk_mb": 2})
    run = world.run(*steps("head -c 9000000 /dev/zero >big", "true"))
    assert stored_files(run) == {"generated.cfg": b"x\n"}


def test_a_setup_that_no_longer_fits_leaves_the_agent_room_to_tidy_up(world):
    fill = "head -c 3000000 /dev/zero >"
    give_a_workspace(world, setup=f"{fill}.venv", cache=[".venv"], limits={"disk_mb": 4})
    run = world.run(*steps(f"rm .venv; {fill}data", f"{fill}more", "rm data"))
    assert "setup failed" in told(world, run)[-1]
    assert world.entries(run, e.CallReceipt)[-1].workspace.setup_failed
    assert stored_files(run) == {}


def test_the_model_is_told_once_of_an_inner_repository(world):
    give_a_workspace(world)
    run = world.run(*steps(write("inner/.git/HEAD"), "sleep 0.05", "true"))
    assert "neither stored nor pushed: inner/.git]" in told(world, run)[0]
    assert "inner" not in told(world, run)[2]


def test_a_command_can_open_its_own_streams(world, user):
    give_a_workspace(world)
    run = world.run(*steps("echo one >/dev/stderr; echo two >/dev/stdout"))
    assert told(world, run)[0].startswith("one\ntwo\n")
