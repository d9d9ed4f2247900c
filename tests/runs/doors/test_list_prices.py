"""A model's prices and limits, where its definition gives none, and what else it may say."""

import json
from decimal import Decimal

import pytest

from runs.config import catalog, list_prices
from runs.config.changes import config_apply
from runs.config.document import parse
from runs.config.known_models import KNOWN_MODELS
from runs.config.problems import InvalidDocument
from tests.support.servers import says
from tests.support.world import ADMIN

FREE = {"id": "m", "price": {"input": 0, "output": 0}}


def model(**fields):
    return parse({"models": {"m": fields}}).models["m"]


def test_a_list_price_stays_in_the_version_that_was_saved(world, monkeypatch):
    world.configure(models={"gpt": {"api": "chat", "id": "gpt-4o"}})
    version = catalog.current().digests["models", "gpt"]
    monkeypatch.setattr(list_prices, "look_up", lambda *_: pytest.fail("It was looked up again."))
    stored = catalog.model_version(version)
    assert (stored.prices.input, stored.prices.output, stored.window) == (
        Decimal("2.5"),
        10,
        128_000,
    )


def test_claude_too_is_priced_by_the_library_when_it_is_saved(world, monkeypatch):
    dearer = list_prices.look_up("claude-opus-5-6", None, None)
    with monkeypatch.context() as patch:
        patch.setattr(list_prices, "look_up", lambda *_: dearer)
        world.configure(models={"claude": {"id": "claude-sonnet-5-6"}})
    version = catalog.current().digests["models", "claude"]
    world.configure(models={"claude": {"id": "claude-sonnet-5-6"}})
    assert catalog.model_version(version).prices.input == 4
    assert catalog.current().document.models["claude"].prices.input == 2


def test_a_version_from_before_prices_were_pinned_changes_only_with_its_price(world, monkeypatch):
    def changes(listed):
        monkeypatch.setattr(list_prices, "look_up", lambda *_: listed)
        document = parse({"models": {"claude": {"id": "claude-sonnet-5-6"}}})
        return len(config_apply(ADMIN, document).changes)

    same, dearer = (list_prices.look_up(f"claude-{n}-5-6", None, None) for n in ("sonnet", "opus"))
    assert [changes(None), changes(same), changes(dearer)] == [1, 0, 1]


def test_a_model_with_a_price_of_its_own_still_has_its_published_window():
    own = model(api="chat", id="gpt-4o", price=FREE["price"])
    assert (own.prices.input, own.window) == (0, 128_000)


def test_a_list_price_does_not_follow_a_model_to_another_seller():
    listed = list_prices.look_up("gpt-4o", None, None)
    with pytest.raises(InvalidDocument, match="needs a `price`"):
        model(api="chat", id="gpt-4o", base_url="https://api.deepseek.com", list_price=listed)


def test_a_long_prompt_costs_its_tier():
    url = "https://generativelanguage.googleapis.com/v1beta/openai"
    price = model(api="chat", id="gemini-3.1-pro-preview", base_url=url).prices
    assert [price.for_prompt(n).input for n in (200_000, 200_001)] == [2, 4]


@pytest.mark.parametrize("name", KNOWN_MODELS)
def test_our_own_table_agrees_with_the_library(name):
    listed = list_prices.ListPrice.model_validate(list_prices.look_up(name, None, None))
    assert listed.price == KNOWN_MODELS[name].price


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"api": "chat", "id": "our-own-model"}, "needs a `price`"),
        (FREE | {"extra_body": {"n": 3}}, "cannot set `n`"),
        (FREE | {"extra_body": {"fallbacks": [{"model": "dear"}]}}, "cannot set `fallbacks`"),
        (FREE | {"extra_body": {"max_tokens": 10**6}}, "cannot set `max_tokens`"),
        (FREE | {"extra_body": {"service_tier": "priority"}}, "cannot set `service_tier`"),
        (FREE | {"extra_body": {"user": "${secret:a}"}}, "cannot hold a secret"),
        (FREE | {"api": "chat", "base_url": "http://a/v1/chat/completions"}, "must end before"),
        (FREE | {"provider": "bedrock"}, "needs a `region`"),
        (FREE | {"provider": "vertex", "api": "chat"}, "must be `messages`"),
        (FREE | {"region": "eu"}, "does not take"),
        (FREE | {"effort": "minimal"}, "the Messages API does not have"),
    ],
)
def test_a_definition_that_cannot_work_is_refused(fields, words):
    with pytest.raises(InvalidDocument, match=words):
        model(**fields)


def test_a_server_at_the_environments_address_gets_a_limit_that_it_heeds():
    keys = [model(api="chat", id=name).reply_tokens_key for name in ("deepseek-chat", "gpt-4o")]
    assert keys == ["max_tokens", "max_completion_tokens"]


def test_extra_body_replaces_a_setting_of_another_type_and_adds_to_any_other(world):
    world.use_api("messages", extra_body={"thinking": {"type": "disabled"}})
    world.run(says("Hi."))
    world.use_api("responses", effort="low", extra_body={"reasoning": {"summary": "auto"}})
    world.run(says("Hi."))
    first, second = map(json.loads, world.model.bodies)
    assert first["thinking"] == {"type": "disabled"}
    assert second["reasoning"] == {"effort": "low", "summary": "auto"}
