"""Which effects a page's URL or form means."""

import re
from typing import Any, cast

from django.db.models import QuerySet
from django.http import HttpRequest, QueryDict

from approvals.actors import Actor
from approvals.errors import Conflict, Invalid
from console.accounts.page_access import checked, posted
from console.pages.common.numbers import whole_or_zero
from console.pages.common.periods import Period
from runs import access
from runs.config.problems import suggestion
from runs.core.values import jsontext
from runs.effects import listing
from runs.models import Activity

_AND = re.compile(r";|\s(?:and|&&)\s(?=\s*[\w.]+\s*[<>=!~])", re.IGNORECASE)
STANDINGS: dict[listing.Standing, str] = {
    "unreviewed": "Not reviewed",
    "to_review": "Put up for review",
    "sampled": "In the random sample",
    "right": "Right",
    "wrong": "Wrong",
    "not_undone": "Wrong, not undone",
    "undone": "Undone",
}


def period_of(query: QueryDict) -> Period:
    """Totals over all time take long, so the bare page has the last week."""
    return Period.of(query, "" if query.keys() - {"after"} else "7d")


def matching(actor: Actor, query: QueryDict) -> QuerySet[Activity]:
    """Return the effects that a URL's filters select."""
    text = {key: checked(query.get(key, ""), key, 1000) for key in ("agent", "tool", "rule", "run")}
    period, standing = period_of(query), query.get("review")
    chosen = listing.EffectFilter(
        **cast(Any, text),
        version=whole_or_zero(query.get("version", "").strip()) or None,
        since=period.start,
        until=period.end,
        arguments=_tests_in(query),
        standing=next((each for each in STANDINGS if each == standing), None),
    )
    effects = listing.effects_for(actor, chosen)
    if undoing := query.get("undoing"):
        effects = effects.filter(undo__approval=access.parsed_id(undoing))
    return effects.filter(run__is_practice=False) if query.get("only") == "real" else effects


def doubt_about(actor: Actor, query: QueryDict) -> str:
    """Return a sentence if a filter names an argument that none of the newest effects has."""
    rest = query.copy()
    rest["where"] = ""
    newest = matching(actor, rest).order_by("-created_at").values_list("arguments_json", flat=True)
    known = {name for text in newest[:1000] for name in jsontext.parse(text or "{}")}
    for name in map(listing.argument_in, _tests_in(query)):
        if known and name not in known:
            lacking = f"None of the newest of these effects has an argument `{name}`"
            return f"{lacking}; {suggestion(name, sorted(known), 'arguments')}"
    return ""


def _tests_in(query: QueryDict) -> tuple[str, ...]:
    tests = tuple(filter(str.strip, _AND.split(checked(query.get("where", ""), "condition", 1000))))
    if len(tests) > 10:
        raise Invalid("invalid", "Give up to 10 conditions.")
    return tests


def all_that_match(actor: Actor, query: QueryDict) -> list[str]:
    """Return the ids of the effects that match. Raises `Invalid` if they are too many."""
    most = listing.MOST_AT_ONCE
    ids = list(matching(actor, query).values_list("id", flat=True)[: most + 1])
    if len(ids) > most:
        raise Invalid(
            "too_many", f"Over {most:,} effects match. Narrow the filters, such as by time."
        )
    return [str(each) for each in ids]


def picked(request: HttpRequest, actor: Actor) -> list[str]:
    """Return the ids of the ticked effects, or of all that match if that was asked for."""
    if not (shown := posted(request, "all", 9)):
        return request.POST.getlist("id")
    ids = all_that_match(actor, request.GET)
    if len(ids) != whole_or_zero(shown):
        message = f"Nothing was done: {len(ids):,} effects match now. Reload the page to see them."
        raise Conflict("edited_meanwhile", message)
    return ids
