"""The rows behind each of the dashboard's columns. Those of past days are kept until they change.

They are kept in the process's memory, for each filter, so the first look at one reads every day.
"""

from array import array
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from django.db import connection, transaction
from django.db.models import QuerySet

from console.pages.common.periods import Period
from runs.core.format.status import ENDED, Status
from runs.models import Run
from runs.reports.late_changes import Mark

MOST_FILTERS, MOST_ROWS_OF_A_FILTER = 32, 20_000
# More gaps than this in what is kept are read as one.
_MOST_GAPS = 4
_RUNS = """
SELECT width_bucket(created_at, %(edges)s), part, state, reason = 'verified',
       count(*) FILTER (WHERE is_counted), coalesce(sum(whole_cost) FILTER (WHERE is_counted), 0),
       sum(worked_ms), sum(waited_so_far_ms)
FROM chosen WHERE created_at >= %(start)s AND created_at < %(end)s AND state = ANY(%(states)s)
GROUP BY 1, 2, 3, 4
"""
_TALLIES = """
SELECT width_bucket(at, %(edges)s), CASE WHEN tally.kind = 'model' THEN part END, tally.kind, name,
       sum(calls), sum(failures), sum(tally.cost), sum(fallback_answers)
FROM runs_tally AS tally JOIN chosen ON chosen.id = run_id
WHERE at >= %(start)s AND at < %(end)s GROUP BY 1, 2, 3, 4
"""
_DECISIONS = """
, decided AS MATERIALIZED (
    SELECT width_bucket(act.created_at, %(edges)s) AS place, act.waited_ms, act.rules,
        act.outcome = 'approve' AND act.subject NOT IN (
            SELECT subject FROM runs_activity WHERE outcome IN ('edit', 'revoke')
        ) AS is_plain_approval
    FROM runs_activity AS act JOIN chosen ON chosen.id = run_id
    WHERE kind = 'decision' AND act.created_at >= %(start)s AND act.created_at < %(end)s
        AND act.waited_ms IS NOT NULL
)
SELECT place, NULL, 0, 0, array_agg(waited_ms ORDER BY waited_ms) FROM decided GROUP BY 1
UNION ALL
SELECT place, rule, count(*), count(*) FILTER (WHERE is_plain_approval), NULL
FROM decided, jsonb_array_elements_text(rules) AS rule GROUP BY 1, 2
"""

Row = tuple[Any, ...]


@dataclass
class Column:
    """What happened in one column's time, apart from runs that have not ended."""

    ended_runs: list[Row] = field(default_factory=list)
    tallies: list[Row] = field(default_factory=list)
    # Each rule, with its decisions and how many of those approved the call as it was.
    rules: list[Row] = field(default_factory=list)
    waits_ms: "array[int]" = field(default_factory=lambda: array("q"))


_kept: dict[str, tuple[Mark, dict[Period, Column]]] = {}


class ColumnRows:
    """The rows of these runs, in each of these periods, which follow one another."""

    def __init__(self, runs: QuerySet[Run, Any], periods: list[Period]) -> None:
        # With `elide_empty`, Django would raise for a filter that it knows to match nothing.
        compiler = runs.query.get_compiler(connection=connection, elide_empty=False)
        chosen, values = compiler.as_sql()
        self._key, self._periods = repr((chosen, values)), periods
        self._values: dict[str, Any] = {f"v{index}": value for index, value in enumerate(values)}
        self._chosen = chosen % tuple(f"%({name})s" for name in self._values)

    def read(self) -> tuple[list[Column], list[Row]]:
        """Return the columns, and the rows of the open runs, each after its column's index."""
        is_outermost = not connection.in_atomic_block
        with transaction.atomic(), connection.cursor() as cursor:
            if is_outermost:
                # Or a run that ended between two statements would be counted by neither.
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            is_open = sorted(set(Status) - ENDED)
            return self._columns(), self._rows(_RUNS, self._periods, states=is_open)

    def _columns(self) -> list[Column]:
        mark = Mark.now()
        known = self._still_right(mark)
        stretches = groupby(self._periods, known.__contains__)
        gaps = [list(periods) for is_known, periods in stretches if not is_known]
        for gap in gaps if len(gaps) <= _MOST_GAPS else [self._periods]:
            known |= zip(gap, self._read(gap), strict=True)
        self._keep(mark, known)
        return [known[period] for period in self._periods]

    def _still_right(self, now: Mark) -> dict[Period, Column]:
        mark, kept = _kept.get(self._key, (None, {}))
        if not mark or (changed := mark.changed_by(now)) is None:
            return {}
        return {
            period: column
            for period, column in kept.items()
            if not any(period.overlaps(*span) for span in changed)
        }

    def _keep(self, mark: Mark, known: dict[Period, Column]) -> None:
        settled = {p: column for p, column in known.items() if p.end and p.end < mark.settled_until}
        rows = sum(1 + len(each.ended_runs) + len(each.tallies) for each in settled.values())
        _kept.pop(self._key, None)
        if rows <= MOST_ROWS_OF_A_FILTER:
            _kept[self._key] = mark, settled
        for oldest in list(_kept)[:-MOST_FILTERS]:
            _kept.pop(oldest, None)

    def _read(self, periods: list[Period]) -> list[Column]:
        columns = [Column() for _ in periods]
        for index, *row in self._rows(_RUNS, periods, states=sorted(ENDED)):
            columns[index].ended_runs.append(tuple(row))
        for index, *row in self._rows(_TALLIES, periods):
            columns[index].tallies.append(tuple(row))
        for index, rule, count, approved, waits in self._rows(_DECISIONS, periods):
            if rule is None:
                columns[index].waits_ms.extend(waits)
            else:
                columns[index].rules.append((rule, count, approved))
        return columns

    def _rows(self, statement: str, periods: list[Period], **more: Any) -> list[Row]:
        """Run one of this module's statements, with the runs as the table `chosen`."""
        # A time before the first end is in bucket 0.
        edges = [period.end for period in periods]
        times = {"start": periods[0].start, "end": periods[-1].end, "edges": edges}
        with connection.cursor() as cursor:
            whole = f"WITH chosen AS NOT MATERIALIZED ({self._chosen}) {statement}"
            cursor.execute(whole, self._values | times | more)
            return list(cursor.fetchall())
