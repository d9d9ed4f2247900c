"""Striking secrets from what a sender posts, without breaking its JSON."""

from collections.abc import Iterator
from typing import Any

from runs.core.tools.responses import NewFile
from runs.core.values import jsontext
from runs.core.values.file_redaction import Redact, holds_a_secret, without_secrets


def from_json(text: str, redact: Redact) -> str:
    """Return JSON with secrets struck from each value. A number that holds one becomes a string."""
    if not holds_a_secret(text, redact):
        return text
    return jsontext.dumps(_from_value(jsontext.parse(text), redact))


def from_files(files: tuple[NewFile, ...], redact: Redact) -> Iterator[NewFile]:
    """Strike secrets from text files. Any other file that holds one gives way to a note."""
    for name, content in files:
        if (struck := without_secrets(content, redact)) is None:
            yield NewFile(f"{redact(name)}.txt", b"This file held a secret, and was dropped.")
        else:
            yield NewFile(redact(name), struck)


def _from_value(value: Any, redact: Redact) -> Any:
    if isinstance(value, dict):
        return {redact(name): _from_value(part, redact) for name, part in value.items()}
    if isinstance(value, list):
        return [_from_value(part, redact) for part in value]
    if jsontext.is_number(value):
        return value if (struck := redact(str(value))) == str(value) else struck
    return redact(value) if isinstance(value, str) else value
