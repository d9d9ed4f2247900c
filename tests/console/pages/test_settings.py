import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from approvals.actors import Actor, Role
from approvals.errors import Conflict
from console.demo import install as demo
from runs.actions.halting import NewHalt, halt_create
from runs.config import catalog, changes
from runs.config.changes import config_export
from runs.core.tools.http_requests import fill_secrets
from runs.doors import notifications, servers
from runs.launch import connection_tests
from runs.models import Definition, Run
from tests.support import showroom
from tests.support.clients import signed_in
from tests.support.mcp_http import McpServer
from tests.support.pages import HTMX, Form, words
from tests.support.servers import calls
from tests.support.world import ADMIN, FINANCE, PAY, READ, RECONCILE, SHOP_TOKEN

OTHER_ADMIN = Actor("abe", Role.ADMIN)


@pytest.fixture
def admin(world):
    return signed_in(ADMIN)


def stored(section, name):
    return config_export()[section][name]


@pytest.mark.slow
def test_saving_any_form_untouched_changes_nothing(world, admin):
    showroom.configure(world, 'A "word" & <b>, café')
    nested = {"type": "object", "properties": {"a": {"type": ["string", "null"]}}}
    world.tool("pay", input_schema={"properties": {"to": nested}}, reconcile=RECONCILE)
    world.agent(
        checks=[{"name": "ok", "tool": "read", "arguments": {"item": "'a;b'"}, "expect": "true"}]
    )
    world.agent(
        budget={"cost": "2.50"}, tools=["pay", "read", "shop__*"], compact_after_tokens=9000
    )
    world.agent(instructions="  Indented.\r\n\nTwo paragraphs.\n", constraints=["Two\nlines"])
    world.agent(title="Two\nlines", groups=["a, b"])
    world.configure(tools={"code": {"sandbox": {}}})
    world.configure(
        tools={"plain": {k: v for k, v in world.config["tools"]["ledger"].items() if k != "effect"}}
    )
    versions = Definition.objects.count()
    for section, name, _ in catalog.current().document.definitions():
        for query in ("", "?yaml"):
            answer = Form(admin, f"/settings/{section}/{name}{query}").post()
            assert (name, answer.text, Definition.objects.count()) == (name, "", versions)


def test_a_form_changes_only_what_was_touched(world, admin):
    limits = {"type": "integer", "multipleOf": 5}
    world.tool("pay", input_schema={"properties": {"cents": limits}}, settle_seconds=7)
    before = stored("tools", "pay")
    Form(admin, "/settings/tools/pay").set({"f.input_schema.most": "900"}).post()
    before["input_schema"]["properties"]["cents"]["maximum"] = 900
    assert stored("tools", "pay") == before
    renamed = {"f.input_schema.name": "amount", "f.summary": "Pay"}
    Form(admin, "/settings/tools/pay").set(renamed).post()
    assert stored("tools", "pay")["input_schema"]["properties"] == {
        "amount": limits | {"maximum": 900}
    }

    first = {"name": "a", "expect": "size(receipts) > 0 // paid\n&& output.ok"}
    world.agent(checks=[first, {"name": "b", "expect": "true"}])
    Form(admin, "/settings/agents/agent").set({"f.checks.name": ["a", "c"]}).post()
    assert stored("agents", "agent")["checks"] == [first, {"name": "c", "expect": "true"}]


@pytest.mark.parametrize(
    ("kind", "operator", "typed", "denied", "allowed"),
    [
        ("integer", "==", "7", 7, 8),
        ("integer", "!=", "7", 8, 7),
        (["integer", "null"], ">", "7", 10, 6),
        ("string", ">", "7", "10", "6"),
        ("boolean", "==", "Yes", True, False),
    ],
)
def test_a_built_condition_holds_whatever_type_another_tool_gives_that_name(
    world, admin, kind, operator, typed, denied, allowed
):
    for tool, its_kind in (("pay", kind), ("send", "string")):
        world.tool(tool, input_schema={"properties": {"id": {"type": its_kind}}})
    world.rule("free", "allow")
    built = {"f.when.argument": "id", "f.when.operator": operator, "f.when.value": typed}
    Form(admin, "/settings/new/rules").set({"name": "no", "f.then": "deny"} | built).post()
    world.run(calls(*(("pay", {"cents": 1, "id": each}) for each in (denied, allowed))))
    assert [arrival.json["id"] for arrival in world.service.arrivals] == [allowed]


def test_rolling_back_restores_the_key_that_went_with_the_address(admin):
    for vendor in ("a", "b"):
        typed = {"f.base_url": f"https://{vendor}.test", "f.api_key": f"key-of-{vendor}"}
        Form(admin, "/settings/models/model").set(typed).post()
    admin.post("/settings/models/model/roll-back", {"to": 2, "version": 3})
    model = stored("models", "model")
    key = fill_secrets(model["api_key"], catalog.current().secret)
    assert (model["base_url"], key) == ("https://a.test", "key-of-a")


