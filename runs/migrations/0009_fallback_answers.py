from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0008_relay_leases")]

    operations = [
        migrations.AddField(
            "tally", "fallback_answers", models.IntegerField(db_default=0, default=0)
        )
    ]
