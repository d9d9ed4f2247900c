"""What each entry adds to the figures of the dashboard."""

import operator
from decimal import Decimal
from typing import Literal, NamedTuple

from runs.core.format import entries as e
from runs.core.state.run_state import State

# Every time zone's midnight falls on a quarter of an hour.
GRAIN_MS = 15 * 60_000
_COUNTED_LATER = (e.ModelCalled, e.CallProposed, e.CallAdmitted, e.CallSent)


class Place(NamedTuple):
    """What a tally is kept for: one model or tool, in one quarter of an hour."""

    at: int
    kind: Literal["model", "tool"]
    name: str


class Figures(NamedTuple):
    calls: int = 0
    failures: int = 0
    cost: Decimal = Decimal(0)
    # The calls that a model answered in place of the agent's own.
    fallback_answers: int = 0


Tallies = dict[Place, Figures]


def add(tallies: Tallies, before: State, after: State, entry: e.Entry) -> None:
    """Add an entry's calls, failures and cost to `tallies`.

    Cost is read off the fold, so the tallies of a run always sum to what it has spent.
    """
    if isinstance(entry, _COUNTED_LATER):
        return
    at, cost = after.at - after.at % GRAIN_MS, after.account.spent.cost - before.account.spent.cost
    if isinstance(entry, e.LateUsage):
        place, new = Place(at, "model", entry.model), Figures(cost=cost)
    elif len(after.model_calls) < len(before.model_calls):
        ended = next(call for call in before.model_calls if call not in after.model_calls)
        place = Place(at, "model", ended.model)
        has_failed = isinstance(entry, e.ModelFailed)
        new = Figures(1, has_failed, cost, bool(ended.fallback) and not has_failed)
    elif isinstance(entry, e.CallReceipt | e.CallFailed):
        has_failed = isinstance(entry, e.CallFailed) or not entry.went_well
        place, new = Place(at, "tool", before.call(entry.call).tool), Figures(1, has_failed)
    else:
        return
    old = tallies.get(place, Figures())
    tallies[place] = Figures(*map(operator.add, old, new))
