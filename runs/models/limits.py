"""What runs share: halts, breakers, rate limits, pools and unique values."""

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Now


class Halt(models.Model):
    """A person's order that holds every call in its scope until it is lifted."""

    id = models.UUIDField(primary_key=True)
    scope = models.TextField()
    name = models.TextField(default="")
    reason = models.TextField()
    by = models.TextField()
    created_at = models.DateTimeField()
    in_flight = models.JSONField(default=list)
    lifted_by = models.TextField(default="")
    lifted_at = models.DateTimeField(null=True)

    class Meta:
        indexes = (models.Index(fields=["id"], condition=Q(lifted_at=None), name="halt_in_force"),)

    def __str__(self) -> str:
        return self.subject

    @property
    def subject(self) -> str:
        """What is halted, in words, such as "all effects" or "the tool refund"."""
        whole = {"all": "everything", "effects": "all effects", "triggers": "all triggers"}
        return whole.get(self.scope) or f"the {self.scope} {self.name}"


class Breaker(models.Model):
    """The breaker of one model server or tool service that has failed at some time."""

    service = models.TextField(primary_key=True)
    failures = models.IntegerField(default=0)
    error = models.TextField(default="")
    opened_at = models.DateTimeField(null=True)
    ask_at = models.DateTimeField(null=True)
    # While open, when the next probe may go. Afterwards, when the next `batch` of runs may.
    next_at = models.DateTimeField(db_default=Now())
    probes = models.IntegerField(default=0)
    # The run that is probing, for as long as it has a lease.
    prober = models.UUIDField(null=True)
    woken_at = models.DateTimeField(null=True)
    batch = models.IntegerField(default=0)

    def __str__(self) -> str:
        kind, _, address = self.service.partition(" ")
        subject = {"model": "model at", "tool": "service at", "database": "database at"}
        return f"The {subject.get(kind, kind)} {address}".strip()

    @property
    def is_of_a_model(self) -> bool:
        return self.service.startswith("model ")


class RateWindow(models.Model):
    """The times, in ms, of a tool's recent calls, which count against its `rate_limit`."""

    tool = models.TextField(primary_key=True)
    sent_at = models.JSONField(default=list)

    def __str__(self) -> str:
        return self.tool


class PoolUse(models.Model):
    """What is spent or reserved of a pool in a period. `bucket` is a `per` value's SHA-256."""

    pk = models.CompositePrimaryKey("pool", "period", "bucket")
    pool = models.TextField()
    period = models.TextField()
    bucket = models.TextField()
    used = models.DecimalField(max_digits=40, decimal_places=16)
    # The pool's limit, if the last change was a reservation. A settlement has none, because what
    # was really used must be recorded even if it is over the limit.
    ceiling = models.DecimalField(max_digits=40, decimal_places=16, null=True)

    WITHIN_ITS_CEILING = "pool_within_its_ceiling"

    class Meta:
        constraints = (
            models.CheckConstraint(
                condition=Q(used__lte=F("ceiling")), name="pool_within_its_ceiling"
            ),
        )

    def __str__(self) -> str:
        return f"{self.pool} {self.period}"


class UniqueEffect(models.Model):
    """An effect that was sent for one value of a tool's `unique`. `value` is its SHA-256."""

    pk = models.CompositePrimaryKey("tool", "value", "nth")
    tool = models.TextField()
    value = models.TextField()
    nth = models.IntegerField()
    # Not a foreign key: it must outlive its run.
    run = models.UUIDField()
    call = models.TextField()
    sent_at = models.DateTimeField(db_default=Now())
    # Empty while it is still being sent.
    outcome = models.TextField(default="")
    repeat_allowed_by = models.TextField(default="")

    def __str__(self) -> str:
        return f"{self.tool} {self.value}"
