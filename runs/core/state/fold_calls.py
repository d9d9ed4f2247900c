"""How each entry changes a run's open calls."""

from typing import Any

from runs.core.conversation.builtin_tools import FINISH
from runs.core.format import entries as e
from runs.core.format.workspaces import PUSH
from runs.core.state import fold_attempts, fold_nodes, fold_workspaces
from runs.core.state.call_state import Admitted, Call, Consent, Phase
from runs.core.state.child_budgets import with_child
from runs.core.state.progress import Progress
from runs.core.state.run_state import State
from runs.core.values.fast_replace import replace
from runs.core.values.jsontext import fingerprint

_OF_THE_QUORUM: tuple[str, ...] = ("rules", "requires", "started_by")


def fold(state: State, entry: e.Entry) -> State | None:
    """Return the state after an entry that is about a call, or None for any other entry."""
    match entry:
        case e.CallProposed():
            return _proposed(state, entry)
        case e.CallQueued():
            return state.with_call(replace(state.call(entry.call), behind=entry.behind))
        case e.CallEdited():
            return state.with_call(_edited(state.call(entry.call), entry))
        case e.CallPreviewed():
            call = state.call(entry.call)
            lookups = replace(call.lookups, preview=entry, preview_is_fresh=True, result_seq=0)
            return state.with_call(replace(call, lookups=lookups))
        case e.CallAdmitted():
            return state.with_call(_admitted(state.call(entry.call), entry))
        case e.RequestVoted(call=str(call_id), verdict="approve" | "not_happened"):
            call = state.call(call_id)
            approval = replace(call.approval, voters=(*call.approval.voters, entry.by))
            return state.with_call(replace(call, approval=approval))
        case e.UndoApproved():
            return state.with_call(_approved_beforehand(state.call(entry.call), entry.by))
        case e.ChildStarted():
            call = replace(state.call(entry.call), phase=Phase.DELEGATED, child=entry.child)
            return with_child(state, entry.budget).with_call(call)
        case e.CheckRan():
            return _checked(state, entry)
        case e.CallReceipt() | e.CallResolved():
            return _closed(state, entry)
    return None


def asked(state: State, call_id: str, facts: dict[str, Any]) -> State:
    """Return the state in which this call waits for votes, and has none yet."""
    call = state.call(call_id)
    quorum = {name: facts[name] for name in _OF_THE_QUORUM if name in facts}
    approval = replace(call.approval, quorum=quorum or None, voters=())
    return state.with_call(replace(call, phase=Phase.ASKING, approval=approval))


def no_longer_asked(state: State, call: Call) -> State:
    """Return the state in which this call will be admitted afresh, unless it is ended first."""
    return state.with_call(replace(call, phase=Phase.PROPOSED))


def unchecked(state: State) -> State:
    """Return the state in which the checks of an open `finish` start again."""
    for call in state.calls:
        if call.admitted.effect == "builtin":
            lookups = replace(call.lookups, checks_seen=0, checks_passed=(), result_seq=0)
            state = state.with_call(replace(call, lookups=lookups))
    return state


def decided(state: State, entry: e.RequestDecided) -> State:
    """Return the state after people have settled a request about a call."""
    call = state.call(entry.call)
    voters = (*call.approval.voters, entry.by)
    agreeing = tuple(dict.fromkeys(by for by in voters if by not in entry.lapsed))
    consent = Consent(entry.request, call.attempts.possible_arrivals)
    match entry.verdict:
        case "approve":
            return state.with_call(_approved(call, agreeing, consent))
        case "decline" | "revoke":
            files = (call.admitted.request or {}).get(PUSH, {}).get("files", "")
            declined = fingerprint(call.tool + files, call.arguments)
            return replace(state, declined=(*state.declined, declined))
        case "not_happened":
            approval = replace(
                call.approval,
                by=tuple(dict.fromkeys((*call.approval.by, *agreeing))),
                # After a restore, this verdict only puts the call back where it was.
                consent=call.approval.consent if call.attempts.presumed else consent,
            )
            call = replace(call, approval=approval)
            return fold_attempts.said_not_to_have_happened(state, call, entry.resend_at or 0)
    return state


def _proposed(state: State, entry: e.CallProposed) -> State:
    call = Call(
        entry.call,
        entry.tool,
        entry.arguments,
        entry.key,
        entry.serves,
        entry.node,
        entry.item,
        entry.again,
        event=state.conversation.unread_event,
        is_for_caller=entry.is_for_caller,
        hook_waits_until=entry.hook_waits_until,
        directory=entry.directory,
    )
    if call.node:
        state = fold_nodes.proposed(state, call)
    if call.lookup_for:
        served = state.call(call.lookup_for)
        lookups = replace(served.lookups, last_at=state.at, result_seq=0)
        state = state.with_call(replace(served, lookups=lookups))
    elif state.undo:
        state = replace(state, undo=replace(state.undo, begun=state.undo.begun + 1))
    elif state.setup.is_external:
        is_closed = state.caller.is_closed or call.tool == FINISH
        state = replace(state, caller=replace(state.caller, heard_at=state.at, is_closed=is_closed))
    return replace(state, calls=(*state.calls, call))


