"""Trying a node again. Its children go on as the same runs, and so keep their receipts."""

import uuid

from approvals.errors import Conflict
from runs import journal, tree, upgrading
from runs.core import entries as e
from runs.core import interruptions, lending, planning
from runs.core.graph import Standing, Vertex
from runs.core.states import Status
from runs.models import Loan


def resume(runs: tree.Tree, by: str, reason: str, *, upgrade: bool) -> None:
    """For any run. In a flow that has failed, the nodes that made it fail are tried again."""
    tip = runs.tip
    if tip.state.status in (Status.FAILED, Status.CANCELLED):
        for vertex in planning.fatal_failures(tip.state):
            retry(tip, vertex, by, reason, upgrade=upgrade)
    interruptions.resume(tip, by, reason)
    if tip.state.is_flow:
        _wake(tip.run_id)


def retry(tip: journal.Tip, vertex: Vertex, by: str, reason: str, *, upgrade: bool) -> None:
    tip.add(e.NodeRetried(node=vertex.name, by=by, reason=reason, upgrade=upgrade))
    standings = ["failed", *["cancelled"] * (vertex.kind == "agent")]
    loans = Loan.objects.filter(run__parent=tip.run_id, node=vertex.name, standing__in=standings)
    loans.update(standing="queued")
    _wake(tip.run_id)


def resume_queued(parent: journal.Tip) -> None:
    """Under the parent's lock and without a worker, so also for a flow that has succeeded."""
    if parent.state.pause or parent.state.cancel or parent.state.status is Status.FAILED:
        return
    for vertex in parent.state.graph:
        while (items := parent.state.node(vertex.name).items) and items.queued:
            if items.working >= vertex.concurrency or not _resume_next(parent, vertex.name):
                break


def _resume_next(parent: journal.Tip, name: str) -> bool:
    queued = Loan.objects.filter(run__parent=parent.run_id, node=name, standing="queued")
    loan, asked = queued.order_by("item")[0], parent.entry(parent.state.items(name).retry_seq)
    assert isinstance(asked, e.NodeRetried)
    runs = tree.Tree(loan.run_id)
    child = runs.tip
    tree.account(parent, child)
    lacking = lending.lacking_to_resume(parent.state.left, child.state)
    if lacking != e.NOTHING and any(
        n.items.working for n in parent.state.nodes.values() if n.items
    ):
        return False  # They may give back what it lacks.

    standing: Standing = "failed"
    if not runs.unsettled_effect():
        standing = "working"
        try:
            if asked.upgrade:
                upgrading.move_to_current(child, asked.by, asked.reason)
        except Conflict:
            pass  # It goes on as it was, and its page says that there is a newer version.
        if lacking != e.NOTHING:
            child.add(e.BudgetCut(take=lacking))
        resume(runs, asked.by, asked.reason, upgrade=asked.upgrade)
        runs.commit()
        tree.account(parent, child)
    tree.move_item(parent, loan, child.state, standing)
    return True


def _wake(run_id: uuid.UUID) -> None:
    """The sweeper comes for a parent that has news of any child."""
    first = Loan.objects.filter(run__parent=run_id, standing="queued").values("run")[:1]
    Loan.objects.filter(run__in=first).update(is_due=True)
