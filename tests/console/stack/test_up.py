import json
import os
import re
import shutil
import signal
import socket
import subprocess
import urllib.request
from contextlib import suppress
from urllib.parse import quote

import psutil
import pytest
from django.db import connection

from console import environment
from console.stack import address, binaries, keeper, locks
from console.stack.cluster import Cluster
from tests.support.processes import MANAGE, command, free_port
from tests.support.servers import Model
from tests.support.waiting import until

READY = "Press Ctrl-C to stop"


@pytest.fixture
def home(tmp_path):
    """Long, with a space, and below a private folder: each of which Postgres dislikes."""
    return tmp_path / "a home" / ("long" * 20)


def get(port, path, token):
    request = urllib.request.Request(f"http://127.0.0.1:{port}/api/v1{path}")
    request.add_header("Authorization", f"Bearer {token}")
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))


def family(up):
    return psutil.Process(up.pid).children(recursive=True)


def are_gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def named(up, word):
    """Not only its children: whichever process first misses the keeper starts the next one."""
    found = []
    for process in family(up):
        with suppress(psutil.Error):
            found += [process] if word in process.cmdline() else []
    return found


def test_up_restarts_its_children_refuses_a_twin_and_stops_cleanly(spawn, home):
    port = free_port()
    up = spawn(*MANAGE, "up", "--port", port, "--no-demo", LOOPWARDEN_HOME=home).says(READY)
    assert re.search(rf"http://127.0.0.1:{port}/welcome/\S+", up.output)
    listening = [c for p in family(up) for c in p.net_connections() if c.status == "LISTEN"]
    assert [(c.laddr.ip, c.laddr.port) for c in listening] == [("127.0.0.1", port)]

    twin = command("up", "--port", free_port(), LOOPWARDEN_HOME=home)
    assert twin.returncode == 1
    assert f"already running on {home}, at http://127.0.0.1:{port}" in twin.stderr

    for word in ("web", "worker", "console.stack.keeper"):
        (child,) = named(up, word)
        child.kill()
        until(lambda word=word, child=child: named(up, word) not in ([], [child]))
    until(lambda: address.is_healthy("127.0.0.1", port), 90)
    token = command("token", "admin", LOOPWARDEN_HOME=home).stdout
    assert re.fullmatch(r"lw_\S+\n", token)
    assert get(port, "/runs", token.strip()) == {"items": [], "next": None}

    started = family(up)
    up.signal(signal.SIGINT)
    assert up.wait() == 0
    until(lambda: are_gone(started))
    assert not (home / "postgres/postmaster.pid").exists()


def test_up_starts_several_workers_and_replaces_one_that_stands_still(spawn, home):
    options = {"LOOPWARDEN_HOME": home, "LOOPWARDEN_LEASE_SECONDS": 2}
    up = spawn(*MANAGE, "up", "--port", free_port(), "--no-demo", "--workers", 2, **options)
    up.says(READY)
    until(lambda: all(path.stat().st_mtime for path in home.glob("worker-?.pulse")))
    frozen, other = named(up, "worker")
    frozen.suspend()
    up.says("has not moved for 10 seconds")
    until(lambda: len(now := named(up, "worker")) == 2 and frozen not in now and other in now)


