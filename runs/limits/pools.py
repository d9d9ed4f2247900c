"""Pools: limits that many runs share. What is read here only guides; `ledger` enforces them."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from django.db import connection
from django.db.models import Max

from runs.config.catalog import Catalog
from runs.config.rule import PoolConfig
from runs.core.cel import expressions
from runs.core.format import entries as e
from runs.core.format.budget import dollars
from runs.core.model.model_call import PoolBalance
from runs.core.state import bookings
from runs.core.state.draft import Draft
from runs.core.values import jsontext
from runs.limits import notices
from runs.models import PoolUse
from runs.system import clock

_USED = "SELECT used FROM runs_pooluse WHERE (pool, period, bucket) = (%s, %s, %s)"
_LATELY_MS = 1000
_lately_left: dict[e.Share, tuple[Decimal, int]] = {}


class CannotBook(Exception):
    """Raised for a call that a pool refuses instead of making it wait. The message says why."""


@dataclass(frozen=True)
class Pool:
    """One version of a pool's definition, with its name."""

    name: str
    version: str
    config: PoolConfig

    @classmethod
    def all(cls, catalog: Catalog) -> Iterator["Pool"]:
        for name, config in catalog.document.pools.items():
            yield cls(name, catalog.digests["pools", name], config)

    @classmethod
    def behind(cls, catalog: Catalog, key: str) -> "Pool | None":
        """Return the pool that has this key, or None if it has been changed or deleted since.

        The runs that wait for the key must then be judged again.
        """
        return next((pool for pool in cls.all(catalog) if pool.key == key), None)

    @property
    def key(self) -> str:
        """The key on which runs that wait for this version of the pool are blocked."""
        return f"pool {self.name} {self.version[:12]}"

    @property
    def allowance(self) -> str:
        """The pool's limit in words, such as "100 calls per day"."""
        unit = (
            " calls"
            if self.config.count is not None
            else f" of `{self.config.sum}`"
            if self.config.sum
            else ""
        )
        return f"{self.shown(self.config.ceiling)}{unit} per {self.config.period}"

    @property
    def shortage(self) -> str:
        """The sentence which says that the pool has too little left."""
        return f"The pool {self.name} ({self.allowance}) has too little left."

    @property
    def waiting_detail(self) -> str:
        """The text that explains why a run is waiting for this pool."""
        return f"{self.shortage} The run goes on by itself when it has room."

    def shown(self, amount: Decimal) -> str:
        """Return an amount as people read it: in dollars, if the pool limits cost."""
        return dollars(amount) if self.config.cost is not None else f"{amount.normalize():,f}"

    def share(self, amount: Decimal, bucket: str = "") -> e.Share:
        """Return a share of this amount in the pool's current period."""
        period = self.config.period_key(clock.moment())
        return e.Share(self.name, period, amount, self.config.ceiling, bucket)

    def raise_notice(self) -> None:
        """Tell the inbox that the pool has too little left, once for each period."""
        period = self.share(Decimal(0)).period
        notices.raise_once("pool", self.key, period, self.shortage, pool=self.name)


def left(share: e.Share, draft: Draft | None = None) -> Decimal:
    """Return what is left in a share's pool, less what `draft` has booked but not committed."""
    with connection.cursor() as cursor:
        cursor.execute(_USED, share.place)
        (used,) = cursor.fetchone() or (0,)
    pending = [
        booking.amount
        for booking in (draft.bookings if draft else ())
        if isinstance(booking, bookings.PoolChange) and booking.share.place == share.place
    ]
    return share.limit - Decimal(used) - sum(pending)


@dataclass(frozen=True)
class Use:
    """How much of a pool is used in its current period."""

    pool: Pool
    # For a pool with `per`, the most that any one value has used.
    used: Decimal
    starts_at: datetime
    renews_at: datetime

    @property
    def shown(self) -> str:
        return self.pool.shown(self.used)

    @property
    def percent(self) -> int:
        ceiling = self.pool.config.ceiling
        return min(100, int(100 * self.used / ceiling)) if ceiling else 100


def usage(catalog: Catalog, hidden: Collection[str] = ()) -> list[Use]:
    """Return what is spent or reserved now in each pool, except those named in `hidden`."""
    now, shown = clock.moment(), [pool for pool in Pool.all(catalog) if pool.name not in hidden]
    rows = PoolUse.objects.filter(period__in={pool.config.period_key(now) for pool in shown})
    used = {
        (p, key): most for p, key, most in rows.values_list("pool", "period").annotate(Max("used"))
    }
    return [
        Use(
            pool,
            used.get((pool.name, pool.config.period_key(now)), Decimal(0)),
            *pool.config.period_at(now),
        )
        for pool in shown
    ]


