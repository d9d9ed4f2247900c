"""The audit page: a searchable list of audit lines, and its download."""

from collections.abc import Callable

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render

from approvals.actors import Actor, Permission
from approvals.voting import PAST_TENSE
from console.accounts.page_access import page
from console.http.paging import page_of
from console.models import User
from console.pages.common import exports
from console.pages.common.effect_words import BADGES
from console.pages.common.periods import Period, input_value
from runs.core.values import search_terms
from runs.execution import tree_calls
from runs.models import Activity, Run
from runs.reports import audit, search
from runs.visibility import Viewer

ROWS = 50
_VERDICT_TONES = {"approve": "good", "decline": "bad", "stop": "bad", "revoke": "bad"}
_COLUMNS: dict[str, Callable[[Activity], object]] = {
    "time": lambda row: row.created_at,
    "kind": lambda row: row.kind,
    "people": lambda row: ", ".join(row.people),
    "what": lambda row: row.summary,
    "outcome": lambda row: row.outcome,
    "detail": lambda row: row.detail,
    "rules": lambda row: ", ".join(row.rules),
    "agent": lambda row: row.agent,
    "tool": lambda row: row.tool,
    "run": lambda row: row.run_id,
    "run_title": lambda row: row.run and row.run.title,
    "demo_or_dry_run": lambda row: bool(row.run and (row.run.is_practice or row.run.dry_run)),
}


@page(Permission.SEE_ALL)
def audit_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    viewer, period = Viewer(actor), Period.of(request.GET)
    found = _matching_lines(request, viewer)
    rows, older = page_of(found, request.GET.get("after"), ROWS, newest_first=True)
    run = _visible_run(viewer, request.GET.get("run") or request.GET.get("q", ""))
    agents_below, hidden_tools = _agents_below(run) if run else set(), viewer.hidden("tools")
    context = {
        "rows": [(row, audit.KINDS[row.kind], *_badge(row)) for row in rows],
        "older": older,
        "chosen": request.GET.dict()
        | {"from": input_value(period.start), "to": input_value(period.end)},
        "is_filtered": any(value for key, value in request.GET.items() if key != "after"),
        "kinds": audit.KINDS,
        "people": User.objects.order_by("username").values_list("username", flat=True),
        "agents": list(viewer.agents()),
        "tools": [name for name in viewer.config.tools if name not in hidden_tools],
        "run": run,
        "agents_below": agents_below,
        "omits_runs": not agents_below.isdisjoint(viewer.hidden_agents),
    }
    return render(request, "audit/page.html", context)


@page(Permission.SEE_ALL)
def audit_export(
    request: HttpRequest, actor: Actor, file_type: exports.FileType = "csv"
) -> HttpResponseBase:
    return exports.of_table("audit", _matching_lines(request, Viewer(actor)), _COLUMNS, file_type)


def _matching_lines(request: HttpRequest, viewer: Viewer) -> QuerySet[Activity]:
    """Return the audit lines that match the URL's filters and that the viewer may see."""
    chosen = {key: text.strip() for key, text in request.GET.dict().items() if text.strip()}
    rows = viewer.activities().filter(**Period.of(request.GET).lookups("created_at"))
    rows = rows.filter(**{key: chosen[key] for key in ("kind", "agent", "tool") if key in chosen})
    if "person" in chosen:
        rows = rows.filter(people__contains=[chosen["person"]])
    if "run" in chosen:
        run = _visible_run(viewer, chosen["run"])
        rows = rows.filter(run__in=tree_calls.with_below(run.id)) if run else rows.none()
    if pasted := _visible_run(viewer, chosen.get("q", "")):
        rows = rows.filter(run__in=tree_calls.with_below(pasted.id))
    elif "q" in chosen:
        wanted = search_terms.wanted(chosen["q"])
        rows = rows.filter(terms__matches=search_terms.query(*wanted)) if wanted else rows.none()
    unused = ("checkpoint", "input_json", "output_json", "budget", "spent", "labels")
    return rows.select_related("run").defer("terms", *(f"run__{name}" for name in unused))


def _visible_run(viewer: Viewer, text: str) -> Run | None:
    """Return the run whose id is in the text, if the viewer may see that run."""
    run_id = search.run_id_in(text)
    return viewer.runs().defer(None).only("title").filter(id=run_id).first() if run_id else None


def _agents_below(run: Run) -> set[str]:
    below = Run.objects.filter(id__in=tree_calls.with_below(run.id)).exclude(id=run.id)
    return set(below.values_list("agent", flat=True).distinct())


def _badge(row: Activity) -> tuple[str, str]:
    """Return the word and the tone of an audit line's outcome. Both are empty if it has none."""
    if row.kind == "effect":
        return BADGES[row.outcome]
    if row.kind == "decision":
        return PAST_TENSE[row.outcome].capitalize(), _VERDICT_TONES.get(row.outcome, "quiet")
    return "", ""
