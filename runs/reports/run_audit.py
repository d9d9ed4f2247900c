"""The audit's lines about a run: its effects, the votes on it, and what people did to it."""

import uuid
from collections.abc import Iterable
from typing import Any, assert_never

from django.db.models import F, Func, Value
from django.db.models.functions import Cast

from approvals.models import Request, Vote
from runs.core.format import entries as e
from runs.core.state import audit_lines
from runs.core.state.run_state import State
from runs.core.values.sentences import shorten
from runs.models import Activity, Run
from runs.models.reports import Terms
from runs.reports import audit
from runs.system import clock

# The part of the journal's statement that writes the plain lines of the runs which it has moved.
WRITE_FOR_MOVED = """
audited AS (
    INSERT INTO runs_activity (
        run_id, id, created_at, kind, people, summary, detail, outcome, agent, tool, rules, subject,
        terms, arguments_json, version
    )
    SELECT moved.id, line.id, created_at, kind, people, summary, detail, outcome, agent, tool,
        rules, subject, terms, arguments_json, moved.version
    FROM moved JOIN json_to_recordset(%(sent)s::json) AS line (
        n int, id uuid, created_at timestamptz, kind text, people jsonb, summary text, detail text,
        outcome text, agent text, tool text, rules jsonb, subject text, terms tsvector,
        arguments_json text
    ) USING (n)
), endings AS (
    SELECT line.* FROM moved JOIN json_to_recordset(%(ended)s::json)
        AS line (n int, id uuid, outcome text, detail text, terms tsvector) USING (n)
), settled AS (
    UPDATE runs_activity AS old
    SET outcome = new.outcome, detail = new.detail, terms = old.terms || new.terms
    FROM endings AS new WHERE old.id = ANY(ARRAY(SELECT id FROM endings)) AND old.id = new.id
)"""


def are_plain(lines: list[audit_lines.AuditLine], before: State) -> bool:
    """Whether these lines only send effects, or give the receipt of an effect's only attempt."""
    for line in lines:
        if isinstance(line, audit_lines.Ended) and line is lines[0]:
            call = before.find_call(line.call)
            is_the_only = call and max(call.attempts.doubts, call.attempts.possible_arrivals) <= 1
            if not (is_the_only and line.outcome in ("done", "error")):
                return False
        elif not isinstance(line, audit_lines.Sent):
            return False
    return True


def row_of(line: audit_lines.AuditLine, agent: str, title: str) -> tuple[str, dict[str, Any]]:
    """Return which parameter of `WRITE_FOR_MOVED` takes a plain line, and the row for it."""
    assert not isinstance(line, audit_lines.PersonActed)
    if isinstance(line, audit_lines.Ended):
        ending = {"outcome": line.outcome, "detail": shorten(line.text, audit.LONGEST_DETAIL)}
        return "ended", {"id": line.attempt, "terms": audit.terms_of(line.text), **ending}
    call = line.call
    people = list(call.approval.by if call.approval.digest == call.admitted.digest else ())
    return "sent", {
        "id": line.attempt,
        "created_at": clock.to_datetime(line.at),
        "kind": "effect",
        "people": people,
        "summary": call.admitted.summary,
        "detail": "",
        "outcome": line.outcome,
        "agent": agent,
        "tool": call.tool,
        "rules": call.admitted.allowed_by,
        "subject": call.id,
        "arguments_json": call.arguments,
        "terms": audit.terms_of(call.admitted.summary, call.arguments, call.tool, *people, title),
    }


def of_run(run_id: uuid.UUID, agent: str, done: Iterable[audit_lines.AuditLine]) -> None:
    """Store a run's audit lines. The end of an attempt updates or removes that attempt's row."""
    where: dict[str, Any] = {"run_id": run_id, "agent": agent}
    for line in done:
        if isinstance(line, audit_lines.PersonActed):
            audit.write(line.kind, [line.by], line.summary, line.reason, at=line.at, **where)
        elif isinstance(line, audit_lines.Sent):
            title, version = Run.objects.values_list("title", "version").get(id=run_id)
            Activity.objects.create(run_id=run_id, version=version, **row_of(line, agent, title)[1])
        elif not isinstance(line, audit_lines.Ended):
            assert_never(line)
        elif line.outcome:
            if line.outcome in ("done", "happened", "not_happened"):
                # Attempts with one key are one effect, and this outcome settles them all.
                doubted = Activity.objects.filter(run=run_id, subject=line.call, outcome="unknown")
                doubted.exclude(id=line.attempt).delete()
            more = Cast(Value(audit.terms_of(line.text)), Terms())
            Activity.objects.filter(id=line.attempt).update(
                outcome=line.outcome,
                detail=shorten(line.text, audit.LONGEST_DETAIL),
                terms=Func(F("terms"), more, function="tsvector_concat"),
            )
        else:
            Activity.objects.filter(id=line.attempt).delete()


def of_vote(request: Request, vote: Vote) -> None:
    """Write the audit line of a vote."""
    agent, title = audit.agent_and_title(request.subject)
    at = clock.from_datetime(vote.at)
    audit.write(
        "decision",
        [vote.by],
        request.summary,
        vote.answer or vote.reason,
        also=request.arguments_json,
        at=at,
        outcome=vote.verdict,
        run_id=request.subject,
        agent=agent,
        title=title,
        tool=request.tool,
        rules=[
            name
            for name in request.facts.get("rules", {})
            if request.kind == "approval" and name not in e.NOT_RULES
        ],
        subject=str(request.id),
        waited_ms=at - clock.from_datetime(request.created_at) if vote.decisive else None,
    )
