import base64
import sys
import time
from contextlib import suppress

import pytest

from console.demo.messages_wire import Turn, text
from runs.actions import halting
from runs.config import catalog
from runs.config.changes import config_export, secret_set
from runs.core.format import entries as e
from runs.doors import servers
from runs.models import Server
from tests.support import samples
from tests.support.mcp_http import says
from tests.support.servers import Answer, calls
from tests.support.waiting import until
from tests.support.world import ADMIN, OPERATOR, schema

LOOK, PAY = ("shop__look", {"item": "a"}), ("shop__pay", {"cents": 10})


def media(kind, content, mime):
    return {"type": kind, "data": base64.b64encode(content).decode(), "mimeType": mime}


def error(code):
    return {"error": {"code": code, "message": "It went wrong"}}


def only_pings(handler):
    handler.begin_stream()
    with suppress(OSError):
        for number in range(200):
            handler.stream(
                b'data: {"jsonrpc":"2.0","method":"notifications/progress","params":'
                b'{"progressToken":1,"progress":%d}}\n\n' % number
            )
            time.sleep(0.05)


def test_awkward_names_stay_distinct_and_a_bad_tool_disables_only_itself(world, mcp):
    tree = schema() | {"properties": {"children": {"type": "array", "items": {"$ref": "#"}}}}
    remote = schema() | {"properties": {"a": {"$ref": f"{world.service.url}/schema"}}}
    good = {"a.b": None, "a_b": None, "x" * 128: None, "tree": tree}
    good["odd"] = schema() | {"properties": {"a": {"type": "array", "max_items": 3}}}
    bad = {"either": {"type": ["string", "object"]}, "remote": remote}
    for name, input_schema in (good | bad).items():
        mcp.offers(name, input_schema)
    listed = {name: {"effect": "read"} for name in (*good, *bad, "loook")}
    world.server("twin", url=mcp.url, tools={"a_b": {"effect": "read"}})
    either, loook, remote = world.server("shop", tools=listed)
    assert "shop__either is disabled. Its input_schema must have `type: object`" in either
    assert "offers no such tool; the nearest is `look`" in loook
    assert "which is not inside this schema" in remote
    assert world.service.arrivals == []

    tools = {name: t.origin.name for name, t in catalog.current().tools.items() if "__" in name}
    assert tools["shop__a_b"] == tools["twin__a_b"] == "a_b"
    assert tools["shop__a_b_2e7336dc"] == "a.b"
    names = [name for name, own in tools.items() if own in good]
    world.run(calls(*((name, {}) for name in names), ("shop__either", {})))
    assert sorted(call["name"] for call in mcp.calls) == sorted([*good, "a_b"])
    assert "is disabled" in world.model.results[-1]["content"]


@pytest.mark.parametrize(
    ("answer", "is_error", "said"),
    [
        (says(), False, "returned nothing"),
        (says(" "), True, "was empty"),
        (says("No such item", isError=True), True, "reported an error: No such item."),
        (says(isError=True), True, "The tool reported an error."),
        (says(structuredContent={"n": 1}), False, '{"n":1}'),
        (says("One found", structuredContent={"n": 1}), False, 'One found\n{"n":1}'),
        (says({"type": "resource", "resource": {"uri": "a://b", "text": "Hi"}}), False, "Hi"),
        (says(media("image", b"<svg/>", "image/svg+xml")), False, "image.svg, text/plain"),
        (says(media("image", b"\x89PNG\0broken", "image/png")), False, "cannot be shown to you"),
        (says(media("image", samples.image(kind="JPEG"), "image/png")), False, "image/jpeg"),
        (says(media("audio", b"RIFF\0\0\0\0WAVE", "audio/wav")), False, "cannot be shown to you"),
        (says({"type": "image", "data": "a", "mimeType": "image/png"}), True, "could not be read"),
        (says("a\0b"), False, "a\ufffdb"),
        (says("x" * 2_000_000), False, "of 2,000,000. For more: read_result"),
        (error(-32602), True, "error -32602: It went wrong"),
        (error(-32603), True, "error -32603: It went wrong"),
    ],
    ids=range(16),
)
def test_no_result_is_a_silent_success_or_one_that_the_model_refuses(
    world, mcp, answer, is_error, said
):
    mcp.answers("look", answer)
    assert world.standing(world.run(calls(LOOK)))[0] == "succeeded"
    (result,) = world.model.results
    text = result["content"] if isinstance(result["content"], str) else result["content"][0]["text"]
    assert (result.get("is_error", False), said in text) == (is_error, True), text[:300]


