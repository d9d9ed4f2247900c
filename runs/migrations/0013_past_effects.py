"""Giving earlier runs their version, and earlier effects their version and arguments.

This is apart from the new columns, because Postgres alters no table that has triggers pending.
"""

from django.db import migrations

# The same content can have been stored under several numbers: take the last before the run.
STARTED_ON = """
UPDATE runs_run AS run SET version = (
    SELECT known.version FROM runs_definition AS known
    WHERE known.section IN ('agents', 'flows') AND known.name = run.agent
        AND known.body_id = substring(first.data FROM '"agent_version":"([0-9a-f]{64})"')
    ORDER BY known.created_at <= run.created_at DESC, known.version DESC LIMIT 1
) FROM runs_journalentry AS first WHERE first.run_id = run.id AND first.seq = 1
"""
UPGRADES = """
WITH upgrade AS MATERIALIZED (
    SELECT run_id, seq, at, (data::json ->> 'version')::int AS version
    FROM runs_journalentry WHERE kind = 'run_upgraded'
)
"""
# An entry about a call starts with the call's id.
EFFECTS = f"""
{UPGRADES}, written AS (
    SELECT DISTINCT ON (run_id, call) run_id, split_part(left(data, 60), '"', 4) AS call, data
    FROM runs_journalentry WHERE kind IN ('call_proposed', 'call_edited')
    ORDER BY run_id, call, seq DESC
)
UPDATE runs_activity AS effect SET
    arguments_json = written.data::json ->> 'arguments',
    version = coalesce((
        SELECT version FROM upgrade
        WHERE upgrade.run_id = run.id AND upgrade.at <= extract(epoch FROM effect.created_at) * 1000
        ORDER BY seq DESC LIMIT 1
    ), run.version)
FROM written JOIN runs_run AS run ON run.id = written.run_id
WHERE effect.kind = 'effect' AND effect.run_id = written.run_id AND effect.subject = written.call
"""
NOW_ON = f"""
{UPGRADES}
UPDATE runs_run SET version = last.version
FROM (SELECT DISTINCT ON (run_id) run_id, version FROM upgrade ORDER BY run_id, seq DESC) AS last
WHERE id = last.run_id
"""


class Migration(migrations.Migration):
    dependencies = [("runs", "0012_effects_and_drafts")]

    operations = [migrations.RunSQL([STARTED_ON, EFFECTS, NOW_ON], migrations.RunSQL.noop)]
