"""What an exchange with a service proves, and what the model is told of it."""

import json
from typing import Any

from runs.adapters.http import Exchange
from runs.claim import Claim
from runs.config import catalog
from runs.config.tool import ToolConfig
from runs.core import entries as e
from runs.core import gate
from runs.core.state import Call
from runs.core.text import shorten

# To a resend, these can come from a service that has not looked at the first attempt.
_SAY_NOTHING_OF_EARLIER = (401, 403, 409)
_ADVICE = {
    401: "Its credentials were refused, which only a person can fix.",
    403: "It is not permitted, which only a person can fix.",
    404: "Check the identifiers in the arguments.",
}


def judge(
    claim: Claim, call: Call, intent: e.CallSent, exchange: Exchange
) -> e.CallReceipt | e.CallFailed:
    status, body = exchange.status, exchange.text
    ids: dict[str, Any] = {"call": call.id, "attempt": intent.attempt}

    def failed(detail: str, *, may_have_acted: bool) -> e.CallFailed:
        kept, now = claim.tip.keep(body) if body.strip() else None, claim.tip.now()
        return e.CallFailed(
            **ids, detail=detail, may_have_acted=may_have_acted, retry_at=now, output=kept
        )

    # An effect's status is its receipt, even if the body then breaks off. A read needs its body.
    if status is None or (exchange.trouble and not call.is_effect):
        return failed(exchange.trouble, may_have_acted=exchange.sent)
    is_ok = status < 300 or (status == 303 and call.is_effect)
    said = "" if is_ok else _error_line(status, body)
    if status == 429:
        return failed(said, may_have_acted=False)
    # A 302 after a write may mean "done, look there" or "sign in first".
    if status >= 500 or status == 408 or (status == 302 and call.is_effect):
        return failed(said, may_have_acted=True)
    is_unclear = status == 409 or (call.doubts and status in _SAY_NOTHING_OF_EARLIER)
    if call.possible_arrivals and is_unclear:
        return failed(said, may_have_acted=status == 409)

    tool, flaw = catalog.tool_version(call.tool_version), None
    if not is_ok:
        advice = _ADVICE.get(status, "The same call will get the same answer.")
        if status < 400:
            location = exchange.headers.get("location", "")
            advice = f"It pointed to {shorten(location)}, which is not followed."
        text = f"{said} {advice}"
    elif flaw := exchange.flaw or _flaw(tool, call, exchange, body):
        text = f"The answer {flaw}. Do not rely on it."
        if call.is_effect:
            text = f"The service accepted this call, so do not repeat it. But its answer {flaw}."
    else:
        text = _shown(claim, call, exchange, body, tool)
    return e.CallReceipt(
        **ids,
        ok=is_ok,
        flawed=flaw is not None,
        is_partial=exchange.is_partial or exchange.too_large,
        status=status,
        text=text,
        took=exchange.took,
        # Rules and checks must read what the service said, never our words about it.
        output=None if text == body else claim.tip.keep(body),
    )


def _error_line(status: int, body: str) -> str:
    if not body.strip() or gate.is_binary(body):
        return f"The service answered {status}."
    return f"The service answered {status}: {gate.gist(body).rstrip('.')}."


def _flaw(tool: ToolConfig, call: Call, exchange: Exchange, body: str) -> str | None:
    if not body.strip():
        return None if call.is_effect or tool.empty_ok else "was empty, which is not normal here"
    if gate.is_binary(body):
        return None if call.is_effect else f"is {exchange.size:,} bytes that are not text"
    known = {"args": json.loads(call.arguments), "status": exchange.status}
    # It has been asked of each page already.
    error_when = None if tool.http.paginate else tool.error_when
    return gate.flaw(body, tool.output_schema, error_when, **known)


def _shown(claim: Claim, call: Call, exchange: Exchange, body: str, tool: ToolConfig) -> str:
    if not body.strip() or gate.is_binary(body):
        return (
            f"The service answered {exchange.status}, with no {'text' if body.strip() else 'body'}."
        )
    text = gate.page(body, call.id, claim.bounds().share(claim.state))
    if exchange.too_large:
        text += f"\n[The download was stopped at {tool.max_download_bytes:,} bytes. Ask for less.]"
    return f"{text}\n[The rest of the answer was lost.]" if exchange.trouble else text
