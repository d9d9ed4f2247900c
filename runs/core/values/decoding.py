"""Turning bytes into text, and telling text from other data."""

import charset_normalizer
from bs4 import UnicodeDammit

_SAMPLE = 4096
# The library's measure of mess, which is 2 for symbols alone and about 3 for random bytes. This
# much is reached where a third of the characters are control characters.
_ILLEGIBLE = 2.5


def decode(content: bytes, declared: str | None = None, *, chosen: str | None = None) -> str:
    """Return bytes as text. Their sender `declared` an encoding, or a person has `chosen` one."""
    return _read(content, declared, chosen)[0]


def encoding_of(content: bytes, declared: str | None = None, *, chosen: str | None = None) -> str:
    """Return the name of the encoding that `decode` uses for these bytes."""
    return _read(content, declared, chosen)[1]


def is_legible(text: str) -> bool:
    """Whether what came as text can be read, judged by its start."""
    start = text[:_SAMPLE].encode(errors="replace")
    return not charset_normalizer.is_binary(start, threshold=_ILLEGIBLE, cp_isolation=["utf_8"])


def text_of(
    content: bytes, declared: str | None = None, *, chosen: str | None = None
) -> str | None:
    """Return bytes as text, or None if git would call that text binary: a NUL is near its start."""
    from dulwich.patch import is_binary  # Slow to import.

    start = decode(content[:_SAMPLE], declared, chosen=chosen)
    is_text = not is_binary(start.encode(errors="replace"))
    return decode(content, declared, chosen=chosen) if is_text else None


def _read(content: bytes, declared: str | None, chosen: str | None) -> tuple[str, str]:
    if not content:
        return "", "utf-8"
    read = UnicodeDammit(
        content,
        known_definite_encodings=[chosen] if chosen else [],
        # Latin-1 reads any bytes, so the result never rests on a statistical guess.
        user_encodings=[declared or "utf-8", "utf-8", "cp1252", "latin-1"],
    )
    return read.unicode_markup or "", read.original_encoding or ""
