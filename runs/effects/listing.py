"""Finding effects, which are lines of the audit, and reading what they were answered."""

import re
import uuid
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from django.db import connection
from django.db.models import BooleanField, Exists, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.db.models.functions import Left

from approvals.actors import Actor
from approvals.errors import Invalid, NotFound
from runs import access
from runs.core.format import entries as e
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.effects import sampling
from runs.execution import tree_calls
from runs.models import Activity, JournalEntry, Output, Undo

HAPPENED = ("done", "happened")
MOST_AT_ONCE = 1000
Standing = Literal["right", "wrong", "unreviewed", "sampled", "to_review", "undone", "not_undone"]

_COMPARISON = re.compile(r"\s*(.+?)\s*(>=|<=|!=|==|=|>|<|~)\s*(.*?)\s*", re.DOTALL)
_NUMBER = re.compile(r"-?\d{1,100}(\.\d{1,100})?", re.ASCII)
_ARGUMENTS = "nullif(runs_activity.arguments_json, '')::jsonb"
# The undo's own line in the audit is the first to know, and its row outlasts that line.
_ITS_UNDO = Activity.objects.filter(
    run=OuterRef("undo__run"), subject=OuterRef("undo__call"), outcome__in=HAPPENED
)
IS_UNDONE = Q(undo__isnull=False) & (Q(undo__state=Undo.State.DONE) | Q(Exists(_ITS_UNDO)))
_TOTALS = """
SELECT tool, count(*), count(*) FILTER (WHERE is_undone) FROM ({chosen}) AS effect
GROUP BY tool ORDER BY 2 DESC, 1
"""
_SUMS = """
SELECT tool, key, coalesce(arguments ->> 'currency', ''), sum(value::numeric),
    coalesce(sum(value::numeric) FILTER (WHERE NOT is_undone), 0)
FROM (SELECT *, nullif(arguments_json, '')::jsonb AS arguments FROM ({chosen}) AS e) AS effect,
    jsonb_each(arguments)
WHERE jsonb_typeof(value) = 'number' GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
"""
# Arguments whose sum would mean nothing.
_NO_AMOUNT = re.compile(
    r"(?i:(^|_)(id|number|no|order|ticket|invoice|customer|account|zip|version|year|days|percent"
    r"|rate)$)|[a-z]Id$"
)


@dataclass(frozen=True)
class EffectFilter:
    """A choice of effects. `run` stands for its whole tree below it."""

    agent: str = ""
    version: int | None = None
    tool: str = ""
    rule: str = ""
    run: uuid.UUID | str = ""
    since: datetime | None = None
    until: datetime | None = None
    # Each as `cents > 5000`, `order = 1042` or `reason ~ late`.
    arguments: tuple[str, ...] = ()
    standing: Standing | None = None


@dataclass(frozen=True)
class Total:
    """One tool's effects that happened. A sum is of one argument, in one currency if it has any."""

    tool: str
    count: int
    undone: int
    # The argument, its currency, its sum, and its sum without the effects that are undone.
    sums: list[tuple[str, str, Decimal, Decimal]]


def effects_for(actor: Actor, chosen: EffectFilter | None = None) -> QuerySet[Activity]:
    """Return the effects that the actor may see and that match, each with `is_undone`."""
    chosen = chosen or EffectFilter()
    rows = access.activities_for(actor).filter(kind="effect").exclude(outcome="not_happened")
    wanted = {
        "agent": chosen.agent,
        "version": chosen.version,
        "tool": chosen.tool,
        "created_at__gte": chosen.since,
        "created_at__lt": chosen.until,
    }
    rows = rows.filter(**{key: value for key, value in wanted.items() if value not in (None, "")})
    if chosen.rule:
        rows = rows.filter(Q(rules__contains=[chosen.rule]) | Q(_was_asked_by(chosen.rule)))
    if chosen.run:
        rows = rows.filter(run__in=tree_calls.with_below(access.run_get(actor, chosen.run).id))
    rows = rows.filter(*map(_argument_test, chosen.arguments)).annotate(is_undone=IS_UNDONE)
    return rows.filter(_standing(chosen.standing)) if chosen.standing else rows


def effects_get(actor: Actor, ids: Collection[uuid.UUID | str]) -> QuerySet[Activity]:
    """Return the effects with these ids. Raises `NotFound` unless the actor may see every one."""
    if not 0 < len(ids) <= MOST_AT_ONCE:
        raise Invalid("invalid", f"Choose from 1 to {MOST_AT_ONCE:,} effects.")
    given = {access.parsed_id(each): str(each) for each in ids}
    rows = effects_for(actor).filter(id__in=given)
    for missing in given.keys() - set(rows.values_list("id", flat=True)):
        name = shorten(given[missing], 80)
        raise NotFound("not_found", f"There is no effect {name}, or it is not yours to see.")
    return rows


