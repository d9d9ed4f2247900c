import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0011_mail_and_memory"),
    ]

    operations = [
        migrations.CreateModel(
            name="Review",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        serialize=False,
                        to="runs.activity",
                    ),
                ),
                ("verdict", models.TextField()),
                ("by", models.TextField()),
                ("reason", models.TextField(default="")),
                ("at", models.DateTimeField()),
            ],
        ),
        migrations.AddField(
            model_name="activity",
            name="arguments_json",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="activity",
            name="version",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="definition",
            name="is_draft",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="backtest",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="version",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="first_version",
            field=models.IntegerField(null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="kind",
            field=models.TextField(
                choices=[
                    ("loop", "Loop"),
                    ("flow", "Flow"),
                    ("external", "External"),
                    ("undo", "Undo"),
                ],
                default="loop",
            ),
        ),
        migrations.CreateModel(
            name="AgentDraft",
            fields=[
                ("agent", models.TextField(primary_key=True, serialize=False)),
                ("percent", models.IntegerField(default=0)),
                ("since", models.DateTimeField(null=True)),
                ("until", models.DateTimeField(null=True)),
                ("limits", models.JSONField(default=dict)),
                ("stopped_because", models.TextField(default="")),
                (
                    "definition",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="runs.definition",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Backtest",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("agent", models.TextField()),
                ("version", models.IntegerField()),
                ("live_version", models.IntegerField(null=True)),
                ("prompts", models.JSONField()),
                ("budget", models.JSONField()),
                ("spent", models.JSONField(null=True)),
                ("projected", models.DecimalField(decimal_places=20, max_digits=40)),
                (
                    "state",
                    models.TextField(
                        choices=[("running", "Running"), ("done", "Done"), ("stopped", "Stopped")],
                        default="running",
                    ),
                ),
                ("detail", models.TextField(default="")),
                ("started_by", models.TextField()),
                ("created_at", models.DateTimeField()),
            ],
            options={
                "indexes": [
                    models.Index(fields=["agent", "created_at"], name="backtest_by_agent"),
                    models.Index(
                        condition=models.Q(("state", "running")),
                        fields=["id"],
                        name="backtest_running",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Sampling",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("agent", models.TextField()),
                ("percent", models.IntegerField()),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("until", None)), fields=("agent",), name="one_sampling"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Undo",
            fields=[
                (
                    "effect",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        serialize=False,
                        to="runs.activity",
                    ),
                ),
                ("run", models.UUIDField(db_index=True)),
                ("call", models.TextField()),
                ("approval", models.UUIDField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("open", "Open"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                        ],
                        default="open",
                    ),
                ),
                ("detail", models.TextField(default="")),
                ("tries", models.IntegerField(default=1)),
                ("after", models.UUIDField(null=True)),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("state", "open")), fields=["run"], name="undo_open"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="BacktestCase",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("source", models.UUIDField(db_index=True)),
                ("run", models.UUIDField(db_index=True, null=True)),
                ("is_live", models.BooleanField(default=False)),
                (
                    "state",
                    models.TextField(
                        choices=[("waiting", "Waiting"), ("open", "Open"), ("ended", "Ended")],
                        default="waiting",
                    ),
                ),
                ("needs_more", models.BooleanField(default=False)),
                ("result_json", models.TextField(default="")),
                (
                    "backtest",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="cases",
                        to="runs.backtest",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["backtest", "state", "id"], name="case_in_turn")],
            },
        ),
        migrations.CreateModel(
            name="SavedRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.run"
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("name", "run"), name="once_in_a_set")
                ],
            },
        ),
    ]
