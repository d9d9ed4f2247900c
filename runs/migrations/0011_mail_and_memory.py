import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0002_a_second_vote_can_settle"),
        ("runs", "0010_workspaces"),
    ]

    operations = [
        migrations.CreateModel(
            name="Mailbox",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                (
                    "next_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "since",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("source", models.TextField(default="")),
                ("validity", models.BigIntegerField(default=0)),
                ("uid", models.BigIntegerField(default=0)),
                ("found_upto", models.BigIntegerField(default=0)),
                ("read_at", models.DateTimeField(null=True)),
                ("failing_since", models.DateTimeField(null=True)),
                ("error", models.TextField(default="")),
            ],
        ),
        migrations.AddField(
            model_name="destination",
            name="socket_error",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="oauthtoken",
            name="client",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.CreateModel(
            name="Mail",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("mailbox", models.TextField()),
                ("message_id", models.TextField(db_index=True)),
                ("thread", models.TextField(db_index=True)),
                (
                    "at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), db_index=True
                    ),
                ),
                ("is_ours", models.BooleanField(default=False)),
                ("people", models.JSONField(default=list)),
                ("answering", models.JSONField(null=True)),
                (
                    "run",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Note",
            fields=[
                ("number", models.BigAutoField(primary_key=True, serialize=False)),
                ("id", models.TextField(unique=True)),
                ("memory", models.TextField()),
                ("scope", models.TextField()),
                ("text", models.TextField()),
                ("version", models.IntegerField(default=1)),
                ("agent", models.TextField(default="")),
                ("run", models.UUIDField(null=True)),
                ("author", models.TextField(default="")),
                ("approved_by", models.JSONField(default=list)),
                ("allowed_by", models.JSONField(default=list)),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "changed_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["memory", "scope"], name="notes_of_a_scope")],
            },
        ),
        migrations.CreateModel(
            name="NoteUse",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "note",
                        "run",
                        "version",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("version", models.IntegerField()),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "note",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="uses",
                        to="runs.note",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.run"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="SlackMessage",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("destination", models.TextField()),
                ("channel", models.TextField(default="")),
                ("ts", models.TextField(default="")),
                ("shown", models.TextField(default="")),
                (
                    "request",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="approvals.request",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("destination", "request"), name="one_slack_message"
                    )
                ],
            },
        ),
    ]
