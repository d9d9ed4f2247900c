"""Copying tables to and from a backup with COPY, so that neither pg_dump nor psql is needed."""

from collections.abc import Collection, Iterable
from io import BufferedWriter
from typing import Any, cast

import psycopg
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from psycopg.sql import SQL, Composed, Identifier

from console.backups.archive import Archive, Manifest, Table
from console.environment import SetupError

# Tables that only describe the processes and services of the moment, and everybody's sign-ins.
LEFT_OUT = (
    "runs_lease",
    "runs_relaylease",
    "runs_worker",
    "runs_breaker",
    "runs_ratewindow",
    "runs_latechange",
    "django_session",
)
CHUNK_BYTES = 2**18

# The text of a value must not depend on how a server is set up, and nothing may time out.
_SETTINGS = """
SET LOCAL client_encoding = 'UTF8'; SET LOCAL DateStyle = 'ISO'; SET LOCAL TimeZone = 'UTC';
SET LOCAL IntervalStyle = 'postgres'; SET LOCAL bytea_output = 'hex';
SET LOCAL extra_float_digits = 3; SET LOCAL statement_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = 0
"""
_COLUMNS = """
SELECT attname FROM pg_attribute WHERE attrelid = quote_ident(%s)::regclass
AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum
"""
_FOREIGN_KEYS = """
SELECT relname, conname, pg_get_constraintdef(pg_constraint.oid)
FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid
WHERE contype = 'f' AND relnamespace = current_schema()::regnamespace
"""


def are_there_any() -> bool:
    """Whether the database has any tables."""
    return _raw().execute(
        "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema())"
    ).fetchone() == (True,)


def as_of(migrations: Iterable[str]) -> list[str]:
    """Return the tables that a backup holds once these migrations are applied."""
    loader = MigrationLoader(None)
    nodes = list(map(_key, migrations))
    # Skipping an unknown migration would leave its tables out of the backup.
    if missing := [".".join(key) for key in nodes if key not in loader.graph.nodes]:
        raise SetupError(f"This version does not have the migration {missing[0]}.")
    models = loader.project_state(nodes).apps.get_models(include_auto_created=True)
    return sorted({model._meta.db_table for model in models}.difference(LEFT_OUT))


def take_snapshot(names: Iterable[str]) -> None:
    """Make the transaction a read-only snapshot of these tables. Call this first in it.

    The tables are locked, because one that is altered meanwhile could look empty.
    """
    _raw().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
    _raw().execute(_SETTINGS)
    _raw().execute(SQL("LOCK {} IN ACCESS SHARE MODE").format(_listed(names)))


def dump(name: str, archive: Archive) -> Table:
    """Write one table into the archive, and return its entry for the manifest."""
    columns = _columns(name)
    statement = SQL("COPY {} ({}) TO STDOUT").format(Identifier(name), _listed(columns))
    with (
        BufferedWriter(cast(Any, archive.table(name, "w")), CHUNK_BYTES) as file,
        _raw().cursor() as cursor,
    ):
        with cursor.copy(statement) as rows:
            for row in rows:
                file.write(row)
        return Table(columns=columns, rows=cursor.rowcount)


def load(archive: Archive, manifest: Manifest) -> None:
    """Migrate an empty database to the backup's schema and fill it, in the caller's transaction."""
    raw = _raw()
    raw.execute(_SETTINGS)
    migrate(only=manifest.migrations)
    _check_columns_match(manifest)
    # Foreign keys are dropped and added back, so that each is checked once, rather than queued in
    # the server's memory for each row.
    foreign_keys = raw.execute(_FOREIGN_KEYS).fetchall()
    for table, key, _ in foreign_keys:
        raw.execute(_alter(table, "DROP CONSTRAINT {}", Identifier(key)))
    for name, described in manifest.tables.items():
        # Migrations make rows of their own, and the append-only triggers would refuse to delete
        # them.
        raw.execute(_alter(name, "DISABLE TRIGGER USER"))
        raw.execute(SQL("DELETE FROM {}").format(Identifier(name)))
        _fill(name, described, archive)
        raw.execute(_alter(name, "ENABLE TRIGGER USER"))
        _advance_sequences(name, described.columns)
    raw.execute(SQL("ANALYZE {}").format(_listed(manifest.tables)))
    for table, key, definition in foreign_keys:
        raw.execute(_alter(table, "ADD CONSTRAINT {} {}", Identifier(key), SQL(definition)))


def migrate(only: Collection[str] | None = None) -> None:
    """Apply all migrations, or `only` these, in the caller's transaction."""

    def as_at_a_commit(*_: object) -> None:
        # Postgres alters no table that has deferred checks pending, as from an earlier migration.
        _raw().execute("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED")

    executor = MigrationExecutor(connection, as_at_a_commit)
    plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
    executor.migrate(None, [step for step in plan if only is None or str(step[0]) in only])


def _check_columns_match(manifest: Manifest) -> None:
    ours = {name: set(_columns(name)) for name in as_of(manifest.migrations)}
    theirs = {name: set(table.columns) for name, table in manifest.tables.items()}
    for name in sorted(ours | theirs):
        if ours.get(name) != theirs.get(name):
            raise SetupError(f"The backup's table {name} is not what its migrations make.")


def _fill(name: str, table: Table, archive: Archive) -> None:
    statement = SQL("COPY {} ({}) FROM STDIN").format(Identifier(name), _listed(table.columns))
    with archive.table(name) as file, _raw().cursor() as cursor:
        with cursor.copy(statement) as rows:
            while chunk := file.read(CHUNK_BYTES):
                rows.write(chunk)
        if cursor.rowcount != table.rows:
            message = f"{name} has {cursor.rowcount} rows, and its manifest says {table.rows}"
            raise SetupError(f"The backup is damaged: {message}.")


def _advance_sequences(name: str, columns: list[str]) -> None:
    found = _raw().execute(
        "SELECT name, sequence FROM unnest(%s::text[]) AS name, "
        "pg_get_serial_sequence(quote_ident(%s), name) AS sequence WHERE sequence IS NOT NULL",
        [columns, name],
    )
    for column, sequence in found.fetchall():
        statement = SQL("SELECT setval(%s, max({})) FROM {}")
        _raw().execute(statement.format(Identifier(column), Identifier(name)), [sequence])


def _columns(name: str) -> list[str]:
    return [column for (column,) in _raw().execute(_COLUMNS, [name])]


def _alter(table: str, action: str, *parts: Any) -> Composed:
    return SQL("ALTER TABLE {} " + action).format(Identifier(table), *parts)


def _listed(names: Iterable[str]) -> Composed:
    return SQL(", ").join(map(Identifier, names))


def _key(migration: str) -> tuple[str, str]:
    app, _, name = migration.partition(".")
    return app, name


def _raw() -> psycopg.Connection:
    connection.ensure_connection()
    return cast(psycopg.Connection, connection.connection)
