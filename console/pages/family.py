"""A run's place among the runs that delegated to it, and those that it delegated to."""

from dataclasses import dataclass
from decimal import Decimal

from approvals.actors import Actor
from runs import actions
from runs.models import Run

MOST_SHOWN = 200
_SHOWN = ("parent", "agent", "title", "state", "reason", "cost", "worked_ms", "checkpoint_version")


@dataclass
class Branch:
    run: Run
    below: list["Branch"]

    @property
    def cost(self) -> Decimal:
        return sum((branch.cost for branch in self.below), self.run.cost)


def tree_around(actor: Actor, run: Run) -> Branch | None:
    """From the highest run that this person may see. None for a run that is by itself."""
    runs = actions.runs_for(actor).filter(root=run.root_id).defer(None).only(*_SHOWN)
    branches = {each.id: Branch(each, []) for each in runs.order_by("created_at")[:MOST_SHOWN]}
    for branch in branches.values():
        if branch.run.parent_id in branches:
            branches[branch.run.parent_id].below.append(branch)
    top = branches.get(run.id)
    while top and top.run.parent_id in branches:
        top = branches[top.run.parent_id]
    return top if top and top.below else None
