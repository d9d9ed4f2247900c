"""Connecting a model from the guide or from its form. Every address here is on loopback."""

import re

import pytest

from console.pages.settings import model_forms
from console.pages.settings.model_servers import MODEL_SERVERS, kind_of
from runs.config import catalog, changes
from runs.config.changes import config_export
from runs.config.model import ModelConfig
from runs.launch import connection_tests
from tests.support.clients import signed_in
from tests.support.openai_api.habits import NoUsage, Ollama
from tests.support.pages import HTMX, Form, words
from tests.support.servers import Refuses, says
from tests.support.world import ADMIN, MODEL_KEY

LIST = "/settings/try/models"
KEY = "typed-key-90c1e7"
ON_BEDROCK = "eu.anthropic.claude-haiku-4-5-20251001-v1:0"


@pytest.fixture
def admin(world):
    return signed_in(ADMIN)


def outcome_of_a_test(world, admin, name="model"):
    admin.post(f"/settings/models/{name}/try")
    world.work(connection_tests.last_try("model", name))
    return words(admin.get(f"/settings/models/{name}"))


@pytest.mark.parametrize("api", ["messages", "chat", "responses"])
def test_a_model_works_only_if_it_calls_the_tool_and_reads_the_result(world, admin, api):
    world.use_api(api, NoUsage() if api == "chat" else None)
    world.model.passes_its_test()
    assert "It works" in outcome_of_a_test(world, admin)
    code = world.model.results[0]["content"].split()[-1].rstrip(".")
    assert len(world.model.bodies) == 2 and code not in world.model.bodies[0]
    world.model.plays(says("OK"))
    assert "It answers, but failed the tool call" in outcome_of_a_test(world, admin)


def test_a_failed_test_says_why_and_no_test_counts_as_a_run(world, admin):
    world.model.plays(Refuses(401, "authentication_error", "invalid x-api-key"))
    assert re.search("It does not work .*invalid x-api-key", outcome_of_a_test(world, admin))
    assert "No runs in this period" in admin.get("/dashboard").text


def test_the_guide_does_not_tick_a_model_that_failed_its_test(world, admin):
    ticked = 'id="step-model" class="is-done"'
    world.use_api("chat", base_url=world.model.url)
    assert ticked in admin.get("/settings").text
    advice = "Check its Model and its Address. The address usually ends in /v1."
    assert advice in outcome_of_a_test(world, admin)
    assert advice in listed(admin, "/settings/models/model")
    page = admin.get("/settings")
    assert ticked not in page.text and "Change its settings" in words(page)


def test_no_agent_has_the_skill_of_the_test(world):
    world.configure(skills={"own": {"description": "A.", "instructions": "B."}})
    world.agent(skills=["*"])
    config = catalog.current()
    assert list(config.granted_skills(config.document.agents["agent"])) == ["own"]


@pytest.mark.parametrize("kind", MODEL_SERVERS)
def test_each_form_has_a_field_for_every_key(kind):
    paths = [each.path for each in model_forms.model(None, kind).inputs]
    missing = ModelConfig.model_fields.keys() - {path.partition(".")[0] for path in paths}
    of_clouds = set() if kind == "cloud" else {"provider", "region", "project"}
    # The table of headers edits `plain`, and saving fills in `list_price`.
    assert (missing, len(set(paths))) == ({"plain", "list_price", *of_clouds}, len(paths))


@pytest.mark.parametrize(
    ("kind", "fields", "api"),
    [
        ("claude", {}, "messages"),
        ("openai", {"f.id": "gpt-4.1"}, "responses"),
        ("gemini", {"f.id": "gemini-2.5-pro"}, "chat"),
        ("openrouter", {"f.id": "openai/gpt-4.1"}, "chat"),
        ("ollama", {"f.id": "qwen3"}, "chat"),
        ("cloud", {"f.id": ON_BEDROCK, "f.region": "eu-west-1"}, "messages"),
    ],
)
def test_a_providers_form_needs_only_a_key_and_a_model(world, admin, kind, fields, api):
    form = Form(admin, f"/settings/new/models?kind={kind}")
    assert form.set({"name": "new", "f.api_key": KEY} | fields).post().text == ""
    model = catalog.current().document.models["new"]
    assert (model.api, model.prices.output > 0) == (api, kind != "ollama")
    assert kind_of(config_export()["models"]["new"]) == kind
    page = admin.get("/settings/models/new").text
    assert KEY not in page and ("the list price that" in page) == (kind != "ollama")
    before = catalog.current().revision
    Form(admin, "/settings/models/new").post()
    assert catalog.current().revision == before


