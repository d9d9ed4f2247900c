"""Deciding several requests at once. Each decision is bound to the digest that was listed."""

import json
import re

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from approvals import quorum
from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Forbidden, Invalid, Refusal
from approvals.models import Request
from approvals.voting import EDIT, Decision
from console.pages.access import WRITE, done, page, posted
from console.pages.numbers import limits_from
from console.pages.queue import Queue, goes_with_others
from runs import actions, deciding
from runs.core import entries as e
from runs.core.jsontext import dumps, fingerprint
from runs.models import JournalEntry, Run

MOST_AT_ONCE = 500
_VERDICTS = ("approve", "decline", "happened", "not_happened")
_NOT_TOGETHER = "Only approvals, and calls that a backup shows as unsent, are decided together."


@page(Permission.DECIDE)
def batch_review(request: HttpRequest, actor: Actor) -> HttpResponse:
    items = _requests(actor, request.GET.getlist("id"))
    runs = Run.objects.defer("checkpoint").in_bulk({item.subject for item in items})
    reasons = zip(items, reasons_against(items, actor), strict=True)
    rows = [(item, runs.get(item.subject), why) for item, why in reasons]
    if any(item.kind == "approval" and not why for item, _, why in rows):
        apart = "Unknown outcomes are decided apart from approvals."
        rows = [
            (item, run, why if why or item.kind == "approval" else apart) for item, run, why in rows
        ]
    covered = [(item, run, quorum.requirements_of(item)) for item, run, why in rows if not why]
    context = {
        "covered": covered,
        "are_outcomes": any(item.kind == "unknown_outcome" for item, *_ in covered),
        "left_out": [row for row in rows if row[2]],
        "queue": Queue(actor, request.GET),
    }
    return render(request, "inbox/batch.html", context)


@page(Permission.DECIDE, WRITE)
def batch_decide(request: HttpRequest, actor: Actor) -> HttpResponse:
    verdict, reason, digests = (
        posted(request, "verdict"),
        posted(request, "reason"),
        _listed(request),
    )
    if verdict not in _VERDICTS or not digests:
        raise Invalid("invalid", "Tick at least one request, and approve or decline.")
    outcomes = []
    for item in _requests(actor, list(digests)):
        try:
            if not goes_with_others(item):
                raise Invalid("invalid", _NOT_TOGETHER)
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
    if re.fullmatch(r"/runs/[\w-]+/nodes/\w+", back := request.GET.get("back", "")):
        context["back"] = back
    return render(request, "inbox/_batch_result.html", context)


@page(Permission.REAUTHORIZE, WRITE)
def items_reauthorize(request: HttpRequest, actor: Actor) -> HttpResponse:
    digests, add = _listed(request), limits_from(request, "add").named()
    if not (digests and add):
        raise Invalid("nothing_added", "Say how much to add to each item.")
    items, refusals = _requests(actor, list(digests)), []
    for item in items:
        try:
            decision = Decision("approve", digests.get(str(item.id), ""), add=add)
            deciding.request_decide(actor, item.id, decision)
        except Refusal as refusal:
            refusals.append(refusal)
    if refusals:
        count = f"{len(items) - len(refusals)} of {len(items)} were re-authorized."
        raise Conflict(refusals[0].code, f"{count} {refusals[0].message}")
    return done()


def reasons_against(items: list[Request], actor: Actor) -> list[str]:
    """For each, why it cannot be decided with the others, or nothing."""
    twins = _with_a_twin(items)
    return [_why_not(item, actor, twins) for item in items]


def _listed(request: HttpRequest) -> dict[str, str]:
    return dict(text.partition(" ")[::2] for text in request.POST.getlist("item"))


def _requests(actor: Actor, ids: list[str]) -> list[Request]:
    if len(ids) > MOST_AT_ONCE:
        raise Invalid("too_many", f"Up to {MOST_AT_ONCE} requests are decided together.")
    found = actions.requests_for(actor).filter(id__in=[actions.parsed_id(each) for each in ids])
    return list(found.order_by("tool", "created_at").prefetch_related("votes"))


def _with_a_twin(items: list[Request]) -> set[str]:
    """The calls that their run had proposed before, unless a cancel dropped the earlier one."""
    mentions = Q(pk__in=[])
    for tool in {item.tool for item in items}:
        mentions |= Q(data__contains=f'"tool":{dumps(tool)}')
    journals = JournalEntry.objects.filter(run__in={item.subject for item in items})
    cancelled = journals.filter(kind=e.CallResolved.kind, data__contains='"resolution":"cancelled"')
    dropped = {json.loads(data)["call"] for data in cancelled.values_list("data", flat=True)}
    rows = journals.filter(mentions)
    first: dict[tuple[object, str], str] = {}
    twins = set()
    for run, data in (
        rows.filter(kind=e.CallProposed.kind).order_by("seq").values_list("run", "data")
    ):
        call = json.loads(data)
        same = run, fingerprint(call["tool"], call["arguments"])
        if call["call"] not in dropped and first.setdefault(same, call["call"]) != call["call"]:
            twins.add(call["call"])
    return twins


def _why_not(item: Request, actor: Actor, twins: set[str]) -> str:
    if item.current_state != "pending":
        return f"It is already {item.current_state}."
    if not goes_with_others(item):
        return _NOT_TOGETHER
    if item.facts.get("form"):
        return "It has a form to fill in."
    if item.facts.get("preview_changes") or item.facts.get("preview_error"):
        return "Its target has changed or could not be read, so it needs a look of its own."
    if item.part in twins or e.REPEAT in item.facts.get("rules", {}):
        return "It may repeat an earlier call, so it needs a look of its own."
    if e.EVENT in item.facts.get("rules", {}):
        return "An event has come in since, so it needs a look of its own."
    if any(vote.verdict == EDIT for vote in item.votes.all()):
        return "Someone has edited it, so it needs a look of its own."
    if any(vote.by == actor.name for vote in item.standing_votes()):
        return "You have voted on it already."
    try:
        quorum.counts_for(item, actor, timezone.now())
    except Forbidden as refusal:
        return refusal.message
    return ""
