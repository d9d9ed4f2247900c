"""The dashboard, which is the managers' page. Every number links to the runs that it counts.

The views are here. `column_rows.py` reads the rows, `figures.py` sums them, and `charts.py` lays
out the bars.
"""

import math
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from approvals.actors import Actor, Permission
from console.accounts.page_access import is_refresh, page
from console.pages.common import exports
from console.pages.common.agent_names import shown_name
from console.pages.common.periods import RANGE_LABELS, Period, midnight
from console.pages.common.reviews import Reviews
from console.pages.common.run_filter import RunFilter
from console.pages.dashboard import charts
from console.pages.dashboard.figures import OUTCOMES, Figures, Sums
from runs import access
from runs.config import catalog
from runs.core.format.budget import dollars
from runs.core.format.status import FOR_PEOPLE
from runs.core.values.sentences import counted
from runs.limits import pools
from runs.visibility import Viewer

MOST_PARTS, MOST_TREND_BARS = 25, 30
COLOURS = 5
_WORDS = {
    "succeeded": "Succeeded",
    "failed": "Failed",
    "cancelled": "Cancelled",
    "open": "Under way",
}


@page(Permission.SEE_ALL)
def dashboard(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Show the dashboard. A live refresh renders only the part on what needs attention now."""
    if is_refresh(request):
        return render(
            request, "dashboard/_now.html", {"now": _needing_attention(_filter_of(request, actor))}
        )
    figures = _figures(request, actor)
    chosen, config = figures.chosen, catalog.current()
    parts = sorted(
        figures.by_part.items(), key=lambda pair: (-pair[1].spend, -pair[1].total, pair[0])
    )
    rows = [_row(figures, name, sums, config) for name, sums in parts[:MOST_PARTS]]
    context = {
        "figures": figures,
        "whole": figures.whole,
        "filter": chosen,
        "url": chosen.url(),
        "counted_url": chosen.url(**figures.counted),
        "agent": figures.flow or chosen.chosen.get("agent"),
        "ranges": RANGE_LABELS,
        "agents": list(Viewer(actor, config).agents()),
        "labels": _label_keys(chosen),
        "now": _needing_attention(chosen),
        "reviews": Reviews.of(
            actor,
            chosen.period,
            figures.flow or chosen.chosen.get("agent", ""),
            only_real=not request.GET.get("demo"),
        ),
        "parts": rows,
        "more_parts": len(parts) - len(rows),
        "models": [
            (name, cost, figures.answers[name])
            for name, cost in sorted(figures.by_model.items(), key=lambda pair: -pair[1])
        ],
        "outcome_chart": _outcome_chart(figures),
        "spend_chart": _spend_chart(figures, [name for name, sums in parts if sums.spend]),
        "pools": [
            (use, _pool_url(actor, use))
            for use in pools.usage(config, Viewer(actor, config).hidden("pools"))
        ],
    }
    return render(request, "dashboard/page.html", context)


@page(Permission.SEE_ALL)
def dashboard_export(
    request: HttpRequest, actor: Actor, file_type: exports.FileType = "csv"
) -> HttpResponseBase:
    figures = _figures(request, actor)
    header = ["from", figures.label or "agent", *OUTCOMES, "spend_usd"]
    header += ["seconds_working", "seconds_waited_for_people"]
    rows = (
        [
            figures.columns[index][1].start,
            name,
            *sums.outcomes.values(),
            sums.spend,
            sums.worked_ms / 1000,
            sums.waited_ms / 1000,
        ]
        for (index, name), sums in sorted(figures.by_both.items())
    )
    return exports.of_rows("dashboard", header, rows, file_type)


def _figures(request: HttpRequest, actor: Actor) -> Figures:
    return Figures(_filter_of(request, actor), request.GET.get("by", "").strip())


def _filter_of(request: HttpRequest, actor: Actor) -> RunFilter:
    """Return the dashboard's filter, whose period always has both ends.

    Choosing a flow selects the runs below it too. Demo and dry runs are left out unless asked for.
    """
    asked = RunFilter.of(actor, request.GET, "7d")
    chosen: dict[str, str] = {
        key: asked.chosen[key] for key in ("agent", "label") if key in asked.chosen
    }
    if "agent" in chosen and _is_flow(catalog.current(), chosen["agent"]):
        chosen["under"] = chosen.pop("agent")
    chosen["only"] = {"": "real", "sent": "sent"}.get(request.GET.get("demo", ""), "all")
    end = asked.period.end or midnight(timezone.localdate() + timedelta(1))
    start = asked.period.start or midnight(timezone.localdate(end) - timedelta(7))
    period = Period(start, end if end > start else start + timedelta(7), asked.period.name)
    return replace(asked, chosen=chosen, period=period)


def _is_flow(config: catalog.Catalog, name: str) -> bool:
    return name in config.document.flows or name in config.deleted.flows


def _part_title(figures: Figures, part: str) -> str:
    return (part or "No label") if figures.label else shown_name(part)


def _part_url(figures: Figures, part: str, period: Period | None = None, **more: str) -> str:
    """Return the URL of the run list for one part of the breakdown: an agent or a label's value."""
    if figures.label:
        more["and_label" if figures.chosen.labels else "label"] = f"{figures.label}={part}"
    elif not figures.flow:
        more["agent"] = part
    return figures.chosen.within(period or figures.chosen.period).url(**more)


def _pool_url(actor: Actor, use: pools.Use) -> str:
    """Return the URL that lists what has used up a pool: runs for spend, or else effects.

    A list can be narrowed to only one agent and one tool, so for a pool that covers several it
    shows more than the pool counts.
    """
    config, period = use.pool.config, Period(use.starts_at, use.renews_at)
    only = {
        key: names[0]
        for key, names in (("agent", config.agents), ("tool", config.tools))
        if names and len(names) == 1 and not set(names[0]) & set("*?[")
    }
    if config.cost is not None:
        # A pool that covers an agent covers the runs below it too.
        under = {"under": only["agent"]} if "agent" in only else {}
        return RunFilter(actor, period, under).url(when="spent")
    return f"{reverse('audit')}?{urlencode({'kind': 'effect'} | only | period.as_query())}"


def _row(figures: Figures, name: str, sums: Sums, config: catalog.Catalog) -> dict[str, Any]:
    """Return one row of the breakdown by agent or label."""
    is_a_flows_own = not (figures.label or figures.flow) and _is_flow(config, name)
    return {
        "name": name,
        "title": _part_title(figures, name),
        "sums": sums,
        "url": _part_url(figures, name),
        "counted_url": _part_url(figures, name, None, **figures.counted),
        "trend": _trend(figures, name),
        # A flow's spend is in the rows of its agents, so a zero in its own row would mislead.
        "spends_below": is_a_flows_own and not sums.spend,
    }


def _trend(figures: Figures, name: str) -> charts.Chart:
    """Return a small chart of one part's outcomes over time, drawn to its own scale."""
    # Neighbouring columns share a bar, or 90 days would be hairlines.
    together = math.ceil(len(figures.columns) / MOST_TREND_BARS)
    bars = [Counter[str]() for _ in figures.columns[::together]]
    for index in range(len(figures.columns)):
        bars[index // together].update(figures.by_both.get((index, name), Sums()).runs)
    columns = [("", [charts.Part(bar[state], state, "", "") for state in OUTCOMES]) for bar in bars]
    return charts.stacked(columns, [], str, least_step=Decimal(1))


def _outcome_chart(figures: Figures) -> charts.Chart:
    columns = [
        (
            name,
            [
                charts.Part(
                    count,
                    state,
                    f"{name}: {counted(count, 'run')} {_WORDS[state].lower()}",
                    figures.chosen.within(period).url(state=state, **figures.counted),
                )
                for state, count in sums.outcomes.items()
                if count
            ],
        )
        for (name, period), sums in zip(figures.columns, figures.by_column, strict=True)
    ]
    return charts.stacked(
        columns, list(_WORDS.items()), lambda n: f"{n:,.0f}", least_step=Decimal(1)
    )


def _spend_chart(figures: Figures, spenders: list[str]) -> charts.Chart:
    named, columns = spenders[:COLOURS], []
    legend = [(f"series-{index}", _part_title(figures, part)) for index, part in enumerate(named)]
    for index, (name, period) in enumerate(figures.columns):
        spent = [figures.by_both.get((index, part), Sums()).spend for part in named]
        parts = [
            charts.Part(
                amount,
                tone,
                f"{name}: {dollars(amount)}, {word}",
                _part_url(figures, part, period, when="spent"),
            )
            for part, amount, (tone, word) in zip(named, spent, legend, strict=True)
            if amount
        ]
        if rest := figures.by_column[index].spend - sum(spent):
            url = figures.chosen.within(period).url(when="spent")
            parts.append(charts.Part(rest, "quiet", f"{name}: {dollars(rest)}, the others", url))
        columns.append((name, parts))
    legend += [("quiet", "The others")] * (len(spenders) > COLOURS)
    return charts.stacked(
        columns,
        legend,
        lambda n: dollars(Decimal(n)).removesuffix(".00"),
        least_step=Decimal("0.01"),
    )


def _needing_attention(chosen: RunFilter) -> dict[str, Any]:
    runs, at_any_time = chosen.at_any_time(), chosen.within(Period())
    stopped = runs.filter(state__in=("needs_human", "exhausted")).values_list("state")
    counts = Counter(dict(stopped.annotate(Count("id"))))
    pending = access.requests_for(chosen.actor).in_state("pending")
    # A wait is timed from its request, because every message changes the run's `updated_at`.
    awaited = pending.filter(subject__in=runs.filter(state__in=FOR_PEOPLE).values("id"))
    return {
        "url": at_any_time.url(),
        "needs_human": counts["needs_human"],
        "exhausted": counts["exhausted"],
        "expired": runs.filter(needs_attention=True).count(),
        "unknown": pending.filter(kind="unknown_outcome", subject__in=runs.values("id")).count(),
        "oldest": awaited.exclude(kind="alert").only("created_at").order_by("created_at").first(),
    }


def _label_keys(chosen: RunFilter) -> list[str]:
    """Return the label keys of the newest matching runs, to offer as breakdowns."""
    recent = chosen.runs().order_by("-created_at").values_list("labels", flat=True)[:300]
    return sorted({key for labels in recent for key in labels})
