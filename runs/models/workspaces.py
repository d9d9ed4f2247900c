"""The tables that hold workspaces' files."""

from django.db import models

from runs.models.journal import Run


class WorkspaceObject(models.Model):
    """One of git's objects. Every run that has the same content shares it."""

    id = models.TextField(primary_key=True)
    kind = models.TextField()
    size = models.BigIntegerField()
    compressed = models.BinaryField()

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
