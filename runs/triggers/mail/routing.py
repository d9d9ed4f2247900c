"""Bringing one mail to the run of its thread, or to the trigger that starts one."""

from dataclasses import asdict

from approvals.errors import TooBusy
from runs.config import catalog
from runs.config.mailbox import MailboxConfig
from runs.config.trigger import TriggerConfig
from runs.core.cel.expressions import ExpressionError
from runs.core.format.status import ENDED
from runs.core.mail.reading import Incoming
from runs.core.mail.writing import Answering, thread_named_by
from runs.core.tools.responses import NewFile
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.execution import mail_threads
from runs.journal import files
from runs.limits import notices
from runs.models import Delivery, Mail, Run
from runs.triggers import backlog, deliveries, inputs, striking
from runs.triggers.deliveries import Firing
from runs.triggers.events import Event
from runs.visibility import Audience

_PASSED_OVER = {
    "bounce": "It is a bounce of a mail that no run sent.",
    "reply": "It is an automatic reply.",
    "list": "It comes from a list. The mailbox can be set to take such mail.",
    "generated": "A program wrote it. The mailbox can be set to take such mail.",
}


def deliver(name: str, mailbox: MailboxConfig, mail: Incoming) -> None:
    """Deliver a mail, in the caller's transaction. Raises `TooBusy` if it cannot even be held."""
    triggers = catalog.current().document.triggers
    its_triggers = {key: each for key, each in triggers.items() if each.mailbox == name}
    joined = mail_threads.joined_by(name, mail)
    if why := _why_passed_over(name, mailbox, mail, joined):
        if firing := next(filter(None, map(Firing.of, its_triggers)), None):
            about = catalog.current().redact(f"{mail.sender}, “{shorten(mail.subject, 80)}”")
            firing.record("ignored", f"From {about}. {why}")
        return
    row = _recorded(name, mailbox, mail, joined)
    event, runs = _event(row, mail), mail_threads.runs_on(name, row.thread)
    if not _brought(name, its_triggers, runs, row, event):
        if runs or mail.automatic == "bounce":
            _raise_alert(name, row, runs, is_a_bounce=mail.automatic == "bounce")
        row.delete()


def _brought(
    name: str, triggers: dict[str, TriggerConfig], runs: list[Run], row: Mail, event: Event
) -> bool:
    """Bring a mail to its thread's run or to a trigger, and return whether either took it."""
    if not runs:
        is_new = not inputs.is_a_bounce(event)
        return is_new and (_held_behind_its_thread(triggers, event) or _offer(triggers, event))
    last, is_open = runs[-1], any(run.state not in ENDED for run in runs)
    # An answer quotes what the agent wrote, so no agent that is less closed may get it.
    fitting = {
        key: each for key, each in triggers.items() if Audience(each.agent).may_see(last.agent)
    }
    own = {key: each for key, each in fitting.items() if key == last.labels.get("trigger")}
    if is_open and (last.parent_id or not own) and _tell_open_runs(name, runs, row, event):
        return True
    for key, each in (own | fitting).items():
        if deliveries.would_go_on(each, runs):
            return _offer({key: each}, event, is_an_answer=True)
    # To start a flow again for a "Thanks!" would repeat its effects, so that must be asked for.
    afresh = {key: each for key, each in (own or fitting).items() if each.continue_ is False}
    return not inputs.is_a_bounce(event) and _offer(afresh, event)


def _why_passed_over(name: str, mailbox: MailboxConfig, mail: Incoming, joined: str | None) -> str:
    if Mail.objects.filter(mailbox=name, is_ours=True, message_id=mail.message_id).exists():
        return "It was sent from here."
    is_wanted = mail.automatic in ("", *mailbox.accept) or (mail.automatic == "bounce" and joined)
    return "" if is_wanted else _PASSED_OVER[mail.automatic]


