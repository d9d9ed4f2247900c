"""Striking secrets from files, and finding them in long texts."""

from collections.abc import Callable

from runs.core.values import decoding

Redact = Callable[[str], str]
_PIECE, _OVERLAP = 2**18, 2**14


def without_secrets(content: bytes, redact: Redact) -> bytes | None:
    """Return a file with its secrets struck, or None if it holds one and is not plain text."""
    text = decoding.text_of(content)
    if not holds_a_secret(content.decode("latin-1") if text is None else text, redact):
        return content
    # Any other file would be corrupt once it was rewritten.
    if text is None or "\0" in text or not decoding.is_plain(text):
        return None
    return redact(text).encode()


def holds_a_secret(text: str, redact: Redact) -> bool:
    """Whether a text holds a secret.

    It is searched in overlapping pieces: one long search would keep other threads from running.
    """
    pieces = (text[start : start + _PIECE + _OVERLAP] for start in range(0, len(text), _PIECE))
    return any(redact(piece) != piece for piece in pieces)
