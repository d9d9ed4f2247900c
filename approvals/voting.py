"""Deciding a request: each vote is bound to the digest that its author saw, and is signed."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import simplejson

from approvals import quorum, signing
from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid
from approvals.models import VERDICTS, Request, RequestState, Vote
from approvals.quorum import BY_ITS_RULES_ALONE, Electorate

EDIT, REVOKE = "edit", "revoke"
PAST_TENSE = {
    "approve": "approved",
    "decline": "declined",
    EDIT: "edited",
    REVOKE: "took back the approval",
    "answer": "answered",
    "happened": "said that it happened",
    "not_happened": "said that it did not happen",
    "continue": "continued the run",
    "stop": "stopped the run",
    "acknowledge": "acknowledged",
}


@dataclass(frozen=True)
class Decision:
    """What a person submits for a request: a verdict, and the digest of what they saw."""

    verdict: str
    digest: str
    reason: str = ""
    answer: str = ""
    add: dict[str, Any] | None = None
    arguments: dict[str, Any] | None = None
    # A mark of what the voter had read beside the call, such as colleagues' messages. The caller
    # compares it with the present mark, unless it is empty.
    seen: str = ""
    # The memory in which the reason, or the answer, is to be kept as a note.
    remember: str = ""
    # Where the vote was cast, if not in the console or through the API.
    via: str = ""


def request_vote(
    request: Request,
    actor: Actor,
    decision: Decision,
    now: datetime,
    electorate: Electorate = BY_ITS_RULES_ALONE,
) -> Vote:
    """Sign and store one vote. The caller holds the lock on the request's subject, and commits."""
    check(request, actor, decision, now)
    # Saying that an effect happened sends nothing, so anyone who may decide can say it.
    is_open_to_all = decision.verdict == "happened"
    rules = [] if is_open_to_all else quorum.counts_for(request, actor, now, electorate)
    vote = _signed_vote(request, actor, decision, now, rules)
    if decision.verdict in quorum.NEED_A_QUORUM:
        earlier = quorum.count(request, request.standing_votes(), now, electorate).votes
        vote.decisive = quorum.is_met(request, [*earlier, vote])
        # A person's second vote can settle the request, if a colleague's lapsed vote counts again.
        if not vote.decisive and any((v.by, v.verdict) == (vote.by, vote.verdict) for v in earlier):
            raise Conflict("already_voted", "You have voted already. It needs someone else too.")
    vote.save()
    if vote.decisive:
        request.state, request.closed_at = RequestState.DECIDED, now
        request.save(update_fields=["state", "closed_at"])
    return vote


def request_revoke(
    request: Request, actor: Actor, reason: str, now: datetime, electorate: Electorate
) -> Vote:
    """Sign and store a vote that takes the request's approval back.

    The caller must have checked that the call is unsent.
    """
    rules = quorum.counts_for(request, actor, now, electorate)
    vote = _signed_vote(request, actor, Decision(REVOKE, request.digest, reason), now, rules)
    vote.decisive = False
    vote.save()
    return vote


def request_edit(
    request: Request,
    actor: Actor,
    decision: Decision,
    now: datetime,
    electorate: Electorate = BY_ITS_RULES_ALONE,
) -> Vote:
    """Sign and store an edit of the call's arguments.

    The caller judges the new arguments, and revises the request.
    """
    check(request, actor, decision, now)
    quorum.check_may_edit(request, actor, now, electorate)
    edit = Decision(EDIT, decision.digest, decision.reason, arguments=decision.arguments)
    vote = _signed_vote(request, actor, edit, now, [])
    vote.decisive = False
    vote.save()
    return vote


def _signed_vote(
    request: Request, actor: Actor, decision: Decision, now: datetime, rules: list[str]
) -> Vote:
    """Return an unsaved, signed vote. It is marked decisive until the caller says otherwise."""
    # The standard library cannot write a `Decimal` as a number.
    statement = simplejson.dumps(
        {
            "type": "loopwarden.decision.1",
            "request": str(request.id),
            "kind": request.kind,
            "subject": request.subject and str(request.subject),
            "digest": request.digest,
            "round": request.round,
            "by": actor.name,
            "role": actor.role,
            "verdict": decision.verdict,
            "reason": decision.reason,
            "answer": decision.answer,
            "add": decision.add,
            "arguments": decision.arguments if decision.verdict == EDIT else None,
            "rules": request.facts.get("rules", {}),
            "counts_for": rules,
            "at": now.isoformat(),
            **({"via": decision.via} if decision.via else {}),
        },
        ensure_ascii=False,
        separators=(",", ":"),
    )
    signature = signing.sign(statement)
    return Vote(
        request=request,
        round=request.round,
        by=actor.name,
        verdict=decision.verdict,
        reason=decision.reason,
        answer=decision.answer,
        counts_for=rules,
        at=now,
        decisive=True,
        statement=statement,
        key_id=signature.key,
        signature=signature.value,
    )


def check_is_pending(request: Request, now: datetime) -> None:
    """Raise `Conflict` if the request is decided, expired or withdrawn."""
    match request.state_at(now):
        case RequestState.DECIDED:
            vote = request.votes.latest("id")
            message = f"This is already decided: {vote.by} {PAST_TENSE[vote.verdict]}."
            raise Conflict("already_decided", message)
        case RequestState.EXPIRED:
            raise Conflict("expired", "This request expired before anyone decided it.")
        case RequestState.WITHDRAWN:
            raise Conflict("withdrawn", f"This request was withdrawn. {request.closed_because}")


def check(request: Request, actor: Actor, decision: Decision, now: datetime) -> None:
    """Refuse a decision that does not fit this request as it now stands."""
    actor.require(Permission.DECIDE)
    check_is_pending(request, now)
    allowed = VERDICTS[request.kind]
    if decision.verdict not in allowed:
        message = f"For a request of kind {request.kind}, the verdict is {' or '.join(allowed)}."
        raise Invalid("invalid_verdict", message)
    if decision.digest != request.digest:
        message = "That is not this request's digest: it may have been edited. Read it again."
        raise Conflict("stale_digest", message)
    if decision.verdict == "answer" and not decision.answer:
        raise Invalid("missing_answer", "Write an answer: the agent is waiting for it.")
    if decision.answer and decision.verdict not in ("answer", "continue"):
        message = "`answer` goes with the verdicts answer and continue. Use `reason` here."
        raise Invalid("unexpected_answer", message)
    if decision.add is not None and (request.kind, decision.verdict) != ("budget", "approve"):
        raise Invalid("unexpected_add", "`add` goes only with approving a budget request.")
    if decision.arguments is not None and (request.kind, decision.verdict) != (
        "approval",
        "approve",
    ):
        raise Invalid("unexpected_arguments", "`arguments` goes only with approving a call.")
