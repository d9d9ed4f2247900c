"""Gathers what `approvals.quorum` must know to say who may vote: accounts, starters and agents."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import F

from approvals import quorum
from approvals.actors import Actor, Role
from approvals.models import Request, Vote
from approvals.quorum import Electorate
from runs.config import catalog
from runs.execution import ancestry
from runs.system import clock


def of(request: Request, *voting: Actor) -> Electorate:
    """Return the electorate of one request, covering its voters so far and the actors `voting`."""
    return of_each([request], *voting)[request.id]


def of_each(requests: Collection[Request], *voting: Actor) -> dict[uuid.UUID, Electorate]:
    """Return the electorate of each request, as `of` does, in a fixed number of queries."""
    voted = Vote.objects.filter(request__in=[each.id for each in requests])
    return _electorates(requests, {*voted.values_list("by", flat=True), *(a.name for a in voting)})


def _electorates(requests: Collection[Request], voters: set[str]) -> dict[uuid.UUID, Electorate]:
    accounts, agents = accounts_of(voters), catalog.current().any_agent
    by_run: dict[uuid.UUID | None, Electorate] = {
        run_id: Electorate(
            starters=frozenset(link.started_by for link in links.values()),
            may_see=agents[links[run_id].agent].admits,
            accounts=accounts,
        )
        for run_id, links in ancestry.of_each({r.subject for r in requests if r.subject}).items()
    }
    return {each.id: by_run.get(each.subject, Electorate(accounts=accounts)) for each in requests}


def why_void(request_id: str, *, is_needed: bool) -> str:
    """Return why the votes that settled a request are no longer enough, or "" if they still are.

    `is_needed` is false if no rule asks about the call any more, and an approval's votes then do
    not matter. The votes that said that a lost call did not happen always matter.
    """
    request = Request.objects.get(id=request_id)
    if request.kind == "approval" and not is_needed:
        return ""
    votes = request.standing_votes()
    electorate = _electorates([request], {vote.by for vote in votes})[request.id]
    count = quorum.count(request, votes, clock.moment(), electorate)
    if quorum.is_met(request, count.votes):
        return ""
    return f"It is asked about again, because {' and '.join(count.lapsed.values())}."


def accounts_of(names: Iterable[str]) -> dict[str, Actor | None]:
    """Return each account as an actor, or as None if its votes do not count, in one query."""
    users = get_user_model().objects.filter(username__in=names)
    groups: dict[Any, set[str]] = defaultdict(set)
    for user in users.annotate(group=F("groups__name")):
        groups[user].update(filter(None, [user.group]))
    return {
        user.username: Actor(user.username, Role(user.role), frozenset(its_groups))
        if user.is_in_good_standing
        else None
        for user, its_groups in groups.items()
    }
