import uuid

from django.contrib.auth.models import Group
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from approvals.models import Request
from approvals.voting import Decision
from console.pages import schema_form
from console.pages.access import WRITE, done, is_refresh, page, posted
from console.pages.cards import Card, SharedCard, argument_fields
from console.pages.numbers import limits_from
from console.pages.queue import Queue
from console.templatetags.display import KIND_WORDS
from runs import actions, deciding
from runs.config import catalog


@page(Permission.SEE_ALL)
def inbox(request: HttpRequest, actor: Actor, request_id: uuid.UUID | None = None) -> HttpResponse:
    queue = Queue(actor, request.GET)
    selected_id = request_id or next((item.id for item in queue.items), None)
    selected = actions.request_get(actor, selected_id) if selected_id else None
    previous, following = queue.around(selected) if selected else (None, None)
    context = {
        "queue": queue,
        "card": selected and _card(actor, selected),
        "previous": previous,
        "next": following,
        "chosen": request_id is not None and not is_refresh(request),
        "groups": Group.objects.order_by("name").values_list("name", flat=True),
        "agents": list(catalog.current().agents_for(actor)),
        "kinds": KIND_WORDS,
    }
    return render(request, "inbox/page.html", context)


@page(Permission.DECIDE, WRITE)
def request_decide(request: HttpRequest, actor: Actor, request_id: uuid.UUID) -> HttpResponse:
    verdict = posted(request, "verdict")
    add = limits_from(request, "add").named()
    arguments = None
    if "edited" in request.POST and verdict == "approve":
        arguments = schema_form.read(
            request, argument_fields(actions.request_get(actor, request_id))
        )
        if not isinstance(arguments, dict):
            raise Invalid("invalid_arguments", "The arguments must be a JSON object.")
    decision = Decision(
        verdict=verdict,
        digest=posted(request, "digest"),
        reason=posted(request, "reason"),
        answer=posted(request, "answer") if verdict != "stop" else "",
        add=add if add and verdict == "approve" else None,
        arguments=arguments,
    )
    deciding.request_decide(actor, request_id, decision)
    return done()


def _card(actor: Actor, selected: Request) -> Card | SharedCard:
    if selected.subject is None:
        return SharedCard(selected, actor)
    return Card(selected, actor, actions.run_get(actor, selected.subject))