def test_the_rarer_keys_are_saved_and_bad_ones_are_named(world, admin):
    def post(**fields):
        changed = {f"f.{key}": value for key, value in fields.items()}
        return Form(admin, "/settings/models/model").set(changed).post().text

    world.use_api("chat")
    assert post(extra_body='{"temperature": 0.5}', prompt_cache="false", effort="low") == ""
    world.run(says("Hi."))
    assert '"temperature":0.5' in world.model.bodies[0].replace(" ", "")
    assert catalog.current().document.models["model"].prompt_cache is False
    assert post(api_key="bad") == "Paste the whole key."
    assert post(extra_body="{").startswith("Extra fields ")
    assert post(extra_body='{"n": 2}').startswith("Extra fields cannot set `n`")


def test_the_guide_lists_saves_and_tests_a_model_on_ollama(world, admin):
    for section, name in (("agents", "agent"), ("models", "model")):
        changes.definition_delete(ADMIN, section, name, based_on=1)
    assert "Anthropic OpenAI Gemini OpenRouter Ollama Another" in words(admin.get("/settings"))
    assert "OLLAMA_CONTEXT_LENGTH" in admin.get("/settings?server=ollama").text
    world.model.habits = Ollama()
    world.model.passes_its_test()
    fields = {"kind": "ollama", "key": "", "f.base_url": f"{world.model.url}/v1"}
    assert 'value="house-model-mini"' in admin.post(LIST, fields).text
    unpriced = admin.post("/settings/guide/model", fields | {"f.id": "house-model"}, headers=HTMX)
    assert unpriced.text.endswith("enter 0 for Input and Output.")
    assert unpriced["Loopwarden-Fields"] == "price.input price.output"
    fields |= {"f.id": "house-model", "f.price.input": "0", "f.price.output": "0"}
    assert admin.post("/settings/guide/model", fields).status_code == 204
    world.work(connection_tests.last_try("model", "ollama"))
    assert "It works" in words(admin.get("/settings"))
    assert world.model.paths == ["/v1/chat/completions"] * 2


def test_the_guide_still_takes_a_key_alone(world, admin, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", world.model.url)
    world.model.passes_its_test()
    assert "whole key" in admin.post("/settings/guide/model", {"key": "a"}, headers=HTMX).text
    admin.post("/settings/guide/model", {"key": KEY})
    saved = {"id": "claude-sonnet-5-6", "api_key": "${secret:models.claude.api_key}"}
    assert config_export()["models"]["claude"] == saved
    world.work(connection_tests.last_try("model", "claude"))
    assert connection_tests.last_try("model", "claude").has_used_the_tool


def listed(admin, path, **fields):
    form = Form(admin, path).set({f"f.{key}": value for key, value in fields.items()})
    return admin.post(LIST, form.values, headers=HTMX).text


@pytest.mark.parametrize(("api", "ending"), [("messages", ""), ("chat", "/v1")])
def test_a_server_lists_its_models_before_anything_is_saved(world, admin, api, ending):
    def ask(key):
        address = world.model.url + ending
        return listed(
            admin, "/settings/new/models?kind=other", api=api, base_url=address, api_key=key
        )

    world.model.key, world.model.ids = KEY, ['"><b>', f"echo-{KEY}"]
    assert 'value="&quot;&gt;&lt;b&gt;"' in (said := ask(KEY)) and KEY not in said
    assert re.search("gave no list.*Invalid key", ask("another-key"))
    world.model.ids = None
    assert "gave no list" in ask(KEY)
    assert "address first" in listed(admin, "/settings/new/models?kind=other")


def test_a_stored_secret_is_sent_only_to_the_address_that_was_saved(world, admin):
    world.model.key = MODEL_KEY
    assert "It has 2 models" in listed(admin, "/settings/models/model")
    for change in ({"base_url": world.service.url}, {"api_key": "${secret:shop}"}):
        assert "Save the model first" in listed(admin, "/settings/models/model", **change)
    assert (world.service.arrivals, len(world.model.listings)) == ([], 1)
