"""The order desk. It ignores idempotency keys, so a repeated request would show in its ledger."""

import json
import os
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from console.demo import returns

ORDERS = {
    "1042": ("Espresso machine", 64_000, "delivered"),
    "1043": ("Walnut side table", 18_900, "delivered"),
    "1044": ("Set of six wine glasses", 5_400, "delivered"),
    "1045": ("Wool blanket", 8_900, "in transit, due in two days"),
    "1046": ("Desk lamp", 7_250, "delivered"),
    "1047": ("Cast-iron pan", 4_500, "delivered"),
    "1048": ("Electric kettle", 3_900, "delivered"),
}
Answer = tuple[int, dict[str, Any]]


class Desk:
    """The orders, and a ledger file with a line for each refund, charge and quotation."""

    def __init__(self, ledger: Path) -> None:
        self._ledger = ledger
        self._lock = threading.RLock()
        # How many it has had since it started, which shows that a backtest sends none.
        self.requests = 0

    def count_a_request(self) -> None:
        with self._lock:
            self.requests += 1

    def booked(self, prefix: str) -> list[dict[str, Any]]:
        """Return the ledger's entries whose id starts with `prefix`."""
        lines = self._ledger.read_text().splitlines() if self._ledger.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["id"].startswith(prefix)]

    def refunds(self) -> list[dict[str, Any]]:
        return self.booked("re")

    def book(self, prefix: str, fields: dict[str, Any]) -> dict[str, Any]:
        """Append an entry to the ledger, with the next id for `prefix`, and return it."""
        with self._lock, self._ledger.open("a") as ledger:
            now = datetime.now(UTC).isoformat(timespec="seconds")
            entry = {"id": f"{prefix}_{len(self.booked(prefix)) + 1:04}", **fields, "at": now}
            ledger.write(json.dumps(entry) + "\n")
            ledger.flush()
            os.fsync(ledger.fileno())
        return entry

    def order(self, number: str) -> Answer:
        taken_back = {charge["refund"] for charge in self.booked("ch")}
        refunds = [r for r in self.refunds() if r["order"] == number and r["id"] not in taken_back]
        if returned := returns.order(number):
            return 200, {"order": number, **returned, "currency": "EUR", "refunds": refunds}
        if number not in ORDERS:
            return 404, {"error": f"There is no order {number}. Orders run from 1042 to 1048."}
        item, cents, status = ORDERS[number]
        fields = {"item": item, "total_cents": cents, "currency": "EUR", "status": status}
        return 200, {"order": number, **fields, "refunds": refunds}

    def refund(self, number: str, cents: int, reason: str, key: str) -> Answer:
        with self._lock:
            status, order = self.order(number)
            if status != 200:
                return status, order
            left = order["total_cents"] - sum(refund["cents"] for refund in order["refunds"])
            if not 0 < cents <= left:
                return 422, {"error": f"Only {left} cents of order {number} can be refunded."}
            return 201, self.book(
                "re", {"order": number, "cents": cents, "reason": reason, "key": key}
            )

    def charge(self, refund: str, cents: int, key: str) -> Answer:
        """Take a refund back. A second request would be booked too."""
        if not any((each["id"], each["cents"]) == (refund, cents) for each in self.refunds()):
            return 422, {"error": f"There is no refund {refund} of {cents} cents."}
        return 201, self.book("ch", {"refund": refund, "cents": cents, "key": key})
