"""The demo's returns: their orders, and the script of the agent that refunds them."""

import json
import re
from typing import Any

from console.demo.messages_wire import Turn, tool_use

ORDERS = range(2001, 3000)
OF_THE_NIGHT = ORDERS[:40]
_ITEMS = (("Linen apron", 2_900), ("Teapot", 3_450), ("Bread knife", 5_200))


def order(number: str) -> dict[str, Any] | None:
    """Return a returned order. Three in four were delivered over 30 days ago."""
    if not (number.isascii() and number.isdecimal() and int(number) in ORDERS):
        return None
    item, cents = _ITEMS[(n := int(number)) % len(_ITEMS)]
    days = 35 + n % 50 if n % 4 else 3 + n % 25
    return {"item": item, "total_cents": cents, "status": "returned", "days_since_delivery": days}


def next_turn(number: str, instructions: str, results: list[str | None]) -> Turn:
    """Return the reply after these results, of which None is a failure."""
    if not results:
        return Turn([tool_use("demo_get_order", {"order": number})])
    if not (results[0] and results[-1]):
        return _finish(f"Order {number} could not be refunded.", "impossible")
    if len(results) > 1:
        return _finish(f"Order {number} is refunded.")
    found, limit = json.loads(results[0]), re.search(r"(\d+)[ -]day", instructions)
    days = found.get("days_since_delivery", 0)
    if limit and days > int(limit[1]):
        return _finish(f"Order {number} came back after {days} days, which is too late.")
    refund = {"order": number, "cents": found["total_cents"], "days": days, "reason": "Returned"}
    return Turn([tool_use("demo_refund_return", refund)])


def _finish(output: str, outcome: str = "done") -> Turn:
    return Turn([tool_use("finish", {"outcome": outcome, "output": output})])
