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


def passwords_in(address: str) -> list[str]:
    """As in `postgresql://user:password@host`, or `password=` among a database's options."""
    found = re.findall(r"://[^/@\s:]*:([^/\s]+)@|\bpassword=([^&\s]+)", address)
    return [unquote(in_front or in_options) for in_front, in_options in found]


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        whole = [secret for secret in secrets if secret.strip()]
        parts = [p for secret in whole for p in passwords_in(secret) if len(p) >= SHORTEST_FRAGMENT]
        forms = {form for secret in (*whole, *parts) for form in _forms(secret)}
        patterns = ["".join(map(_spellings, form)) for form in sorted(forms, key=len, reverse=True)]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def __call__(self, text: str) -> str:
        return self._pattern.sub(REDACTED, text) if self._pattern else text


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


def _spellings(character: str) -> str:
    """Encoders disagree on which characters to escape, so each one may be in any form."""
    if character.isascii() and character.isalnum():
        return character
    units, code = character.encode("utf-16-be").hex(" ", 2).split(), ord(character)
    escapes = [
        "".join(f"{_BACKSLASHES}u{unit}" for unit in units),
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode()),
        f"&#0*{code};|&#x0*{code:x};",
    ]
    plain = [re.escape(form) for form in (html.escape(character), character)]
    after_backslash = _BACKSLASHES + re.escape(json.dumps(character, ensure_ascii=False)[-2])
    space = [r"\+"] if character == " " else []
    return f"(?:(?i:{'|'.join(escapes)})|{'|'.join([after_backslash, *plain, *space])})"
