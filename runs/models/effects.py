"""What people make of an effect afterwards. The effect itself is a line of the audit."""

from django.db import models
from django.db.models import Q

from runs.models.reports import Activity


class Review(models.Model):
    """The latest verdict on an effect. Its run's journal has every one."""

    effect = models.OneToOneField(Activity, models.DO_NOTHING, primary_key=True)
    verdict = models.TextField()
    by = models.TextField()
    reason = models.TextField(default="")
    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.verdict


class Undo(models.Model):
    """An effect's one undo. Only one that certainly did nothing is replaced by another."""

    class State(models.TextChoices):
        OPEN = "open"
        DONE = "done"
        FAILED = "failed"

    effect = models.OneToOneField(Activity, models.DO_NOTHING, primary_key=True)
    # Not a foreign key: the effect stays undone when that run is purged.
    run = models.UUIDField(db_index=True)
    call = models.TextField()
    # The first of the runs that were approved together with that one.
    approval = models.UUIDField()
    state = models.TextField(choices=State, default=State.OPEN)
    # Why it is not done.
    detail = models.TextField(default="")
    tries = models.IntegerField(default=1)
    # The undo run that this one still waits for.
    after = models.UUIDField(null=True)

    class Meta:
        indexes = (models.Index(fields=["run"], condition=Q(state="open"), name="undo_open"),)

    def __str__(self) -> str:
        return self.state


class Sampling(models.Model):
    """A time during which a share of an agent's allowed effects is put up for review."""

    agent = models.TextField()
    percent = models.IntegerField()
    since = models.DateTimeField()
    until = models.DateTimeField(null=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["agent"], condition=Q(until=None), name="one_sampling"),
        )

    def __str__(self) -> str:
        return f"{self.agent} {self.percent}%"
