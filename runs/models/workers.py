from datetime import timedelta

from django.db import models
from django.db.models.functions import Now

from runs.models.journal import Run


class Lease(models.Model):
    """A worker's hold on a running run. Kept apart, so that heartbeats never lock the run."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True)
    epoch = models.IntegerField()
    claimed_seq = models.IntegerField()
    worker = models.TextField()
    agent = models.TextField()
    # Claimed past a limit, only to carry out a decision. It may not call the model.
    is_errand = models.BooleanField(default=False)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.worker


class Worker(models.Model):
    id = models.TextField(primary_key=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.id

    @classmethod
    def any_alive(cls) -> bool:
        return cls.objects.filter(expires_at__gt=Now()).exists()

    @classmethod
    def forget_the_long_dead(cls) -> None:
        cls.objects.filter(expires_at__lt=Now() - timedelta(days=1)).delete()
