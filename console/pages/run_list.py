from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from approvals.actors import Actor
from console.pages.access import page
from console.paging import page_of
from runs import actions
from runs.config import catalog
from runs.core.states import Status

ROWS = 50


@page(None)
def run_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    chosen = {
        name: request.GET.get(name, "").strip() for name in ("q", "state", "agent", "held_by")
    }
    runs = actions.runs_for(actor).defer("input_json", "output_json")
    exact = {"state": chosen["state"], "agent": chosen["agent"], "blocked_on": chosen["held_by"]}
    if chosen["state"] == "attention":
        runs, exact["state"] = runs.filter(needs_attention=True), ""
    runs = runs.filter(**{name: value for name, value in exact.items() if value})
    if chosen["q"]:
        runs = runs.filter(Q(title__icontains=chosen["q"]) | Q(input_json__icontains=chosen["q"]))
    rows, older = page_of(runs, request.GET.get("after"), ROWS, newest_first=True)
    context = {
        "runs": rows,
        "older": older,
        "chosen": chosen,
        "is_filtered": any(chosen.values()),
        "states": [status.value for status in Status],
        "agents": list(catalog.current().document.agents),
    }
    return render(request, "runs/list.html", context)
