"""The list of effects, its download, and marking the effects that are selected in it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from console.accounts.page_access import WRITE, page, posted
from console.http.paging import page_of
from console.pages.common import exports
from console.pages.common.effect_words import BADGES
from console.pages.common.periods import RANGE_LABELS, input_value
from console.pages.effects import choosing
from runs import access
from runs.actions import afterwards
from runs.core.cel.expressions import as_text
from runs.core.format.entries import UNDO_CALL
from runs.core.values import jsontext
from runs.effects import listing, sampling
from runs.visibility import Viewer

ROWS, MOST_COLUMNS = 100, 5
_COLUMNS: dict[str, Callable[[Any], object]] = {
    "id": lambda effect: effect.id,
    "time": lambda effect: effect.created_at,
    "agent": lambda effect: effect.agent,
    "version": lambda effect: effect.version,
    "tool": lambda effect: effect.tool,
    "what": lambda effect: effect.summary,
    "arguments": lambda effect: effect.arguments_json,
    "outcome": lambda effect: effect.outcome,
    "approved_by": lambda effect: ", ".join(effect.people),
    "allowed_by": lambda effect: ", ".join(effect.rules),
    "review": lambda effect: str(getattr(effect, "review", "")),
    "undone": lambda effect: bool(effect.is_undone),
    "run": lambda effect: effect.run_id,
}


@page(Permission.SEE_ALL)
def effect_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    viewer, query = Viewer(actor), request.GET
    period, problem = choosing.period_of(query), ""
    try:
        found = choosing.matching(actor, query)
    except Invalid as refusal:
        found, problem = listing.effects_for(actor).none(), refusal.message
    with_theirs = found.select_related("review", "undo").defer("terms")
    with_theirs = with_theirs.annotate(is_drawn=Q(sampling.drawn()))
    effects, older = page_of(with_theirs, query.get("after"), ROWS, newest_first=True)
    arguments = [jsontext.parse(each.arguments_json or "{}") for each in effects]
    columns = [
        name for name, _ in Counter(k for x in arguments for k in x).most_common(MOST_COLUMNS)
    ]
    rules, tools = viewer.config.document.rules, viewer.config.tools
    context = {
        "rows": [
            (effect, [_cell(given, name) for name in columns], *BADGES[effect.outcome])
            for effect, given in zip(effects, arguments, strict=True)
        ],
        "columns": columns,
        "count": found.count(),
        "totals": listing.totals(found) if effects else [],
        "problem": problem or ("" if effects else choosing.doubt_about(actor, query)),
        "undo_call": UNDO_CALL,
        "older": older,
        "chosen": query.dict() | {"from": input_value(period.start), "to": input_value(period.end)},
        "period": period,
        "ranges": RANGE_LABELS,
        "standings": choosing.STANDINGS,
        "agents": list(viewer.agents()),
        "tools": [
            n for n in tools if tools[n].effect != "read" and n not in viewer.hidden("tools")
        ],
        "rules": [n for n in rules if rules[n].then != "deny" and n not in viewer.hidden("rules")],
        "run": access.run_get(actor, query["run"]) if query.get("run") else None,
        "to_review": listing.effects_for(actor, listing.EffectFilter(standing="to_review")).count(),
        "is_moving": any(str(getattr(each, "undo", "")) == "open" for each in effects),
    }
    return render(request, "effects/list.html", context, status=422 if problem else 200)


@page(Permission.SEE_ALL)
def effect_export(
    request: HttpRequest, actor: Actor, file_type: exports.FileType = "csv"
) -> HttpResponseBase:
    found = choosing.matching(actor, request.GET).select_related("review").defer("terms")
    return exports.of_table("effects", found, _COLUMNS, file_type)


@page(Permission.DECIDE, WRITE)
def effects_review(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Mark the selected effects, or go on to the page on which they are undone."""
    ids, action = choosing.picked(request, actor), posted(request, "action")
    if action == "undo":
        query = request.GET.urlencode() or "range=7d"
        query = query if posted(request, "all") else f"ids={','.join(ids[:ROWS])}"
        return HttpResponseClientRedirect(f"{reverse('undo')}?{query}")
    verdict: Any = action
    afterwards.effects_review(actor, ids, verdict, posted(request, "reason"))
    return HttpResponseClientRefresh()


def _cell(arguments: dict[str, Any], name: str) -> tuple[str, bool]:
    """Return an argument as text, and whether it is a number."""
    value = arguments.get(name)
    return as_text(value) if name in arguments else "", jsontext.is_number(value)
