"""`bench.live` passes a provider that does what we assume, and names what another does not."""

import json
import re
from decimal import Decimal

import pytest

from bench import live
from console.demo.messages_wire import Turn, thinking, tool_use
from tests.support.openai_api.habits import DeepSeek, NoUsage, Ollama
from tests.support.servers import Edited, Refuses, asks_for_a_summary, says
from tests.support.world import model_config, pay, read

pytestmark = pytest.mark.slow


def able(body):
    """Does each task from what it has been sent, as a model would."""
    said, last = json.dumps(body["messages"]), json.dumps(body["messages"][-1])
    if asks_for_a_summary(body):
        return says("I am following the trail.")
    if live.COUNTING in said:
        return says(", ".join(map(str, range(1, 401))))
    if found := re.search(r'(?:receipt|word)\\":\s?\\"(\w+)', said):
        return says(found[1])
    if live.TRAIL in said:
        call = read([*re.findall(r'next\\":\s?\\"(\w+)', last), "first"][0])
    else:
        lines = re.findall(r'count\\":\s?(\d+),\s?\\"cents_each\\":\s?(\d+)', last)
        call = pay(sum(int(a) * int(b) for a, b in lines)) if lines else read("invoice")
    return Turn([thinking("Let me see."), tool_use(*call)])


def overcounted(body):
    def edit(events):
        events[0]["message"]["usage"]["input_tokens"] += 50_000
        return events

    return Edited(able(body), edit)


def failed(world, api, habits=None, script=able, budget="1", **changes):
    world.model.habits, world.model.script = habits or world.model.habits, script
    examination = live.Examination(world, Decimal(budget))
    findings = examination.findings(model_config(world.model, api) | changes)
    return {each.name for each in findings if not each.holds}


@pytest.mark.parametrize(
    ("api", "habits"), [("messages", None), ("responses", None), ("chat", DeepSeek())]
)
def test_a_provider_that_does_all_that_we_assume_passes(world, api, habits):
    # This price gives costs with more decimal places than a budget may have.
    named = {"id": "deepseek-chat", "price": {"input": "0.0275", "output": 1}} if habits else {}
    assert failed(world, api, habits, budget="0.25", **named) == set()


def test_each_broken_assumption_is_named(world):
    ignored = {"max_tokens_field": "max_completion_tokens"}
    assert failed(world, "chat", Ollama(), **ignored) == {"caching", "limit", "bound"}


def test_a_server_without_usage_or_reasoning_fails_on_those(world):
    assert failed(world, "chat", NoUsage()) == {"thinking", "caching", "usage", "bound"}


def test_a_prompt_that_counts_for_more_than_its_bound_fails(world):
    assert "bound" in failed(world, "messages", script=overcounted)


def test_a_provider_that_refuses_passes_nothing(world):
    everything = {"tools", "thinking", "caching", "compaction", "limit", "usage", "bound"}
    assert failed(world, "chat", script=lambda body: Refuses(401)) == everything


def test_a_budget_that_is_too_small_is_kept(world):
    assert {"tools", "budget"} & failed(world, "messages", budget="0.001") == {"tools"}
