"""A push's card, the Files tab, and the forms of workspaces and sandboxes."""

import html
import re

from runs.config import catalog
from runs.config.changes import config_export
from runs.history import workspace_diffs
from tests.support.clients import Api, signed_in
from tests.support.pages import Form, words
from tests.support.workspaces import give_a_workspace, push, steps, write
from tests.support.world import ADMIN, MODEL_KEY, OPERATOR, SERVICE, SHOP_TOKEN


def link(page, text):
    return html.unescape(re.search(f'href="([^"]*)"[^>]*>[^<]*{text}', page.text)[1])


def card_of(world, run):
    return signed_in(OPERATOR).get(f"/inbox/{world.pending(run)[0].id}")


def test_the_card_shows_every_kind_of_change_and_hides_nothing(world, remote):
    work = (
        "printf 'VAT = 21 \\342\\200\\256 <b>' >shop/prices.py; rm README.md; "
        "ln -s /etc/passwd link; printf '\\0\\1' >data.bin; chmod +x .gitignore; "
        f"echo {SHOP_TOKEN[:4]}''{SHOP_TOKEN[4:]} >key"
    )
    card = card_of(world, world.run(*steps(work, push("main"))))
    shown = words(card)
    for expected in (
        *("-VAT = 19 +VAT = 21 U+202E <b>", "Deleted README.md", "It is a link. ", "+/etc/passwd"),
        *("Not text: 2 bytes", "It is now executable", "holds a stored secret", "+[redacted]"),
        *("1 file not shown line by line", "Straight to its base branch"),
    ):
        assert expected in shown
    assert "<b>" not in card.text and SHOP_TOKEN not in card.text


def test_what_does_not_fit_on_the_card_is_flagged_and_can_all_be_read(world, remote):
    many = workspace_diffs.FILES_AT_ONCE + 1
    run = world.run(*steps(f"seq 200000 >a-long; touch $(seq -f z%03g {many - 1})", push()))
    card, browser = card_of(world, run), signed_in(OPERATOR)
    assert "2 files not shown line by line" in words(card)
    assert "+200000" in browser.get(link(card, "Read them")).text
    assert "z200" in browser.get(link(card, "Read the rest")).text

    commit, paths, after = world.pending(run)[0].facts["push"]["commit"], [], 0
    while after is not None:
        path = f"/runs/{run.id}/workspaces/repo/diff?commit={commit}&after={after}"
        page = Api(OPERATOR).get(path).json()
        paths += [item["path"] for item in page["items"] if item["hunks"] is not None]
        after = page["next"]
    assert len(set(paths)) == many


def test_a_push_is_not_approved_in_a_table_that_has_no_diff(world, remote):
    (request,) = world.pending(world.run(*steps(write("a"), push())))
    review = signed_in(OPERATOR).get("/inbox/batch", {"id": request.id})
    assert "It has a diff to read" in words(review)


def test_the_files_tab_has_the_tree_at_each_step_and_the_whole_diff(world):
    give_a_workspace(world)
    run = world.run(*steps(write("d/a.txt", "one\n"), "echo two >d/a.txt; echo odd >$'\\377'"))
    browser, here = signed_in(OPERATOR), f"/runs/{run.id}/workspaces/repo"
    assert "-one +two" in words(browser.get(f"/runs/{run.id}"))
    whole = browser.get(here)
    assert "+two" in whole.text and "one\n" not in whole.text
    first = re.search(r'value="(\d+)"\s*>Step 1: Write d/a.txt', whole.text)[1]
    folder = browser.get(link(browser.get(f"{here}?at={first}&view=files"), "d/"))
    assert browser.get(link(browser.get(link(folder, "a.txt")), "Save")).content == b"one\n"
    assert "odd" in browser.get(link(browser.get(f"{here}?view=files"), r"\\xff")).text
    assert "no such file" in browser.get(f"{here}?view=files&path=../../etc&at=x").text


