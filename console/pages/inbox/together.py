"""Deciding several requests at once. Each decision is bound to the digest that was listed."""

import json
import re
import uuid
from dataclasses import dataclass
from functools import cached_property

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from approvals import quorum, voting
from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, Refusal
from approvals.models import Request
from approvals.voting import Decision
from console.accounts.page_access import WRITE, done, page, posted
from console.pages.common.numbers import limits_from
from console.pages.inbox.ballot import Ballot
from console.pages.inbox.cards import reader_of
from console.pages.inbox.queue import Queue, can_be_decided_together
from console.pages.inbox.sources import Notes
from console.readable.values import Reader
from runs import access
from runs.actions import deciding
from runs.core.format import entries as e
from runs.core.format.request_keys import MAIL, NOTE
from runs.core.format.workspaces import PUSH
from runs.core.values.jsontext import dumps, fingerprint
from runs.core.values.sentences import shorten
from runs.models import JournalEntry, Run

MOST_AT_ONCE = 500
_VERDICTS = ("approve", "decline", "happened", "not_happened")
_NOT_TOGETHER = "Only approvals, and calls that a backup shows as unsent, are decided together."


@dataclass
class Row:
    """One request in a list to decide together. `why_not` says why it is left out, if it is."""

    ballot: Ballot
    run: Run | None
    why_not: str

    @property
    def item(self) -> Request:
        return self.ballot.request

    @property
    def listed_as(self) -> str:
        """The value of the row's checkbox: the request's id, its digest and its `seen` token."""
        return f"{self.item.id} {self.item.digest} {self.ballot.seen}"

    @cached_property
    def reader(self) -> Reader:
        return reader_of(self.item, Notes(self.item, self.ballot.actor), self.ballot.config)

    @property
    def arguments(self) -> str:
        return self.reader.show(self.item.arguments)

    @property
    def remarks(self) -> list[tuple[str, str]]:
        """The last message to the run and the votes' reasons, each as (author, text)."""
        said = [(each.by, each.text) for each in self.ballot.messages]
        voted = [(vote.by, vote.reason or "Approved.") for vote in self.ballot.count.votes]
        return [] if self.why_not else said[-1:] + voted


@page(Permission.DECIDE)
def requests_review(request: HttpRequest, actor: Actor) -> HttpResponse:
    """List the selected requests for a last look, with those that are left out and why."""
    items = _requests(actor, [*map(access.parsed_id, request.GET.getlist("id"))])
    runs = Run.objects.defer("checkpoint").in_bulk({item.subject for item in items})
    rows = [
        Row(ballot, runs.get(ballot.request.subject), why) for ballot, why in judged(items, actor)
    ]
    if any(row.item.kind == "approval" and not row.why_not for row in rows):
        apart = "Unknown outcomes are decided apart from approvals."
        for row in rows:
            row.why_not = row.why_not or apart * (row.item.kind != "approval")
    covered = [row for row in rows if not row.why_not]
    context = {
        "covered": covered,
        "are_outcomes": any(row.item.kind == "unknown_outcome" for row in covered),
        "left_out": [row for row in rows if row.why_not],
        "queue": Queue(actor, request.GET),
    }
    return render(request, "inbox/batch.html", context)


