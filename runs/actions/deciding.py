"""Deciding a request, under its run's lock: votes, edits, revocations and raised budgets."""

import uuid
from dataclasses import replace
from typing import Any

from django.db import transaction

from approvals import quorum, voting
from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Forbidden, Invalid
from approvals.models import Request, Vote
from approvals.request_kinds import RequestKind
from runs import journal
from runs.access import request_get, run_get
from runs.actions import note_keeping
from runs.config import catalog
from runs.config.fields import Limits
from runs.core.conversation.builtin_tools import ASK_NODE
from runs.core.decide import interruptions
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.request_keys import MAIL, NOTE
from runs.core.format.workspaces import PUSH
from runs.core.state import child_budgets
from runs.core.values import jsontext
from runs.core.values.sentences import for_people
from runs.doors import admission, flow_questions
from runs.execution import ancestry, parent_child, voters
from runs.execution.context import RunContext
from runs.launch.starting import check_authority
from runs.models import Run
from runs.reports import run_audit
from runs.system import clock, live_hints
from runs.visibility import Audience

_NOT_APPROVED = "It has not been approved, so there is nothing to take back. Decline it instead."


def request_decide(actor: Actor, request_id: uuid.UUID | str, decision: voting.Decision) -> Request:
    """Cast the actor's vote on a request, and return the request as it then stands.

    The request stays pending until its quorum is met. A decision that has different `arguments`
    first edits the call, which is then judged again.
    """
    actor.require(Permission.DECIDE)
    request = request_get(actor, request_id)
    if request.subject is None:
        if decision.remember:
            raise Invalid("unknown_memory", "This request belongs to no run, so it has no memory.")
        with transaction.atomic():
            request = Request.objects.select_for_update().get(id=request.id)
            run_audit.of_vote(
                request, voting.request_vote(request, actor, decision, clock.moment())
            )
            transaction.on_commit(live_hints.shared_changed)
        return request
    with parent_child.locked(request.subject, with_ancestors=request.kind == "budget") as runs:
        request.refresh_from_db()
        _check_was_read(request, actor, decision)
        if (request.tool, request.state, decision.verdict) == (ASK_NODE, "pending", "approve"):
            call = runs.writer.state.call(request.part)
            filled = flow_questions.filled_in(RunContext(runs.writer), call, decision.arguments)
            decision = replace(decision, arguments=filled)
        if _changes_arguments(request, decision):
            _edit_and_approve(runs, actor, request, decision)
        else:
            _vote(runs, actor, request, decision)
        if decision.remember:
            said = decision.reason or decision.answer
            note_keeping.keep_reason(actor, RunContext(runs.writer), decision.remember, said)
    request.refresh_from_db()
    return request


def request_revoke(actor: Actor, request_id: uuid.UUID | str, reason: str = "") -> Request:
    """Take back the approval of a call that has not been sent, and return the request.

    The call then counts as declined. Raises `Conflict` if it is too late: a revocation and a
    worker's intent append to the same journal, so exactly one of them comes first.
    """
    actor.require(Permission.DECIDE)
    request = request_get(actor, request_id)
    if not request.subject or request.kind not in ("approval", "unknown_outcome"):
        raise Conflict("not_approved", "Only the approval of a call can be taken back.")
    with parent_child.locked(request.subject) as runs:
        request.refresh_from_db()
        writer, now = runs.writer, clock.to_datetime(runs.writer.now())
        verdicts = [vote.verdict for vote in request.standing_votes()]
        if request.state_at(now) == "pending" and request.kind == "approval" and verdicts:
            _vote(runs, actor, request, voting.Decision("decline", request.digest, reason))
        elif request.state != "decided" or verdicts[-1] not in quorum.NEED_A_QUORUM:
            voting.check_is_pending(request, now)
            raise Conflict("not_approved", _NOT_APPROVED)
        else:
            request = _approval_in_force(writer, request)
            vote = voting.request_revoke(request, actor, reason, now, voters.of(request, actor))
            run_audit.of_vote(request, vote)
            interruptions.revoke(writer, e.RequestDecided(**_entry_fields(request, vote)))
    request.refresh_from_db()
    return request


