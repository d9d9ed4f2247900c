"""Every route, API operation and socket, as each role and as nobody."""

import json
import re
import uuid

import pytest
import requests
from django.test import Client
from django.urls import URLResolver, get_resolver
from websockets.exceptions import InvalidStatus

from approvals.actors import Permission
from console import asgi
from console.accounts.page_access import ANYONE, SIGNED_IN
from console.api import api
from console.api.access import TokenAuth
from runs.actions.halting import NewHalt, halt_create
from runs.models import Notification
from tests.support.clients import Api, bearer, close_code, open_socket, signed_in
from tests.support.pages import HTMX, crawl, text_of
from tests.support.servers import Answer, Refuses, calls
from tests.support.world import ADMIN, FINANCE, MANAGER, OPERATOR, PAY, SERVICE, pay

ROLES = {"A": ADMIN, "O": OPERATOR, "M": MANAGER, "S": SERVICE}
# Who gets past the door, by the first pattern that fits. `-` is nobody. It is written out here,
# so that loosening a declaration fails this test.
PAGES = {
    r"login.*|logout|welcome/.*|hooks/.*": "AOMS-",
    r"metrics": "AOM",
    r"settings.*|suggestions/.*": "A",
    r"inbox/batch.*|.*/decision|halts/.+|runs/.*/(resume|pause|upgrade|review|override|fork)": "AO",
    r"runs/.*/nodes/.*/retry|inbox/.*/revoke|memory/.*/(add|correct|delete)|account/slack": "AO",
    r"effects/.*|agents/.*/(rollout|backtest.*|sets/delete)|backtests/.*/stop": "AO",
    r"agents/.*/discard": "A",
    r"agents/.*/sampling": "AM",
    r"memory.*|effects.*|agents.*|backtests/.*": "AOM",
    r"runs/.*/follow-up": "AOS",
    r"runs/.*/workspaces/.*": "AOMS",
    r"runs/.*/nodes/.*/approvals": "AOM",
    r"runs/(new|new/sheet|bulk|.*/cancel|.*/message)": "AOS",
    r"inbox.*|halts|dashboard.*|audit.*|runs/.*/(steps/.*|evidence)": "AOM",
    r"runs\.(csv|xlsx)": "AOMS",
    r"|shell|account.*|runs|runs/<[^/]*(/earlier|/outputs/.*|/files/.*|/nodes/.*)?": "AOMS",
}
OPERATIONS = {
    r"run_(list|get|events)|request_(list|get)|file_(list|get)|key_list|node_list": "AOMS",
    r"call_get|workspace_diff": "AOMS",
    r"call_(create|start|report|withdraw)": "AOS",
    r"run_(start|cancel|message|finish|follow_up)|file_upload": "AOS",
    r"run_(pause|resume|upgrade|review|reauthorize|fork)|call_override|request_decide": "AO",
    r"halt_(create|lift)|node_retry|request_revoke": "AO",
    r"effect_(review|undo)|undo_plan|backtest_(start|stop)|rollout_set": "AO",
    r"effect_list|backtest_get|rollout_get": "AOM",
    r"halt_list|note_list|run_(export|replay)": "AOM",
}


def expected(table, name):
    listed = [who for pattern, who in table.items() if re.fullmatch(pattern, name)]
    assert listed, f"Say here who may use {name}."
    return listed[0]


def address(route):
    examples = {"uuid": str(uuid.uuid4()), "int": "999999", "slug": "agents"}
    return "/" + re.sub(r"<(?:(\w+):)?\w+>", lambda found: examples.get(found[1], "x"), route)


@pytest.mark.slow
def test_every_page_declares_who_may_use_it_and_refuses_everyone_else(world):
    routes = [each for each in get_resolver().url_patterns if not isinstance(each, URLResolver)]
    assert [str(each.pattern) for each in get_resolver().url_patterns if each not in routes] == [
        "api/v1/"
    ]
    clients = {letter: signed_in(actor, headers=bearer(actor)) for letter, actor in ROLES.items()}
    for route in routes:
        name = str(route.pattern)
        assert getattr(route.callback, "access", None) in (ANYONE, SIGNED_IN, *Permission), name
        if name == "logout":
            continue
        for letter, client in (clients | {"-": Client(SERVER_NAME="localhost")}).items():
            answers = [send(address(name), headers=HTMX) for send in (client.get, client.post)]
            statuses = {answer.status_code for answer in answers} - {405}
            if letter in expected(PAGES, name):
                assert not statuses & {401, 403, 500}, (name, letter)
            else:
                assert statuses == {401 if letter == "-" else 403}, (name, letter)
            for answer in answers:
                scripts = re.search("script-src ([^;]*)", answer["Content-Security-Policy"])
                assert scripts[1] == "'self'"


