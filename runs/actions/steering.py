"""Cancelling, pausing, resuming and otherwise steering a run."""

import uuid

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, NotFound
from approvals.request_kinds import RequestKind
from runs import journal
from runs.access import run_get
from runs.actions import recheck_rules
from runs.core.conversation.builtin_tools import ASK_NODE
from runs.core.decide import flow_moves, interruptions
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.status import ENDED, Status
from runs.core.state.run_state import State
from runs.execution import parent_child, upgrading
from runs.flows import repair
from runs.limits import uniques
from runs.models import Run


def can_pause(state: State) -> bool:
    return not (state.status in ENDED or state.cancel or state.pause)


def why_not_resume(state: State) -> Conflict | None:
    """Return why a run in this state cannot be resumed, or None."""
    has_ended = state.status in (Status.CANCELLED, Status.FAILED)
    if not (has_ended or state.pause or state.reason in (Reason.SLEEP, Reason.ANSWER)):
        instead = " Re-authorize it instead." if state.request_of_kind(RequestKind.BUDGET) else ""
        message = "Only a run that is cancelled, failed, paused or asleep can be resumed."
        return Conflict("wrong_state", f"{message} {state.detail}{instead}")
    if has_ended and state.setup.replays:
        return Conflict(
            "wrong_state", "A case of a backtest is not resumed. Start another backtest."
        )
    if has_ended and state.undo:
        return Conflict("wrong_state", "An undo is not resumed. Undo what is left from Effects.")
    if state.is_held_from_above:
        return Conflict("wrong_state", "It was stopped with a run above it. Resume that one.")
    if state.relations.above and has_ended and state.relations.above[-1].node:
        return Conflict(
            "wrong_state", "It is tried again from its flow, which lends it its budget."
        )
    if state.relations.above and has_ended:
        return Conflict("wrong_state", "A child that has ended stays so: its parent is told of it.")
    if has_ended and (refusal := parent_child.unknown_outcome_in(state)):
        return refusal
    if (
        has_ended
        and state.setup.is_external
        and (state.caller.is_closed or state.status is Status.FAILED)
    ):
        return Conflict("wrong_state", "This run is over. Its caller's next call opens a new one.")
    if has_ended and not (state.has_versions or state.setup.is_external):
        return Conflict("wrong_state", "A try of a tool is not resumed. Try the tool again.")
    return repair.lost_agent(state) if has_ended else None


def run_cancel(actor: Actor, run_id: uuid.UUID | str, reason: str = "") -> Run:
    """Cancel a run and the runs below it, and return the run.

    An effect in flight is allowed to end first. For a flow that has succeeded, this cancels the
    items that are being retried. Any other run that has succeeded raises `Conflict`.
    """
    actor.require(Permission.CANCEL)
    with parent_child.locked(run_get(actor, run_id).id) as runs:
        writer = runs.writer
        if writer.state.status is Status.SUCCEEDED:
            _cancel_retries(writer, actor.name, reason)
        elif not writer.state.cancel:
            interruptions.cancel(writer, actor.name, reason)
    return run_get(actor, run_id)


def _cancel_retries(writer: journal.JournalWriter, by: str, reason: str) -> None:
    """Cancel the batch items that are being retried after their flow has succeeded."""
    if not writer.state.has_open_children:
        raise Conflict("wrong_state", "This run has already succeeded, so it cannot be cancelled.")
    for name, node in writer.state.nodes.items():
        if node.items and node.items.open:
            parent_child.cancel_items(writer, name, by, reason)
    interruptions.carry_on(writer, Reason.CANCELLED)


def run_pause(actor: Actor, run_id: uuid.UUID | str, reason: str = "") -> Run:
    """Pause a run and the runs below it, and return the run.

    Calls in flight end, and nothing more starts until a resume. Raises `Conflict` if the run has
    ended.
    """
    actor.require(Permission.RESUME)
    with parent_child.locked(run_get(actor, run_id).id) as runs:
        writer = runs.writer
        if writer.state.status in ENDED or writer.state.cancel:
            raise Conflict("wrong_state", "This run has ended, so there is nothing to pause.")
        if not writer.state.pause:
            interruptions.pause(writer, actor.name, reason)
    return run_get(actor, run_id)


def run_resume(
    actor: Actor, run_id: uuid.UUID | str, reason: str = "", *, upgrade: bool = False
) -> Run:
    """Resume a run that is paused, asleep, cancelled or failed, and return it.

    A failed run needs a `reason`. With `upgrade`, the run first moves to its agent's current
    version. Raises `Conflict` if it cannot go on, such as while an effect's outcome is unknown.
    """
    actor.require(Permission.RESUME)
    with parent_child.locked(run_get(actor, run_id).id) as runs:
        writer = runs.writer
        state = writer.state
        if refusal := why_not_resume(state):
            raise refusal
        if Run.objects.filter(follows=writer.run_id).exists():
            raise Conflict("wrong_state", "Its thread has gone on in a later run.")
        if state.status in ENDED and (refusal := runs.unsettled_effect()):
            raise refusal
        if state.status is Status.FAILED and not reason:
            raise Invalid("missing_reason", "Give a reason: say what was repaired.")
        if any(journal.state_of_id(uuid.UUID(each.run)).pause for each in state.relations.above):
            raise Conflict("wrong_state", "A run above it is paused. Resume that one first.")
        if upgrade:
            _upgrade(writer, actor, reason)
        if refusal := repair.lost_definition(runs):
            raise refusal
        repair.resume(runs, actor.name, reason, upgrade=upgrade)
    return run_get(actor, run_id)


