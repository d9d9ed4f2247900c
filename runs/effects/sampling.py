"""Putting a random share of the effects that rules allowed up for review.

An effect's id is random, so it is its own lot, and drawing costs a run nothing.
"""

from django.db import transaction
from django.db.models import Func, IntegerField, Q
from django.db.models.lookups import LessThan

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from runs.launch import starting
from runs.models import Sampling
from runs.reports import audit
from runs.system import clock
from runs.system.advisory_locks import Lock

_LOT = Func(
    "id",
    template="mod(('x' || right(%(expressions)s::text, 7))::bit(28)::int, 100)",
    output_field=IntegerField(),
)


@transaction.atomic
def sampling_set(actor: Actor, agent: str, percent: int) -> None:
    """From now on, put this share of an agent's allowed effects up for review. 0 ends that."""
    actor.require(Permission.SAMPLE)
    starting.agent_for(actor, agent)
    if not 0 <= percent <= 100:
        raise Invalid("invalid", "The share is a whole number from 0 to 100.")
    Lock.AGENT.take(agent)
    now = clock.moment()
    Sampling.objects.filter(agent=agent, until=None).update(until=now)
    if percent:
        Sampling.objects.create(agent=agent, percent=percent, since=now)
    summary = f"Put {percent}% of the effects that rules allow {agent} up for review"
    audit.of_person(actor, "review", summary, agent=agent)


def percent_of(agent: str) -> int:
    now = Sampling.objects.filter(agent=agent, until=None).first()
    return now.percent if now else 0


def drawn() -> Q:
    """Return the condition for the effects that were put up for review."""
    found = Q(pk__in=[])
    for each in Sampling.objects.all():
        until = {"created_at__lt": each.until} if each.until else {}
        lot = LessThan(_LOT, each.percent)
        found |= Q(lot, agent=each.agent, created_at__gte=each.since, **until)
    return found & Q(people=[], outcome__in=("done", "happened")) & ~Q(rules=[])
