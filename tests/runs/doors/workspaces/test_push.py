"""Work leaves as one approved commit, on a real git server that demands its credential."""

import signal
import threading

import pytest

from console.configuration.yaml_file import YamlFile
from console.demo import git_server
from runs.config.changes import config_export
from runs.core.format import entries as e
from runs.models import JournalEntry
from tests.support.recipes import recipe
from tests.support.servers import Answer, calls
from tests.support.waiting import until
from tests.support.workspaces import (
    GIT_TOKEN,
    give_a_workspace,
    push,
    shell,
    steps,
    stored_files,
    told,
    write,
)
from tests.support.world import COLLEAGUE, SEND
from tests.support.writes import LOST

CHANGE = write("shop/prices.py", "VAT = 21\n")


def test_exactly_the_approved_commit_arrives_once(world, remote):
    work = "echo x >debug.log; mkdir empty; rm README.md; echo true >go.sh; chmod +x go.sh"
    run = world.run(calls(CHANGE, shell(work), push(), shell("echo later >later.txt")))
    (request,) = world.pending(run)
    assert (request.summary, remote.branches) == ("Push to fix: Fix it", ["main"])
    world.approve_and_work(run)
    assert remote.git("rev-parse", "fix") == request.facts["push"]["commit"]
    assert remote.git("diff", "--summary", "--name-status", "main", "fix").split() == [
        *("D", "README.md", "A", "go.sh", "M", "shop/prices.py")
    ]
    assert remote.git("ls-tree", "fix", "go.sh").startswith("100755")
    assert (remote.git("fsck", "--strict"), remote.pushes, run.spent["effects"]) == ("", 1, 1)
    assert not JournalEntry.objects.filter(data__contains=GIT_TOKEN).exists()


def test_a_second_push_follows_the_first_and_a_later_effect_waits_for_it(world, remote):
    world.agent(tools=["repo__*", "send"])
    world.rule("all", "allow", ["repo__push", "send"])
    world.model.plays(*steps(CHANGE, push()), calls(write("more"), push(message="More"), SEND))
    remote.before_a_push = lambda handler: seen.append(len(world.service.arrivals))
    seen = []
    world.run()
    assert remote.git("log", "--format=%s", "fix").split("\n") == ["More", "Fix it", "Start"]
    assert (seen, len(world.service.arrivals)) == ([0, 0], 1)


def test_a_branch_that_has_moved_is_never_forced(world, remote):
    run = world.run(*steps(CHANGE, push("main"), push("fix")))
    remote.commit({"theirs": b"Theirs.\n"})
    theirs = remote.git("rev-parse", "main")
    world.approve_and_work(world.approve_and_work(run))
    assert "nothing is ever forced" in told(world, run)[1]
    assert remote.git("rev-parse", "main") == theirs
    assert remote.git("rev-parse", "fix^") == remote.git("rev-parse", "main^")


def test_a_remotes_refusal_reaches_the_model(world, remote):
    (hook := remote.path / "hooks" / "pre-receive").write_text("#!/bin/sh\necho Protected.; exit 1")
    hook.chmod(0o755)
    run = world.approve_and_work(world.run(*steps(CHANGE, push())))
    assert "Protected." in told(world, run)[1] and remote.branches == ["main"]


def test_a_rule_sees_the_changed_paths(world, remote):
    when = "workspace.changed.exists(p, p.startsWith('migrations/'))"
    world.rule("schema", "ask", ["repo__push"], when=when, approvals=2)
    world.rule("others", "allow", ["repo__push"])
    run = world.run(*steps(CHANGE, push(), write("migrations/2.sql"), push()))
    assert remote.pushes == 1
    assert world.approve_and_work(run).state == "needs_human"
    world.decide(run, "approve", by=COLLEAGUE)
    assert (world.work(run).state, remote.pushes) == ("succeeded", 2)


def test_a_declined_push_may_be_asked_for_again_only_with_other_files(world, remote):
    run = world.run(*steps(CHANGE, push(), push(), write("test.py"), push()))
    world.decide(run, "decline", reason="Add a test.")
    world.approve_and_work(world.work(run))
    assert "already declined" in told(world, run)[2]
    assert remote.git("diff", "--name-only", "main", "fix").split() == ["shop/prices.py", "test.py"]


