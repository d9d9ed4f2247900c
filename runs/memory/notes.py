"""Storing and finding notes. The caller has checked who may."""

import re
import uuid
from collections.abc import Iterable
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Now

from approvals.errors import Conflict, Invalid
from runs.config.catalog import Catalog
from runs.config.memory_tools import LONGEST_NOTE
from runs.core.values import jsontext
from runs.models import Note, NoteUse
from runs.system.advisory_locks import Lock
from runs.visibility import Audience

MOST_IN_A_SCOPE, MOST_FOUND = 2000, 20


def of_memory(memory: str) -> QuerySet[Note]:
    """Return a memory's notes that are not deleted, the last changed first."""
    return Note.objects.filter(memory=memory).exclude(text="").order_by("-changed_at", "id")


def for_agent(config: Catalog, agent: str, memory: str, scope: str) -> QuerySet[Note]:
    """Return the notes of a scope that everyone who sees this agent's runs may read."""
    audience = Audience(agent, config)
    closed = [name for name in config.any_agent if not audience.may_see(name)]
    return of_memory(memory).filter(scope=scope).exclude(agent__in=closed)


def best(notes: Iterable[Note], query: str) -> list[Note]:
    """Return the notes that have the most of a query's words, or of the starts of long ones."""
    words = {word[:6] if word.isalpha() else word for word in re.findall(r"\w+", query.casefold())}
    scored = [(sum(len(w) for w in words if w in note.text.casefold()), note) for note in notes]
    return [note for score, note in sorted(scored, key=lambda x: -x[0]) if score][:MOST_FOUND]


def id_for(key: str) -> str:
    return jsontext.digest(f"note {key}")[:12]


def checked(text: str, config: Catalog) -> str:
    """Return a note's text as it is stored. Raises `Invalid`."""
    text = config.redact(jsontext.clean_text(text)).replace("\r\n", "\n").strip()
    if not 0 < len(text) <= LONGEST_NOTE:
        message = f"A note has 1 to {LONGEST_NOTE:,} characters, and this has {len(text):,}."
        raise Invalid("invalid_note", message)
    return text


@transaction.atomic
def add(note_id: str, memory: str, scope: str, text: str, agent: str, **origin: Any) -> Note:
    """Store a note, unless it has been stored before. Raises `Conflict` if its scope is full."""
    Lock.NOTES.take(jsontext.dumps([memory, scope]))
    others = of_memory(memory).filter(scope=scope)
    if (
        same := Note.objects.filter(id=note_id).first()
        or others.filter(text=text, agent=agent).first()
    ):
        return same
    if others.count() >= MOST_IN_A_SCOPE:
        raise Conflict("full", f"A scope holds {MOST_IN_A_SCOPE:,} notes. Delete some first.")
    return Note.objects.create(
        id=note_id, memory=memory, scope=scope, text=text, agent=agent, **origin
    )


def change(note_id: str, version: int, text: str, **origin: Any) -> bool:
    """Replace a note's text, or with "" delete it, and return whether it was still at `version`."""
    current = Note.objects.filter(id=note_id, version=version).exclude(text="")
    return bool(current.update(text=text, version=F("version") + 1, changed_at=Now(), **origin))


def record_use(run_id: uuid.UUID, notes: Iterable[Note]) -> None:
    uses = [NoteUse(note=note, run_id=run_id, version=note.version) for note in notes]
    NoteUse.objects.bulk_create(uses, ignore_conflicts=True)


def origin_of(note: Note) -> str:
    """Return who stands behind a note, as a model and people read it."""
    if note.author:
        return f"written by {note.author}"
    if note.approved_by:
        return f"proposed by {note.agent}, approved by {' and '.join(note.approved_by)}"
    return f"written by the agent {note.agent}, and checked by nobody"


def for_model(note: Note) -> dict[str, str]:
    day = f"{note.changed_at:%Y-%m-%d}"
    return {"id": note.id, "text": note.text, "origin": origin_of(note), "date": day}
