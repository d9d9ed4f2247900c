from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0004_held_events")]

    operations = [migrations.AddField("worker", "loop_lag", models.FloatField(db_default=0))]
