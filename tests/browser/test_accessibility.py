"""axe-core on every page, in both themes; and no page is wider than a phone."""

import re
from importlib.resources import files

from django.urls import resolve

from approvals.actors import Role
from approvals.models import Request
from console.accounts import links, users
from console.pages.settings.sections import SECTIONS
from tests.support import showroom
from tests.support.clients import signed_in
from tests.support.pages import crawl
from tests.support.totp import code
from tests.support.world import ADMIN

AXE = files("axe_playwright_python").joinpath("axe.min.js").read_text()
# Only colours differ between the themes.
VIOLATIONS = """async (onlyColours) => {
  const rules = onlyColours ? { runOnly: ["color-contrast", "link-in-text-block"] } : {};
  const { violations } = await axe.run({ resultTypes: ["violations"], iframes: false, ...rules });
  return violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 200)}`);
}"""
UNFOLD = "document.querySelectorAll('details:not(.menu, .editing)').forEach((d) => d.open = true)"
PASSWORD = "a long passphrase"


def problems(page):
    page.evaluate(AXE)
    page.evaluate(UNFOLD)
    found = []
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        found += [
            f"{page.url} {theme} {each}" for each in page.evaluate(VIOLATIONS, theme == "dark")
        ]
    page.set_viewport_size({"width": 390, "height": 800})
    if page.evaluate("document.documentElement.scrollWidth") > 390:
        found.append(f"{page.url} is wider than a phone")
    page.set_viewport_size({"width": 1440, "height": 900})
    return found


def one_of_each(pages):
    """The longest page of each route, and of each kind of request and section of the settings."""
    chosen = {}
    for path, page in sorted(pages.items(), key=lambda pair: len(pair[1].body)):
        route = resolve(path.partition("?")[0])
        kind = re.search(r'class="badge (\w+)|$', page.body.partition('id="head-')[2])[1]
        section = route.url_name in ("definitions", "definition") and route.kwargs["section"]
        if page.status_code == 200 and page.body.startswith("<!doctype"):
            is_a_flow = 'id="picture"' in page.body
            chosen[route.url_name, section, route.url_name == "request" and kind, is_a_flow] = path
    return chosen


def test_every_page_of_the_console(world, visit):
    showroom.fill(world, "Order 1042, Müller")
    chosen = one_of_each(crawl(signed_in(ADMIN), "/inbox", "/settings", "/halts", "/account"))
    assert {section for _, section, *_ in chosen} == {*SECTIONS, False}
    ids = "&".join(f"id={request.id}" for request in Request.objects.all())
    page, found, undo = visit("/", ADMIN), [], "/effects/undo?range=7d"
    for path in [*chosen.values(), f"/inbox/batch?{ids}", "/runs?q=nothing", "/nowhere", undo]:
        page.goto(path)
        found += problems(page)
    page.goto("/inbox")
    page.locator("#queue [type=checkbox]").first.check()
    for opening in ("Halt…", "Keys ?"):
        page.get_by_text(opening).click()
        found += problems(page)
    assert found == []


def test_every_page_of_signing_in(world, web, new_page):
    user, _ = users.user_add(ADMIN, "reader", Role.OPERATOR)
    page, found = new_page(web.url), []

    def send(**fields):
        found.extend(problems(page))
        for name, text in fields.items():
            page.locator(f"[name={name}]").fill(text)
        with page.expect_navigation():
            page.locator("main form button").click()

    page.goto(re.search("/welcome/.*", links.link_create(ADMIN, user))[0])
    send(password1=PASSWORD, password2=PASSWORD)
    page.goto("/account/totp")
    send(password=PASSWORD)
    send(code=code(secret := page.locator("code").inner_text()))
    for path in ("/account/totp/codes", "/account/totp/remove", "/account/password", "/logout"):
        page.goto(path)
        found += problems(page)
    send()
    send(login="reader", password="wrong")
    send(login="reader", password=PASSWORD)
    send(code=code(secret, later=1))
    assert (found, page.url) == ([], f"{web.url}/inbox")

    page.evaluate("document.querySelector('h1').style.color = 'whitesmoke'")
    assert [problem.split()[1:3] for problem in problems(page)] == [["light", "color-contrast:"]]
