"""What becomes of one event, whatever kind of trigger brought it."""

import logging
import uuid
from collections.abc import Callable
from dataclasses import replace

from django.db import transaction
from django.db.models import QuerySet

from approvals.actors import Actor, Permission, Role
from approvals.errors import NotFound, Refusal, TooBusy
from runs import journal
from runs.actions import following, recheck_rules
from runs.config import catalog
from runs.config.trigger import TriggerConfig
from runs.core.cel import expressions
from runs.core.conversation.builtin_tools import ASK_NODE
from runs.core.decide import interruptions
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.status import ENDED
from runs.core.state.run_state import State
from runs.core.tools.responses import NewFile
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.execution import mail_threads
from runs.execution.parent_child import LockedTree
from runs.launch import starting
from runs.limits import notices
from runs.models import Delivery, DeliveryFile, Mail, Run, Seen, Trigger, large_rows
from runs.reports import audit
from runs.system import clock, live_hints
from runs.triggers import inputs
from runs.triggers.events import Event

KEPT, FAILURES_KEPT = 200, 1000
NO_KEY = starting.SHARED_THREAD
_TITLE_OF_A_MAIL = "item.subject != '' ? item.subject : 'No subject, from ' + item.from"

# Takes an event's thread, and whether a run on it is open. Raises `TooBusy` to hold the event.
TurnCheck = Callable[[str, bool], None]
Outcome = tuple[str, str, uuid.UUID | None]
logger = logging.getLogger(__name__)