def _recorded(name: str, mailbox: MailboxConfig, mail: Incoming, joined: str | None) -> Mail:
    own, is_a_bounce = mailbox.own_address, mail.automatic == "bounce"
    to = [each for each in mail.reply_to or [mail.sender] if each not in ("", own)]
    others = [each for each in (*mail.to, *mail.cc) if each not in (own, *to)]
    references = list(filter(None, [*mail.references, mail.message_id]))
    subject = catalog.current().redact(mail.subject)
    answering = Answering(mail.sender, to, others, subject, references)
    identity = jsontext.digest(f"{name} {mail.identity}")[:32]
    return Mail.objects.create(
        id=identity,
        mailbox=name,
        message_id=mail.message_id,
        thread=joined or thread_named_by(identity),
        # Anyone can put the mailbox's own address into From.
        people=[] if is_a_bounce else [each for each in mail.people if each != own],
        answering=asdict(answering) if to and not is_a_bounce else None,
    )


def _event(row: Mail, mail: Incoming) -> Event:
    redact = catalog.current().redact
    struck = striking.from_files(tuple(mail.files), redact)
    attached = [NewFile(files.plain_name(name), content) for name, content in struck]
    listed = [{"id": files.id_of(*file), "name": file.name} for file in attached]
    item = mail.item | {"id": row.id, "thread": row.thread, "files": listed}
    return Event(striking.from_json(jsontext.dumps({"item": item}), redact), (row.id,), attached)


def _tell_open_runs(name: str, runs: list[Run], row: Mail, event: Event) -> bool:
    """Give a mail to the open runs that no trigger started, and return whether there were any."""
    if trees := deliveries.locked_if_open(Run.objects.filter(id__in=[run.id for run in runs])):
        row.run_id = trees[0].writer.run_id
        row.save()
        deliveries.tell_all(trees, inputs.news(name, "item", event, mailbox=name), event, "item")
    return bool(trees)


def _held_behind_its_thread(triggers: dict[str, TriggerConfig], event: Event) -> bool:
    """Hold a mail at the trigger that holds an earlier one of its thread, if any does."""
    for firing in filter(None, map(Firing.of, triggers)):
        if backlog.holds_its_thread(firing, event):
            return _is_taken(firing, backlog.hold(firing, event, "Its thread is held."))
    return False


def _offer(triggers: dict[str, TriggerConfig], event: Event, *, is_an_answer: bool = False) -> bool:
    """Offer a mail to each trigger until one takes it, and return whether one did."""
    in_turn = sorted(triggers, key=lambda name: (not triggers[name].enabled, name))
    for firing in filter(None, map(Firing.of, in_turn)):
        if firing.config.enabled:
            delivery = backlog.deliver_in_turn(firing, event)
        elif is_an_answer or _may_want(firing.config, event):
            delivery = backlog.hold(firing, event, "The trigger was switched off.")
        else:
            continue
        if _is_taken(firing, delivery):
            return True
    return False


def _may_want(trigger: TriggerConfig, event: Event) -> bool:
    try:
        return not trigger.when or event.holds(trigger.when)
    except ExpressionError:
        return True


def _is_taken(firing: Firing, delivery: Delivery) -> bool:
    if delivery.outcome == "refused":
        raise TooBusy("queue_full", f"The trigger {firing.row.name} can hold no more mail.")
    firing.row.save()
    return delivery.outcome not in ("ignored", "duplicate")


def _raise_alert(name: str, row: Mail, runs: list[Run], *, is_a_bounce: bool) -> None:
    """Tell people of a mail that no run is left to hear of. Not all may see what it says."""
    summary = f"An answer in the mailbox {name} reached no run."
    if is_a_bounce:
        summary = f"A mail from the mailbox {name} came back undelivered."
    whose = f"It belongs to the run {runs[-1].id}, which has ended. " if runs else ""
    why = f"{whose}Read it in the mailbox."
    notices.raise_once("alert", f"mailbox {name} unheard", row.id, summary, error=why)
