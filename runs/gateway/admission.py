"""The tool door's first half: granted → valid → rules → stored with its digest → a person.

It is passed when a call is proposed, and again just before the call leaves.
"""

import json
from dataclasses import dataclass
from typing import Any

from runs.claim import Claim
from runs.config.tool import ToolConfig
from runs.core import builtins, expressions, http_requests, jsontext, rules, schemas
from runs.core import entries as e
from runs.core.state import Call
from runs.core.text import shorten
from runs.limits import pools, uniques
from runs.models import UniqueEffect


@dataclass
class Refused(Exception):
    """`text` is the call's result."""

    text: str
    resolution: e.Resolution = "refused"
    repeats: e.Unique | None = None

    def result_of(self, call: Call) -> e.CallResolved:
        return e.CallResolved(
            call=call.id, resolution=self.resolution, text=self.text, repeats=self.repeats
        )


@dataclass(frozen=True)
class Admission:
    entry: e.CallAdmitted
    # Why a person must approve it, if one must.
    why: str | None

    def needs_approval(self, call: Call) -> bool:
        has_it = self.entry.digest == call.approved_digest
        return bool(self.why) and not (
            has_it and {*self.entry.asks.values()} <= {*call.approved_asks}
        )


def admit(claim: Claim, call: Call) -> None:
    """Refuse the call, ask a person about it, or make it ready."""
    try:
        admission = _judge(claim, call)
    except Refused as refusal:
        return claim.tip.add(refusal.result_of(call))
    claim.tip.add(admission.entry)
    if admission.needs_approval(call):
        call, why = claim.state.call(call.id), admission.why
        if call.approved_digest:
            why = f"Its tool or rules changed after it was approved, so it is asked again. {why}"
        if call.is_effect and claim.state.left.effects < 1 and not call.possible_arrivals:
            why = f"{why} The run has no effects left, so it will also need more budget."
        facts = {"why": why, "rules": admission.entry.asks}
        claim.tip.ask("approval", call.summary, call=call, expires_at=claim.expiry(), **facts)
    return None


def still_stands(claim: Claim, call: Call) -> bool:
    try:
        admission = _judge(claim, call)
    except Refused:
        return False
    is_same = (admission.entry.tool_version, admission.entry.digest) == (
        call.tool_version,
        call.digest,
    )
    return is_same and not admission.needs_approval(call)


def needs_unique(call: Call, tool: ToolConfig) -> bool:
    return bool(tool.unique) and not (call.unique or call.doubts)


def unique_of(claim: Claim, call: Call, tool: ToolConfig) -> tuple[e.Unique, UniqueEffect | None]:
    """What this call would take, and the effect before it. Raises `Refused` for a duplicate."""
    assert tool.unique
    try:
        value = expressions.evaluate_json(
            tool.unique, args=json.loads(call.arguments), input=claim.input
        )
    except expressions.ExpressionError as error:
        raise Refused(
            f"The call was not sent: it cannot be told from a repeat, as {error}."
        ) from None
    digest = jsontext.fingerprint("", value)
    earlier = uniques.last_effect(call.tool, digest)
    if earlier and earlier.outcome and not earlier.repeat_allowed_by:
        raise Refused(
            f"Not sent: {call.tool} was already sent for {shorten(value, 100)}, on "
            f"{earlier.sent_at:%Y-%m-%d} by run {earlier.run}, and only a person can allow a "
            f"repeat. {earlier.outcome}",
            "duplicate",
            e.Unique(call.tool, digest, earlier.nth),
        )
    return e.Unique(call.tool, digest, earlier.nth + 1 if earlier else 1), earlier


def shares_of(claim: Claim, call: Call) -> list[tuple[pools.Pool, e.Share]]:
    """Raises `Refused` for a call that no pool could ever take, or that is over a `per` limit."""
    shares = []
    # A resend of what may already have happened is not refused as if it had not.
    for pool in () if call.doubts else pools.covering(claim.catalog, claim.state.agent, call.tool):
        if any(share.pool == pool.name for share in call.shares):
            continue
        try:
            share = pools.share_of(pool, args=json.loads(call.arguments), input=claim.input)
            if pool.config.per:
                pools.check_per(pool, share, pools.left(share, claim.tip))
        except pools.CannotBook as error:
            raise Refused(f"The call was not sent, because {error}.", "denied") from None
        shares.append((pool, share))
    return shares


