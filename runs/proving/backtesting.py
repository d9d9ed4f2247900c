"""Moving backtests on: a few cases at a time, each on a share of the one budget."""

import uuid
from contextlib import suppress
from decimal import Decimal
from typing import Any

from django.db import transaction

from runs.config import versions
from runs.core.decide import interruptions
from runs.core.format.budget import DIMENSIONS, Spend, describe
from runs.core.format.reasons import Reason
from runs.core.format.status import ENDED
from runs.core.state import child_budgets
from runs.execution import parent_child, tree_calls
from runs.models import Backtest, BacktestCase, Run
from runs.proving import cases
from runs.system import live_hints

# Few enough that a provider's rate limit is left to the live runs.
AT_ONCE = 8
_CASE = BacktestCase.State


def advance_all() -> None:
    for backtest_id in Backtest.objects.filter(state="running").values_list("id", flat=True):
        advance(backtest_id)


@transaction.atomic
def advance(backtest_id: uuid.UUID) -> None:
    """Take in the cases that have ended, start the next ones, and end the backtest in time."""
    running = Backtest.objects.filter(id=backtest_id, state=Backtest.State.RUNNING)
    if not (backtest := running.select_for_update(skip_locked=True).first()):
        return
    before = (backtest.spent, backtest.detail, backtest.state)
    open_runs = [run for run in _open_runs(backtest) if not _take_in(backtest, run)]
    if not backtest.detail and Run.objects.filter(root__in=open_runs, reason=Reason.POOL).exists():
        backtest.detail = "A pool of cost ran out, and its next room is for the live runs."
    if not backtest.detail:
        open_runs += _start_more(backtest, open_runs)
    for run in open_runs if backtest.detail else ():
        with parent_child.locked(run.id) as runs:
            if runs.writer.state.status not in ENDED:
                interruptions.cancel(runs.writer, "Loopwarden", "Its backtest was stopped.")
    if not open_runs and (backtest.detail or not _waiting(backtest).exists()):
        backtest.state = Backtest.State.STOPPED if backtest.detail else Backtest.State.DONE
    if before != (backtest.spent, backtest.detail, backtest.state):
        backtest.save(update_fields=["spent", "detail", "state"])
        transaction.on_commit(live_hints.shared_changed)


def _waiting(backtest: Backtest) -> Any:
    return backtest.cases.filter(state=_CASE.WAITING).order_by("id")


def _open_runs(backtest: Backtest) -> list[Run]:
    ids = backtest.cases.filter(state=_CASE.OPEN).values("run")
    return list(Run.objects.filter(id__in=ids).defer("checkpoint", "input_json", "output_json"))


def _take_in(backtest: Backtest, run: Run) -> bool:
    """Record a case's result if its run has ended, and return whether it has."""
    if run.state not in ENDED:
        return False
    tree = list(Run.objects.filter(id__in=tree_calls.with_below(run.id)).only("spent", "reason"))
    spent = sum((Spend.from_json(each.spent) for each in tree), Spend.from_json(backtest.spent))
    backtest.spent, case = spent.as_json(), backtest.cases.get(run=run.id)
    source = Run.objects.get(id=case.source)
    granted, whole = Spend.from_json(run.budget), _whole_budget(backtest, case, source)
    short = [d for d in DIMENSIONS if granted[d] < whole[d] and any(x.reason == d for x in tree)]
    case.state, case.run = (_CASE.WAITING, None) if short else (_CASE.ENDED, case.run)
    if not short:
        case.result_json = cases.compare(source, run).encode()
    elif case.needs_more and not backtest.detail:
        limit = describe(short[0], Decimal(str(backtest.budget[short[0]])))
        backtest.detail = f"Its budget of {limit} is used up."
    case.needs_more |= bool(short)
    case.save()
    return True


def _start_more(backtest: Backtest, open_runs: list[Run]) -> list[Run]:
    """Start as many cases as there is room for. What the open ones may still spend is set aside."""
    started: list[Run] = []
    for case in _waiting(backtest)[: AT_ONCE - len(open_runs)]:
        source, under_way = Run.objects.get(id=case.source), [*open_runs, *started]
        held = sum((Spend.from_json(run.budget) for run in under_way), Spend())
        whole, used = _whole_budget(backtest, case, source), Spend.from_json(backtest.spent) + held
        left = _left(backtest, used, whole, ways=1)
        # Shares that are too small would all be spent halfway, and no case would end.
        needed = (
            whole if case.needs_more else child_budgets.lesser(cases.likely_need(source), whole)
        )
        if is_the_rest := any(left[name] < needed[name] for name in DIMENSIONS):
            if under_way:
                break
            case.needs_more = is_the_rest
        even = _left(backtest, used, whole, ways=AT_ONCE - len(under_way))
        share = Spend(*(max(even[name], needed[name]) for name in DIMENSIONS))
        budget = left if is_the_rest else share
        case.run = cases.start(backtest, source, _number(backtest, case), budget)
        case.state = _CASE.OPEN
        case.save()
        started.append(Run.objects.only("budget").get(id=case.run))
    return started


def _left(backtest: Backtest, used: Spend, most: Spend, *, ways: int) -> Spend:
    """Return one of so many even shares of what the budget has left, up to `most`."""
    share: dict[str, Any] = {name: most[name] for name in DIMENSIONS}
    for name in DIMENSIONS:
        with suppress(KeyError):
            part = max(0, Decimal(str(backtest.budget[name])) - used[name]) / Decimal(ways)
            places = {"cost": 10**8, "seconds": 1000}.get(name)
            share[name] = Decimal(int(part * places)) / places if places else int(part)
    return child_budgets.lesser(Spend(**share), most)


def _whole_budget(backtest: Backtest, case: BacktestCase, source: Run) -> Spend:
    return cases.budget_for(source, versions.numbered(backtest.agent, _number(backtest, case)))


def _number(backtest: Backtest, case: BacktestCase) -> int:
    return backtest.live_version if case.is_live and backtest.live_version else backtest.version
