"""Finding the sources of a call's values, by feeding journals to `core.tools.value_sources`.

Postgres filters out the entries that cannot contain any of the values.
"""

import uuid
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from django.db import connection

from runs import journal
from runs.config import catalog
from runs.config.tool import Tool
from runs.core.cel.expressions import variables
from runs.core.format import entries as e
from runs.core.state.call_state import Call
from runs.core.tools import value_sources
from runs.core.values import jsontext
from runs.core.values.jsontext import dumps
from runs.core.values.whole_values import Sought, Value
from runs.execution import fork_effects
from runs.models import Output

MOST_ON_A_CARD, MOST_SOURCES = 500, 4
# With more clues than this, nearly every entry matches one, so filtering is pointless.
_MOST_CLUES = 30

# An entry about a call starts with its id. A call's own entries are needed if its result may have
# a value, if it was edited, or if it may have planted a value outside.
_LIKELY = """
WITH outputs AS MATERIALIZED (
    SELECT digest FROM runs_output WHERE run_id = %(run)s AND text LIKE ANY(%(clues)s)
), own AS MATERIALIZED (
    SELECT seq, kind, split_part(left(data, 60), '"', 4) AS call,
        kind = ANY(%(sources)s) AND (
            kind IN ('run_started', 'run_upgraded') OR data LIKE ANY(%(clues)s)
            OR EXISTS (SELECT FROM outputs) AND EXISTS (
                SELECT FROM regexp_matches(data, '"(?:output|structured)":"(\\w+)"', 'g') AS named
                WHERE named[1] IN (SELECT digest FROM outputs)
            )
        ) AS is_likely,
        kind = 'call_admitted'
            AND (data LIKE '%%"effect":"write"%%' OR data LIKE '%%"effect":"idempotent"%%')
            OR kind = 'child_started' AND data NOT LIKE '%%"node":%%' AS may_plant
    FROM runs_journalentry WHERE run_id = %(run)s AND seq <= %(upto)s AND kind = ANY(%(kinds)s)
)
SELECT seq, own.kind, data, call IN (SELECT call FROM own WHERE may_plant)
FROM own JOIN runs_journalentry AS entry USING (seq)
WHERE run_id = %(run)s AND (is_likely OR own.kind = ANY(%(calls)s) AND (
    call = ANY(%(also)s::text[])
    OR call IN (SELECT call FROM own WHERE is_likely OR may_plant OR kind = 'call_edited')
)) ORDER BY seq
"""


def for_card(writer: journal.JournalWriter, call: Call, tool: Tool | None) -> dict[str, Any]:
    """Return a request's facts about sources: where each id, address and amount came from."""
    if not tool:
        return {}
    found = value_sources.worth_tracing(
        jsontext.parse(call.arguments), tool.input_schema, tool.input_schema
    )
    values = list({dumps(value): value for value in found}.values())
    tracer = _traced(writer, call.id, values[:MOST_ON_A_CARD])
    traced = [
        {
            "value": value_sources.as_stored(value),
            "found": [*map(asdict, tracer.sources_of(value)[:MOST_SOURCES])],
        }
        for value in values[:MOST_ON_A_CARD]
    ]
    return {"sources": traced} | ({"untraced": more} if (more := len(values) - len(traced)) else {})


def for_rule(writer: journal.JournalWriter, call_id: str, arguments: Any) -> Any:
    """Return a rule's `sources`: the arguments, with each value replaced by its sources' names."""
    values = {dumps(leaf): leaf for leaf in _values_in(arguments) if value_sources.is_a_value(leaf)}
    tracer = _traced(writer, call_id, list(values.values()))

    def names(value: Value) -> list[str]:
        return list(dict.fromkeys(source.for_rules for source in tracer.sources_of(value)))

    return value_sources.shaped_like(arguments, names)


def texts_at(source: value_sources.Source) -> list[str]:
    """Return the texts in which a source was found."""
    run_id = uuid.UUID(source.run)
    entry = journal.read_each(run_id, [source.seq])[source.seq]
    return value_sources.texts_of(entry, source.kind, lambda digest: _stored_text([run_id], digest))


