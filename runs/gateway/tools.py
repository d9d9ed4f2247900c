"""The tool door. Every call passes these in order, whoever makes it:

granted → valid → stored with its digest → a person, if needed → the tool's version again →
budget → the intent is committed → secrets are added and it is sent → the receipt.
"""

import json
import random
from collections.abc import Sequence
from typing import Any

from runs import clock
from runs.adapters import calling, http
from runs.claim import Claim
from runs.config import catalog
from runs.config.tool import ToolConfig
from runs.core import builtins, expressions, http_requests, jsontext, schemas, sending
from runs.core import entries as e
from runs.core.moves import shorten
from runs.core.state import Call
from runs.gateway import results

LOOKUP_ATTEMPTS = 3


class _Refused(Exception):
    """Its message is the call's result."""


def admit(claim: Claim, call: Call) -> None:
    """Refuse the call, ask a person about it, or make it ready to send."""
    tip = claim.tip
    expires_at = tip.now() + int(claim.agent.expires_seconds * 1000)
    try:
        if builtin := builtins.DEFINITIONS.get(call.tool):
            return builtins.perform(
                tip, call, _arguments(call, builtin["input_schema"]), expires_at
            )
        admitted = _admission(claim, call)
    except _Refused as refusal:
        return tip.resolve(call, "refused", str(refusal))
    tip.add(admitted)
    if admitted.effect != "read" and admitted.digest != call.approved_digest:
        why = "This tool changes something, so a person must approve each call."
        if call.approved_digest:
            why = "The tool was changed after this call was approved, so it needs approving again."
        if claim.state.left.effects < 1 and not call.possible_arrivals:
            why += " The run has no effects left, so it will also need more budget."
        call = claim.state.call(call.id)
        tip.ask("approval", call.summary, call=call, expires_at=expires_at, why=why)
    return None


def send(claim: Claim, calls: Sequence[Call]) -> None:
    for call in calls:
        if not is_current(claim, call):
            return admit(claim, call)
        if call.failures >= attempts_for(claim, call):
            return claim.tip.resolve(call, "failed", _gave_up(call))

    tools = [catalog.tool_version(call.tool_version) for call in calls]
    timeouts = [(call, tool.timeout_seconds) for call, tool in zip(calls, tools, strict=True)]
    intents = sending.intend(claim.tip, timeouts)
    if not intents:
        return None
    claim.commit()

    attempts = [_attempt(claim, call, intent) for call, intent in zip(calls, intents, strict=True)]
    # An effect is awaited whatever happens to the run: its receipt is worth having.
    exchanges = calling.run(attempts, None if calls[0].is_effect else claim.hold.aborted)
    for call, intent, exchange in zip(calls, intents, exchanges or [], strict=False):
        retry_at = claim.tip.now()
        if call.failures + 1 < attempts_for(claim, call):
            backoff = claim.agent.backoff
            retry_at += backoff.delay(call.failures + 1, random.random(), exchange.retry_after)
        claim.report(results.judge(claim, call, intent, exchange, retry_at))
    return None


def is_current(claim: Claim, call: Call) -> bool:
    if claim.catalog.digests.get(("tools", call.tool)) != call.tool_version:
        return False
    address = claim.catalog.address_version(claim.catalog.document.tools[call.tool])
    return address == (call.request or {}).get("address_version")


def attempts_for(claim: Claim, call: Call) -> int:
    attempts = claim.agent.retry.attempts
    return min(attempts, LOOKUP_ATTEMPTS) if call.serves else attempts


def _admission(claim: Claim, call: Call) -> e.CallAdmitted:
    tool = claim.catalog.enabled_tool(call.tool)
    # A look-up was named by the admin who configured it, so it needs no grant.
    if (
        not (call.serves or claim.agent.grants(call.tool))
        or call.tool not in claim.catalog.document.tools
    ):
        raise _Refused(f"You have no tool named {shorten(call.tool, 80)}. Use one that is listed.")
    if tool is None:
        raise _Refused(f"The tool {call.tool} is disabled, so this call was not sent.")
    if call.serves and tool.effect != "read":
        raise _Refused(f"The tool {call.tool} is no longer a read, so it looks nothing up.")
    arguments = _arguments(call, tool.input_schema)
    is_new = not call.digest
    if is_new and jsontext.fingerprint(call.tool, call.arguments) in claim.state.declined:
        raise _Refused("A person already declined this same call. Do not propose it again.")
    try:
        key = None if tool.effect == "read" else call.key
        request = http_requests.render(tool.http, arguments, key)
    except (http_requests.CannotRender, expressions.ExpressionError) as error:
        raise _Refused(f"The call was not sent, because {error}.") from None
    if address := claim.catalog.address_version(tool):
        request["address_version"] = address
    return e.CallAdmitted(
        call=call.id,
        tool_version=claim.catalog.digests["tools", call.tool],
        effect=tool.effect,
        summary=_summary(call, tool, arguments),
        request=request,
        digest=jsontext.digest(jsontext.dumps([call.tool, tool.effect, arguments, request])),
    )


def _arguments(call: Call, schema: dict[str, Any]) -> dict[str, Any]:
    try:
        arguments: dict[str, Any] = jsontext.loads(call.arguments)
    except jsontext.UnusableJson as error:
        raise _Refused(f"The call was not sent: its input {error}.") from None
    if problem := schemas.problem(schema, arguments, closed=True):
        raise _Refused(f"The call was not sent. Fix its arguments: {problem}")
    return arguments


def _summary(call: Call, tool: ToolConfig, arguments: dict[str, Any]) -> str:
    if tool.summary:
        try:
            return shorten(jsontext.clean_text(expressions.fill(tool.summary, args=arguments)), 300)
        except expressions.ExpressionError:
            pass  # An optional argument is missing; the plain form below is always true.
    listed = ", ".join(f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in arguments.items())
    return shorten(f"{call.tool}({listed})", 160)


async def _attempt(claim: Claim, call: Call, intent: e.CallSent) -> http.Exchange:
    assert call.request
    return await http.exchange(
        http_requests.with_secrets(call.request, claim.catalog.secret),
        seconds=(intent.deadline - clock.now()) / 1000,
        is_effect=call.is_effect,
        may_send=lambda: claim.hold.is_valid() and clock.now() < intent.deadline,
    )


def _gave_up(call: Call) -> str:
    consequence = " It did not happen." if call.is_effect else ""
    tries = "1 attempt" if call.failures == 1 else f"{call.failures} attempts"
    return f"{call.tool} failed after {tries}. {call.error}{consequence}"
