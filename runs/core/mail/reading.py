"""A mail that came in, as a run gets it. This imports without Django."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from email.message import Message
from email.utils import parsedate_to_datetime
from typing import Any

from runs.core.mail import automatic, bodies, headers, history
from runs.core.tools.responses import NewFile
from runs.core.values import jsontext
from runs.core.values.sentences import shorten

MOST_FILES, LONGEST_TEXT = 90, 500_000
WHOLE_MAIL = "message.eml"


@dataclass(frozen=True)
class Incoming:
    """Addresses are bare, and in lower case."""

    # What recognizes it by its headers alone.
    fingerprint: str
    message_id: str
    # The ids of the mails that it answers or returns, the nearest last.
    references: list[str]
    sender: str
    name: str
    reply_to: list[str]
    to: list[str]
    cc: list[str]
    subject: str
    date: str
    # The first Authentication-Results, which is the one that the last server added.
    authentication: str
    automatic: automatic.Kind
    text: str = ""
    quoted: str = ""
    files: list[NewFile] = field(default_factory=list)
    # What could not be read.
    problem: str = ""

    @property
    def people(self) -> list[str]:
        return list(filter(None, dict.fromkeys([self.sender, *self.reply_to, *self.to, *self.cc])))

    @property
    def dmarc(self) -> str:
        """The receiving server's verdict on `From`, such as pass, fail or none."""
        # The sender chooses what is quoted in the other results.
        bare = re.sub(r'"(?:\\.|[^"\\])*"|\([^()]*\)', "", self.authentication.lower())
        verdicts = set(re.findall(r"(?:^|;)\s*dmarc=(\w+)", bare))
        return verdicts.pop() if len(verdicts) == 1 else "fail" if verdicts else "none"

    @property
    def identity(self) -> str:
        """What two copies of one mail share. Some programs give many mails one Message-ID."""
        files = [[name, hashlib.sha256(content).hexdigest()] for name, content in self.files]
        return jsontext.digest(jsontext.dumps([self.fingerprint, self.text, files]))

    @property
    def item(self) -> dict[str, Any]:
        """The part of a trigger's `item` that comes from the mail alone."""
        names = ("name", "reply_to", "to", "cc", "subject", "date", "text", "quoted")
        about = ("authentication", "dmarc", "automatic", "problem")
        return {"from": self.sender} | {name: getattr(self, name) for name in (*names, *about)}


def read(raw: bytes) -> Incoming:
    """Read a whole mail. A malformed one can raise anything, or take any time."""
    message = headers.parsed(raw)
    mail, text = _of(message), jsontext.clean_text(bodies.text_of(message))
    files = list(dict.fromkeys(bodies.files_of(message)))
    if mail.automatic == "bounce":
        failed = [f"Not delivered to {each}" for each in automatic.failures(message)]
        text = "\n".join([*failed, text.partition("---------- Forwarded")[0].strip()[:2000]])
        return replace(mail, text=text, references=mail.references + automatic.returned_ids(raw))
    if len(text) > LONGEST_TEXT or len(files) > MOST_FILES:
        problem = f"It has more text or more files than fit here. All of it is in {WHOLE_MAIL}."
        mail, files = (
            replace(mail, problem=problem),
            [*files[:MOST_FILES], NewFile(WHOLE_MAIL, raw)],
        )
    text = text[:LONGEST_TEXT]
    text, quoted = history.split(text, mail.subject) if mail.references else (text, "")
    return replace(mail, text=text, quoted=quoted, files=files)


def unreadable(raw: bytes) -> Incoming:
    """Return the headers of a mail that `read` failed on, with the whole mail as its file."""
    head = re.split(rb"\n\r?\n", raw[:100_000], maxsplit=1)[0]
    try:
        mail = _of(headers.parsed(head))
    except Exception:
        mail = replace(_of(Message()), fingerprint=hashlib.sha256(raw).hexdigest())
    problem = f"Its body could not be read. All of it is in {WHOLE_MAIL}."
    return replace(mail, problem=problem, files=[NewFile(WHOLE_MAIL, raw)])


def _of(message: Message) -> Incoming:
    sender, name = next(iter(headers.people(message, "From").items()), ("", ""))
    answered = [*headers.ids(message, "References"), *headers.ids(message, "In-Reply-To")]
    return Incoming(
        fingerprint=headers.fingerprint(message),
        message_id=next(iter(headers.ids(message, "Message-ID")), ""),
        references=list(dict.fromkeys(answered)),
        sender=sender,
        name=shorten(name, 200),
        reply_to=list(headers.people(message, "Reply-To")),
        to=list(headers.people(message, "To")),
        cc=list(headers.people(message, "Cc")),
        subject=shorten(headers.words(message.get("Subject")), 500),
        date=_time(message.get("Date") or ""),
        authentication=shorten(headers.words(message.get("Authentication-Results")), 2000),
        automatic=automatic.kind_of(message, sender),
    )


def _time(header: str) -> str:
    try:
        return parsedate_to_datetime(header).isoformat()
    except (ValueError, OverflowError):
        return ""
