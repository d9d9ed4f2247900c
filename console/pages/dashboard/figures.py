"""The dashboard's numbers.

A run's outcome counts at the time when the run started. Spend counts when it was spent.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import chain, pairwise
from typing import Any

from django.db.models import F, Func, Q, TextField, Value
from django.utils import timezone

from approvals.errors import Invalid
from console.pages.common.numbers import percent_of
from console.pages.common.periods import Period, midnight
from console.pages.common.run_filter import COST_BELOW, WAITED_MS, RunFilter
from console.pages.dashboard.column_rows import Column, ColumnRows
from runs.core.format.status import ENDED

MOST_DAYS = 731
OUTCOMES = ("succeeded", "failed", "cancelled", "open")
# A rule needs this many decisions, nearly all of them approvals, to look like a formality.
ENOUGH_DECISIONS, NEARLY_ALL = 10, 0.95


@dataclass
class Sums:
    """The totals of one group of runs: all of them, one column, one part, or a part's column."""

    runs: Counter[str] = field(default_factory=Counter)
    verified: int = 0
    # The whole cost of the runs that started in the period and have ended, whenever they spent it.
    cost_of_ended: Decimal = Decimal(0)
    spend: Decimal = Decimal(0)
    worked_ms: int = 0
    waited_ms: int = 0

    @property
    def total(self) -> int:
        return self.runs.total()

    @property
    def outcomes(self) -> dict[str, int]:
        return {outcome: self.runs[outcome] for outcome in OUTCOMES}

    @property
    def success_percent(self) -> int | None:
        """The share of the ended runs that succeeded, or None if no run has ended."""
        ended = self.total - self.runs["open"]
        return percent_of(self.runs["succeeded"], ended) if ended else None

    @property
    def cost_per_success(self) -> Decimal | None:
        """The cost of all ended runs per success. Failures count, as they are paid for too."""
        return self.cost_of_ended / self.runs["succeeded"] if self.runs["succeeded"] else None


