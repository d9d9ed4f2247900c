"""A model's published prices, looked up in genai-prices and pinned in the model's version."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from runs.config.fields import Count, Money, Strict
from runs.core.format.budget import Price

_SELLERS = {"bedrock": "aws", "vertex": "google", "foundry": "azure", "azure": "azure"}
# No usage that we read says how much of these a call took.
_UNMETERED = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok")
_RATES = ("input", "output", "cache_read", "cache_write")


class Rates(Strict):
    input: Money
    output: Money
    cache_read: Money
    cache_write: Money


class ListPrice(Rates):
    """What the library said of one model id when its definition was saved."""

    context_window: Count | None = None
    # A prompt of more tokens than this costs the `long` rates.
    long_after: Count = 0
    long: Rates | None = None

    @property
    def price(self) -> Price:
        long = Price(*(getattr(self.long, name) for name in _RATES)) if self.long else None
        prompt, reply, read, write = (getattr(self, name) for name in _RATES)
        return Price(prompt, reply, read, write, self.long_after, long)


def look_up(model_id: str, provider: str | None, base_url: str | None) -> dict[str, Any] | None:
    """Return a `ListPrice`'s data, or None if the library cannot price this model.

    A budget is a ceiling, so each rate is the dearest of any hour, today or a year from now.
    """
    if not (model := _find(model_id, provider, base_url)):
        return None
    now = datetime.now(UTC)
    times = (now + timedelta(days, minutes=30 * half) for days in (0, 365) for half in range(48))
    sheets = [vars(model.get_prices(time)) for time in times]
    for sheet in sheets:
        if None in map(sheet.get, ("input_mtok", "output_mtok")) or any(map(sheet.get, _UNMETERED)):
            return None
    rates = [sheet.get(f"{name}_mtok") for sheet in sheets for name in _RATES]
    starts = [tier.start for rate in rates for tier in getattr(rate, "tiers", ())]
    found: dict[str, Any] = _dearest(sheets, is_long=False)
    if model.context_window:
        found["context_window"] = model.context_window
    if starts:
        found |= {"long_after": min(starts), "long": _dearest(sheets, is_long=True)}
    return found


def _find(model_id: str, provider: str | None, base_url: str | None) -> Any:
    from genai_prices import data_snapshot  # Slow to import.

    prices, name = data_snapshot.get_snapshot(), model_id.removeprefix("models/")
    try:
        seller = prices.find_provider(name, _SELLERS.get(provider or ""), base_url)
    except LookupError:
        # An unknown address may be a proxy, so the model's maker decides.
        seller = None
    try:
        return prices.find_provider_model(name, seller, None, None)[1]
    except LookupError:
        return None


def _dearest(sheets: list[dict[str, Any]], *, is_long: bool) -> dict[str, Decimal]:
    def rate(sheet: dict[str, Any], name: str) -> Decimal:
        listed = sheet.get(f"{name}_mtok")
        listed = sheet["input_mtok"] if listed is None else listed
        tiers = getattr(listed, "tiers", ()) if is_long else ()
        return Decimal(max([getattr(listed, "base", listed), *(tier.price for tier in tiers)]))

    return {name: round(max(rate(sheet, name) for sheet in sheets), 8) for name in _RATES}