@pytest.mark.slow
@pytest.mark.parametrize(
    "answer",
    [Answer(hang_up=True), Answer(502), Answer(202), error(-32603), {"result": []}, only_pings],
    ids=["hang-up", "502", "202", "internal", "garbled", "pings"],
)
def test_a_write_without_a_definite_answer_is_an_unknown_outcome(world, mcp, answer):
    world.server("shop", tools={"pay": {"timeout_seconds": 2}})
    mcp.answers("pay", answer)
    run = world.approve_and_work(world.run(calls(PAY)))
    assert (world.standing(run), len(mcp.calls)) == (("needs_human", "unknown_outcome"), 1)


@pytest.mark.slow
def test_a_429_is_retried_with_the_same_key_and_a_refusal_is_final(world, mcp):
    mcp.answers("pay", Answer(429), error(-32602))
    run = world.approve_and_work(world.run(calls(PAY)))
    key = world.entries(run, e.CallProposed)[0].key
    assert [call["_meta"]["loopwarden/idempotency-key"] for call in mcp.calls] == [key, key]
    assert world.model.results[0]["is_error"]


@pytest.mark.slow
def test_one_session_serves_all_calls_and_a_lost_one_is_replaced_before_a_write(world, mcp):
    mcp.handshakes = 0
    run = world.run(calls(LOOK, ("shop__look", {"item": "b"})), calls(LOOK), calls(PAY))
    assert mcp.handshakes == 1
    mcp.sessions.clear()
    assert world.standing(world.approve_and_work(run))[0] == "succeeded"
    assert (mcp.handshakes, [call["name"] for call in mcp.calls].count("pay")) == (2, 1)


@pytest.mark.slow
def test_a_lost_write_is_settled_by_structured_content(world, mcp):
    lookup = {"tool": "shop__look", "arguments": {"item": "'a'"}, "expect": "result.paid == 10"}
    world.server("shop", tools={"pay": {"reconcile": lookup}})
    mcp.answers("pay", Answer(hang_up=True))
    mcp.answers("look", says("Ten were paid.", structuredContent={"paid": 10}))
    world.approve_and_work(world.run(calls(PAY)))
    assert "shows it happened" in world.model.results[0]["content"]


@pytest.mark.slow
def test_a_result_that_breaks_its_schema_is_flawed_and_the_write_still_counts(world, mcp):
    mcp.offers("book", outputSchema=schema(id="integer"))
    world.server("shop", tools={"book": {}})
    mcp.answers("book", says("Done", structuredContent={"id": "x"}))
    world.approve_and_work(world.run(calls(("shop__book", {}))))
    assert "do not repeat it. But its answer does not have" in world.model.results[0]["content"]


def test_a_server_is_not_held_to_the_formats_of_its_own_results(world, mcp):
    at = {"type": "string", "format": "date-time"}
    mcp.offers("now", outputSchema={"type": "object", "properties": {"at": at}})
    world.server("shop", tools={"now": {"effect": "read"}})
    mcp.answers("now", says(structuredContent={"at": "2027-01-01T10:00:00"}))
    world.run(calls(("shop__now", {})))
    assert world.model.results[0]["content"] == '{"at":"2027-01-01T10:00:00"}'


@pytest.mark.slow
def test_oauth_tokens_are_renewed_for_a_server_too(world, mcp):
    issued = []

    def issue(_):
        issued.append(f"mcp-access-{len(issued)}")
        return Answer(body={"access_token": issued[-1]})

    world.service.answers("/token", issue)
    oauth = {"token_url": f"{world.service.url}/token", "client_id": "c", "client_secret": "s3cret"}
    mcp.admits = lambda headers: headers["Authorization"] == f"Bearer {issued[-1]}"
    assert world.server("shop", oauth=oauth) == []
    run = world.run(calls(LOOK), calls(PAY))
    issued.append("revoked")
    assert world.standing(world.approve_and_work(run))[0] == "succeeded"
    assert ([call["name"] for call in mcp.calls], len(issued)) == (["look", "pay"], 3)
    assert "s3cret" not in str(config_export())


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ({"command": ["/no/such/program"]}, "No such file or directory (/no/such/program)"),
        ({"command": [sys.executable, "-c", "exit('No licence')"]}, "exited: No licence."),
        ({"command": [sys.executable], "cwd": "/no/such/folder"}, "(/no/such/folder)"),
        ({"url": "SERVICE"}, "did not answer as MCP requires"),
    ],
)
def test_a_server_that_cannot_start_says_why_and_the_others_work(world, mcp, where, said):
    where = {"url": world.service.url} if "url" in where else where
    (warning,) = world.server("dead", **where, tools={"look": {"effect": "read"}})
    assert warning.startswith("servers.dead cannot be used for now.") and said in warning
    world.run(calls(("dead__look", {}), LOOK))
    assert [result.get("is_error", False) for result in world.model.results] == [True, False]


