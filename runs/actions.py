"""What people and programs may do to a run. Each checks authority, locks, writes and enqueues."""

import uuid

from django.db import transaction
from django.db.models import QuerySet

from approvals import voting
from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, NotFound
from approvals.models import Request, RequestQuerySet
from runs import clock, hints, journal
from runs.config import catalog
from runs.config.fields import Limits
from runs.core import entries as e
from runs.core import interruptions
from runs.core.states import Status
from runs.models import Run
from runs.starting import check_authority


def runs_for(actor: Actor) -> QuerySet[Run]:
    runs = Run.objects.defer("checkpoint")
    return runs if actor.may(Permission.SEE_ALL) else runs.filter(started_by=actor.name)


def requests_for(actor: Actor) -> RequestQuerySet:
    if actor.may(Permission.SEE_ALL):
        return Request.objects.all()
    return Request.objects.filter(subject__in=runs_for(actor).values("id"))


def run_get(actor: Actor, run_id: uuid.UUID | str) -> Run:
    if run := runs_for(actor).defer(None).filter(id=parsed_id(run_id)).first():
        return run
    raise NotFound("not_found", "There is no such run, or it is not yours to see.")


def request_get(actor: Actor, request_id: uuid.UUID | str) -> Request:
    if request := requests_for(actor).filter(id=parsed_id(request_id)).first():
        return request
    raise NotFound("not_found", "There is no such request, or it is not yours to see.")


def run_cancel(actor: Actor, run_id: uuid.UUID | str, reason: str = "") -> Run:
    actor.require(Permission.CANCEL)
    with journal.locked(run_get(actor, run_id).id) as tip:
        if tip.state.status is Status.SUCCEEDED:
            raise Conflict(
                "wrong_state", "This run has already succeeded, so it cannot be cancelled."
            )
        if not tip.state.cancel:
            interruptions.cancel(tip, actor.name, reason)
    return run_get(actor, run_id)


def run_reauthorize(actor: Actor, run_id: uuid.UUID | str, add: Limits, reason: str = "") -> Run:
    actor.require(Permission.REAUTHORIZE)
    with journal.locked(run_get(actor, run_id).id) as tip:
        if tip.state.reason == "pool":
            raise Conflict(
                "wrong_state", f"{tip.state.detail} An admin can raise the pool's limit."
            )
        if not (pending := tip.state.request_of_kind("budget")):
            message = f"Only an exhausted run is re-authorized, and this one is {tip.state.status}."
            raise Conflict("wrong_state", message)
        request = Request.objects.get(id=pending.id)
        decision = voting.Decision("approve", request.digest, reason, add=add.named())
        _decide(tip, actor, request, decision)
    return run_get(actor, run_id)


def request_decide(actor: Actor, request_id: uuid.UUID | str, decision: voting.Decision) -> Request:
    actor.require(Permission.DECIDE)
    request = request_get(actor, request_id)
    if request.subject is None:
        with transaction.atomic():
            request = Request.objects.select_for_update().get(id=request.id)
            voting.request_vote(request, actor, decision, clock.to_datetime(clock.now()))
            transaction.on_commit(hints.shared_changed)
        return request
    with journal.locked(request.subject) as tip:
        request.refresh_from_db()
        _decide(tip, actor, request, decision)
    return request


def _decide(tip: journal.Tip, actor: Actor, request: Request, decision: voting.Decision) -> None:
    vote = voting.request_vote(request, actor, decision, clock.to_datetime(tip.now()))
    if (request.kind, vote.verdict) == ("budget", "approve"):
        _raise_budget(tip, actor, decision)
    resend_at = None
    if vote.verdict == "not_happened":
        call = tip.state.call(request.part)
        resend_at = catalog.tool_version(call.tool_version).settled_at(call.deadline)
    decided = e.RequestDecided(
        request=str(request.id),
        verdict=vote.verdict,
        by=vote.by,
        signed=e.Signed(vote.statement, vote.key_id, vote.signature),
        call=request.part or None,
        reason=vote.reason,
        resend_at=resend_at,
    )
    interruptions.apply_verdict(tip, decided, vote.answer)


def _raise_budget(tip: journal.Tip, actor: Actor, decision: voting.Decision) -> None:
    actor.require(Permission.REAUTHORIZE)
    add, budget = Limits.model_validate(decision.add or {}).over(e.NOTHING), tip.state.budget
    if add == e.NOTHING:
        example = f'{{"{tip.state.reason}": 10}}'
        raise Invalid("nothing_added", f"Say how much to add to the budget, as in {example}.")
    check_authority(actor, catalog.current().document.agents[tip.state.agent], budget, budget + add)
    tip.add(e.BudgetRaised(by=actor.name, add=add, reason=decision.reason))


def parsed_id(identifier: uuid.UUID | str) -> uuid.UUID:
    try:
        return uuid.UUID(str(identifier))
    except ValueError:
        return uuid.UUID(int=0)
