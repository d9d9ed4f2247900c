"""What a model's test or listing says, in the words of the form and not those of YAML."""

import re

from runs.config.model import ModelConfig
from runs.core.format.status import STOPPED
from runs.launch import connection_tests

_WORDS = {
    "the model's `id` and `base_url`": "its Model and its Address",
    "Check `base_url`": "Check its Address",
    "an `api_key`": "an API key",
    "`headers`": "Headers",
    "needs a `price`": "needs prices",
    "Check its id or": "Check its name or",
    "write `price: {input: 0, output: 0}`": "enter 0 for Input and Output",
    "Give the model `max_tokens_field: max_completion_tokens`": (
        "Under Requests, set “Field that limits a reply” to max_completion_tokens"
    ),
    "then resume this run": "then try again",
}


def in_the_forms_words(message: str) -> str:
    for of_yaml, of_the_form in _WORDS.items():
        message = message.replace(of_yaml, of_the_form)
    return message


def advice_on(model: ModelConfig, message: str) -> str:
    """Return why a model's server failed, pointing out an address that seems to lack `/v1`."""
    lacks_version = model.base_url and not re.search(r"/v\d", model.base_url)
    is_likely = "`base_url`" in message and model.api != "messages" and lacks_version
    return in_the_forms_words(message) + " The address usually ends in /v1." * bool(is_likely)


def last_test(name: str, model: ModelConfig) -> dict[str, object]:
    """Return what `settings/_tested.html` shows of a model's latest test."""
    if not (run := connection_tests.last_try("model", name)):
        return {}
    has_failed = run.state in STOPPED and not vars(run)["has_used_the_tool"]
    return {"last_try": run, "has_failed": has_failed, "why": advice_on(model, run.detail)}
