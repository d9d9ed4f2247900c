from django.db import migrations

# For each table, when one of its rows may be deleted: only in a purge that left a tombstone.
PURGED = {
    "runs_journalentry": "EXISTS (SELECT FROM runs_tombstone WHERE id = OLD.run_id)",
    "runs_output": "EXISTS (SELECT FROM runs_tombstone WHERE id = OLD.run_id)",
    "approvals_vote": """EXISTS (
        SELECT FROM approvals_request AS request JOIN runs_tombstone AS gone ON gone.id = subject
        WHERE request.id = OLD.request_id
    )""",
    "runs_file": """current_setting('loopwarden.purging', true) = 'on'
        AND NOT EXISTS (SELECT FROM runs_fileuse WHERE file_id = OLD.id)""",
    "runs_blob": "false",
    "runs_tombstone": "false",
}

GUARD = """
CREATE FUNCTION {table}_guard() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        IF {purged} THEN
            RETURN OLD;
        END IF;
    END IF;
    RAISE EXCEPTION USING MESSAGE = TG_TABLE_NAME || ' is append-only',
        ERRCODE = 'integrity_constraint_violation';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR TRUNCATE ON {table}
FOR EACH STATEMENT EXECUTE FUNCTION {table}_guard();
CREATE TRIGGER purge_only BEFORE DELETE ON {table}
FOR EACH ROW EXECUTE FUNCTION {table}_guard()
"""


class Migration(migrations.Migration):
    dependencies = [("runs", "0001_initial"), ("approvals", "0001_initial")]

    operations = [
        migrations.RunSQL(
            [GUARD.format(table=table, purged=when) for table, when in PURGED.items()]
        ),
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
