"""Removing secrets from what a service says, in the forms in which services echo them."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

REDACTED = "[redacted]"
# Shorter base64 fragments would match ordinary text.
SHORTEST_FRAGMENT = 8


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form for secret in secrets for form in _forms(secret) if form.strip()}
        longest_first = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first))) if forms else None

    def __call__(self, text: str) -> str:
        return self._pattern.sub(REDACTED, text) if self._pattern else text


def _forms(secret: str) -> Iterator[str]:
    escaped = json.dumps(secret)[1:-1]
    yield from (secret, secret.strip(), html.escape(secret), escaped, escaped.replace("/", "\\/"))
    yield json.dumps(secret, ensure_ascii=False)[1:-1]
    for quoted in (quote(secret), quote(secret, safe=""), quote_plus(secret)):
        yield quoted
        yield re.sub("%..", lambda found: found[0].lower(), quoted)
    raw = secret.encode()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        fragments = [encode(raw).decode().rstrip("=")]
        # Inside a longer text, such as "user:secret", it can start at any of three offsets.
        for offset in range(3):
            encoded = encode(bytes(offset) + raw).decode()
            fragments.append(encoded[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6])
        yield from (fragment for fragment in fragments if len(fragment) >= SHORTEST_FRAGMENT)
