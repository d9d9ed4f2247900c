"""Each role's day, in Chromium."""

import csv
import re

import pytest
from playwright.sync_api import expect

from runs.config.changes import config_export
from runs.models import Revision, Run
from tests.support.fixtures import empty_tables
from tests.support.hands import PHONE, approve_by_key
from tests.support.openai_api.habits import Vllm
from tests.support.servers import Answer, Refuses, calls, says
from tests.support.waiting import until
from tests.support.world import ADMIN, FINANCE, MANAGER, MODEL_KEY, PAY, SHOP_TOKEN, pay


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()
    page.wait_for_load_state()


def test_an_operator_clears_the_inbox_by_keyboard_alone(world, visit):
    runs = [world.run(calls(pay(cents))) for cents in range(1, 6)]
    runs.append(world.run(calls(("ask_human", {"question": "Red or blue?"}))))
    page = visit("/")
    keys, outcome = page.keyboard, page.locator("#decided")

    def move(key, heading):
        keys.press(key)
        expect(page.locator(".card h2")).to_have_text(heading)

    def tab_to(target):
        until(lambda: keys.press("Tab") or target.evaluate("e => e === document.activeElement"))

    keys.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Approve this call")
    keys.press("a")
    keys.press("Escape")
    move("j", "Pay 2 cents")
    move("k", "Pay 1 cents")
    assert world.pending(runs[0])
    approve_by_key(page)
    expect(outcome).to_contain_text("oli approved Pay 1 cents")

    keys.press("d")
    keys.type("Ask a day later.")
    keys.press("Enter")
    expect(outcome).to_contain_text("oli declined Pay 2 cents")

    keys.press("e")
    keys.press("Control+a")
    keys.type("30")
    tab_to(page.get_by_role("button", name="Approve as edited"))
    keys.press("Enter")
    expect(outcome).to_contain_text("oli approved Pay 30 cents")

    keys.press("x")
    move("j", "Pay 5 cents")
    keys.press("x")
    move("j", "The agent asks")
    tab_to(page.get_by_label("Your answer"))
    keys.type("Blue.")
    keys.press("Tab")
    keys.press("Enter")
    expect(outcome).to_contain_text("oli answered")

    keys.press("b")
    tab_to(page.get_by_role("button", name="Approve the 2 ticked"))
    keys.press("Enter")
    expect(page.get_by_role("heading", name="You approved 2 of 2")).to_be_visible()
    expect(page.get_by_role("link", name="Back to the inbox")).to_be_focused()
    keys.press("Enter")
    expect(page.get_by_text("Nothing needs a person.")).to_be_visible()
    assert {world.work(run).state for run in runs} == {"succeeded"}
    assert [arrival.json["cents"] for arrival in world.service.arrivals] == [1, 30, 4, 5]
    assert "Ask a day later." in str(world.model.requests)


def test_an_operator_finds_a_ticket_resumes_what_failed_and_halts(world, visit):
    failed = [world.run([Refuses(400), says("Done.")], input=f"Ticket T-88{n}") for n in (1, 2)]
    other = world.run(calls(PAY), input="Ticket T-990")
    page = visit("/runs")
    page.get_by_label("State").select_option("failed")
    page.wait_for_url("**state=failed**")
    page.get_by_label("Select Ticket T-881").check()
    page.get_by_label("Reason").fill("The key was renewed.")
    third = world.run(Refuses(400), input="Ticket T-883")
    expect(page.locator("#runs")).to_contain_text("T-883")
    page.get_by_label("Select Ticket T-882").check()
    press(page, "Resume")
    expect(page.get_by_role("status").last).to_contain_text("2 runs were resumed.")
    assert [world.fresh(run).state for run in (*failed, third)] == ["queued", "queued", "failed"]

    follow(page, "Runs")
    page.get_by_label("Search").fill("990")
    page.get_by_label("Search").press("Enter")
    expect(page.locator("#runs .about")).to_have_count(1)
    page.locator("#runs .about").click()
    page.get_by_text("Halt…").click()
    press(page, "Halt all effects")
    expect(page.locator(".banner.severe")).to_be_visible()
    page.goto(f"/runs/{other.id}")
    press(page, "Approve")
    until(lambda: not world.pending(other))
    assert (world.until_parked(other), world.service.arrivals) == (("waiting", "halted"), [])
    expect(page.locator("#why")).to_contain_text("oli halted all effects")


