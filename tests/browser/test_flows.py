import threading
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from console.demo import install, serving
from console.demo.__main__ import Handler
from console.demo.desk import Desk
from runs.config.changes import config_apply, secret_set
from runs.models import Run
from tests.support.flows import Flow
from tests.support.servers import calls
from tests.support.waiting import until
from tests.support.world import ADMIN, pay, schema


@pytest.fixture
def desk(world, tmp_path):
    Handler.desk, Handler.token = Desk(tmp_path / "ledger"), "the-desks-token"
    server = serving.Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    secret_set(ADMIN, install.SECRET, Handler.token)
    config_apply(ADMIN, install.document(server.server_port))
    yield Handler.desk
    server.shutdown()
    server.server_close()


def test_the_demos_quotation_is_followed_live_from_the_inbox_to_its_one_write(world, desk, visit):
    def polled():
        world.worker.chores.fire_triggers()
        for run in Run.objects.filter(kind="external"):
            world.worker.advance(run.id)
        return Run.objects.filter(title="Enquiry E-202").first()

    run = until(polled)
    page = visit(f"/runs/{run.id}")

    def node(name):
        return page.locator(f'[data-node="{name}"]')

    expect(node("customer")).to_contain_text("Not started")
    world.worker.advance(run.id)
    expect(node("quote")).to_contain_text("Working")
    expect(page.locator(".edge.taken")).to_have_count(2)
    world.keep_working()
    expect(node("review")).to_contain_text("Needs a person")
    expect(page.locator("#ending")).to_contain_text("The discount of 15% is over 10%.")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#state")).to_contain_text("Succeeded")
    expect(page.locator(".edge.untaken")).to_have_attribute("data-edge", "triage cleared")

    page.locator('[data-edge="customer quote"] .head').click()
    expect(page.locator("#from-customer")).to_contain_text("Hotel Lindenhof")
    expect(page.locator("main")).not_to_contain_text("XX00")
    page.go_back()
    node("send").click()
    expect(page.locator("#call")).to_contain_text("Quote 6528.00 EUR for enquiry E-202")
    page.go_back()
    node("compliance").click()
    expect(page.locator("#timeline")).to_contain_text("I compared it with the sales policy")
    until(lambda: len(desk.booked("qu")) == 2)
    sent = sorted((each["enquiry"], each["cents"]) for each in desk.booked("qu"))
    assert sent == [("E-201", 29_000), ("E-202", 652_800)]


def test_a_batch_goes_from_a_spreadsheet_through_one_table_of_approvals(world, visit):
    flow = Flow(world)
    flow.each_child(lambda row: [calls(pay(row["cents"]))])
    rows = {"type": "array", "items": schema(cents="integer")}
    flow.has({"input_schema": rows}, each={"for_each": "input", "agent": "agent"})
    world.keep_working()
    page = visit("/runs/new?agent=flow")
    sheet = {
        "name": "due.csv",
        "mimeType": "text/csv",
        "buffer": b"Due\r\nCents;Note\r\n5;a\r\n1000;b\r\n20;c",
    }
    reading = []
    page.route("**/runs/new/sheet", lambda route: reading.append(route))
    with page.expect_request("**/runs/new/sheet"):
        page.get_by_label("Items").set_input_files(sheet)
    expect(page.get_by_role("button", name="Start run")).to_be_disabled()
    until(lambda: page.wait_for_timeout(10) or reading)
    reading[0].continue_()
    expect(page.locator("#sheet")).to_contain_text("3 items")
    page.unroute("**/runs/new/sheet")
    page.get_by_role("button", name="Start run").click()
    page.get_by_role("link", name="Review 3 approvals").click()
    expect(page.locator("[data-total]")).to_have_text("1,025")
    page.get_by_label("Pay 1000 cents").uncheck()
    expect(page.locator("[data-ticked-totals]")).to_have_text("cents: 25")
    page.get_by_role("button", name="Approve the 2 ticked").click()
    page.get_by_role("link", name="Back to the batch").click()
    expect(page.locator("#progress")).to_contain_text("2 of 3 ended")
    assert sorted(flow.paid) == [5, 20]


def test_the_total_of_ticked_approvals_is_exact(world, visit):
    flow = Flow(world)
    book = {"description": "Book.", "input_schema": schema(amount="number")}
    world.configure(tools={"book": book | {"http": {"method": "POST", "url": "http://127.0.0.1/"}}})
    flow.has(name="one", go={"tool": "book", "arguments": {"amount": "input"}})
    flow.has(each={"for_each": "input", "flow": "one"})
    run = flow.run([89441000301234567891, Decimal("1.123456789012345678"), -1e-07])
    page = visit(f"/runs/{run.id}/nodes/each/approvals")
    total = "89,441,000,301,234,567,892.123456689012345678"
    expect(page.locator("[data-ticked-totals]")).to_have_text(f"amount: {total}")
    assert total in page.request.get(page.url).text()
    page.get_by_label("Tick all").uncheck()
    page.get_by_role("checkbox", name="e-07").check()
    expect(page.locator("[data-total]")).to_have_text("-0.0000001")


def test_the_picture_follows_what_an_admin_types(world, visit):
    page = visit("/settings/new/flows", ADMIN)
    page.locator("[name=name]").fill("typed")
    page.get_by_label("The flow, as YAML").fill(
        "nodes:\n  a: {tool: ledger}\n  b: {after: a, ask: Fine?}"
    )
    expect(page.locator('#preview [data-edge="a b"]')).to_be_attached()
    page.get_by_role("button", name="Save flow").click()
    expect(page.get_by_text("Saved as version 1")).to_be_visible()
