"""The tables that the dashboard, the audit and the search read.

Each row is written in the same transaction as what it reports.
"""

from typing import Any

from django.db import models
from django.db.models import Q

from runs.models.journal import Run


class Terms(models.TextField):
    """A `tsvector` column, whose content `runs.core.values.search_terms` writes."""

    def db_type(self, connection: Any) -> str:
        return "tsvector"


@Terms.register_lookup
class Matches(models.Lookup):
    """The lookup `terms__matches`, which tests a `Terms` column against a `tsquery`."""

    lookup_name = "matches"

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        column, first = self.process_lhs(compiler, connection)
        query, second = self.process_rhs(compiler, connection)
        return f"{column} @@ {query}::tsquery", [*first, *second]


class Tally(models.Model):
    """One run's calls to one model or tool, in one quarter of an hour."""

    pk = models.CompositePrimaryKey("run", "at", "kind", "name")
    run = models.ForeignKey(Run, models.PROTECT, related_name="tallies", db_index=False)
    at = models.DateTimeField(db_index=True)
    kind = models.TextField()
    name = models.TextField()
    calls = models.IntegerField()
    failures = models.IntegerField()
    cost = models.DecimalField(max_digits=40, decimal_places=20)
    # The calls that a model answered in place of the agent's own.
    fallback_answers = models.IntegerField(default=0, db_default=0)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class RunTerms(models.Model):
    """The search terms of a stretch of one journal."""

    run = models.ForeignKey(Run, models.PROTECT, related_name="+")
    terms = Terms()

    def __str__(self) -> str:
        return str(self.run_id)


class Activity(models.Model):
    """One line of the audit."""

    id = models.UUIDField(primary_key=True)
    created_at = models.DateTimeField()
    kind = models.TextField()
    # Who did it; for an effect, who authorized it.
    people = models.JSONField(default=list)
    summary = models.TextField()
    # A person's reason, or the start of a receipt.
    detail = models.TextField(default="")
    # An effect's fate, or a decision's verdict.
    outcome = models.TextField(default="")
    run = models.ForeignKey(Run, models.PROTECT, null=True, related_name="activities")
    agent = models.TextField(default="")
    tool = models.TextField(default="")
    # The rules that asked for a decision, or that allowed an effect.
    rules = models.JSONField(default=list)
    # The call, the request that was decided, or the `section/name/version` that was stored.
    subject = models.TextField(default="")
    # On the vote that settled a request: how long the request had been open.
    waited_ms = models.BigIntegerField(null=True)
    # For an effect: its arguments, and the version that its run was on.
    arguments_json = models.TextField(default="", db_default="")
    version = models.IntegerField(null=True)
    terms = Terms()

    class Meta:
        indexes = (
            models.Index(fields=["created_at", "id"], name="activity_by_age"),
            models.Index(fields=["kind", "created_at"], name="activity_by_kind"),
            models.Index(fields=["agent", "created_at"], name="activity_by_agent"),
            models.Index(
                fields=["tool", "created_at"], condition=~Q(tool=""), name="activity_by_tool"
            ),
            models.Index(
                fields=["subject"],
                condition=Q(outcome__in=("edit", "revoke")),
                name="activity_second_thoughts",
            ),
        )

    def __str__(self) -> str:
        return self.summary
