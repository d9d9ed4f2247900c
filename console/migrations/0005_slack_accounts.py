import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("console", "0004_user_links_made"),
    ]

    operations = [
        migrations.CreateModel(
            name="SlackAccount",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("member", models.TextField(null=True, unique=True)),
                ("name", models.TextField(default="")),
                ("epoch", models.IntegerField()),
                ("code_digest", models.TextField(default="")),
                ("asked_at", models.DateTimeField()),
            ],
        ),
    ]
