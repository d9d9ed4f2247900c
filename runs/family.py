"""Reading the other runs of a tree, so that rules and checks see all of it."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from django.db import connection

from runs import journal
from runs.core import entries as e
from runs.core import trajectory
from runs.models import JournalEntry, Output, Run

_BELOW = """
WITH RECURSIVE below AS (
    SELECT id, created_at FROM runs_run WHERE parent_id = %s
    UNION ALL
    SELECT run.id, run.created_at FROM runs_run AS run JOIN below ON run.parent_id = below.id
) SELECT id FROM below ORDER BY created_at
"""


def below(run_id: uuid.UUID) -> list[uuid.UUID]:
    with connection.cursor() as cursor:
        cursor.execute(_BELOW, [run_id])
        return [each for (each,) in cursor.fetchall()]


def others(root: uuid.UUID, run_id: uuid.UUID) -> list[uuid.UUID]:
    """With the trees of its root's origins, less those that its own trajectory has."""
    roots = [*Run.ancestors_of(root), root]
    runs = Run.objects.filter(root__in=roots).order_by("created_at")
    return list(
        runs.exclude(id__in=roots if run_id == root else [run_id]).values_list("id", flat=True)
    )


def calls_of(runs: Iterable[uuid.UUID]) -> Iterator[trajectory.Trajectory]:
    for run_id in runs:
        calls = trajectory.Trajectory(partial(_output, run_id))
        for record in journal.read(run_id, kinds=trajectory.KINDS):
            calls.add(record.entry)
        yield calls


def _output(run_id: uuid.UUID, digest: str) -> str:
    return Output.objects.get(run=run_id, digest=digest).text


def guard(root: uuid.UUID, tip: journal.Tip) -> Callable[[], None]:
    """For an effect's commit: refuses it if another run has sent anything since this moment."""
    sent = JournalEntry.objects.filter(run__root=root, kind=e.CallSent.kind).exclude(run=tip.run_id)
    seen = sent.count()

    def check() -> None:
        if tip.state.effect_in_flight:
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(4, hashtext(%s))", [str(root)])
            if sent.count() != seen:
                raise journal.Overtaken

    return check
