"""Deciding a request: bound to the digest that its author saw, first one wins, signed."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from approvals import signing
from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid
from approvals.models import VERDICTS, Request, RequestState, Vote

PAST_TENSE = {
    "approve": "approved",
    "decline": "declined",
    "answer": "answered",
    "happened": "said that it happened",
    "not_happened": "said that it did not happen",
    "continue": "continued the run",
    "stop": "stopped the run",
    "acknowledge": "acknowledged",
}


@dataclass(frozen=True)
class Decision:
    verdict: str
    digest: str
    reason: str = ""
    answer: str = ""
    add: dict[str, Any] | None = None


def request_vote(request: Request, actor: Actor, decision: Decision, now: datetime) -> Vote:
    """The caller holds the lock on the request's subject, and commits."""
    actor.require(Permission.DECIDE)
    _check_open(request, now)
    _check_decision(request, decision)
    statement = json.dumps(
        {
            "type": "loopwarden.decision.1",
            "request": str(request.id),
            "kind": request.kind,
            "subject": request.subject and str(request.subject),
            "digest": request.digest,
            "by": actor.name,
            "role": actor.role,
            "verdict": decision.verdict,
            "reason": decision.reason,
            "answer": decision.answer,
            "add": decision.add,
            "rules": request.facts.get("rules", {}),
            "at": now.isoformat(),
        },
        ensure_ascii=False,
        separators=(",", ":"),
    )
    signature = signing.sign(statement)
    request.state, request.closed_at = RequestState.DECIDED, now
    request.save(update_fields=["state", "closed_at"])
    return request.votes.create(
        by=actor.name,
        verdict=decision.verdict,
        reason=decision.reason,
        answer=decision.answer,
        at=now,
        decisive=True,
        statement=statement,
        key_id=signature.key,
        signature=signature.value,
    )


def _check_open(request: Request, now: datetime) -> None:
    match request.state_at(now):
        case RequestState.DECIDED:
            vote = request.votes.get(decisive=True)
            message = f"This is already decided: {vote.by} {PAST_TENSE[vote.verdict]}."
            raise Conflict("already_decided", message)
        case RequestState.EXPIRED:
            raise Conflict("expired", "This request expired before anyone decided it.")
        case RequestState.WITHDRAWN:
            raise Conflict("withdrawn", f"This request was withdrawn. {request.closed_because}")


def _check_decision(request: Request, decision: Decision) -> None:
    allowed = VERDICTS[request.kind]
    if decision.verdict not in allowed:
        message = f"For a request of kind {request.kind}, the verdict is {' or '.join(allowed)}."
        raise Invalid("invalid_verdict", message)
    if decision.digest != request.digest:
        message = "That is not this request's digest. Read the request again, then decide."
        raise Conflict("stale_digest", message)
    if decision.verdict == "answer" and not decision.answer:
        raise Invalid("missing_answer", "Write an answer: the agent is waiting for it.")
    if decision.answer and decision.verdict not in ("answer", "continue"):
        message = "`answer` goes with the verdicts answer and continue. Use `reason` here."
        raise Invalid("unexpected_answer", message)
    if decision.add is not None and (request.kind, decision.verdict) != ("budget", "approve"):
        raise Invalid("unexpected_add", "`add` goes only with approving a budget request.")
