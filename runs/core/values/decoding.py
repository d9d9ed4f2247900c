"""Turning bytes into text, and telling text from other data."""

import io

from bs4 import UnicodeDammit
from identify import identify

_SAMPLE = 8000


def decode(content: bytes, declared: str | None = None, *, chosen: str | None = None) -> str:
    """Return bytes as text. Their sender `declared` an encoding, or a person has `chosen` one."""
    return _read(content, declared, chosen)[0]


def encoding_of(content: bytes, declared: str | None = None, *, chosen: str | None = None) -> str:
    """Return the name of the encoding that `decode` uses for these bytes."""
    return _read(content, declared, chosen)[1]


def text_of(
    content: bytes, declared: str | None = None, *, chosen: str | None = None
) -> str | None:
    """Return bytes as text, or None if they are some other kind of data."""
    text = decode(content, declared, chosen=chosen)
    return None if is_binary(text) else text


def is_binary(text: str) -> bool:
    """Whether git would call this decoded content binary: a NUL is near its start."""
    from dulwich import patch  # Slow to import.

    return patch.is_binary(_start_of(text))


def is_plain(text: str) -> bool:
    """Whether a text starts without control characters, other than those of a terminal.

    Short binary data may have no NUL, so ask this too where a mistake would change its bytes.
    """
    return identify.is_text(io.BytesIO(_start_of(text)))


def _start_of(text: str) -> bytes:
    return text[:_SAMPLE].encode(errors="replace")


def _read(content: bytes, declared: str | None, chosen: str | None) -> tuple[str, str]:
    read = UnicodeDammit(
        content,
        known_definite_encodings=[chosen] if chosen else [],
        # Senders give these labels to Windows-1252 and to UTF-8, and the euro sign would be lost.
        exclude_encodings=["iso-8859-1", "latin1"],
        # Latin-1 reads any bytes, so the result never rests on a statistical guess.
        user_encodings=[declared or "utf-8", "utf-8", "cp1252", "latin-1"],
    )
    return read.unicode_markup or "", read.original_encoding or ""