def test_only_those_who_see_a_run_see_its_files_and_only_its_own_commits(world, remote):
    theirs = world.run(*steps(write("secret.txt"), push()))
    commit = world.pending(theirs)[0].facts["push"]["commit"]
    own = world.run(*steps("true"), by=SERVICE)
    paths = f"{theirs.id}/workspaces/repo/diff", f"{own.id}/workspaces/repo/diff?commit={commit}"
    assert [Api(SERVICE).get(f"/runs/{path}").status_code for path in paths] == [404, 404]
    assert Api(SERVICE).get(f"/runs/{own.id}/workspaces/repo/diff").json()["items"] == []


def test_the_run_page_shows_each_connection(world):
    give_a_workspace(world, network=[f"127.0.0.1:{world.service.port}"])
    fetch = "python3 -c \"import urllib.request as u; u.urlopen('{}')\"".format
    run = world.run(*steps(f"{fetch(world.service.url)}; {fetch(world.model.url)}"))
    shown = words(signed_in(OPERATOR).get(f"/runs/{run.id}"))
    assert re.search(rf"Connected 127.0.0.1:{world.service.port} \d+ bytes sent", shown)
    assert f"Not connected 127.0.0.1:{world.model.port} It is not listed." in shown


def test_a_workspace_is_made_in_its_form(world):
    admin = signed_in(ADMIN)
    fields = {"f.git.url": "https://git.example/a.git", "f.git.token": "typed-token-1"}
    fields |= {"f.network": "a.example:443\r\nb.example:80", "f.limits.disk_mb": "50"}
    assert Form(admin, "/settings/new/workspaces").set({"name": "repo"} | fields).post().text == ""
    assert config_export()["workspaces"]["repo"] == {
        "git": {"url": "https://git.example/a.git", "token": "${secret:workspaces.repo.token}"},
        "network": ["a.example:443", "b.example:80"],
        "limits": {"disk_mb": 50},
    }
    refused = Form(admin, "/settings/workspaces/repo").set({"f.network": "a.example"}).post()
    assert refused.text.startswith("Hosts that it may reach must be a host and a port")
    assert (
        Form(admin, "/settings/new/workspaces?kind=files").set({"name": "bare"}).post().text == ""
    )
    assert "no network" in words(admin.get("/settings/workspaces"))
    assert admin.get("/settings/workspaces/bare").status_code == 200


def test_a_servers_form_confines_it_and_only_its_switch_undoes_that(world):
    def confine_after(changes):
        assert Form(signed_in(ADMIN), "/settings/servers/files").set(changes).post().text == ""
        return catalog.current().document.servers["files"].confine

    world.configure(servers={"files": {"command": ["true"]}})
    assert confine_after({}) is None
    assert confine_after({"f.confine.read": "/srv"}).read == ("/srv",)
    assert confine_after({"f.confine.read": ""}).read == ()
    assert confine_after({"f.confined": []}) is None
    assert confine_after({"f.confined": "on"}) is not None


def test_a_moved_file_is_said_to_have_moved_and_an_ignored_one_is_named(world, remote):
    shown = words(card_of(world, world.run(*steps("mv README.md ABOUT.md; touch a.log", push()))))
    assert "Moved from README.md, unchanged." in shown and "A shop." not in shown
    assert "names it: a.log" in shown


def test_a_secret_is_struck_from_the_names_of_files_and_hosts(world):
    give_a_workspace(world, network=["127.0.0.1:1"])
    command = f"k={MODEL_KEY[:4]}''{MODEL_KEY[4:]}; touch $k; curl -s http://$k.invalid/"
    run, client = world.run(*steps(command)), signed_in(OPERATOR)
    for tab in ("", "/workspaces/repo", "/workspaces/repo?view=files"):
        page = client.get(f"/runs/{run.id}{tab}").text
        assert "[redacted]" in page and MODEL_KEY not in page, tab
