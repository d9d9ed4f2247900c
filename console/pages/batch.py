"""Deciding several approvals at once. Each decision is bound to the digest that was listed."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from approvals import quorum
from approvals.actors import Actor, Permission
from approvals.errors import Forbidden, Invalid, Refusal
from approvals.models import Request
from approvals.voting import Decision
from console.pages.access import WRITE, page, posted
from console.pages.queue import LENGTH, Queue
from runs import actions, deciding
from runs.models import Run


@page(Permission.DECIDE)
def batch_review(request: HttpRequest, actor: Actor) -> HttpResponse:
    items = _requests(actor, request.GET.getlist("id"))
    runs = Run.objects.defer("checkpoint").in_bulk({item.subject for item in items})
    rows = [(item, runs.get(item.subject), _why_not(item, actor)) for item in items]
    context = {
        "covered": [
            (item, run, quorum.requirements_of(item)) for item, run, why in rows if not why
        ],
        "left_out": [row for row in rows if row[2]],
        "queue": Queue(actor, request.GET),
    }
    return render(request, "inbox/batch.html", context)


@page(Permission.DECIDE, WRITE)
def batch_decide(request: HttpRequest, actor: Actor) -> HttpResponse:
    verdict, reason = posted(request, "verdict"), posted(request, "reason")
    digests = dict(text.partition(" ")[::2] for text in request.POST.getlist("item"))
    if verdict not in ("approve", "decline") or not digests:
        raise Invalid("invalid", "Tick at least one request, and approve or decline.")
    outcomes = []
    for item in _requests(actor, list(digests)):
        try:
            if item.kind != "approval":
                raise Invalid("invalid", "Only approvals are decided together.")
            decision = Decision(verdict, digests.get(str(item.id), ""), reason)
            is_open = deciding.request_decide(actor, item.id, decision).state == "pending"
            outcomes.append((item, "voted" if is_open else verdict, ""))
        except Refusal as refusal:
            outcomes.append((item, "refused", refusal.message))
    context = {
        "outcomes": sorted(outcomes, key=lambda row: row[1] != "refused"),
        "counted": sum(outcome != "refused" for _, outcome, _ in outcomes),
        "verdict": verdict,
        "queue": Queue(actor, request.GET),
    }
    return render(request, "inbox/_batch_result.html", context)


def _requests(actor: Actor, ids: list[str]) -> list[Request]:
    if len(ids) > LENGTH:
        raise Invalid("too_many", f"A batch has up to {LENGTH} requests.")
    found = actions.requests_for(actor).filter(id__in=[actions.parsed_id(each) for each in ids])
    return list(found.order_by("tool", "created_at").prefetch_related("votes"))


def _why_not(item: Request, actor: Actor) -> str:
    if item.current_state != "pending":
        return f"It is already {item.current_state}."
    if item.kind != "approval":
        return "Only approvals are decided together."
    if item.facts.get("preview_changes") or item.facts.get("preview_error"):
        return "Its target has changed or could not be read, so it needs a look of its own."
    if any(vote.by == actor.name for vote in item.standing_votes()):
        return "You have approved it already."
    try:
        quorum.counts_for(item, actor, timezone.now())
    except Forbidden as refusal:
        return refusal.message
    return ""
