"""A run's line: itself, the runs above it, and the earlier runs whose conversation it continues.

Whoever started a run in the line set this run's task, and whatever people wrote to any run in the
line bears on this run.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from approvals.actors import Actor
from approvals.models import Request
from runs.config import catalog
from runs.core.format import entries as e
from runs.models import JournalEntry
from runs.system.prepared import preparing_cursor
from runs.visibility import WITHHELD, Audience

_LINES = """
WITH RECURSIVE line (heir, id, agent, started_by, next) AS (
    SELECT id, id, agent, started_by, coalesce(parent_id, forked_from_id, follows_id)
    FROM runs_run WHERE id = ANY(%s)
    UNION ALL
    SELECT heir, run.id, run.agent, run.started_by, coalesce(parent_id, forked_from_id, follows_id)
    FROM line JOIN runs_run AS run ON run.id = line.next
) SELECT heir, id, agent, started_by FROM line
"""


class Link(NamedTuple):
    """One run in a line: its agent, and who started it."""

    agent: str
    started_by: str


Line = dict[uuid.UUID, Link]


@dataclass(frozen=True)
class Message:
    """What a person wrote to a run."""

    by: str
    text: str
    at: int
    # The run that it was written to.
    run: uuid.UUID

    @property
    def is_a_reason_to_resume(self) -> bool:
        return self.text.startswith(e.RESUMED)


def of_each(run_ids: Collection[uuid.UUID]) -> dict[uuid.UUID, Line]:
    """Return the line of each run, in one query."""
    lines: dict[uuid.UUID, Line] = defaultdict(dict)
    if run_ids:
        with preparing_cursor() as cursor:
            cursor.execute(_LINES, [list(run_ids)])
            for heir, run_id, *link in cursor.fetchall():
                lines[heir][run_id] = Link(*link)
    return lines


def messages(run_ids: Collection[uuid.UUID]) -> dict[uuid.UUID, list[Message]]:
    """Return, for each run, what people have written to the runs in its line, oldest first."""
    lines, written = of_each(run_ids), defaultdict(list)
    rows = JournalEntry.objects.filter(
        run__in={each for line in lines.values() for each in line},
        kind=e.ModelTold.kind,
        data__contains='"by":',
    )
    for run_id, at, data in rows.order_by("seq").values_list("run", "at", "data"):
        told = e.decode(e.ModelTold.kind, data)
        assert isinstance(told, e.ModelTold)
        # A reason for resending is shown with its verdict.
        if told.by and not (
            told.is_passed_down or (told.text.startswith("“") and e.RESENT in told.text)
        ):
            written[run_id].append(Message(told.by, told.text, at, run_id))
    config = catalog.current()
    return {
        run_id: _messages_along(line, written, Audience(line[run_id].agent, config))
        for run_id, line in lines.items()
    }


def seen(request: Request, written: Sequence[Message], reader: Actor) -> str:
    """Return a token for what a reader was shown: the request's round, and others' messages.

    The token is the round and a count. Both only ever grow, so an old token never matches again.
    """
    return f"{request.round}.{sum(message.by != reader.name for message in written)}"


def _messages_along(
    line: Line, written: dict[uuid.UUID, list[Message]], audience: Audience
) -> list[Message]:
    """Return a line's messages in order, withholding the text that the audience may not read.

    An agent above may have been closed since. That someone wrote to its run is still a warning.
    """
    found = sorted((message for each in line for message in written[each]), key=attrgetter("at"))
    return [m if audience.may_see(line[m.run].agent) else replace(m, text=WITHHELD) for m in found]