def test_up_starts_again_after_kill_9_with_the_demo_as_it_was(spawn, home):
    port, claude = free_port(), Model()
    variables = {"ANTHROPIC_API_KEY": "a-key-for-claude", "ANTHROPIC_BASE_URL": claude.url}
    assert command("adduser", "rae", "--role", "manager", LOOPWARDEN_HOME=home).returncode == 0
    token = command("token", "rae", LOOPWARDEN_HOME=home).stdout.strip()
    assert not (home / "postgres/postmaster.pid").exists()

    def start():
        return spawn(*MANAGE, "up", "--port", port, LOOPWARDEN_HOME=home, **variables).says(READY)

    def settled_runs():
        runs = get(port, "/runs", token)["items"]
        flows = sorted(run["state"] for run in runs if run["kind"] == "flow")
        is_quiet = {run["state"] for run in runs}.isdisjoint(("queued", "running"))
        return is_quiet and flows == ["needs_human", "succeeded"] and runs

    up = start()
    runs = until(settled_runs)
    assert {run["reason"] for run in runs} >= {"approval", "question", "steps", "stuck"}
    assert "succeeded" in {run["state"] for run in runs}
    assert {run["model_label"] for run in runs if run["kind"] == "loop"} == {"Scripted model"}

    started = family(up)
    up.signal(signal.SIGKILL)
    until(lambda: are_gone(started))

    up = start()
    for process in [psutil.Process(up.pid), *family(up)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    up.wait()
    # As after a reboot, when the number in the pid file belongs to another program.
    pid_file = home / "postgres/postmaster.pid"
    pid_file.write_text(f"{os.getpid()}\n" + pid_file.read_text().partition("\n")[2])

    up = start()
    assert get(port, "/runs", token)["items"] == runs
    assert "demo-support-claude" in command("export-config", LOOPWARDEN_HOME=home).stdout
    assert claude.requests == []
    up.signal(signal.SIGTERM)
    assert up.wait() == 0
    claude.stop()


@pytest.mark.slow
def test_a_busy_port_is_explained_before_anything_is_created(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = command("up", "--port", port, LOOPWARDEN_HOME=home)
    assert result.returncode == 1
    assert f"Port {port} on 127.0.0.1 is in use" in result.stderr
    assert not (home / "postgres").exists()


def test_database_url_replaces_the_embedded_cluster_queue_included(installation, spawn, home):
    with connection.cursor() as cursor:
        cursor.execute('CREATE DATABASE "an outside db"')
    sockets = quote(str(environment.home().sockets), safe="")
    url = f"postgresql://postgres:p%20w@/an%20outside%20db?host={sockets}"
    variables = {"LOOPWARDEN_HOME": home, "DATABASE_URL": url}
    up = spawn(*MANAGE, "up", "--port", port := free_port(), **variables).says(READY)
    token = command("token", "admin", **variables).stdout.strip()
    until(lambda: get(port, "/runs?state=succeeded", token)["items"])
    up.signal(signal.SIGTERM)
    assert up.wait() == 0
    assert not (home / "postgres").exists()
    assert "queue is unreachable" not in up.output


@pytest.mark.slow
def test_data_of_another_major_version_is_explained_and_left_alone(home, monkeypatch):
    monkeypatch.setenv("LOOPWARDEN_POSTGRES_BIN", str(Cluster.prepare(environment.home()).programs))
    (home / "postgres").mkdir(parents=True)
    (home / "postgres/PG_VERSION").write_text("99\n")
    result = command("verify", LOOPWARDEN_HOME=home)
    assert "belongs to Postgres 99" in result.stderr
    assert [path.name for path in (home / "postgres").iterdir()] == ["PG_VERSION"]


def test_without_postgres_or_a_way_to_fetch_it_one_command_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("LOOPWARDEN_POSTGRES_BIN", raising=False)
    monkeypatch.setattr(binaries, "installed", list)
    monkeypatch.setattr(shutil, "which", lambda name: name == "dnf" or None)
    with pytest.raises(environment.SetupError, match=r"dnf install postgresql|brew install"):
        binaries.find_or_fetch(tmp_path, None)


@pytest.mark.slow
def test_the_keeper_does_not_give_postgres_up_while_the_disk_is_full(tmp_path, monkeypatch):
    user, starts = locks.shared(tmp_path / "users.lock"), []

    class Failing(Cluster):
        def start(self, log):
            starts.append(subprocess.Popen(["false"]))
            if len(starts) == 2:
                user.close()
            return starts[-1]

    monkeypatch.setattr(keeper, "FAILED_STARTS", 1)
    monkeypatch.setattr(environment, "LEAST_FREE_BYTES", 2**62)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    keeper.keep(Failing(environment.Home(tmp_path), tmp_path), os.open(os.devnull, os.O_RDONLY))
    assert len(starts) == 2
