"""Telling what a reply says from the earlier mail that it quotes."""

import re

_FORWARD = re.compile(r"(?i)\s*(fwd?|wg|tr|rv|enc|i|vs|vb|doorst|转发|転送)\s*[:：]")
_FROM = "From|Von|De|Da|Van|Fra|Från|Od|От|发件人|差出人"
_SENT = "Sent|Date|Gesendet|Datum|Envoyé|Enviad[oa](?: el| em)?|Inviato|Verzonden|Sendt|Skickat"
# Outlook quotes without marks, under a rule and a block of headers.
_OUTLOOKS = re.compile(
    rf"(?m)^(?:(?:[-_]{{3,}}[^\n]*)\n+)?(?:{_FROM}) ?[:：][^\n]*\n+"
    rf"(?:{_SENT}|Wysłano|Отправлено|发送时间|送信日時) ?[:：]"
)
# "On Monday at 9:14, Ada <ada@example.com> wrote:", which Gmail may wrap over two lines.
_ATTRIBUTION = re.compile(r"(?=[^\n]*(?:\d:\d\d|\d{4}.*@))[^\n]{0,200}(?:\n[^\n]{0,100})?[:：]")


def split(text: str, subject: str) -> tuple[str, str]:
    """Return a reply's own words, and the history at its end.

    A forward stays whole, and so do answers between quoted lines.
    """
    if _FORWARD.match(subject):
        return text, ""
    found = _OUTLOOKS.search(text)
    start = found.start() if found else _start_of_the_last_quote(text)
    own = text[:start].rstrip()
    return (own, text[start:].strip()) if own else (text, "")


def _start_of_the_last_quote(text: str) -> int:
    start = len(text)
    for line in reversed(text.splitlines(keepends=True)):
        if line.strip() and not line.startswith(">"):
            break
        start -= len(line)
    paragraph = text[:start].rstrip().rpartition("\n\n")
    if start < len(text) and _ATTRIBUTION.fullmatch(paragraph[2]):
        return len(paragraph[0])
    return start
