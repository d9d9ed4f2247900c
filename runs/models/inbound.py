"""What the endpoints and triggers remember, so that nothing which is sent again happens again."""

from django.db import models
from django.db.models.functions import Now

from runs.models.journal import Run


class Asked(models.Model):
    """An outside caller's tool call, or a message on a thread, and where the journal has it."""

    # The SHA-256 of whatever makes a request the same one.
    identity = models.TextField(primary_key=True)
    run = models.ForeignKey(Run, models.PROTECT, related_name="+")
    seq = models.IntegerField()
    call = models.TextField(default="")
    fingerprint = models.TextField(default="")
    is_collected = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.identity


class CallerWait(models.Model):
    """One request's wait for a call that leaves only while its caller waits.

    A row is written under its run's lock. See `runs.launch.caller_waits`.
    """

    id = models.UUIDField(primary_key=True)
    run = models.ForeignKey(Run, models.PROTECT, related_name="+")
    call = models.TextField()
    # The SHA-256 of the caller and of its id for the request, by which it may cancel the wait.
    request = models.TextField()
    is_gone = models.BooleanField(default=False)
    # The call may leave until then, unless the run has waited or stopped after that entry.
    go_ahead_seq = models.IntegerField()
    go_ahead_until = models.DateTimeField(null=True)
    # The call is withdrawn when all of its waits are past this.
    withdraw_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.call


class Trigger(models.Model):
    """The state of one trigger. Its lock lets one process at a time act for the trigger."""

    name = models.TextField(primary_key=True)
    next_at = models.DateTimeField(null=True)
    # Why its last attempt failed, and why the last sender was turned away.
    error = models.TextField(default="")
    refusal = models.TextField(default="")
    refused_at = models.DateTimeField(null=True)

    # For a poll: its cursor as JSON, the run that reads for it, and the read that is under way.
    cursor_json = models.TextField(default="")
    run = models.UUIDField(null=True)
    call = models.TextField(default="")
    seq = models.IntegerField(default=0)
    # How many of that read's items have been delivered.
    delivered = models.IntegerField(default=0)
    polled_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.name


class Seen(models.Model):
    """An event that a trigger has had, by the SHA-256 of its identity.

    The row outlives its run, and its trigger.
    """

    pk = models.CompositePrimaryKey("trigger", "identity")
    trigger = models.TextField()
    identity = models.TextField()
    run = models.UUIDField(null=True)

    def __str__(self) -> str:
        return self.identity


class Delivery(models.Model):
    """A tick, a webhook or a polled item, and why it did or did not start a run."""

    trigger = models.ForeignKey(Trigger, models.CASCADE, related_name="deliveries")
    at = models.DateTimeField(db_default=Now())
    outcome = models.TextField()
    why = models.TextField()
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="+")
    # The other fields are only for an event that failed or is held, to deliver it later.
    event_json = models.TextField(default="")
    # The digests of what the sender calls the event, as in `Seen.identity`.
    identities = models.JSONField(null=True)
    # The `Run.thread` of the runs that have the same `key` as this event.
    thread = models.TextField(db_default="", default="")
    size = models.BigIntegerField(db_default=0, default=0)

    class Meta:
        indexes = (
            models.Index(
                fields=["trigger", "id"], condition=models.Q(outcome="held"), name="held_events"
            ),
        )

    def __str__(self) -> str:
        return self.why


class DeliveryFile(models.Model):
    """A file of an event that failed or is held.

    It is not kept as a `File`, because that could be purged with another run.
    """

    delivery = models.ForeignKey(Delivery, models.CASCADE, related_name="files")
    name = models.TextField()
    content = models.BinaryField()

    def __str__(self) -> str:
        return self.name
