"""What a person meant is what is sent, whether they use a mouse, a finger or the keys."""

import pytest
from django.conf import settings
from playwright.sync_api import expect

from approvals.actors import Role
from approvals.models import Request, Vote
from runs.actions import deciding, halting, steering
from tests.support import cards
from tests.support.flows import Flow
from tests.support.hands import HANDS, PHONE, Hand, approve_by_key, button
from tests.support.servers import calls
from tests.support.waiting import until
from tests.support.world import COLLEAGUE, FINANCE, OPERATOR, PAY, pay

pytestmark = pytest.mark.slow
TYPE_AT_ONCE = """(text) => [...text].forEach((key) => document.activeElement.dispatchEvent(
  new KeyboardEvent("keydown", {key, bubbles: true, cancelable: true})))"""


@pytest.fixture(params=HANDS)
def hand(request):
    return Hand(request.param)


def card_at(world, run):
    return f"/inbox/{world.pending(run)[0].id}"


def paid(world):
    world.work_on_all()
    return sorted(arrival.json["cents"] for arrival in world.service.at("/pay"))


def test_an_untick_lasts_and_a_row_that_comes_later_starts_unticked(world, visit, hand):
    flow = Flow(world)
    flow.each_child(lambda cents: [calls(pay(cents)), *[calls(pay(77))] * (cents == 6)])
    flow.has(each={"for_each": "input", "agent": "agent"})
    page = visit(f"/runs/{flow.run([1, 2, 3, 4, 5, 6]).id}/nodes/each/approvals", **hand.device)
    hand.press(page.get_by_label("Pay 3 cents"))

    def assert_ticked(count):
        expect(button(page, f"Approve the {count} ticked")).to_be_visible()
        expect(page.get_by_label("Pay 3 cents")).not_to_be_checked()

    hand.press(page.locator("thead").get_by_role("link", name="cents"))
    page.wait_for_url("**sort=cents")
    assert_ticked(5)
    hand.press(page.locator("tbody a.strong").first)
    page.wait_for_url("**/inbox/*")
    page.go_back()
    assert_ticked(5)
    flow.decide("approve", COLLEAGUE, about="Pay 6")
    page.reload()
    assert_ticked(4)
    expect(page.get_by_label("Pay 77 cents")).not_to_be_checked()
    hand.press(button(page, "Approve the 4 ticked"))
    expect(page.get_by_role("heading", name="You approved 4 of 4")).to_be_visible()
    assert paid(world) == [1, 2, 4, 5, 6]


def test_an_untick_before_the_page_has_loaded_lasts(world, visit):
    flow = Flow(world)
    flow.each_child(lambda cents: [calls(pay(cents))])
    flow.has(each={"for_each": "input", "agent": "agent"})
    page, held = visit("/runs"), []
    page.route("**/ticks*.js", lambda route: held.append(route))
    page.goto(f"/runs/{flow.run([1, 2]).id}/nodes/each/approvals", wait_until="commit")
    page.get_by_label("Pay 1 cents").uncheck()
    until(lambda: page.title() and held)
    held[0].continue_()
    expect(button(page, "Approve the 1 ticked")).to_be_visible()


def test_an_untick_lasts_though_the_page_was_left_before_it_had_loaded(world, visit):
    flow = Flow(world)
    flow.each_child(lambda cents: [calls(pay(cents))])
    flow.has(each={"for_each": "input", "agent": "agent"})
    page, path = visit("/runs"), f"/runs/{flow.run([1, 2]).id}/nodes/each/approvals"
    page.route("**/ticks*.js", lambda route: route.abort())
    page.goto(path)
    page.get_by_label("Pay 1 cents").uncheck()
    page.unroute("**/ticks*.js")
    page.goto("/runs")
    page.goto(path)
    expect(button(page, "Approve the 1 ticked")).to_be_visible()


def test_a_vote_is_on_the_version_that_was_read_until_the_new_one_is_confirmed(world, visit, hand):
    world.rule("pair", "ask", approvals=2)
    run = world.run(calls(pay(900)))
    page = visit(card_at(world, run), **hand.device)
    page.get_by_label("Reason").fill("Checked.")
    world.decide(run, "approve", COLLEAGUE, arguments={"cents": 9900})
    expect(page.locator(".changed")).to_be_visible()
    expect(page.get_by_label("Reason")).to_be_focused()
    hand.press(button(page, "Approve"))
    expect(page.locator("#toast")).to_contain_text("Nothing was decided: it was changed after")
    assert not Vote.objects.filter(by="oli").exists()

    hand.press(button(page, "I have read it"))
    hand.press(button(page, "Approve"))
    expect(page.locator(".outcome")).to_contain_text("oli approved")
    assert (Vote.objects.get(by="oli").reason, paid(world)) == ("Checked.", [9900])


