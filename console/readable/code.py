"""Rendering diffs and source code as coloured HTML."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String

from console.readable.text import visible, without_long_gaps

# Lexers backtrack, and a model writes their input. Longer code, or a longer line, gets no colour.
LONGEST_COLOURED, LONGEST_COLOURED_LINE = 12_000, 500
_MOST_COMPARISONS = 1_000_000
_HUNK = re.compile(r"^@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@", re.M)
_NEXT_FILE = re.compile(r"^(?=diff --git )", re.M)
_A_STATEMENT = re.compile(
    r"(?is)\s*(select\s.*\bfrom|with\s+\w+\s+as|insert\s+into|update\s+\S+\s+set|delete\s+from"
    r"|(create|alter|drop)\s+(table|index|view))\b"
)
_HOLDS_A_FILE = re.compile(r"(?i)contents?$|text$|body|code|source|^(old|new|before|after)")
_NAMES_A_FILE = re.compile(r"(?i)(path|file_?name|file|language|lang)$")
_BY_ARGUMENT = {"command": "bash", "cmd": "bash", "script": "bash", "sql": "sql", "code": "python"}
# Lexer names, by file extension or media subtype. A language's own name is accepted too.
_LANGUAGES = {
    "py": "python",
    "js": "javascript",
    "jsx": "javascript",
    "ts": "typescript",
    "sh": "bash",
    "tsx": "typescript",
    "rb": "ruby",
    "rs": "rust",
    "yml": "yaml",
    "h": "c",
    "cs": "csharp",
    "kt": "kotlin",
    "tf": "terraform",
    "shell": "bash",
    "shellscript": "bash",
    **{name: name for name in ("cpp", "css", "go", "html", "ini", "java", "json", "php", "sql")},
    **{name: name for name in ("swift", "toml", "xml")},
}
_CLASSES = (
    (Comment, "comment"),
    (Keyword, "keyword"),
    (Name.Tag, "keyword"),
    (String, "string"),
    (Number, "literal"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Builtin, "name"),
)


def is_a_diff(text: str) -> bool:
    return bool(_HUNK.search(text))


def files_of(diff: str) -> list[tuple[str, str]]:
    """Split a diff into one part for each file, each with the path from its first line."""
    parts = filter(None, _NEXT_FILE.split(diff))
    return [(part.partition("\n")[0].rpartition(" b/")[2], part) for part in parts]


def sizes_of(diff: str) -> SafeString:
    """Return how many lines a diff adds and removes, as HTML."""
    tags = [tag for tag, _ in _tagged(diff)]
    return format_html("<ins>+{}</ins> <del>−{}</del>", tags.count("ins"), tags.count("del"))


def as_a_diff(diff: str) -> SafeString:
    blocks = []
    for tag, lines in groupby(_tagged(diff), key=lambda pair: pair[0]):
        text = without_long_gaps(visible("".join(line for _, line in lines)))
        blocks.append((tag, text, tag))
    return format_html('<pre class="patch">{}</pre>', format_html_join("", "<{}>{}</{}>", blocks))


def of_a_replacement(old: str, new: str) -> str:
    """Return a diff with every line of both texts, or nothing if they are too long to compare."""
    before, after = _lines_of(old), _lines_of(new)
    if len(before) * len(after) > _MOST_COMPARISONS:
        return ""
    lines = [f"@@ -1,{len(before)} +1,{len(after)} @@\n"]
    for kind, *ends in SequenceMatcher(None, before, after).get_opcodes():
        removed, added = before[ends[0] : ends[1]], after[ends[2] : ends[3]]
        marked = ((" ", removed),) if kind == "equal" else (("-", removed), ("+", added))
        lines += [sign + line.removesuffix("\n") + "\n" for sign, each in marked for line in each]
    if old.endswith("\n") != new.endswith("\n"):
        which = "old" if old.endswith("\n") else "new"
        lines.append(f"\\ Only the {which} text ends with a line break.")
    return "".join(lines)


def language_of(text: str, name: str, schema: Mapping[str, Any], record: Mapping[str, Any]) -> str:
    """Guess a value's language from its schema, its name and its neighbours, or return ""."""
    if not re.search(r"\s", text):
        return ""
    hints = [str(schema.get("contentMediaType", ""))]
    if _HOLDS_A_FILE.search(name):
        hints += [v for k, v in record.items() if isinstance(v, str) and _NAMES_A_FILE.search(k)]
    for hint in hints:
        ending = re.split(r"[./+-]", hint[-40:].lower())[-1]
        if ending in _LANGUAGES or ending in _LANGUAGES.values():
            return _LANGUAGES.get(ending, ending)
    if name.lower() in ("query", "statement") and _A_STATEMENT.match(text[:2000]):
        return "sql"
    # A voucher's `code` may have spaces too.
    return "" if name == "code" and not re.search(r"[\n(=]", text) else _BY_ARGUMENT.get(name, "")


def as_code(text: str, language: str) -> SafeString:
    """Return code as HTML, in colour unless it is too long to lex safely."""
    widest = max(map(len, text.split("\n")))
    is_short = len(text) <= LONGEST_COLOURED and widest <= LONGEST_COLOURED_LINE
    markup = _lexed(text, language) if language and is_short else visible(text)
    return format_html('<pre class="code">{}</pre>', without_long_gaps(markup))


@lru_cache(maxsize=128)
def _lexed(text: str, language: str) -> SafeString:
    tokens = [(kind, part) for _, kind, part in _lexer(language).get_tokens_unprocessed(text)]
    # A person must see exactly what they approve, so drop the colour if the lexer changed the text.
    if "".join(part for _, part in tokens) != text:
        return visible(text)
    return mark_safe("".join(_coloured(kind, part) for kind, part in tokens))


def _tagged(diff: str) -> list[tuple[str, str]]:
    """Return each line of a diff with its HTML tag. In a hunk, `--- x` is a removed line."""
    tagged, is_in_a_hunk = [], False
    for line in _lines_of(diff):
        is_in_a_hunk = (is_in_a_hunk or line.startswith("@@")) and not line.startswith("diff ")
        tag = {"+": "ins", "-": "del", "@": "small"}.get(line[0], "span")
        tagged.append((tag if is_in_a_hunk else "small", line))
    return tagged


def _lines_of(text: str) -> list[str]:
    """Split at line feeds only. `splitlines` also splits at characters that must be spelled out."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _coloured(kind: Any, part: str) -> str:
    name = next((name for family, name in _CLASSES if kind in family), None)
    return f'<span class="{name}">{visible(part)}</span>' if name else visible(part)


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language)
