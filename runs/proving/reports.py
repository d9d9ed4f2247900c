"""A backtest's result as one person may see it, under people's verdicts as they stand today."""

import uuid
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal

from approvals.actors import Actor
from runs.core.tools.comparison import TROUBLING, Change, Comparison, Outcome, Side
from runs.effects import listing
from runs.models import Activity, Backtest, BacktestCase
from runs.visibility import WITHHELD, Viewer


@dataclass(frozen=True)
class CaseReport:
    """One past run, and what a version made of it. It has no `comparison` until that has ended."""

    source: uuid.UUID
    run: uuid.UUID | None
    is_pending: bool
    comparison: Comparison | None
    changes: list[Change]
    # Why it is incomplete, if it is.
    gap: str

    @property
    def outcome(self) -> Outcome:
        return self.comparison.outcome if self.comparison else "incomplete"

    @property
    def findings(self) -> list[str]:
        """Those of its effects, and `ending` if it now fails without having dropped a bad one."""
        found: list[str] = [change.finding for change in self.changes]
        compared = self.comparison
        is_worse = compared and compared.ends_otherwise and compared.after.state != "succeeded"
        return found + ["ending"] * bool(is_worse and not self.gap and "gone" not in found)

    @property
    def is_troubling(self) -> bool:
        return bool(self.gap or {*self.findings} & {*TROUBLING, "ending"})


@dataclass(frozen=True)
class VersionReport:
    number: int
    cases: list[CaseReport]

    @property
    def findings(self) -> Counter[str]:
        return Counter(finding for case in self.cases for finding in case.findings)

    @property
    def outcomes(self) -> Counter[str]:
        return Counter("pending" if case.is_pending else case.outcome for case in self.cases)

    @property
    def is_clean(self) -> bool:
        """Whether every case is complete, and nothing differs but that bad effects are gone."""
        return not self.troubling

    @property
    def troubling(self) -> list[CaseReport]:
        return [case for case in self.cases if case.is_troubling]

    @property
    def sums(self) -> list[tuple[int, int, Decimal]]:
        """The successes, steps and cost of the compared cases, before and then after."""
        compared = [case.comparison for case in self.cases if case.comparison]
        return [
            (
                sum(side.state == "succeeded" for side in sides),
                sum(side.steps for side in sides),
                sum((side.cost for side in sides), Decimal(0)),
            )
            for sides in ([c.before for c in compared], [c.after for c in compared])
        ]


@dataclass(frozen=True)
class Report:
    backtest: Backtest
    draft: VersionReport
    live: VersionReport | None

    @property
    def sides(self) -> list[VersionReport]:
        """The draft, and then the live version if that was tried too."""
        return [self.draft, self.live] if self.live else [self.draft]


def of(actor: Actor, backtest: Backtest) -> Report:
    """Return the report on a backtest that the actor may see."""
    rows, hidden = list(backtest.cases.order_by("id")), Viewer(actor).hidden_agents
    compared = {row.id: Comparison.decode(row.result_json) for row in rows if row.result_json}
    verdicts = _verdicts(list(compared.values()))

    def side(number: int, *, is_live: bool) -> VersionReport:
        own = (row for row in rows if row.is_live == is_live)
        reports = [_case(backtest, row, compared.get(row.id), verdicts, hidden) for row in own]
        return VersionReport(number, reports)

    live = side(backtest.live_version, is_live=True) if backtest.live_version else None
    return Report(backtest, side(backtest.version, is_live=False), live)


def _verdicts(compared: list[Comparison]) -> dict[str, str]:
    runs = {
        uuid.UUID(made.name.partition("/")[0]) for each in compared for made in each.before.effects
    }
    effects = Activity.objects.filter(kind="effect", run__in=runs)
    rows = effects.annotate(is_undone=listing.IS_UNDONE).values_list(
        "run", "subject", "review__verdict", "is_undone"
    )
    return {
        f"{run}/{call}": verdict or "undone"
        for run, call, verdict, is_undone in rows
        if verdict or is_undone
    }


def _case(
    backtest: Backtest,
    row: BacktestCase,
    compared: Comparison | None,
    verdicts: dict[str, str],
    hidden: list[str],
) -> CaseReport:
    if not compared:
        has_ended = row.state == BacktestCase.State.ENDED
        is_pending = backtest.state == Backtest.State.RUNNING and not has_ended
        gap = "It has not been tried yet." if is_pending else "The backtest stopped before it."
        gap = "Its past run has been purged." if has_ended else gap
        return CaseReport(row.source, row.run, is_pending, None, [], gap)
    before, after = _without(compared.before, hidden), _without(compared.after, hidden)
    if (before, after) != (compared.before, compared.after):
        compared = Comparison(before, after, f"Some of its effects are left out. {WITHHELD}")
    changes = compared.changes(verdicts)
    return CaseReport(row.source, row.run, False, compared, changes, compared.gap)


def _without(side: Side, hidden: list[str]) -> Side:
    return replace(side, effects=tuple(each for each in side.effects if each.agent not in hidden))
