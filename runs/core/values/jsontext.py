"""JSON kept as text, so that digests, prompt caches and thinking signatures stay stable.

Every number is read and written exactly. One that a float would round is held as a `Decimal`.
"""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache
from typing import Any

import simplejson

MAX_DEPTH = 64
# Enough for 256-bit amounts. Arithmetic on longer numbers gets slow.
MOST_DIGITS = 100
Number = int | float | Decimal
_TOO_LARGE = 10**MOST_DIGITS
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class UnusableJson(ValueError):
    """JSON that cannot be stored, shown or evaluated unchanged.

    Its message completes a sentence about the value: "The input ...".
    """


def dumps(
    value: Any,
    *,
    sort_keys: bool = False,
    indent: int | None = None,
    spaced: bool = False,
    ensure_ascii: bool = False,
    default: Callable[[Any], Any] | None = None,
) -> str:
    """Write JSON: compact, unless `indent` or `spaced` asks for a form that people read."""
    if default:
        return _encoder.__wrapped__(sort_keys, indent, spaced, ensure_ascii, default).encode(value)
    return _encoder(sort_keys, indent, spaced, ensure_ascii, None).encode(value)


@cache
def _encoder(
    sort_keys: bool,
    indent: int | None,
    spaced: bool,
    ensure_ascii: bool,
    default: Callable[[Any], Any] | None,
) -> simplejson.JSONEncoder:
    options: dict[str, Any] = {"namedtuple_as_object": False, "encoding": None, "indent": indent}
    return simplejson.JSONEncoder(
        ensure_ascii=ensure_ascii,
        allow_nan=False,
        separators=None if indent or spaced else (",", ":"),
        sort_keys=sort_keys,
        default=default,
        **options,
    )


def parse(text: str | bytes) -> Any:
    """Parse JSON that was checked before it was stored."""
    if isinstance(text, str):
        return _decoder(decimal_number).decode(text)
    return json.loads(text, parse_float=decimal_number)


@cache
def _decoder(parse_float: Callable[[str], Any], pairs: Any = None) -> json.JSONDecoder:
    """Return a decoder. Making one takes longer than reading a small value."""
    return json.JSONDecoder(parse_float=parse_float, object_pairs_hook=pairs)


def loads(text: str) -> Any:
    """Parse JSON, refusing whatever could not be stored, shown or evaluated unchanged."""
    try:
        value = _decoder(decimal_number, _without_repeats).decode(text)
    except UnusableJson:
        raise
    except RecursionError:
        raise UnusableJson(f"is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        raise UnusableJson(f"is not valid JSON ({error})") from None
    check(value)
    return value


def decimal_number(text: str) -> float | Decimal:
    """Read a number that has a fraction or an exponent: as a float, unless that changes it."""
    rounded = float(text)
    if repr(rounded) == text or not math.isfinite(rounded):
        return rounded
    try:
        exact = Decimal(text)
    except ArithmeticError:
        raise UnusableJson("holds a number whose exponent is out of range") from None
    return rounded if Decimal(repr(rounded)) == exact else exact


def is_number(value: Any) -> bool:
    return type(value) in (int, float, Decimal)


def leaves(value: Any) -> Iterator[Any]:
    """Yield everything in a JSON value that is neither a list nor an object, in no set order."""
    waiting = [value]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            waiting += part.values()
        elif isinstance(part, list | tuple):
            waiting += part
        else:
            yield part


def long_decimals(value: Any) -> list[Decimal]:
    """Return the numbers in a value that a program which reads floats would round."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, Decimal)]


def check(value: Any, depth: int = 0) -> None:
    """Raise `UnusableJson` if a value is too deep, or holds a text or number that is unusable."""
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
    elif _is_too_long(value):
        raise UnusableJson(f"holds a number of more than {MOST_DIGITS} digits")


def _is_too_long(value: Any) -> bool:
    if isinstance(value, Decimal):
        return max(len(value.as_tuple().digits), abs(value.adjusted())) > MOST_DIGITS
    return isinstance(value, int) and abs(value) >= _TOO_LARGE


def clean_text(text: str) -> str:
    """Replace what Postgres or UTF-8 cannot hold. For results only: arguments are refused."""
    if not _UNSTORABLE.search(text):
        return text
    # A stream may have split a surrogate pair between two deltas.
    joined = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return joined.replace("\x00", "\ufffd")


def clean(value: Any, depth: int = 0) -> Any:
    """Return a value that can be stored: texts are cleaned, and NaN or too deep parts are None."""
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
    """Return a service's answer for CEL: its JSON, or else its text, or None if it is empty."""
    if not text.strip():
        return None
    try:
        return clean(parse(text))
    except (ValueError, RecursionError):
        return text


def digest(text: str) -> str:
    """Return a text's SHA-256, in hexadecimal."""
    return hashlib.sha256(text.encode()).hexdigest()


def fingerprint(tool: str, arguments: str) -> str:
    """Return a digest of a call that ignores key order, spacing and `10` against `10.0`."""
    try:
        value = _decoder(_in_normal_form).decode(arguments)
        normal = simplejson.dumps(value, sort_keys=True, allow_nan=True)
    except (ValueError, RecursionError):
        normal = arguments
    return digest(f"{tool}\n{normal}")[:32]


def _in_normal_form(text: str) -> Number:
    """Parse a number so that its spellings agree. Stored fingerprints depend on this form."""
    number = decimal_number(text)
    if isinstance(number, float):
        return int(number) if number.is_integer() else number
    digits = str(number) if _is_too_long(number) else f"{number:f}".rstrip("0")
    return int(number) if number == int(number) else Decimal(digits)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value: dict[str, Any] = {}
    for key, item in pairs:
        if key in value:
            raise UnusableJson(f"has the key {key!a} twice")
        value[key] = item
    return value


def size(value: Any) -> int:
    """Return the number of bytes that a value takes as compact JSON."""
    return len(dumps(value).encode())
