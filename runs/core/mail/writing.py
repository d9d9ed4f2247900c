"""A mail that is to be sent. Its bytes follow from its stored request and its files alone."""

import mimetypes
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.message import EmailMessage
from email.policy import SMTP

from runs.core.mail import addresses
from runs.core.tools.responses import NewFile
from runs.core.values import jsontext

# Seven bits pass any server unchanged. An id that is folded in its middle threads nowhere.
_POLICY = SMTP.clone(cte_type="7bit", refold_source="none")
_TYPES = mimetypes.MimeTypes()


@dataclass(frozen=True)
class Answering:
    """What a reply needs of the mail that it answers."""

    sender: str
    to: list[str]
    others: list[str]
    subject: str
    # Those of the thread so far, ending in that mail's own id.
    references: list[str]


@dataclass(frozen=True)
class Outgoing:
    sender: str
    to: list[str]
    cc: list[str]
    subject: str
    text: str
    message_id: str
    # In seconds since 1970.
    at: int
    thread: str
    references: list[str] = field(default_factory=list)
    # For a reply that does not go to the sender of the mail that it answers: that sender.
    instead_of: str = ""

    @property
    def recipients(self) -> list[str]:
        """The bare addresses that the server is given."""
        bare = (addresses.parse(each).addr_spec for each in (*self.to, *self.cc))
        return list({address.lower(): address for address in bare}.values())

    def as_bytes(self, files: Iterable[NewFile]) -> bytes:
        message = EmailMessage(_POLICY)
        message["From"] = addresses.parse(self.sender)
        message["To"] = tuple(map(addresses.parse, self.to))
        if self.cc:
            message["Cc"] = tuple(map(addresses.parse, self.cc))
        message["Subject"] = self.subject
        message["Date"] = datetime.fromtimestamp(self.at, UTC)
        message.set_raw("Message-ID", self.message_id)
        if self.references:
            message.set_raw("In-Reply-To", self.references[-1])
            message.set_raw("References", "\n ".join(self.references))
        # Other programs then send no automatic answer.
        message["Auto-Submitted"] = "auto-replied" if self.references else "auto-generated"
        message["X-Auto-Response-Suppress"] = "OOF, AutoReply"
        message.set_content(self.text, cte="quoted-printable")
        for name, content in files:
            kind, packing = _TYPES.guess_type(name)
            is_plain = kind and not packing and not kind.startswith(("message/", "multipart/"))
            main, sub = (kind if kind and is_plain else "application/octet-stream").split("/")
            message.add_attachment(content, main, sub, filename=name.replace("=?", "=_"))
        if message.is_multipart():
            message.set_boundary(f"=_{jsontext.digest(self.message_id)[:32]}")
        return message.as_bytes()


def check_subject(subject: str) -> str:
    """Return a model's subject. Raises `ValueError` unless it is sent as it reads."""
    if len(subject.splitlines()) != 1 or subject != subject.strip("\r\n") or "=?" in subject:
        raise ValueError("must be one line, without =?")
    return subject.strip()


def subject_of_a_reply(subject: str) -> str:
    subject = subject.replace("=?", "= ?")
    return subject if re.match(r"(?i)(re|aw|sv|antw)\s*:", subject) else f"Re: {subject}".strip()


def thread_named_by(message_id: str) -> str:
    return jsontext.digest(message_id)[:16]
