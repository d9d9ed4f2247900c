import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models

import runs.models.reports


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Blob",
            fields=[
                ("digest", models.TextField(primary_key=True, serialize=False)),
                ("text", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Breaker",
            fields=[
                ("service", models.TextField(primary_key=True, serialize=False)),
                ("failures", models.IntegerField(default=0)),
                ("error", models.TextField(default="")),
                ("opened_at", models.DateTimeField(null=True)),
                ("ask_at", models.DateTimeField(null=True)),
                (
                    "next_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("probes", models.IntegerField(default=0)),
                ("prober", models.UUIDField(null=True)),
                ("woken_at", models.DateTimeField(null=True)),
                ("batch", models.IntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Destination",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                (
                    "next_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("failures", models.IntegerField(default=0)),
                ("failing_since", models.DateTimeField(null=True)),
                ("error", models.TextField(default="")),
                ("delivered_at", models.DateTimeField(null=True)),
                ("dropped", models.IntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="File",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("name", models.TextField()),
                ("content", models.BinaryField()),
                ("described", models.TextField()),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                (
                    "kind",
                    models.TextField(
                        choices=[("loop", "Loop"), ("flow", "Flow"), ("external", "External")],
                        default="loop",
                    ),
                ),
                ("thread", models.TextField(default="")),
                ("agent", models.TextField()),
                ("model_label", models.TextField(default="")),
                ("title", models.TextField()),
                ("input_json", models.TextField()),
                ("labels", models.JSONField(default=dict)),
                ("link", models.TextField(default="")),
                ("is_practice", models.BooleanField(default=False)),
                ("dry_run", models.BooleanField(default=False)),
                ("started_by", models.TextField()),
                ("idempotency_key", models.TextField(default="")),
                ("start_digest", models.TextField(default="")),
                ("created_at", models.DateTimeField()),
                ("epoch", models.IntegerField(default=0)),
                ("seq", models.IntegerField(default=0)),
                ("head", models.BinaryField()),
                ("checkpoint_version", models.IntegerField(default=1)),
                ("checkpoint", models.TextField(default="{}")),
                ("state", models.TextField(default="queued")),
                ("reason", models.TextField(default="")),
                ("detail", models.TextField(default="")),
                ("budget", models.JSONField(default=dict)),
                ("spent", models.JSONField(default=dict)),
                ("spent_below", models.JSONField(null=True)),
                ("cost", models.DecimalField(decimal_places=20, default=0, max_digits=40)),
                ("worked_ms", models.BigIntegerField(default=0)),
                ("waited_ms", models.BigIntegerField(default=0)),
                ("output_json", models.TextField(default="null")),
                ("wake_at", models.DateTimeField(null=True)),
                ("blocked_on", models.TextField(default="")),
                ("blocked_needs", models.DecimalField(decimal_places=16, default=0, max_digits=40)),
                ("turn", models.BigIntegerField(default=0)),
                ("needs_attention", models.BooleanField(default=False)),
                ("updated_at", models.DateTimeField()),
                ("sealed_seq", models.IntegerField(default=0)),
                ("seal_key", models.TextField(default="")),
                ("seal", models.TextField(default="")),
                (
                    "follows",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="follow_ups",
                        to="runs.run",
                    ),
                ),
                (
                    "forked_from",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="forks",
                        to="runs.run",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="children",
                        to="runs.run",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="tree",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="OAuthToken",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("access", models.TextField(default="")),
                ("previous_access", models.TextField(default="")),
                ("refresh", models.TextField(default="")),
                (
                    "renew_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "renewing_until",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
        ),
        migrations.CreateModel(
            name="RateWindow",
            fields=[
                ("tool", models.TextField(primary_key=True, serialize=False)),
                ("sent_at", models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("encrypted", models.TextField()),
                ("author", models.TextField()),
                ("updated_at", models.DateTimeField(auto_now=True)),
            ],
        ),
        migrations.CreateModel(
            name="Seen",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "trigger",
                        "identity",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("trigger", models.TextField()),
                ("identity", models.TextField()),
                ("run", models.UUIDField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Server",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("offered_json", models.TextField(default="{}")),
                ("error", models.TextField(default="")),
                ("checked_at", models.DateTimeField(null=True)),
                (
                    "next_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tombstone",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("agent", models.TextField()),
                ("cost", models.DecimalField(decimal_places=20, max_digits=40)),
                ("start_key", models.TextField(db_index=True, default="")),
                ("statement", models.TextField()),
                ("key", models.TextField()),
                ("signature", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Trigger",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("next_at", models.DateTimeField(null=True)),
                ("error", models.TextField(default="")),
                ("refusal", models.TextField(default="")),
                ("refused_at", models.DateTimeField(null=True)),
                ("cursor_json", models.TextField(default="")),
                ("run", models.UUIDField(null=True)),
                ("call", models.TextField(default="")),
                ("seq", models.IntegerField(default=0)),
                ("delivered", models.IntegerField(default=0)),
                ("polled_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="UniqueEffect",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tool",
                        "value",
                        "nth",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("tool", models.TextField()),
                ("value", models.TextField()),
                ("nth", models.IntegerField()),
                ("run", models.UUIDField()),
                ("call", models.TextField()),
                (
                    "sent_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("outcome", models.TextField(default="")),
                ("repeat_allowed_by", models.TextField(default="")),
            ],
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("expires_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Halt",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("scope", models.TextField()),
                ("name", models.TextField(default="")),
                ("reason", models.TextField()),
                ("by", models.TextField()),
                ("created_at", models.DateTimeField()),
                ("in_flight", models.JSONField(default=list)),
                ("lifted_by", models.TextField(default="")),
                ("lifted_at", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("lifted_at", None)), fields=["id"], name="halt_in_force"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="runs.run",
                    ),
                ),
                ("epoch", models.IntegerField()),
                ("claimed_seq", models.IntegerField()),
                ("worker", models.TextField()),
                ("agent", models.TextField()),
                ("is_errand", models.BooleanField(default=False)),
                ("expires_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="JournalEntry",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run", "seq", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("at", models.BigIntegerField()),
                ("seq", models.IntegerField()),
                ("kind", models.TextField()),
                ("data", models.TextField()),
                ("hash", models.BinaryField()),
                ("reports", models.UUIDField(null=True)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="entries",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="FileUse",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run", "file", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "file",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="uses",
                        to="runs.file",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Asked",
            fields=[
                ("identity", models.TextField(primary_key=True, serialize=False)),
                ("seq", models.IntegerField()),
                ("call", models.TextField(default="")),
                ("fingerprint", models.TextField(default="")),
                ("is_collected", models.BooleanField(default=False)),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.run"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Activity",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("created_at", models.DateTimeField()),
                ("kind", models.TextField()),
                ("people", models.JSONField(default=list)),
                ("summary", models.TextField()),
                ("detail", models.TextField(default="")),
                ("outcome", models.TextField(default="")),
                ("agent", models.TextField(default="")),
                ("tool", models.TextField(default="")),
                ("rules", models.JSONField(default=list)),
                ("subject", models.TextField(default="")),
                ("waited_ms", models.BigIntegerField(null=True)),
                ("terms", runs.models.reports.Terms()),
                (
                    "run",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="activities",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Notification",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("destination", models.TextField()),
                ("event", models.TextField()),
                ("data", models.JSONField()),
                ("created_at", models.DateTimeField()),
                ("due_at", models.DateTimeField()),
                (
                    "retry_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("only_while_pending", models.UUIDField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["destination", "due_at"], name="notification_due")
                ],
            },
        ),
        migrations.CreateModel(
            name="Output",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run",
                        "digest",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("digest", models.TextField()),
                ("text", models.TextField()),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="outputs",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="PoolUse",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "pool",
                        "period",
                        "bucket",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("pool", models.TextField()),
                ("period", models.TextField()),
                ("bucket", models.TextField()),
                ("used", models.DecimalField(decimal_places=16, max_digits=40)),
                ("ceiling", models.DecimalField(decimal_places=16, max_digits=40, null=True)),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("used__lte", models.F("ceiling"))),
                        name="pool_within_its_ceiling",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="RunTerms",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("terms", runs.models.reports.Terms()),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.run"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Pin",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("pinned_json", models.TextField(default="")),
                ("change_json", models.TextField(default="")),
                ("missing", models.TextField(default="")),
                ("accepted_by", models.TextField(default="")),
                ("accepted_at", models.DateTimeField(null=True)),
                ("problem", models.TextField(default="")),
                (
                    "tool",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="runs.blob",
                    ),
                ),
                (
                    "server",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="pins",
                        to="runs.server",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run",
                        "at",
                        "kind",
                        "name",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("at", models.DateTimeField(db_index=True)),
                ("kind", models.TextField()),
                ("name", models.TextField()),
                ("calls", models.IntegerField()),
                ("failures", models.IntegerField()),
                ("cost", models.DecimalField(decimal_places=20, max_digits=40)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="tallies",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("outcome", models.TextField()),
                ("why", models.TextField()),
                ("event_json", models.TextField(default="")),
                (
                    "run",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="runs.run",
                    ),
                ),
                (
                    "trigger",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="runs.trigger",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Definition",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("section", models.TextField()),
                ("name", models.TextField()),
                ("version", models.IntegerField()),
                ("current", models.BooleanField(default=True)),
                ("author", models.TextField()),
                ("note", models.TextField(default="")),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "body",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="runs.blob",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("section", "name", "version"), name="one_per_version"
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("current", True)),
                        fields=("section", "name"),
                        name="one_current_version",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Loan",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="runs.run",
                    ),
                ),
                ("call", models.TextField()),
                ("node", models.TextField(default="")),
                ("item", models.IntegerField(default=0)),
                ("standing", models.TextField(default="working")),
                ("held", models.JSONField()),
                ("spent", models.JSONField(null=True)),
                ("is_due", models.BooleanField(default=False)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("is_due", True)), fields=["run"], name="loan_due"
                    )
                ],
            },
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["created_at", "id"], name="run_by_age"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["state", "created_at"], name="run_by_state"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["agent", "created_at"], name="run_by_agent"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("thread__gt", "")),
                fields=["thread", "created_at"],
                name="run_by_thread",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("wake_at__isnull", False)), fields=["wake_at"], name="run_due"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("state", "queued")), fields=["agent", "turn"], name="run_line"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("blocked_on__gt", "")),
                fields=["blocked_on", "blocked_needs"],
                name="run_held",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("needs_attention", True)),
                fields=["created_at"],
                name="run_needs_attention",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("started_by", "idempotency_key"),
                name="one_run_per_idempotency_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="journalentry",
            constraint=models.UniqueConstraint(
                condition=models.Q(("reports__isnull", False)),
                fields=("reports",),
                name="one_report_per_attempt",
            ),
        ),
        migrations.AddIndex(
            model_name="activity",
            index=models.Index(fields=["created_at", "id"], name="activity_by_age"),
        ),
        migrations.AddIndex(
            model_name="activity",
            index=models.Index(fields=["kind", "created_at"], name="activity_by_kind"),
        ),
        migrations.AddIndex(
            model_name="activity",
            index=models.Index(fields=["agent", "created_at"], name="activity_by_agent"),
        ),
        migrations.AddIndex(
            model_name="activity",
            index=models.Index(
                condition=models.Q(("tool", ""), _negated=True),
                fields=["tool", "created_at"],
                name="activity_by_tool",
            ),
        ),
        migrations.AddConstraint(
            model_name="pin",
            constraint=models.UniqueConstraint(fields=("server", "name"), name="one_pin_per_tool"),
        ),
    ]
