"""Deciding a request, under its run's lock: votes, edits, and raised budgets."""

import uuid
from dataclasses import replace
from typing import Any

from django.db import transaction

from approvals import voting
from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Forbidden, Invalid
from approvals.models import Request, Vote
from runs import audit, clock, hints, journal, tree
from runs.actions import request_get, run_get
from runs.config import catalog
from runs.config.fields import Limits
from runs.context import RunContext
from runs.core import entries as e
from runs.core import interruptions, jsontext, lending
from runs.core.builtins import ASK_NODE
from runs.gateway import admission, people
from runs.models import Run
from runs.starting import check_authority


def request_decide(actor: Actor, request_id: uuid.UUID | str, decision: voting.Decision) -> Request:
    """One vote. The request stays pending while its rules ask for more."""
    actor.require(Permission.DECIDE)
    request = request_get(actor, request_id)
    if request.subject is None:
        with transaction.atomic():
            request = Request.objects.select_for_update().get(id=request.id)
            audit.of_vote(request, voting.request_vote(request, actor, decision, clock.moment()))
            transaction.on_commit(hints.shared_changed)
        return request
    with tree.locked(request.subject, with_ancestors=request.kind == "budget") as runs:
        request.refresh_from_db()
        if (request.tool, request.state, decision.verdict) == (ASK_NODE, "pending", "approve"):
            call = runs.tip.state.call(request.part)
            filled = people.filled_in(RunContext(runs.tip), call, decision.arguments)
            decision = replace(decision, arguments=filled)
        if _changes_arguments(request, decision):
            _edit_and_approve(runs, actor, request, decision)
        else:
            _vote(runs, actor, request, decision)
    request.refresh_from_db()
    return request


def run_reauthorize(actor: Actor, run_id: uuid.UUID | str, add: Limits, reason: str = "") -> Run:
    actor.require(Permission.REAUTHORIZE)
    with tree.locked(run_get(actor, run_id).id, with_ancestors=True) as runs:
        tip = runs.tip
        if tip.state.reason == "pool":
            raise Conflict(
                "wrong_state", f"{tip.state.detail} An admin can raise the pool's limit."
            )
        if not (pending := tip.state.request_of_kind("budget")):
            message = f"Only an exhausted run is re-authorized, and this one is {tip.state.status}."
            raise Conflict("wrong_state", message)
        request = Request.objects.get(id=pending.id)
        _vote(
            runs,
            actor,
            request,
            voting.Decision("approve", request.digest, reason, add=add.named()),
        )
    return run_get(actor, run_id)


def _changes_arguments(request: Request, decision: voting.Decision) -> bool:
    if decision.arguments is None:
        return False
    new, old = jsontext.dumps(decision.arguments), request.arguments_json
    return jsontext.fingerprint("", new) != jsontext.fingerprint("", old)


def _edit_and_approve(
    runs: tree.Tree, actor: Actor, request: Request, decision: voting.Decision
) -> None:
    tip = runs.tip
    edit = voting.request_edit(request, actor, decision, clock.to_datetime(tip.now()))
    if not tip.state.call(request.part).is_editable:
        message = "A look-up, or a call that has been sent before, cannot be edited. Decline it."
        raise Invalid("not_editable", message)
    tip.add(e.RequestVoted(**_as_entry(request, edit)))
    audit.of_vote(request, edit)
    arguments = jsontext.dumps(decision.arguments)
    tip.add(e.CallEdited(call=request.part, arguments=arguments, by=actor.name))
    try:
        admission.revise(RunContext(tip), tip.state.call(request.part), str(request.id))
    except admission.Refused as refusal:
        raise Invalid("invalid_arguments", f"The edit was not made. {refusal.for_people}") from None
    # The vote below is on the request as revised.
    interruptions.carry_on(tip, "edited")
    journal.append(tip)
    request.refresh_from_db()
    if request.state != "pending":
        return
    try:
        _vote(runs, actor, request, replace(decision, digest=request.digest, arguments=None))
    except Forbidden:
        return  # The edit brought in a rule that needs other people. It waits for them.


def _vote(runs: tree.Tree, actor: Actor, request: Request, decision: voting.Decision) -> None:
    tip = runs.tip
    vote = voting.request_vote(request, actor, decision, clock.to_datetime(tip.now()))
    audit.of_vote(request, vote)
    if not vote.decisive:
        tip.add(e.RequestVoted(**_as_entry(request, vote)))
        return interruptions.carry_on(tip, "voted")
    if (request.kind, vote.verdict) == ("budget", "approve"):
        _raise_budget(runs, actor, decision)
    resend_at = None
    if vote.verdict == "not_happened":
        call = tip.state.call(request.part)
        resend_at = catalog.tool_version(call.tool_version).settled_at(call.deadline)
    decided = e.RequestDecided(**_as_entry(request, vote), resend_at=resend_at)
    return interruptions.apply_verdict(tip, decided, vote.answer)


def _as_entry(request: Request, vote: Vote) -> dict[str, Any]:
    return {
        "request": str(request.id),
        "verdict": vote.verdict,
        "by": vote.by,
        "signed": e.Signed(vote.statement, vote.key_id, vote.signature),
        "call": request.part or None,
        "reason": vote.reason,
    }


def _raise_budget(runs: tree.Tree, actor: Actor, decision: voting.Decision) -> None:
    """A child's comes out of its parent's, which is itself raised only by what it then lacks."""
    actor.require(Permission.REAUTHORIZE)
    tip, add = runs.tip, Limits.model_validate(decision.add or {}).over(e.NOTHING)
    if add == e.NOTHING:
        example = f'{{"{tip.state.reason}": 10}}'
        raise Invalid("nothing_added", f"Say how much to add to the budget, as in {example}.")
    above = list(runs.above)
    while add != e.NOTHING:
        budget, name = tip.state.budget, tip.state.agent
        check_authority(actor, name, budget, budget + add)
        tip.add(e.BudgetRaised(by=actor.name, add=add, reason=decision.reason))
        if not above:
            break
        tree.account(above[-1], tip)
        tip = above.pop()
        add = lending.overdrawn(tip.state, add)
