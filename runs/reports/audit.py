"""Writing the audit, in the transaction of what it tells of. The signed journal is the evidence."""

import uuid
from collections.abc import Iterable
from typing import Any

from approvals.actors import Actor
from runs.core.values import search_terms
from runs.core.values.sentences import shorten
from runs.models import Activity
from runs.system import clock
from runs.system.prepared import preparing_cursor

KINDS = {
    "effect": "Effect",
    "decision": "Decision",
    "review": "Review",
    "undo": "Undo",
    "budget": "Re-authorization",
    "steering": "Steering",
    "rollout": "Draft",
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
    title: str | None = None,
    **fields: Any,
) -> None:
    """Write one line. `also` is more text by which it can be found, as is its run's `title`."""
    people = list(people)
    if title is None:
        _, title = agent_and_title(fields.get("run_id"))
    Activity.objects.create(
        **{"id": uuid.uuid4()} | fields,
        kind=kind,
        people=people,
        summary=summary,
        detail=shorten(detail, LONGEST_DETAIL),
        created_at=clock.to_datetime(at),
        terms=terms_of(summary, detail, also, fields.get("tool", ""), *people, title),
    )


def agent_and_title(run_id: uuid.UUID | None) -> tuple[str, str]:
    """Return a run's agent and title, which are empty if there is no run."""
    if not run_id:
        return "", ""
    with preparing_cursor() as cursor:
        cursor.execute("SELECT agent, title FROM runs_run WHERE id = %s", [run_id])
        agent, title = cursor.fetchone() or ("", "")
    return agent, title


def terms_of(*texts: str) -> str:
    return search_terms.vector(search_terms.of(*(text[:_SEARCHED_CHARACTERS] for text in texts)))
