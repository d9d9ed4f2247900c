"""Recognizing mail that no person wrote, so that two programs never answer each other."""

import re
from email.message import Message
from typing import Literal

from runs.core.mail import headers

Kind = Literal["", "bounce", "reply", "list", "generated"]
# Many a server gives its daemon no domain, or no address at all.
_DAEMONS = re.compile(r"(?i)(?:^|<)(?:(?:mailer-daemon|post_?master)(?:@|>|\s*<>|$)|>)")
_ON_ITS_WAY = ("delayed", "deliver", "relayed", "expanded")
_NO_REPLY = re.compile(r"(no|do[-_.]?not)[-_.]?reply[^@]*@")
_AWAY = re.compile(r"(?i)(automatic reply|auto(matic)?[ -]?(reply|response)|out of office)\s*:")
_ID_HEADER = re.compile(rb"(?im)^Message-ID:\s*(<[!-;=?-~]{1,250}>)")


def kind_of(message: Message, sender: str) -> Kind:
    def value(name: str) -> str:
        return (message.get(name) or "").partition(";")[0].strip().lower()

    submitted, precedence = value("Auto-Submitted") or "no", value("Precedence")
    if actions := [each["Action"].lower() for each in _reports(message) if each["Action"]]:
        # A notice of a delay or of a delivery is no bounce.
        return "reply" if all(each.startswith(_ON_ITS_WAY) for each in actions) else "bounce"
    if (
        message.get("X-Failed-Recipients")
        or str(message.get_param("report-type")).lower() == "delivery-status"
        or _DAEMONS.search(sender or message.get("From") or "")
    ):
        return "bounce"
    if (
        submitted == "auto-replied"
        or precedence == "auto_reply"
        or any(map(value, ("X-Autoreply", "X-Autorespond")))
        or message.get_content_type() == "multipart/report"
        or _AWAY.match(headers.words(message.get("Subject")))
    ):
        return "reply"
    if precedence in ("list", "bulk", "junk") or value("List-Id") or value("List-Unsubscribe"):
        return "list"
    is_generated = submitted != "no" or value("Return-Path") == "<>" or _NO_REPLY.match(sender)
    return "generated" if is_generated else ""


def failures(message: Message) -> list[str]:
    """Return a line for each recipient that a bounce says was not reached."""
    fields = ("Final-Recipient", "Status", "Diagnostic-Code")
    return [
        ", ".join(headers.words(each[name]).split("; ", 1)[-1] for name in fields if each[name])
        for each in _reports(message)
        if each["Action"] and not each["Action"].lower().startswith(_ON_ITS_WAY)
    ][: headers.MOST_PEOPLE]


def returned_ids(raw: bytes) -> list[str]:
    """Return the message ids in a bounce, among which is that of the mail that came back."""
    return [each.decode() for each in _ID_HEADER.findall(raw[: 2**20])[:10]]


def _reports(message: Message) -> list[Message]:
    """Return the blocks of the mail's own delivery report. One that it forwards does not count."""
    parts = message.get_payload() if message.is_multipart() else []
    return [
        block
        for part in parts
        if isinstance(part, Message) and part.get_content_type() == "message/delivery-status"
        for block in part.walk()
    ]
