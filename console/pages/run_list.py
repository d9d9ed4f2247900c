import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator

from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render

from approvals.actors import Actor, Permission
from approvals.errors import Invalid, Refusal
from console.pages import exports
from console.pages.access import WRITE, is_refresh, page, posted
from console.pages.periods import RANGE_LABELS
from console.pages.run_filter import RunFilter
from console.paging import page_of
from runs import actions, journal, steering
from runs.config import catalog
from runs.core import jsontext
from runs.core.states import Status
from runs.models import Loan, Run

ROWS = 50
MOST_AT_ONCE = 500
_COLUMNS: dict[str, Callable[[Run], object]] = {
    "id": lambda run: run.id,
    "started": lambda run: run.created_at,
    "started_by": lambda run: run.started_by,
    "agent": lambda run: run.agent,
    "title": lambda run: run.title,
    "state": lambda run: run.state,
    "reason": lambda run: run.shown_reason,
    "detail": lambda run: run.shown_detail,
    "cost_usd": lambda run: run.cost,
    "steps": lambda run: run.spent["steps"],
    "tokens": lambda run: run.spent["tokens"],
    "effects": lambda run: run.spent["effects"],
    "seconds_working": lambda run: run.worked_ms / 1000,
    "seconds_waited_for_people": lambda run: run.waited_ms / 1000,
    "dry_run": lambda run: run.dry_run,
    "demo": lambda run: run.is_practice,
    "labels": lambda run: jsontext.dumps(run.labels) if run.labels else "",
}


@page(None)
def run_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    chosen = RunFilter.of(actor, request.GET)
    runs = chosen.runs().defer("input_json", "output_json")
    if not (chosen.chosen or chosen.period):
        # A batch would bury every other run. A flow's children are on its page, and in any search.
        runs = runs.exclude(Exists(Loan.objects.filter(run=OuterRef("id"), node__gt="")))
    rows, older = page_of(runs, request.GET.get("after"), ROWS, newest_first=True)
    shown = ["q", "state", "agent", "range", "after", *["from", "to"] * bool(chosen.period.name)]
    context = {
        "runs": rows,
        "older": older,
        "filter": chosen,
        "totals": chosen.totals() if chosen.described() and not is_refresh(request) else None,
        "chosen": chosen.chosen,
        "kept": [(key, value) for key, value in request.GET.items() if key not in shown],
        "is_filtered": bool(chosen.chosen or chosen.period),
        "states": [status.value for status in Status],
        "ranges": RANGE_LABELS,
        "agents": list(catalog.current().agents_for(actor)),
    }
    return render(request, "runs/list.html", context)


@page(None)
def run_export(request: HttpRequest, actor: Actor) -> HttpResponseBase:
    runs = RunFilter.of(actor, request.GET).runs().defer("input_json", "output_json")
    return exports.of_table("runs", runs, _COLUMNS)


@page(Permission.CANCEL, WRITE)
def run_bulk(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Each run by itself: one that refuses holds back no other."""
    verb, reason, ids = (
        posted(request, "action"),
        posted(request, "reason"),
        request.POST.getlist("id"),
    )
    if verb not in ("cancel", "resume") or not 0 < len(ids) <= MOST_AT_ONCE:
        raise Invalid(
            "invalid", f"Select from 1 to {MOST_AT_ONCE} runs, and cancel or resume them."
        )
    if not reason:
        raise Invalid("missing_reason", "Give a reason. It is recorded on each run.")
    if verb == "resume":
        actor.require(Permission.RESUME)
    refused: dict[str, list[str]] = defaultdict(list)
    for run_id in _to_resume(actor, ids) if verb == "resume" else dict.fromkeys(ids):
        try:
            (actions.run_cancel if verb == "cancel" else steering.run_resume)(actor, run_id, reason)
        except Refusal as refusal:
            known = actions.runs_for(actor).filter(id=actions.parsed_id(run_id)).first()
            refused[refusal.message.partition(". ")[0]].append(known.title if known else "A run")
    context = {
        "verb": verb,
        "done": len(set(ids)) - sum(map(len, refused.values())),
        "refused": refused,
    }
    return render(request, "runs/_bulk_result.html", context)


def _to_resume(actor: Actor, ids: list[str]) -> Iterator[str]:
    """A child that was stopped with its parent is resumed with it, unless the parent refuses."""
    chosen = {each: actions.parsed_id(each) for each in ids}
    children = actions.runs_for(actor).filter(id__in=chosen.values(), parent__in=chosen.values())

    def held() -> set[uuid.UUID]:
        return {
            run.id
            for run in children.defer("input_json", "output_json")
            if not run.is_incompatible and journal.state_of(run).is_held_from_above
        }

    followers = held()
    yield from (each for each, run_id in chosen.items() if run_id not in followers)
    yield from map(str, followers & held())
