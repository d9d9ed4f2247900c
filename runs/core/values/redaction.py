"""Removing secrets from what a service says, in the forms in which services echo them."""

import base64
import html
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

from runs.core.values.cached import cached_property

REDACTED = "[redacted]"
# Shorter parts of a secret would match ordinary text.
SHORTEST_FRAGMENT = 8
_PIECE = 256 * 1024
# No encoder spells one character longer than this.
_LONGEST_SPELLING = 40
# JSON inside JSON doubles its backslashes.
_BACKSLASHES = r"\\{1,4}"
_A_BACKSLASH = r"(?i:\\(?:u005c)?|%(?:25)?5c|&#0*92;|&#x0*5c;)"
# Only the digests of Loopwarden's own tokens are stored, so they are known by their shape. The
# capital letter tells one from a long name in a program.
_OWN_TOKEN = re.compile(r"lw_(?=[\w-]{0,42}[A-Z])[\w-]{43}(?![\w-])", re.ASCII)


def passwords_in(address: str) -> list[str]:
    """Return the passwords in an address: `postgresql://user:password@host`, or `password=`."""
    found = re.findall(r"://[^/@\s:]*:([^/\s]+)@|\bpassword=([^&\s]+)", address)
    return [unquote(in_front or in_options) for in_front, in_options in found]


class Redactor:
    """A function that replaces these secrets in a text, even if escaped or in base64.

    It also replaces Loopwarden's own API tokens, which an outside agent can print.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        whole = [secret for secret in secrets if secret.strip()]
        parts = [p for secret in whole for p in passwords_in(secret) if len(p) >= SHORTEST_FRAGMENT]
        forms = {form for secret in (*whole, *parts) for form in _forms(secret)}
        self._forms = [_Form(form) for form in forms]
        self._by_block: dict[int, list[_Form]] = defaultdict(list)
        for form in self._forms:
            for block in form.blocks:
                self._by_block[block].append(form)
        self._blocks = set(self._by_block)
        self._without_blocks = [form for form in self._forms if not form.blocks]
        # The least overlap is enough for one of our own tokens.
        self._overlap = _LONGEST_SPELLING * max([2, *map(len, forms)])

    def __call__(self, text: str) -> str:
        if not text:
            return text
        parts, done = [], 0
        for start, end in sorted(self._spans_in(text)):
            if start >= done:
                parts += [text[done:start], REDACTED]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def unfinished_at_the_end(self, lines: str) -> int:
        """Return how many characters at the end of these lines begin a secret of several lines."""
        return max((len(start) for start in self._first_lines if lines.endswith(start)), default=0)

    @cached_property
    def _first_lines(self) -> list[str]:
        texts = (form.text.replace("\r", "") for form in self._forms)
        return [text[: found.end()] for text in texts for found in re.finditer("\n", text)]

    def _spans_in(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each secret in a text.

        The text is searched in pieces, because no other thread runs during one search.
        """
        for offset in range(0, len(text), _PIECE):
            piece = text[offset : offset + _PIECE + self._overlap]
            suspected = self._suspected_in(piece) if self._forms else ()
            for pattern in (_OWN_TOKEN, *(form.pattern for form in suspected)):
                # Search from within each match too: the end of a secret may be its own start.
                start = 0
                while (found := pattern.search(piece, start)) and found.start() < _PIECE:
                    yield offset + found.start(), offset + found.end()
                    start = found.start() + 1

    def _suspected_in(self, piece: str) -> Iterator["_Form"]:
        """Yield the few forms that can be in this piece, as found by one pass over it."""
        seen = self._blocks.intersection(_blocks_of(piece))
        likely = {form for block in seen for form in self._by_block[block]}
        for form in (*likely, *self._without_blocks):
            if all(word in piece for word in form.words):
                yield form


class _Form:
    """One way to write a secret. Whatever is escaped in it, its letters and digits stay."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.words = sorted(re.findall("[A-Za-z0-9]+", text), key=len, reverse=True)[:4]
        # Seven letters or digits in a row always cover one of a text's aligned blocks of four.
        end = self.words[0][-7:] if self.words else ""
        self.blocks = {_blocks_of(end[at : at + 4])[0] for at in range(4) if len(end) == 7}

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(_pattern_of(self.text))


def _blocks_of(text: str) -> Sequence[int]:
    """Return each four bytes of a text as one number."""
    content = text.encode(errors="surrogatepass")
    return memoryview(content)[: len(content) // 4 * 4].cast("I")


def _forms(secret: str) -> Iterator[str]:
    """Yield a secret as it is, and as it can appear in base64."""
    yield from (secret.strip(), secret.strip().replace("\r\n", "\n"))
    raw = secret.encode()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        fragments = [encode(raw).decode().rstrip("=")]
        # Inside a longer text, such as "user:secret", a secret can start at any of three offsets.
        for offset in range(3):
            encoded = encode(bytes(offset) + raw).decode()
            fragments.append(encoded[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6])
        yield from (fragment for fragment in fragments if len(fragment) >= SHORTEST_FRAGMENT)


def _pattern_of(form: str) -> str:
    """Return a pattern that matches a form, however its characters are escaped.

    A run of backslashes is taken whole, as the ways to share them out grow exponentially.
    """
    parts, escape = [], _BACKSLASHES
    for piece in re.findall(r"(?s)\\+|.", form):
        if piece[0] == "\\":
            parts.append(f"{_A_BACKSLASH}{{{len(piece)},{8 * len(piece) + 4}}}+")
        else:
            parts.append(_spellings(piece, escape))
        # A run of backslashes has also taken those of the next character's escape.
        escape = "" if piece[0] == "\\" else _BACKSLASHES
    # A run can also take the secret's own next characters, if they spell a backslash.
    return "".join(parts) + (f"|{re.escape(form)}" if "\\" in form else "")


def _spellings(character: str, escape: str) -> str:
    """Return a pattern for every way in which one character may be written.

    Encoders disagree on which characters to escape, so each one may be in any form.
    """
    if character.isascii() and character.isalnum():
        return character
    units, code = character.encode("utf-16-be").hex(" ", 2).split(), ord(character)
    escapes = [
        "".join(f"{_BACKSLASHES if n else escape}u{unit}" for n, unit in enumerate(units)),
        "".join(f"%(?:25)?{byte:02x}" for byte in character.encode()),
        f"&#0*{code};|&#x0*{code:x};",
    ]
    named = html.escape(character) if character != "'" else character
    plain = [re.escape(form) for form in (named, character)]
    after_backslash = escape + re.escape(json.dumps(character, ensure_ascii=False)[-2])
    space = [r"\+"] if character == " " else []
    # Each spelling only once: one that matches twice doubles the time that a near miss takes.
    others = dict.fromkeys([after_backslash, *plain, *space])
    return f"(?:(?i:{'|'.join(escapes)})|{'|'.join(others)})"