@pytest.mark.slow
def test_every_operation_declares_who_may_use_it_and_refuses_everyone_else(world):
    declared = [
        operation
        for _, router in api._routers
        for view in router.path_operations.values()
        for operation in view.operations
    ]
    assert all(isinstance(operation.auth_param, TokenAuth) for operation in declared)
    callers = {letter: Api(actor).client for letter, actor in (ROLES | {"-": None}).items()}
    paths, walked = callers["-"].get("/api/v1/openapi.json").json()["paths"], []
    for path, methods in paths.items():
        for method, operation in methods.items():
            walked.append(name := operation["operationId"])
            for letter, client in callers.items():
                target = re.sub(r"\{\w+\}", str(uuid.uuid4()), path)
                status = client.generic(method.upper(), target).status_code
                if letter in expected(OPERATIONS, name):
                    assert status not in (401, 403, 500), (name, letter)
                else:
                    assert status == (401 if letter == "-" else 403), (name, letter)
    assert sorted(walked) == sorted(operation.operation_id for operation in declared)


def opens(web, path, actor):
    try:
        with open_socket(web, path, actor):
            return True
    except InvalidStatus:
        return False


def test_every_socket_declares_who_may_use_it_and_refuses_everyone_else(world, web):
    who, run = {"ws/runs/<run_id>": "AOM", "ws/feed": "AOMS", "": ""}, world.start()
    for route in asgi.sockets:
        assert route.callback.consumer_class.access in (ANYONE, SIGNED_IN)
        path = "/" + str(route.pattern).replace("<run_id>", str(run.id))
        admitted = [key for key, actor in (ROLES | {"-": None}).items() if opens(web, path, actor)]
        assert "".join(admitted) == who[str(route.pattern)]


def test_every_endpoint_declares_who_may_use_it_and_refuses_everyone_else(world, web):
    world.configure(agents={"shut": world.config["agents"]["agent"] | {"doors": []}})
    world.configure(agents={"payroll": world.config["agents"]["agent"] | {"groups": ["finance"]}})
    said = [{"role": "user", "content": "Hi."}]
    for endpoint in asgi.endpoint_routes:
        assert endpoint.callback.consumer_class.access in Permission
        route = str(endpoint.pattern)
        method = endpoint.callback.consumer_class.methods[0]

        def status(actor, agent="agent", route=route, method=method):
            asked = {"threadId": "t", "runId": "r", "messages": [said[0] | {"id": "1"}]}
            body = asked if "agui" in route else {"max_tokens": 9, "messages": said}
            body = {"input": said} if "responses" in route else body
            body |= {"hook_event_name": "Stop", "session_id": "1"} if "hooks" in route else {}
            url = f"{web.url}/{route.replace('<agent>', agent)}"
            options = {"json": body, "headers": bearer(actor), "stream": True}
            with requests.request(method, url, **options) as answer:
                return answer.status_code

        assert [status(None), status(MANAGER)] == [401, 403]
        assert not {status(actor) for actor in (ADMIN, OPERATOR, SERVICE)} & {401, 403, 500}
        assert [status(OPERATOR, agent) for agent in ("shut", "payroll", "nobody")] == [
            403,
            403,
            404,
        ]


@pytest.fixture
def payroll(world):
    """Runs of an agent that is only for finance: one ended, and one that waits."""
    world.configure(agents={"payroll": world.config["agents"]["agent"] | {"groups": ["finance"]}})
    world.pool("wages", cost=77, agents=["payroll"])
    task = {"agent": "payroll", "input": "Salary 4711", "labels": {"salary": "high"}}
    ended = world.run(calls(pay(4711)), by=FINANCE[0], **task)
    world.decide(ended, "approve", FINANCE[1])
    world.work(ended)
    waiting = world.run(calls(pay(4711)), by=FINANCE[0], **task)
    halt_create(ADMIN, NewHalt(scope="agent", name="payroll", reason="Salary audit."))
    return waiting


