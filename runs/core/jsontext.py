"""JSON kept as text, so that digests, prompt caches and thinking signatures stay stable."""

import hashlib
import json
import math
import re
from typing import Any

MAX_DEPTH = 64
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class UnusableJson(ValueError):
    """Its message completes a sentence about the value: "The input ..."."""


def dumps(value: Any, *, sort_keys: bool = False) -> str:
    return json.dumps(
        value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=sort_keys
    )


def loads(text: str) -> Any:
    """Parse JSON, refusing whatever could not be stored, shown or evaluated unchanged."""
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except UnusableJson:
        raise
    except RecursionError:
        raise UnusableJson(f"is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        raise UnusableJson(f"is not valid JSON ({error})") from None
    check(value)
    return value


def check(value: Any, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise UnusableJson(f"is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, str):
        if found := _UNSTORABLE.search(value):
            raise UnusableJson(f"holds U+{ord(found[0]):04X}, which is not text")
    elif isinstance(value, dict):
        for key, item in value.items():
            check(key)
            check(item, depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            check(item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise UnusableJson("holds NaN or an infinite number")
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        # CEL would quietly turn it into a float.
        raise UnusableJson("holds a whole number that does not fit in 64 bits")


def clean_text(text: str) -> str:
    """Replace what Postgres or UTF-8 cannot hold. For results only: arguments are refused."""
    if not _UNSTORABLE.search(text):
        return text
    # A stream may have split a surrogate pair between two deltas.
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return joined.replace("\x00", "\ufffd")


def clean(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict | list) and depth > 2 * MAX_DEPTH:
        return None
    if isinstance(value, dict):
        return {clean_text(key): clean(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [clean(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def value_of(text: str) -> Any:
    """A service's answer for CEL: its JSON, or else its text, or None if it is empty."""
    if not text.strip():
        return None
    try:
        return clean(json.loads(text))
    except (ValueError, RecursionError):
        return text


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint(tool: str, arguments: str) -> str:
    """The same for calls that differ only in key order, spacing or `10` against `10.0`."""
    try:
        normal = json.dumps(json.loads(arguments, parse_float=_whole_or_float), sort_keys=True)
    except (ValueError, RecursionError):
        normal = arguments
    return digest(f"{tool}\n{normal}")[:32]


def _whole_or_float(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value: dict[str, Any] = {}
    for key, item in pairs:
        if key in value:
            raise UnusableJson(f"has the key {key!a} twice")
        value[key] = item
    return value


def size(value: Any) -> int:
    return len(dumps(value).encode())
