"""The model door: reserve the worst case, call, and settle to what was used."""

import os
import random
from collections import Counter
from typing import Any

from runs import hints
from runs.adapters import calling, claude
from runs.claim import Claim
from runs.config.model import ModelConfig
from runs.core import asking, jsontext
from runs.core import entries as e
from runs.core.http_requests import fill_secrets
from runs.core.states import Status
from runs.core.transcript import Transcript

# The SDK insists on a key. A server at a `base_url` is never sent the one meant for Claude.
NO_KEY = "no-key"


def ask(claim: Claim) -> None:
    name = claim.agent.model
    model = claim.catalog.document.models[name]
    api_key = _api_key(claim, model)
    if not (api_key and api_key.isascii() and api_key.isprintable()):
        problem = "is not one line of ASCII text" if api_key else "is missing"
        detail = f"The API key for the model {name} {problem}. {_how_to_fix(model)}"
        return claim.tip.stop(Status.FAILED, "bad_api_key" if api_key else "no_api_key", detail)

    terms = asking.Terms(
        model=model.id,
        model_version=claim.catalog.digests["models", name],
        price=model.prices,
        max_tokens=model.reply_tokens,
        timeout_seconds=model.timeout_seconds,
        backoff=claim.agent.backoff,
    )
    called = asking.reserve(claim.tip, claim.transcript(), terms)
    if called is None:
        return None
    claim.commit()

    call = claude.call(
        claude.Endpoint(model.base_url, api_key),
        request_body(model, claim.transcript(), called),
        seconds=(called.deadline - claim.tip.now()) / 1000,
        on_text=_broadcast(claim, called),
        redact=claim.catalog.redact,
    )
    for answer in calling.run([call], claim.hold.aborted) or []:
        if isinstance(answer, asking.NoReply) and answer.cause == "bad_api_key":
            answer = asking.NoReply(answer.cause, f"{answer.detail} {_how_to_fix(model)}")
        claim.report(*asking.judge(claim.tip, called, terms, answer, random.random()))
    return None


def request_body(model: ModelConfig, said: Transcript, called: e.ModelCalled) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": called.model,
        "max_tokens": called.max_tokens,
        "system": said.system,
        "tools": said.tools,
        "messages": said.messages,
    }
    if model.caches_prompts:
        body["cache_control"] = {"type": "ephemeral"}
    if model.thinks_adaptively:
        # Otherwise what the model says between calls arrives as empty thinking blocks.
        body["thinking"] = {"type": "adaptive", "display": "summarized"}
    if model.effort:
        body["output_config"] = {"effort": model.effort}
    return body


def _api_key(claim: Claim, model: ModelConfig) -> str:
    if model.api_key:
        return fill_secrets(model.api_key, claim.catalog.secret).strip()
    return NO_KEY if model.base_url else os.environ.get("ANTHROPIC_API_KEY", "").strip()


def _how_to_fix(model: ModelConfig) -> str:
    if model.api_key:
        name = fill_secrets(model.api_key, lambda name: name)
        return f"Store the right one with `loopwarden secret {name}`, then resume this run."
    if model.base_url:
        return "Give the model an `api_key`, then resume this run."
    return (
        "Set ANTHROPIC_API_KEY and restart, or give the model an `api_key`; then resume this run."
    )


def _broadcast(claim: Claim, called: e.ModelCalled) -> claude.OnText:
    written: Counter[int] = Counter()

    def on_text(block: int, kind: str, text: str) -> None:
        text = jsontext.clean_text(text)
        run = str(claim.tip.run_id)
        hints.wrote(hints.Delta(run, called.attempt, block, kind, written[block], text))
        written[block] += len(text)

    return on_text
