"""Between a run and its children: what people do passes down, and endings pass up.

Runs are locked ancestor first, and all of them before anything is appended.
"""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from django.db import transaction

from approvals.errors import Conflict
from approvals.request_kinds import RequestKind
from runs import journal
from runs.core.decide import interruptions
from runs.core.format import entries as e
from runs.core.format.budget import Spend
from runs.core.format.flow_graph import OPEN_STANDINGS, Standing
from runs.core.format.reasons import Reason
from runs.core.format.status import ENDED, Status
from runs.core.state import child_budgets
from runs.core.state.run_state import State
from runs.core.tools import result_checks
from runs.core.values import jsontext
from runs.core.values.cached import cached_property
from runs.core.values.sentences import bullets
from runs.execution import fork_effects
from runs.execution.context import RunContext
from runs.models import Loan
from runs.visibility import Audience

_PASSING = (e.CancelRequested, e.RunPaused, e.RunResumed, e.ModelTold)
_UNKNOWN_BELOW = (
    "A run below this one has an effect whose outcome is unknown. "
    "Someone in its agent's groups must first say in the inbox whether it happened."
)


class LockedTree:
    """A locked run, with every run below it whose ending has not yet reached its parent."""

    def __init__(self, run_id: uuid.UUID, *, with_ancestors: bool = False) -> None:
        above = journal.state_of_id(run_id).relations.above if with_ancestors else ()
        self.above = [_lock(each.run) for each in above]
        self.writer = _lock(run_id)

    @cached_property
    def below(self) -> list[journal.JournalWriter]:
        """The writers of the runs below, parents first.

        They are locked on first use: a batch may have thousands, and most actions reach none.
        """
        writers = [self.writer]
        for writer in writers:
            writers += map(_lock, _open_children(writer))
        return writers[1:]

    def unsettled_effect(self) -> Conflict | None:
        """Return a refusal if resuming could repeat an effect that is in flight or unknown."""
        audience = Audience(self.writer.state.agent)
        for state in (
            self.writer.state,
            *(writer.state for writer in self.below if writer.state.cancel),
        ):
            is_seen = audience.may_see(state.agent)
            if state.effect_in_flight:
                whose = state.agent if is_seen else "a run below"
                return Conflict("wrong_state", f"An effect of {whose} is still in flight.")
            if refusal := unknown_outcome_in(state):
                return refusal if is_seen else Conflict(refusal.code, _UNKNOWN_BELOW)
        return None

    def pass_down(self, entries: Sequence[e.Entry]) -> None:
        """Apply a cancel, pause, resume or pinned message to each run below."""
        by_id = {str(writer.run_id): writer for writer in (self.writer, *self.below)}
        for writer in self.below:
            for entry in entries:
                _pass_down(entry, by_id[writer.state.relations.above[-1].run], writer)

    def commit(self) -> None:
        """Pass down the new entries that concern the runs below, and store every run's entries."""
        passing = [r.entry for r in self.writer.records if isinstance(r.entry, _PASSING)]
        if passing:
            self.pass_down(passing)
        for writer in (*self.above, self.writer, *(self.below if passing else ())):
            if writer.records and isinstance(
                writer.records[-1].entry, e.ChildAccounted | e.BudgetRaised
            ):
                interruptions.carry_on(writer, Reason.CHILD)
            journal.append(writer)


@contextmanager
def locked(run_id: uuid.UUID, *, with_ancestors: bool = False) -> Iterator[LockedTree]:
    """Lock a run and commit afterwards, like `journal.locked`, also reaching the runs below it."""
    with transaction.atomic():
        yield (tree := LockedTree(run_id, with_ancestors=with_ancestors))
        tree.commit()


def account(parent: journal.JournalWriter, child: journal.JournalWriter) -> None:
    """Update the parent's record of what this child holds and has spent."""
    loan = Loan.objects.get(run=child.run_id)
    held, spent = child_budgets.held_by(child.state), child_budgets.spent_by(child.state)
    more = {"held": held - Spend.from_json(loan.held), "spent": spent - Spend.from_json(loan.spent)}
    if any(amount != e.NOTHING for amount in more.values()):
        parent.add(e.ChildAccounted(child=str(child.run_id), node=loan.node, **more))
        Loan.objects.filter(run=child.run_id).update(held=held.as_json(), spent=spent.as_json())


def hear_of_children(parent: journal.JournalWriter) -> None:
    """Record in a parent the news of children that have ended, moved or been charged again.

    The caller then calls `interruptions.carry_on` for the parent.
    """
    for loan in Loan.objects.filter(run__parent=parent.run_id, is_due=True):
        if child := journal.lock(loan.run_id, skip_locked=True):
            account(parent, child)
            is_held = child.state.is_held_from_above
            if loan.node and not (is_held or loan.standing == "queued"):
                move_item(parent, loan, child.state, child_budgets.standing_of(child.state))
            elif parent.state.find_call(loan.call) and child.state.status in ENDED and not is_held:
                parent.add(_result(parent, loan.call, child))
            Loan.objects.filter(run=loan.run_id).update(is_due=False)


def move_item(parent: journal.JournalWriter, loan: Loan, child: State, standing: Standing) -> None:
    """Record the standing of a node's child in its flow's journal and its loan, if it changed."""
    if standing != loan.standing:
        moved: dict[str, Any] = {"before": loan.standing, "after": standing}
        if standing == "succeeded":
            moved["spent"] = child.account.spent + child.account.spent_below
        if not child.relations.above[-1].item:
            moved["declined"] = _newly_declined(parent.state, child)
        parent.add(e.ItemMoved(node=loan.node, child=str(loan.run_id), **moved))
        Loan.objects.filter(run=loan.run_id).update(standing=standing)


