"""Removing secrets from what a service says, in the forms in which services echo them."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

REDACTED = "[redacted]"
# Shorter parts of a secret would match ordinary text.
SHORTEST_FRAGMENT = 8
# JSON inside JSON doubles its backslashes.
_BACKSLASHES = r"\\{1,4}"
_A_BACKSLASH = r"(?i:\\(?:u005c)?|%(?:25)?5c|&#0*92;|&#x0*5c;)"


def passwords_in(address: str) -> list[str]:
    """As in `postgresql://user:password@host`, or `password=` among a database's options."""
    found = re.findall(r"://[^/@\s:]*:([^/\s]+)@|\bpassword=([^&\s]+)", address)
    return [unquote(in_front or in_options) for in_front, in_options in found]


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        whole = [secret for secret in secrets if secret.strip()]
        parts = [p for secret in whole for p in passwords_in(secret) if len(p) >= SHORTEST_FRAGMENT]
        forms = {form for secret in (*whole, *parts) for form in _forms(secret)}
        patterns = [_pattern_of(form) for form in sorted(forms, key=len, reverse=True)]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def __call__(self, text: str) -> str:
        parts, start, end = [], 0, 0
        # From within each match too: the end of one secret may be the start of another.
        while self._pattern and (found := self._pattern.search(text, start)):
            if found.start() >= end:
                parts += [text[end : found.start()], REDACTED]
            start, end = found.start() + 1, max(end, found.end())
        return "".join([*parts, text[end:]])


def _forms(secret: str) -> Iterator[str]:
    yield secret.strip()
    raw = secret.encode()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        fragments = [encode(raw).decode().rstrip("=")]
        # Inside a longer text, such as "user:secret", it can start at any of three offsets.
        for offset in range(3):
            encoded = encode(bytes(offset) + raw).decode()
            fragments.append(encoded[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6])
        yield from (fragment for fragment in fragments if len(fragment) >= SHORTEST_FRAGMENT)


def _pattern_of(form: str) -> str:
    """A run of backslashes is taken whole, as the ways to share them out grow exponentially."""
    parts, escape = [], _BACKSLASHES
    for piece in re.findall(r"(?s)\\+|.", form):
        if piece[0] == "\\":
            parts.append(f"{_A_BACKSLASH}{{{len(piece)},{8 * len(piece) + 4}}}+")
        else:
            parts.append(_spellings(piece, escape))
        # It has then taken those of the next character's escape too.
        escape = "" if piece[0] == "\\" else _BACKSLASHES
    # A run can also take the secret's own next characters, if they spell a backslash.
    return "".join(parts) + (f"|{re.escape(form)}" if "\\" in form else "")


def _spellings(character: str, escape: str) -> str:
    """Encoders disagree on which characters to escape, so each one may be in any form."""
    if character.isascii() and character.isalnum():
        return character
    units, code = character.encode("utf-16-be").hex(" ", 2).split(), ord(character)
    escapes = [
        "".join(f"{_BACKSLASHES if n else escape}u{unit}" for n, unit in enumerate(units)),
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode()),
        f"&#0*{code};|&#x0*{code:x};",
    ]
    named = html.escape(character) if character != "'" else character
    plain = [re.escape(form) for form in (named, character)]
    after_backslash = escape + re.escape(json.dumps(character, ensure_ascii=False)[-2])
    space = [r"\+"] if character == " " else []
    # Each only once: a spelling that matches twice doubles the time that a near miss takes.
    others = dict.fromkeys([after_backslash, *plain, *space])
    return f"(?:(?i:{'|'.join(escapes)})|{'|'.join(others)})"
