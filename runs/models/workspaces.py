"""The tables that hold workspaces' files."""

from django.db import models
from django.db.models import Q

from runs.models.journal import Run


class WorkspaceObject(models.Model):
    """One of git's objects. Every run that has the same content shares it."""

    id = models.TextField(primary_key=True)
    kind = models.TextField()
    size = models.BigIntegerField()
    # With zlib or, if there is a `base`, with Zstandard and that object as its dictionary.
    compressed = models.BinaryField()
    base = models.TextField(default="")

    class Meta:
        indexes = (models.Index(fields=["base"], condition=~Q(base=""), name="object_by_base"),)

    def __str__(self) -> str:
        return self.id


class WorkspaceRoot(models.Model):
    """A tree or a commit that a run needs, with all that it holds.

    Once the run is purged, the row has no run, until what only it held has been deleted.
    """

    run = models.ForeignKey(Run, models.PROTECT, null=True, related_name="+", db_index=False)
    root = models.TextField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["run", "root"], name="one_row_for_a_root"),)

    def __str__(self) -> str:
        return self.root