class Firing:
    """A trigger whose row is locked, through which events are delivered and recorded."""

    def __init__(self, row: Trigger, config: TriggerConfig) -> None:
        self.row, self.config = row, config
        groups = catalog.current().any_agent[config.agent].groups or ()
        self.actor = Actor(f"{row.name} (trigger)", Role.SERVICE, frozenset(groups))

    @classmethod
    def of(cls, name: str) -> "Firing | None":
        """Lock and return the trigger of this name, or None if there is none."""
        row = Trigger.objects.select_for_update().filter(name=name).first()
        config = catalog.current().document.triggers.get(name)
        return cls(row, config) if row and config else None

    def deliver(
        self, event: Event, *, note: str = "", check_turn: TurnCheck | None = None
    ) -> Delivery:
        """Act on an event, and return the record of what became of it.

        An event that fails is kept for a retry. If this raises `TooBusy`, it has stored nothing.
        """
        identities = event.identities
        try:
            with transaction.atomic():
                outcome, why, run_id = self._act(event, identities, check_turn)
        except TooBusy:
            raise
        except (expressions.ExpressionError, jsontext.UnusableJson, Refusal) as error:
            return self._failed(event, getattr(error, "message", None) or f"{error}.")
        if outcome != "duplicate":
            rows = [Seen(trigger=self.row.name, identity=each, run=run_id) for each in identities]
            Seen.objects.bulk_create(rows)
            self.row.error = ""
            # If this event failed before, that failure no longer needs a retry.
            self._failures_of(event).delete()
        # A poll sees the same items again and again.
        is_news = not (outcome == "duplicate" and self.config.poll)
        return self.record(outcome, f"{why} {note}".strip(), run_id, is_news=is_news)

    def deliver_again(self, kept: Delivery, note: str) -> Delivery:
        """Deliver an event that had failed or was held, in place of its record."""
        rows = kept.files.order_by("id").values_list("name", "content")
        files = [NewFile(name, bytes(content)) for name, content in rows]
        event = Event.from_stored(kept.event_json, files)
        kept.delete()
        return self.deliver(event, note=note)

    def keep(self, event: Event, outcome: str, why: str, thread: str = "") -> Delivery:
        """Record an event with all that it needs to be delivered later."""
        files = inputs.contents(event)
        delivery = self.record(
            outcome,
            why,
            event_json=event.stored,
            identities=event.identities,
            thread=thread,
            size=len(event.json) + sum(len(file.content) for file in files),
        )
        for name, content in files:
            large_rows.insert(DeliveryFile, delivery_id=delivery.id, name=name, content=content)
        return delivery

    def record(
        self,
        outcome: str,
        why: str,
        run_id: uuid.UUID | None = None,
        *,
        is_news: bool = True,
        **more: object,
    ) -> Delivery:
        """Return a delivery. If it is news, store it and drop the oldest beyond the number kept."""
        delivery = Delivery(trigger=self.row, outcome=outcome, why=why, run_id=run_id, **more)
        if is_news:
            delivery.save()
            is_failure = outcome == "failed"
            rows = self.row.deliveries.exclude(outcome="held").order_by("-id")
            alike = rows.filter(outcome="failed") if is_failure else rows.exclude(outcome="failed")
            surplus = alike.values("id")[FAILURES_KEPT if is_failure else KEPT :]
            Delivery.objects.filter(id__in=surplus).only("id").delete()
            transaction.on_commit(live_hints.shared_changed)
        return delivery

    def fail(self, why: str) -> None:
        """Note why the trigger is failing, and alert people at most once a day."""
        name, self.row.error = self.row.name, shorten(jsontext.clean_text(why), 600)
        logger.warning("The trigger %s failed: %s", name, self.row.error)
        summary, today = f"The trigger {name} is failing.", clock.moment().date()
        # A poll that comes and goes would otherwise notify people every other read.
        notices.raise_once(
            "alert",
            f"trigger {name}",
            today,
            summary,
            notifies_once=bool(self.config.poll),
            error=self.row.error,
        )

    def open_runs(self, thread: str) -> list[LockedTree]:
        """Lock and return this trigger's open runs on a thread, including forks."""
        return locked_if_open(self._runs_on(thread))

    def thread_of(self, event: Event) -> str:
        """Return the thread that the runs for an event's `key` share."""
        key = self.config.key or "item.thread" * bool(self.config.mailbox)
        return f"trigger {_identity(key, event)}" if key else NO_KEY

    def _runs_on(self, thread: str) -> QuerySet[Run]:
        return Run.objects.filter(thread=thread, thread__gt="", labels__trigger=self.row.name)

    def _act(self, event: Event, identities: list[str], check_turn: TurnCheck | None) -> Outcome:
        """Ignore an event, or bring it to a run."""
        config = self.config
        if duplicate := self._duplicate(identities):
            return duplicate
        event.prepare(config.when, config.dedupe, config.key, config.input_source)
        mail = Mail.objects.filter(id=event.sent_as[0]).first() if config.mailbox else None
        by_mail = mail_threads.runs_on(mail.mailbox, mail.thread) if mail else []
        # `when` and `dedupe` say what may start a run, and keep no answer from its own.
        is_an_answer = would_go_on(config, by_mail)
        if config.when and not is_an_answer and not event.holds(config.when):
            # The `dedupe` value stays unused: the same thing may come again in a wanted state.
            identities += [jsontext.digest(f"ignored {event.json}")] if config.poll else []
            return self._duplicate(identities) or ("ignored", "Its `when` is false.", None)
        if config.dedupe and not is_an_answer:
            identities.append(_identity(config.dedupe, event))
            if duplicate := self._duplicate(identities):
                return duplicate
        outcome = self._bring(event, [run.id for run in by_mail], check_turn)
        if mail:
            Mail.objects.filter(id=mail.id).update(run=outcome[2])
        return outcome

    def _bring(
        self, event: Event, by_mail: list[uuid.UUID], check_turn: TurnCheck | None
    ) -> Outcome:
        """Add an event to the open runs that it belongs to, or start the next run for it."""
        config, thread = self.config, self.thread_of(event)
        runs = self._runs_on(thread) | Run.objects.filter(id__in=by_mail)
        # With the last run locked, no person can follow it up unseen.
        last = _last_locked(runs.filter(agent=config.agent)) if config.continues else None
        trees = locked_if_open(runs) if thread != NO_KEY else []
        if check_turn:
            check_turn(thread, bool(trees))
        if trees:
            tell_all(trees, self._news(event), event, config.input_source)
            which = "on its thread" if config.mailbox else "with its `key`"
            return "added", f"A run {which} is open.", trees[0].writer.run_id
        if config.cron and config.overlap == "skip" and (trees := self.open_runs(thread)):
            return "skipped", "Its last run is still under way.", trees[0].writer.run_id
        if last and not following.why_not_follow(*last):
            return "started", "It goes on with an earlier run.", self._follow(*last, event, thread)
        new, abridged = inputs.new_run(self.row.name, config, event)
        title = jsontext.parse(event.evaluate(_TITLE_OF_A_MAIL)) if config.mailbox else ""
        run = starting.create(self.actor, new, abridged=abridged, title=title, thread=thread)
        is_outlined = bool(abridged and not config.mailbox)
        return "started", "Its model reads an outline of it." * is_outlined, run.id

    def _news(self, event: Event) -> e.EventArrived:
        return inputs.news(
            self.row.name, self.config.input_source, event, self.config.mailbox or ""
        )

    def _follow(self, last: Run, state: State, event: Event, thread: str) -> uuid.UUID:
        """Start the run that has an ended run's conversation, and then this event."""
        # Rules and memories read the input. Someone else in the thread must not change whose it is.
        if self.config.mailbox and not mail_threads.is_from_its_starter(event.sent_as[0]):
            labels = {"trigger": self.row.name}
            new = starting.NewRun(agent=last.agent, input=last.input, labels=labels)
        else:
            new = inputs.new_run(self.row.name, self.config, event)[0]
        return following.follow(self.actor, last, state, new, [self._news(event)], thread=thread).id

    def _duplicate(self, identities: list[str]) -> Outcome | None:
        if not (
            seen := Seen.objects.filter(trigger=self.row.name, identity__in=identities).first()
        ):
            return None
        run_id = (
            Run.objects.filter(id=seen.run or uuid.UUID(int=0)).values_list("id", flat=True).first()
        )
        return "duplicate", "It has come before.", run_id

    def _failed(self, event: Event, why: str) -> Delivery:
        self.fail(why)
        return self._failures_of(event).first() or self.keep(event, "failed", self.row.error)

    def _failures_of(self, event: Event) -> QuerySet[Delivery]:
        failed = self.row.deliveries.filter(outcome="failed").defer("event_json")
        if event.sent_as:
            # A retry has other headers, such as its time.
            return failed.filter(identities__has_any_keys=event.identities)
        return failed.filter(event_json=event.stored) if failed.exists() else failed.none()


