"""Events that are held while triggers are halted or their agent's queue is full.

An event is delivered in the transaction that removes it from the backlog, so it is delivered once.
"""

from collections.abc import Collection

from django.db import transaction
from django.db.models import Count, Exists, OuterRef, QuerySet, Sum

from approvals.actors import Actor, Permission
from approvals.errors import NotFound, TooBusy
from runs.config import catalog
from runs.core.cel.expressions import ExpressionError
from runs.core.format.status import ENDED
from runs.core.values.sentences import counted
from runs.launch import starting
from runs.limits import halts
from runs.models import Delivery, Run
from runs.reports import audit
from runs.system import live_hints
from runs.triggers import deliveries
from runs.triggers.deliveries import Firing
from runs.triggers.events import Event

# The most that one trigger's backlog holds.
MOST_EVENTS, MOST_BYTES = 10_000, 2**30
# The most that one sweep releases, so that no transaction is long.
EVENTS_AT_ONCE, BYTES_AT_ONCE = 50, 2**20


def counts(leaving_out: Collection[str] = ()) -> dict[str, int]:
    """Return how many events each trigger holds, for those that hold any."""
    held = Delivery.objects.filter(outcome="held").exclude(trigger__in=leaving_out)
    return dict(held.values_list("trigger").annotate(Count("id")).order_by("trigger"))


def deliver_in_turn(firing: Firing, event: Event) -> Delivery:
    """Deliver an event, or hold it. Raises `TooBusy` if its sender must bring it again.

    When the backlog is full too, the outcome is `refused`, so that the alert can be committed.
    """
    held = _held(firing)
    if event.sent_as and held.filter(identities__has_any_keys=event.identities).exists():
        return firing.record("duplicate", "It has come before, and is held.")

    def check_turn(thread: str, has_open_run: bool) -> None:
        if halts.of_triggers(catalog.current()):
            raise TooBusy("halted", "Triggers are halted.")
        # News for an open run, such as a withdrawal, needs no room and must not wait for any.
        if (held.filter(thread=thread) if has_open_run else held).exists():
            raise TooBusy("queue_full", "Earlier events are held.")

    try:
        return firing.deliver(event, check_turn=check_turn)
    except TooBusy as refusal:
        if not firing.config.holds_when_busy:
            raise
        is_halted = refusal.code == "halted"
        return hold(
            firing, event, "Triggers were halted." if is_halted else "Its agent's queue was full."
        )


def release(firing: Firing) -> None:
    """Deliver the oldest held events, as far as there is room."""
    room = BYTES_AT_ONCE
    for _ in range(EVENTS_AT_ONCE):
        if room <= 0 or not (held := _next(firing)):
            return
        room -= held.size
        try:
            with transaction.atomic():
                firing.deliver_again(held, f"It was held since {held.at:%-d %b, %H:%M} UTC.")
        except TooBusy:
            return


@transaction.atomic
def held_discard(actor: Actor, name: str, delivery_id: int | None = None) -> int:
    """Drop one held event of a trigger, or all of them, and return how many were dropped."""
    actor.require(Permission.CONFIGURE)
    firing = Firing.of(name)
    which = {} if delivery_id is None else {"id": delivery_id}
    if not (firing and (count := (chosen := _held(firing).filter(**which)).count())):
        raise NotFound("not_found", "It is not held any more.")
    chosen.only("id").delete()
    events = counted(count, "held event")
    firing.record("skipped", f"{actor.name} discarded {events}.")
    summary = f"Discarded {events} of the trigger {name}"
    audit.of_person(actor, "steering", summary, agent=firing.config.agent)
    transaction.on_commit(live_hints.shared_changed)
    return count


def _held(firing: Firing) -> QuerySet[Delivery]:
    return firing.row.deliveries.filter(outcome="held").order_by("id")


def hold(firing: Firing, event: Event, why: str) -> Delivery:
    """Keep an event for later. If the backlog is full, the outcome is `refused`."""
    so_far = _held(firing).aggregate(count=Count("id"), size=Sum("size", default=0))
    if so_far["count"] >= MOST_EVENTS or so_far["size"] >= MOST_BYTES:
        events = counted(so_far["count"], "event")
        why = f"It holds {events} and has room for no more, so it turns senders away."
        firing.fail(why)
        return Delivery(outcome="refused", why=why)
    return firing.keep(event, "held", why, thread=_thread_of(firing, event))


def holds_its_thread(firing: Firing, event: Event) -> bool:
    """Whether an earlier event with the same `key` is held."""
    return _held(firing).filter(thread=_thread_of(firing, event), thread__gt="").exists()


def _thread_of(firing: Firing, event: Event) -> str:
    """An event whose `key` fails is held all the same, and fails when its turn comes."""
    try:
        return firing.thread_of(event)
    except ExpressionError:
        return ""


def _next(firing: Firing) -> Delivery | None:
    """Return the next held event that may be delivered, if any.

    While the agent's queue is full, only an event for a run that is already open may go.
    """
    # Each further failure would push an earlier one out of the record.
    if firing.row.deliveries.filter(outcome="failed").count() >= deliveries.FAILURES_KEPT:
        return None
    try:
        starting.check_room(firing.config.agent)
    except TooBusy:
        runs = Run.objects.filter(thread=OuterRef("thread"), thread__gt="")
        is_open = runs.filter(labels__trigger=firing.row.name).exclude(state__in=ENDED)
        return _held(firing).exclude(thread=deliveries.NO_KEY).filter(Exists(is_open)).first()
    return _held(firing).first()