def test_a_credential_in_a_query_becomes_a_secret(world):
    url = world.service.url + "/read/{item}?api_key=live%2Fkey-123&page_token={item}&view=extended"
    world.tool("read", http={"url": url})
    world.run(calls(READ))
    assert "key-123" not in str(config_export())
    assert (
        world.service.arrivals[0].path
        == "/read/a?api_key=live%2Fkey-123&page_token=a&view=extended"
    )


def test_what_a_waiting_call_or_a_test_needs_is_not_deleted(world, admin):
    world.run(calls(PAY))
    world.agent(tools=["read"])
    world.configure(models={"spare": world.config["models"]["model"]})
    connection_tests.model_try(ADMIN, "spare")
    for path in ("tools/pay", "models/spare"):
        assert "1 run under way" in admin.post(f"/settings/{path}/delete", {"version": 1}).text


def test_a_rule_whose_people_cannot_see_its_agent_is_warned_of(world, admin):
    world.rule("large", "ask", group="finance")
    world.agent(groups=["leads"])
    for path in ("rules", "agents/agent"):
        assert "too few of those people may see" in admin.get(f"/settings/{path}").text


@pytest.mark.parametrize(
    ("path", "typed", "said"),
    [
        ("agents/agent", {"f.budget.cost": "2,50"}, "US dollars must be a number with a point"),
        ("agents/agent", {"f.tools.patterns": "raed"}, "the nearest is `read`"),
        ("tools/pay", {"f.input_schema.name": "amount"}, "uses `args.cents`"),
        ("tools/pay", {"f.input_schema.name": ""}, "each argument needs a name"),
        ("tools/pay", {"f.input_schema.least": "1,5"}, "as in 2.5"),
        ("models/model", {"f.api_key": "${secret:model}sk-pasted-key"}, "clear it first"),
        ("tools/pay", {"f.http.url": "shop.test/pay"}, "URL "),
        (
            "new/rules",
            {"name": "r", "f.when.argument": "cents", "f.when.value": "1,5"},
            "not a number",
        ),
        ("new/skills", {"name": "a b", "f.description": "x", "f.instructions": "x"}, "usable name"),
    ],
)
def test_a_bad_form_names_its_field_and_changes_nothing(admin, path, typed, said):
    before, answer = config_export(), Form(admin, f"/settings/{path}").set(typed).post()
    assert (answer.status_code, config_export()) == (422, before)
    assert said in answer.text


def test_a_typed_credential_becomes_a_secret_and_is_never_shown(admin):
    Form(admin, "/settings/models/model").set({"f.api_key": "typed-key-123"}).post()
    assert catalog.current().secret("models.model.api_key") == "typed-key-123"
    for path in ("models/model", "models/model/history", "secrets", "file/export"):
        assert not re.search(
            f"typed-key|{re.escape(SHOP_TOKEN)}", admin.get(f"/settings/{path}").text
        )
    assert "typed-key" not in admin.get("/audit").text


def test_every_change_is_a_version_with_an_author_and_a_diff_and_can_be_rolled_back(admin):
    first = stored("agents", "agent")
    changes.definition_save(
        OTHER_ADMIN, "agents", "agent", first | {"instructions": "No."}, based_on=1
    )
    history = admin.get("/settings/agents/agent/history")
    assert re.search(
        "Version 2 Current by abe, .* - instructions: Help. [+] instructions: No.", words(history)
    )
    path = "/settings/agents/agent/roll-back"
    assert admin.post(path, {"to": 1, "version": 1}).status_code == 409
    admin.post(path, {"to": 1, "version": 2})
    assert stored("agents", "agent") == first
    assert "Version 3 Current by ada" in words(admin.get("/settings/agents/agent/history"))
    assert "Rolled back to version 1" in admin.get("/audit?kind=configuration").text


def test_two_admins_cannot_overwrite_each_other(world, admin):
    form = Form(admin, "/settings/agents/agent").set({"f.instructions": "Mine."})
    world.agent(budget={"cost": 3})
    assert "ada has changed budget" in form.post().text
    taken = Form(admin, "/settings/new/agents").set({"name": "agent", "f.instructions": "New."})
    assert "already" in taken.post().text

    def save(text):
        data = stored("agents", "agent") | {"instructions": text}
        return lambda: changes.definition_save(ADMIN, "agents", "agent", data, based_on=2)

    results = world.together(save("One."), save("Two."), save("Three."))
    assert sum(isinstance(result, Conflict) for result in results) == 2


@pytest.mark.slow
def test_deleting_what_is_in_use_says_what_uses_it(world, admin):
    def delete(path):
        return admin.post(f"/settings/{path}/delete", {"version": 1}, headers=HTMX).text

    world.rule("small", "ask")
    run = world.run(calls(PAY))
    assert "the agent agent" in delete("tools/pay") and "the rule small" in delete("tools/pay")
    assert "the agent agent, 1 run under way" in delete("models/model")
    assert "1 run under way" in delete("agents/agent")
    assert "the model model" in admin.post("/settings/secrets/delete", {"name": "model"}).text

    world.approve_and_work(run)
    assert delete("agents/agent") == ""
    assert admin.get(f"/runs/{run.id}").status_code == 200
    admin.post("/settings/agents/agent/roll-back", {"to": 1, "version": 2})
    assert world.run().state == "needs_human"


