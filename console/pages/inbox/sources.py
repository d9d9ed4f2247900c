"""Where a request's values came from: the note beside each, and the page that shows the place."""

import uuid
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from approvals.actors import Actor, Permission
from approvals.errors import NotFound
from approvals.models import Request
from console.accounts.page_access import page
from console.readable.text import visible
from console.readable.values import Note
from runs import access, journal
from runs.core.tools import value_sources
from runs.core.tools.value_sources import Kind, Source
from runs.core.values import jsontext
from runs.core.values.whole_values import Haystack, Sought
from runs.execution import provenance

NOWHERE = "appears nowhere"
MOST_BESIDE, MOST_PLACES, CHARACTERS_AROUND = 2, 3, 500
_WORDS = {
    Kind.TOOL: "from {}",
    Kind.TASK: "from the task",
    Kind.MESSAGE: "from {}'s message",
    Kind.EDIT: "typed by {}",
    Kind.INSTRUCTIONS: "from its instructions",
    Kind.NOTE: "from a note in {}",
    Kind.EVENT: "from outside, through {}",
    Kind.FILE: "from outside, in a file",
    Kind.ERROR: "from an error of {}",
    Kind.DELEGATION: "from a task that {} made",
}
_DOUBTFUL = (Kind.EVENT, Kind.FILE, Kind.ERROR)
_LINK = (
    '<a class="{}" href="{}" hx-get="{}" hx-target="#place-body" title="{}" '
    'data-opens="place">{}</a>'
)


@dataclass
class Notes:
    """The notes on the sources of one request's values, as one actor sees them."""

    request: Request
    actor: Actor

    @cached_property
    def found(self) -> dict[str, list[Source]]:
        """The sources of each traced value, by the value's JSON."""
        traced = self.request.facts.get("sources", [])
        return {jsontext.dumps(each["value"]): Source.all_in(each) for each in traced}

    @property
    def unsourced(self) -> int:
        """The number of values that appear nowhere in the run."""
        return sum(not found for found in self.found.values())

    def on(self, value: Any) -> Note | None:
        """Return the note to show with a value, or None if the value was not traced."""
        if not (self.found and value_sources.is_a_value(value)):
            return None
        if (found := self.found.get(jsontext.dumps(value_sources.as_stored(value)))) is None:
            return self._on_a_text(value) if isinstance(value, str) else None
        if not found or found[0].kind in _DOUBTFUL:
            return Note(self._beside(value, found))
        linked = partial(self._link, value, 0, found[0], "placed")
        return Note(self._beside(value, found), words_for(found[0]), linked)

    def _on_a_text(self, text: str) -> Note | None:
        """Return a note that lists the traced values inside a longer text."""
        inside = [each for each in value_sources.inside(text) if jsontext.dumps(each) in self.found]
        rows = ((visible(v), self._beside(v, self.found[jsontext.dumps(v)])) for v in inside)
        listed = format_html_join("", "<li>{}{}</li>", rows)
        markup = format_html('<ul class="within" aria-label="In this text">{}</ul>', listed)
        return Note(markup) if inside else None

    def _beside(self, value: Any, found: list[Source]) -> SafeString:
        """Return the markup beside a value: links to its first sources, or a warning."""
        if not found:
            return format_html(' <span class="source doubtful">{}</span>', NOWHERE)
        links = (
            (self._link(value, n, s, "source" + " doubtful" * (s.kind in _DOUBTFUL), words_for(s)),)
            for n, s in enumerate(found[:MOST_BESIDE])
        )
        return format_html_join("", " {}", links)

    def _link(self, value: Any, number: int, source: Source, kind: str, text: str) -> SafeString:
        text = text if isinstance(text, SafeString) else visible(text)
        if not self.actor.may(Permission.SEE_ALL):
            return format_html('<span class="{}">{}</span>', kind, text)
        address = f"/inbox/{self.request.id}/sources/{_key_of(value)}/{number}"
        return format_html(_LINK, kind, address, address, "Show the place", text)


def words_for(source: Source) -> str:
    """Return a source in words, such as "from the task"."""
    return _WORDS[source.kind].format(source.name)


@page(Permission.SEE_ALL)
def place(
    request: HttpRequest, actor: Actor, request_id: uuid.UUID, key: str, number: int
) -> HttpResponse:
    """Show where one of a request's values appears in a source, with the text around it."""
    item = access.request_get(actor, request_id)
    traced = [each for each in item.facts.get("sources", []) if _key_of(each["value"]) == key]
    if not (traced and number < len(traced[0]["found"])):
        raise NotFound("not_found", "This request no longer has that value. It may be edited.")
    source, sought = Source.all_in(traced[0])[number], Sought(traced[0]["value"])
    run = access.run_get(actor, source.run)
    context = {
        "item": item,
        "value": sought.value,
        "source": source,
        "words": words_for(source),
        "run": run,
        "at": journal.read(run.id, after=source.seq - 1, limit=1)[0].at,
        "excerpts": next(filter(None, (_excerpts(sought, t) for t in provenance.texts_at(source)))),
    }
    return render(request, "inbox/place.html", context)


def _excerpts(sought: Sought, text: str) -> list[tuple[str, str, str]]:
    """Return the first few places of a value in a text, each as (before, value, after)."""
    parsed = jsontext.value_of(text)
    if Haystack(parsed).path_of(sought) is None:
        return []
    shown = parsed if isinstance(parsed, str) else "\n".join(_lines(parsed))
    # In JSON, the text "5" is also found as the number 5.0.
    spans = list(islice(sought.spans_in(shown), 50)) or [
        *islice(Sought(jsontext.value_of(str(sought.value))).spans_in(shown), 1)
    ]
    excerpts: list[tuple[str, str, str]] = []
    shown_upto = 0
    for start, end in spans or [(0, 0)]:
        if start >= shown_upto and len(excerpts) < MOST_PLACES:
            first, shown_upto = max(shown_upto, start - CHARACTERS_AROUND), end + CHARACTERS_AROUND
            before = "…" * bool(first) + shown[first:start]
            after = shown[end:shown_upto] + "…" * (shown_upto < len(shown))
            excerpts.append((before, shown[start:end], after))
    return excerpts


def _lines(value: Any, indent: str = "") -> list[str]:
    """Lay a value out like YAML but without escapes, so that texts read as they do in the call."""
    if not (isinstance(value, dict | list) and value):
        return [indent + (value if isinstance(value, str) else jsontext.dumps(value, spaced=True))]
    lines = []
    for name, item in value.items() if isinstance(value, dict) else (("", x) for x in value):
        inner = _lines(item, f"{indent}  ")
        if isinstance(value, list):
            lines += [f"{indent}- {inner[0].removeprefix(f'{indent}  ')}", *inner[1:]]
        elif isinstance(item, dict | list) and item:
            lines += [f"{indent}{name}:", *inner]
        else:
            lines.append(f"{indent}{name}: {inner[0].removeprefix(f'{indent}  ')}")
    return lines


def _key_of(value: Any) -> str:
    """Return a digest that stands for a value in a URL.

    URLs end up in logs, where a value such as a customer's mail address must not.
    """
    return jsontext.digest(jsontext.dumps(value_sources.as_stored(value)))[:16]
