"""The tables of runs and their journals, with the outputs and files that journals refer to."""

import uuid
from typing import Any

from django.db import connection, models
from django.db.models import Q
from django.db.models.functions import Now

from runs.core.format.checkpoints import CHECKPOINT_VERSION
from runs.core.format.status import Status
from runs.core.values import jsontext

INCOMPATIBLE = (
    "A newer version of Loopwarden wrote this run, so this version leaves it untouched. "
    "Upgrade every web and worker process."
)


_ANCESTORS = """
WITH RECURSIVE line (id, was_forked, depth) AS (
    SELECT %s::uuid, false, 0
    UNION ALL
    SELECT coalesce(forked_from_id, follows_id), forked_from_id IS NOT NULL, depth + 1
    FROM runs_run JOIN line USING (id) WHERE coalesce(forked_from_id, follows_id) IS NOT NULL
) SELECT id, was_forked FROM line WHERE depth > 0 ORDER BY depth DESC
"""


class Run(models.Model):
    """A run, with its checkpoint. After it is created, only `runs.journal` writes it."""

    class Kind(models.TextChoices):
        LOOP = "loop"
        FLOW = "flow"
        EXTERNAL = "external"
        UNDO = "undo"

    id = models.UUIDField(primary_key=True)
    kind = models.TextField(choices=Kind, default=Kind.LOOP)
    root = models.ForeignKey("self", models.PROTECT, related_name="tree")
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="children")
    forked_from = models.ForeignKey("self", models.PROTECT, null=True, related_name="forks")
    follows = models.ForeignKey("self", models.PROTECT, null=True, related_name="follow_ups")
    # What its starter finds it by: an AG-UI thread, an outside caller's key, or a trigger's.
    thread = models.TextField(default="")
    agent = models.TextField()
    # The number of its agent's version. A try and an undo have none.
    version = models.IntegerField(null=True)
    # The version on which it started, if it has been moved to another.
    first_version = models.IntegerField(null=True)
    # The backtest that it belongs to.
    backtest = models.UUIDField(null=True)
    model_label = models.TextField(default="")
    title = models.TextField()
    input_json = models.TextField()
    labels = models.JSONField(default=dict)
    link = models.TextField(default="")
    # True for a run of a demo agent, or a try of a tool or a model. Totals leave these out.
    is_practice = models.BooleanField(default=False)
    dry_run = models.BooleanField(default=False)
    started_by = models.TextField()
    idempotency_key = models.TextField(default="")
    start_digest = models.TextField(default="")
    created_at = models.DateTimeField()

    # Raised by every claim and every revocation. A worker commits only under the epoch it claimed.
    epoch = models.IntegerField(default=0)
    seq = models.IntegerField(default=0)
    head = models.BinaryField()
    checkpoint_version = models.IntegerField(default=1)
    checkpoint = models.TextField(default="{}")

    # Copied out of the checkpoint, for lists and for the sweeper.
    state = models.TextField(default=Status.QUEUED.value)
    reason = models.TextField(default="")
    detail = models.TextField(default="")
    budget = models.JSONField(default=dict)
    spent = models.JSONField(default=dict)
    # What its children have spent, as far as they have reported. No other figure here includes
    # that.
    spent_below = models.JSONField(null=True)
    cost = models.DecimalField(max_digits=40, decimal_places=20, default=0)
    worked_ms = models.BigIntegerField(default=0)
    waited_ms = models.BigIntegerField(default=0)
    output_json = models.TextField(default="null")
    wake_at = models.DateTimeField(null=True)
    blocked_on = models.TextField(default="")
    blocked_needs = models.DecimalField(max_digits=40, decimal_places=16, default=0)
    # Its place in its agent's line while it is queued; lower goes first.
    turn = models.BigIntegerField(default=0)
    needs_attention = models.BooleanField(default=False)
    updated_at = models.DateTimeField()

    # The signature over the journal's head when the run last stopped.
    sealed_seq = models.IntegerField(default=0)
    seal_key = models.TextField(default="")
    seal = models.TextField(default="")

    class Meta:
        # Nothing that changes with every step is indexed, so those updates stay in their page.
        indexes = (
            models.Index(fields=["created_at", "id"], name="run_by_age"),
            models.Index(fields=["state", "created_at"], name="run_by_state"),
            models.Index(fields=["agent", "created_at"], name="run_by_agent"),
            models.Index(
                fields=["thread", "created_at"], condition=Q(thread__gt=""), name="run_by_thread"
            ),
            models.Index(fields=["wake_at"], condition=Q(wake_at__isnull=False), name="run_due"),
            models.Index(fields=["agent", "turn"], condition=Q(state="queued"), name="run_line"),
            models.Index(
                fields=["blocked_on", "blocked_needs"],
                condition=Q(blocked_on__gt=""),
                name="run_held",
            ),
            models.Index(
                fields=["created_at"], condition=Q(needs_attention=True), name="run_needs_attention"
            ),
        )
        constraints = (
            models.UniqueConstraint(
                fields=["started_by", "idempotency_key"],
                condition=~Q(idempotency_key=""),
                name="one_run_per_idempotency_key",
            ),
        )

    def __str__(self) -> str:
        return self.title

    @classmethod
    def last_on(cls, thread: str, agent: str, started_by: str) -> "Run | None":
        """Return the newest run of this agent and starter on a thread, if there is one."""
        runs = cls.objects.filter(thread=thread, thread__gt="", agent=agent, started_by=started_by)
        return runs.order_by("-created_at").first()

    @staticmethod
    def ancestors_of(run_id: uuid.UUID) -> dict[uuid.UUID, bool]:
        """Return the runs that this run was forked from or follows up, oldest first.

        Each maps to whether the next run is a fork of it, and not a follow-up.
        """
        with connection.cursor() as cursor:
            cursor.execute(_ANCESTORS, [run_id])
            return dict(cursor.fetchall())

    @property
    def input(self) -> Any:
        return jsontext.parse(self.input_json)

    @property
    def output(self) -> Any:
        return jsontext.parse(self.output_json)

    @property
    def is_incompatible(self) -> bool:
        """Whether a newer version of Loopwarden wrote this run's checkpoint."""
        return self.checkpoint_version > CHECKPOINT_VERSION

    @property
    def shown_reason(self) -> str:
        return "incompatible_checkpoint" if self.is_incompatible else self.reason

    @property
    def shown_detail(self) -> str:
        return INCOMPATIBLE if self.is_incompatible else self.detail


