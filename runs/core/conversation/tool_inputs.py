"""A tool call's arguments, kept as the model spelled them."""

import json
import re
from collections.abc import Iterator
from typing import Any

import simplejson

from runs.core.values import jsontext

# The key beside `input` in a stored block, when `input` holds a number that the journal would
# round, or when a protocol sends the arguments back as text.
EXACT = "exact_input"
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def members(text: str) -> Iterator[tuple[Any, str]]:
    """Yield each key of a valid JSON object, or index of a list, with the text of its value."""
    text = text.strip()
    at, index = 1, 0

    def skip() -> int:
        return found.end() if (found := _BETWEEN_VALUES.match(text, at)) else at

    while (at := skip()) < len(text) - 1:
        key: Any = index
        if text[0] == "{":
            key, at = _DECODER.raw_decode(text, at)
        start = skip()
        at, index = _DECODER.raw_decode(text, start)[1], index + 1
        yield key, text[start:at]


def spelled(text: str, *path: str) -> str:
    """Return the text of the value at `path`, exactly as it is written.

    Parsing the value would drop a repeated key or a trailing zero.
    """
    for key in path:
        text = dict(members(text))[key]
    return text


def storable(text: str) -> str:
    """Escape what cannot be stored, so that the tool door judges what the model wrote."""
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return joined.encode("utf-8", "backslashreplace").decode().replace("\x00", "\\u0000")


def is_whole(text: str) -> bool:
    """Whether a text is a complete JSON object, and so was not cut off."""
    return _object_in(text) is not None


def verbatim(text: str) -> Any:
    """Return a value that `jsontext.dumps` writes as `text`, or as `{}` if that was cut off."""
    return simplejson.RawJSON(text) if is_whole(text) else {}


def for_the_journal(text: str) -> dict[str, Any]:
    """Return the fields that hold these arguments in a stored block."""
    value = jsontext.clean(_object_in(text) or {})
    if not jsontext.long_decimals(value):
        return {"input": value}
    exact = jsontext.dumps(value)
    return {"input": json.loads(exact), EXACT: exact}


def as_sent(message: dict[str, Any]) -> dict[str, Any]:
    """Return a stored message as the model is sent it."""
    return message | {"content": [*map(as_written, message["content"])]}


def as_written(block: dict[str, Any]) -> dict[str, Any]:
    """Return a stored block with the exact numbers of its arguments put back."""
    if EXACT not in block:
        return block
    rest = {key: value for key, value in block.items() if key != EXACT}
    return rest | {"input": jsontext.parse(block[EXACT])}


def _object_in(text: str) -> dict[str, Any] | None:
    try:
        value = jsontext.parse(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
