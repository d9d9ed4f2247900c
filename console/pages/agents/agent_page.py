"""The list of agents, and the page that gathers all about one."""

from datetime import timedelta
from typing import Any

from django.db.models import Count, Q, Sum
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.utils import timezone
from django_htmx.http import HttpResponseClientRefresh
from pydantic import ValidationError

from approvals.actors import Actor, Permission
from approvals.errors import Invalid, NotFound
from console.accounts.page_access import WRITE, is_refresh, page, posted
from console.pages.common import differences
from console.pages.common.numbers import whole_or_zero
from console.pages.common.periods import Period
from console.pages.common.reviews import Reviews
from console.pages.common.run_filter import RunFilter
from runs import access
from runs.actions import backtests, note_keeping, rolling_out
from runs.config import catalog, drafts, versions
from runs.config.problems import InvalidDocument, explain
from runs.core.format.status import ENDED, FOR_PEOPLE
from runs.core.values import intervals
from runs.effects import sampling
from runs.memory import recall
from runs.models import AgentDraft, Definition
from runs.proving import reports, rollouts
from runs.visibility import Viewer

SHOWN = 8
_SHARES = {
    "success": ("Succeeded", "runs that ended or stalled"),
    "declines": ("Had a call declined", "runs in which people decided"),
    "edits": ("Had a call edited", "runs in which people decided"),
    "wrong": ("Had a wrong effect", "runs with a reviewed effect"),
}
_FIGURES: dict[str, Any] = {
    "runs": Count("id"),
    "ended": Count("id", filter=Q(state__in=ENDED)),
    "succeeded": Count("id", filter=Q(state="succeeded")),
    "for_people": Count("id", filter=Q(state__in=FOR_PEOPLE)),
    "spend": Sum("cost", default=0),
}


@page(Permission.SEE_ALL)
def agent_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    config = catalog.current()
    lately = access.runs_for(actor).filter(created_at__gt=timezone.now() - timedelta(7))
    figures = (
        lately.filter(dry_run=False).exclude(version=None).values("agent").annotate(**_FIGURES)
    )
    by_agent = {row["agent"]: row for row in figures}
    rows = [
        {"name": name, "its": agent, "live": config.live[name], "draft": config.drafts.get(name)}
        | _with_its_share(by_agent.get(name, {}))
        for name, agent in Viewer(actor, config).agents().items()
    ]
    return render(request, "agents/list.html", {"rows": rows})


@page(Permission.SEE_ALL)
def agent_page(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    config, period = catalog.current(), Period.of(QueryDict(), "30d")
    if not (agent := Viewer(actor, config).agents().get(name)):
        raise NotFound("not_found", "There is no such agent, or it is not yours to see.")
    chosen = RunFilter(actor, period, {"agent": name, "only": "sent"})
    its_runs = RunFilter(actor, chosen={"agent": name}).runs().defer("input_json", "output_json")
    section = "agents" if agent.model else "flows"
    numbered = Definition.objects.filter(section=section, name=name).exclude(body=None)
    by_version = chosen.runs().values("version").annotate(**_FIGURES)
    figures = {row["version"]: _with_its_share(row) for row in by_version}
    memories = set(note_keeping.memories_for(actor)).intersection(recall.memories_of(config, agent))
    context: dict[str, Any] = {
        "name": name,
        "agent": agent,
        "section": section,
        "live": config.live[name],
        "url": chosen.url(),
        "figures": _with_its_share(chosen.runs().aggregate(**_FIGURES)),
        "reviews": Reviews.of(actor, period, name, only_real=False),
        "sampled": sampling.percent_of(name),
        "runs": its_runs.exclude(kind="undo").order_by("-created_at")[:SHOWN],
        "versions": [(v, figures.get(v.version)) for v in numbered.order_by("-version")[:SHOWN]],
        "backtests": backtests.backtests_for(actor)
        .filter(agent=name)
        .annotate(count=Count("cases", filter=Q(cases__is_live=False)))
        .order_by("-created_at")[:SHOWN],
        "sets": backtests.sets_for(actor, name),
        "memories": [(each, _notes(actor, each, name)) for each in sorted(memories)],
    }
    if row := AgentDraft.objects.filter(agent=name).select_related("definition__body").first():
        context |= _about_the_draft(row, config)
        tried = context["backtests"]
        last = next((each for each in tried if each.version == row.definition.version), None)
        # The report on thousands of cases is too much to make again at every live update.
        context["report"] = last and not is_refresh(request) and reports.of(actor, last)
    return render(request, "agents/page.html", context)


@page(Permission.HALT, WRITE)
def rollout_set(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    typed = {key: posted(request, key, 9) for key in drafts.RolloutLimits.model_fields}
    try:
        given = {
            key: int(text) if text.isdecimal() else text for key, text in typed.items() if text
        }
        limits = drafts.RolloutLimits.model_validate(given) if given else None
    except ValidationError as error:
        raise InvalidDocument(explain(error, drafts.RolloutLimits)) from None
    version = whole_or_zero(posted(request, "version"))
    rolling_out.rollout_set(actor, name, _percent(request), limits, version=version)
    return HttpResponseClientRefresh()


@page(Permission.CONFIGURE, WRITE)
def draft_discard(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    drafts.draft_discard(actor, name, version=whole_or_zero(posted(request, "version")))
    return HttpResponseClientRefresh()


@page(Permission.SAMPLE, WRITE)
def sampling_set(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    sampling.sampling_set(actor, name, _percent(request))
    return HttpResponseClientRefresh()


def _percent(request: HttpRequest) -> int:
    if not (text := posted(request, "percent", 9).removesuffix("%").strip()).isdecimal():
        raise Invalid("invalid", "The share is a whole number from 0 to 100.")
    return int(text)


def _with_its_share(figures: Any) -> dict[str, Any]:
    success = intervals.share(figures.get("succeeded", 0), figures.get("ended", 0))
    return {**figures, "success": success}


def _notes(actor: Actor, memory: str, agent: str) -> Any:
    notes = note_keeping.notes_for(actor, memory)
    return notes if catalog.current().document.memories[memory].scope else notes.filter(scope=agent)


def _about_the_draft(row: AgentDraft, config: catalog.Catalog) -> dict[str, Any]:
    live = versions.of("agents", row.agent).first()
    both = rollouts.compare(row)
    return {
        "draft": row,
        "differences": differences.of_versions(live, row.definition),
        "why_not_live": drafts.why_it_cannot_go_live(config, row.agent),
        "limits": drafts.RolloutLimits(**row.limits),
        "both": both,
        "shares": [
            (*words, [(*each.counts[key], intervals.share(*each.counts[key])) for each in both])
            for key, words in _SHARES.items()
            if both
        ],
    }