def totals(effects: QuerySet[Activity]) -> list[Total]:
    """Count and add up those of these effects that happened."""
    columns = effects.filter(outcome__in=HAPPENED).values("tool", "arguments_json", "is_undone")  # type: ignore[misc]
    chosen, values = columns.order_by().query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(_TOTALS.format(chosen=chosen), values)
        found = {tool: Total(tool, count, undone, []) for tool, count, undone in cursor.fetchall()}
        cursor.execute(_SUMS.format(chosen=chosen), values)
        for tool, argument, currency, amount, net in cursor.fetchall():
            if tool in found and not _NO_AMOUNT.search(argument):
                found[tool].sums.append((argument, currency, amount, net))
    return list(found.values())


def receipts_of(effects: Iterable[Activity]) -> dict[uuid.UUID, e.CallReceipt | e.LateReceipt]:
    """Return the service's answer to each effect that has one, by the effect's id."""
    rows = JournalEntry.objects.filter(reports__in=[each.id for each in effects])
    entries = (e.decode(kind, data) for kind, data in rows.values_list("kind", "data"))
    return {
        uuid.UUID(x.attempt): x for x in entries if isinstance(x, e.CallReceipt | e.LateReceipt)
    }


def result_in(
    effect: Activity, receipt: e.CallReceipt | e.LateReceipt, longest: int = 2**30
) -> Any:
    """Return what the service said in a receipt, up to a length, and as JSON if it is."""
    text = receipt.text
    if digest := getattr(receipt, "structured", None) or receipt.output:
        stored = Output.objects.filter(run=effect.run_id, digest=digest)
        text = stored.values_list(Left("text", longest), flat=True).get()
    return jsontext.value_of(text)


def argument_in(test: str) -> str:
    """Return the name of the argument that a valid test such as `address.city = Bonn` reads."""
    found = _COMPARISON.fullmatch(test)
    return found[1].removeprefix("args.").partition(".")[0] if found else ""


def _was_asked_by(rule: str) -> RawSQL:
    asked = """EXISTS (SELECT FROM approvals_request AS asked
        WHERE asked.subject = runs_activity.run_id AND asked.part = runs_activity.subject
        AND asked.kind = 'approval' AND asked.facts_json::jsonb -> 'rules' -> %s IS NOT NULL)"""
    return RawSQL(asked, [rule], BooleanField())


def _argument_test(text: str) -> RawSQL:
    """Return the condition for a text such as `cents > 5000`. Raises `Invalid`."""
    if not (found := _COMPARISON.fullmatch(text)) or found[3].startswith(("<", ">", "=")):
        how = "Write it as order = 1042, cents > 5000 or reason ~ late."
        raise Invalid("invalid", f"“{shorten(text, 80)}” compares nothing. {how}")
    name, operator, value = found[1].removeprefix("args."), found[2], found[3].strip("'\"")
    path, as_text = name.split("."), f"{_ARGUMENTS} #>> %s::text[]"
    is_a_number = bool(_NUMBER.fullmatch(value))
    as_number = f"CASE WHEN {as_text} ~ '^{_NUMBER.pattern}$' THEN ({as_text})::numeric END"
    if operator == "~":
        return RawSQL(f"strpos(lower({as_text}), lower(%s)) > 0", [path, value], BooleanField())
    if operator in ("=", "==", "!="):
        # The order "007" is not the order "7", but 12.50 is 12.5.
        test = f"({as_text} = %s OR {_ARGUMENTS} #> %s::text[] = to_jsonb(%s::numeric))"
        test += " IS NOT TRUE" if operator == "!=" else " IS TRUE"
        return RawSQL(test, [path, value, path, value if is_a_number else None], BooleanField())
    if not is_a_number:
        how = "Write it with digits and a point only, as 1250.50."
        raise Invalid(
            "invalid", f"{operator} needs a number, and not “{shorten(value, 80)}”. {how}"
        )
    return RawSQL(f"{as_number} {operator} %s::numeric", [path, path, value], BooleanField())


def _standing(name: Standing) -> Q:
    unreviewed = Q(review=None, outcome__in=HAPPENED)
    match name:
        case "right" | "wrong":
            return Q(review__verdict=name)
        case "unreviewed":
            return unreviewed
        case "sampled":
            return sampling.drawn()
        case "to_review":
            return sampling.drawn() & unreviewed
        case "undone":
            return Q(is_undone=True)
        case "not_undone":
            return Q(review__verdict="wrong", is_undone=False)
