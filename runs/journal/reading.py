"""Reading a run's entries and its state."""

import uuid
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

from django.db import connection

from runs.core.format import entries as e
from runs.core.state.fold import refold
from runs.core.state.run_state import CHECKPOINT_VERSION, State
from runs.models import JournalEntry, Run

_LAST_SEQ = 2**31 - 1
# Not through the ORM, which takes longer to write this query than Postgres takes to answer it.
_READ = """
SELECT seq, at, kind, data FROM runs_journalentry
WHERE run_id = %s AND seq > %s AND seq <= %s AND kind = ANY(string_to_array(%s, ' '))
    AND (%s = '' OR strpos(data, %s) > 0)
ORDER BY seq {order} LIMIT %s
"""


def state_of(run: Run) -> State:
    """Return a run's state from its checkpoint, or from its journal if the checkpoint is older."""
    if run.checkpoint_version == CHECKPOINT_VERSION:
        return State.decode(run.checkpoint)
    return refold(read(run.id, upto=run.seq))


def read(
    run_id: uuid.UUID,
    *,
    after: int = 0,
    upto: int | None = None,
    limit: int | None = None,
    kinds: Collection[type[e.Entry]] = (),
    mentioning: str | None = None,
    backwards: bool = False,
) -> list[e.Record]:
    """Return a run's entries in order, each with its number and time."""
    # Kinds that only a newer version knows are left out; such a run is shown but never moved.
    names = " ".join([kind.kind for kind in kinds] or e.KINDS)
    last = _LAST_SEQ if upto is None else upto
    with connection.cursor() as cursor:
        statement = _READ.format(order="DESC" if backwards else "")
        cursor.execute(statement, [run_id, after, last, names, *[mentioning or ""] * 2, limit])
        return [
            e.Record(seq, at, e.decode(kind, data)) for seq, at, kind, data in cursor.fetchall()
        ]


def read_each(run_id: uuid.UUID, seqs: Collection[int]) -> dict[int, e.Entry]:
    """Return the entries that have these numbers."""
    rows = JournalEntry.objects.filter(run=run_id, seq__in=seqs).values_list("seq", "kind", "data")
    return {seq: e.decode(kind, data) for seq, kind, data in rows}


@lru_cache(maxsize=16)
def opening(run_id: uuid.UUID) -> e.RunStarted:
    """Return a run's first entry without its input. A batch reads it for each item."""
    started = read(run_id, limit=1)[0].entry
    assert isinstance(started, e.RunStarted)
    return replace(started, input="")


@lru_cache(maxsize=16)
def files_at_start(run_id: uuid.UUID) -> dict[str, e.Attachment]:
    """Return the files that a run was started with, by id."""
    return {file.id: file for file in opening(run_id).files}
