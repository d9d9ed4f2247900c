"""A workspace's `shell`, `read`, `write` and `edit`."""

import pytest

from runs.config.problems import InvalidDocument
from runs.core.format import entries as e
from runs.journal import files
from tests.support import samples
from tests.support.servers import calls, says
from tests.support.workspaces import give_a_workspace, shell, steps, stored_files, told, write
from tests.support.world import SHOP_TOKEN


@pytest.fixture(autouse=True)
def workspace(world):
    give_a_workspace(world)


def read(path):
    return "repo__read", {"path": path}


def edit(path, old, new):
    return "repo__edit", {"path": path, "old": old, "new": new}


def test_an_agent_works_on_files_without_approvals_or_effects(world):
    run = world.run(
        *steps(write("a/b.txt", "one\n"), edit("a/b.txt", "one", "two"), read("a/b.txt")),
        *steps("cat a/b.txt; echo no >&2; exit 3", read("a")),
    )
    assert told(world, run) == [
        *("Wrote 4 bytes to a/b.txt.", "Edited a/b.txt.", "two\n"),
        *("two\nno\n\n[Exit code 3.]", "A folder, with:\nb.txt\n"),
    ]
    assert (run.state, run.spent["effects"]) == ("succeeded", 0)
    assert stored_files(run) == {"a/b.txt": b"two\n"}


def test_the_calls_of_one_turn_run_in_their_order(world):
    run = world.run(calls(shell("sleep 0.1; echo 1 >n"), shell("echo 2 >>n"), shell("cat n")))
    assert told(world, run)[-1] == "1\n2\n\n[Exit code 0.]"


def test_a_command_that_a_rule_asks_about_holds_back_those_behind_it(world):
    world.rule("deleting", "ask", ["repo__shell"], when="args.command.contains('rm ')")
    run = world.run(calls(shell("touch a b"), shell("rm a"), shell("ls")))
    assert (run.state, len(told(world, run))) == ("needs_human", 1)
    assert told(world, world.approve_and_work(run))[-1] == "b\n\n[Exit code 0.]"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a\nb", "a\nc\nd", b"a\r\nc\r\nd\r\n"),
        (b"\xef\xbb\xbfab", "a", "é", b"\xef\xbb\xbf\xc3\xa9b"),
        (b"M\xfcller 5", "Müller", "Möller €", b"M\xf6ller \x80 5"),
        ("one two".encode("utf-16"), "one", "1", "1 two".encode("utf-16")),
    ],
)
def test_an_edit_keeps_a_files_encoding_and_line_ends(world, before, old, new, after):
    given = files.keep("f.txt", before)
    assert stored_files(world.run(calls(edit("f.txt", old, new)), files=[given.id])) == {
        "f.txt": after
    }


def test_a_mistake_comes_back_with_what_to_do_and_changes_nothing(world):
    mistakes = edit("a", "y", "z"), edit("a", "x", "z"), read("b"), write("/usr/b"), read("pipe")
    run = world.run(*steps("echo x x >a; mkfifo pipe", *mistakes))
    wanted = "is not in it", "more than once", "no such file", "Read-only", "not a file"
    assert [words in said for words, said in zip(wanted, told(world, run)[1:], strict=True)] == [
        True
    ] * 5
    assert stored_files(run) == {"a": b"x x\n"}


def test_the_runs_files_come_in_and_named_files_go_out(world):
    given = files.keep("orders.csv", b"id\n1\n2\n"), files.keep("scan.png", samples.image())
    run = world.run(
        calls(shell("wc -l <orders.csv >/tmp/n.txt; ls /files", files=["/tmp/n.txt", "none"])),
        calls(read("scan.png")),
        files=[each.id for each in given],
    )
    first, second = world.entries(run, e.CallReceipt)
    assert "orders.csv\nscan.png" in first.text and "none was not handed over" in first.text
    assert (first.files[0].name, files.content_of(first.files[0].id)) == ("n.txt", b"3\n")
    assert second.files[0].shown


def test_a_command_can_start_a_server_and_test_it_and_leaves_no_process(world):
    fetch = "import urllib.request as u; print(u.urlopen('http://localhost:8000/a').read())"
    run = world.run(
        *steps(
            "echo -n hello >a; python3 -m http.server >/dev/null 2>&1 & "
            f'until python3 -c "{fetch}" 2>/dev/null; do sleep 0.02; done',
            "cat /proc/[0-9]*/cmdline | grep -c http[.]server",
        )
    )
    assert [text.split()[0] for text in told(world, run)] == ["b'hello'", "0"]


def test_output_has_no_escape_codes_and_no_secret(world):
    coloured = f"{SHOP_TOKEN[:5]}\\033[31m{SHOP_TOKEN[5:]}"
    run = world.run(*steps(f"printf '\\033]0;title\\007\\033[1mbold\\033[0m\\r{coloured}\\0\\377'"))
    assert told(world, run) == ["bold\n[redacted]\ufffd\n[Exit code 0.]"]


def test_the_model_sees_both_ends_of_a_long_output(world):
    (text,) = told(world, world.run(*steps("seq 100000")))
    assert text.startswith("1\n2\n") and text.endswith("100000\n[Exit code 0.]")
    assert "read_result" in text and len(text) < 25_000


def test_a_check_can_run_the_tests_itself(world):
    check = {"name": "tests", "tool": "repo__shell", "arguments": {"command": "'test -f fixed'"}}
    world.agent(checks=[check | {"expect": "result.exit_code == 0"}])
    run = world.run(says("Done."), calls(write("fixed")), says("Done."))
    assert [each.passed for each in world.entries(run, e.CheckRan)] == [False, True]
    assert run.reason == "verified"


def test_the_same_command_is_a_loop_only_while_it_changes_nothing(world):
    assert world.run(*steps(*["echo x >>log"] * 6)).state == "succeeded"
    assert world.run(*steps(*["false"] * 6)).reason == "stuck"


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ({"network": ["example.com"]}, "a host and a port"),
        ({"network": ["https://example.com:443"]}, "a host and a port"),
        ({"git": {"url": "git@example.com:a/b.git"}}, "ssh is not supported"),
        ({"git": {"url": "https://me:pass@example.com/b.git"}}, "user name or password"),
        ({"git": {"url": "/srv/b.git", "branch": "--upload-pack=x"}}, "must name a branch"),
        ({"git": {"url": "/srv/b.git", "token": "${secret:none}"}}, "does not exist"),
        ({"env": {"KEY": "${secret:shop}"}}, "the agent could read it"),
        ({"read": ["/"]}, "the whole machine"),
        ({"read": ["/tmp/tools"]}, "the workspace's own"),
        ({"cache": ["../up"]}, "inside the workspace"),
    ],
)
def test_a_definition_that_cannot_work_is_refused(world, definition, words):
    with pytest.raises(InvalidDocument, match=words):
        give_a_workspace(world, **definition)
