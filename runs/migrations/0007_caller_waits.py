import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0006_late_changes")]

    operations = [
        migrations.CreateModel(
            name="CallerWait",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("call", models.TextField()),
                ("request", models.TextField()),
                ("is_gone", models.BooleanField(default=False)),
                ("go_ahead_seq", models.IntegerField()),
                ("go_ahead_until", models.DateTimeField(null=True)),
                ("withdraw_at", models.DateTimeField(db_index=True)),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="runs.run"
                    ),
                ),
            ],
        )
    ]
