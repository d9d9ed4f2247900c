"""The "New run" form. Its fields come from the agent's input schema."""

import uuid
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect
from pydantic import ValidationError

from approvals.actors import Actor, Permission
from console import transfers
from console.pages import schema_form
from console.pages.access import READ, WRITE, page, posted
from console.pages.inbox import limits_from
from runs import starting
from runs.config import catalog
from runs.config.agent import AgentConfig
from runs.config.problems import InvalidDocument, explain


@page(Permission.START, READ + WRITE)
def run_start(request: HttpRequest, actor: Actor) -> HttpResponse:
    config = catalog.current()
    document, agents = config.document, config.agents_for(actor)
    if request.method == "POST":
        return _start(request, actor, agents)
    name = request.GET.get("agent", "")
    name = name if name in agents else next(iter(agents), "")
    context: dict[str, Any] = {"agents": list(agents), "name": name, "key": uuid.uuid4()}
    if agent := agents.get(name):
        context |= {
            "agent": agent,
            "model": document.models[agent.model],
            "inputs": schema_form.fields_of(agent.input_schema),
            "budget": agent.full_budget.as_json().items(),
        }
    return render(request, "runs/new.html", context)


def _start(request: HttpRequest, actor: Actor, agents: dict[str, AgentConfig]) -> HttpResponse:
    name = posted(request, "agent")
    task = schema_form.read(
        request, schema_form.fields_of(agents[name].input_schema if name in agents else None)
    )
    budget, is_dry = limits_from(request, "budget"), "dry_run" in request.POST
    files = tuple(transfers.received(actor, each).id for each in request.FILES.getlist("files"))
    try:
        new = starting.NewRun(agent=name, input=task, files=files, budget=budget, dry_run=is_dry)
    except ValidationError as error:
        raise InvalidDocument(explain(error, starting.NewRun)) from None
    run = starting.run_start(actor, new, posted(request, "key", longest=255))
    return HttpResponseClientRedirect(reverse("run", args=[run.id]))