def test_a_worker_finds_the_tools_of_a_server_that_comes_up_later(world, mcp, start_worker):
    mcp.stop()
    assert "could not be reached" in world.server("late", url=mcp.url, tools={"look": {}})[0]
    assert servers.claim_due() == []
    mcp.start()
    Server.objects.update(next_at=Server.objects.get(name="late").checked_at)
    start_worker()
    until(lambda: "late__look" in catalog.current().tools)


def test_a_servers_tool_can_be_halted(world, mcp):
    halting.halt_create(OPERATOR, halting.NewHalt(scope="tool", name="shop__look", reason="Wait."))
    world.model.plays(calls(LOOK))
    assert (world.until_parked(world.start()), mcp.calls) == (("waiting", "halted"), [])


@pytest.mark.parametrize("trusts", [False, True])
def test_a_write_that_reports_an_error_keeps_its_unique_value_unless_trusted(world, mcp, trusts):
    world.server("shop", tools={"pay": {"unique": "args.cents", "trust_errors": trusts}})
    world.rule("free", "allow", ["shop__pay"])
    mcp.answers("pay", says("Crashed", isError=True))
    world.run(calls(PAY), calls(PAY))
    assert len(mcp.calls) == 1 + trusts
    assert ("may have acted" in world.model.results[0]["content"]) != trusts


@pytest.mark.slow
def test_a_refused_answer_to_a_ping_does_not_pass_for_a_refused_write(world, mcp):
    def pings_then_breaks(handler):
        handler.begin_stream()
        handler.stream(b'data: {"jsonrpc":"2.0","id":"p","method":"ping"}\n\n')
        until(lambda: mcp.replies)
        time.sleep(0.2)
        return Answer(hang_up=True)

    mcp.answers("pay", pings_then_breaks)
    run = world.approve_and_work(world.run(calls(PAY)))
    assert (world.standing(run), len(mcp.calls)) == (("needs_human", "unknown_outcome"), 1)


def test_malformed_tools_leave_the_others_usable(world, mcp):
    mcp.tools["bare"] = {"name": "bare", "inputSchema": {}, "outputSchema": {"type": "array"}}
    mcp.tools["junk"] = {"name": "junk", "inputSchema": [], "description": 5, "annotations": 1}
    mcp.offers(
        "loop", schema() | {"minProperties": 1, "properties": {"a": {"$ref": "#/minProperties/x"}}}
    )
    warnings = world.server("shop", tools={name: {} for name in ("bare", "junk", "loop")})
    assert [warning.split()[0] for warning in warnings] == ["shop__junk", "shop__loop"]
    world.run(calls(LOOK))
    assert world.model.results[0]["content"] == "look is done"


def test_ordinary_variables_do_not_become_secrets_and_a_new_secret_holds_no_tool(world, mcp):
    env = {"COOKIE_SECURE": "true", "SORT_KEY": "created_at", "API_TOKEN": "t0ken-t0ken"}
    world.configure(servers={"other": {"command": ["true"], "env": env}})
    hidden = {"API_TOKEN": "${secret:servers.other.api_token}"}
    assert config_export()["servers"]["other"]["env"] == env | hidden
    secret_set(ADMIN, "word", "About")
    assert world.standing(world.run(calls(LOOK)))[0] == "succeeded"


def test_a_secret_that_holds_a_servers_address_is_part_of_an_approval(world, functions):
    secret_set(ADMIN, "target", "https://one.test")
    functions('def book(): "Book."', {"API_URL": "${secret:target}"}, book={})
    world.decide(run := world.run(calls(("books__book", {}))), "approve")
    secret_set(ADMIN, "target", "https://two.test")
    assert world.standing(world.work(run)) == ("needs_human", "approval")


@pytest.mark.parametrize("content", [[], None, [{"type": "text", "text": ""}]])
def test_a_read_that_lists_nothing_is_an_answer(world, mcp, content):
    mcp.answers("look", {"result": {"content": content}})
    world.run(calls(("shop__look", {"item": "a"})))
    (result,) = world.model.results
    assert (result.get("is_error"), "returned nothing" in result["content"]) == (None, True)


def test_a_403_for_a_rate_limit_is_waited_out(world, mcp):
    mcp.answers("look", Answer(403, headers={"Retry-After": "0.01"}), {"result": {"content": []}})
    world.run(calls(("shop__look", {"item": "a"})))
    assert (len(mcp.calls), world.model.results[0].get("is_error")) == (2, None)


def test_a_name_that_is_too_long_for_openai_is_shortened_there_and_back(world, mcp):
    mcp.offers(name := "look_" + "far_" * 20, schema())
    world.use_api("chat")
    world.server("shop", tools={name: {"effect": "read"}})

    def script(body):
        (short,) = (tool["name"] for tool in body["tools"] if "far_" in tool["name"])
        return Turn([text("Seen.")]) if body["messages"][1:] else calls((short, {}))

    world.model.script = script
    assert world.entries(world.run(), e.CallProposed)[0].tool == f"shop__{name}"
