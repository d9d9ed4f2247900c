"""The demo's night of wrong refunds: found, undone, fixed in a draft, proved and rolled out."""

import re
import signal

import requests
from playwright.sync_api import expect

from tests.support.processes import MANAGE, free_port
from tests.support.waiting import until


def test_thirty_wrong_refunds_are_undone_and_their_fix_is_published(new_page, spawn, tmp_path):
    up = spawn(*MANAGE, "up", "--port", port := free_port(), LOOPWARDEN_HOME=tmp_path)
    up.says("Press Ctrl-C to stop")
    page = new_page(f"http://127.0.0.1:{port}")

    def press(name, role="button"):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).click()

    def ledger():
        return requests.get(re.search(r"http\S+/ledger", up.output)[0], timeout=10).json()

    page.goto(re.search(r"http\S+/welcome/\S+", up.output)[0])
    for field in page.locator("input[type=password]").all():
        field.fill("a long pass phrase 1")
    with page.expect_navigation():
        page.locator("form button").first.click()
    page.goto("/settings")
    press("Play the night")
    expect(page.locator("#runs .badge.succeeded")).to_have_count(40)

    press("Effects", "link")
    expect(page.locator("#totals")).to_contain_text("40 × demo_refund_return · cents 153,050")
    for condition, verdict in (("days <= 30", "right"), ("days > 30", "wrong")):
        page.get_by_label("Arguments").fill(condition)
        press("Find")
        page.get_by_label("Select all on this page").click()
        page.get_by_label("Reason").fill("Returns end after 30 days.")
        press(f"Mark {verdict}")
    expect(page.locator(".effects .badge.bad")).to_have_count(30)
    page.get_by_label("Select all on this page").click()
    press("Undo…")
    expect(page.locator("#plan tbody tr")).to_have_count(30)
    press("Approve and send 30 calls")
    expect(page.locator(".effects").get_by_text("Undone", exact=True)).to_have_count(30)
    booked = ledger()
    late = {each["id"]: each["cents"] for each in booked["refunds"] if int(each["order"]) % 4}
    assert sorted((c["refund"], c["cents"]) for c in booked["charges"]) == sorted(late.items())
    assert (len(booked["refunds"]), len(late)) == (40, 30)

    press("Agents", "link")
    press("demo-returns", "link")
    expect(page.locator("#reviews")).to_contain_text("75% wrong")
    press("Edit", "link")
    page.locator("[name$=instructions]").fill("Refund the return. Refund nothing after 30 days.")
    press("Save as draft")
    press("Backtest…", "link")
    expect(page.locator("#projection")).to_contain_text("40 runs")
    page.goto("/runs?state=running")
    expect(page.locator("#no-runs")).to_be_visible()
    page.go_back()
    before = ledger()
    press("Start backtest")
    expect(page.locator("#verdict")).to_have_text("Clean")
    found = page.locator("#findings tr")
    expect(found.filter(has_text="now gone").locator("td")).to_have_text("30")
    expect(found.filter(has_text="Kept").locator("td")).to_have_text("10")
    assert ledger() == before and before["requests"] >= 110

    press("Go to the draft", "link")
    page.get_by_text("Roll out…").click()
    press("Start rollout")
    expect(page.locator("#draft")).to_contain_text("Gets 10% of new runs")
    press("Publish")
    expect(page.locator("#versions li").first).to_contain_text("Version 2 Live")
    press("New run", "link")
    page.get_by_label("Returned").fill("2041")
    press("Start run")
    expect(page.locator("#output")).to_contain_text("too late")
    until(lambda: ledger()["requests"] > before["requests"])
    assert ledger()["refunds"] == booked["refunds"]
    page.close()
    up.signal(signal.SIGTERM)
    assert up.wait() == 0
