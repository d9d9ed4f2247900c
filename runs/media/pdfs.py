"""Counting a PDF's pages, and decrypting a PDF that opens without a password."""

import io
import logging

import filetype

from runs.core.conversation.attachments import MOST_BYTES, MOST_PAGES, PDF


def looks_like_a_pdf(content: bytes) -> bool:
    """Whether the content starts like a PDF."""
    return bool(filetype.guess_mime(content[:1024].lstrip()) == PDF)


def examine(content: bytes) -> tuple[int, bytes | None] | None:
    """Return a PDF's number of pages, with a decrypted copy to show if it is encrypted.

    Returns None for a PDF that a provider would refuse: one that is damaged, locked or too large.
    """
    import pypdf  # Slow to import.

    # pypdf's warnings quote the file's content, and one file can cause millions of them.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    try:
        reader = pypdf.PdfReader(io.BytesIO(content))
        if not 0 < (pages := len(reader.pages)) <= MOST_PAGES:
            return None
        if not reader.is_encrypted:
            return (pages, None) if len(content) <= MOST_BYTES else None
        # Many PDFs, such as bank statements, are encrypted although they open without a password.
        pypdf.PdfWriter(clone_from=reader).write(unlocked := io.BytesIO())
    except Exception:  # A damaged file can raise anything.
        return None
    return (pages, unlocked.getvalue()) if unlocked.tell() <= MOST_BYTES else None
