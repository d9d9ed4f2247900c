from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0009_fallback_answers")]

    operations = [
        migrations.AddField("worker", "sandbox_problem", models.TextField(null=True)),
        migrations.CreateModel(
            "WorkspaceObject",
            [
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("kind", models.TextField()),
                ("size", models.BigIntegerField()),
                ("compressed", models.BinaryField()),
                ("base", models.TextField(default="")),
            ],
            options={
                "indexes": [
                    models.Index(
                        fields=["base"], condition=~models.Q(base=""), name="object_by_base"
                    )
                ]
            },
        ),
        migrations.CreateModel(
            "WorkspaceRoot",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        "runs.run", models.PROTECT, null=True, related_name="+", db_index=False
                    ),
                ),
                ("root", models.TextField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("run", "root"), name="one_row_for_a_root")
                ]
            },
        ),
    ]