def test_trying_a_tool_passes_the_door_like_any_call(world, admin):
    def tried(cents):
        page = admin.post("/settings/tools/pay/try", {"input.cents": cents, "agent": "agent"})
        return Run.objects.get(id=page["HX-Redirect"].rpartition("/")[2])

    world.rule("never", "deny", when="args.cents > 900")
    world.rule("two", "ask", agents=["agent"], approvals=2, group="finance")
    assert world.work(tried(901)).state == "failed"
    run = world.work(tried(5))
    world.decide(run, "approve", FINANCE[0])
    assert world.work(run).state == "needs_human"
    world.decide(run, "approve", FINANCE[1])
    assert world.work(run).state == "succeeded"
    halt_create(ADMIN, NewHalt(scope="all", reason="Stop."))
    held = connection_tests.tool_try(ADMIN, "read", {"item": "a"})
    assert world.until_parked(held) == ("waiting", "halted")
    assert ([a.json for a in world.service.arrivals], world.model.requests) == ([{"cents": 5}], [])


def test_a_server_is_connected_discovered_and_classified(world, admin):
    mcp = McpServer()
    Form(admin, "/settings/new/servers?kind=url").set({"name": "crm", "f.url": mcp.url}).post()
    servers.check("crm")
    assert re.search("Working .* look About look.", words(admin.get("/settings/servers/crm")))
    assert "crm__look" not in catalog.current().tools
    chosen = {"version": 1, "tool": ["look", "pay"], "effect": ["read", ""]}
    admin.post("/settings/servers/crm/classify", chosen)
    servers.check("crm")
    assert [name for name in catalog.current().tools if "crm" in name] == ["crm__look"]
    mcp.stop()


def test_a_file_is_applied_only_with_the_changes_that_were_shown(world, admin):
    def send(text, **fields):
        upload = SimpleUploadedFile("ours.yaml", text.replace("\n", "\r\n").encode("utf-16"))
        return admin.post("/settings/file/apply", {"file": upload} | fields, headers=HTMX)

    exported = admin.get("/settings/file/export").text
    assert "Nothing would change" in send(exported).text
    assert re.match(r"ours.yaml was not applied.\n  line \d+", send(f"{exported}agnets: {{}}").text)
    changed = exported.replace("Help.", "Assist.")
    digest = re.search(r'name="apply" value="(\w+)"', send(changed).text)[1]
    world.agent(budget={"cost": 3})
    assert send(changed, apply=digest).status_code == 409
    send(changed, apply=re.search(r'name="apply" value="(\w+)"', send(changed).text)[1])
    assert stored("agents", "agent")["instructions"] == "Assist."


@pytest.mark.slow
@pytest.mark.parametrize("is_used", [False, True])
def test_one_button_removes_the_demo_except_what_the_admin_uses(world, admin, is_used):
    own = config_export()
    changes.secret_set(ADMIN, demo.SECRET, "the-desk-token")
    changes.config_apply(ADMIN, demo.document(world.service.port))
    run = world.start(agent=demo.AGENT, input={"order": "1042", "message": "It leaks."})
    tool = next(name for name in catalog.current().tools if demo.owns("tools", name))
    if is_used:
        world.agent(tools=[tool])
    said = admin.post("/settings/guide/remove-demo").text
    assert (world.fresh(run).state, "1042" in words(admin.get("/runs"))) == ("cancelled", False)
    if is_used:
        assert f"the tool {tool}" in said and demo.AGENT not in config_export()["agents"]
    else:
        assert config_export() == own and demo.SECRET not in catalog.current().encrypted_secrets


def test_adding_a_choice_keeps_one_that_holds_a_comma(world, admin):
    world.tool("send", input_schema={"properties": {"text": {"enum": ["Paris, TX", "Berlin"]}}})
    Form(admin, "/settings/tools/send").set(
        {"f.input_schema.choices": "Paris, TX, Berlin, Rome"}
    ).post()
    choices = stored("tools", "send")["input_schema"]["properties"]["text"]["enum"]
    assert choices == ["Paris, TX", "Berlin", "Rome"]


def test_a_credential_on_a_command_line_or_in_any_key_header_becomes_a_secret(world):
    command = ["crm", "--token", "spelled-out-1", "--api-key=spelled-out-2", "--mode", "everything"]
    world.configure(servers={"crm": {"command": command, "enabled": False}})
    world.tool("read", http={"headers": {"Ocp-Apim-Subscription-Key": "spelled-out-3"}})
    assert "spelled-out" not in str(config_export())
    assert stored("servers", "crm")["command"][-1] == "everything"


def test_a_notification_is_tested(world, admin):
    world.configure(notifications={"hook": {"url": f"json://127.0.0.1:{world.service.port}/hook"}})
    admin.post("/settings/notifications/hook/try")
    notifications.deliver(*notifications.claim_due())
    assert world.service.arrivals[0].json["title"] == "Loopwarden: A test"
