"""What a parent lends to a child. Every run stays within its budget, and so a tree does."""

import math
from dataclasses import replace
from decimal import ROUND_DOWN, Decimal

from runs.core.budget import ZERO, Shortfall, Spend
from runs.core.state import State
from runs.core.states import ENDED

_SMALLEST_COST = Decimal("1e-8")


def grant(left: Spend, wanted: Spend, shares: int) -> Spend | Shortfall:
    """One of `shares` equal parts, or less. Time is not divided: children work side by side."""
    if left.steps < 2:
        return Shortfall("steps", 2)
    return Spend(
        steps=min(wanted.steps, max(1, left.steps // shares)),
        seconds=max(ZERO, min(wanted.seconds, left.seconds)),
        tokens=max(0, min(wanted.tokens, left.tokens // shares)),
        cost=max(ZERO, min(wanted.cost, (left.cost / shares).quantize(_SMALLEST_COST, ROUND_DOWN))),
        # Upwards, or a tree that may make one effect could never hand it on.
        effects=max(0, min(wanted.effects, math.ceil(left.effects / shares))),
    )


def shared(amount: Spend) -> Spend:
    return replace(amount, seconds=ZERO)


def held_by(child: State) -> Spend:
    """All of its budget, until it has ended and the rest can go back."""
    return shared(child.spent + child.lent if child.status in ENDED else child.budget)


def spent_by(child: State) -> Spend:
    return shared(child.spent + child.spent_below)


def overdrawn(state: State, most: Spend) -> Spend:
    """What a parent lacks, now that a child's budget has been raised by `most`."""
    left = state.left
    return Spend(
        steps=max(0, min(most.steps, -left.steps)),
        tokens=max(0, min(most.tokens, -left.tokens)),
        cost=max(ZERO, min(most.cost, -left.cost)),
        effects=max(0, min(most.effects, -left.effects)),
    )
