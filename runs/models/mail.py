"""How far each mailbox has been read, and which mails belong together."""

from django.db import models
from django.db.models.functions import Now

from runs.models.journal import Run


class Mailbox(models.Model):
    """The state of one mailbox that is read. Its lock lets one process deliver its mail."""

    name = models.TextField(primary_key=True)
    # Moved ahead by whichever worker is reading, which keeps the others away.
    next_at = models.DateTimeField(db_default=Now())
    # What the server received before this is old mail, and is never answered.
    since = models.DateTimeField(db_default=Now())
    # The account and folder, its UIDVALIDITY, and the last UID that has been dealt with.
    source = models.TextField(default="")
    validity = models.BigIntegerField(default=0)
    uid = models.BigIntegerField(default=0)
    # The messages up to this UID were there when this UIDVALIDITY was first seen.
    found_upto = models.BigIntegerField(default=0)
    read_at = models.DateTimeField(null=True)
    failing_since = models.DateTimeField(null=True)
    error = models.TextField(default="")

    def __str__(self) -> str:
        return self.name


class Mail(models.Model):
    """A mail that came in for a run, or that a run sent. Its content is in that run's journal."""

    id = models.TextField(primary_key=True)
    mailbox = models.TextField()
    message_id = models.TextField(db_index=True)
    thread = models.TextField(db_index=True)
    # None while the mail is held, or could not be delivered.
    run = models.ForeignKey(Run, models.PROTECT, null=True, related_name="+")
    at = models.DateTimeField(db_default=Now(), db_index=True)
    is_ours = models.BooleanField(default=False)
    # The addresses of its sender and its recipients, who may all write in its thread.
    people = models.JSONField(default=list)
    # For a mail that can be answered: the fields of a `runs.core.mail.writing.Answering`.
    answering = models.JSONField(null=True)

    def __str__(self) -> str:
        return self.message_id
