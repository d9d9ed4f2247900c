from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0007_caller_waits")]

    operations = [
        migrations.CreateModel(
            "RelayLease",
            [
                ("attempt", models.TextField(primary_key=True, serialize=False)),
                ("run", models.ForeignKey("runs.run", models.CASCADE, related_name="+")),
                ("expires_at", models.DateTimeField()),
            ],
        )
    ]