def node_retry(
    actor: Actor, run_id: uuid.UUID | str, node: str, reason: str = "", *, upgrade: bool = False
) -> Run:
    """Retry the failed items of a flow's batch, and return the flow's run.

    Each item goes on as the same run, and a flow that has failed is resumed. With `upgrade`, the
    items move to their agent's current version.
    """
    actor.require(Permission.RESUME)
    with journal.locked(run_get(actor, run_id).id) as writer:
        state = writer.state
        if not any((each.name, each.kind) == (node, "for_each") for each in state.graph):
            raise NotFound("not_found", "This run has no batch of that name.")
        if refusal := why_not_retry(state, node):
            raise refusal
        if state.vertex(node) not in flow_moves.fatal_failures(state):
            if upgrade and state.status not in ENDED and state.items(node).refused:
                # Items that never started get their task from the flow's expressions, so
                # the flow itself must be upgraded.
                _upgrade(writer, actor, reason)
            repair.retry(writer, state.vertex(node), actor.name, reason, upgrade=upgrade)
            interruptions.carry_on(writer, Reason.RETRIED)
            journal.append(writer)
        if state.status is Status.FAILED:
            run_resume(
                actor, run_id, reason or "Its failed items are tried again.", upgrade=upgrade
            )
    return run_get(actor, run_id)


def why_not_retry(state: State, name: str) -> Conflict | None:
    """Return why the failed items of the batch `name` cannot be retried, or None."""
    node, is_fatal = state.node(name), state.vertex(name) in flow_moves.fatal_failures(state)
    if not (items := node.items) or not items.failures:
        return Conflict("wrong_state", "None of its items has failed.")
    if state.cancel or (state.reason == Reason.NODE_FAILED and not is_fatal):
        return Conflict("wrong_state", "Resume the flow first.")
    if refusal := repair.lost_agent(state):
        return refusal
    if items.is_dropped or (state.relations.above and state.status in ENDED):
        return Conflict("wrong_state", "Nothing is waiting for these items any more.")
    if not items.failed and (node.has_ended and not is_fatal):
        return Conflict("wrong_state", "Its failed items never started. Mend them in a new run.")
    return None


def run_upgrade(actor: Actor, run_id: uuid.UUID | str, reason: str = "") -> Run:
    """Move a stopped run to its agent's current version, and return it. It stays stopped."""
    actor.require(Permission.RESUME)
    with journal.locked(run_get(actor, run_id).id) as writer:
        if _upgrade(writer, actor, reason):
            interruptions.carry_on(writer, Reason.UPGRADED)
    return run_get(actor, run_id)


def run_message(actor: Actor, run_id: uuid.UUID | str, text: str, *, pin: bool = True) -> Run:
    """Send a message that the run's model reads at its next step, and return the run.

    With `pin`, the message is kept word for word through compactions, and also reaches the runs
    below. Raises `Conflict` if the run has succeeded or has no model.
    """
    actor.require(Permission.MESSAGE)
    if not text.strip():
        raise Invalid("missing_text", "The message is empty.")
    with parent_child.locked(run_get(actor, run_id).id) as runs:
        writer = runs.writer
        if writer.state.status is Status.SUCCEEDED:
            raise Conflict("wrong_state", "This run has succeeded, so nobody would read that.")
        if writer.state.setup.replays:
            raise Conflict("wrong_state", "A backtest hears only what its past run was told.")
        if not writer.state.setup.has_model:
            raise Conflict(
                "wrong_state", "No agent here would read that: this run only makes calls."
            )
        interruptions.tell(writer, actor.name, text, pin=pin)
    return run_get(actor, run_id)


def run_review(actor: Actor, run_id: uuid.UUID | str) -> Run:
    """Take a run off the list of runs that need attention, and return it."""
    actor.require(Permission.DECIDE)
    with journal.locked(run_get(actor, run_id).id) as writer:
        if writer.state.needs_attention:
            writer.add(e.RunReviewed(by=actor.name))
            interruptions.carry_on(writer, Reason.REVIEWED)
    return run_get(actor, run_id)


def call_override(actor: Actor, run_id: uuid.UUID | str, call_id: str, reason: str) -> Run:
    """Allow one repeat of an effect that was refused as a duplicate, and return the run.

    Nothing is sent. One more call with the same `unique` value may be proposed, for approval.
    """
    actor.require(Permission.DECIDE)
    if not reason:
        raise Invalid("missing_reason", "Give a reason for repeating this effect.")
    with journal.locked(run_get(actor, run_id).id) as writer:
        found = journal.read(
            writer.run_id, kinds=[e.CallResolved], mentioning=f'"call":"{call_id}"'
        )
        repeats = next((getattr(record.entry, "repeats", None) for record in found), None)
        if not repeats:
            raise NotFound("not_found", "This run has no such call that was refused as a repeat.")
        earlier = uniques.last_effect(repeats.tool, repeats.value)
        if not earlier or earlier.nth != repeats.nth or earlier.repeat_allowed_by:
            raise Conflict("already_decided", "A repeat of this effect is already allowed or made.")
        earlier.repeat_allowed_by = actor.name
        earlier.save(update_fields=["repeat_allowed_by"])
        writer.add(e.RepeatAllowed(call=call_id, by=actor.name, reason=reason))
        if writer.state.status is not Status.SUCCEEDED and writer.state.setup.has_model:
            allowed = f"{actor.name} allowed one repeat of the {repeats.tool} that was refused"
            writer.add(
                e.ModelTold(text=f"{allowed}, so you may propose it again: {reason}", pin=True)
            )
        interruptions.carry_on(writer, Reason.MESSAGE)
    return run_get(actor, run_id)


def _upgrade(writer: journal.JournalWriter, actor: Actor, reason: str) -> bool:
    if has_moved := upgrading.move_to_current(writer, actor.name, reason):
        # The new version may ask other people.
        recheck_rules.renew(writer, lambda call: call.tool == ASK_NODE)
    return has_moved