def test_approving_as_edited_keeps_the_reason_and_hides_no_later_edit(world, visit, hand):
    world.rule("three", "ask", approvals=3)
    run = world.run(calls(pay(900)))
    page = visit(card_at(world, run), **hand.device)
    page.get_by_label("Reason").fill("As the invoice says.")
    hand.press(page.get_by_text("Edit the arguments"))
    hand.press(button(page, "Approve as edited"))
    expect(page.locator(".card")).to_contain_text("You have approved.")
    assert Vote.objects.get().reason == "As the invoice says."
    world.decide(run, "approve", COLLEAGUE, arguments={"cents": 9900})
    expect(page.locator(".changed")).to_be_visible()


def test_an_edit_that_is_folded_away_is_not_approved_as_the_original(world, visit):
    page = visit(card_at(world, world.run(calls(pay(900)))))
    page.get_by_text("Edit the arguments").click()
    page.get_by_role("textbox", name="Cents").fill("90")
    page.get_by_text("Edit the arguments").first.click()
    button(page, "Approve").click()
    expect(page.locator(".decide .problem")).to_contain_text("you have changed its arguments")
    assert not Vote.objects.exists()


@pytest.mark.parametrize(
    "typed", ["already refunded", "a duplicate", "double-checked", "exceeds it", "just so"]
)
def test_typing_with_no_field_in_focus_decides_nothing_and_becomes_the_reason(world, visit, typed):
    for cents in (1, 2):
        world.run(calls(pay(cents)))
    page = visit("/inbox")
    until(lambda: page.evaluate("performance.now() - performance.getEntries()[0].duration > 800"))
    # Its letters come in one go, so that a busy machine puts no pause between them.
    page.evaluate(TYPE_AT_ONCE, typed[:2])
    page.keyboard.type(typed[2:])
    expect(page.get_by_label("Reason")).to_have_value(typed)
    expect(page.locator(".card h2")).to_have_text("Pay 1 cents")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Reason")).to_have_value(f"{typed}\n")
    assert not Vote.objects.exists()


def test_a_colleagues_message_stands_above_the_buttons_and_must_be_read(world, visit, hand):
    run = cards.long_order(world)
    page = visit(card_at(world, run), **hand.device)
    steering.run_message(COLLEAGUE, run.id, "Do not order, this is fraud.")
    expect(page.get_by_text("this is fraud")).to_be_visible()
    hand.press(button(page, "Approve"))
    expect(page.locator("#toast")).to_contain_text("Nothing was decided")
    message = page.get_by_text("this is fraud").bounding_box()
    assert 0 < button(page, "Approve").bounding_box()["y"] - message["y"] < 400
    assert not Vote.objects.exists()


def test_the_message_box_names_what_will_still_be_sent_and_takes_it_back(world, visit, hand):
    halt = halting.halt_create(OPERATOR, halting.NewHalt(scope="effects", reason="Looking."))
    run = world.run(calls(PAY))
    world.decide(run, "approve")
    world.until_parked(run)
    page = visit(f"/runs/{run.id}", COLLEAGUE, **hand.device)
    expect(page.locator("#composer")).to_contain_text("Still to be sent: Pay 10 cents")
    page.get_by_label("Message to the agent").fill("Do not refund.")
    hand.press(button(page, "Take it back with this message"))
    expect(page.locator("#timeline")).to_contain_text("ona told the agent: Do not refund.")
    expect(page.locator("#timeline")).to_contain_text("Taken back")
    halting.halt_lift(OPERATOR, halt.id)
    assert paid(world) == []


@pytest.mark.parametrize("name", ["touch", "mouse"])
def test_rows_do_not_move_under_a_pointer(world, visit, name):
    hand, runs = Hand(name), [world.run(calls(pay(cents))) for cents in (1, 2, 3)]
    page = visit("/inbox", **hand.device)
    aimed = middle_of(page.get_by_label("Select Pay 2 cents"))
    if name == "mouse":
        page.mouse.move(*aimed)
    world.decide(runs[0], "decline", COLLEAGUE)
    expect(page.get_by_label("Select Pay 1 cents")).to_have_count(0)
    (page.touchscreen.tap if name == "touch" else page.mouse.click)(*aimed)
    expect(page.get_by_label("Select Pay 2 cents")).to_be_checked()

    world.agent(expires_seconds=600)
    world.run(calls(pay(4)))
    expect(page.locator("#queue strong")).to_have_text([f"Pay {n} cents" for n in (1, 2, 3, 4)])
    hand.press(button(page, "Show what is new")) if name == "touch" else page.mouse.move(900, 500)
    expect(page.locator("#queue strong")).to_have_text([f"Pay {n} cents" for n in (4, 2, 3)])
    expect(page.get_by_label("Select Pay 2 cents")).to_be_checked()


