"""A batch: its progress, its results, and the requests of its items."""

import json
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.http import QueryDict

from approvals.actors import Actor
from approvals.models import Request
from console.pages.together import MOST_AT_ONCE
from runs import actions, family, journal, steering
from runs.config import catalog
from runs.core.graph import Items
from runs.core.state import State
from runs.models import Loan, Run

ROWS = 100
SHOWN = {
    "": ("All", ()),
    "open": ("Open", ("working", "parked", "queued")),
    "succeeded": ("Succeeded", ("succeeded",)),
    "failed": ("Failed", ("failed",)),
    "cancelled": ("Cancelled", ("cancelled",)),
}


@dataclass(frozen=True)
class Row:
    number: int
    state: str
    detail: str
    run: Run | None = None


@dataclass
class Batch:
    actor: Actor
    run: Run
    state: State
    name: str
    query: QueryDict

    @property
    def items(self) -> Items:
        return self.state.items(self.name)

    @property
    def percent(self) -> str:
        return f"{100 * self.items.ended / self.items.total if self.items.total else 100:.2f}"

    @property
    def not_started(self) -> int:
        return self.items.total - self.items.ended - self.items.open

    @property
    def rest(self) -> tuple[Decimal, int] | None:
        """The cost and the milliseconds that the other items would take at the pace so far."""
        items, node = self.items, self.state.node(self.name)
        if node.has_ended or (cost := items.cost_of_the_rest) is None:
            return None
        per_item = (self.state.at - node.started_at) / items.ended
        return cost, int(per_item * (items.total - items.ended))

    @property
    def can_retry(self) -> bool:
        return not steering.why_not_retry(self.state, self.name)

    @property
    def shown(self) -> str:
        return next((key for key in SHOWN if key == self.query.get("show")), "")

    @property
    def filters(self) -> list[tuple[str, str]]:
        return [(key, word) for key, (word, _) in SHOWN.items()]

    @cached_property
    def is_hidden(self) -> bool:
        flow = catalog.flow_version(self.state.agent_version)
        return flow.nodes[self.name].child in catalog.current().hidden_from(self.actor)

    @cached_property
    def page(self) -> tuple[list[Row], int | None]:
        """With the item that the next page starts after."""
        text = self.query.get("after", "")
        after = int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else 0
        rows = self.rows(after, ROWS + 1)
        return rows[:ROWS], rows[ROWS - 1].number if len(rows) > ROWS else None

    def rows(self, after: int = 0, limit: int | None = None) -> list[Row]:
        standings = SHOWN[self.shown][1]
        loans = Loan.objects.filter(run__parent=self.run.id, node=self.name, item__gt=after)
        loans = loans.filter(run__in=actions.runs_for(self.actor).filter(parent=self.run.id))
        loans = loans.filter(standing__in=standings) if standings else loans
        ran = loans.select_related("run").defer("run__checkpoint").order_by("item")[:limit]
        rows = [Row(loan.item, loan.run.state, loan.run.detail, loan.run) for loan in ran]
        if self.shown in ("", "failed"):
            refused = dict(sorted(pair for pair in self.items.refused if pair[0] > after)[:limit])
            why = journal.read_each(self.run.id, refused.values())
            rows += [Row(n, "failed", getattr(why[seq], "text", "")) for n, seq in refused.items()]
        return sorted(rows, key=lambda row: row.number)[:limit]

    def pending(self, kind: str) -> QuerySet[Request]:
        below = family.below_node(self.run.id, self.name)
        return (
            actions.requests_for(self.actor)
            .in_state("pending")
            .filter(subject__in=below, kind=kind)
        )

    @cached_property
    def approvals(self) -> int:
        return self.pending("approval").count() if self.items.open else 0

    @cached_property
    def exhausted(self) -> list[Request]:
        return (
            list(self.pending("budget").order_by("created_at")[:MOST_AT_ONCE])
            if self.items.open
            else []
        )

    @property
    def lacking(self) -> list[str]:
        return sorted({item.facts["dimension"] for item in self.exhausted})

    def table(self) -> tuple[list[str], list[list[Any]]]:
        """With a column for each field of the items' inputs and outputs."""
        records = [
            {"item": row.number, "state": row.state, "detail": row.detail}
            | (
                {"run": row.run.id, "title": row.run.title, "cost_usd": _cost(row.run)}
                if row.run
                else {}
            )
            | (
                _columns("input", row.run.input) | _columns("output", row.run.output)
                if row.run
                else {}
            )
            for row in self.rows()
        ]
        header = list(dict.fromkeys(["item", "state", *(key for each in records for key in each)]))
        return header, [[each.get(key, "") for key in header] for each in records]


def _cost(run: Run) -> Decimal:
    return run.cost + Decimal((run.spent_below or {}).get("cost", 0))


def _columns(prefix: str, value: Any) -> dict[str, Any]:
    parts = (
        {f"{prefix}.{k}": v for k, v in value.items()}
        if isinstance(value, dict)
        else {prefix: value}
    )
    return {
        name: json.dumps(part, ensure_ascii=False) if isinstance(part, dict | list | bool) else part
        for name, part in parts.items()
        if part is not None
    }
