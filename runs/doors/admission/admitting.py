"""Admitting a call when it is proposed, after an edit, and again just before it leaves."""

from approvals.request_kinds import RequestKind
from runs.core.format import entries as e
from runs.core.state.call_state import Call
from runs.doors import previews, recorded_world
from runs.doors.admission import cards, rulings, undo_consent, workspace_turns
from runs.doors.admission.judging import judge
from runs.doors.admission.refusal import Refused
from runs.doors.admission.validation import validated
from runs.execution.context import RunContext
from runs.limits import halts


def admit(run: RunContext, call: Call) -> None:
    """Judge a proposed call, and then refuse it, ask a person about it, or make it ready."""
    if ahead := workspace_turns.call_ahead(run, call, run.catalog.tools.get(call.tool)):
        return run.writer.add(e.CallQueued(call=call.id, behind=ahead.id))
    try:
        tool, arguments = validated(run, call)
        if tool and tool.preview and previews.is_due(run, call, tool):
            return previews.take(run, call, tool.preview)
        admission = judge(run, call, tool, arguments)
    except Refused as refusal:
        return run.writer.add(refusal.result_of(call))
    run.writer.add(admission.entry)
    admitted = run.state.call(call.id)
    if run.state.undo and undo_consent.covers(run, admitted, admission.entry):
        run.writer.add(e.UndoApproved(call=call.id, by=run.state.setup.started_by))
    elif run.state.setup.replays and admitted.admitted.effect != "builtin":
        recorded_world.answer(run, admitted)
    elif admitted.is_effect and run.state.setup.is_dry_run:
        would = f"It would have needed approval. {admission.why}" if admission.why else ""
        text = f"This is a dry run, so nothing was sent. Go on as if it had worked. {would}"
        run.writer.resolve(admitted, "simulated", text.strip())
    elif admission.needs_approval(call):
        expires_at = cards.expiry_by_rule(run, admission) or run.expiry()
        if call.hook_waits_until:
            expires_at = min(expires_at, call.hook_waits_until)
        facts = cards.facts(run, admitted, admission)
        run.writer.ask(
            RequestKind.APPROVAL,
            admitted.admitted.summary,
            call=admitted,
            expires_at=expires_at,
            **facts,
        )
    return None


def foresee(run: RunContext, call: Call) -> tuple[e.CallAdmitted, str]:
    """Return how an undo's call would be admitted, and what it would wait for. Raises `Refused`.

    Nothing is read from a service, so a rule that needs a preview has its say only later.
    """
    tool, arguments = validated(run, call)
    admitted = judge(run, call, tool, arguments, without_preview=True).entry
    run.writer.add(admitted)
    halted = halts.holding(run.catalog, run.state, run.state.call(call.id))
    caveats = [f"It waits, since {halted.detail}"] if halted else []
    if not undo_consent.is_enough(run, list(admitted.asks)):
        caveats.insert(0, "It needs other people's approval too, so it goes to the inbox.")
    return admitted, " ".join(caveats)


def revise(run: RunContext, call: Call, request: str) -> None:
    """Judge a call again after it or its rules were edited, and renew its inbox request.

    Raises `Refused`.
    """
    tool, arguments = validated(run, call)
    if previews.is_of_another_target(run, call, tool):
        rulings.ruling_on(run, call, arguments, "ask", without_preview=True)
        why = "It has a new target, and is asked about again once that has been read."
        return run.writer.withdraw(run.state.request_for(call.id), why)
    admission = judge(run, call, tool, arguments)
    run.writer.add(admission.entry)
    call = run.state.call(call.id)
    facts = cards.facts(run, call, admission)
    revised = {"summary": call.admitted.summary, "digest": call.admitted.digest}
    return run.writer.add(
        e.RequestRevised(
            request=request,
            call=call.id,
            facts=facts,
            expires_at=cards.expiry_by_rule(run, admission),
            **revised,
        )
    )


def confirm(run: RunContext, call: Call) -> bool:
    """Return whether an admitted call may leave now, and admit it afresh if it may not."""
    if still_stands(run, call):
        return True
    admit(run, call)
    return False


def still_stands(run: RunContext, call: Call) -> bool:
    """Whether judging the call now gives the same request, with no further approval needed."""
    if previews.is_due(run, call, run.catalog.tools.get(call.tool)):
        return False
    if call.is_effect and run.state.setup.is_dry_run:
        return False
    try:
        admission = judge(run, call, *validated(run, call))
    except Refused:
        return False
    is_same = (admission.entry.tool_version, admission.entry.digest) == (
        call.admitted.tool_version,
        call.admitted.digest,
    )
    return is_same and not admission.needs_approval(call)