@pytest.mark.slow
def test_an_agents_groups_hide_it_from_every_list_chart_search_and_export(world, payroll):
    def everything(actor):
        client = signed_in(actor)
        pages = {path: page.body for path, page in crawl(client, "/inbox", "/halts").items()}
        assert {"/runs.csv", "/dashboard.csv", "/audit.csv", "/runs/new"} <= pages.keys()
        pages |= {path: Api(actor).get(path).text for path in ("/runs?", "/requests", "/halts?")}
        for path in ("/runs?q=471", "/audit?q=471", "/dashboard?demo=1", "/inbox?for=me"):
            pages[path] = text_of(client.get(path))
        return [
            path for path, text in pages.items() if re.search(r"payroll|[Ss]alary|y 4711", text)
        ]

    world.run(calls(PAY))
    assert everything(OPERATOR) == []
    assert ["wages" in signed_in(a).get("/dashboard").text for a in (OPERATOR, ADMIN)] == [
        False,
        True,
    ]
    assert len(everything(FINANCE[2])) > 15
    assert 'id="pending" class="count">1<' in signed_in(OPERATOR).get("/runs").text


def test_someone_outside_an_agents_groups_cannot_start_read_or_decide(world, web, payroll):
    api, client, (request,) = Api(OPERATOR), signed_in(OPERATOR), world.pending(payroll)
    decision = {"verdict": "approve", "digest": request.digest}
    answers = [
        api.get(f"/runs/{payroll.id}"),
        api.get(f"/runs/{payroll.id}/events"),
        api.post(f"/runs/{payroll.id}/cancel"),
        api.post(f"/requests/{request.id}/decision", decision),
        client.get(f"/inbox/{request.id}"),
    ]
    assert {answer.status_code for answer in answers} == {404}
    assert api.post("/runs", {"agent": "payroll", "input": "Go."}).status_code in (403, 422)
    client.post("/inbox/batch/decision", decision | {"item": f"{request.id} {request.digest}"})
    client.post("/runs/bulk", {"action": "cancel", "reason": "No.", "id": payroll.id})
    assert world.pending(payroll) == [request]
    assert not opens(web, f"/ws/runs/{payroll.id}", OPERATOR)


def test_sockets_follow_an_agents_groups_as_they_change(world, web):
    run = world.start()
    with open_socket(web, f"/ws/runs/{run.id}") as socket, open_socket(web, "/ws/feed") as feed:
        agent = world.config["agents"]["agent"]
        world.configure(agents={"open": agent, "agent": {"groups": ["finance"]}})
        assert close_code(socket, seconds=8) == 4401
        world.work(run)
        seen, changed = world.run(agent="open"), []
        while not changed or changed[-1]["state"] != "succeeded":
            event = json.loads(feed.recv(30))
            changed += [event["value"]] if event["name"] == "loopwarden.run_changed" else []
    assert changed[-1]["run"] == str(seen.id)


@pytest.mark.slow
def test_nothing_of_a_hidden_agent_comes_back_by_a_key_a_repeat_a_pool_or_a_notification(world):
    world.configure(agents={"payroll": world.config["agents"]["agent"]})
    api, key = Api(OPERATOR), {"Idempotency-Key": "k"}
    task = {"agent": "payroll", "input": "Go."}
    assert api.post("/runs", task, **key).status_code == 201
    to = {name: {"url": "json://127.0.0.1:1", "groups": [name]} for name in ("finance", "leads")}
    world.configure(agents={"payroll": {"groups": ["finance"]}}, notifications=to)
    assert api.post("/runs", task, **key).status_code == 404

    world.tool("pay", unique="args.cents")
    world.service.answers("/pay", Answer(body={"salary": 999}))
    world.decide(theirs := world.run(calls(PAY), by=FINANCE[0], **task), "approve", FINANCE[0])
    world.work(theirs)
    world.run(Refuses(400), by=FINANCE[0], **task)
    assert [*Notification.objects.values_list("destination", flat=True)] == ["finance"] * 2
    world.run(calls(PAY))
    told = world.model.results[0]["content"]
    assert "already sent" in told and "salary" not in told

    world.pool("wages", cost=0, agents=["payroll"])
    world.run(by=FINANCE[0], **task)
    assert ["wages" in Api(a).get("/requests").text for a in (OPERATOR, ADMIN)] == [False, True]
