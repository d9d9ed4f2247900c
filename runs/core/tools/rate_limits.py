"""Recognizing a rate limit, and how long it lasts, in the ways in which services signal one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

# GitHub's advice for a secondary limit that names no time.
SECONDARY_LIMIT_SECONDS = 60
_COUNTER = re.compile(r"((?:x-)?rate-?limit-)remaining(.*)")
# The codes of Google, Salesforce and AWS, which come with 403 or 400.
_CODES = re.compile(
    r"[\">#](?:(?:user)?[rR]ateLimitExceeded|RATE_LIMIT_EXCEEDED|REQUEST_LIMIT_EXCEEDED"
    r"|Throttling(?:Exception)?|RequestLimitExceeded|TooManyRequestsException)[\"<]"
)
_WORDS = re.compile(r"secondary rate limit|rate limit exceeded|request limit reached", re.I)
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
# No wait is as long as thirty years, so a larger number is a Unix time.
_EPOCH = 10**9


def is_rate_limited(status: int, headers: Mapping[str, str], body: str = "") -> bool:
    """Whether an answer is a refusal for a rate limit. Header names must be in lower case."""
    if status in (420, 429):
        return True
    if status == 403 and ("retry-after" in headers or any(True for _ in _used_up(headers))):
        return True
    start = body[:4000]
    return status in (400, 403) and bool(
        _CODES.search(start) or (status == 403 and _WORDS.search(start))
    )


def wait_asked(status: int, headers: Mapping[str, str], now: float) -> float | None:
    """Return the seconds that an answer's headers ask a client to wait."""
    in_milliseconds = headers.get("retry-after-ms") or headers.get("x-ms-retry-after-ms")
    asked = [f"{in_milliseconds}ms"] if in_milliseconds else [headers.get("retry-after", "")]
    if not asked[0] and is_rate_limited(status, headers):
        asked = list(_used_up(headers)) or [_reset(headers, "x-ratelimit-")]
    if not any(asked):
        return None
    with suppress(KeyError, ValueError, OverflowError):
        # Measure by the service's own clock, which ours may be ahead of.
        now = parsedate_to_datetime(headers["date"]).timestamp()
    seconds = max(_seconds_until(text.strip()[:100], now) for text in asked)
    return seconds if seconds > 0 else None


def usual_wait(body: str) -> float | None:
    """Return the seconds to wait after GitHub's secondary limit, or None for any other answer."""
    return SECONDARY_LIMIT_SECONDS if "secondary rate limit" in body[:4000] else None


def _used_up(headers: Mapping[str, str]) -> Iterator[str]:
    """Yield, for each quota of which nothing is left, when it is reset, or else an empty text."""
    for name, value in headers.items():
        if (found := _COUNTER.fullmatch(name)) and re.fullmatch(r"0(\.0+)?", value.strip()):
            yield _reset(headers, *found.groups())
    # The IETF's drafts: `"default";r=0;t=30`, and before that `remaining=0, reset=30`.
    quotas = re.findall(
        r"\b(?:r|remaining)=0\b(?:[;,] ?(?:t|reset)=(\d+))?", headers.get("ratelimit", "")
    )
    yield from quotas


def _reset(headers: Mapping[str, str], prefix: str, suffix: str = "") -> str:
    return headers.get(f"{prefix}reset-after") or headers.get(f"{prefix}reset{suffix}", "")


def _seconds_until(text: str, now: float) -> float:
    """Read a number of seconds, a duration such as `6m0s`, or a moment. Otherwise return 0."""
    if re.fullmatch(r"\d+(\.\d+)?", text, re.ASCII):
        number = float(text)
        number = number / 1000 if number > 1000 * _EPOCH else number
        return number - now if number > _EPOCH else number
    if text and not _DURATION.sub("", text):
        return sum(float(amount) * _UNITS[unit] for amount, unit in _DURATION.findall(text))
    for read in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            moment = read(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now
    return 0
