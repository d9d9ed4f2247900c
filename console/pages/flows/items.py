"""A batch: its progress, its results, and the requests of its items."""

import json
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from django.db.models import Q, QuerySet
from django.http import QueryDict

from approvals.actors import Actor
from approvals.models import Request
from console.pages.numbers import whole_or_zero
from console.pages.together import MOST_AT_ONCE
from runs import actions, family, journal, steering
from runs.config import catalog
from runs.core import lending, planning
from runs.core.budget import Spend
from runs.core.graph import Items
from runs.core.state import State
from runs.core.states import Status
from runs.core.text import for_people
from runs.models import Loan, Run

ROWS = 100
_WITHOUT_AN_EFFECT = Q(spent__isnull=True) | Q(spent__effects=0)
SHOWN = {
    "": ("All", ()),
    "open": ("Open", ("working", "parked", "queued")),
    "succeeded": ("Succeeded", ("succeeded",)),
    "idle": ("Succeeded with no effect", ("succeeded",)),
    "failed": ("Failed", ("failed",)),
    "cancelled": ("Cancelled", ("cancelled",)),
}


@dataclass(frozen=True)
class Row:
    number: int
    state: str
    detail: str
    run: Run | None = None
    # For one that got no run.
    item: Any = None

    @property
    def spent(self) -> Spend:
        return (
            Spend.from_json(self.run.spent) + Spend.from_json(self.run.spent_below)
            if self.run
            else Spend()
        )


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
    def is_stopped(self) -> bool:
        return self.state.status in (Status.CANCELLED, Status.FAILED)

    @property
    def rest(self) -> tuple[Decimal, Decimal] | None:
        """The cost, and the milliseconds of work without any wait for people."""
        cost, seconds = self.items.rest("cost"), self.items.rest("seconds")
        if (
            self.is_stopped
            or self.state.node(self.name).has_ended
            or cost is None
            or seconds is None
        ):
            return None
        return cost, 1000 * seconds / self.state.vertex(self.name).concurrency

    @property
    def is_held_by_its_budget(self) -> bool:
        vertex, items = self.state.vertex(self.name), self.items
        share = planning.share_of(self.state, vertex)
        is_waiting = items.not_started and items.parked and not self.is_stopped
        return bool(is_waiting and lending.lacking(self.state.left, share, can_wait=True))

    @cached_property
    def idle(self) -> int:
        """How many succeeded although their effect was declined, dropped or not needed."""
        done = self._loans.filter(standing="succeeded").filter(_WITHOUT_AN_EFFECT)
        return done.count() if self.items.most.effects and not self.state.is_dry_run else 0

    @property
    def _loans(self) -> QuerySet[Loan]:
        return Loan.objects.filter(run__parent=self.run.id, node=self.name)

    @property
    def can_retry(self) -> bool:
        return not steering.why_not_retry(self.state, self.name)

    @property
    def shown(self) -> str:
        return next((key for key in SHOWN if key == self.query.get("show")), "")

    @property
    def filters(self) -> list[tuple[str, str]]:
        return [(key, word) for key, (word, _) in SHOWN.items() if key != "idle" or self.idle]

    @cached_property
    def is_hidden(self) -> bool:
        flow = catalog.flow_version(self.state.agent_version)
        return flow.nodes[self.name].child in catalog.current().hidden_from(self.actor)

    @cached_property
    def page(self) -> tuple[list[Row], int | None]:
        """With the item that the next page starts after."""
        rows = self.rows(whole_or_zero(self.query.get("after", "")), ROWS + 1)
        return rows[:ROWS], rows[ROWS - 1].number if len(rows) > ROWS else None

    def rows(self, after: int = 0, limit: int | None = None) -> list[Row]:
        standings = SHOWN[self.shown][1]
        loans = self._loans.filter(
            _WITHOUT_AN_EFFECT if self.shown == "idle" else Q(), item__gt=after
        )
        loans = loans.filter(run__in=actions.runs_for(self.actor).filter(parent=self.run.id))
        loans = loans.filter(standing__in=standings) if standings else loans
        ran = loans.select_related("run").defer("run__checkpoint").order_by("item")[:limit]
        rows = [Row(loan.item, loan.run.state, loan.run.detail, loan.run) for loan in ran]
        if self.shown in ("", "failed"):
            refused = dict(sorted(pair for pair in self.items.refused if pair[0] > after)[:limit])
            why = journal.read_each(self.run.id, refused.values())
            listed = self._listed() if refused else []
            for number, seq in refused.items():
                text = for_people(getattr(why[seq], "text", ""))
                rows.append(Row(number, "failed", text, item=listed[number - 1]))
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
            {"item": row.number, "state": row.state}
            | _columns("input", row.run.input if row.run else row.item)
            | _columns("output", row.run and row.run.output)
            | {"effects": row.spent.effects, "cost_usd": row.spent.cost, "detail": row.detail}
            | ({"title": row.run.title, "run": row.run.id} if row.run else {})
            for row in self.rows()
        ]
        names = dict.fromkeys(["item", "state", *(key for each in records for key in each)])
        header = sorted(
            names, key=lambda name: not name.startswith(("item", "state", "input", "output"))
        )
        return header, [[each.get(key, "") for key in header] for each in records]

    def _listed(self) -> list[Any]:
        crossed = json.loads(self.run.outputs.get(digest=self.state.node(self.name).crossed).text)
        return list(crossed) if self.state.vertex(self.name).kind == "for_each" else [crossed]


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
