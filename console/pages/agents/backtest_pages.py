"""The form that starts a backtest, and the page of its result."""

import re
from typing import Any

from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from console.accounts.page_access import WRITE, page, posted
from console.pages.common.numbers import limits_from, whole_or_zero
from console.readable.findings import FINDINGS, rows_of
from runs import access
from runs.actions import backtests
from runs.config import catalog, drafts
from runs.core.format.budget import Spend
from runs.core.tools.comparison import Change
from runs.core.tools.previews import ABSENT, differences
from runs.core.values import jsontext
from runs.launch import starting
from runs.models import Activity, Run
from runs.proving import reports

USUAL_RUNS, CASES_AT_ONCE = 100, 50
_AN_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@page(Permission.RESUME)
def backtest_form(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    """Show the runs that the URL chooses, and what trying the draft on them would cost."""
    starting.agent_for(actor, name)
    config, query = catalog.current(), request.GET
    tried = [drafts.draft_of(config, name), *[config.live[name]] * ("with_live" in query)]
    most = min(whole_or_zero(query.get("most", "")) or USUAL_RUNS, backtests.MOST_RUNS)
    which, runs = _chosen_runs(actor, name, query, most)
    projected = backtests.projected_cost(runs, tried)
    context = {
        "name": name,
        "draft": tried[0],
        "which": which,
        "most": most,
        "sets": backtests.sets_for(actor, name),
        "runs": runs,
        "not_found": len({*_AN_ID.findall(query.get("ids", ""))}) - len(runs),
        "projected": projected,
        "budget": backtests.default_budget(name, projected),
    }
    return render(request, "agents/backtest_new.html", context)


@page(Permission.RESUME, WRITE)
def backtest_start(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    ids = tuple(posted(request, "runs", 40 * backtests.MOST_RUNS).split())
    if len(ids) > backtests.MOST_RUNS:
        raise Invalid("too_many", f"Choose up to {backtests.MOST_RUNS:,} runs.")
    budget, with_live = limits_from(request, "budget"), "with_live" in request.POST
    new = backtests.NewBacktest(agent=name, runs=ids, budget=budget, with_live=with_live)
    with transaction.atomic():
        if kept_as := posted(request, "set", 200):
            backtests.set_add(actor, name, kept_as, ids)
        backtest = backtests.backtest_start(actor, new)
    return HttpResponseClientRedirect(reverse("backtest", args=[backtest.id]))


@page(Permission.SEE_ALL)
def backtest_page(request: HttpRequest, actor: Actor, backtest_id: str) -> HttpResponse:
    """Show a backtest's result. `show` keeps the cases with one finding or outcome."""
    backtest = backtests.backtest_get(actor, backtest_id)
    report, show = reports.of(actor, backtest), request.GET.get("show", "")
    sides = report.sides
    side = report.live if report.live and "live" in request.GET else report.draft
    cases = [c for c in side.cases if not c.is_pending and show in ("", c.outcome, *c.findings)]
    cases.sort(key=lambda case: (not case.is_troubling, case.outcome == "same"))
    shown = Paginator(cases, CASES_AT_ONCE).get_page(request.GET.get("page"))
    seen = access.runs_for(actor)
    titles = dict(seen.filter(id__in=[c.source for c in shown]).values_list("id", "title"))
    draft = catalog.current().drafts.get(backtest.agent)
    context = {
        "backtest": backtest,
        "report": report,
        "sides": sides,
        "side": side,
        "findings": rows_of(report),
        "pending": sum(each.outcomes["pending"] for each in sides),
        "total": sum(len(each.cases) for each in sides),
        "spent": Spend.from_json(backtest.spent).cost,
        "held_up": _held_up(actor, backtest),
        "is_the_draft": draft and draft.number == backtest.version,
        "show": FINDINGS[show][0] if show in FINDINGS else show.capitalize(),
        "page": shown,
        "cases": [(c, titles.get(c.source), [*map(_shown, c.changes)]) for c in shown],
    }
    return render(request, "agents/backtest.html", context)


@page(Permission.RESUME, WRITE)
def backtest_stop(request: HttpRequest, actor: Actor, backtest_id: str) -> HttpResponse:
    backtests.backtest_stop(actor, backtest_id)
    return HttpResponseClientRefresh()


@page(Permission.RESUME, WRITE)
def set_delete(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    backtests.set_delete(actor, name, posted(request, "set"))
    return HttpResponseClientRefresh()


def _chosen_runs(actor: Actor, name: str, query: QueryDict, most: int) -> tuple[str, list[Run]]:
    usable, which = backtests.testable_runs(actor, name), query.get("which", "")
    if which.startswith("set "):
        return which, list(backtests.set_runs(actor, name, which.removeprefix("set ")))
    if which == "ids":
        return which, list(usable.filter(id__in=_AN_ID.findall(query.get("ids", ""))))
    real = usable.filter(dry_run=False)
    was_decided = Q(kind="decision", outcome__in=("approve", "decline", "revoke"))
    was_judged = was_decided | Q(review__isnull=False) | Q(undo__isnull=False)
    judged = real.filter(Exists(Activity.objects.filter(was_judged, run=OuterRef("id"))))
    which = which or ("judged" if judged.exists() else "newest")
    return which, list((judged if which == "judged" else real)[:most])


def _held_up(actor: Actor, backtest: Any) -> str:
    """Return what one of the open cases waits for, such as a halt or a pool."""
    open_runs = backtest.cases.filter(state="open").values("run")
    held = access.runs_for(actor).filter(root__in=open_runs, state__in=("waiting", "exhausted"))
    return held.exclude(reason="children").values_list("detail", flat=True).first() or ""


def _shown(change: Change) -> tuple[Change, str, str, list[tuple[str, list[Any], list[Any]]]]:
    """Return a change with its words, its tone, and each argument that differs."""
    both = [jsontext.parse(x.arguments) for x in (change.before, change.after) if x]
    found = differences(*both) if change.is_altered else ()
    listed = [(at, [a] * (a is not ABSENT), [b] * (b is not ABSENT)) for at, a, b in found]
    return change, *FINDINGS[change.finding], listed[:10]
