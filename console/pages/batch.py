"""Deciding several approvals at once. Each decision is bound to the digest that was listed."""

import json

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from approvals import quorum
from approvals.actors import Actor, Permission
from approvals.errors import Forbidden, Invalid, Refusal
from approvals.models import Request
from approvals.voting import EDIT, Decision
from console.pages.access import WRITE, page, posted
from console.pages.queue import LENGTH, Queue
from runs import actions, deciding
from runs.core import entries as e
from runs.core.jsontext import dumps, fingerprint
from runs.models import JournalEntry, Run


@page(Permission.DECIDE)
def batch_review(request: HttpRequest, actor: Actor) -> HttpResponse:
    items = _requests(actor, request.GET.getlist("id"))
    runs = Run.objects.defer("checkpoint").in_bulk({item.subject for item in items})
    twins = _with_a_twin(items)
    rows = [(item, runs.get(item.subject), _why_not(item, actor, twins)) for item in items]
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
            is_stale = refusal.code == "stale_digest"
            why = "It changed after it was listed." if is_stale else refusal.message
            outcomes.append((item, "refused", why))
    runs = Run.objects.only("title").in_bulk({item.subject for item, _, _ in outcomes})
    context = {
        "outcomes": [
            (*row, runs.get(row[0].subject))
            for row in sorted(outcomes, key=lambda row: row[1] != "refused")
        ],
        "still_open": sum(outcome == "voted" for _, outcome, _ in outcomes),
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


def _with_a_twin(items: list[Request]) -> set[str]:
    """The calls that their run had proposed before, with the same arguments."""
    mentions = Q(pk__in=[])
    for tool in {item.tool for item in items}:
        mentions |= Q(data__contains=f'"tool":{dumps(tool)}')
    rows = JournalEntry.objects.filter(mentions, run__in={item.subject for item in items})
    first: dict[tuple[object, str], str] = {}
    twins = set()
    for run, data in (
        rows.filter(kind=e.CallProposed.kind).order_by("seq").values_list("run", "data")
    ):
        call = json.loads(data)
        same = run, fingerprint(call["tool"], call["arguments"])
        if first.setdefault(same, call["call"]) != call["call"]:
            twins.add(call["call"])
    return twins


def _why_not(item: Request, actor: Actor, twins: set[str]) -> str:
    if item.current_state != "pending":
        return f"It is already {item.current_state}."
    if item.kind != "approval":
        return "Only approvals are decided together."
    if item.facts.get("preview_changes") or item.facts.get("preview_error"):
        return "Its target has changed or could not be read, so it needs a look of its own."
    if item.part in twins or e.REPEAT in item.facts.get("rules", {}):
        return "It may repeat an earlier call, so it needs a look of its own."
    if e.EVENT in item.facts.get("rules", {}):
        return "An event has come in since, so it needs a look of its own."
    if any(vote.verdict == EDIT for vote in item.votes.all()):
        return "Someone has edited it, so it needs a look of its own."
    if any(vote.by == actor.name for vote in item.standing_votes()):
        return "You have approved it already."
    try:
        quorum.counts_for(item, actor, timezone.now())
    except Forbidden as refusal:
        return refusal.message
    return ""
