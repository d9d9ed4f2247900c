"""Writing the audit, in the transaction of what it tells of. The signed journal is the evidence."""

import uuid
from collections.abc import Iterable
from typing import Any

from approvals.actors import Actor
from runs.core.values import search_terms
from runs.core.values.sentences import shorten
from runs.models import Activity, Run
from runs.system import clock

KINDS = {
    "effect": "Effect",
    "decision": "Decision",
    "budget": "Re-authorization",
    "steering": "Steering",
    "halt": "Halt",
    "configuration": "Configuration",
    "account": "Account",
}
LONGEST_DETAIL = 1000
_SEARCHED_CHARACTERS = 20_000


def of_person(actor: Actor, kind: str, summary: str, detail: str = "", **fields: str) -> None:
    """Write the audit line of an action that belongs to no run."""
    write(kind, [actor.name], summary, detail, at=clock.now(), **fields)


def write(
    kind: str,
    people: Iterable[str],
    summary: str,
    detail: str = "",
    *,
    at: int,
    also: str = "",
    **fields: Any,
) -> None:
    """Write one line. `also` is more text by which it can be found."""
    people, title = list(people), title_of(fields.get("run_id"))
    Activity.objects.create(
        **{"id": uuid.uuid4()} | fields,
        kind=kind,
        people=people,
        summary=summary,
        detail=shorten(detail, LONGEST_DETAIL),
        created_at=clock.to_datetime(at),
        terms=terms_of(summary, detail, also, fields.get("tool", ""), *people, title),
    )


def title_of(run_id: uuid.UUID | None) -> str:
    return "".join(Run.objects.filter(id=run_id).values_list("title", flat=True) if run_id else ())


def terms_of(*texts: str) -> str:
    return search_terms.vector(search_terms.of(*(text[:_SEARCHED_CHARACTERS] for text in texts)))
