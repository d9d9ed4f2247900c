"""Who may vote on a request, and when enough of them have."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from approvals.actors import Actor
from approvals.errors import Forbidden
from approvals.models import Request, Vote

# The verdicts that let a call leave. Any other is settled by one person.
NEED_A_QUORUM = ("approve", "not_happened")


@dataclass(frozen=True)
class Requirement:
    """What one rule asks for. A request needs all of its requirements met."""

    rule: str = ""
    approvals: int = 1
    group: str | None = None
    four_eyes: bool = False
    escalate_after: float | None = None
    escalate_to: str | None = None
    since: str = ""

    def escalates_at(self) -> datetime | None:
        if self.escalate_after is None:
            return None
        return datetime.fromisoformat(self.since) + timedelta(seconds=self.escalate_after)

    def groups(self, now: datetime) -> list[str]:
        """Empty if anyone who may decide counts."""
        escalates_at = self.escalates_at()
        widened = self.escalate_to if escalates_at and escalates_at <= now else None
        return [group for group in (self.group, widened) if group] if self.group else []

    def admits(self, actor: Actor, now: datetime) -> bool:
        return not (groups := self.groups(now)) or not actor.groups.isdisjoint(groups)

    def approvers(self, votes: Iterable[Vote]) -> list[str]:
        return [v.by for v in votes if v.verdict in NEED_A_QUORUM and self.rule in v.counts_for]


def requirements_of(request: Request) -> list[Requirement]:
    return [Requirement(**each) for each in request.facts.get("requires", [])] or [Requirement()]


def groups_in(facts: dict[str, Any]) -> list[str]:
    named = [(each["group"] or "", each["escalate_to"]) for each in facts.get("requires", [])]
    return sorted({group for pair in named for group in pair if group is not None}) or [""]


def awaits(request: Request, votes: list[Vote], actor: Actor, now: datetime) -> bool:
    """Whether this person's vote would bring it closer to being settled."""
    try:
        rules = counts_for(request, actor, now)
    except Forbidden:
        return request.kind == "unknown_outcome"
    unmet = [r.rule for r in requirements_of(request) if len(r.approvers(votes)) < r.approvals]
    return not {*rules}.isdisjoint(unmet) and all(vote.by != actor.name for vote in votes)


def counts_for(request: Request, actor: Actor, now: datetime) -> list[str]:
    """The rules that this person's vote counts for. Raises `Forbidden` if there is none."""
    required = requirements_of(request)
    if actor.name == request.facts.get("started_by"):
        for each in required:
            if each.four_eyes:
                message = f"You started this run, and the rule {each.rule} needs someone else."
                raise Forbidden("four_eyes", message)
    if rules := [each.rule for each in required if each.admits(actor, now)]:
        return rules
    raise _not_in_group(required, now, "decide")


def check_may_edit(request: Request, actor: Actor, now: datetime) -> None:
    """A rule without a group does not open a call to everyone if another rule has one."""
    counts_for(request, actor, now)
    grouped = [each for each in requirements_of(request) if each.group]
    if grouped and not any(each.admits(actor, now) for each in grouped):
        raise _not_in_group(grouped, now, "edit")


def is_met(request: Request, votes: list[Vote]) -> bool:
    return all(len(each.approvers(votes)) >= each.approvals for each in requirements_of(request))


def _not_in_group(required: list[Requirement], now: datetime, verb: str) -> Forbidden:
    groups = sorted({group for each in required for group in each.groups(now)})
    rules = " and ".join(each.rule for each in required)
    message = (
        f"Only a member of {' or '.join(groups)} may {verb} this, because of the rule {rules}."
    )
    return Forbidden("not_in_group", message)