def _traced(
    writer: journal.JournalWriter, call_id: str, values: list[Value]
) -> value_sources.Tracer:
    """Return a tracer that has read every entry from which the call could have these values."""
    inherited = fork_effects.inherited_by(writer.heir) if writer.state.relations.has_origin else {}
    runs = [*map(uuid.UUID, inherited), writer.run_id]
    tracer = value_sources.Tracer(
        [*map(Sought, values)], lambda d: writer.outputs.get(d) or _stored_text(runs, d), set()
    )
    if not values:
        return tracer
    tracer.task_made_by = _maker_of_the_task(writer.state.relations.above)
    for origin, upto in inherited.items():
        for seq, entry in _likely_entries(uuid.UUID(origin), upto, tracer):
            tracer.add(origin, seq, entry)
    unsaved = [(record.seq, record.entry) for record in writer.records]
    also = [call_id, *(getattr(entry, "call", None) or "" for _, entry in unsaved)]
    tracer.effects |= {
        x.call for _, x in unsaved if isinstance(x, e.CallAdmitted) and x.effect in e.EFFECTS
    }
    own = [*_likely_entries(writer.run_id, writer.committed.seq, tracer, also), *unsaved]
    written_at = _written_at(writer, call_id, own)
    for seq, entry in own:
        is_its_own = isinstance(entry, e.CallProposed | e.CallEdited) and entry.call == call_id
        if seq < written_at or is_its_own:
            tracer.add(str(writer.run_id), seq, entry)
    return tracer


def _maker_of_the_task(above: tuple[e.Ancestor, ...]) -> str:
    """Return the name of the nearest agent or flow above that composed this run's task, or "".

    A flow that only passed on parts of its own input does not count.
    """
    for each in reversed(above):
        if not each.node:
            return each.agent
        flow = catalog.flow_version(journal.state_of_id(uuid.UUID(each.run)).setup.agent_version)
        node = flow.nodes.get(each.node)
        if not node or any(variables(x) & flow.nodes.keys() for x in node.expressions.values()):
            return each.agent
    return ""


def _written_at(writer: journal.JournalWriter, call_id: str, own: list[tuple[int, e.Entry]]) -> int:
    """Return the number of the entry at which the model began the turn that has this call.

    What arrived while the model was writing cannot be where it took a value from.
    """
    proposed = next(seq for seq, x in own if isinstance(x, e.CallProposed) and x.call == call_id)
    if not writer.state.setup.has_model:
        return proposed
    turns = journal.read(
        writer.run_id, upto=proposed, kinds=[e.ModelCalled], backwards=True, limit=1
    )
    return turns[0].seq if turns else proposed


def _likely_entries(
    run_id: uuid.UUID, upto: int, tracer: value_sources.Tracer, also: Iterable[str] = ()
) -> list[tuple[int, e.Entry]]:
    """Return the stored entries that may contain a sought value, and those of their calls.

    It also tells the tracer which of the calls are effects.
    """
    clues = {clue for each in tracer.sought for clue in each.clues}
    known: dict[str, Any] = {
        "run": run_id,
        "upto": upto,
        "clues": [f"%{clue}%" for clue in clues] if len(clues) <= _MOST_CLUES else ["%"],
        "sources": [kind.kind for kind in value_sources.SOURCES],
        "calls": [kind.kind for kind in value_sources.CALLS],
        "kinds": [
            kind.kind for kind in (*value_sources.SOURCES, *value_sources.CALLS, e.CallAdmitted)
        ],
        "also": list(also),
    }
    with connection.cursor() as cursor:
        cursor.execute(_LIKELY, known)
        rows = [(seq, e.decode(kind, data), is_effect) for seq, kind, data, is_effect in cursor]
    tracer.effects |= {
        x.call
        for _, x, is_effect in rows
        if is_effect and isinstance(x, e.CallSent | e.ChildStarted)
    }
    return [(seq, entry) for seq, entry, _ in rows]


def _values_in(value: Any) -> Iterable[Any]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _values_in(item)]
    return [value]


def _stored_text(runs: list[uuid.UUID], digest: str) -> str:
    output = Output.objects.filter(run__in=runs, digest=digest).first()
    return output.text if output else catalog.blob(digest)