class Figures:
    """All the dashboard's numbers for one filter.

    They are summed by column, which is a stretch of time, and by part, which is an agent or a value
    of a label.
    """

    def __init__(self, chosen: RunFilter, label: str = "") -> None:
        """Run the queries. The parts are the values of `label`, or agents if that is empty.

        A flow's work is done by the runs below it. If the filter is for a flow, their spend, time
        and decisions count as the flow's, and only the flow's own runs count as runs.
        """
        self.chosen, self.label, self.flow = chosen, label, chosen.chosen.get("under", "")
        # URL parameters that narrow a link to the counted runs: a flow's own, not those below.
        self.counted = {"agent": self.flow} if self.flow else {}
        self.columns = _columns(chosen.period)
        self.whole = Sums()
        self.by_column = [Sums() for _ in self.columns]
        self.by_part: dict[str, Sums] = defaultdict(Sums)
        self.by_both: dict[tuple[int, str], Sums] = defaultdict(Sums)
        self.by_model: dict[str, Decimal] = defaultdict(Decimal)
        self.answers: dict[str, Counter[str]] = defaultdict(Counter)
        self.tools: dict[str, Counter[str]] = defaultdict(Counter)
        of_label = Func(
            "labels", Value(label), function="jsonb_extract_path_text", output_field=TextField()
        )
        of_agent = Value(self.flow) if self.flow else F("agent")
        runs = chosen.at_any_time().values(
            *("id", "state", "reason", "worked_ms", "created_at"),
            part=of_label if label else of_agent,
            is_counted=Q(agent=self.flow) if self.flow else Value(True),
            whole_cost=F("cost") + COST_BELOW if self.flow else F("cost"),
            waited_so_far_ms=WAITED_MS,
        )
        columns, open_runs = ColumnRows(runs, [period for _, period in self.columns]).read()
        for index, column in enumerate(columns):
            for row in column.ended_runs:
                self._count_runs(index, *row)
            for row in column.tallies:
                self._count_calls(index, *row)
        for row in open_runs:
            self._count_runs(*row)
        self._count_decisions(columns)

    @property
    def has_any(self) -> bool:
        """Whether there is anything to show.

        Even if no run started in the period, earlier runs may have spent, failed or been decided.
        """
        return bool(self.by_part or self.decisions or self.failing_tools)

    @property
    def failing_tools(self) -> list[tuple[str, Counter[str]]]:
        failing = [pair for pair in self.tools.items() if pair[1]["failures"]]
        return sorted(failing, key=lambda pair: -pair[1]["failures"])[:5]

    def _count_runs(self, index: int, part: str | None, state: str, *figures: Any) -> None:
        is_verified, count, cost, worked, waited = figures
        for sums in self._sums_at(index, part):
            sums.runs[state if state in ENDED else "open"] += count
            sums.verified += count * is_verified
            sums.cost_of_ended += cost * (state in ENDED)
            sums.worked_ms += int(worked)
            sums.waited_ms += int(waited)

    def _count_calls(self, index: int, part: str | None, kind: str, *figures: Any) -> None:
        name, calls, failures, cost, fallback_answers = figures
        if kind == "tool":
            self.tools[name]["calls"] += calls
            self.tools[name]["failures"] += failures
            return
        self.by_model[name] += cost
        self.answers[name].update(all=calls - failures, as_fallback=fallback_answers)
        for sums in self._sums_at(index, part):
            sums.spend += cost

    def _count_decisions(self, columns: list[Column]) -> None:
        """Find how long decisions took, and the rules that people nearly always approve."""
        waits = sorted(chain.from_iterable(column.waits_ms for column in columns))
        self.decisions = len(waits)
        self.median_ms, self.p95_ms = _percentile(waits, 0.5), _percentile(waits, 0.95)
        decided: Counter[str] = Counter()
        approved: Counter[str] = Counter()
        for rule, count, approvals in chain.from_iterable(column.rules for column in columns):
            decided[rule] += count
            approved[rule] += approvals
        self.formalities = [
            (rule, approved[rule], count)
            for rule, count in decided.most_common()
            if count >= ENOUGH_DECISIONS and approved[rule] >= NEARLY_ALL * count
        ]

    def _sums_at(self, index: int, part: str | None) -> list[Sums]:
        """Return every `Sums` that a row of this column and this part adds to."""
        name = part or ""
        return [self.whole, self.by_column[index], self.by_part[name], self.by_both[index, name]]


def _percentile(ordered: list[int], share: float) -> float | None:
    """Return the value at this share of a sorted list, between two neighbours if need be."""
    if not ordered:
        return None
    below, rest = divmod(share * (len(ordered) - 1), 1)
    nearest = ordered[int(below) : int(below) + 2]
    return nearest[0] + rest * (nearest[-1] - nearest[0])


def _columns(period: Period) -> list[tuple[str, Period]]:
    """Split a period into labelled hours, days or weeks, in the viewer's time zone."""
    assert period.start and period.end
    start, end = period.start.astimezone(UTC), period.end.astimezone(UTC)
    if (days := (end - start).days) > MOST_DAYS:
        raise Invalid("invalid_period", "The dashboard shows up to two years at a time.")
    edges: list[datetime]
    if days < 2:
        edges, form = [start + timedelta(hours=n) for n in range(50)], "%H:%M"
    else:
        first, step = timezone.localdate(start), 1 if days <= 92 else 7
        edges = [midnight(first + timedelta(n)) for n in range(0, days + 3, step)]
        form = "%a %-d" if days <= 8 else "%-d %b"
    inner = [edge.astimezone(UTC) for edge in edges[bisect_right(edges, start) :] if edge < end]
    return [
        (timezone.localtime(begins).strftime(form), Period(begins, ends))
        for begins, ends in pairwise([start, *inner, end])
    ]
