"""`loopwarden backtest`: try an agent's draft on past runs, and exit with 1 unless it is clean."""

import sys
import time
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser
from pydantic import ValidationError

from console.environment import SetupError
from console.management.base import LoopwardenCommand, between
from console.readable.findings import FINDINGS, rows_of
from console.readable.text import plain
from runs.actions import backtests
from runs.config.problems import InvalidDocument, explain
from runs.core.format.budget import Spend, dollars
from runs.core.values.sentences import counted, shorten
from runs.models import Backtest, Worker
from runs.proving import reports

USUAL_RUNS, CASES_SHOWN = 50, 50
# How long it waits without any worker, as during a restart.
PATIENCE_SECONDS = 120


class Command(LoopwardenCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("agent", metavar="AGENT")
        add("--set", metavar="NAME", help="A saved set of runs.")
        add("--run", metavar="ID", action="append", default=[], help="A past run. Repeat for more.")
        add(
            "--last",
            metavar="N",
            type=between(1, backtests.MOST_RUNS),
            help=f"The newest N real runs. Without --set and --run, the default is {USUAL_RUNS}.",
        )
        add("--budget", metavar="USD", help="For all cases. Default: twice the projection, plus 1.")
        add("--with-live", action="store_true", help="Also try the live version.")

    def run(self, **options: Any) -> None:
        if not Worker.any_alive():
            raise SetupError("No worker is alive to run it. Start one with `loopwarden worker`.")
        backtest = backtests.backtest_start(self.actor, self._asked(options))
        cases = counted(backtest.cases.count(), "case")
        self.stdout.write(f"Trying version {backtest.version} of {backtest.agent}: {cases}.")
        self.stdout.write(f"Projected cost: {dollars(backtest.projected)}.")
        self.stdout.write(f"{settings.LINK_BASE}/backtests/{backtest.id}")
        self.stdout.flush()
        try:
            _await(backtest)
        except (KeyboardInterrupt, SetupError):
            backtests.backtest_stop(self.actor, backtest.id)
            raise
        report = reports.of(self.actor, backtest)
        self._print(report)
        if not report.draft.is_clean:
            sys.exit(1)

    def _asked(self, options: dict[str, Any]) -> backtests.NewBacktest:
        last = options["last"] or (0 if options["set"] or options["run"] else USUAL_RUNS)
        real = backtests.testable_runs(self.actor, options["agent"]).filter(dry_run=False)
        asked = {name: options[name] for name in ("agent", "set", "with_live")}
        asked["runs"] = [*options["run"], *map(str, real.values_list("id", flat=True)[:last])]
        try:
            return backtests.NewBacktest(**asked, budget={"cost": options["budget"]})  # type: ignore[arg-type]
        except ValidationError as error:
            raise InvalidDocument(explain(error, backtests.NewBacktest)) from None

    def _print(self, report: reports.Report) -> None:
        sides = report.sides
        rows: list[list[object]] = [["", *("Draft", "Live")[: len(sides)]]]
        rows += [[words, *counts] for _, words, _, counts in rows_of(report)]
        for outcome in ("same", "different", "incomplete"):
            rows.append([f"Cases: {outcome}", *(side.outcomes[outcome] for side in sides)])
        self.stdout.write("")
        for lead, *counts in rows:
            self.stdout.write(f"{lead:<42}" + "".join(f"{count:>7}" for count in counts))
        troubling = report.draft.troubling
        for case in troubling[:CASES_SHOWN]:
            self.stdout.write(f"\n{case.source}  {case.outcome}  {plain(case.gap)}".rstrip())
            if "ending" in case.findings and case.comparison:
                self.stdout.write(f"  It now fails: {plain(case.comparison.after.detail)}")
            for change in (each for each in case.changes if each.finding not in ("kept", "gone")):
                made = filter(None, [change.before, change.after])
                shown = " -> ".join(dict.fromkeys(f"{x.tool} {shorten(x.arguments)}" for x in made))
                self.stdout.write(f"  {FINDINGS[change.finding][0]}: {plain(shown)}")
        spent = dollars(Spend.from_json(report.backtest.spent).cost)
        verdict = f"{counted(len(troubling), 'case')} to look at." if troubling else "Clean."
        self.stdout.write(f"\n{verdict} It cost {spent}. {report.backtest.detail}".rstrip())


def _await(backtest: Backtest) -> None:
    seen_at = time.monotonic()
    while backtest.state == Backtest.State.RUNNING:
        time.sleep(0.25)
        backtest.refresh_from_db()
        seen_at = time.monotonic() if Worker.any_alive() else seen_at
        if time.monotonic() - seen_at > PATIENCE_SECONDS:
            raise SetupError("No worker is alive any more, so the backtest was stopped.")