def test_an_a_while_the_next_card_is_loading_says_that_it_did_nothing(world, visit):
    for cents in (1, 2):
        world.run(calls(pay(cents)))
    page, held = visit("/inbox"), []
    page.route("**/inbox/*", held.append)
    page.keyboard.type("ja")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("Nothing was approved")
    page.unroute("**/inbox/*")
    expect(page.locator(".card h2")).to_have_text("Pay 2 cents")
    assert not Vote.objects.exists()


def test_in_a_narrow_window_no_key_ticks_a_row_that_is_not_on_the_screen(world, visit):
    runs = [world.run(calls(pay(cents))) for cents in (1, 2)]
    page = visit(card_at(world, runs[0]), viewport={"width": 900, "height": 800})
    page.keyboard.press("j")
    expect(page.locator(".card h2")).to_have_text("Pay 2 cents")
    page.keyboard.press("x")
    expect(page.locator("#toast")).to_contain_text("Nothing was selected")
    assert page.locator("#queue :checked").count() == 0


def test_after_the_sign_in_has_ended_it_says_that_nothing_was_sent_and_keeps_the_text(
    world, visit, hand
):
    run = world.run(calls(("ask_human", {"question": "Red or blue?"})))
    page = visit(card_at(world, run), **hand.device)
    page.get_by_label("Your answer").fill("Blue, because of the sky.")
    cookies = page.context.cookies()
    page.context.clear_cookies(name=settings.SESSION_COOKIE_NAME)
    hand.press(button(page, "Send answer"))
    expect(page.locator(".decide .problem")).to_contain_text("Nothing was sent")
    expect(page.get_by_role("link", name="Sign in again")).to_be_visible()
    expect(page.get_by_label("Your answer")).to_have_value("Blue, because of the sky.")

    page.context.add_cookies(cookies)
    hand.press(button(page, "Send answer"))
    expect(page.locator(".outcome")).to_contain_text("Blue, because of the sky.")
    expect(page.locator("#signed-out")).to_be_hidden()


@pytest.mark.parametrize("path", ["/runs/{run}", "/inbox/{request}"])
def test_a_page_is_cleared_when_its_reader_loses_the_group(world, visit, staff, path):
    world.agent(groups=["finance"])
    run = world.run(calls(PAY), by=FINANCE[1], input="A private task.")
    page = visit(path.format(run=run.id, request=world.pending(run)[0].id), FINANCE[0])
    staff.change(FINANCE[0], Role.OPERATOR, [])
    expect(page.get_by_text("You can no longer see this page.")).to_be_visible()
    expect(page.locator("#offline")).to_be_hidden()
    assert "A private task" not in page.content() and "Pay 10" not in page.content()


def test_a_decision_brings_the_next_card_in_its_own_answer_and_can_be_taken_back(
    world, visit, hand
):
    world.rule("theirs", "ask", when="args.cents == 2", group="finance")
    runs = [world.run(calls(pay(cents))) for cents in (1, 2, 3)]
    page = visit(card_at(world, runs[0]), **hand.device)
    page.route(
        "**/inbox/*", lambda route: None if route.request.method == "GET" else route.fallback()
    )
    approve_by_key(page) if hand.name == "keyboard" else hand.press(button(page, "Approve"))
    expect(page.locator(".card h2")).to_have_text("Pay 3 cents")
    expect(page.locator("#decided")).to_contain_text("oli approved Pay 1 cents")
    assert page.url.endswith(card_at(world, runs[2]))

    page.unroute("**/inbox/*")
    hand.press(button(page, "Take it back"))
    expect(page.locator("#decided")).to_contain_text("Taken back")
    assert paid(world) == []


def test_a_double_click_does_not_approve_the_next_card_too(world, visit):
    for cents in (1, 2):
        world.run(calls(pay(cents)))
    page = visit("/inbox")
    button(page, "Approve").click()
    expect(page.locator(".card h2")).to_have_text("Pay 2 cents")
    button(page, "Approve").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    button(page, "Decline").click()
    until(lambda: not Request.objects.filter(state="pending").exists())
    assert paid(world) == [1]


def middle_of(target):
    box = target.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_after_a_slow_answer_an_impatient_press_does_not_approve_the_next_card(world, visit):
    for cents in (1, 2, 3):
        world.run(calls(pay(cents)))
    page, held = visit("/inbox"), []
    button(page, "Approve").click()
    expect(page.locator(".card h2")).to_have_text("Pay 2 cents")
    page.route("**/decision*", held.append)
    button(page, "Approve").click()
    sent_at = page.evaluate("performance.now()")
    until(lambda: page.evaluate("performance.now()") > sent_at + 700)
    page.unroute("**/decision*")
    expect(page.locator(".card h2")).to_have_text("Pay 3 cents")
    button(page, "Approve").click()
    expect(page.locator("#toast")).to_contain_text("came under your pointer")
    assert paid(world) == [1, 2]
    button(page, "Approve").click()
    expect(page.locator(".outcome")).to_contain_text("oli approved")