def prepare_to_resume(parent: journal.JournalWriter, child: journal.JournalWriter) -> None:
    """Fit an ended child's budget to what its parent has left, and give it the events it missed.

    Since the child ended, its parent may have spent the child's remainder, or received an event.
    """
    if child.state.status not in ENDED:
        return
    account(parent, child)
    if (lacking := child_budgets.lacking_to_resume(parent.state.left, child.state)) != e.NOTHING:
        child.add(e.BudgetCut(take=lacking))
    for event in (Counter(events_of(parent)) - Counter(events_of(child))).elements():
        child.add(event)


def events_of(writer: journal.JournalWriter) -> list[e.EventArrived]:
    return [x for x in writer.history(kinds=[e.EventArrived]) if isinstance(x, e.EventArrived)]


def wake_retries(writer: journal.JournalWriter) -> None:
    """Make the sweeper visit a flow that has children queued for a retry.

    Marking one loan as due is enough: the sweeper visits a parent that has news of any child.
    """
    if writer.state.is_flow:
        first = Loan.objects.filter(run__parent=writer.run_id, standing="queued").values("run")[:1]
        Loan.objects.filter(run__in=first).update(is_due=True)


def cancel_items(writer: journal.JournalWriter, node: str, by: str, reason: str) -> None:
    """Cancel a node's open and queued children for good, in the writer's next commit."""

    def cancel_each() -> None:
        loans = Loan.objects.filter(run__parent=writer.run_id, node=node)
        loans.filter(standing="queued").update(standing="failed")
        for child in loans.filter(standing__in=OPEN_STANDINGS).values_list("run", flat=True):
            with locked(child) as runs:
                if runs.writer.state.status not in ENDED and not runs.writer.state.cancel:
                    interruptions.cancel(runs.writer, by, reason)

    writer.add(e.ItemsCancelled(node=node))
    writer.other_writes.append(cancel_each)


def cancel_below_until_resumed(run_id: uuid.UUID, by: str, reason: str) -> None:
    """Cancel the runs below a run in such a way that resuming that run resumes them.

    Call it in the commit that ends the run.
    """
    runs = LockedTree(run_id)
    runs.pass_down([e.CancelRequested(by=by, reason=reason)])
    for writer in runs.below:
        journal.append(writer)


def unknown_outcome_in(state: State) -> Conflict | None:
    """Return a refusal if the run has an effect whose outcome is unknown, or else None."""
    if unknown := state.request_of_kind(RequestKind.UNKNOWN_OUTCOME):
        message = f"First say in the inbox whether this happened: {unknown.summary}"
        return Conflict("unknown_outcome", message)
    return None


def _open_children(writer: journal.JournalWriter) -> list[Any]:
    if not (writer.state.is_flow and writer.state.has_open_children):
        return writer.state.children
    loans = Loan.objects.filter(run__parent=writer.run_id, standing__in=OPEN_STANDINGS)
    return list(loans.order_by("node", "item").values_list("run", flat=True))


def _lock(run_id: uuid.UUID | str) -> journal.JournalWriter:
    writer = journal.lock(uuid.UUID(str(run_id)))
    assert writer
    return writer


def _pass_down(
    entry: e.Entry, parent: journal.JournalWriter, writer: journal.JournalWriter
) -> None:
    state = writer.state
    is_open = state.status not in ENDED and not state.cancel
    match entry:
        case e.CancelRequested() if is_open:
            interruptions.cancel(writer, entry.by, entry.reason, is_from_above=True)
        case e.RunPaused() if is_open and not state.pause:
            interruptions.pause(writer, entry.by, entry.reason, is_from_above=True)
        case e.RunResumed() if state.is_held_from_above and not (
            parent.state.cancel or parent.state.pause
        ):
            prepare_to_resume(parent, writer)
            interruptions.resume(writer, entry.by, "")
            account(parent, writer)
            wake_retries(writer)
        case e.ModelTold(by=str(), pin=True) if is_open or state.is_held_from_above:
            writer.add(entry.passed_down())
            interruptions.carry_on(writer, Reason.MESSAGE)


def _newly_declined(parent: State, child: State) -> tuple[str, ...]:
    return tuple(each for each in child.declined if each not in parent.declined)


def _result(
    parent: journal.JournalWriter, call_id: str, child: journal.JournalWriter
) -> e.CallResolved:
    """Return the result that a parent's call gets from the child that it started."""
    state = child.state
    if state.status is Status.SUCCEEDED and state.outcome:
        ending = {"state": "succeeded", "checked": state.reason == Reason.VERIFIED}
        whole = jsontext.dumps(ending | {"output": jsontext.value_of(state.outcome.result)})
    else:
        audience = Audience(parent.state.agent)
        told = fork_effects.visible_to(audience, child.run_id, fork_effects.made_by(child.run_id))
        made = [str(each) for each in told]
        effects = f"Its effects stand:\n{bullets(made)}" if made else "It made no effect."
        why = audience.why_ended(state.agent, state.status, state.reason, state.detail)
        whole = f"{state.agent} did not succeed. {why}\n{effects}"
    text = result_checks.page(whole, call_id, RunContext(parent).bounds().share(parent.state))
    result = e.CallResolved(
        call=call_id,
        resolution="ok" if state.status is Status.SUCCEEDED else "failed",
        text=text,
        declined=_newly_declined(parent.state, state),
    )
    return result if text == whole else replace(result, output=parent.keep(whole))
