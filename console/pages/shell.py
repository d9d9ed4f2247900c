"""What surrounds every page: the sidebar's count and the banners."""

from functools import cache
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from approvals.actors import Actor, Permission
from console.accounts.page_access import is_refresh, page
from console.models import User
from console.pages.common.run_filter import RunFilter
from console.pages.settings import sections
from runs import access
from runs.actions import halting, note_keeping
from runs.config import catalog
from runs.models import Breaker, Destination, Worker
from runs.system import clock
from runs.visibility import Viewer
from runs.worker.after_restore import RESTORER


def context(request: HttpRequest) -> dict[str, Any]:
    """Return the variables that every template gets. This is a Django context processor."""
    user = getattr(request, "user", None)
    if not isinstance(user, User):
        return {}
    # Callables, so that a template which does not show them does not query.
    return {
        "frame": "_fragment.html" if is_refresh(request) else "_shell.html",
        "may": {permission.name.lower(): user.actor.may(permission) for permission in Permission},
        "pending_count": lambda: access.requests_for(user.actor).in_state("pending").count(),
        "worker_is_alive": Worker.any_alive,
        "halts": lambda: halting.as_seen_by(user.actor, catalog.current().halts),
        "restorer": RESTORER.name,
        "open_breakers": lambda: _open_breakers(user.actor),
        "hidden_agents": cache(lambda: Viewer(user.actor).hidden_agents),
        "failing_destinations": _failing_destinations,
        "troubled_tools": lambda: sorted(catalog.current().troubled_tools),
        "attention_count": lambda: (
            RunFilter(user.actor, chosen={"state": "attention"}).runs().count()
        ),
        "is_new_installation": lambda: all(
            agent.demo for agent in catalog.current().document.agents.values()
        ),
        "has_memories": lambda: bool(note_keeping.memories_for(user.actor)),
        "settings_places": sections.places,
        "area": request.path.split("/")[1],
        "clock": clock.now(),
        "zone": timezone.get_current_timezone_name(),
    }


@page(None)
def home(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Redirect to the page that suits the actor's role, or to the guide if there is no agent."""
    if actor.may(Permission.CONFIGURE) and not catalog.current().document.agents:
        return redirect("guide")
    if actor.may(Permission.DECIDE):
        return redirect("inbox")
    return redirect("dashboard" if actor.may(Permission.SEE_ALL) else "runs")


@page(None)
def fragment(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Render the sidebar's count and the banners again, for a live refresh."""
    return render(request, "shell/refresh.html") if is_refresh(request) else redirect("home")


def _open_breakers(actor: Actor) -> list[Breaker]:
    down = Breaker.objects.exclude(opened_at=None).order_by("opened_at")
    return list(down.exclude(service__in=Viewer(actor).hidden("services")))


def _failing_destinations() -> list[str]:
    in_use = [name for name, to in catalog.current().document.notifications.items() if to.enabled]
    failing = Destination.objects.filter(name__in=in_use).exclude(
        failing_since=None, socket_error=""
    )
    return list(failing.order_by("name").values_list("name", flat=True))
