import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="SigningKey",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("public", models.TextField()),
                ("encrypted_private", models.TextField()),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Request",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("kind", models.TextField()),
                ("subject", models.UUIDField(db_index=True, null=True)),
                ("part", models.TextField(default="")),
                ("digest", models.TextField()),
                ("summary", models.TextField()),
                ("tool", models.TextField(default="")),
                ("arguments_json", models.TextField(default="null")),
                ("facts_json", models.TextField(default="{}")),
                ("groups", models.JSONField(default=list)),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("decided", "Decided"),
                            ("expired", "Expired"),
                            ("withdrawn", "Withdrawn"),
                        ],
                        default="pending",
                    ),
                ),
                ("round", models.IntegerField(default=1)),
                ("closed_because", models.TextField(default="")),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(null=True)),
                ("closed_at", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(fields=["created_at", "id"], name="request_by_age"),
                    models.Index(
                        condition=models.Q(("state", "pending")),
                        fields=["expires_at"],
                        name="request_pending",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(
                            ("subject", None), models.Q(("state", "withdrawn"), _negated=True)
                        ),
                        fields=("part",),
                        name="one_request_per_shared_cause",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Vote",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("round", models.IntegerField()),
                ("by", models.TextField()),
                ("verdict", models.TextField()),
                ("reason", models.TextField(default="")),
                ("answer", models.TextField(default="")),
                ("counts_for", models.JSONField(default=list)),
                ("at", models.DateTimeField()),
                ("decisive", models.BooleanField()),
                ("statement", models.TextField()),
                ("signature", models.TextField()),
                (
                    "key",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="approvals.signingkey",
                    ),
                ),
                (
                    "request",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="votes",
                        to="approvals.request",
                    ),
                ),
            ],
            options={
                "ordering": ("id",),
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("decisive", True)),
                        fields=("request",),
                        name="one_decision_per_request",
                    ),
                    models.UniqueConstraint(
                        fields=("request", "round", "by", "verdict"), name="one_vote_per_person"
                    ),
                ],
            },
        ),
    ]