def run_reauthorize(actor: Actor, run_id: uuid.UUID | str, add: Limits, reason: str = "") -> Run:
    """Add to an exhausted run's budget by approving its budget request, and return the run.

    Raises `Conflict` if the run is not exhausted or is held by a pool, and `Forbidden` if the new
    total is over the agent's ceiling and the actor may not pass that.
    """
    actor.require(Permission.REAUTHORIZE)
    with parent_child.locked(run_get(actor, run_id).id, with_ancestors=True) as runs:
        writer = runs.writer
        if writer.state.reason == Reason.POOL:
            raise Conflict(
                "wrong_state", f"{writer.state.detail} An admin can raise the pool's limit."
            )
        if not (pending := writer.state.request_of_kind(RequestKind.BUDGET)):
            message = (
                f"Only an exhausted run is re-authorized, and this one is {writer.state.status}."
            )
            raise Conflict("wrong_state", message)
        request = Request.objects.get(id=pending.id)
        _vote(
            runs,
            actor,
            request,
            voting.Decision("approve", request.digest, reason, add=add.named()),
        )
    return run_get(actor, run_id)


def _check_was_read(request: Request, actor: Actor, decision: voting.Decision) -> None:
    """Refuse a vote in favour if the request or its run's messages changed since they were shown.

    The digest does not cover a colleague's message, so it could otherwise go unread.
    """
    if decision.seen and decision.verdict in quorum.NEED_A_QUORUM:
        assert request.subject
        voting.check(request, actor, decision, clock.moment())
        messages = ancestry.messages([request.subject])[request.subject]
        if decision.seen != ancestry.seen(request, messages, actor):
            raise Conflict("unread", "It has changed, or someone has written to its run, since.")


def _approval_in_force(writer: journal.JournalWriter, request: Request) -> Request:
    """Return the request whose approval now lets the call be sent, or raise `Conflict`.

    If the call was asked about again, that is the later request, whose rules say who may revoke.
    """
    call = writer.state.find_call(request.part)
    if call and call.approval.consent and call.can_be_revoked_on(str(request.id)):
        if writer.state.request_for(call.id):
            raise Conflict("asked_again", "It is being asked about again. Decline that request.")
        return Request.objects.get(id=call.approval.consent.request)
    if call and call.attempts.presumed:
        raise Conflict("already_sent", "It may have been sent since the backup was taken.")
    if call and not (call.approval.consent or call.attempts.latest):
        raise Conflict("not_approved", _NOT_APPROVED)
    kinds, mention = [e.CallSent, e.CallResolved, e.ChildStarted], f'"call":"{request.part}"'
    match [record.entry for record in journal.read(writer.run_id, kinds=kinds, mentioning=mention)]:
        case [e.CallResolved(went_well=False, text=text)]:
            raise Conflict("already_ended", f"There is nothing to take back. {for_people(text)}")
    raise Conflict("already_sent", "It is too late: the call has already left.")


def _changes_arguments(request: Request, decision: voting.Decision) -> bool:
    if decision.arguments is None:
        return False
    new, old = jsontext.dumps(decision.arguments), request.arguments_json
    return jsontext.fingerprint("", new) != jsontext.fingerprint("", old)