def recounts(catalog: Catalog, changed: Mapping[str, PoolConfig]) -> Iterator[str]:
    """Yield a warning for each changed definition that upsets what its pool has counted."""
    now = clock.moment()
    for use in usage(catalog) if changed else ():
        pool, before, after = use.pool, use.pool.config, changed.get(use.pool.name)
        if not (after and use.used):
            continue
        counted = f"{use.shown} of {pool.shown(before.ceiling)} used this {before.period}"
        if (before.period_key(now), before.per) != (after.period_key(now), after.per):
            yield f"The count of the pool {pool.name} starts again: it forgets the {counted}."
        elif before.sum != after.sum:
            kept = f"keeps the {counted}, which was a sum of `{before.sum}`"
            yield f"The pool {pool.name} now sums `{after.sum}`, and {kept}."


def rooms_for_model(catalog: Catalog, draft: Draft) -> list[PoolBalance]:
    """Return what is left in each pool of cost that covers this run's model calls."""
    covering = _of_cost(catalog, tuple(draft.state.agents), clock.now() // 60_000)
    return [
        PoolBalance(share, _left_for_a_model(share, draft), key, detail)
        for share, key, detail in covering
    ]


@lru_cache(maxsize=256)
def _of_cost(
    catalog: Catalog, agents: tuple[str, ...], minute: int
) -> list[tuple[e.Share, str, str]]:
    """Return an empty share of each pool of cost, with its key and detail, for this minute.

    A period starts on a whole minute in every time zone.
    """
    return [
        (pool.share(Decimal(0)), pool.key, pool.waiting_detail)
        for pool in Pool.all(catalog)
        if pool.config.cost is not None and any(map(pool.config.covers_agent, agents))
    ]


def forget_what_was_left() -> None:
    """Clear this process's cache of what the pools of cost have left."""
    _lately_left.clear()


def _left_for_a_model(share: e.Share, draft: Draft) -> Decimal:
    """Return what is left in a pool of cost, from a recent reading if that is ample.

    A pool that lately had more than this run's whole budget need not be read for each step.
    """
    room, read_at = _lately_left.get(share, (Decimal(0), 0))
    if room <= draft.state.left.cost or clock.now() - read_at > _LATELY_MS:
        room, _ = _lately_left[share] = left(share, draft), clock.now()
    return room


def covering(catalog: Catalog, agents: list[str], tool: str) -> list[Pool]:
    """Return the pools that count calls of this tool by any of these agents."""
    return [
        Pool(name, catalog.digests["pools", name], config)
        for name, config in catalog.document.pools.items()
        if config.cost is None and any(config.covers(each, tool) for each in agents)
    ]


def share_of(pool: Pool, **context: Any) -> e.Share:
    """Return what a call takes from a pool. `context` has the variables of `sum` and `per`.

    Raises `CannotBook` if the call cannot be counted, or alone is more than the pool allows.
    """
    config = pool.config
    try:
        amount = expressions.evaluate(config.sum, **context) if config.sum else 1
        per = expressions.evaluate_json(config.per, **context) if config.per else None
    except expressions.ExpressionError as error:
        raise CannotBook(f"the pool {pool.name} cannot count it: {error}") from None
    if not jsontext.is_number(amount):
        raise CannotBook(f"the pool {pool.name} cannot count it: `{config.sum}` is not a number")
    if not math.isfinite(amount) or amount < 0:
        raise CannotBook(f"the pool {pool.name} cannot count it: `{config.sum}` is {amount}")
    if Decimal(str(amount)) > config.ceiling:
        raise CannotBook(f"it alone is more than the pool {pool.name} allows ({pool.allowance})")
    return pool.share(Decimal(str(amount)), jsontext.fingerprint("", per) if per else "")


def check_per(pool: Pool, share: e.Share, room: Decimal) -> None:
    """Raise `CannotBook` if the share is more than the `room` left for its `per` value."""
    if share.amount > room:
        limit = f"{pool.allowance} for each `{pool.config.per}`"
        raise CannotBook(f"it would pass the limit of the pool {pool.name} ({limit})")