def test_an_operator_approves_on_a_phone(world, visit):
    run = world.run(calls(("send", {"text": "A long line. " * 40 + "x" * 200})))
    page = visit("/", **PHONE)
    page.locator("#queue li > a").tap()
    page.get_by_role("button", name="Approve", exact=True).tap()
    expect(page.locator(".outcome")).to_contain_text("oli approved")
    world.work(run)
    expect(page.locator(".outcome")).to_contain_text('"ok": "/send"')
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_manager_reads_the_week_and_finds_who_authorized_a_call(world, visit):
    world.approve_and_work(world.run(calls(pay(640)), labels={"region": "eu"}))
    world.run(Refuses(400), input="The broken one.", labels={"region": "us"})
    world.run(calls(PAY))
    page = visit("/", MANAGER, timezone_id="Pacific/Auckland")
    expect(page.locator("header")).to_contain_text("in Pacific/Auckland")
    expect(page.get_by_role("link", name="1 waiting for a person")).to_be_visible()
    expect(page.get_by_text("Halt…")).to_have_count(0)

    page.get_by_label("Break down by").select_option("region")
    expect(page.get_by_role("rowheader")).to_have_count(3)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert {row["region"]: row["succeeded"] for row in rows} == {"eu": "1", "us": "0", "": "0"}

    bar = page.locator(".plot").get_by_role("link", name="1 run failed")
    bar.hover()
    expect(page.locator(".tip")).to_contain_text("1 run failed")
    bar.click()
    expect(page.locator("#runs .about strong")).to_have_text("The broken one.")

    follow(page, "Audit")
    page.get_by_label("Words").fill("640")
    page.get_by_label("What").select_option("effect")
    expect(page.locator("tbody tr")).to_have_text(
        re.compile(r"Pay 640 cents.*Approved by oli", re.S)
    )


@pytest.fixture
def empty(world):
    """Only the model's server and the service are left."""
    empty_tables()
    Revision.advance()
    assert config_export() == {"version": 1}


def test_an_admin_goes_from_nothing_to_a_finished_run_by_form_fields_alone(
    world, empty, start_worker, visit
):
    start_worker(lease=15)
    page = visit("/", ADMIN)

    def fill(**fields):
        for label, text in fields.items():
            page.get_by_label(re.compile(rf"^\s*{label}\b")).locator("visible=true").first.fill(
                text
            )

    def save(noun):
        press(page, f"Save {noun}")
        expect(page.get_by_text("Saved as version 1")).to_be_visible()

    world.model.habits = Vllm()
    world.model.passes_its_test()
    follow(page, "Another server")
    fill(Address=f"{world.model.url}/v1", API=MODEL_KEY)
    press(page, "List its models")
    expect(page.get_by_text("It has 2 models, such as house-model")).to_be_visible()
    fill(Model="house-model", Input="3", Output="15")
    press(page, "Save and test")
    expect(page.get_by_text("It works")).to_be_visible()

    follow(page, "Add an HTTP tool")
    fill(Name="refund", Description="Refund an order.", URL=world.service.url + "/pay/{order}")
    fill(Headline="Refund {args.cents} cents on {args.order}")
    for name, shape in (("order", "text"), ("cents", "whole number")):
        press(page, "Add argument")
        page.keyboard.type(name)
        page.get_by_label("Type").last.select_option(shape)
    press(page, "Add header")
    page.keyboard.type("Authorization")
    fill(Value=f"Bearer {SHOP_TOKEN}")
    save("tool")
    assert SHOP_TOKEN not in page.content()

    follow(page, "Back to the guide")
    follow(page, "Add a rule")
    page.get_by_label("refund", exact=True).check()
    page.get_by_label("Argument").select_option("cents")
    fill(Name="large", Value="500", Approvals="two", From="finance")
    press(page, "Save rule")
    expect(page.get_by_role("alert")).to_have_text(re.compile("Approvals needed must be a whole"))
    fill(Approvals="2")
    press(page, "Try against past calls")
    expect(page.locator("#trial")).to_contain_text("0 of 0 calls")
    save("rule")

    follow(page, "Back to the guide")
    follow(page, "Add an agent")
    fill(Name="support", Instructions="Refund what is broken.", US="0.75")
    page.get_by_label("refund", exact=True).check()
    save("agent")

    world.model.plays(calls(("refund", {"order": "1042", "cents": 640})), says("Refunded."))
    world.service.answers("/pay", Answer(body={"id": "re_1"}))
    follow(page, "New run")
    fill(Task="Order 1042 leaks.")
    press(page, "Start run")
    expect(page.locator("#why")).to_contain_text("0 of 2 from finance")
    for member in FINANCE[:2]:
        assert world.service.arrivals == []
        press(theirs := visit("/inbox?for=me", member), "Approve")
        expect(theirs.locator(".card")).to_contain_text(re.compile(f"So far: .*{member.name}"))
    expect(page.locator("#output")).to_contain_text("Refunded.")

    (sent,) = world.service.arrivals
    assert (sent.path, sent.json) == ("/pay/1042", {"cents": 640})
    assert sent.headers["Authorization"] == f"Bearer {SHOP_TOKEN}"
    assert Run.objects.get(agent="support").budget["cost"] == "0.75"
    page.goto("/settings")
    expect(page.locator("#guide > .is-done")).to_have_count(5)
