"""What holds on every page: text stays text, and more rows cost no more queries."""

import re

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from approvals.actors import Role
from approvals.models import Request
from console.accounts.users import user_add
from tests.support import showroom
from tests.support.clients import signed_in
from tests.support.pages import crawl
from tests.support.servers import calls
from tests.support.world import ADMIN, PAY, read

MARKUP = "\"'></textarea><img src=x>\u202e\x1b\x07"
FIELD_VALUES = re.compile(r'<textarea.*?</textarea>|\b(?:value|href)="[^"]*"', re.S)


@pytest.mark.slow
def test_markup_and_control_characters_are_inert_in_every_field(world):
    showroom.fill(world, MARKUP)
    client = signed_in(ADMIN)
    pages = crawl(client, "/inbox", "/settings", "/halts", "/account")
    ids = [str(request.id) for request in Request.objects.all()]
    pages["batch"] = client.get("/inbox/batch", {"id": ids})
    pages["login"] = Client(SERVER_NAME="localhost").get("/login")
    for path in ("/runs", "/audit", "/inbox", "/dashboard", "/effects", "/nowhere"):
        keys = ("q", "agent", "label", "by", "for", "person", "reason", "name", "held_by")
        pages[f"{path} asked"] = client.get(path, dict.fromkeys(keys, MARKUP))
    pages["undo"] = client.get("/effects/undo?range=7d")
    pages["by label"] = client.get("/dashboard", {"by": MARKUP})
    pages["refused"] = client.post("/settings/users/invite", {"name": MARKUP, "role": "admin"})
    pages["bulk"] = client.post("/runs/bulk", {"action": "resume", "reason": "x", "id": MARKUP})

    shown = {path: page.text for path, page in pages.items() if "html" in page["Content-Type"]}
    assert sum("&lt;img src=x&gt;" in text for text in shown.values()) > 40
    assert [path for path, text in shown.items() if "<img src=x" in text] == []
    # A field must post back exactly what it holds. Everywhere else they are spelled out.
    raw = {
        path: found[0]
        for path, text in shown.items()
        if (found := re.search(".{0,150}[\u202e\x1b\x07]", FIELD_VALUES.sub("", text)))
    }
    assert not raw, str(raw)


@pytest.mark.slow
def test_no_page_asks_more_of_the_database_as_its_lists_grow(world):
    def queries():
        run = world.run(*(calls(read(n)) for n in range(steps)), calls(PAY), input={"text": "x"})
        ids = "&".join(f"id={r.id}" for r in Request.objects.in_state("pending"))
        paths = {path: path for path in ("/inbox", "/inbox?for=me", "/runs", "/runs?q=order")}
        paths |= {path: path for path in ("/dashboard", "/audit", "/audit?q=order", "/halts")}
        paths |= {
            path: path for path in ("/account", "/runs/new", "/settings/agents/agent/history")
        }
        paths |= {path: path for path in ("/effects", "/agents", "/agents/agent")}
        paths |= {"run": f"/runs/{run.id}", "batch": f"/inbox/batch?{ids}"}
        menu = re.findall(r'class="nav" href="(/settings[^"]*)"', client.get("/settings").text)
        counts = {}
        for name, path in (paths | {path: path for path in menu}).items():
            client.get(path)
            with CaptureQueriesContext(connection) as asked:
                assert client.get(path).status_code == 200
            counts[name] = len(asked)
        return counts

    showroom.fill(world, "Order 1")
    client, steps = signed_in(ADMIN), 30
    few = queries()
    steps = 60
    for n in range(3):
        agent, tool = world.config["agents"]["agent"], world.config["tools"]["pay"]
        world.configure(agents={f"a{n}": agent}, tools={f"t{n}": tool})
        world.agent(instructions=f"Version {n}.")
        world.rule(f"r{n}", "ask", ["ledger"], group="finance")
        world.pool(f"p{n}", cost=100)
        user_add(ADMIN, f"extra{n}", Role.OPERATOR, [f"group{n}"])
    showroom.add_runs(world, "Order 2", agent="a0")
    assert queries() == few
    assert max(few.values()) <= 40
