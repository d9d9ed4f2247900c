"""The tables of the outbox: notifications that wait to be delivered, and their destinations."""

from django.db import models
from django.db.models.functions import Now


class Notification(models.Model):
    """A message that waits for delivery to one destination.

    It is written in the commit that it tells of, and deleted once it is delivered.
    """

    id = models.UUIDField(primary_key=True)
    destination = models.TextField()
    event = models.TextField()
    data = models.JSONField()
    created_at = models.DateTimeField()
    due_at = models.DateTimeField()
    # Moved ahead when the receiver rejects this notification, so that the others go on.
    retry_at = models.DateTimeField(db_default=Now())
    # For an escalation: it is dropped if this request has been settled by then.
    only_while_pending = models.UUIDField(null=True)

    class Meta:
        indexes = (models.Index(fields=["destination", "due_at"], name="notification_due"),)

    def __str__(self) -> str:
        return f"{self.event} to {self.destination}"


class Destination(models.Model):
    """How deliveries to one destination are going."""

    name = models.TextField(primary_key=True)
    # Moved ahead by whichever worker is delivering, which keeps the others away.
    next_at = models.DateTimeField(db_default=Now())
    failures = models.IntegerField(default=0)
    failing_since = models.DateTimeField(null=True)
    error = models.TextField(default="")
    delivered_at = models.DateTimeField(null=True)
    dropped = models.IntegerField(default=0)
    # For Slack: why a worker cannot hear its buttons.
    socket_error = models.TextField(default="", db_default="")

    def __str__(self) -> str:
        return self.name


class SlackMessage(models.Model):
    """The message in Slack that stands for a request, and is kept in step with it."""

    id = models.UUIDField(primary_key=True)
    destination = models.TextField()
    request = models.ForeignKey("approvals.Request", models.CASCADE, related_name="+")
    # Where it is. Both are empty until it has been posted.
    channel = models.TextField(default="")
    ts = models.TextField(default="")
    # The digest of what it shows.
    shown = models.TextField(default="")

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["destination", "request"], name="one_slack_message"),
        )

    def __str__(self) -> str:
        return f"{self.request_id} in {self.destination}"
