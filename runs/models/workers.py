"""The tables of workers, and of the leases that processes have on runs and on model calls."""

from datetime import timedelta

from django.db import models
from django.db.models.functions import Now

from runs.models.journal import Run


class Lease(models.Model):
    """A worker's right to advance a run.

    It has a table of its own, so that heartbeats never lock the run's row.
    """

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True)
    epoch = models.IntegerField()
    claimed_seq = models.IntegerField()
    worker = models.TextField()
    agent = models.TextField()
    # Whether the run was claimed past a limit, only to carry out a decision. It may then not call
    # the model.
    is_errand = models.BooleanField(default=False)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.worker


class Worker(models.Model):
    """A worker process, which counts as alive until `expires_at`."""

    id = models.TextField(primary_key=True)
    expires_at = models.DateTimeField()
    # The most seconds by which its event loop was late in the last minute.
    loop_lag = models.FloatField(db_default=0)
    # Why it cannot confine a program, or "" if it can. Null until the configuration needs that.
    sandbox_problem = models.TextField(null=True)  # noqa: DJ001

    def __str__(self) -> str:
        return self.id

    @classmethod
    def any_alive(cls) -> bool:
        return cls.objects.filter(expires_at__gt=Now()).exists()

    @classmethod
    def any_has_a_sandbox(cls) -> bool:
        return cls.objects.filter(expires_at__gt=Now(), sandbox_problem="").exists()

    @classmethod
    def why_none_has_a_sandbox(cls) -> str:
        """Return one live worker's problem if none has a sandbox, or else ""."""
        tried = cls.objects.filter(expires_at__gt=Now()).exclude(sandbox_problem=None)
        return min(
            (each or "" for each in tried.values_list("sandbox_problem", flat=True)), default=""
        )

    @classmethod
    def forget_the_long_dead(cls) -> None:
        """Delete the rows of workers that expired more than a day ago."""
        cls.objects.filter(expires_at__lt=Now() - timedelta(days=1)).delete()


class RelayLease(models.Model):
    """A web process's sign that it is still relaying a model call for an outside caller."""

    attempt = models.TextField(primary_key=True)
    run = models.ForeignKey(Run, models.CASCADE, related_name="+")
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.attempt
