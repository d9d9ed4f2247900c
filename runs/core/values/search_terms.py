"""Text as search terms, so that `1042` finds `INV-2026-1042` and `order #1042`.

Terms are written as Postgres's `tsvector` and `tsquery`, past its own parser, which would read
`-1042` as a negative number.
"""

import re
import unicodedata
from collections.abc import Iterable

LONGEST_TERM = 60
SHORTEST_PREFIX = 3
MOST_IN_A_QUERY = 8
_WORD = re.compile(r"[^\W_]+(?:[-_./@][^\W_]+)*")
# Where a part of a word starts: after punctuation, where digits follow letters, or at each
# character of a script that has no spaces.
_PART = r"(?<=[-_./@ ])|(?<=[^\W\d])(?=\d)|(?=[\u3040-\u9fff])"
_TAIL = re.compile(rf"(?:{_PART})(?=([^ ]{{1,{LONGEST_TERM}}}))")
_IDENTIFIER = re.compile(r"[\d@]")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")


def of(*texts: str, only_identifiers: bool = False) -> set[str]:
    """Return the terms to index some texts under: each word, and each tail from a part's start.

    `only_identifiers` keeps the words with a digit or an `@`.
    """
    # No word has a space, so only the distinct stretches between spaces need to be searched.
    stretches = {each for text in texts for each in _ESCAPE.sub(_unescaped, text).split(" ")}
    words = set(_words(" ".join(stretches)))
    kept = filter(_IDENTIFIER.search, words) if only_identifiers else words
    return set(_TAIL.findall(" " + " ".join(word[: 5 * LONGEST_TERM] for word in kept)))


def vector(terms: Iterable[str]) -> str:
    """Write terms as a Postgres `tsvector`."""
    return " ".join(f"'{term}'" for term in terms)


def wanted(search: str) -> list[str]:
    """Return the terms to look for, given what a person typed."""
    return [word[:LONGEST_TERM] for word in dict.fromkeys(_words(search))][:MOST_IN_A_QUERY]


def query(*terms: str) -> str:
    """Write a `tsquery` that needs all the terms, each as a prefix unless it is very short."""
    return " & ".join(f"'{t}':*" if len(t) >= SHORTEST_PREFIX else f"'{t}'" for t in terms)


def _words(text: str) -> list[str]:
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text)
    return _WORD.findall(plain.casefold())


def _unescaped(found: re.Match[str]) -> str:
    """Turn a JSON escape into its character or a space, since much that is searched is JSON."""
    return chr(int(found[1][1:], 16)) if len(found[1]) == 5 else " "
