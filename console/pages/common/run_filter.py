"""The filter that selects runs for the run list and the dashboard.

The dashboard counts with the same filter that its links open, so the two agree.
"""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any
from urllib.parse import urlencode

from django.db.models import (
    BigIntegerField,
    BooleanField,
    Case,
    Count,
    DecimalField,
    F,
    Func,
    OuterRef,
    Q,
    QuerySet,
    Subquery,
    Sum,
    Value,
    When,
)
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Coalesce
from django.http import QueryDict
from django.urls import reverse

from approvals.actors import Actor
from approvals.models import Request
from console.pages.common.numbers import whole_or_zero
from console.pages.common.periods import Period
from runs import access
from runs.config import catalog
from runs.core.format.status import ENDED, FOR_PEOPLE, Status
from runs.models import Activity, Run, Tally
from runs.reports import search
from runs.visibility import Viewer

_LABELS = ("label", "and_label")
_KEYS = (
    "q",
    "state",
    "reason",
    "agent",
    "version",
    "under",
    *_LABELS,
    "held_by",
    "only",
    "when",
    "name",
)
# The values of `when`. With one of them, the period applies to that event and not to a run's start.
EVENTS = {
    "spent": "called a model",
    "fell_back": "had an answer from a fallback",
    "failed": "had a tool fail",
    "decided": "had a request decided",
}
# The values of `state` other than a run's own states, each with its label and its condition.
STANDINGS = {
    "open": ("Under way", ~Q(state__in=ENDED)),
    # Only the checkpoint shows every pause: an exhausted run keeps its state and reason if paused.
    "paused": (
        "Paused",
        Q(state__in=sorted(set(Status) - ENDED), checkpoint__contains='"pause":{"by":'),
    ),
    "unknown": (
        "Unknown outcome",
        Q(id__in=Request.objects.filter(state="pending", kind="unknown_outcome").values("subject")),
    ),
    "attention": ("Needs attention", Q(needs_attention=True)),
}
_SENT = Q(dry_run=False) & ~Q(kind=Run.Kind.UNDO)
# The values of `only`, each with its words and its condition. One backtest has thousands of runs.
_ONLY = {
    "": ("", Q(backtest=None)),
    "all": ("", Q()),
    "sent": ("without dry runs and undos", _SENT),
    "real": ("without demo, dry runs and tries", _SENT & Q(is_practice=False)),
}

# How long a run has waited for people. The column `waited_ms` lacks a wait that is still going on.
WAITED_MS = F("waited_ms") + Case(
    When(
        state__in=sorted(FOR_PEOPLE),
        then=Func(
            "updated_at",
            template="(extract(epoch FROM now() - %(expressions)s) * 1000)::bigint",
            output_field=BigIntegerField(),
        ),
    ),
    default=0,
    output_field=BigIntegerField(),
)
_MONEY: Any = DecimalField(max_digits=40, decimal_places=20)
# What the runs below a run have spent, as far as they have reported to their parents.
COST_BELOW = Coalesce(Cast(KT("spent_below__cost"), _MONEY), 0, output_field=_MONEY)

# Whether a run, or any run above it, belongs to an agent. The slots take the run id and the agent.
_IS_OF_OR_UNDER = """EXISTS (
    WITH RECURSIVE line AS (
        SELECT up.parent_id, up.agent FROM runs_run AS up WHERE up.id = {}
        UNION ALL
        SELECT up.parent_id, up.agent FROM runs_run AS up JOIN line ON up.id = line.parent_id
    ) SELECT FROM line WHERE line.agent = {}
)"""


