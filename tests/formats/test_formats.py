"""What earlier versions stored or promised. If one of these fails, mend the code, not the file."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from approvals import signing
from approvals.models import Request, Vote
from console.api import api
from console.backups.restoring import backup_restore
from console.configuration import yaml_file
from runs import journal
from runs.actions import backtests, halting, steering
from runs.config import catalog
from runs.config.changes import config_apply, config_export, secret_set
from runs.config.document import parse
from runs.history import evidence
from runs.journal import files
from runs.models import Backtest, Run
from tests.support.clients import Api, signed_in
from tests.support.restoring import assert_all_verify, elsewhere
from tests.support.world import ADMIN, World


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v*/")), ids=lambda path: path.name)
def stored(request):
    return request.param


@pytest.fixture
def facts(stored):
    return json.loads((stored / "facts.json").read_text())


@pytest.mark.slow
def test_the_backup_restores_and_its_installation_works(installation, stored, facts, tmp_path):
    with elsewhere(tmp_path):
        backup_restore(ADMIN, stored / "backup.zip")
        assert_all_verify()
        assert {name: catalog.current().secret(name) for name in facts["secrets"]} == facts[
            "secrets"
        ]
        assert files.is_intact(files.described([facts["file"]])[facts["file"]])
        assert Vote.objects.exists()
        assert all(journal.state_of(run).status == run.state for run in Run.objects.all())

        client, states = Api(None).client, {}
        client.defaults["HTTP_AUTHORIZATION"] = f"Bearer {facts['token']}"
        for name, run in facts["runs"].items():
            states[name] = client.get(f"/api/v1/runs/{run}").json()["state"]
            assert client.get(f"/api/v1/runs/{run}/events").json()["items"]
        assert states == {
            "finished": "succeeded",
            "delegated": "succeeded",
            "waiting": "waiting",
            "flow": "waiting",
        }
        pages = ["/inbox", "/runs", "/dashboard", "/audit", "/settings/agents/agent/history"]
        pages += [f"/runs/{run}" for run in facts["runs"].values()]
        pages += [f"/inbox/{request.id}" for request in Request.objects.all()]
        admin = signed_in(ADMIN)
        pages += ["/effects", "/agents", "/agents/agent"]
        assert [path for path in pages if admin.get(path).status_code != 200] == []
        (paid,) = client.get(f"/api/v1/effects?run={facts['runs']['finished']}").json()["items"]
        its_run = client.get(f"/api/v1/runs/{paid['run']}").json()
        assert paid["arguments"] == {"cents": 900} and paid["version"] == its_run["version"] > 1
        if stored.name != "v1":
            assert_what_format_2_added_is_whole(client, facts)

        # The same tools and model, at addresses that answer.
        with closing(World()) as world:
            for halt in catalog.current().halts:
                halting.halt_lift(ADMIN, halt.id)
            for name, verdicts in {"waiting": ["approve"], "flow": []}.items():
                run = Run.objects.get(id=facts["runs"][name])
                world.decide(run, "not_happened" if verdicts else "happened")
                world.work(steering.run_resume(ADMIN, run.id))
                for verdict in verdicts:
                    world.decide(run, verdict)
                assert world.standing(world.work(run))[0] == "succeeded"
            assert [arrival.json for arrival in world.service.at("/pay")] == [{"cents": 10}]
            assert world.model.violations == []
        assert_all_verify()


def assert_what_format_2_added_is_whole(client, facts):
    def get(path):
        return client.get(f"/api/v1{path}").json()

    (undone,) = get("/effects?review=undone")["items"]
    assert (undone["tool"], undone["review"], undone["review_reason"]) == (
        "post",
        "wrong",
        "Sample",
    )
    assert get("/agents/poster/rollout")["percent"] == 10
    backtest = get(f"/backtests/{Backtest.objects.get().id}")
    assert (backtest["state"], len(backtest["cases"][0]["before"])) == ("done", 2)
    assert backtests.sets_for(ADMIN, "poster") == {"golden": 1}
    assert [note["text"] for note in get("/memories/notes")["items"]] == ["Sample"]
    (change,) = get(f"/runs/{facts['coded']}/workspaces/code/diff")["items"]
    assert change["path"] == "a.txt" and "Grüße" in str(change["hunks"])


def test_the_export_verifies_with_its_public_key(stored, facts):
    checker = evidence.Checker(signing.keys_from([facts["public_key"]]))
    with (stored / "export.jsonl").open("rb") as lines:
        checker.check(lines)
    assert (checker.runs, checker.decisions) == (1, 2)


def test_the_configuration_applies_and_comes_back_as_it_was(world, stored):
    text = (stored / "configuration.yaml").read_text("utf-8")
    for name in {part.partition("}")[0] for part in text.split("${secret:")[1:]}:
        secret_set(ADMIN, name, "json://127.0.0.1/a-value")
    config_apply(ADMIN, yaml_file.ConfigFile("stored", text.encode()).document)
    assert yaml_file.dump(config_export()) == text
    assert config_apply(ADMIN, parse(config_export())).changes == []


def test_the_api_honours_its_stored_description(stored):
    old = json.loads((stored / "openapi.json").read_text())
    assert list(breaches(old, json.loads(json.dumps(api.get_openapi_schema())))) == []


def test_a_generated_client_keeps_its_type_for_the_kind_of_a_request():
    schemas = api.get_openapi_schema()["components"]["schemas"]
    assert schemas["RequestOut"]["properties"]["kind"]["enum"][:2] == ["approval", "question"]
    assert "RequestKind" not in schemas


def test_each_kind_of_breach_is_noticed(stored):
    text = (stored / "openapi.json").read_text()
    old, new = json.loads(text), json.loads(text)
    schemas = new["components"]["schemas"]
    del new["paths"]["/api/v1/keys"]
    del new["paths"]["/api/v1/halts"]["get"]["parameters"][0]
    new["paths"]["/api/v1/halts"]["get"]["parameters"][0]["required"] = True
    del schemas["HaltOut"]["properties"]["by"]
    schemas["HaltOut"]["required"].remove("name")
    schemas["HaltOut"]["properties"]["reason"]["type"] = "integer"
    schemas["NewHalt"]["required"].append("name")
    schemas["NewHalt"]["properties"]["scope"]["enum"].remove("all")
    found = list(breaches(old, new))
    assert {each for each in found if "keys" in each or "halts" in each} >= {
        "get /api/v1/keys is gone",
        "get /api/v1/halts query.after is gone",
        "get /api/v1/halts query.limit is now required",
        "post /api/v1/halts 201.by is gone",
        "post /api/v1/halts 201.name may now be missing",
        "post /api/v1/halts 201.reason has another type",
        "post /api/v1/halts body.name is now required",
        "post /api/v1/halts body.scope takes fewer values",
    }


def breaches(old, new):
    """A request that was valid must stay so, and a reply must keep what it had."""

    def compare(where, before, after, is_request):
        before, after = alternatives(old, before), alternatives(new, after)
        narrow, wide = (before, after) if is_request else (after, before)
        if None not in wide and narrow.keys() - wide.keys():
            yield f"{where} has another type"
        for kind in before.keys() & after.keys():
            yield from compare_one(where, before[kind], after[kind], is_request)

    def compare_one(where, before, after, is_request):
        if is_request and "enum" in after and not {*before.get("enum", [0])} <= {*after["enum"]}:
            yield f"{where} takes fewer values"
        was, now = set(before.get("required", ())), set(after.get("required", ()))
        for name in now - was if is_request else was - now:
            yield f"{where}.{name} {'is now required' if is_request else 'may now be missing'}"
        for name, field in before.get("properties", {}).items():
            if name in after.get("properties", {}):
                yield from compare(f"{where}.{name}", field, after["properties"][name], is_request)
            else:
                yield f"{where}.{name} is gone"
        if "items" in before:
            yield from compare(f"{where}[]", before["items"], after.get("items", {}), is_request)

    for path, methods in old["paths"].items():
        for method, operation in methods.items():
            if not (today := new["paths"].get(path, {}).get(method)):
                yield f"{method} {path} is gone"
                continue
            before, after = parts_of(operation), parts_of(today)
            for part in before | after:
                where, is_request = f"{method} {path} {part}", not part.isdecimal()
                if part not in after:
                    yield f"{where} is gone"
                elif part in before or is_request:
                    nothing = {"type": "object"}
                    yield from compare(where, before.get(part, nothing), after[part], is_request)


def parts_of(operation):
    """Its parameters by place, its body, and each of its replies, all as schemas."""
    parts = {}
    for each in operation.get("parameters", ()):
        place = parts.setdefault(each["in"], {"type": "object", "properties": {}, "required": []})
        place["properties"][each["name"]] = each["schema"]
        place["required"] += [each["name"]] * each.get("required", False)
    for name, message in ({"body": operation.get("requestBody")} | operation["responses"]).items():
        if message:
            parts[name] = next(iter(message.get("content", {"": {}}).values())).get("schema", {})
    if operation.get("requestBody", {}).get("required"):
        parts["the"] = {"type": "object", "required": ["body"]}
    return parts


def alternatives(document, schema):
    """By type. None stands for any."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return alternatives(document, document["components"]["schemas"][name])
    if listed := schema.get("anyOf") or schema.get("allOf"):
        return {k: v for each in listed for k, v in alternatives(document, each).items()}
    return {schema.get("type"): schema}
