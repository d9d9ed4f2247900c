"""The purchasing desk of the manual, set up in Settings' forms and worked in the browser."""

import json
import signal

from django.conf import settings
from django.db.models.functions import Now
from playwright.sync_api import expect

from runs.models import Mailbox, Run
from tests.support import samples
from tests.support.clients import signed_in
from tests.support.hosted_mcp import HostedMcp
from tests.support.mail import ADA, ADDRESS, PASSWORD, WAIT, a_mail, reply
from tests.support.peers import needs_dovecot
from tests.support.processes import MANAGE, free_port, is_listening
from tests.support.servers import calls, says
from tests.support.waiting import until
from tests.support.world import ADMIN

pytestmark = needs_dovecot
NOTE = "Their purchase orders need cost centre 4471."


def script(body):
    """Quotes, waits for the answer, orders, and keeps a note."""
    if "Bolts" not in body["messages"][0]["content"][0]["text"]:
        return says("Read.")
    steps = [
        calls(reply("500 bolts cost 90 EUR."), WAIT),
        calls(("order", {"count": 600}), ("notes__remember", {"text": NOTE})),
        says("Ordered."),
    ]
    return steps[min(2, sum(message["role"] == "assistant" for message in body["messages"]))]


def save(page, address, name, fields, ticks=(), unfolds=None):
    page.goto(f"/settings/new/{address}")
    page.locator("[name=name]").fill(name)
    if unfolds:
        unfolds(page)
    for path, value in fields.items():
        field = page.locator(f'[name="f.{path}"]').last
        is_a_choice = field.evaluate("field => field.tagName") == "SELECT"
        field.select_option(value) if is_a_choice else field.fill(value)
    for tick in ticks:
        page.get_by_label(tick, exact=True).first.check()
    page.locator(".editor button.primary").click()
    expect(page.get_by_text("Saved as version 1")).to_be_visible()


def approve(page, heading):
    card = page.locator("article.card", has=page.get_by_role("heading", name=heading))
    card.get_by_role("button", name="Approve", exact=True).click()
    expect(card.get_by_role("button", name="Approve", exact=True)).to_have_count(0)


def test_an_enquiry_becomes_one_order_across_a_restart(world, desk, visit, start_worker):
    world.model.script = script
    desk.put(a_mail(subject="Bolts, last year"))
    worker, page = start_worker(), visit("/settings", ADMIN)
    mailbox = desk.definition | {"password": PASSWORD, "every_seconds": "1"}
    save(
        page,
        "mailboxes",
        "desk",
        mailbox,
        unfolds=lambda page: page.get_by_text("More", exact=True).click(),
    )
    page.get_by_role("button", name="Test connection").click()
    expect(page.locator("#toast")).to_have_text("It signed in. Nothing was sent.")
    save(page, "memories", "notes", {"scope": "input.from"})
    order = {"description": "Place an order.", "http.url": f"{world.service.url}/orders"}
    order |= {
        "summary": "Order {args.count} bolts",
        "input_schema.name": "count",
        "input_schema.shape": "whole number",
    }
    save(
        page,
        "tools",
        "order",
        order,
        unfolds=lambda page: page.get_by_role("button", name="Add argument").first.click(),
    )
    tools = ["desk__reply", "desk__wait", "notes__remember", "notes__search", "order"]
    save(page, "agents", "seller", {"instructions": "Quote, wait, and order."}, tools)
    save(page, "triggers?kind=mailbox", "enquiries", {"agent": "seller", "mailbox": "desk"})
    until(Mailbox.objects.exclude(read_at=None).exists)

    enquiry = a_mail("Please quote 500, as drawn.")
    enquiry.add_attachment(samples.pdf(), "application", "pdf", filename="drawing.pdf")
    desk.put(enquiry)
    run = until(lambda: Run.objects.filter(state="needs_human").first())
    assert "application/pdf" in json.dumps(world.model.requests[0])
    page = visit(f"/runs/{run.id}")
    expect(page.locator(".mail")).to_contain_text(f"To{ADA} SubjectRe: Bolts")
    page.get_by_text("Edit the arguments").click()
    page.locator('[name="input.text"]').fill("500 bolts cost 95 EUR.")
    page.get_by_role("button", name="Approve as edited").click()
    expect(page.locator("#why")).to_contain_text("Waiting for an answer by mail.")
    (quotation,) = desk.smtp.mails
    assert (quotation["To"], quotation["In-Reply-To"]) == (ADA, enquiry["Message-ID"])
    assert (
        quotation.get_content().strip() == "500 bolts cost 95 EUR." and ADDRESS in quotation["From"]
    )

    worker.signal(signal.SIGKILL)
    desk.put(a_mail("Make it 600, same terms.", subject="Re: Bolts", answers=quotation))
    # The dead worker may have been reading, which would hold the mailbox for a minute.
    Mailbox.objects.update(next_at=Now())
    start_worker()
    expect(page.locator("#timeline")).to_contain_text("Make it 600, same terms.")
    approve(page, "Order 600 bolts")
    approve(page, f"Remember: {NOTE}")
    expect(page.locator("#state")).to_contain_text("Succeeded")
    assert [each.json for each in world.service.at("/orders")] == [{"count": 600}]
    assert len(desk.smtp.taken) == Run.objects.count() == 1

    for number, (sender, sees_it) in enumerate([(ADA, True), ("bo@other.example", False)]):
        desk.put(a_mail("And nuts?", sender, "Nuts"))
        until(lambda number=number: Run.objects.filter(state="succeeded").count() == number + 2)
        assert (NOTE in json.dumps(world.model.requests[-1])) == sees_it

    page.get_by_label("Follow-up").fill("Was it delivered?")
    page.get_by_role("button", name="Follow up").click()
    expect(page.locator("#thread")).to_contain_text("2 runs")
    page.goto("/agents")
    page.get_by_role("link", name="Memory").click()
    expect(page.locator(".listing")).to_contain_text("Proposed by seller, approved by oli")
    page.get_by_text("Correct…").click()
    page.locator(".listing textarea").fill("Cost centre 4472.")
    page.get_by_role("button", name="Save note").click()
    expect(page.locator(".listing")).to_contain_text("Corrected by oli")
    page.get_by_text("Delete…").click()
    page.get_by_role("button", name="Delete note").click()
    expect(page.get_by_text("0 notes")).to_be_visible()


def test_connect_leads_through_the_servers_sign_in_and_back(world, new_page, spawn, start_worker):
    hosted, url = HostedMcp(), f"http://127.0.0.1:{(port := free_port())}"
    spawn(*MANAGE, "web", "--port", port, LOOPWARDEN_URL=url).says("The web console is at")
    until(lambda: is_listening(port))
    start_worker()
    page, cookie = new_page(url), settings.SESSION_COOKIE_NAME
    page.context.add_cookies(
        [{"name": cookie, "value": signed_in(ADMIN).cookies[cookie].value, "url": url}]
    )
    save(page, "servers?kind=connect", "notes", {"url": hosted.url})
    page.get_by_role("button", name="Connect", exact=True).click()
    expect(page.locator("#server")).to_contain_text("the account that ada signed in with")
    expect(page.locator("#classify")).to_contain_text("add_page")
    hosted.close()
