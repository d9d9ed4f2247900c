"""Turning bytes into text, and telling text from other data."""

import io

from bs4 import UnicodeDammit
from identify import identify

# Some text formats set their fields apart with these, and DOS ends a file with one. Text from a
# PDF or a terminal has a few too. The library would take any one of them for a sign of binary data.
_SEPARATORS = dict.fromkeys([*range(0x01, 0x04), 0x0E, 0x0F, 0x1A, *range(0x1C, 0x20), 0x7F])
_SAMPLE = 1024


def decode(content: bytes, declared: str | None = None, *, chosen: str | None = None) -> str:
    """Return bytes as text. Their sender `declared` an encoding, or a person has `chosen` one."""
    return _read(content, declared, chosen)[0]


def encoding_of(content: bytes, declared: str | None = None, *, chosen: str | None = None) -> str:
    """Return the name of the encoding that `decode` uses for these bytes."""
    return _read(content, declared, chosen)[1]


def is_text(text: str) -> bool:
    """Whether decoded content is text rather than binary data, judged by its start."""
    return identify.is_text(
        io.BytesIO(text[:_SAMPLE].translate(_SEPARATORS).encode(errors="replace"))
    )


def text_of(
    content: bytes, declared: str | None = None, *, chosen: str | None = None
) -> str | None:
    """Return bytes as text, or None if they are some other kind of data."""
    start = decode(content[: 4 * _SAMPLE], declared, chosen=chosen)
    return decode(content, declared, chosen=chosen) if is_text(start) else None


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
