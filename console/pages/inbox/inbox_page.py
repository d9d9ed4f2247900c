"""The inbox's views: showing the queue beside one card, deciding, and taking back an approval."""

import uuid

from django.contrib.auth.models import Group
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from approvals.actors import Actor, Permission
from approvals.errors import Invalid, Refusal
from approvals.models import Request
from approvals.voting import EDIT, Decision
from console.accounts.page_access import WRITE, done, is_refresh, page, posted
from console.pages.common import schema_form
from console.pages.common.numbers import limits_from
from console.pages.inbox.cards import Card, SharedCard, argument_fields
from console.pages.inbox.queue import Queue
from console.templatetags.display import KIND_WORDS
from runs import access
from runs.actions import deciding
from runs.visibility import Viewer

_UNSENT_EDIT = (
    "Nothing was approved, because you have changed its arguments. Under “Edit the arguments”, "
    "approve it as edited or undo the changes."
)
# The pages' wording for refusals whose own messages, written for the API, speak of digests or JSON.
_PAGE_MESSAGES = {
    "stale_digest": "Nothing was decided: it was changed after you read it. Read it again.",
    "unread": "Nothing was decided: there is news on this request since you read it.",
    "nothing_added": "Say how much to add to the budget.",
}


@page(Permission.SEE_ALL)
def inbox(request: HttpRequest, actor: Actor, request_id: uuid.UUID | None = None) -> HttpResponse:
    """Show the queue beside the card of the given request, or else of the queue's first."""
    queue = Queue(actor, request.GET)
    selected_id = request_id or next((item.id for item in queue.items), None)
    selected = access.request_get(actor, selected_id) if selected_id else None
    after = [*map(access.parsed_id, request.GET.getlist("after"))]
    decided = access.requests_for(actor).filter(id__in=after)
    is_chosen = request_id is not None and not is_refresh(request)
    return _render_inbox(request, actor, queue, selected, decided.first(), is_chosen=is_chosen)


@page(Permission.DECIDE, WRITE)
def request_decide(request: HttpRequest, actor: Actor, request_id: uuid.UUID) -> HttpResponse:
    """Record the posted verdict on a request.

    With `then=next` the response is the next card, which saves the browser a round trip.
    """
    before = access.request_get(actor, request_id)
    decision = _decision_in(request, before)
    try:
        item = deciding.request_decide(actor, request_id, decision)
    except Refusal as refusal:
        raise type(refusal)(
            refusal.code, _PAGE_MESSAGES.get(refusal.code, refusal.message)
        ) from None
    if item.state != "decided" and (item.round > before.round or item.state == "withdrawn"):
        return _after_an_edit(item, actor, decision)
    queue = Queue(actor, request.GET)
    if request.GET.get("then") != "next" or not (following := queue.next_to_decide(item)):
        return done()
    response = _render_inbox(request, actor, queue, access.request_get(actor, following.id), item)
    response["Loopwarden-Next"] = reverse("request", args=[following.id]) + queue.suffix
    return response


@page(Permission.DECIDE, WRITE)
def request_revoke(request: HttpRequest, actor: Actor, request_id: uuid.UUID) -> HttpResponse:
    deciding.request_revoke(actor, request_id, posted(request, "reason"))
    return done()


def _decision_in(request: HttpRequest, item: Request) -> Decision:
    """Read the decision from the posted form.

    Raises `Invalid` for a plain approval whose argument fields were changed, because approving
    would send the arguments as they were before.
    """
    verdict, digest, arguments = posted(request, "verdict"), posted(request, "digest"), None
    is_edited = verdict == "approve_edited" or (verdict == "approve" and "edited" in request.POST)
    has_fields = verdict == "approve" and any(name.startswith("input.") for name in request.POST)
    # An outdated form's fields are not read. Its digest is refused later, with a clearer message.
    if (is_edited or has_fields) and digest == item.digest:
        arguments = schema_form.read(request, argument_fields(item))
        if not isinstance(arguments, dict):
            raise Invalid("invalid_arguments", "The arguments must be a JSON object.")
        if not is_edited and arguments != item.arguments:
            raise Invalid("unsent_edit", _UNSENT_EDIT)
    add = limits_from(request, "add").named()
    return Decision(
        verdict="approve" if is_edited else verdict,
        digest=digest,
        reason=posted(request, "reason"),
        answer=posted(request, "answer") if verdict != "stop" else "",
        add=add if add and verdict == "approve" else None,
        arguments=arguments if is_edited else None,
        seen=posted(request, "seen"),
        remember=posted(request, "remember"),
    )


def _after_an_edit(item: Request, actor: Actor, decision: Decision) -> HttpResponse:
    """Tell the page which version the actor's own edit made, so that they need not reread it."""
    response, (read_round, _, messages) = done(), decision.seen.partition(".")
    is_theirs = item.votes.filter(verdict=EDIT, by=actor.name, round=item.round - 1).exists()
    if is_theirs and read_round == str(item.round - 1) and messages.isdecimal():
        response["Loopwarden-Read"] = f"{item.digest} {item.round}.{int(messages[:9])}"
    return response


def _render_inbox(
    request: HttpRequest,
    actor: Actor,
    queue: Queue,
    selected: Request | None,
    decided: Request | None,
    *,
    is_chosen: bool = False,
) -> HttpResponse:
    previous, following = queue.around(selected) if selected else (None, None)
    context = {
        "queue": queue,
        "card": selected and _card(actor, selected),
        "previous": previous,
        "next": following,
        "decided": decided and _card(actor, decided),
        "chosen": is_chosen,
        "groups": Group.objects.order_by("name").values_list("name", flat=True),
        "agents": list(Viewer(actor).agents()),
        "kinds": KIND_WORDS,
    }
    return render(request, "inbox/page.html", context)


def _card(actor: Actor, selected: Request) -> Card | SharedCard:
    if selected.subject is None:
        return SharedCard(selected, actor)
    return Card(selected, actor, access.run_get(actor, selected.subject))