@dataclass(frozen=True)
class RunFilter:
    """A selection of the runs that an actor may see: a period, and the URL's other filters."""

    actor: Actor
    period: Period = field(default_factory=Period)
    chosen: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, actor: Actor, query: QueryDict, default_range: str = "") -> "RunFilter":
        chosen = {key: text for key in _KEYS if (text := query.get(key, "").strip())}
        return cls(actor, Period.of(query, default_range), chosen)

    @property
    def labels(self) -> list[str]:
        return [self.chosen[key] for key in _LABELS if key in self.chosen]

    def within(self, period: Period) -> "RunFilter":
        return replace(self, period=period)

    def url(self, **more: str) -> str:
        """Return the URL of the run list with this filter, and with `more` added to it."""
        chosen = urlencode(self.chosen | more)
        return f"{_run_list()}?{'&'.join(filter(None, [chosen, self.period.encoded]))}"

    def at_any_time(self) -> QuerySet[Run]:
        """Return the runs that match, ignoring the period and `when`."""
        chosen, runs = self.chosen, access.runs_for(self.actor)
        # A demo that was removed leaves its journals, but is gone from every list.
        runs = runs.exclude(is_practice=True, agent__in=list(catalog.current().deleted.runnable))
        exact = {"agent": "agent", "reason": "reason", "held_by": "blocked_on"}
        runs = runs.filter(
            **{column: chosen[key] for key, column in exact.items() if key in chosen}
        )
        if state := chosen.get("state"):
            runs = runs.filter(STANDINGS[state][1] if state in STANDINGS else Q(state=state))
        if top := chosen.get("under"):
            is_hidden = top in Viewer(self.actor).hidden_agents
            runs = runs.filter(Q(pk__in=[]) if is_hidden else _under(top))
        if "version" in chosen:
            runs = runs.filter(version=whole_or_zero(chosen["version"]))
        runs = runs.filter(_ONLY.get(chosen.get("only", ""), _ONLY[""])[1])
        runs = runs.filter(*map(_labelled, self.labels))
        return search.matching(runs, chosen["q"]) if "q" in chosen else runs

    def runs(self) -> QuerySet[Run]:
        """Return the runs that match and that started, or had the `when` event, in the period."""
        runs, name = self.at_any_time(), self.chosen.get("name")
        events: QuerySet[Any]
        match self.chosen.get("when"):
            case "spent":
                events = self._spending()
            case "fell_back":
                events = self._spending().filter(fallback_answers__gt=0)
            case "failed":
                events = Tally.objects.filter(
                    kind="tool", failures__gt=0, **self.period.lookups("at")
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
        """Return how many runs match, and what they spent.

        With these, a number on the dashboard can be checked against the list that it links to.
        """
        runs = self.runs()
        # Spend below is summed only for one agent or flow. Otherwise a parent and its child might
        # both be listed, and the child's spend would count twice.
        below = {"below": Sum(COST_BELOW)} if "agent" in self.chosen else {}
        if self.is_about_spend:
            spent = self._spending().filter(run__in=runs.values("id"))
            return {"count": runs.count()} | spent.aggregate(spend=Sum("cost"))
        return runs.aggregate(count=Count("id"), spend=Sum("cost"), **below)

    @property
    def is_about_spend(self) -> bool:
        return self.chosen.get("when") == "spent"

    def spend_of_each(self) -> Subquery:
        """Return a subquery for each run's part of the spend in `totals`, if `is_about_spend`."""
        own = self._spending().filter(run=OuterRef("id")).values("run")
        return Subquery(own.annotate(spend=Sum("cost")).values("spend"))

    def _spending(self) -> QuerySet[Tally]:
        named = {"name": self.chosen["name"]} if "name" in self.chosen else {}
        return Tally.objects.filter(kind="model", **self.period.lookups("at"), **named)

    def described(self) -> list[str]:
        """Return a phrase for each filter that the run list's own controls do not show."""
        chosen, parts = self.chosen, []
        if event := EVENTS.get(chosen.get("when", "")):
            parts.append(f"that {event}" + (f" ({chosen['name']})" if "name" in chosen else ""))
        if self.period and not self.period.name:
            parts.append(str(self.period) if event else f"started {self.period}")
        if "held_by" in chosen:
            parts.append(
                f"that one {chosen['held_by'].split()[0].replace('changed', 'tool')} is holding"
            )
        if "under" in chosen and chosen["under"] != chosen.get("agent"):
            parts.append(f"of {chosen['under']} or below it")
        parts += [f"labelled {label}" for label in self.labels]
        if "reason" in chosen:
            parts.append(f"with the reason {chosen['reason']}")
        if "version" in chosen:
            parts.append(f"on version {chosen['version']}")
        only = _ONLY.get(chosen.get("only", ""), _ONLY[""])[0]
        return parts + [only] * bool(only)


@cache
def _run_list() -> str:
    """Return the run list's path. A dashboard links to it hundreds of times."""
    return reverse("runs")


def _under(agent: str) -> Q:
    """Match an agent's runs and all the runs below them.

    The recursive query is needed only in trees whose root belongs to another agent.
    """
    start, joiner, end = _IS_OF_OR_UNDER.split("{}")
    is_nested = Func(
        "id",
        Value(agent),
        template=f"{start}%(expressions)s{end}",
        arg_joiner=joiner,
        output_field=BooleanField(),
    )
    in_its_trees = Q(root__in=Run.objects.filter(agent=agent).values("root"))
    return in_its_trees & (Q(root__agent=agent) | Q(is_nested))


def _labelled(label: str) -> Q:
    """Match runs with the label `key=value`. With no value, match those that lack the key too.

    Both the key and the value may contain "=", so the first ten places to split are all tried.
    """
    found = ~Q(labels__has_key=label[:-1]) if label.endswith("=") else Q(pk__in=[])
    for at in [at for at, character in enumerate(label) if character == "="][:10]:
        found |= Q(labels__contains={label[:at]: label[at + 1 :]})
    return found
