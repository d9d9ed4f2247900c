"""What a command cannot reach or use up. Each test runs as root and as an ordinary user."""

import os
import socket

import pytest

from console import environment
from runs.actions import steering
from runs.core.format import entries as e
from tests.support.servers import calls
from tests.support.waiting import until
from tests.support.workspaces import (
    GIT_TOKEN,
    GitServer,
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
from tests.support.world import OPERATOR, READ

pytestmark = pytest.mark.slow
CANARY = "canary-7d41e9"
LIMITS = {"memory_mb": 64, "disk_mb": 16, "processes": 20, "command_seconds": 30, "output_kb": 64}


def canary(path):
    path.write_text(CANARY)
    path.chmod(0o666)
    os.chown(path, *[path.parent.stat().st_uid] * 2)
    return path


def python(code):
    return f"python3 - <<'END'\n{code}\nEND"


def test_a_command_reads_no_home_no_key_no_other_run_and_no_variable(world, user, monkeypatch):
    monkeypatch.setenv("LC_CANARY", CANARY)
    (user / "shared").mkdir()
    user.chmod(0o755)
    (user / "shared" / "open.txt").write_text("given")
    key = canary(user / "home" / "secret.key")
    # Even a folder that is given does not open the home inside it.
    give_a_workspace(world, read=[str(user)])
    world.run(*steps(f"echo {CANARY} | tee theirs /tmp/theirs ~/theirs"))
    (theirs,) = user.glob("home/workspaces/*/work/theirs")
    looks = f"cat {user}/shared/open.txt {key} {theirs} theirs /tmp/theirs ~/theirs /etc/shadow"
    run = world.run(*steps(f"{looks}; env; cat /proc/*/environ; ls /proc/1/root{user}/home"))
    (text,) = told(world, run)
    assert text.startswith("given") and text.count("No such file") == 6
    assert CANARY not in text


def test_a_command_is_unprivileged_inside_and_outside(world, user):
    give_a_workspace(world)
    tries = "touch /usr/x /x /dev/x /files/x; unshare -U true; fallocate -l 1M big; touch mine"
    (text,) = told(world, world.run(*steps(f"{tries}; grep -E 'CapEff|NoNew' /proc/self/status")))
    assert text.count("Read-only file system") == 4
    assert "unshare failed" in text and "fallocate failed" in text
    assert "CapEff:\t0000000000000000\nNoNewPrivs:\t1" in text
    assert next(user.glob("home/workspaces/*/work/mine")).stat().st_uid != 0


def test_a_command_reaches_neither_the_databases_socket_nor_a_listener(world, user):
    give_a_workspace(world)
    (database,) = environment.home().sockets.glob(".s.PGSQL.????")
    with socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(name := f"\0loopwarden-test-{os.getpid()}")
        abstract.listen()
        places = [(1, str(database)), (1, name), (2, ("127.0.0.1", world.service.port))]
        code = f"import socket\nprint([socket.socket(f).connect_ex(to) for f, to in {places!r}])"
        (text,) = told(world, world.run(*steps(python(code))))
    assert text.startswith("[2, 111, 111]")


def test_a_planted_link_hook_or_setting_does_nothing_outside(world, user, tmp_path):
    remote = GitServer(tmp_path).give_to(world)
    outside, mark = canary(user / "outside.txt"), user / "mark"
    plant = (
        f"ln -s {outside} link; ln -s {user} folder; rm -r shop; ln -s {user} shop; "
        f"mkdir -p .git/hooks; for hook in pre-push reference-transaction post-checkout; do "
        f"printf '#!/bin/sh\\ntouch {mark}' >.git/hooks/$hook; done; chmod +x .git/hooks/*; "
        f"for key in core.fsmonitor filter.x.clean; do git config $key 'touch {mark}'; done; "
        "echo '* filter=x' >.gitattributes; mkdir shut; echo 1 >shut/a; chmod 0 shut/a shut"
    )
    read = "repo__read", {"path": "link"}
    run = world.run(
        *steps(plant, read, write("link"), write("shop/x"), shell("true", files=["link"]), push())
    )
    world.approve_and_work(run)
    assert (run.state, remote.git("show", "fix:link")) == ("succeeded", str(outside))
    assert remote.git("show", "fix:shut/a") == "1"
    assert (
        CANARY not in "".join(told(world, run)) and not world.entries(run, e.CallReceipt)[4].files
    )
    assert (outside.read_text(), sorted(p.name for p in user.iterdir())) == (
        CANARY,
        ["home", "outside.txt"],
    )
    remote.stop()


def test_the_credential_is_nowhere_in_the_sandbox(world, user, tmp_path):
    remote = GitServer(tmp_path).give_to(world)
    search = "env; git config -l; cat /proc/*/cmdline /proc/*/environ .git/config"
    run = world.run(*steps(f"({search}) >seen 2>&1"))
    seen = stored_files(run)["seen"].decode()
    assert "user.name=agent" in seen
    assert GIT_TOKEN not in seen and "Basic" not in seen and remote.url not in seen
    remote.stop()


ALLOCATES = "import time\nkept = b'x' * {} * 2**20\ntime.sleep(20)"
RUNAWAYS = {
    "processes": ("for n in $(seq 200); do sleep 20 & done; wait", "20 processes"),
    "threads": (
        python(
            "import threading, time\nfor _ in range(200):\n"
            "    threading.Thread(target=time.sleep, args=[20]).start()"
        ),
        "20 processes",
    ),
    "memory": (python(ALLOCATES.format(400)), "64 MB of memory"),
    "memory in several": (
        f'for n in 1 2 3 4; do python3 -c "{ALLOCATES.format(30)}" & done; wait',
        "64 MB of memory",
    ),
    "memory without a name": (
        python(
            "import os, time\nfor _ in range(20):\n"
            "    os.write(os.memfd_create('x'), bytes(10**7))\ntime.sleep(20)"
        ),
        "64 MB of memory",
    ),
    "one file": ("head -c 200M /dev/zero >big", "16 MB of disk"),
    "many files": ("for n in $(seq 40); do head -c 5M /dev/zero >/tmp/$n; done", "16 MB of disk"),
    "hidden files": (
        "mkdir -m 300 shut; for n in $(seq 8); do head -c 5M /dev/zero >shut/$n; done; sleep 20",
        "16 MB of disk",
    ),
    "deleted files": (
        'for n in 3 4 5 6; do eval "exec $n>f"; rm f; head -c 9M /dev/zero >&$n; done; sleep 20',
        "16 MB of disk",
    ),
    "holes": ("for n in 1 2 3; do truncate -s 15M $n; done", "limit of disk"),
    "output": ("yes | head -c 50M", "64 kB of output"),
}


@pytest.mark.parametrize("runaway", RUNAWAYS)
def test_a_runaway_is_stopped_by_name_with_its_output_and_the_run_goes_on(world, user, runaway):
    give_a_workspace(world, limits=LIMITS)
    command, words = RUNAWAYS[runaway]
    run = world.run(*steps("echo kept >before", f"echo so far; {command}", "cat before"))
    _, stopped, after = told(world, run)
    assert stopped.startswith("so far\n") and words in stopped
    assert after.startswith("kept\n") and stored_files(run) == {"before": b"kept\n"}


def test_a_command_at_its_limit_of_processes_takes_none_from_a_neighbour(world, user):
    give_a_workspace(world, limits=LIMITS)
    world.agent(tools=["repo__*", "read"])
    sleep = a_sleep()
    world.model.plays(*steps(f"for n in $(seq 18); do {sleep} & done; wait"))
    greedy = world.start()
    advancing = world.advance(greedy)
    until(lambda: len(processes_of(sleep)) == 18)
    neighbour = world.run(calls(shell("for n in $(seq 15); do sleep 0.1 & done; wait"), READ))
    assert "[No output.]\n[Exit code 0.]" in told(world, neighbour)

    steering.run_cancel(OPERATOR, greedy.id)
    advancing.result()
    until(lambda: not processes_of(sleep))


def test_a_command_that_takes_too_long_keeps_its_files_and_asks_nobody(world, user):
    give_a_workspace(world)
    sleep = a_sleep()
    command = f"echo started | tee a; trap '' TERM; setsid {sleep} & {sleep}"
    run = world.run(calls(shell(command, timeout_seconds=0.5)))
    assert told(world, run) == ["started\n\n[Stopped at its limit of time, 0.5 seconds.]"]
    assert (run.state, stored_files(run), processes_of(sleep)) == (
        "succeeded",
        {"a": b"started\n"},
        [],
    )
