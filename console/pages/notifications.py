from django.db.models import Count
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from approvals.actors import Actor, Permission
from console.pages.access import page
from runs.config import catalog
from runs.models import Destination, Notification


@page(Permission.CONFIGURE)
def destination_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    due = Notification.objects.filter(due_at__lte=Now())
    waiting = dict(due.values_list("destination").annotate(Count("id")))
    health = Destination.objects.in_bulk()
    rows = [
        (name, config, health.get(name), waiting.get(name, 0))
        for name, config in catalog.current().document.notifications.items()
    ]
    return render(request, "notifications/page.html", {"destinations": rows})
