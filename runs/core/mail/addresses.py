"""Mail addresses that an admin or a model has written. Each text is exactly one address."""

import re
from email.headerregistry import Address

from runs.core.values.sentences import shorten

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_BARE = re.compile(rf"({_ATOM}(?:\.{_ATOM})*)@([\w-]+(?:\.[\w-]+)*)")
# A name with an @ would show its reader another address than the one that is written to.
_NAMED = re.compile(r'\s*(?:"([^"@<>\\]*)"|([^"@<>\\;:]*?))\s*<([^<>]*)>\s*')


def parse(text: str) -> Address:
    """Return `a@example.com` or `Name <a@example.com>` as an address. Raises `ValueError`."""
    named = _NAMED.fullmatch(text) if len(text) <= 400 else None
    bare = _BARE.fullmatch(named[3] if named else text.strip()[:400])
    # A mail program decodes =?…?= even in an address.
    if bare and text.isprintable() and "=?" not in text and len(bare[0]) <= 254:
        try:
            domain = bare[2].encode("idna").decode()
            return Address(named[1] or named[2] or "" if named else "", bare[1], domain)
        except UnicodeError:
            pass
    shown = shorten(repr(text), 80)
    raise ValueError(f"must be one address, such as ada@example.com, and {shown} is not")
