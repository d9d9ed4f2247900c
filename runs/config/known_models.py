"""The limits of Claude models, and the prices of those versions of them that format 1 stored.

Such a version pins no price of its own, so never change one here. Newer versions have `list_price`.
"""

from dataclasses import dataclass, replace
from decimal import Decimal

from runs.core.format.budget import Price

CACHE_WRITE_FACTOR = Decimal("1.25")


@dataclass(frozen=True)
class KnownModel:
    price: Price
    context_window: int = 1_000_000
    thinks_adaptively: bool = True
    max_output_tokens: int = 128_000
    takes_effort: bool = True


def _price(prompt: str, reply: str, cache_read: str) -> Price:
    base = Decimal(prompt)
    return Price(base, Decimal(reply), Decimal(cache_read), base * CACHE_WRITE_FACTOR)


KNOWN_MODELS = {
    "claude-fable-5-2": KnownModel(_price("8", "40", "0.20")),
    "claude-opus-5-6": KnownModel(_price("4", "20", "0.20")),
    "claude-opus-5-5": KnownModel(_price("4", "20", "0.20")),
    "claude-sonnet-5-6": KnownModel(_price("2", "10", "0.10")),
    "claude-sonnet-5-5": KnownModel(_price("2", "10", "0.10")),
    "claude-haiku-5-5": KnownModel(
        replace(
            _price("0.10", "0.50", "0.01"), long_after=100_000, long=_price("0.50", "2.50", "0.05")
        )
    ),
    "claude-haiku-4-5": KnownModel(
        _price("1", "5", "0.10"),
        context_window=200_000,
        thinks_adaptively=False,
        max_output_tokens=64_000,
        takes_effort=False,
    ),
}