class Loan(models.Model):
    """The budget lent to a child, as its parent last recorded it, and whether there is news."""

    run = models.OneToOneField(Run, models.PROTECT, primary_key=True, related_name="+")
    call = models.TextField()
    # For a flow's child: its node, its number there, and how that node counts it.
    node = models.TextField(default="")
    item = models.IntegerField(default=0)
    standing = models.TextField(default="working")
    held = models.JSONField()
    spent = models.JSONField(null=True)
    is_due = models.BooleanField(default=False)

    class Meta:
        indexes = (models.Index(fields=["run"], condition=Q(is_due=True), name="loan_due"),)

    def __str__(self) -> str:
        return self.call


class JournalEntry(models.Model):
    """One entry of a run's journal. The database refuses updates and deletes."""

    pk = models.CompositePrimaryKey("run", "seq")
    run = models.ForeignKey(Run, models.PROTECT, related_name="entries", db_index=False)
    at = models.BigIntegerField()
    seq = models.IntegerField()
    kind = models.TextField()
    # JSON as text: jsonb would reorder keys and rewrite numbers, and so change the hash.
    data = models.TextField()
    hash = models.BinaryField()
    # The attempt that this entry reports on, if it is a receipt or a usage report.
    reports = models.UUIDField(null=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["reports"],
                condition=Q(reports__isnull=False),
                name="one_report_per_attempt",
            ),
        )

    def __str__(self) -> str:
        return f"{self.seq} {self.kind}"


class Output(models.Model):
    """A tool's answer that is too large for an entry, which holds its SHA-256. Append-only."""

    pk = models.CompositePrimaryKey("run", "digest")
    run = models.ForeignKey(Run, models.PROTECT, related_name="outputs", db_index=False)
    digest = models.TextField()
    text = models.TextField()

    def __str__(self) -> str:
        return self.digest


class File(models.Model):
    """A file that runs use.

    Its id is a hash of its name and content, so a journal that names the id fixes both.
    """

    id = models.TextField(primary_key=True)
    name = models.TextField()
    content = models.BinaryField()
    # Its `Attachment`, as JSON.
    described = models.TextField()
    created_at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return self.name


class FileUse(models.Model):
    """A run's use of a file, by which a purge knows whether another run still needs the file."""

    pk = models.CompositePrimaryKey("run", "file")
    run = models.ForeignKey(Run, models.PROTECT, related_name="+", db_index=False)
    file = models.ForeignKey(File, models.PROTECT, related_name="uses")

    def __str__(self) -> str:
        return self.file_id


class Tombstone(models.Model):
    """What remains of a purged run. Append-only, and signed."""

    id = models.UUIDField(primary_key=True)
    agent = models.TextField()
    cost = models.DecimalField(max_digits=40, decimal_places=20)
    # The SHA-256 of its starter and Idempotency-Key, which must never start a second run.
    start_key = models.TextField(default="", db_index=True)
    statement = models.TextField()
    key = models.TextField()
    signature = models.TextField()

    def __str__(self) -> str:
        return str(self.id)
