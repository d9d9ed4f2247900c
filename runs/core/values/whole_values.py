"""Finding a value in JSON or text, whole: `1042` is in "#1042", and not in "10420" or "A-1042"."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice
from typing import Any

from runs.core.values.cached import cached_property
from runs.core.values.jsontext import Number, decimal_number, dumps, is_number

Value = str | Number
Span = tuple[int, int]

# A letter or a digit, except of the scripts that put no space between a word and a number.
_LETTER = r"[^\W\u0e00-\u0eff\u2e80-\ud7ff]"
# Between two letters or digits, one of these makes a longer value of them.
_GOES_ON_BEFORE = re.compile(rf"(?:{_LETTER}[-./@+']?|\d:)\Z")
_GOES_ON_AFTER = re.compile(rf"[-./@+:]?{_LETTER}")
# 1 100,50, then 1,100.50, then 1.100,50 or 12,50, then 1100.5.
# Other commas divide, as in a row of CSV.
_NUMBER = re.compile(
    r"(?<![0-9])-?(?:"
    r"(?P<spaced>[1-9][0-9]{0,2}(?:[ '\u00a0\u202f][0-9]{3}){1,12}(?:[.,][0-9]{1,2})?)"
    r"|(?P<grouped>[0-9]{1,3}(?:,[0-9]{3}){1,12}(?:\.[0-9]+)?)"
    r"|(?P<comma>(?:[0-9]{1,3}(?:\.[0-9]{3}){1,12}|(?<![0-9],)[0-9]+),[0-9]{1,2}(?!,[0-9]))"
    r"|[0-9]+(?:\.[0-9]+)?"
    r")(?![0-9])"
)
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,40})(?:\.[0-9]{1,40})?")
_IBAN = re.compile(r"[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}")
_ANOTHER_GROUP = re.compile(r" [A-Z]{0,3}[0-9]")
# An id of this many letters and digits is not inside another by chance.
_DISTINCTIVE = 8
_MOST_NEAR_MISSES = 10_000


class Sought:
    """One value to look for. Texts match letter for letter, and numbers by their size."""

    def __init__(self, value: Value) -> None:
        self.value, self.key = value, dumps(value)
        self.number = _number_in(value) if isinstance(value, str) else value

    @cached_property
    def clues(self) -> list[str]:
        """Strings of which any text with this value has at least one, even when quoted in JSON."""
        if self.number is None:
            longest = max(re.findall("[A-Za-z0-9]+", str(self.value)), key=len, default="")
            return self._spellings if self._spellings[1:] else [longest[:40]]
        grouped = f"{abs(int(self.number)):,}"
        marks = ("", ",", ".", " ", "'", "\u00a0", "\u202f")
        return [*dict.fromkeys(grouped.replace(",", mark) for mark in marks)]

    @cached_property
    def _spellings(self) -> list[str]:
        """The ways to write the value: an IBAN is written both whole and in groups of four."""
        text = str(self.value)
        if not _IBAN.fullmatch(whole := text.replace(" ", "")):
            return [text]
        return [*dict.fromkeys([text, whole, " ".join(re.findall(".{1,4}", whole))])]

    def may_be_in(self, text: str) -> bool:
        """Whether the text has a clue of this value. False is certain, and True is not."""
        return any(clue in text for clue in self.clues)

    def spans_in(self, text: str) -> Iterator[Span]:
        """Yield the start and the end of each place where the value stands whole in a text."""
        if not isinstance(self.value, str):
            yield from (span for size, span in _numbers_in(text) if size == self.value)
            return
        for spelling in self._spellings:
            is_open_ended = bool(self._spellings[1:]) and len(spelling.split()[-1]) == 4
            for span in islice(_occurrences(spelling, text), _MOST_NEAR_MISSES):
                goes_on = is_open_ended and _ANOTHER_GROUP.match(text, span[1])
                if _stands_alone(text, span) and not (goes_on or _is_in_a_number(text, span)):
                    yield span


class Haystack:
    """A JSON value, which is walked once however many values are sought in it."""

    def __init__(self, parsed: Any) -> None:
        self._exact: dict[Value, str] = {}
        self._paths, texts = [], []
        for path, leaf in leaves(parsed):
            if isinstance(leaf, str) or is_number(leaf):
                self._exact.setdefault(leaf, path)
            if isinstance(leaf, str):
                self._paths.append(path)
                texts.append(leaf)
        # A sought value can hold no NUL, so no match runs from one text into the next.
        self._text = "\0".join(texts)
        self._ends = list(accumulate(len(text) + 1 for text in texts))

    def path_of(self, sought: Sought) -> str | None:
        """Return where the value is, as in `items.0.sku`, or None. The root's path is empty."""
        for value in (sought.value, sought.number):
            if value in self._exact:
                return self._exact[value]
        if isinstance(sought.value, str):
            start = next((start for start, _ in sought.spans_in(self._text)), None)
        else:
            start = self._numbers.get(sought.value)
        return None if start is None else self._paths[bisect_right(self._ends, start)]

    def may_be_echoed_as(self, sought: Sought) -> bool:
        """Whether a service could make that value of these arguments, by cutting or tidying."""
        text = str(sought.value)
        squashed = _squashed(text)
        if self.path_of(sought) is not None or any(Sought(text.lower()).spans_in(self._lowered)):
            return True
        is_an_id = len(squashed) >= _DISTINCTIVE and not text.replace(" ", "").isalpha()
        return bool(squashed) and (squashed if is_an_id else f"\0{squashed}\0") in self._squashed

    @cached_property
    def _numbers(self) -> dict[Value, int]:
        return {size: start for size, (start, _) in reversed([*_numbers_in(self._text)])}

    @cached_property
    def _lowered(self) -> str:
        return self._text.lower()

    @cached_property
    def _squashed(self) -> str:
        return "\0".join(["", *(_squashed(str(leaf)) for leaf in self._exact), ""])


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every single value with its path, including objects' keys, as they may be ids."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield path, key
            yield from leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}.{index}" if path else str(index))
    else:
        yield path, value


def _stands_alone(text: str, span: Span) -> bool:
    start, end = span
    before = text[max(0, start - 2) : start]
    return not (_GOES_ON_BEFORE.search(before) or _GOES_ON_AFTER.match(text, end))


def _is_in_a_number(text: str, span: Span) -> bool:
    """Whether a span is only part of a number, as "100" is in "1,100" and in "-100"."""
    start, end = span
    near = _NUMBER.finditer(text, max(0, start - 40), end + 40)
    return any(n.start() < start < n.end() or n.start() < end < n.end() for n in near)


def _occurrences(part: str, text: str) -> Iterator[Span]:
    start = text.find(part) if part else -1
    while start >= 0:
        yield start, start + len(part)
        start = text.find(part, start + 1)


def _numbers_in(text: str) -> Iterator[tuple[Number, Span]]:
    for found in _NUMBER.finditer(text):
        digits = found[0].replace(".", "").replace(",", ".") if found["comma"] else found[0]
        if found["spaced"]:
            digits = re.sub(r"[^-0-9.,]", "", digits).replace(",", ".")
        size = _number_in(digits.replace(",", ""))
        if size is not None and _stands_alone(text, found.span()):
            yield size, found.span()


def _number_in(text: str) -> Number | None:
    """Return the number that a text spells, or None. Digits with a leading zero are an id."""
    if not _PLAIN_NUMBER.fullmatch(text):
        return None
    return decimal_number(text) if "." in text else int(text)


def _squashed(text: str) -> str:
    """Return only a text's letters and digits, in lower case."""
    return re.sub(r"[\W_]+", "", text).casefold()
