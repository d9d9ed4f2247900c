"""Storing workspaces' objects, reading them, and deleting those that no run needs."""

import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from django.db import connection, transaction

from runs.core.format import entries as e
from runs.core.format.workspaces import PUSH
from runs.core.workspaces import deltas, objects
from runs.core.workspaces.objects import Stored
from runs.models import WorkspaceObject, WorkspaceRoot
from runs.system.advisory_locks import Lock

_IDS_AT_ONCE, _BYTES_AT_ONCE = 2000, 8 * 2**20
_INSERT = """
INSERT INTO runs_workspaceobject (id, kind, size, compressed, base)
SELECT * FROM unnest(%b::text[], %b::text[], %b::bigint[], %b::bytea[], %b::text[])
ON CONFLICT DO NOTHING
"""
_HOLD = "INSERT INTO runs_workspaceroot (run_id, root) VALUES (%s, %s) ON CONFLICT DO NOTHING"
# Large objects are fetched one by one, so that a batch has a bounded size.
_READ = """
SELECT id, kind, size, CASE WHEN size <= %s THEN compressed END, base
FROM runs_workspaceobject WHERE id = ANY(%s)
"""
_LEANING_ON = "SELECT id FROM runs_workspaceobject WHERE base <> '' AND base = ANY(%s)"
_MAKE_WHOLE = "UPDATE runs_workspaceobject SET compressed = %b, base = '' WHERE id = %s"
_READ_IN_A_BATCH = 32 * 1024


def keep(run_id: uuid.UUID, root: str, new: Iterable[Stored]) -> None:
    """Store a tree or a commit for a run. `new` has all of it that the run does not hold yet."""
    with _holding() as cursor:
        for batch in _batches(map(_as_a_row, new)):
            cursor.execute(_INSERT, [list(column) for column in zip(*batch, strict=True)])
        cursor.execute(_HOLD, [run_id, root])


def share(run_id: uuid.UUID, commit: str) -> bool:
    """Hold a commit for a run if it is stored already, and return whether it is."""
    with _holding() as cursor:
        if is_stored := WorkspaceObject.objects.filter(id=commit).exists():
            cursor.execute(_HOLD, [run_id, commit])
        return is_stored


def read(ids: Collection[str]) -> Iterator[Stored]:
    """Yield those of these objects that are stored, in any order."""
    wanted = list(ids)
    for start in range(0, len(wanted), _IDS_AT_ONCE):
        for found in _rows(wanted[start : start + _IDS_AT_ONCE], _READ_IN_A_BATCH):
            if row := _row(found.id) if found.size > _READ_IN_A_BATCH else found:
                whole = row._replace(earlier="")
                yield deltas.applied(_row(row.earlier), whole) if row.earlier else whole


def sizes_of(ids: Collection[str]) -> dict[str, int]:
    return dict(WorkspaceObject.objects.filter(id__in=ids).values_list("id", "size"))


def tree_of(commit: str) -> str:
    return objects.tree_in(next(read([commit])))


def all_in(roots: Collection[str]) -> Iterator[Stored]:
    """Yield these trees and commits, and everything that they hold."""
    return read(list(objects.reachable(read, roots, set())))


def roots_of(entry: e.Entry) -> set[str]:
    """Return the trees and commits that an entry refers to."""
    match entry:
        case e.CallReceipt(workspace=step) if step:
            return {step.before, step.tree, step.base} - {""}
        case e.CallAdmitted() if push := entry.request.get(PUSH):
            return {push["commit"], push["parent"]}
        case e.Inherited():
            each = entry.workspaces.values()
            return {root for w in each for root in (w.start, w.tree, w.base) if root}
    return set()


def are_intact(roots: Collection[str], sound: set[str]) -> bool:
    """Whether all that these roots hold is stored and unaltered. Adds what it finds to `sound`."""

    def unaltered(ids: Collection[str]) -> Iterator[Stored]:
        return (each for each in read(ids) if each.is_intact)

    ids = list(objects.reachable(unaltered, roots, sound))
    if is_whole := sum(1 for _ in unaltered(ids)) == len(ids):
        return is_whole
    sound.difference_update(ids)
    return False


def collect() -> None:
    """Delete the objects that only purged runs held."""
    orphans = dict(WorkspaceRoot.objects.filter(run=None).values_list("id", "root"))
    if not orphans:
        return
    needed: set[str] = set()

    def mark() -> None:
        roots = WorkspaceRoot.objects.exclude(run=None).values_list("root", flat=True).distinct()
        needed.update(list(objects.reachable(read, list(roots), needed)))

    # The long walk comes first, so that runs wait only for the walk of what they added meanwhile.
    mark()
    with transaction.atomic():
        Lock.WORKSPACE_OBJECTS.take("")
        mark()
        unneeded = list(objects.reachable(read, orphans.values(), needed))
        gone = set(unneeded)
        with _cursor() as cursor:
            # What stays must not keep a purged run's file as its base.
            leaning = [row[0] for row in cursor.execute(_LEANING_ON, [unneeded])]
            for each in read([object_id for object_id in leaning if object_id not in gone]):
                cursor.execute(
                    _MAKE_WHOLE, [Stored.of(each.kind, each.content).compressed, each.id]
                )
            cursor.execute("DELETE FROM runs_workspaceobject WHERE id = ANY(%s)", [unneeded])
        WorkspaceRoot.objects.filter(id__in=orphans).delete()


@contextmanager
def _holding() -> Iterator[psycopg.Cursor[Any]]:
    """Begin a transaction during which `collect` deletes nothing that is found to be stored."""
    with transaction.atomic():
        Lock.WORKSPACE_OBJECTS.take("", shared=True)
        with _cursor() as cursor:
            yield cursor


@contextmanager
def _cursor() -> Iterator[psycopg.Cursor[Any]]:
    """Yield a cursor that passes bytes as they are. Django's would spell them out."""
    connection.ensure_connection()
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        yield cursor


def _as_a_row(new: Stored) -> Stored:
    """Return an object as it is stored. In a row, `earlier` is the base of a difference."""
    base = _row(new.earlier) if new.earlier and new.size >= deltas.SMALLEST else None
    # A base is always whole, so reading an object never takes more than two rows.
    base = _row(base.earlier) if base and base.earlier else base
    if base and max(base.size, new.size) <= deltas.LARGEST and (delta := deltas.between(base, new)):
        return new._replace(compressed=delta, earlier=base.id)
    return new._replace(earlier="")


def _row(object_id: str) -> Stored | None:
    return next(iter(_rows([object_id], 2**62)), None)


def _rows(ids: list[str], largest: int) -> list[Stored]:
    with _cursor() as cursor:
        found = cursor.execute(_READ, [largest, ids], binary=True, prepare=False)
        return [Stored(*row) for row in found]


def _batches(stored: Iterable[Stored]) -> Iterator[list[Stored]]:
    batch: list[Stored] = []
    size = 0
    for each in stored:
        batch.append(each)
        size += len(each.compressed)
        if size >= _BYTES_AT_ONCE or len(batch) >= _IDS_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
