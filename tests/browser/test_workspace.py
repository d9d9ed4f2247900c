"""Watching a command, and approving the demo's push."""

import re
import signal
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

from console.demo import git_server
from runs.actions import steering
from tests.support.processes import MANAGE, free_port
from tests.support.workspaces import a_sleep, give_a_workspace, steps
from tests.support.world import OPERATOR, SHOP_TOKEN


def test_output_shows_while_a_command_runs_as_inert_text_without_secrets(world, visit):
    give_a_workspace(world)
    secret = f"{SHOP_TOKEN[:4]}''{SHOP_TOKEN[4:]}"
    world.model.plays(*steps(f"printf '\\033[31m<b>red</b>\\033[0m {secret}\\n'; {a_sleep()}"))
    run = world.start()
    page = visit(f"/runs/{run.id}")
    advancing = world.advance(run)
    for _ in ("as it comes", "for someone who comes later"):
        expect(page.get_by_role("log")).to_have_text("<b>red</b> [redacted]")
        page.reload()
    steering.run_cancel(OPERATOR, run.id)
    advancing.result()
    expect(page.locator(".call .badge")).to_have_text("Cancelled")
    expect(page.get_by_role("log")).to_have_text("<b>red</b> [redacted]")


def test_the_demo_fixes_a_test_and_its_commit_arrives_once_approved(new_page, spawn, tmp_path):
    up = spawn(*MANAGE, "up", "--port", port := free_port(), LOOPWARDEN_HOME=tmp_path)
    up.says("Press Ctrl-C to stop")
    page, repository = new_page(f"http://127.0.0.1:{port}"), tmp_path / "demo-git" / "shop.git"
    page.goto(re.search(r"http\S+/welcome/\S+", up.output)[0])
    for field in page.locator("input[type=password]").all():
        field.fill("a long pass phrase 1")
    with page.expect_navigation():
        page.locator("form button").first.click()
    page.goto("/runs")
    page.get_by_text("Discounts are a cent off").first.click()
    expect(page.get_by_role("log").first).to_contain_text("FAILED (failures=1)")
    card = page.locator("article.card")
    expect(card.locator(".patch del")).to_have_text("- return int(cents * (1 - percent / 100))")
    added = card.locator(".patch ins").inner_text().removeprefix("+").strip()
    commit = card.locator("h3 code.select").inner_text()
    assert git_server.git(repository, "branch").split() == [b"*", b"main"]

    card.get_by_role("button", name="Approve", exact=True).click()
    expect(page.locator("#why")).to_contain_text("Passed 1 check: the tests pass")
    assert git_server.git(repository, "rev-list", "main..fix-discounts").decode()[:12] == commit
    assert added in git_server.git(repository, "show", "fix-discounts:prices.py").decode()
    desk = re.search(r"(http\S+)/ledger", up.output)[1]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{desk}/shop.git/HEAD")
    page.close()
    up.signal(signal.SIGTERM)
    assert up.wait() == 0
