"""Which runs a page is about. The dashboard counts with the same filter that its links open."""

from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlencode

from django.db.models import Count, Q, QuerySet, Sum
from django.http import QueryDict
from django.urls import reverse

from approvals.actors import Actor
from console.pages.periods import Period
from runs import actions, search
from runs.config import catalog
from runs.core.states import ENDED
from runs.models import Activity, Run, Tally

_KEYS = ("q", "state", "reason", "agent", "label", "held_by", "only", "when", "name")
# What `when` can be, beside a run's start: the period then applies to that.
EVENTS = {
    "spent": "called a model",
    "failed": "had a tool fail",
    "decided": "had a request decided",
}


@dataclass(frozen=True)
class RunFilter:
    actor: Actor
    period: Period = field(default_factory=Period)
    chosen: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, actor: Actor, query: QueryDict, default_range: str = "") -> "RunFilter":
        chosen = {key: text for key in _KEYS if (text := query.get(key, "").strip())}
        return cls(actor, Period.of(query, default_range), chosen)

    def within(self, period: Period) -> "RunFilter":
        return replace(self, period=period)

    def url(self, **more: str) -> str:
        return f"{reverse('runs')}?{urlencode(self.chosen | more | self.period.as_query())}"

    def at_any_time(self) -> QuerySet[Run]:
        chosen, runs = self.chosen, actions.runs_for(self.actor)
        # A demo that was removed leaves its journals, but is gone from every list.
        runs = runs.exclude(is_practice=True, agent__in=list(catalog.current().deleted.runnable))
        exact = {"agent": "agent", "reason": "reason", "held_by": "blocked_on"}
        runs = runs.filter(
            **{column: chosen[key] for key, column in exact.items() if key in chosen}
        )
        if state := chosen.get("state"):
            special = {"attention": Q(needs_attention=True), "open": ~Q(state__in=ENDED)}
            runs = runs.filter(special.get(state, Q(state=state)))
        if chosen.get("only") == "real":
            runs = runs.filter(is_practice=False, dry_run=False)
        if label := chosen.get("label"):
            runs = runs.filter(_labelled(label))
        return search.matching(runs, chosen["q"]) if "q" in chosen else runs

    def runs(self) -> QuerySet[Run]:
        runs, name = self.at_any_time(), self.chosen.get("name")
        events: QuerySet[Any]
        match self.chosen.get("when"):
            case "spent" | "failed" as event:
                events = Tally.objects.filter(**self.period.lookups("at"))
                events = (
                    events.filter(kind="model")
                    if event == "spent"
                    else events.filter(kind="tool", failures__gt=0)
                )
                events = events.filter(name=name) if name else events
            case "decided":
                events = Activity.objects.filter(
                    kind="decision", **self.period.lookups("created_at")
                )
                events = events.exclude(waited_ms=None)
                events = events.filter(rules__contains=[name]) if name else events
            case _:
                return runs.filter(**self.period.lookups("created_at"))
        return runs.filter(Q(id__in=events.values("run")))

    def totals(self) -> dict[str, Any]:
        """So that a number on the dashboard can be checked against the list behind it."""
        runs = self.runs()
        totals = runs.aggregate(count=Count("id"), spend=Sum("cost"))
        if self.chosen.get("when") == "spent":
            tallies = Tally.objects.filter(run__in=runs.values("id"), **self.period.lookups("at"))
            named = {"name": self.chosen["name"]} if "name" in self.chosen else {}
            totals |= tallies.filter(**named).aggregate(spend=Sum("cost"))
        return totals

    def described(self) -> list[str]:
        """What the list's own controls do not show."""
        chosen, parts = self.chosen, []
        if event := EVENTS.get(chosen.get("when", "")):
            parts.append(f"that {event}" + (f" ({chosen['name']})" if "name" in chosen else ""))
        if self.period and not self.period.name:
            parts.append(str(self.period) if event else f"started {self.period}")
        if "held_by" in chosen:
            parts.append(
                f"that one {chosen['held_by'].split()[0].replace('changed', 'tool')} is holding"
            )
        if "label" in chosen:
            parts.append(f"labelled {chosen['label']}")
        if "reason" in chosen:
            parts.append(f"with the reason {chosen['reason']}")
        return parts + ["without demo and dry runs"] * (chosen.get("only") == "real")


def _labelled(label: str) -> Q:
    """`key=value`, where either may hold a `=` too. With no value: those that lack the label."""
    found = ~Q(labels__has_key=label[:-1]) if label.endswith("=") else Q(pk__in=[])
    for at in [at for at, character in enumerate(label) if character == "="][:10]:
        found |= Q(labels__contains={label[:at]: label[at + 1 :]})
    return found
