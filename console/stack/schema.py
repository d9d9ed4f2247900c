"""Keeping this version of the code away from a database that a newer version has migrated."""

import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from django.db import Error, connection
from django.db.migrations.loader import MigrationLoader

from console.environment import SetupError
from console.stack.progress import say

WATCH_SECONDS = 2
APPLIED = "SELECT app || '.' || name FROM django_migrations ORDER BY id"


def applied() -> list[str]:
    """Return the applied migrations, each as `app.name`. An empty database has none."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regclass('django_migrations')")
        if cursor.fetchone() == (None,):
            return []
        cursor.execute(APPLIED)
        return [name for (name,) in cursor.fetchall()]


def unknown(migrations: Iterable[str]) -> list[str]:
    """Return those of the migrations that this version does not have."""
    known = _known()
    return [name for name in migrations if name not in known]


def is_current() -> bool:
    """Whether the database has every migration of this version."""
    return _known() <= set(applied())


def refuse_newer() -> None:
    """Raise `SetupError` if a newer version has migrated the database."""
    if newer := unknown(applied()):
        raise _too_new(newer)


@contextmanager
def watched() -> Iterator[None]:
    """Stop this process, as SIGTERM would, if a newer version migrates the database meanwhile."""
    over, newer = threading.Event(), list[str]()

    def watch() -> None:
        while not (newer or over.wait(WATCH_SECONDS)):
            with suppress(Error):
                newer.extend(unknown(applied()))
            connection.close()
        if newer:
            say("A newer version of Loopwarden has upgraded the database, so this one is stopping.")
            os.kill(os.getpid(), signal.SIGTERM)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join(timeout=1)
        if newer:
            raise _too_new(newer)


@cache
def _known() -> frozenset[str]:
    """Return this version's migrations, read once: an upgrade may replace the files under us."""
    on_disk = MigrationLoader(None).disk_migrations
    replaced = [key for migration in on_disk.values() for key in migration.replaces]
    return frozenset(f"{app}.{name}" for app, name in (*on_disk, *replaced))


def _too_new(newer: list[str]) -> SetupError:
    return SetupError(
        f"A newer version of Loopwarden has upgraded this database (with {newer[-1]}), so this "
        "version leaves it alone. Run the newer version, or restore a backup from before it."
    )