@page(Permission.DECIDE, WRITE)
def requests_decide(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Cast one verdict on each ticked request. A refusal of one does not stop the others."""
    verdict, reason, listed = (
        posted(request, "verdict"),
        posted(request, "reason"),
        _ticked(request),
    )
    if verdict not in _VERDICTS or not listed:
        raise Invalid("invalid", "Tick at least one request, and approve or decline.")
    outcomes = []
    for ballot, why_not in judged(_requests(actor, list(listed)), actor):
        item = ballot.request
        digest, seen = listed[item.id]
        try:
            decision = Decision(verdict, digest, reason, seen=seen or ballot.seen)
            voting.check_is_pending(item, ballot.now)
            # A request that a fresh list would leave out cannot be approved from an older list.
            if why_not and (verdict in quorum.NEED_A_QUORUM or not can_be_decided_together(item)):
                raise Invalid("left_out", why_not)
            is_open = deciding.request_decide(actor, item.id, decision).state == "pending"
            outcomes.append((item, "voted" if is_open else verdict, ""))
        except Refusal as refusal:
            is_stale = refusal.code in ("stale_digest", "unread")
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
    """Add the same amounts to the budget of each listed item of a batch."""
    listed, add = _ticked(request), limits_from(request, "add").named()
    if not (listed and add):
        raise Invalid("nothing_added", "Say how much to add to each item.")
    items, refusals = _requests(actor, list(listed)), []
    for item in items:
        try:
            decision = Decision("approve", listed[item.id][0], add=add)
            deciding.request_decide(actor, item.id, decision)
        except Refusal as refusal:
            refusals.append(refusal)
    if refusals:
        count = f"{len(items) - len(refusals)} of {len(items)} were re-authorized."
        raise Conflict(refusals[0].code, f"{count} {refusals[0].message}")
    return done()


def judged(items: list[Request], actor: Actor) -> list[tuple[Ballot, str]]:
    """Return each request's ballot, with why it cannot be decided with the others, or ""."""
    twins = _repeated_calls(items)
    return [(ballot, _why_left_out(ballot, twins)) for ballot in Ballot.of_each(items, actor)]


def _ticked(request: HttpRequest) -> dict[uuid.UUID, tuple[str, str]]:
    """Return the ticked requests' ids, each with the digest and `seen` token that were listed."""
    parts = ([*text.split(" "), "", ""] for text in request.POST.getlist("item"))
    return {access.parsed_id(each[0]): (each[1], each[2]) for each in parts}


def _requests(actor: Actor, ids: list[uuid.UUID]) -> list[Request]:
    if len(ids) > MOST_AT_ONCE:
        raise Invalid("too_many", f"Up to {MOST_AT_ONCE} requests are decided together.")
    found = access.requests_for(actor).filter(id__in=ids)
    return list(found.order_by("tool", "created_at").prefetch_related("votes"))


def _repeated_calls(items: list[Request]) -> set[str]:
    """Return the ids of the calls that repeat an earlier call of their run.

    An earlier call that a cancel dropped does not count.
    """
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


def _why_left_out(ballot: Ballot, twins: set[str]) -> str:
    """Return why a request cannot be decided with others, or "" if it can."""
    item = ballot.request
    if item.current_state != "pending":
        return f"It is already {item.current_state}."
    if not can_be_decided_together(item):
        return _NOT_TOGETHER
    if item.facts.get("form"):
        return "It has a form to fill in."
    if (MAIL in item.facts and item.tool.endswith("__reply")) or "text" in item.facts.get(NOTE, {}):
        return "Its arguments do not say all that it does, so it needs a look of its own."
    if PUSH in item.facts:
        return "It has a diff to read, so it needs a look of its own."
    if item.facts.get("preview_changes") or item.facts.get("preview_error"):
        return "Its target has changed or could not be read, so it needs a look of its own."
    if item.part in twins or e.REPEAT in item.facts.get("rules", {}):
        return "It may repeat an earlier call, so it needs a look of its own."
    if e.EVENT in item.facts.get("rules", {}):
        return "An event has come in since, so it needs a look of its own."
    # A reason to resume does not count: a whole batch gets the same reason, and the list shows it.
    if written := [each for each in ballot.messages if not each.is_a_reason_to_resume]:
        said = f"{written[-1].by} wrote to its run: “{shorten(written[-1].text, 200)}”"
        return f"{said} It needs a look of its own."
    if item.facts.get("was_sent"):
        return "It has been sent before, so it needs a look of its own."
    if ballot.was_edited:
        return "Someone has edited it, so it needs a look of its own."
    return "You have voted on it already." if ballot.has_voted else ballot.why_no_vote
