"""A command's output as plain text, without escape codes and without secrets."""

import re

from runs.core.values.redaction import Redactor

_ESCAPES = re.compile(
    r"\x1b\[[0-?]{0,64}[ -/]{0,8}[@-~]"  # Colours, and moves of the cursor.
    r"|\x1b[\]PX^_][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"  # Titles, links and the clipboard.
    r"|\x1b[ -/]{0,8}[0-~]"
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
)
_LINE_ENDS = re.compile(r"\r++\n?")
_LAST_WORD = re.compile(r"\S{1,512}\Z")


def plain(output: str, redact: Redactor) -> str:
    """Return output for people and models. A carriage return ends a line, and so hides nothing.

    Secrets are struck twice, because a colour can be in the middle of one.
    """
    return redact(_LINE_ENDS.sub("\n", _ESCAPES.sub("", redact(output))))


def without_its_last_word(output: str) -> str:
    """Return output that was cut off, less the word that could be half of a secret."""
    return output[:-512] + _LAST_WORD.sub("", output[-512:])


class Feed:
    """Turns output into plain text while it comes, holding back what may yet become a secret."""

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
        self._unfinished: list[str] = []
        self._held = ""

    def add(self, piece: str) -> str:
        """Return the text that can be shown now, after all that was returned before."""
        end = max(piece.rfind("\n"), piece.rfind("\r", 0, -1)) + 1
        if not end:
            self._unfinished.append(piece)
            return ""
        lines, self._unfinished = "".join([*self._unfinished, piece[:end]]), [piece[end:]]
        text = self._redact(self._held + plain(lines, self._redact))
        safe = len(text) - self._redact.unfinished_at_the_end(text)
        self._held = text[safe:]
        return text[:safe]
