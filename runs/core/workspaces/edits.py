"""Replacing one passage of a file, and keeping every other byte."""

from runs.core.values import decoding


def replaced(content: bytes, old: str, new: str) -> bytes:
    """Return a file with `new` in place of `old`. Raises `ValueError` with advice for the model."""
    if (text := decoding.text_of(content)) is None:
        raise ValueError("It is not text.")
    # A model writes line feeds, whatever the file has.
    if "\r" not in old + new and "\r\n" in text and text.count("\r\n") == text.count("\n"):
        old, new = (each.replace("\n", "\r\n") for each in (old, new))
    if (at := text.find(old)) < 0:
        raise ValueError("`old` is not in it. Read it, and copy the passage exactly.")
    if text.find(old, at + 1) >= 0:
        raise ValueError("`old` is in it more than once. Add some of the lines around it.")
    encoding = decoding.encoding_of(content)
    try:
        before, after, wanted = (
            each.encode(encoding) for each in (text[at:], text[at + len(old) :], new)
        )
    except UnicodeEncodeError:
        raise ValueError(f"It is in {encoding}, which cannot hold all of `new`.") from None
    # Counted from the end, so that a byte order mark stays.
    return content[: len(content) - len(before)] + wanted + after
