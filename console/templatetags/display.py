"""Template filters. Whatever a user, model or tool wrote passes one of these, and stays text."""

import json
import re
import unicodedata
from datetime import datetime
from decimal import Decimal
from typing import Any

from django import template
from django.urls import reverse
from django.utils.html import escape, format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt

from approvals.voting import PAST_TENSE
from runs import clock
from runs.core import budget
from runs.core.expressions import as_text
from runs.core.jsontext import value_of
from runs.core.text import shorten

register = template.Library()

STATE_WORDS = {"needs_human": "Needs a person"}
KIND_WORDS = {
    "approval": "Approval",
    "question": "Question",
    "unknown_outcome": "Unknown outcome",
    "stuck": "Stuck",
    "budget": "Exhausted",
    "alert": "Alert",
    "pool": "Empty pool",
    "outage": "Outage",
}
_NOT_PLAIN = re.compile(r"[^\x20-\x7e\n\t]")
# Letters and marks that draw nothing: fillers, variation selectors, the blank Braille cell.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_REORDERING = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_markdown = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table")
# An image would make the reader's browser fetch an address that the model chose.
_markdown.disable("image")


def _link_open(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> Any:
    link = tokens[index]
    link.attrs |= {"rel": "noopener noreferrer nofollow", "title": link.attrs["href"]}
    return renderer.renderToken(tokens, index, options, env)


def _cell_open(renderer: Any, tokens: Any, index: int, options: Any, env: Any) -> Any:
    tokens[index].attrs.pop("style", None)
    return renderer.renderToken(tokens, index, options, env)


_markdown.add_render_rule("link_open", _link_open)
_markdown.add_render_rule("th_open", _cell_open)
_markdown.add_render_rule("td_open", _cell_open)


def _mark(found: re.Match[str]) -> str:
    return f'<span class="unseen">U+{ord(found[0]):04X}</span>'


def has_unseen(text: str) -> bool:
    return _NOT_PLAIN.sub(_mark_if_unseen, text) != text


def _mark_if_unseen(found: re.Match[str]) -> str:
    unseen = unicodedata.category(found[0])[0] in "CZ" or _BLANK.match(found[0])
    return _mark(found) if unseen else found[0]


@register.filter
def visible(text: object) -> SafeString:
    """Escaped, with every invisible or direction-changing character spelled out."""
    return mark_safe(_NOT_PLAIN.sub(_mark_if_unseen, escape(text)))


@register.filter
def plain(text: object) -> str:
    """As `visible`, where markup cannot go: in an attribute, an option or the page's title."""
    return _NOT_PLAIN.sub(lambda c: f"U+{ord(c[0]):04X}" if has_unseen(c[0]) else c[0], str(text))


@register.filter
def sentence(text: str) -> SafeString:
    """One of our own messages, which mark commands and keys with backticks."""
    return mark_safe(re.sub(r"`([^`\n]{1,200})`", r"<code>\1</code>", visible(text)))


@register.filter
def markdown(text: str) -> SafeString:
    return mark_safe(_REORDERING.sub(_mark, _markdown.render(text)))


@register.filter
def fields(value: Any) -> SafeString:
    """A JSON value for reading: all of it, with long text as lines."""
    if isinstance(value, dict) and value:
        rows = ((visible(name), fields(item)) for name, item in value.items())
        pairs = format_html_join("", "<div><dt>{}</dt><dd>{}</dd></div>", rows)
        return format_html('<dl class="fields">{}</dl>', pairs)
    if isinstance(value, list) and value:
        items = format_html_join("", "<li>{}</li>", ((fields(item),) for item in value))
        return format_html('<ol class="items">{}</ol>', items)
    if isinstance(value, str) and value.strip():
        # A run of blank lines could push the part that matters out of sight.
        shown = re.sub(r"\n(?:[ \t]*\n){3,}", _count_blank_lines, visible(value))
        return format_html('<span class="text">{}</span>', mark_safe(shown))
    return format_html("<code>{}</code>", visible(json.dumps(value)))


@register.filter
def glimpse(value: Any) -> Any:
    """With long lists cut, and saying so. Not for anything that a person approves."""
    if isinstance(value, dict):
        return {name: glimpse(item) for name, item in value.items()}
    if isinstance(value, list):
        more = [f"… and {len(value) - 5:,} more"] * (len(value) > 6)
        return [*map(glimpse, value[: 5 if more else 6]), *more]
    return shorten(value, 5000) if isinstance(value, str) and len(value) > 5000 else value


@register.filter
def gist(value: Any) -> str:
    """On one line."""
    parts = (f"{k}: {as_text(v)}" for k, v in value.items()) if isinstance(value, dict) else None
    return shorten(" · ".join(parts) if parts else as_text(value), 200)


def _count_blank_lines(found: re.Match[str]) -> str:
    lines = found[0].count("\n") - 1
    return f'\n<span class="unseen">{lines} blank lines</span>\n'


register.filter("parsed", value_of)


@register.filter
def pretty(text: str) -> SafeString:
    """Indented if it is JSON."""
    try:
        text = json.dumps(json.loads(text), indent=2, ensure_ascii=False)
        text = text.encode("utf-8", "backslashreplace").decode()
    except (ValueError, RecursionError):
        pass
    return visible(text)


@register.filter
def when(moment: datetime | int) -> SafeString:
    """The script turns it into "4 min ago", so that the markup itself does not change."""
    moment = clock.to_datetime(moment) if isinstance(moment, int) else moment
    shown = f"{moment:%Y-%m-%d %H:%M} UTC"
    return format_html('<time datetime="{}">{}</time>', moment.isoformat(), shown)


@register.filter
def dollars(amount: Decimal | str) -> str:
    return budget.dollars(Decimal(amount or 0))


@register.filter
def duration(milliseconds: float | Decimal | str) -> str:
    seconds = float(milliseconds) / 1000
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    units = (("days", 86_400), ("h", 3600), ("min", 60))
    unit, size = next((each for each in units if seconds >= 1.5 * each[1]), ("s", 1))
    return f"{seconds / size:,.{int(seconds < 10 * size)}f}".removesuffix(".0") + f" {unit}"


@register.filter
def state_word(state: str) -> str:
    return STATE_WORDS.get(state, state.capitalize())


@register.filter
def kind_word(kind: str) -> str:
    return KIND_WORDS[kind]


@register.filter
def past_tense(verdict: str) -> str:
    return PAST_TENSE[verdict]


@register.filter
def pairs(mapping: dict[str, Any] | None) -> list[tuple[str, Any]]:
    """In a template, `.items` would find a key of that name first."""
    return list((mapping or {}).items())


@register.filter
def split(text: str) -> list[str]:
    return text.split()


@register.filter
def history_url(subject: str) -> str:
    section, name, version = subject.split("/")
    return f"{reverse('definition_history', args=[section, name])}?upto={version}"
