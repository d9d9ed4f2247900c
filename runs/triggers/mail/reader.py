"""Reading a mailbox. Each mail is delivered in the transaction that moves the cursor past it."""

import logging
from dataclasses import replace
from datetime import timedelta

from django.db import connection, transaction
from django.db.models.functions import Coalesce, Now

from approvals.errors import TooBusy
from runs.config import catalog
from runs.config.mailbox import MailboxConfig
from runs.core.mail import headers, reading
from runs.core.mail.reading import Incoming
from runs.core.values import costly_work, jsontext
from runs.core.values.sentences import shorten
from runs.doors import mailboxes
from runs.doors.mailboxes import Folder, Listed, MailTrouble
from runs.journal import files
from runs.limits import halts, notices
from runs.models import Mailbox, Seen
from runs.system import clock, live_hints
from runs.triggers.mail import routing

# Encoding makes a file a third larger.
LARGEST_BYTES, _READ_OF_A_HUGE_ONE = files.LARGEST_BYTES * 4 // 3, 2**20
_LISTED_AT_ONCE = 500
# A worker that dies while it reads delays the mailbox by this much.
HELD_FOR = timedelta(seconds=60)
# IMAP's times have whole seconds.
_ONE_TICK = timedelta(seconds=1)
ALERT_AFTER = timedelta(minutes=10)

logger = logging.getLogger(__name__)


class _Overtaken(Exception):
    """Another worker has moved the cursor, or the mailbox has changed."""


def claim_due() -> list[str]:
    """Claim the mailboxes that are due to be read. The caller must `read` each."""
    due = Mailbox.objects.filter(next_at__lte=Now())
    names = list(due.values_list("name", flat=True))
    return [name for name in names if due.filter(name=name).update(next_at=Now() + HELD_FOR)]


def read(name: str) -> None:
    """Deliver a mailbox's new mail, record how that went, and set when to look again."""
    config, rows = catalog.current(), Mailbox.objects.filter(name=name)
    mailbox, row = config.document.mailboxes.get(name), rows.first()
    if not (mailbox and mailbox.imap and row):
        return
    try:
        with mailboxes.opened(config, mailbox) as folder:
            _Reading(row, mailbox, folder).to_the_end()
        rows.update(read_at=Now(), failing_since=None, error="")
    except _Overtaken:
        return
    except TooBusy as refusal:
        if refusal.code != "halted":
            _record_failure(row, MailTrouble(refusal.message))
    except MailTrouble as error:
        _record_failure(row, error)
    except Exception as error:
        _record_failure(row, MailTrouble(f"A fault of ours is in the log: {type(error).__name__}."))
        raise
    pause = timedelta(seconds=float(mailbox.every_seconds))
    # If its definition has changed meanwhile, it is due again already, and must stay so.
    rows.filter(next_at__gt=Now()).update(next_at=Now() + pause)
    if not row.read_at or row.error:
        live_hints.shared_changed()


class _Reading:
    """One visit to a folder. Raises `TooBusy` if the rest must stay on the server for now."""

    def __init__(self, row: Mailbox, mailbox: MailboxConfig, folder: Folder) -> None:
        self._row, self._mailbox, self._folder = row, mailbox, folder
        self._seen = Seen.objects.filter(trigger=f"mailbox {row.name}")

    def to_the_end(self) -> None:
        row, server = self._row, self._mailbox.server("imap")
        source = jsontext.dumps([server.host, server.user, server.folder])
        is_new = (row.source, row.validity) != (source, self._folder.validity)
        uids = self._folder.uids_after(0 if is_new else row.uid)
        if is_new:
            # Another folder's mail is new only from when the last one was last read.
            since = row.read_at if row.source != source and row.read_at else row.since
            found = {"validity": self._folder.validity, "found_upto": max(uids, default=0)}
            self._move(uid=0, source=source, since=since, **found)
        for start in range(0, len(uids), _LISTED_AT_ONCE):
            self._go_through(self._folder.listed(uids[start : start + _LISTED_AT_ONCE]))

    def _go_through(self, listed: list[Listed]) -> None:
        """Deliver those of these messages that are neither old nor known from another UID."""
        marks = {each: headers.fingerprint(headers.parsed(each.head)) for each in listed}
        found = [each for each in listed if each.uid <= self._row.found_upto]
        since = self._row.since
        self._note([f"old {marks[m]}" for m in found if m.received_at and m.received_at <= since])
        names = [f"{kind} {mark}" for mark in marks.values() for kind in ("old", "had")]
        known = set(self._seen.filter(identity__in=names).values_list("identity", flat=True))
        for each in listed:
            # A device may give all its mails the same headers, so those do not judge a new one.
            was_there = each.uid <= self._row.found_upto
            is_moved_back = each.received_at and each.received_at < since - _ONE_TICK
            had_it = was_there and f"had {marks[each]}" in known
            if not (had_it or (f"old {marks[each]}" in known and (was_there or is_moved_back))):
                self._deliver(each, marks[each])
        if listed:
            self._move(uid=listed[-1].uid)

    def _deliver(self, listed: Listed, mark: str) -> None:
        if halts.of_triggers(catalog.current()):
            raise TooBusy("halted", "Triggers are halted.")
        connection.close()
        is_huge = listed.size > LARGEST_BYTES
        # Some servers report a size that is too small.
        raw = self._folder.content(
            listed.uid, _READ_OF_A_HUGE_ONE if is_huge else LARGEST_BYTES + 1
        )
        if raw is None:
            return
        mail = _understood(raw)
        if is_huge or len(raw) > LARGEST_BYTES:
            size = f"{max(listed.size, len(raw)) / 2**20:.0f} MB"
            problem = f"At {size} it is too large, so its files were left in the mailbox."
            mail = replace(mail, files=[], problem=problem)
        with transaction.atomic():
            self._move(uid=listed.uid)
            if not self._seen.filter(identity=mail.identity).exists():
                routing.deliver(self._row.name, self._mailbox, mail)
                self._note([mail.identity, f"had {mark}"])

    def _note(self, identities: list[str]) -> None:
        rows = [Seen(trigger=f"mailbox {self._row.name}", identity=each) for each in identities]
        Seen.objects.bulk_create(rows, ignore_conflicts=True)

    def _move(self, **changes: object) -> None:
        """Move the cursor, which locks the row, and keep the other workers away a while longer."""
        row = self._row
        as_read = Mailbox.objects.filter(
            name=row.name, source=row.source, validity=row.validity, uid=row.uid
        )
        if not as_read.update(next_at=Now() + HELD_FOR, **changes):
            raise _Overtaken
        vars(row).update(changes)


def _understood(raw: bytes) -> Incoming:
    try:
        return costly_work.run(reading.read, raw, seconds=30)
    # Anyone can send a mail, and none may keep the next from being read.
    except Exception as error:
        logger.warning("A mail could not be read: %s", type(error).__name__)
        return reading.unreadable(raw)


def _record_failure(row: Mailbox, error: MailTrouble) -> None:
    why, now = shorten(jsontext.clean_text(str(error)), 600), clock.moment()
    rows = Mailbox.objects.filter(name=row.name)
    rows.update(failing_since=Coalesce("failing_since", Now()), error=why)
    if error.is_refusal or now - (row.failing_since or now) >= ALERT_AFTER:
        summary = f"The mailbox {row.name} cannot be read."
        key = f"mailbox {row.name}"
        notices.raise_once("alert", key, now.date(), summary, notifies_once=True, error=why)
    live_hints.shared_changed()
