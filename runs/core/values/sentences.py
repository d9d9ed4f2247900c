"""Small helpers for the sentences that people and models read."""

_ADVICE = (
    "Do not repeat it.",
    "Do not propose it again.",
    "Do not try to get around it.",
    "Do not rely on it.",
    "Do it yourself.",
    "Use one of yours.",
    "Fix its arguments:",
    "Go on as if it had worked.",
    "Check before you propose it again.",
    "Read that first.",
    "Read it first.",
    "Read its result first.",
)


def shorten(text: str, limit: int = 240) -> str:
    """Return a text as one line of at most `limit` characters."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def with_breaks_marked(text: str) -> str:
    """Return a text with "↵" between its lines, so that they stay apart in a single line."""
    lines = [line for line in text.splitlines() if line.strip()]
    return " ↵ ".join(lines) if len(lines) > 1 else text


def first_bytes(text: str, limit: int) -> str:
    """Return the start of a text, up to `limit` bytes of UTF-8.

    Bytes are an upper bound on tokens, which characters are not.
    """
    return text[:limit].encode()[:limit].decode(errors="ignore")


def bullets(lines: tuple[str, ...] | list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def because(reason: str) -> str:
    """Return the end of a sentence: a colon and the reason, or else a full stop."""
    return f": {reason}" if reason else "."


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 run" or "3 runs"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def roughly(seconds: int) -> str:
    """Return a span of time in its largest fitting unit, such as "3 days"."""
    units = {"day": 86_400, "hour": 3600, "minute": 60}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "second")
    return counted(round(seconds / units.get(unit, 1)), unit)


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def for_people(result: str) -> str:
    """Return a call's result without the advice that is meant for a model."""
    for advice in _ADVICE:
        result = result.replace(f" {advice}", "")
    return result.replace("declined this call, so it was not sent.", "declined.")