@pytest.mark.parametrize("name", ["touch", "mouse"])
def test_a_button_that_news_puts_under_the_pointer_is_not_pressed(world, visit, name):
    halting.halt_create(OPERATOR, halting.NewHalt(scope="effects", reason="Looking."))
    requests = [world.decide(world.run(calls(pay(cents))), "approve") for cents in (1, 2, 3)]
    page = visit("/halts", **Hand(name).device)
    aimed = middle_of(button(page, "Take it back").nth(1))
    if name == "mouse":
        page.mouse.move(*aimed)
    deciding.request_revoke(COLLEAGUE, requests[0].id)
    expect(button(page, "Take it back")).to_have_count(2)
    (page.touchscreen.tap if name == "touch" else page.mouse.click)(*aimed)
    expect(page.locator("#toast")).to_contain_text("came under your pointer")
    assert Vote.objects.filter(verdict="revoke").count() == 1


def test_an_order_is_edited_cell_by_cell_and_a_colleagues_edit_is_not_undone(world, visit):
    world.rule("pair", "ask", tools=["*"], when="tool.startsWith('create')", approvals=2)
    run = cards.long_order(world)
    page, theirs = visit(card_at(world, run)), world.pending(run)[0].arguments
    page.get_by_text("Edit the arguments").click()
    page.get_by_label("Quantity of row 1", exact=True).fill("11")
    page.get_by_label("Unit price of row 12").fill("29,25")
    page.get_by_label("Remove row 30").check()
    theirs["lines"][0]["quantity"] = 777
    world.decide(run, "approve", COLLEAGUE, arguments=theirs)
    expect(page.locator(".changed")).to_contain_text("this was not kept: 11")
    button(page, "I have read it").click()
    button(page, "Approve as edited").click()
    expect(page.locator(".decide .problem")).to_contain_text("In row 12 of Lines: Unit price must")
    page.get_by_label("Unit price of row 12").fill("29.25")
    button(page, "Approve as edited").click()
    expect(page.locator(".card")).to_contain_text("You have approved.")
    theirs["lines"][11]["unit_price"] = 29.25
    assert world.pending(run)[0].arguments == theirs | {"lines": theirs["lines"][:29]}


@pytest.mark.parametrize("text", ["\n  a\nb\n", "a\r\nb\r\n"])
def test_editing_a_text_changes_only_what_was_typed(world, visit, text):
    page = visit(card_at(world, run := world.run(calls(("send", {"text": text})))))
    page.get_by_text("Edit the arguments").click()
    field = page.get_by_role("textbox", name="Text")
    field.fill(field.input_value().replace("a", "z"))
    button(page, "Approve as edited").click()
    expect(page.locator(".outcome")).to_contain_text("oli approved")
    world.work(run)
    assert world.service.arrivals[0].json == {"text": text.replace("a", "z")}


def test_a_reason_outlives_a_reload_until_it_is_sent(world, visit):
    world.rule("pair", "ask", approvals=2)
    page = visit(card_at(world, world.run(calls(PAY))))
    page.get_by_label("Reason").fill("Half a thought")
    page.reload()
    expect(page.get_by_label("Reason")).to_have_value("Half a thought")
    button(page, "Approve").click()
    expect(page.locator(".card")).to_contain_text("You have approved.")
    page.reload()
    expect(page.get_by_label("Reason")).to_have_value("")


def test_the_place_of_a_value_opens_over_the_card(world, visit, hand):
    page = visit(card_at(world, cards.refund(world)), **hand.device)
    hand.press(page.get_by_role("link", name="from get_order"))
    expect(page.get_by_role("dialog").locator("mark")).to_have_text("64000")


def test_a_thirty_line_order_and_a_large_diff_fit_a_phone(world, visit):
    for run in (cards.long_order(world), cards.large_diff(world)):
        page = visit(card_at(world, run), **PHONE)
        hidden = "[...document.querySelectorAll('html, .card *')].filter((e) => "
        hidden += "e.clientWidth && !e.closest('.editing') && e.scrollWidth > e.clientWidth + 1)"
        assert page.evaluate(f"{hidden}.map((e) => e.outerHTML.slice(0, 80))") == []


def test_enter_in_the_halt_form_halts_all_effects(world, visit):
    page = visit("/inbox")
    page.get_by_text("Halt…").click()
    page.get_by_label("Why").fill("Wrong prices.")
    page.keyboard.press("Enter")
    expect(page.locator(".banner.severe")).to_contain_text("oli halted all effects")
