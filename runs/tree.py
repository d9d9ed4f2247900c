"""Between a run and its children: what people do passes down, and endings pass up.

Runs are locked ancestor first, and all of them before anything is appended.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from django.db import transaction

from runs import journal, lineage
from runs.context import RunContext
from runs.core import entries as e
from runs.core import gate, interruptions, jsontext, lending
from runs.core.budget import Spend
from runs.core.state import State
from runs.core.states import ENDED, Status
from runs.core.text import bullets
from runs.models import Loan


class Tree:
    """One run, with every run below it whose ending its parent has not been told."""

    def __init__(self, run_id: uuid.UUID, *, with_ancestors: bool = False) -> None:
        above = journal.state_of_id(run_id).above if with_ancestors else ()
        self.above = [_lock(each.run) for each in above]
        self.tip = _lock(run_id)
        self._tips = [self.tip]
        for tip in self._tips:
            self._tips += map(_lock, tip.state.children)
        self.below = self._tips[1:]

    def commit(self) -> None:
        by_id = {str(tip.run_id): tip for tip in self._tips}
        for tip in self.below:
            parent = by_id[tip.state.above[-1].run]
            for record in list(self.tip.records):
                _pass_down(record.entry, parent, tip)
        for tip in (*self.above, *self._tips):
            if tip.records and isinstance(tip.records[-1].entry, e.ChildAccounted | e.BudgetRaised):
                interruptions.carry_on(tip, "child")
            journal.append(tip)


@contextmanager
def locked(run_id: uuid.UUID, *, with_ancestors: bool = False) -> Iterator[Tree]:
    """Like `journal.locked`, for an action that the runs below must hear of."""
    with transaction.atomic():
        yield (tree := Tree(run_id, with_ancestors=with_ancestors))
        tree.commit()


def account(parent: journal.Tip, child: journal.Tip) -> None:
    """Brings what the parent has set aside for this child up to date."""
    loan = Loan.objects.get(run=child.run_id)
    held, spent = lending.held_by(child.state), lending.spent_by(child.state)
    more = {"held": held - Spend.from_json(loan.held), "spent": spent - Spend.from_json(loan.spent)}
    if any(amount != e.NOTHING for amount in more.values()):
        parent.add(e.ChildAccounted(child=str(child.run_id), **more))
        Loan.objects.filter(run=child.run_id).update(held=held.as_json(), spent=spent.as_json())


def hear_of_children(parent: journal.Tip) -> None:
    """Of those that have ended, or have been charged again since."""
    due = Loan.objects.filter(run__parent=parent.run_id, is_due=True)
    for run_id, call_id in due.values_list("run", "call"):
        if child := journal.lock(run_id, skip_locked=True):
            account(parent, child)
            call = parent.state.find_call(call_id)
            if call and child.state.status in ENDED and not is_held_from_above(child.state):
                parent.add(_result(parent, call_id, child))
            Loan.objects.filter(run=run_id).update(is_due=False)
    if parent.records:
        interruptions.carry_on(parent, "child")


def is_held_from_above(state: State) -> bool:
    """It goes on when the run that a person cancelled or paused does."""
    return bool((hold := state.cancel or state.pause) and hold.is_from_above)


def _lock(run_id: uuid.UUID | str) -> journal.Tip:
    tip = journal.lock(uuid.UUID(str(run_id)))
    assert tip
    return tip


def _pass_down(entry: e.Entry, parent: journal.Tip, tip: journal.Tip) -> None:
    state = tip.state
    is_open = state.status not in ENDED and not state.cancel
    match entry:
        case e.CancelRequested() if is_open:
            interruptions.cancel(tip, entry.by, entry.reason, is_from_above=True)
        case e.RunPaused() if is_open and not state.pause:
            interruptions.pause(tip, entry.by, entry.reason, is_from_above=True)
        case e.RunResumed() if is_held_from_above(state) and not (
            parent.state.cancel or parent.state.pause
        ):
            interruptions.resume(tip, entry.by, "")
            account(parent, tip)
        case e.ModelTold(by=str(), pin=True) if is_open or is_held_from_above(state):
            tip.add(entry.passed_down())
            interruptions.carry_on(tip, "message")


def _result(parent: journal.Tip, call_id: str, child: journal.Tip) -> e.CallResolved:
    state = child.state
    if state.status is Status.SUCCEEDED and state.outcome:
        ending = {"state": "succeeded", "checked": state.reason == "verified"}
        whole = jsontext.dumps(ending | {"output": jsontext.value_of(state.outcome.result)})
    else:
        made = [str(each) for each in lineage.made_by(child.run_id)]
        effects = f"Its effects stand:\n{bullets(made)}" if made else "It made no effect."
        whole = f"{state.agent} did not succeed. {state.detail}\n{effects}"
    text = gate.page(whole, call_id, RunContext(parent).bounds().share(parent.state))
    result = e.CallResolved(
        call=call_id,
        resolution="ok" if state.status is Status.SUCCEEDED else "failed",
        text=text,
        declined=tuple(each for each in state.declined if each not in parent.state.declined),
    )
    return result if text == whole else replace(result, output=parent.keep(whole))
