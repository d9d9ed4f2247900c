"""95% confidence intervals, for figures from few runs."""

import math
from dataclasses import dataclass

_Z = 1.96


@dataclass(frozen=True)
class Estimate:
    """What was seen in `count` observations, and the range in which the true figure likely is."""

    value: float
    low: float
    high: float
    count: int


def share(part: int, whole: int) -> Estimate | None:
    """Return a share with Wilson's interval, which stays honest at none and at all."""
    if not whole:
        return None
    seen, weight = part / whole, _Z**2 / whole
    middle = (seen + weight / 2) / (1 + weight)
    reach = _Z * math.sqrt(seen * (1 - seen) / whole + weight / (4 * whole)) / (1 + weight)
    return Estimate(seen, max(0, middle - reach), min(1, middle + reach), whole)


def mean(value: float, deviation: float, count: int) -> Estimate | None:
    """Return the mean of amounts that cannot be negative, with Student's interval."""
    if count < 2:
        return Estimate(value, 0, math.inf, count) if count else None
    freedom = count - 1
    # Within 1% of Student's t from three degrees of freedom on.
    t = {1: 12.71, 2: 4.31}.get(freedom) or _Z + 2.38 / freedom + 3.85 / freedom**2
    reach = t * deviation / math.sqrt(count)
    return Estimate(value, max(0, value - reach), value + reach, count)