def test_a_person_may_edit_the_branch_and_the_message(world, remote):
    run = world.run(*steps(CHANGE, push()))
    world.decide(run, "approve", arguments={"branch": "vat", "message": "Raise VAT"})
    world.work(run)
    assert remote.git("log", "-1", "--format=%s", "vat") == "Raise VAT"


@pytest.mark.parametrize(
    ("calls", "words"),
    [
        ([push()], "nothing has been changed"),
        (["echo x >a.log", push()], "no file has changed"),
        ([CHANGE, push("+main:main")], "not a name that git takes"),
        ([CHANGE, push("--force")], "not a name that git takes"),
    ],
)
def test_a_push_that_cannot_be_made_asks_nobody(world, remote, calls, words):
    run = world.run(*steps(*calls))
    assert run.state == "succeeded" and words in told(world, run)[-1]


def test_ignored_files_are_left_out_as_git_would(world, remote):
    rules = "printf 'out/\\n!out/a\\n*.tmp\\n/top\\n*.md\\n' >.gitignore; mkdir -p out sub/deep"
    files = "echo '!k.tmp' >sub/.gitignore; touch out/a top sub/top a.tmp sub/k.tmp sub/deep/b.tmp"
    by_git = "git add -A; git diff --cached --name-only"
    run = world.run(*steps(f"{rules}; {files}; echo more >>README.md; {by_git}", push()))
    world.approve_and_work(run)
    pushed = remote.git("diff", "--name-only", "main", "fix")
    assert pushed == told(world, run)[0].partition("\n\n")[0] and "sub/k.tmp" in pushed


def test_a_wrong_credential_is_named_and_not_tried_for_long(world, remote):
    remote.token = "another-token"
    run = world.run(*steps("ls"))
    assert "another credential" in told(world, run)[0] and "Only a person" in told(world, run)[0]


def test_a_local_path_works_and_a_spelled_out_token_becomes_a_secret(world, remote):
    give_a_workspace(world, git={"url": str(remote.path), "token": "spelled-out-1234"})
    world.approve_and_work(world.run(*steps(CHANGE, push())))
    assert remote.git("show", "fix:shop/prices.py") == "VAT = 21"
    assert "spelled-out" not in str(config_export())


def test_a_dry_run_works_in_its_workspace_and_pushes_nothing(world, remote):
    run = world.run(*steps(CHANGE, push()), dry_run=True)
    assert (run.state, remote.pushes) == ("succeeded", 0)


@pytest.mark.parametrize("has_moved_on", [False, True])
def test_a_lost_answer_is_settled_by_the_remotes_ref(world, remote, has_moved_on):
    def lose_it(handler):
        if has_moved_on:
            remote.commit({"theirs": b"Theirs.\n"}, "fix")
        handler.hang_up()

    remote.after_a_push = lose_it
    run = world.approve_and_work(world.run(*steps(CHANGE, push())))
    assert remote.git("log", "--format=%s", "fix").count("Fix it") == 1
    assert world.entries(run, e.CallFailed)[0].may_have_acted
    assert world.entries(run, e.CallReceipt)[-1].ok


@pytest.mark.parametrize("moment", ["before_a_push", "after_a_push"])
def test_a_kill_during_the_push_gives_one_commit(world, remote, start_worker, moment):
    run = world.run(*steps(CHANGE, push()))
    (request,) = world.pending(run)
    killed = threading.Event()

    def kill(handler):
        if not killed.is_set():
            worker.signal(signal.SIGKILL)
            killed.set()
            handler.hang_up()

    setattr(remote, moment, kill)
    worker = start_worker()
    world.decide(run, "approve")
    assert killed.wait(60)
    world.take_away(run)
    until(lambda: world.work(run).state == "succeeded")
    assert remote.git("rev-list", "main..fix") == request.facts["push"]["commit"]
    assert len(world.entries(run, e.RequestOpened)) == 1