def _edited(call: Call, entry: e.CallEdited) -> Call:
    return replace(
        call,
        arguments=entry.arguments,
        phase=Phase.PROPOSED,
        admitted=replace(call.admitted, request=None),
        approval=replace(call.approval, digest="", preview=None),
    )


def _admitted(call: Call, entry: e.CallAdmitted) -> Call:
    admitted = Admitted(
        tool_version=entry.tool_version,
        effect=entry.effect,
        summary=entry.summary,
        request=entry.request,
        digest=entry.digest,
        asks=tuple(entry.asks.values()),
        allowed_by=tuple(entry.allowed_by),
    )
    return replace(call, phase=Phase.READY, admitted=admitted)


def _approved(call: Call, by: tuple[str, ...], consent: Consent) -> Call:
    approval = replace(
        call.approval,
        by=by,
        digest=call.admitted.digest,
        asks=call.admitted.asks,
        preview=call.lookups.preview,
        consent=consent,
    )
    lookups = replace(call.lookups, preview_is_fresh=False)
    return replace(call, phase=Phase.READY, approval=approval, lookups=lookups)


def _approved_beforehand(call: Call, by: str) -> Call:
    """No person has waited on a card, so the preview that was just read is still fresh."""
    digest, asks = call.admitted.digest, call.admitted.asks
    return replace(call, approval=replace(call.approval, by=(by,), digest=digest, asks=asks))


def _checked(state: State, entry: e.CheckRan) -> State:
    call, troubles = state.call(entry.call), state.troubles
    if entry.passed is False:
        failed = troubles.failed_checks + 1
        troubles = replace(troubles, failed_checks=failed, last_failed_check=entry.evidence)
        return replace(state, troubles=troubles)
    passed = call.lookups.checks_passed
    lookups = replace(
        call.lookups,
        checks_seen=call.lookups.checks_seen + 1,
        checks_passed=(*passed, entry.name) if entry.passed else passed,
        result_seq=0,
    )
    return state.with_call(replace(call, lookups=lookups))


def _closed(state: State, entry: e.CallReceipt | e.CallResolved) -> State:
    call = state.call(entry.call)
    state = fold_workspaces.after(state, call, entry)
    state = replace(state, calls=tuple(other for other in state.calls if other is not call))
    if isinstance(entry, e.CallResolved) and entry.declined:
        state = replace(state, declined=state.declined + entry.declined)
    if call.lookup_for:
        # A look-up does not reset the count of crashes, or a write that kills its worker would be
        # resent for ever.
        served = state.call(call.lookup_for)
        lookups = replace(served.lookups, result_seq=state.seq)
        return state.with_call(replace(served, lookups=lookups))
    troubles = replace(state.troubles, crashes=0)
    if call.node:
        return replace(fold_nodes.closed(state, call, entry), troubles=troubles)
    if state.setup.is_external:
        # An outside run has no turns, and what it repeats is its caller's business.
        return replace(state, troubles=troubles, caller=replace(state.caller, heard_at=state.at))
    conversation = replace(
        state.conversation,
        turn_went_wrong=state.conversation.turn_went_wrong or not entry.went_well,
        turn_bytes=state.conversation.turn_bytes + len(entry.text.encode()),
    )
    troubles = replace(troubles, progress=_progress_after(troubles.progress, call, entry))
    return replace(state, conversation=conversation, troubles=troubles)


def _progress_after(
    progress: Progress, call: Call, entry: e.CallReceipt | e.CallResolved
) -> Progress:
    if call.phase is Phase.SLEEPING:
        return progress.after_sleep()
    if isinstance(entry, e.CallResolved) and entry.resolution == "cancelled":
        return progress
    # Compare whole outputs: the text of a result that was cut names its own call, so never repeats.
    whole = entry.output if isinstance(entry, e.CallReceipt) and entry.went_well else None
    result = (whole or entry.text) + "".join(file.id for file in entry.files)
    if isinstance(entry, e.CallReceipt) and entry.workspace:
        # The same words about other files are news, and so is another exit code.
        result += f"{entry.workspace.tree} {entry.workspace.exit_code}"
    return progress.after_result(
        call.tool, call.arguments, call.admitted.summary, result, ok=entry.went_well
    )
