"""Going on with an ended run's conversation, in a new run with a new budget."""

import uuid
from collections.abc import Sequence
from typing import Any

from django.db import transaction

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, Refusal
from runs import access, journal
from runs.actions import forking
from runs.config import catalog
from runs.core.format import entries as e
from runs.core.format.status import ENDED
from runs.core.state.run_state import State
from runs.execution import parent_child
from runs.launch import starting
from runs.models import Run


@transaction.atomic
def run_follow_up(actor: Actor, run_id: uuid.UUID | str, text: str) -> Run:
    """Start and return a run that has an ended run's conversation, and then this message."""
    actor.require(Permission.START)
    last = access.run_get(actor, run_id)
    if not text.strip():
        raise Invalid("invalid_input", "Say what the agent should do next.")
    with journal.locked(last.id) as writer:
        if refusal := why_not_follow(last, writer.state):
            raise refusal
        if refusal := parent_child.unknown_outcome_in(writer.state):
            raise refusal
        new = starting.NewRun(agent=last.agent, input=last.input, labels=last.labels)
        # A trigger's later events must reach the new run. A front end's thread is its user's.
        thread = last.thread if "trigger" in last.labels or last.started_by == actor.name else ""
        told = e.ModelTold(text=text, by=actor.name, pin=True)
        return follow(actor, last, writer.state, new, [told], thread=thread)


def why_not_follow(run: Run, state: State) -> Refusal | None:
    """Return why a run cannot be followed up, or None. The page and the action both ask this."""
    if not state.setup.has_model or state.agent not in catalog.current().document.agents:
        return Conflict("wrong_state", "This run has no conversation that could go on.")
    if state.setup.replays:
        return Conflict("wrong_state", "This run is a case of a backtest.")
    if state.relations.above:
        return Conflict(
            "wrong_state", "By itself, it would escape the limits of the runs above it."
        )
    if state.status not in ENDED:
        return Conflict("wrong_state", "This run has not ended. Send it a message instead.")
    if later := run.follow_ups.first():
        return Conflict("followed", f"This conversation has gone on in run {later.id}.")
    return None


def follow(
    actor: Actor,
    last: Run,
    state: State,
    new: starting.NewRun,
    then: Sequence[e.Entry],
    **columns: Any,
) -> Run:
    """Start the run that follows `last`, which the caller has locked.

    The model keeps its task and reads `then`. Rules read the new run's input.
    """
    kept = {"constraints": journal.opening(last.id).constraints, "dry_run": last.dry_run}
    inherited = forking.inherit(last.id, state, state.seq, keeps_task=True)
    return starting.create(
        actor,
        new.model_copy(update=kept),
        inherited,
        *then,
        title=last.title,
        follows=last,
        **columns,
    )


def thread_of(run: Run) -> list[uuid.UUID]:
    """Return the ids of the runs that have had this run's conversation in turn, oldest first."""
    line = [run.id]
    for origin, was_forked in reversed(Run.ancestors_of(run.id).items()):
        if was_forked:
            break
        line.insert(0, origin)
    while later := Run.objects.filter(follows=line[-1]).values_list("id", flat=True).first():
        line.append(later)
    return line
