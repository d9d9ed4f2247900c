"""The five budgets, prices, and the worst case that is reserved before a model call."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, get_args

Dimension = Literal["steps", "seconds", "tokens", "cost", "effects"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)

ZERO = Decimal(0)
MILLION = Decimal(1_000_000)
USEFUL_REPLY_TOKENS = 256
USEFUL_SECONDS = Decimal(1)
# Claude's surcharges. A workspace can choose a region without any request asking for one.
REGIONAL_FACTOR = Decimal("1.1")
FAST_FACTOR = Decimal(2)
WEB_SEARCH_COST = Decimal("0.01")


@dataclass(frozen=True, slots=True)
class Spend:
    """An amount in every dimension: a budget, what was spent, or what is reserved."""

    steps: int = 0
    seconds: Decimal = ZERO
    tokens: int = 0
    cost: Decimal = ZERO
    effects: int = 0

    def __getitem__(self, dimension: Dimension) -> Any:
        return getattr(self, dimension)

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.steps + other.steps,
            self.seconds + other.seconds,
            self.tokens + other.tokens,
            self.cost + other.cost,
            self.effects + other.effects,
        )

    def __sub__(self, other: "Spend") -> "Spend":
        return Spend(
            self.steps - other.steps,
            self.seconds - other.seconds,
            self.tokens - other.tokens,
            self.cost - other.cost,
            self.effects - other.effects,
        )

    @classmethod
    def from_json(cls, data: dict[str, Any] | None) -> "Spend":
        if not data:
            return cls()
        seconds, cost = Decimal(str(data["seconds"])), Decimal(data["cost"])
        return cls(data["steps"], seconds, data["tokens"], cost, data["effects"])

    def as_json(self) -> dict[str, Any]:
        whole = self.seconds == int(self.seconds)
        return {
            "steps": self.steps,
            "seconds": int(self.seconds) if whole else float(self.seconds),
            "tokens": self.tokens,
            "cost": money(self.cost),
            "effects": self.effects,
        }


def money(amount: Decimal) -> str:
    """Write an amount exactly, with at least two decimals and never an exponent."""
    whole, _, fraction = f"{amount:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(2, '0')}"


def dollars(amount: Decimal) -> str:
    """Write an amount for people, rounded to cents unless that would hide a small amount."""
    if ZERO < amount < Decimal("0.0001"):
        return "<$0.0001"
    return f"${money(round(amount, 4))}" if ZERO < amount < Decimal("0.1") else f"${amount:,.2f}"


def describe(dimension: Dimension, amount: Decimal | int) -> str:
    """Write an amount of one dimension for people, such as "3 steps" or "$0.42"."""
    if dimension == "cost":
        return dollars(Decimal(amount))
    number = f"{amount:,.1f}".removesuffix(".0")
    return f"{number} {dimension.removesuffix('s') if number == '1' else dimension}"


@dataclass(frozen=True, slots=True)
class Usage:
    """A model call's tokens as the provider reports them: `input` leaves out the cached ones."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    # The tokens of `cache_write` that are cached for an hour.
    cache_write_hour: int = 0
    web_searches: int = 0
    # Whether the call ran in a chosen region, and in fast mode.
    is_regional: bool = False
    is_fast: bool = False

    @property
    def prompt(self) -> int:
        """All the tokens of the prompt, cached or not."""
        return self.input + self.cache_read + self.cache_write

    @property
    def factor(self) -> Decimal:
        """The factor by which surcharges multiply the price of the tokens."""
        regional = REGIONAL_FACTOR if self.is_regional else Decimal(1)
        return regional * FAST_FACTOR if self.is_fast else regional

    def at_least(self, other: "Usage") -> "Usage":
        """Return the smallest usage that is as large and as dear as both reports of one call.

        The reports may split the same prompt differently, so taking the larger of each field would
        count tokens twice. Instead, each price together with the dearer ones gets as many tokens as
        either report gave them.
        """
        written = max(self.cache_write, other.cache_write)
        unread = max(self.cache_write + self.input, other.cache_write + other.input)
        return Usage(
            input=unread - written,
            output=max(self.output, other.output),
            cache_read=max(self.prompt, other.prompt) - unread,
            cache_write=written,
            cache_write_hour=max(self.cache_write_hour, other.cache_write_hour),
            web_searches=max(self.web_searches, other.web_searches),
            is_regional=self.is_regional or other.is_regional,
            is_fast=self.is_fast or other.is_fast,
        )


@dataclass(frozen=True, slots=True)
class Price:
    """A model's prices, in US dollars per million tokens.

    A prompt past `long_after` tokens costs the `long` price.
    """

    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal
    long_after: int = 0
    long: "Price | None" = None

    def for_prompt(self, tokens: int) -> "Price":
        """Return the price that applies to a prompt of this many tokens."""
        return self.long if self.long and tokens > self.long_after else self

    @property
    def for_an_hour(self) -> "Price":
        """This price, with the dearer rate for cache writes that are kept for an hour."""
        dearer = max(self.cache_write, 2 * self.input)
        return replace(self, cache_write=dearer, long=self.long and self.long.for_an_hour)

    @lru_cache(maxsize=256)  # noqa: B019
    def times(self, factor: Decimal) -> "Price":
        rates = (self.input, self.output, self.cache_read, self.cache_write)
        prompt, reply, read, write = (rate * factor for rate in rates)
        long = self.long and self.long.times(factor)
        return Price(prompt, reply, read, write, self.long_after, long)

    def charge(self, usage: Usage) -> Spend:
        """Return the tokens and the cost that this usage takes from a budget."""
        price = self.for_prompt(usage.prompt)
        cost = (
            usage.input * price.input
            + usage.output * price.output
            + usage.cache_read * price.cache_read
            + usage.cache_write * price.cache_write
            + usage.cache_write_hour * max(ZERO, 2 * price.input - price.cache_write)
        )
        cost = cost * usage.factor / MILLION + usage.web_searches * WEB_SEARCH_COST
        return Spend(tokens=usage.prompt + usage.output, cost=cost)


@dataclass(frozen=True, slots=True)
class Shortfall:
    """A budget that is too small: the next move needs `needed` of `dimension`, and less is left."""

    dimension: Dimension
    needed: Decimal | int


@dataclass(frozen=True, slots=True)
class Reservation:
    """The longest reply that a model call may have, and the worst case that is set aside for it."""

    max_tokens: int
    amount: Spend


def reserve_reply(
    left: Spend, price: Price, *, prompt_bound: int, wanted: int, least: int
) -> Reservation | Shortfall:
    """Return the reservation for a model call's worst case, or else what the budget lacks.

    To make the call fit, the reply's size is lowered from `wanted` to no less than `least`.
    """
    price = price.for_prompt(prompt_bound)
    prompt_cost = prompt_bound * max(price.input, price.cache_read, price.cache_write) / MILLION

    def worst_case(reply: int) -> Spend:
        cost = prompt_cost + reply * price.output / MILLION
        return Spend(steps=1, tokens=prompt_bound + reply, cost=cost)

    smallest = worst_case(least) + Spend(seconds=USEFUL_SECONDS)
    for dimension in DIMENSIONS:
        if smallest[dimension] > left[dimension]:
            return Shortfall(dimension, smallest[dimension])
    max_tokens = min(wanted, left.tokens - prompt_bound)
    if price.output:
        max_tokens = min(max_tokens, int((left.cost - prompt_cost) * MILLION // price.output))
    return Reservation(max_tokens, worst_case(max_tokens))
