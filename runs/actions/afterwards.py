"""What people do about effects that have happened: reviewing them, and undoing them."""

import uuid
from collections.abc import Collection
from itertools import groupby
from operator import attrgetter
from typing import Literal

from django.db import transaction

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid
from runs import journal
from runs.config import catalog
from runs.core.decide import interruptions, moves
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.values.sentences import shorten
from runs.effects import listing, undo_plans
from runs.launch import starting
from runs.models import Activity, Review, Run, Undo
from runs.system import clock, live_hints

Ids = Collection[uuid.UUID | str]


@transaction.atomic
def effects_review(
    actor: Actor, ids: Ids, verdict: Literal["right", "wrong"], reason: str = ""
) -> None:
    """Mark effects as right or wrong, all or none. A later verdict replaces an earlier one."""
    actor.require(Permission.DECIDE)
    if verdict not in ("right", "wrong"):
        raise Invalid("invalid_verdict", "The verdict is right or wrong.")
    if verdict == "wrong" and not reason.strip():
        raise Invalid("missing_reason", "Give a reason: say what was wrong.")
    # Oldest run first, as parents are locked before their children.
    effects = list(listing.effects_get(actor, ids).order_by("run__created_at", "run", "created_at"))
    for each in effects:
        if each.outcome in ("sent", "unknown"):
            why = f"Nothing was marked: it is not known yet whether “{shorten(each.summary)}”"
            raise Conflict("unknown_outcome", f"{why} happened.")
    for run_id, of_a_run in groupby(effects, attrgetter("run_id")):
        with journal.locked(run_id) as writer:
            for each in of_a_run:
                said = {"verdict": verdict, "by": actor.name, "reason": reason}
                Review(effect=each, at=clock.moment(), **said).save()
                writer.add(
                    e.EffectReviewed(
                        effect=str(each.id),
                        summary=each.summary,
                        verdict=verdict,
                        by=actor.name,
                        reason=reason,
                    )
                )
            interruptions.carry_on(writer, Reason.REVIEWED)
    transaction.on_commit(live_hints.shared_changed)


def undo_plan(actor: Actor, ids: Ids) -> undo_plans.Plan:
    """Return the calls that would undo these effects, and the effects that cannot be undone."""
    actor.require(Permission.DECIDE)
    with catalog.pinned():
        return undo_plans.plan(actor, listing.effects_get(actor, ids))


@transaction.atomic
def effects_undo(actor: Actor, ids: Ids, reason: str, *, digest: str = "") -> list[Run]:
    """Approve the calls that undo these effects, and return the runs that will send them.

    Raises `Conflict`, and starts nothing, if any of the effects cannot be undone, or if the calls
    are no longer those of the plan that had this `digest`.
    """
    actor.require(Permission.DECIDE)
    if not reason.strip():
        raise Invalid("missing_reason", "Give a reason for undoing this.")
    # Whoever comes second waits here, and then finds the first one's undo.
    chosen = Activity.objects.filter(id__in=listing.effects_get(actor, ids).values("id"))
    list(chosen.select_for_update(no_key=True).order_by("id").values_list("id"))
    plan = undo_plan(actor, ids)
    for row in plan.left_out:
        what = f"Nothing was started: “{shorten(row.effect.summary)}” cannot be undone."
        raise Conflict("cannot_undo", f"{what} {row.why_not}")
    if digest and digest != plan.digest:
        raise Conflict("stale_digest", "Nothing was started: the calls have changed. Look again.")
    started = []
    for tree in plan.parts:
        after = None
        for part in tree:
            started.append(after := _start(actor, part, reason, after, plan.parts[0][0].id))
    runs = Run.objects.in_bulk(started)
    return [runs[each] for each in started]


def _start(
    actor: Actor, part: undo_plans.Part, reason: str, after: uuid.UUID | None, first: uuid.UUID
) -> uuid.UUID:
    starting.begin(
        undo_plans.opening(actor, part, reason, after),
        *[moves.FOR_AN_EARLIER_UNDO] * bool(after),
        id=part.id,
        kind=Run.Kind.UNDO,
        version=None,
        link=part.of.link,
        is_practice=part.of.is_practice,
    )
    for number, row in enumerate(part.rows):
        call = e.undo_call(number)
        Undo(
            effect=row.effect, run=part.id, call=call, approval=first, tries=row.tries, after=after
        ).save()
    return part.id
