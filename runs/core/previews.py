"""What a preview showed, and what differs between two of them."""

from collections.abc import Iterator
from typing import Any

from runs.core import jsontext

ABSENT = "(absent)"


def watched(value: Any, fields: tuple[str, ...]) -> Any:
    """The part whose change needs a new approval."""
    named = {field: _at(value, field) for field in fields}
    # A path that finds nothing would otherwise turn the comparison off without a word.
    return named if named and ABSENT not in named.values() else value


def differences(before: Any, after: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}.{key}" if path else key
            yield from differences(before.get(key, ABSENT), after.get(key, ABSENT), inner)
    elif jsontext.dumps(before, sort_keys=True) != jsontext.dumps(after, sort_keys=True):
        yield path or "all of it", before, after


def _at(value: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        if not (isinstance(value, dict) and key in value):
            return ABSENT
        value = value[key]
    return value
