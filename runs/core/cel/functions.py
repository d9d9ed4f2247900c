"""The functions that expressions can call, beyond or in place of the library's."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import Context, Decimal
from functools import partial
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

import cel
from cel import stdlib

from runs.core.values import jsontext
from runs.core.values.sentences import shorten

_EXACT = Context(prec=4 * jsontext.MOST_DIGITS)
_EPOCH = datetime.fromtimestamp(0, UTC)
_OFFSET = re.compile(r"([-+]?)([0-9]{2}):([0-9]{2})")
_MATCHES = cel.compile("text.matches(pattern)")
_DURATION = cel.compile("duration(text)")
_DURATION_TEXT = re.compile(r"[-+]?0|([-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[0-9]+)?([num]?s|m|h))+")
_LONGEST_DURATION = timedelta(microseconds=2**63 // 1000)
_LONGEST_TEXT = 64 * 2**20
# In RE2, which CEL prescribes, these know only ASCII. In the library they know every script.
_ASCII_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": r"\t\n\f\r\x20"}
PARTS_OF_A_TIME: dict[str, Callable[[datetime], int]] = {
    "getFullYear": lambda time: time.year,
    "getMonth": lambda time: time.month - 1,
    "getDate": lambda time: time.day,
    "getDayOfMonth": lambda time: time.day - 1,
    "getDayOfYear": lambda time: time.timetuple().tm_yday - 1,
    "getDayOfWeek": lambda time: time.isoweekday() % 7,
    "getHours": lambda time: time.hour,
    "getMinutes": lambda time: time.minute,
    "getSeconds": lambda time: time.second,
    "getMilliseconds": lambda time: time.microsecond // 1000,
}
_MILLISECONDS_IN = {"getHours": 3_600_000, "getMinutes": 60_000, "getSeconds": 1000}


def money(cents: Any, places: int = 2) -> str:
    """Print an amount that is given in its smallest unit: `money(1250)` is "12.50"."""
    if (amount := _exactly(cents)) != int(amount):
        raise ValueError(f"`money` takes whole cents, not {cents}; write money(cents(x))")
    return f"{_EXACT.scaleb(Decimal(int(amount)), -_checked_places(places)):f}"


def cents(amount: Any, places: int = 2) -> int:
    """Return an amount in its smallest unit. `int(19.99 * 100.0)` would be 1998."""
    if (scaled := _EXACT.scaleb(_exactly(amount), _checked_places(places))) != int(scaled):
        raise ValueError(f"{amount} has more than {places} decimal places")
    if not -(2**63) <= scaled < 2**63:
        raise ValueError(f"{amount} is too large for `cents`")
    return int(scaled)


def _exactly(amount: Any) -> Decimal:
    """Return an amount as a `Decimal`. It may be a text, as many services send amounts."""
    is_plain = isinstance(amount, str) and re.fullmatch(r"-?[0-9]{1,99}(\.[0-9]{1,99})?", amount)
    if not (is_plain or (jsontext.is_number(amount) and math.isfinite(amount))):
        raise ValueError(f"{shorten(repr(amount), 40)} is not an amount")
    return Decimal(str(amount))


def _checked_places(places: int) -> int:
    if type(places) is not int or not 0 <= places <= 30:
        raise ValueError("an amount has from 0 to 30 decimal places")
    return places


def string(value: Any) -> str:
    """Print a value as CEL's `string` does."""
    match value:
        case bool():
            return str(value).lower()
        case str() | int():
            return str(value)
        case float() | Decimal():
            return f"{_EXACT.normalize(Decimal(str(value))):f}"
        case bytes():
            return value.decode()
        case datetime():
            text = value.astimezone(UTC).replace(tzinfo=None).isoformat()
            return f"{text.rstrip('0') if value.microsecond else text}Z"
        case timedelta():
            return f"{string(Decimal(value // timedelta.resolution).scaleb(-6))}s"
    raise TypeError


def _in_utc(text: str) -> str:
    """Restate an RFC 3339 time in UTC, with every digit of its fraction."""
    minute, seconds, fraction, zone = re.findall(r"(.{16}):(..)(\.[0-9]+)?(.+)", text)[0]
    return f"{string(datetime.fromisoformat(minute + zone))[:17]}{seconds}{fraction.rstrip('0')}Z"


def _checked_duration(text: Any) -> Any:
    """Refuse what the library would cut short: it reads "1h30" as an hour."""
    if not isinstance(text, str):
        return text
    if len(text) > 100 or not _DURATION_TEXT.fullmatch(text := text.rstrip().replace("µ", "u")):
        raise ValueError(f"{shorten(repr(text), 40)} is not a duration, such as '1h30m'")
    if abs(_DURATION.execute({"text": text})) >= _LONGEST_DURATION:
        raise ValueError("a duration cannot be over 292 years")
    return text


