"""Which mails belong together, and which runs they are for."""

import uuid
from collections.abc import Collection
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Now

from runs import journal
from runs.core.format.status import ENDED
from runs.core.mail.reading import Incoming
from runs.core.mail.writing import Answering, Outgoing
from runs.core.tools.http_requests import CannotRender
from runs.execution import fork_effects
from runs.execution.context import RunContext
from runs.models import Mail, Run
from runs.visibility import Audience


def joined_by(mailbox: str, mail: Incoming) -> str | None:
    """Return the thread that a mail goes on with, or None if it starts one.

    Anyone who has seen a message id can name it, so the sender must be in the thread already. A
    bounce comes from a server, and must name a mail that was sent from here.
    """
    known = Mail.objects.filter(mailbox=mailbox)
    # Anyone can give a mail another's id, so ours count first, and then the oldest.
    named = known.filter(message_id__in=mail.references).order_by("-is_ours", "at")
    if mail.automatic == "bounce":
        return named.filter(is_ours=True).values_list("thread", flat=True).first()
    if mail.dmarc == "fail":
        return None
    theirs = known.filter(people__contains=[mail.sender]).values("thread")
    return named.filter(thread__in=theirs).values_list("thread", flat=True).first()


def runs_on(mailbox: str, thread: str) -> list[Run]:
    """Return the runs that a thread's next mail is for, open or ended, oldest first."""
    mails = Mail.objects.filter(mailbox=mailbox, thread=thread).exclude(run=None)
    ids: set[uuid.UUID] = set()
    for run in Run.objects.filter(id__in=mails.values("run")).only("state", "agent", "parent"):
        if (listener := _listener(run)) not in ids:
            ids.update(fork_effects.with_relatives(listener))
    real = Run.objects.filter(id__in=ids, dry_run=False)
    return list(real.defer("checkpoint").order_by("created_at"))


def is_from_its_starter(mail_id: str) -> bool:
    """Whether a mail comes from whoever began its thread."""
    mail = Mail.objects.filter(id=mail_id).first()
    if not (mail and mail.answering):
        return False
    first = Mail.objects.filter(thread=mail.thread).earliest("at")
    return bool(first.answering and first.answering["sender"] == mail.answering["sender"])


def to_answer(run: RunContext, mailbox: str, thread: str | None) -> tuple[str, Answering]:
    """Return a run's thread, and the last mail in it that came in. Raises `CannotRender`."""
    above = [uuid.UUID(each.run) for each in run.state.relations.above]
    line = [run.writer.run_id, *above, *Run.ancestors_of(run.root)]
    delivered = Mail.objects.filter(mailbox=mailbox).exclude(run=None)
    its_threads = delivered.filter(run__in=line).values("thread")
    answerable = delivered.filter(thread__in=its_threads).exclude(answering=None).order_by("at")
    last: dict[str, Any] = dict(answerable.values_list("thread", "answering"))
    if not last:
        raise CannotRender("no mail that can be answered has come in for this run")
    if thread not in last and (thread or len(last) > 1):
        choice = ", ".join(f"{name} ({each['sender']})" for name, each in last.items())
        raise CannotRender(f"`thread` must say which to answer: {choice}")
    thread = thread or next(iter(last))
    return thread, Answering(**last[thread])


def record_ours(mailbox: str, run_id: uuid.UUID, mail: Outgoing) -> None:
    """Note a mail before it leaves, so that even the quickest answer finds its run."""
    people = [address.lower() for address in mail.recipients]
    fields = {"mailbox": mailbox, "message_id": mail.message_id, "thread": mail.thread}
    row = Mail(id=mail.message_id, run_id=run_id, is_ours=True, people=people, **fields)
    Mail.objects.bulk_create([row], ignore_conflicts=True)


def why_it_may_loop(mailbox: str, mail: Outgoing, most: int) -> str:
    """Return why a mail may be part of an exchange between two programs, or ""."""
    ours = Mail.objects.filter(mailbox=mailbox, is_ours=True).exclude(id=mail.message_id)
    doubt = "The other side may be a program that answers every mail."
    if ours.filter(thread=mail.thread).count() >= most:
        return f"This thread has had {most} mails from here. {doubt}"
    today = ours.filter(at__gt=Now() - timedelta(days=1))
    if busy := _much_written_to(today, mail.recipients, most):
        return f"{busy} has been sent {most} mails within a day. {doubt}"
    return ""


def _much_written_to(mails: QuerySet[Mail], recipients: Collection[str], most: int) -> str | None:
    sent = ((to, mails.filter(people__contains=[to.lower()]).count()) for to in recipients)
    return next((to for to, count in sent if count >= most), None)


def _listener(run: Run) -> uuid.UUID:
    """Return the run that hears the answers to this run's mail.

    When a child has ended, that is its parent, unless the child is closed to the parent's viewers
    or is an item of a batch, whose other items would hear it too.
    """
    while run.state in ENDED and (parent := run.parent):
        is_an_item = journal.state_of_id(run.id).relations.above[-1].item
        if is_an_item or not Audience(parent.agent).may_see(run.agent):
            break
        run = parent
    return run.id
