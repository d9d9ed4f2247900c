"""Trying a node again. Its children go on as the same runs, and so keep their receipts."""

from contextlib import suppress

from approvals.errors import Conflict
from runs import journal
from runs.config import catalog, drafts
from runs.core.decide import flow_moves, interruptions
from runs.core.format import entries as e
from runs.core.format.flow_graph import Vertex
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.state import child_budgets
from runs.core.state.run_state import State
from runs.execution import parent_child, upgrading
from runs.models import Loan


def resume(runs: parent_child.LockedTree, by: str, reason: str, *, upgrade: bool) -> None:
    """Resume a run of any kind. In a failed flow, the nodes that made it fail are tried again."""
    writer = runs.writer
    if writer.state.status in (Status.FAILED, Status.CANCELLED):
        for vertex in flow_moves.fatal_failures(writer.state):
            retry(writer, vertex, by, reason, upgrade=upgrade)
    interruptions.resume(writer, by, reason)
    parent_child.wake_retries(writer)


def retry(
    writer: journal.JournalWriter, vertex: Vertex, by: str, reason: str, *, upgrade: bool
) -> None:
    """Record that a node is tried again, and queue its failed children to be resumed."""
    writer.add(e.NodeRetried(node=vertex.name, by=by, reason=reason, upgrade=upgrade))
    standings = ["failed", *["cancelled"] * (vertex.kind == "agent")]
    loans = Loan.objects.filter(run__parent=writer.run_id, node=vertex.name, standing__in=standings)
    loans.update(standing="queued")
    parent_child.wake_retries(writer)


def resume_queued(parent: journal.JournalWriter) -> None:
    """Resume a flow's children that are queued for a retry, within each node's concurrency.

    It needs only the parent's lock and no lease, so it also works for a flow that has succeeded.
    """
    if parent.state.pause or parent.state.cancel or parent.state.status is Status.FAILED:
        return
    for vertex in parent.state.graph:
        while (items := parent.state.node(vertex.name).items) and items.queued:
            if items.working >= vertex.concurrency or not _resume_next(parent, vertex.name):
                break


def _resume_next(parent: journal.JournalWriter, name: str) -> bool:
    """Deal with a node's next queued child. Return False if the child must wait for budget."""
    queued = Loan.objects.filter(run__parent=parent.run_id, node=name, standing="queued")
    loan, asked = queued.order_by("item")[0], parent.entry(parent.state.items(name).retry_seq)
    assert isinstance(asked, e.NodeRetried)
    runs = parent_child.LockedTree(loan.run_id)
    child = runs.writer
    parent_child.account(parent, child)
    lacking = child_budgets.lacking_to_resume(parent.state.left, child.state)
    if lacking != e.NOTHING and any(
        n.items.working for n in parent.state.nodes.values() if n.items
    ):
        return False  # The working children may give back the budget that this child lacks.

    if child.state.relations.above[-1].item and child.state.cancel:
        # The item was cancelled while it waited for its turn.
        parent_child.move_item(parent, loan, child.state, "cancelled")
        return True
    if asked.upgrade:
        # A child that cannot be upgraded goes on as it was. Its page mentions the newer version.
        with suppress(Conflict):
            upgrading.move_to_current(child, asked.by, asked.reason)
    if refusal := runs.unsettled_effect() or lost_definition(runs):
        interruptions.carry_on(child, Reason.UPGRADED)
    else:
        parent_child.prepare_to_resume(parent, child)
        resume(runs, asked.by, asked.reason, upgrade=asked.upgrade)
    runs.commit()
    parent_child.account(parent, child)
    parent_child.move_item(parent, loan, child.state, "failed" if refusal else "working")
    return True


def lost_definition(runs: parent_child.LockedTree) -> Conflict | None:
    """Return a refusal if the agent or model of this run, or of a run below it, was deleted.

    A draft that gets no real runs any more counts as lost too.
    """
    if refusal := _on_a_stopped_draft(runs.writer.state):
        return refusal
    deleted_models = catalog.current().deleted.models
    for state in (writer.state for writer in (runs.writer, *runs.below)):
        if refusal := lost_agent(state):
            return refusal
        if (model := catalog.agent_version(state.setup.agent_version).model) in deleted_models:
            message = f"Its model {model} was deleted. Move it to its agent's current version."
            return Conflict("wrong_state", message)
    return None


def _on_a_stopped_draft(state: State) -> Conflict | None:
    """Return a refusal if a resume would give real work to a draft that gets none now."""
    has_ended = state.status in (Status.FAILED, Status.CANCELLED) and not state.setup.is_dry_run
    if not (has_ended and drafts.is_held_back(state.agent, state.setup.agent_version)):
        return None
    why = "This run is on a draft that gets no real runs now."
    return Conflict("wrong_state", f"{why} Move it to its agent's current version.")


def lost_agent(state: State) -> Conflict | None:
    """Return a refusal if the run's agent or flow was deleted, or else None."""
    if not catalog.current().is_deleted(state.agent):
        return None
    noun = "flow" if state.is_flow else "agent"
    return Conflict("wrong_state", f"The {noun} {state.agent} was deleted. Restore it first.")
