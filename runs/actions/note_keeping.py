"""What people do with notes: read, add, correct and delete them."""

import uuid

from django.db import transaction
from django.db.models import QuerySet

from approvals.actors import Actor, Permission, Role
from approvals.errors import Conflict, Invalid, NotFound
from runs.config import catalog
from runs.core.cel.expressions import ExpressionError
from runs.execution.context import RunContext
from runs.memory import notes, recall
from runs.models import Note
from runs.reports import audit
from runs.visibility import Viewer


def memories_for(actor: Actor) -> list[str]:
    """Return the memories that an agent which the actor may see has. An admin gets all."""
    config = catalog.current()
    if actor.role is Role.ADMIN or not config.document.memories:
        return list(config.document.memories)
    agents = Viewer(actor, config).agents().values() if actor.may(Permission.SEE_ALL) else ()
    return sorted({name for agent in agents for name in recall.memories_of(config, agent)})


def notes_for(actor: Actor, memory: str) -> QuerySet[Note]:
    """Return the notes of a memory that the actor may read. Raises `NotFound`."""
    actor.require(Permission.SEE_ALL)
    if memory not in memories_for(actor):
        raise NotFound("not_found", "There is no such memory, or it is not yours to see.")
    return notes.of_memory(memory).exclude(agent__in=Viewer(actor).hidden_agents)


def agents_with(actor: Actor, memory: str) -> list[str]:
    """Return the agents that have a memory, among those that the actor may see."""
    config = catalog.current()
    agents = Viewer(actor, config).agents().items()
    return [name for name, agent in agents if memory in recall.memories_of(config, agent)]


@transaction.atomic
def note_add(actor: Actor, memory: str, scope: str, text: str) -> Note:
    actor.require(Permission.DECIDE)
    notes_for(actor, memory)
    config, scope, agent = catalog.current(), scope.strip(), ""
    if not config.document.memories[memory].scope:
        if (agent := scope) not in (agents := agents_with(actor, memory)):
            choice = ", ".join(agents) or "none has it yet"
            raise Invalid("invalid_scope", f"In this memory, a scope is an agent: {choice}.")
    elif not 0 < len(scope) <= recall.LONGEST_SCOPE:
        raise Invalid("invalid_scope", f"A scope has 1 to {recall.LONGEST_SCOPE} characters.")
    elif config.document.memories[memory].scope == "input.from" and "@" in scope:
        # That is how a mail's sender is always given.
        scope = scope.lower()
    return _add(actor, memory, scope, text, agent)


@transaction.atomic
def note_correct(actor: Actor, memory: str, note_id: str, version: int, text: str) -> Note:
    """Replace the text of a note, which the actor read at `version`."""
    text = notes.checked(text, catalog.current())
    return _change(actor, memory, note_id, version, text)


@transaction.atomic
def note_delete(actor: Actor, memory: str, note_id: str, version: int) -> None:
    _change(actor, memory, note_id, version, "")


def keep_reason(actor: Actor, run: RunContext, memory: str, reason: str) -> None:
    """Keep the reason for a decision as a note in its run's scope. Raises `Invalid`."""
    if memory not in recall.memories_of(run.catalog, run.agent):
        raise Invalid("unknown_memory", f"{run.state.agent} has no such memory.")
    if run.state.setup.is_dry_run:
        raise Invalid("dry_run", "A dry run writes no note.")
    if not reason.strip():
        raise Invalid("missing_reason", "Write what is to be remembered.")
    try:
        scope = recall.scope_of(run, run.catalog.document.memories[memory])
    except ExpressionError as error:
        raise Invalid("invalid_scope", f"This run can keep no note, because {error}.") from None
    _add(actor, memory, scope, reason, run.state.agent, run.writer.run_id)


def _add(
    actor: Actor, memory: str, scope: str, text: str, agent: str, run: uuid.UUID | None = None
) -> Note:
    text, note_id = notes.checked(text, catalog.current()), notes.id_for(str(uuid.uuid4()))
    origin = {"run": run, "author": actor.name, "approved_by": [actor.name]}
    note = notes.add(note_id, memory, scope, text, agent, **origin)
    if note.id == note_id:
        _audit(actor, "Added", note)
    return note


def _change(actor: Actor, memory: str, note_id: str, version: int, text: str) -> Note:
    actor.require(Permission.DECIDE)
    if not (note := notes_for(actor, memory).filter(id=note_id).first()):
        raise NotFound("not_found", "There is no such note any more.")
    origin = {"author": actor.name, "approved_by": [actor.name], "allowed_by": []}
    if not notes.change(note_id, version, text, **origin):
        raise Conflict("edited_meanwhile", "Someone has changed this note since you read it.")
    _audit(actor, "Corrected" if text else "Deleted", note)
    note.refresh_from_db()
    return note


def _audit(actor: Actor, verb: str, note: Note) -> None:
    """The audit cannot be changed, so it gets neither the text nor the scope."""
    summary = f"{verb} the note {note.id} of the memory {note.memory}"
    audit.of_person(actor, "steering", summary, agent=note.agent, tool=f"{note.memory}__remember")