def _negated(result: Any) -> Any:
    """Refuse the results of a minus sign that should have been errors."""
    if isinstance(result, bool):
        raise TypeError
    if type(result) is int and result == -(2**63):
        raise ValueError("the result does not fit in 64 bits")
    return result


def _repeated_key() -> NoReturn:
    raise ValueError("a map has the same key twice")


def _without_booleans(function: Callable[..., Any], *given: Any) -> Any:
    """Call a function of the strings extension, which would take `true` for 1."""
    if any(isinstance(each, bool) for each in given):
        raise TypeError
    return function(*given)


def _part_of_time(name: str, time: Any, zone: str = "UTC") -> int:
    if not isinstance(time, timedelta):
        return PARTS_OF_A_TIME[name](time.astimezone(_zone(zone)))
    whole = abs(time) // timedelta(milliseconds=1)
    if name != "getMilliseconds" and name not in _MILLISECONDS_IN:
        raise TypeError
    part = whole // _MILLISECONDS_IN[name] if name in _MILLISECONDS_IN else whole % 1000
    return -part if time < timedelta() else part


def _zone(name: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(name):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(-size if offset[1] == "-" else size)
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (LookupError, OSError, ValueError):
        raise ValueError(f"{shorten(name, 40)} is not a time zone") from None


def _matches(text: str, pattern: str) -> bool:
    def in_ascii(escape: re.Match[str]) -> str:
        letter = escape[1]
        if members := _ASCII_CLASSES.get(letter.lower()):
            return f"[{'^' * letter.isupper()}{members}]"
        return f"(?-u:{escape[0]})" if letter in "bB" else escape[0]

    if not isinstance(text, str):
        raise TypeError
    pattern = re.sub(r"\\(.)", in_ascii, pattern)
    return bool(_MATCHES.execute({"text": text, "pattern": pattern}))


def _replace(text: str, old: str, new: str, limit: int = -1) -> str:
    if text.count(old) * len(new) > _LONGEST_TEXT:
        raise ValueError(f"`replace` would make a text of over {_LONGEST_TEXT // 2**20} MB")
    return stdlib.replace(text, old, new, limit)


def _join(texts: list[str], separator: str = "") -> str:
    if len(texts) * len(separator) > _LONGEST_TEXT:
        raise ValueError(f"`join` would make a text of over {_LONGEST_TEXT // 2**20} MB")
    return stdlib.join(texts, separator)


def _sum(numbers: list[Any]) -> Any:
    """Add as decimals, so that 0.1 and 0.2 make 0.3."""
    if not (isinstance(numbers, list) and all(map(jsontext.is_number, numbers))):
        raise TypeError
    if all(type(number) is int for number in numbers):
        if not -(2**63) <= (whole := sum(numbers)) < 2**63:
            raise ValueError("the sum does not fit in 64 bits")
        return whole
    return float(sum(map(_exactly, numbers)))


def _timestamp(seconds: int) -> datetime:
    if type(seconds) is not int:
        raise TypeError
    return _EPOCH + timedelta(seconds=seconds)


def _int(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(seconds=1)


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "string": string,
    "matches": _matches,
    "size": len,
    **{name: partial(_part_of_time, name) for name in PARTS_OF_A_TIME},
}
# The library prefers its own function to ours of the same name, so these get another name.
REPLACED = {name: f"_{name}" for name in _REPLACEMENTS}
OURS: dict[str, Callable[..., Any]] = {
    **{
        name: partial(_without_booleans, each)
        for name, each in stdlib.EXTENSIONS["strings"].items()
        if "." not in name
    },
    **{each.__name__: each for each in (_checked_duration, _in_utc, _negated, _repeated_key)},
    **{REPLACED[name]: each for name, each in _REPLACEMENTS.items()},
    "bool": stdlib.bool_,
    "cents": cents,
    "join": _join,
    "max": stdlib.max_,
    "min": stdlib.min_,
    "money": money,
    "replace": partial(_without_booleans, _replace),
    "sum": _sum,
    # These two are reached only with a type that the library's own does not take.
    "int": _int,
    "timestamp": _timestamp,
}
KNOWN = {
    *REPLACED,
    *(name for name in OURS if not name.startswith("_")),
    *("bytes", "contains", "double", "duration", "dyn", "endsWith", "startsWith", "type"),
    *("uint", "hasValue", "none", "of", "ofNonZeroValue", "or", "orValue", "value"),
}