@transaction.atomic
def delivery_retry(actor: Actor, name: str, delivery_id: int) -> Delivery:
    """Deliver a failed event again, as after its trigger was mended, and return the new record."""
    actor.require(Permission.CONFIGURE)
    firing = Firing.of(name)
    failed = Delivery.objects.filter(trigger=name, id=delivery_id, outcome="failed").first()
    if not (firing and failed):
        raise NotFound("not_found", "There is no such failed delivery any more.")
    delivery = firing.deliver_again(failed, f"{actor.name} tried it again.")
    audit.of_person(
        actor,
        "steering",
        f"Tried a delivery of the trigger {name} again",
        agent=firing.config.agent,
    )
    firing.row.save()
    return delivery


def deliveries_retry(actor: Actor, name: str) -> list[Delivery]:
    """Deliver every failed event of a trigger again, oldest first."""
    actor.require(Permission.CONFIGURE)
    failed = Delivery.objects.filter(trigger=name, outcome="failed").order_by("id")
    return [delivery_retry(actor, name, each) for each in failed.values_list("id", flat=True)]


def _identity(source: str, event: Event) -> str:
    if (value := event.evaluate(source)) in ("null", '""'):
        raise expressions.ExpressionError(f"`{source}` is empty, so it tells no event from another")
    return jsontext.fingerprint("", value)


def would_go_on(config: TriggerConfig, runs: list[Run]) -> bool:
    """Whether a trigger's event joins one of these runs, or continues one's conversation."""
    own = (run for run in runs if (run.agent, run.kind) == (config.agent, Run.Kind.LOOP))
    can_continue = config.continues and any(not run.parent_id for run in own)
    return can_continue or any(run.state not in ENDED for run in runs)


def locked_if_open(runs: QuerySet[Run]) -> list[LockedTree]:
    """Lock and return those of these runs that have not ended, oldest first."""
    ids = runs.exclude(state__in=ENDED).order_by("created_at").values_list("id", flat=True)
    return [tree for tree in map(LockedTree, ids) if tree.writer.state.status not in ENDED]


def _last_locked(runs: QuerySet[Run]) -> tuple[Run, State] | None:
    """Lock the newest of these runs, or the last that has followed it, and return its state."""
    last = runs.order_by("-created_at").first()
    while last:
        state = LockedTree(last.id).writer.state
        if not (later := last.follow_ups.first()):
            return last, state
        last = later
    return None


def tell_all(trees: list[LockedTree], news: e.EventArrived, event: Event, source: str) -> None:
    """Add an event to each open run of these trees. `source` makes a `wait` node's output of it."""
    for writer in [writer for tree in trees for writer in (tree.writer, *tree.below)]:
        if writer.state.status not in ENDED:
            is_awaited = any(
                vertex.takes_events and not writer.state.node(vertex.name).has_ended
                for vertex in writer.state.graph
            )
            value = inputs.for_a_wait(source, event) if is_awaited else ""
            _tell(writer, replace(news, value=value))


def _tell(writer: journal.JournalWriter, news: e.EventArrived) -> None:
    """Add an event to an open run, and ask again about the effects and questions that wait."""
    writer.add(news)
    recheck_rules.renew(writer, lambda call: call.is_effect or call.tool == ASK_NODE)
    interruptions.carry_on(writer, Reason.EVENT)
    journal.append(writer)
