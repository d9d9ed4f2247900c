"""Telling what a reply says from the earlier mail that it quotes."""

import re

_FORWARD = re.compile(
    r"(?i)\s*(fwd?|wg|tr|rv|enc|i|v[sbl]|pd|[iİ]lt|doorst|videresend|redir\.|转发|転送)\s*[:：]"
)
_FROM = "From|Von|De|Da|Van|Fra|Från|Od|От|Lähettäjä|Feladó|Kimden|发件人|差出人"
_SENT = (
    "Sent|D[aá]t(?:[aeo]|um)|Gesendet|Envoyé|Enviad[oa](?: el| em)?|Fecha|Inviato|Verzonden|Sendt|"
    "Skickat|Lähetetty|Päivämäärä|Wysłano|Tarih|Отправлено|Дата|发送时间|送信日時"
)
# Outlook and Yahoo quote without marks, under a rule and a block of headers.
_OUTLOOKS = re.compile(
    rf"(?m)^(?:(?:[-_]{{3,}}[^\n]*)\n+)?(?:{_FROM}) ?[:：][^\n]*\n+"
    rf"(?:(?:To|Cc):[^\n]*\n){{0,2}}(?:{_SENT}) ?[:：]"
)
# "On Monday at 9:14, Ada <ada@example.com> wrote:", which Gmail may wrap over two lines.
_ATTRIBUTION = re.compile(r"(?=[^\n]*(?:\d:\d\d|\d{4}.*@))[^\n]{0,200}(?:\n[^\n]{0,100})?[:：]")
# Outlook for Mac only indents its quote, under a line with a date and an address.
_INDENTED = re.compile(r"(?m)^(?=.{0,200}\d/\d\d?/\d\d)(?=.{0,200}@).{0,200}:(?=\n+    )")


def split(text: str, subject: str) -> tuple[str, str]:
    """Return a reply's own words, and the history at its end.

    A forward stays whole, and so do answers between quoted lines.
    """
    if _FORWARD.match(subject):
        return text, ""
    found = _OUTLOOKS.search(text) or _indented_to_the_end(text)
    start = found.start() if found else _start_of_the_last_quote(text)
    own = text[:start].rstrip()
    return (own, text[start:].strip()) if own else (text, "")


def _indented_to_the_end(text: str) -> re.Match[str] | None:
    found = _INDENTED.search(text)
    return found if found and not re.search(r"\n\S", text[found.end() :]) else None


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
