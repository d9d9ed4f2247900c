"""The notes of the memories, and which runs have read them."""

from django.db import models
from django.db.models.functions import Now

from runs.models.journal import Run


class Note(models.Model):
    """A note. A deleted one keeps its row without its text, so that no resend brings it back."""

    number = models.BigAutoField(primary_key=True)
    id = models.TextField(unique=True)
    memory = models.TextField()
    scope = models.TextField()
    text = models.TextField()
    version = models.IntegerField(default=1)
    # The agent that it came from, whose groups apply to it. It is empty if a person added it.
    agent = models.TextField(default="")
    # Not a foreign key: a note outlives its run.
    run = models.UUIDField(null=True)
    # The person who wrote these words, if no model did.
    author = models.TextField(default="")
    approved_by = models.JSONField(default=list)
    allowed_by = models.JSONField(default=list)
    created_at = models.DateTimeField(db_default=Now())
    changed_at = models.DateTimeField(db_default=Now())

    class Meta:
        indexes = (models.Index(fields=["memory", "scope"], name="notes_of_a_scope"),)

    def __str__(self) -> str:
        return self.id


class NoteUse(models.Model):
    """A run was given a version of a note, at its start or by a search."""

    pk = models.CompositePrimaryKey("note", "run", "version")
    note = models.ForeignKey(Note, models.PROTECT, related_name="uses")
    run = models.ForeignKey(Run, models.PROTECT, related_name="+")
    version = models.IntegerField()
    at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"{self.note} in {self.run_id}"
