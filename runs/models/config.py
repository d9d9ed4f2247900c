"""The tables of the configuration: its definitions, its revision and its secrets."""

from django.db import connection, models
from django.db.models import Q
from django.db.models.functions import Now

from runs.core.values import jsontext
from runs.system.advisory_locks import Lock


class Blob(models.Model):
    """Text that journals refer to by its SHA-256: definitions and prompts. Append-only."""

    digest = models.TextField(primary_key=True)
    text = models.TextField()

    def __str__(self) -> str:
        return self.digest

    @staticmethod
    def keep(text: str) -> str:
        """Store the text unless it is there already, and return its digest."""
        blob = Blob(digest=jsontext.digest(text), text=text)
        Blob.objects.bulk_create([blob], ignore_conflicts=True)
        return blob.digest


class Revision(models.Model):
    """The one row that numbers the configuration's revisions.

    Every worker's commit compares this number, so a change binds the very next call that is sent.
    """

    number = models.BigIntegerField()

    def __str__(self) -> str:
        return str(self.number)

    @classmethod
    def advance(cls) -> None:
        """Raise the number, and note that this transaction has done so."""
        Lock.REVISION.take("")
        with connection.cursor() as cursor:
            cursor.execute(
                "UPDATE runs_revision SET number = number + 1 "
                "RETURNING set_config('loopwarden.revising', 'on', true)"
            )

    @classmethod
    def hold(cls) -> None:
        """Keep the configuration as it is until this transaction ends. Many may do so at once."""
        # Sharers of a row pass whoever waits to change it, so a stream of them could keep a halt
        # waiting. An advisory lock has a queue.
        Lock.REVISION.take("", shared=True)
        with connection.cursor() as cursor:
            cursor.execute("SELECT FROM runs_revision FOR SHARE")

    @classmethod
    def read(cls, *, lock: bool = False) -> tuple[int, bool]:
        """Return the number, and whether this transaction has raised it."""
        if lock:
            Lock.REVISION.take("")
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT number, current_setting('loopwarden.revising', true) FROM runs_revision"
                + " FOR UPDATE" * lock
            )
            number, revising = cursor.fetchone()
        return number, revising == "on"


class Definition(models.Model):
    """One version of a definition. A version without a body is a deletion."""

    section = models.TextField()
    name = models.TextField()
    version = models.IntegerField()
    current = models.BooleanField(default=True)
    # A draft of an agent takes the next number, and keeps it when it is published.
    is_draft = models.BooleanField(default=False, db_default=False)
    body = models.ForeignKey(Blob, models.PROTECT, null=True, related_name="+", db_index=False)
    author = models.TextField()
    note = models.TextField(default="")
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["section", "name", "version"], name="one_per_version"),
            models.UniqueConstraint(
                fields=["section", "name"], condition=Q(current=True), name="one_current_version"
            ),
        )

    def __str__(self) -> str:
        return f"{self.section}.{self.name} v{self.version}"


class AgentDraft(models.Model):
    """An agent's draft, and the share of its new runs that the draft gets."""

    agent = models.TextField(primary_key=True)
    definition = models.OneToOneField(Definition, models.PROTECT, related_name="+")
    percent = models.IntegerField(default=0)
    # Its latest rollout: when that was, what stops it, and why it did stop.
    since = models.DateTimeField(null=True)
    until = models.DateTimeField(null=True)
    limits = models.JSONField(default=dict)
    stopped_because = models.TextField(default="")

    def __str__(self) -> str:
        return self.agent


class Secret(models.Model):
    name = models.TextField(primary_key=True)
    encrypted = models.TextField()
    author = models.TextField()
    updated_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return self.name


class EarlierSecret(models.Model):
    """A value that a secret had before it was replaced or deleted. It is still struck."""

    name = models.TextField()
    encrypted = models.TextField()

    def __str__(self) -> str:
        return self.name


class OAuthToken(models.Model):
    """The tokens of one OAuth client, encrypted. `key` changes with its credentials."""

    key = models.TextField(primary_key=True)
    access = models.TextField(default="")
    previous_access = models.TextField(default="")
    refresh = models.TextField(default="")
    # For a server that an admin has connected: its OAuth client as JSON, until its access ends.
    client = models.TextField(default="", db_default="")
    renew_at = models.DateTimeField(db_default=Now())
    # Set by the one worker that is asking for a new token.
    renewing_until = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return self.key
