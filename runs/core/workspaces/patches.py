"""The lines in which two versions of a file differ."""

import difflib
import io
from collections.abc import Iterable, Sequence

from runs.core.values import costly_work

# Comparing can take the square of the lines. Up to this, it is quicker than a helper process.
_COMPARED_HERE = 60_000
_NO_LINE_BREAK = "\n\\ No newline at end of file\n"


def hunks_of(pairs: Sequence[tuple[str, str]]) -> list[str]:
    """Return the hunks of a unified diff for each old and new text.

    If comparing takes too long, each old text is shown as removed whole, which hides nothing.
    """
    if sum(old.count("\n") * new.count("\n") for old, new in pairs) <= _COMPARED_HERE:
        return _compared(pairs)
    try:
        return costly_work.run(_compared, pairs)
    except costly_work.TooMuch:
        return [_replaced(_lines(old), _lines(new)) for old, new in pairs]


def _compared(pairs: Sequence[tuple[str, str]]) -> list[str]:
    diffs = (difflib.unified_diff(_lines(old), _lines(new)) for old, new in pairs)
    return [_joined(list(lines)[2:]) for lines in diffs]


def _replaced(old: list[str], new: list[str]) -> str:
    head = f"@@ -{int(bool(old))},{len(old)} +{int(bool(new))},{len(new)} @@\n"
    return _joined([head, *(f"-{line}" for line in old), *(f"+{line}" for line in new)])


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _joined(lines: Iterable[str]) -> str:
    return "".join(line if line.endswith("\n") else line + _NO_LINE_BREAK for line in lines)
