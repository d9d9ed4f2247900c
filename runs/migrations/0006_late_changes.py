from collections.abc import Iterator

from django.db import migrations, models

# `runs.reports.late_changes` says what this is for. It is no model, so no backup holds it.
TABLE = """
CREATE TABLE runs_latechange (
    since timestamptz NOT NULL,
    until timestamptz NOT NULL,
    made_by xid8 NOT NULL DEFAULT pg_current_xact_id(),
    made_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX late_change_by_transaction ON runs_latechange (made_by);
CREATE INDEX late_change_by_age ON runs_latechange (made_at)
"""
NOTE = """
CREATE FUNCTION {table}_late() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO runs_latechange (since, until) VALUES (least({since}), greatest({until}));
    RETURN NULL;
END $$
"""
TRIGGER = """
CREATE TRIGGER late_{event} AFTER {event} ON {table} FOR EACH ROW WHEN ({when})
EXECUTE FUNCTION {table}_late();
ALTER TABLE {table} ENABLE ALWAYS TRIGGER late_{event}
"""
LATE = "< now() - interval '1 hour'"
ENDED = "IN ('succeeded', 'failed', 'cancelled')"
SORTED_BY = "({row}.created_at, {row}.labels, {row}.is_practice, {row}.dry_run)"
CREATED, AT = "OLD.created_at, NEW.created_at", "OLD.at, NEW.at"
# For each table: the times from and until which a row counts, and when its insert, its update and
# its delete are late.
WATCHED = {
    "runs_run": (
        CREATED,
        f"{CREATED}, OLD.updated_at, NEW.updated_at",
        f"NEW.created_at {LATE}",
        f"least({CREATED}) {LATE} AND (OLD.state {ENDED} OR NEW.state {ENDED}"
        f" OR {SORTED_BY.format(row='OLD')} <> {SORTED_BY.format(row='NEW')})",
        f"OLD.created_at {LATE}",
    ),
    "runs_tally": (AT, AT, f"NEW.at {LATE}", f"least({AT}) {LATE}", f"OLD.at {LATE}"),
    # Taking an approval back changes how that earlier approval counts.
    "runs_activity": (
        f"{CREATED}, (SELECT min(created_at) FROM runs_activity"
        " WHERE NEW.outcome = 'revoke' AND run_id = NEW.run_id AND subject = NEW.subject)",
        CREATED,
        f"NEW.kind = 'decision' AND (NEW.created_at {LATE} OR NEW.outcome = 'revoke')",
        f"NEW.kind = 'decision' AND least({CREATED}) {LATE}",
        f"OLD.kind = 'decision' AND OLD.created_at {LATE}",
    ),
}


def statements() -> Iterator[str]:
    yield TABLE
    for table, (since, until, *conditions) in WATCHED.items():
        yield NOTE.format(table=table, since=since, until=until)
        for event, when in zip(("insert", "update", "delete"), conditions, strict=True):
            yield TRIGGER.format(table=table, event=event, when=when)


class Migration(migrations.Migration):
    dependencies = [("runs", "0005_loop_lag")]

    operations = [
        migrations.RunSQL(list(statements())),
        migrations.AddIndex(
            "activity",
            models.Index(
                fields=["subject"],
                condition=models.Q(outcome__in=("edit", "revoke")),
                name="activity_second_thoughts",
            ),
        ),
    ]
