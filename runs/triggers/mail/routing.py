"""Bringing one mail to the run of its thread, or to the trigger that starts one."""

from dataclasses import asdict

from approvals.errors import TooBusy
from runs.config import catalog
from runs.config.mailbox import MailboxConfig
from runs.config.trigger import TriggerConfig
from runs.core.format.status import ENDED
from runs.core.mail.reading import Incoming
from runs.core.mail.writing import Answering, thread_named_by
from runs.core.tools.responses import NewFile
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.execution import mail_threads
from runs.execution.parent_child import LockedTree
from runs.journal import files
from runs.limits import notices
from runs.models import Mail, Run
from runs.triggers import backlog, deliveries, inputs, striking
from runs.triggers.deliveries import Firing
from runs.triggers.events import Event

_PASSED_OVER = {
    "bounce": "It is a bounce of a mail that no run sent.",
    "reply": "It is an automatic reply.",
    "list": "It comes from a list. The mailbox's `accept` can let such mail in.",
    "generated": "A program wrote it. The mailbox's `accept` can let such mail in.",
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
    owners = {key: its_triggers[key] for key in _owners(runs, its_triggers)}
    if not owners and _tell_open_runs(name, runs, row, event):
        return
    if mail.automatic == "bounce" and not any(_would_hear(each, runs) for each in owners.values()):
        _raise_alert(name, row, runs[-1] if runs else None)
    elif _offer(owners or its_triggers, event):
        return
    row.delete()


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


def _owners(runs: list[Run], triggers: dict[str, TriggerConfig]) -> list[str]:
    """Return the one trigger that has a thread, if any: its last run's, or that run's agent's."""
    if not runs or runs[-1].parent_id:
        return []
    if (started_it := runs[-1].labels.get("trigger")) in triggers:
        return [started_it]
    is_open = any(run.state not in ENDED for run in runs)
    return [name for name, each in triggers.items() if each.agent == runs[-1].agent][: not is_open]


def _would_hear(trigger: TriggerConfig, runs: list[Run]) -> bool:
    goes_on = (
        trigger.continues and runs[-1].kind == Run.Kind.LOOP and runs[-1].agent == trigger.agent
    )
    return goes_on or any(run.state not in ENDED for run in runs)


def _tell_open_runs(name: str, runs: list[Run], row: Mail, event: Event) -> bool:
    """Give a mail to the open runs that no trigger started, and return whether there were any."""
    trees = [LockedTree(run.id) for run in runs if run.state not in ENDED]
    if trees := [tree for tree in trees if tree.writer.state.status not in ENDED]:
        row.run_id = trees[0].writer.run_id
        row.save()
        deliveries.tell_all(trees, inputs.news(name, "item", event, mailbox=name), event, "item")
    return bool(trees)


def _offer(triggers: dict[str, TriggerConfig], event: Event) -> bool:
    """Offer a mail to each trigger until one takes it, and return whether one did."""
    for name in sorted(triggers, key=lambda name: (not triggers[name].enabled, name)):
        if not (firing := Firing.of(name)):
            continue
        if firing.config.enabled:
            outcome = backlog.deliver_in_turn(firing, event).outcome
        else:
            outcome = backlog.hold(firing, event, "The trigger was switched off.").outcome
        firing.row.save()
        if outcome == "refused":
            raise TooBusy("queue_full", "The trigger can hold no more.")
        if outcome != "ignored":
            return True
    return False


def _raise_alert(name: str, row: Mail, run: Run | None) -> None:
    """Tell people of a bounce that no run is left to hear of. Not all may see what it says."""
    summary = f"A mail from the mailbox {name} came back undelivered."
    where = f"The run {run.id} sent it, and has ended. " if run else ""
    notices.raise_once(
        "alert", f"mailbox {name} bounce", row.id, summary, error=f"{where}See the mailbox."
    )