def test_the_manuals_recipe_opens_one_pull_request_for_a_pushed_branch(world, remote):
    text = recipe("guides/workspaces.md", "yaml", "Opening the pull request")
    text = text.replace("https://api.github.com", world.service.url)
    world.configure(**YamlFile("recipe", text.encode()).data())
    world.agent(tools=["repo__*", "open_pull_request"])
    # It is opened, and its answer is lost.
    world.service.answers("/repos/acme/shop/pulls", LOST, Answer(body=[{"number": 7}]))

    def opens(branch):
        return "open_pull_request", {"branch": branch, "title": "Raise VAT", "body": "To 21%."}

    run = world.run(*steps(CHANGE, push(), opens("fix"), opens("main")))
    world.approve_and_work(run)
    opened, looked_for = world.service.arrivals
    assert opened.json == {"head": "fix", "base": "main", "title": "Raise VAT", "body": "To 21%."}
    assert looked_for.path.endswith("?head=acme%3Afix")
    assert world.pending(run)[0].arguments["branch"] == "main"


def test_an_edit_that_changes_the_diff_is_not_an_approval(world, remote):
    world.rule("scratch", "allow", ["repo__push"], when="args.message == 'wip'")
    earlier = write("unseen.py"), push("scratch", "wip")
    run = world.run(*steps(*earlier, write("seen.py"), push("scratch")))
    before = remote.git("rev-parse", "main")
    world.decide(run, "approve", arguments={"branch": "main", "message": "Fix it"})
    world.work(run)
    assert remote.git("rev-parse", "main") == before
    assert [request.facts["push"]["changed"] for request in world.pending(run)] == [2]


def test_what_a_remote_prints_does_not_decide_whether_a_push_arrived(world, remote):
    hook = remote.path / "hooks" / "pre-receive"
    hook.write_text("#!/bin/sh\necho 'note: TLS 1.1 is not supported after May'\n")
    hook.chmod(0o755)

    def break_off_after_the_note(handler):
        status, body, headers = git_server.answer_to(handler, remote.path.parent, remote.token)
        if b"note:" not in body:
            return handler.answer(status, body, headers)
        handler.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body[: body.index(b"\n", body.index(b"note:")) + 1])
        return handler.hang_up()

    remote.serve = break_off_after_the_note
    run = world.approve_and_work(world.run(*steps(write("a"), push())))
    assert remote.git("rev-parse", "fix") in told(world, run)[-1]


def test_a_push_that_was_merged_before_its_answer_was_missed_is_not_sent_again(world, remote):
    def merge_and_fail(handler):
        remote.git("update-ref", "refs/heads/main", "fix")
        remote.git("branch", "-D", "fix")
        handler.answer(502, b"", {})

    remote.after_a_push = merge_and_fail
    run = world.approve_and_work(world.run(*steps(write("a"), push())))
    assert (remote.pushes, remote.branches) == (1, ["main"])
    assert remote.git("rev-parse", "main") in told(world, run)[-1]


def test_the_cache_holds_back_only_what_the_repository_does_not_track(world, remote):
    remote.commit({"dist/app.js": b"1\n", "build/.gitkeep": b""})
    remote.give_to(world, cache=["dist", "build"])
    commands = "rm -rf dist; echo x >build/big.o; touch a b.log", "git checkout -- dist"
    run = world.approve_and_work(world.run(*steps(*commands, push())))
    assert remote.git("diff", "--name-status", "main", "fix") == "A\ta"
    assert "a .gitignore names them: b.log]" in told(world, run)[-1]


def test_the_sandboxs_git_converts_no_line_ends(world, remote):
    remote.commit({".gitattributes": b"*.bat text eol=crlf\n", "run.bat": b"a\n"})
    run = world.run(*steps("rm run.bat; git checkout -q -- run.bat"))
    assert stored_files(run)["run.bat"] == b"a\n"


@pytest.mark.slow
def test_a_remote_that_stalls_is_given_up_on_and_tried_again(world, remote):
    serve, over = remote.serve, threading.Event()

    def stall_once(handler):
        remote.serve = serve
        over.wait(60)

    remote.serve = stall_once
    world.model.plays(*steps("ls"))
    # The stall outlasts a lease, and only `advance` renews one.
    world.advance(run := world.start()).result()
    over.set()
    world.work(run)
    assert "README.md" in told(world, run)[0]
    assert len(world.entries(run, e.CallFailed)) == 1