def _edit_and_approve(
    runs: parent_child.LockedTree, actor: Actor, request: Request, decision: voting.Decision
) -> None:
    writer = runs.writer
    now, electorate = clock.to_datetime(writer.now()), voters.of(request, actor)
    edit = voting.request_edit(request, actor, decision, now, electorate)
    if not writer.state.call(request.part).is_editable:
        message = "A look-up, an undo, or a call that was sent before cannot be edited. Decline it."
        raise Invalid("not_editable", message)
    writer.add(e.RequestVoted(**_entry_fields(request, edit)))
    run_audit.of_vote(request, edit)
    shown = _beside_the_arguments(request)
    arguments = jsontext.dumps(decision.arguments)
    writer.add(e.CallEdited(call=request.part, arguments=arguments, by=actor.name))
    try:
        admission.revise(RunContext(writer), writer.state.call(request.part), str(request.id))
    except admission.Refused as refusal:
        raise Invalid("invalid_arguments", f"The edit was not made. {refusal.for_people}") from None
    # The vote below is on the request as revised.
    interruptions.carry_on(writer, Reason.EDITED)
    journal.append(writer)
    request.refresh_from_db()
    # An edit renders the call anew, which can bring in a diff or a recipient that nobody has read.
    if request.state != "pending" or _beside_the_arguments(request) != shown:
        return
    try:
        _vote(runs, actor, request, replace(decision, digest=request.digest, arguments=None))
    except Forbidden:
        return  # The edit brought in a rule that needs other people. It waits for them.


def _beside_the_arguments(request: Request) -> list[Any]:
    """Return what a card shows of its call that the arguments do not say."""
    push, mail = request.facts.get(PUSH, {}), request.facts.get(MAIL, {})
    answered = [mail["to"], mail["cc"]] if request.tool.endswith("__reply") and mail else None
    return [push.get("before"), push.get("tree"), answered, request.facts.get(NOTE)]


def _vote(
    runs: parent_child.LockedTree, actor: Actor, request: Request, decision: voting.Decision
) -> None:
    """Record a vote in the journal, and apply its verdict if it settles the request."""
    writer = runs.writer
    now, electorate = clock.to_datetime(writer.now()), voters.of(request, actor)
    vote = voting.request_vote(request, actor, decision, now, electorate)
    run_audit.of_vote(request, vote)
    if not vote.decisive:
        writer.add(e.RequestVoted(**_entry_fields(request, vote)))
        return interruptions.carry_on(writer, Reason.VOTED)
    if (request.kind, vote.verdict) == ("budget", "approve"):
        _raise_budget(runs, actor, decision)
    resend_at = None
    if vote.verdict == "not_happened":
        call = writer.state.call(request.part)
        resend_at = catalog.tool_version(call.admitted.tool_version).settled_at(
            call.attempts.deadline
        )
    count = quorum.count(request, request.standing_votes(), now, electorate)
    lapsed = tuple(count.lapsed.keys() - {each.by for each in count.votes if each.counts_for})
    decided = e.RequestDecided(**_entry_fields(request, vote), resend_at=resend_at, lapsed=lapsed)
    return interruptions.apply_verdict(writer, decided, vote.answer)


def _entry_fields(request: Request, vote: Vote) -> dict[str, Any]:
    return {
        "request": str(request.id),
        "verdict": vote.verdict,
        "by": vote.by,
        "signed": e.Signed(vote.statement, vote.key_id, vote.signature),
        "call": request.part or None,
        "reason": vote.reason,
    }


def _raise_budget(runs: parent_child.LockedTree, actor: Actor, decision: voting.Decision) -> None:
    """Raise a run's budget, and that of each run above it by as much as that run then lacks.

    A child's budget is lent from its parent's.
    """
    actor.require(Permission.REAUTHORIZE)
    writer, add = runs.writer, Limits.model_validate(decision.add or {}).over(e.NOTHING)
    if add == e.NOTHING:
        example = f'{{"{writer.state.reason}": 10}}'
        raise Invalid("nothing_added", f"Say how much to add to the budget, as in {example}.")
    above = list(runs.above)
    while add != e.NOTHING:
        budget, name = writer.state.account.budget, writer.state.agent
        check_authority(actor, name, budget, budget + add)
        reason = decision.reason if Audience(name).may_see(runs.writer.state.agent) else ""
        writer.add(e.BudgetRaised(by=actor.name, add=add, reason=reason))
        if not above:
            break
        parent_child.account(above[-1], writer)
        writer = above.pop()
        add = child_budgets.overdrawn(writer.state, add)
