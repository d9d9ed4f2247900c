"""Template filters. Whatever a user, model or tool wrote passes one of these, and stays text."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Any

from django import template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from approvals.models import Request
from approvals.request_kinds import TRAITS
from approvals.voting import PAST_TENSE
from console.readable import code
from console.readable.mail import mail_in
from console.readable.markdown import as_html
from console.readable.text import has_unseen as has_unseen
from console.readable.text import marked, plain, visible
from console.readable.values import Reader
from runs import journal
from runs.core.cel.expressions import as_text
from runs.core.format import budget
from runs.core.format import entries as e
from runs.core.values import jsontext
from runs.core.values.jsontext import value_of
from runs.core.values.sentences import for_people, shorten, times
from runs.models import Run
from runs.system import clock

register = template.Library()

STATE_WORDS = {"needs_human": "Needs a person"}
KIND_WORDS = {kind: traits.label for kind, traits in TRAITS.items()}
_REORDERING = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

register.filter(visible)
register.filter(plain)
register.filter(for_people)
register.filter(times)


@register.filter
def sentence(text: str) -> SafeString:
    """Render one of our own messages, with whatever is between backticks as code."""
    return mark_safe(re.sub(r"`([^`\n]{1,200})`", r"<code>\1</code>", visible(text)))


@register.filter
def markdown(text: str) -> SafeString:
    """Render Markdown, spelling out control characters and those that reorder text."""
    return mark_safe(_REORDERING.sub(marked, as_html(text)))


@register.filter
def fields(value: Any) -> SafeString:
    """Render all of a JSON value for reading, with long text as lines."""
    return Reader().show(value)


@register.filter
def diff(hunks: str) -> SafeString:
    return code.as_a_diff(hunks)


@register.filter
def diff_sizes(hunks: str) -> SafeString:
    return code.sizes_of(hunks)


@register.filter
def glimpse(value: Any) -> Any:
    """Cut a value's long lists and texts, and say so. Never use it on what a person approves."""
    if isinstance(value, dict):
        return {name: glimpse(item) for name, item in value.items()}
    if isinstance(value, list):
        more = [f"… and {len(value) - 5:,} more"] * (len(value) > 6)
        return [*map(glimpse, value[: 5 if more else 6]), *more]
    return shorten(value, 5000) if isinstance(value, str) and len(value) > 5000 else value


@register.filter
def task_of(run: Run) -> Any:
    """Return a run's input, or a `glimpse` of an event so large that it is stored as a file."""
    if "trigger" in run.labels and (mail := mail_in(run.input)):
        return glimpse(mail) if len(run.input_json) > 50_000 else mail
    is_abridged = "trigger" in run.labels and journal.opening(run.id).abridged
    return glimpse(run.input) if is_abridged else run.input


@register.filter
def event_of(event: e.EventArrived) -> Any:
    return (event.mailbox and mail_in(event.data)) or value_of(event.data)


@register.filter
def gist(value: Any) -> str:
    """Return a value as one short line."""
    parts = (f"{k}: {as_text(v)}" for k, v in value.items()) if isinstance(value, dict) else None
    return shorten(" · ".join(parts) if parts else as_text(value), 200)


register.filter("parsed", value_of)


@register.filter
def pretty(text: str) -> SafeString:
    """Render a text, indented if it is JSON."""
    try:
        text = jsontext.dumps(jsontext.parse(text), indent=2)
        text = text.encode("utf-8", "backslashreplace").decode()
    except (ValueError, RecursionError):
        pass
    return visible(text)


@register.filter
def when(moment: datetime | int) -> SafeString:
    """Render a past time. The page's script makes it "4 min ago", so the markup never changes."""
    return _time(moment, " data-past")


@register.filter
def deadline(moment: datetime | int) -> SafeString:
    """Render a time as `when` does, except that it may be in the future and read "in 4 min"."""
    return _time(moment, "")


def _time(moment: datetime | int, mark: str) -> SafeString:
    moment = clock.to_datetime(moment) if isinstance(moment, int) else moment
    shown = f"{moment:%Y-%m-%d %H:%M} UTC"
    return format_html('<time datetime="{}"{}>{}</time>', moment.isoformat(), mark, shown)


@register.filter
def stamp(moment: int) -> str:
    """Return a time to the second, in the viewer's zone, for finding it in a service's records."""
    return f"{timezone.localtime(clock.to_datetime(moment)):%-d %b %H:%M:%S %Z}"


@register.filter
def dollars(amount: Decimal | float | str) -> str:
    return budget.dollars(Decimal(amount or 0))


@register.filter
def percent(share: float) -> str:
    """Write a share in whole percent, but as 100 only for all and as 0 only for none."""
    share = round(share, 9)
    return f"{min(max(round(share * 100), 1), 99) if 0 < share < 1 else round(share * 100)}%"


@register.filter
def amount(number: Decimal) -> str:
    """Write a sum with all its digits."""
    return f"{number:,f}"


@register.filter
def cell(value: Any) -> str:
    return as_text(value)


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
def kind_word(item: Request | str) -> str:
    """Return the label of a request or a request kind. A held tool is stored as an outage."""
    if isinstance(item, str):
        return KIND_WORDS[item]
    return "Held tool" if item.part.startswith("changed ") else KIND_WORDS[item.kind]


@register.filter
def card_template(item: Request) -> str:
    return f"inbox/kinds/{TRAITS[item.kind].template}.html"


@register.filter
def verdicts(item: Request) -> tuple[str, ...]:
    return TRAITS[item.kind].verdicts


@register.filter
def past_tense(verdict: str) -> str:
    return PAST_TENSE.get(verdict, verdict)


@register.filter
def pairs(mapping: dict[str, Any] | None) -> list[tuple[str, Any]]:
    """Return a mapping's items. In a template, `.items` would find a key of that name first."""
    return list((mapping or {}).items())


@register.filter
def split(text: str) -> list[str]:
    return text.split()


@register.filter
def history_url(subject: str) -> str:
    """Return the address of a definition's history, from `section/name/version`."""
    section, name, version = subject.split("/")
    return f"{reverse('definition_history', args=[section, name])}?upto={version}"