def _judge(claim: Claim, call: Call) -> Admission:
    tool = _tool(claim, call)
    schema = tool.input_schema if tool else builtins.DEFINITIONS[call.tool]["input_schema"]
    arguments = _arguments(call, schema)
    # A person's refusal beats any rule, but not that person's own approval of a twin.
    is_declined = jsontext.fingerprint(call.tool, call.arguments) in claim.state.declined
    if is_declined and not call.approved_digest:
        raise Refused("A person already declined this same call. Do not propose it again.")
    effect: e.CallKind = tool.effect if tool else "builtin"
    ruling = _ruling(
        claim, call, arguments, "ask" if effect in ("idempotent", "write") else "allow"
    )
    if ruling.then == "deny":
        raise Refused(
            f"Not sent: denied by the {ruling.why}. Do not try to get around it.", "denied"
        )

    asks, why = {}, None
    if ruling.then == "ask":
        asks, why = ruling.rules, "This tool changes something, and no rule allows this call."
        why = f"Stopped by the {ruling.why}." if asks else why
    if tool:
        shares_of(claim, call)
    earlier = unique_of(claim, call, tool)[1] if tool and needs_unique(call, tool) else None
    if earlier and earlier.repeat_allowed_by:
        asks = asks | {e.REPEAT: f"{earlier.run}/{earlier.call}"}
        why = (
            f"This repeats an effect of run {earlier.run}, sent on {earlier.sent_at:%Y-%m-%d}; "
            f"{earlier.repeat_allowed_by} allowed one repeat. {shorten(earlier.outcome, 400)}"
        )

    request = _request(claim, call, tool, arguments) if tool else {}
    admitted = e.CallAdmitted(
        call=call.id,
        tool_version=claim.catalog.digests["tools", call.tool] if tool else "",
        effect=effect,
        summary=_summary(call, tool, arguments),
        request=request,
        digest=jsontext.digest(jsontext.dumps([call.tool, effect, arguments, request])),
        asks=asks,
        allowed_by=ruling.rules if ruling.then == "allow" else {},
    )
    return Admission(admitted, why)


def _tool(claim: Claim, call: Call) -> ToolConfig | None:
    """None for a built-in tool."""
    tool = claim.catalog.document.tools.get(call.tool)
    exists = tool is not None or call.tool in builtins.DEFINITIONS
    # A look-up was named by the admin who configured it, so it needs no grant.
    if not (exists and (call.serves or claim.agent.grants(call.tool))):
        raise Refused(f"You have no tool named {shorten(call.tool, 80)}. Use one that is listed.")
    if tool and not tool.enabled:
        raise Refused(f"The tool {call.tool} is disabled, so this call was not sent.")
    if tool and call.serves and tool.effect != "read":
        raise Refused(f"The tool {call.tool} is no longer a read, so it looks nothing up.")
    return tool


def _arguments(call: Call, schema: dict[str, Any]) -> dict[str, Any]:
    try:
        arguments: dict[str, Any] = jsontext.loads(call.arguments)
    except jsontext.UnusableJson as error:
        raise Refused(f"The call was not sent: its input {error}.") from None
    if problem := schemas.problem(schema, arguments, closed=True):
        raise Refused(f"The call was not sent. Fix its arguments: {problem}")
    return arguments


def _ruling(claim: Claim, call: Call, arguments: Any, default: rules.Then) -> rules.Ruling:
    def variable(name: str, source: str) -> Any:
        if name == "calls":
            return claim.trajectory().calls_before(call.id, with_results="result" in source)
        return claim.input if name == "input" else {"args": arguments, "tool": call.tool}[name]

    return rules.rule_on(claim.catalog.rules_for(claim.state.agent, call.tool), variable, default)


def _request(claim: Claim, call: Call, tool: ToolConfig, arguments: Any) -> dict[str, Any]:
    address = claim.catalog.address_version(tool)
    is_unchanged = claim.catalog.digests["tools", call.tool] == call.tool_version
    if call.request and is_unchanged and call.request.get("address_version") == address:
        return call.request
    try:
        key = None if tool.effect == "read" else call.key
        request = http_requests.render(tool.http, arguments, key)
    except (http_requests.CannotRender, expressions.ExpressionError) as error:
        raise Refused(f"The call was not sent, because {error}.") from None
    return request | {"address_version": address} if address else request


def _summary(call: Call, tool: ToolConfig | None, arguments: dict[str, Any]) -> str:
    source = tool.summary if tool else builtins.SUMMARIES[call.tool]
    if source:
        try:
            return shorten(jsontext.clean_text(expressions.fill(source, args=arguments)), 300)
        except expressions.ExpressionError:
            pass  # An optional argument is missing; the plain form below is always true.
    listed = ", ".join(f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in arguments.items())
    return shorten(f"{call.tool}({listed})", 160)
