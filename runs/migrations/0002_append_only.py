from django.db import migrations

TABLES = ("runs_journalentry", "runs_output", "runs_blob", "runs_file", "approvals_vote")
REFUSE = """
CREATE FUNCTION loopwarden_refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only',
        ERRCODE = 'integrity_constraint_violation';
END $$
"""
GUARD = """
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table}
FOR EACH STATEMENT EXECUTE FUNCTION loopwarden_refuse_change()
"""


class Migration(migrations.Migration):
    dependencies = [("runs", "0001_initial"), ("approvals", "0001_initial")]

    operations = [
        migrations.RunSQL([REFUSE, *(GUARD.format(table=table) for table in TABLES)]),
        # Here, because Django's own GIN index would need all of django.contrib.postgres.
        migrations.RunSQL(
            [
                "CREATE INDEX run_by_terms ON runs_runterms USING gin (terms)",
                "CREATE INDEX activity_by_terms ON runs_activity USING gin (terms)",
                "CREATE INDEX activity_by_people ON runs_activity USING gin (people)",
            ]
        ),
        migrations.RunSQL("INSERT INTO runs_revision (number) VALUES (1)"),
    ]
