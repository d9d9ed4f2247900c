"""The tables of backtests, and of the sets of runs that people keep for them."""

from django.db import models
from django.db.models import Q

from runs.models.journal import Run


class Backtest(models.Model):
    """A try of one version of an agent on past runs. Its cases are runs of their own."""

    class State(models.TextChoices):
        RUNNING = "running"
        DONE = "done"
        STOPPED = "stopped"

    id = models.UUIDField(primary_key=True)
    agent = models.TextField()
    version = models.IntegerField()
    # The version that is tried beside it, if any.
    live_version = models.IntegerField(null=True)
    # Each version's prompt as it was at the start, by its number.
    prompts = models.JSONField()
    # Only the dimensions that are limited.
    budget = models.JSONField()
    # What the cases that have ended cost.
    spent = models.JSONField(null=True)
    projected = models.DecimalField(max_digits=40, decimal_places=20)
    state = models.TextField(choices=State, default=State.RUNNING)
    # Why it stopped, or is stopping.
    detail = models.TextField(default="")
    started_by = models.TextField()
    created_at = models.DateTimeField()

    class Meta:
        indexes = (
            models.Index(fields=["agent", "created_at"], name="backtest_by_agent"),
            models.Index(fields=["id"], condition=Q(state="running"), name="backtest_running"),
        )

    def __str__(self) -> str:
        return f"{self.agent} v{self.version}"


class BacktestCase(models.Model):
    """One version's try on one past run."""

    class State(models.TextChoices):
        WAITING = "waiting"
        OPEN = "open"
        ENDED = "ended"

    backtest = models.ForeignKey(Backtest, models.CASCADE, related_name="cases", db_index=False)
    # Not foreign keys: the case stays in the count when either run is purged.
    source = models.UUIDField(db_index=True)
    run = models.UUIDField(null=True, db_index=True)
    is_live = models.BooleanField(default=False)
    state = models.TextField(choices=State, default=State.WAITING)
    # An even share of the budget was too little for it, so it waits for its whole one.
    needs_more = models.BooleanField(default=False)
    # A `Comparison`, as JSON. It is erased when its past run is purged.
    result_json = models.TextField(default="")

    class Meta:
        indexes = (models.Index(fields=["backtest", "state", "id"], name="case_in_turn"),)

    def __str__(self) -> str:
        return str(self.source)


class SavedRun(models.Model):
    """A run in one of its agent's named sets. Retention leaves it alone."""

    name = models.TextField()
    run = models.ForeignKey(Run, models.PROTECT, related_name="+")

    class Meta:
        constraints = (models.UniqueConstraint(fields=["name", "run"], name="once_in_a_set"),)

    def __str__(self) -> str:
        return self.name
