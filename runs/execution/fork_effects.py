"""The effects of a run's relatives, which it must not repeat unawares.

Its relatives are its origins, their forks, and the runs that follow any of them on a thread.
"""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from django.db import connection

from runs import journal
from runs.core.format import entries as e
from runs.core.state.call_state import Call
from runs.core.tools import call_history
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.models import Run
from runs.system.advisory_locks import Lock
from runs.visibility import WITHHELD, Audience

_DESCENDANTS = """
WITH RECURSIVE line (id) AS (
    SELECT %s::uuid
    UNION ALL
    SELECT run.id FROM line, runs_run AS run
    WHERE run.forked_from_id = line.id OR run.follows_id = line.id
) SELECT id FROM line
"""


@dataclass(frozen=True)
class MadeEffect:
    """An effect that happened, or may have."""

    run: uuid.UUID
    call: str
    seq: int
    past: call_history.Past

    @property
    def name(self) -> str:
        return f"{self.run}/{self.call}"

    @property
    def arguments(self) -> str:
        return jsontext.dumps(self.past.args)

    def __str__(self) -> str:
        what = f"{self.past.tool} {shorten(self.arguments, 300)}"
        if self.past.is_undone:
            return f"{what}, which a person has since undone"
        if self.past.outcome != "done":
            return f"{what}, which may have happened"
        return f"{what}, which answered {shorten(self.past.text or 'nothing', 300)}"


@dataclass(frozen=True)
class Withheld(MadeEffect):
    """An effect of a closed agent, of which only its existence may be told.

    `run` is the run that was asked about, above the closed one, so that a link to it opens.
    """

    made_as: str

    @property
    def name(self) -> str:
        return self.made_as

    def __str__(self) -> str:
        verb = "made" if self.past.outcome == "done" else "may have made"
        return f"A run that was delegated to {verb} an effect. {WITHHELD}"


def visible_to(
    audience: Audience, run_id: uuid.UUID, effects: Iterable[MadeEffect]
) -> list[MadeEffect]:
    """Return effects of a run's tree, withholding the details that the audience may not read."""
    effects = list(effects)
    agents = dict(Run.objects.filter(id__in={m.run for m in effects}).values_list("id", "agent"))
    return [
        made
        if audience.may_see(agents[made.run])
        else Withheld(
            run_id, "", made.seq, call_history.Past("", None, outcome=made.past.outcome), made.name
        )
        for made in effects
    ]


def made_by(run_id: uuid.UUID) -> Iterator[MadeEffect]:
    """Yield the effects of a run and its children, each child's at the call that started it.

    Closed agents' effects are included, so pass them through `visible_to` before quoting any.
    """
    calls, proposed, children = call_history.CallHistory(str), {}, {}
    for seq, _, entry in journal.read(
        run_id, kinds=[*call_history.KINDS, e.ChildStarted, e.ItemStarted]
    ):
        calls.add(entry)
        if isinstance(entry, e.CallProposed):
            proposed[entry.call] = seq
        elif isinstance(entry, e.ChildStarted):
            children[entry.call] = uuid.UUID(entry.child)
    for call, past in calls.all().items():
        if past.is_effect and past.was_sent and past.outcome in ("done", "unknown", "pending"):
            yield MadeEffect(run_id, call, proposed[call], past)
        elif call in children:
            yield from (replace(made, seq=proposed[call]) for made in made_by(children[call]))


def with_relatives(run_id: uuid.UUID) -> list[uuid.UUID]:
    """Return the ids of a run and of all its relatives."""
    with connection.cursor() as cursor:
        cursor.execute(_DESCENDANTS, [_first_origin(run_id)])
        return sorted(each for (each,) in cursor.fetchall())


def inherited_by(run_id: uuid.UUID) -> dict[str, int]:
    """Map each of a run's origins to the number of the last entry inherited from that origin."""
    return {
        entry.origin: entry.seq
        for heir in (*Run.ancestors_of(run_id), run_id)
        for _, _, entry in journal.read(heir, upto=2, kinds=[e.Inherited])
        if isinstance(entry, e.Inherited)
    }


def may_repeat(run_id: uuid.UUID, writer: journal.JournalWriter, call: Call) -> list[MadeEffect]:
    """Return the relatives' effects that this call may repeat, as its card may show them.

    Relatives may send at the same moment, so this also adds a check to the next commit. The call's
    intent raises `Overtaken` if a relative has made another such effect meanwhile.
    """
    audience = Audience(writer.state.agent)
    found = _made_by_relatives(audience, run_id, call)

    def check() -> None:
        if (leaving := writer.state.effect_in_flight) and leaving.id == call.id:
            Lock.FORKS.take(_first_origin(run_id))
            now = _made_by_relatives(audience, run_id, call)
            if {made.name for made in now} - {made.name for made in found}:
                raise journal.Overtaken

    writer.other_writes.append(check)
    return found


def _first_origin(run_id: uuid.UUID) -> uuid.UUID:
    return next(iter(Run.ancestors_of(run_id)), run_id)


def _made_by_relatives(audience: Audience, run_id: uuid.UUID, call: Call) -> list[MadeEffect]:
    """Return the relatives' effects that resemble this call.

    A settled effect in this run's own conversation must have the same arguments. For any other,
    the same tool is enough: a model that takes a step again rarely words its call the same way.
    """
    inherited, same = inherited_by(run_id), jsontext.fingerprint(call.tool, call.arguments)
    found = []
    for relative in with_relatives(run_id):
        if relative != run_id:
            known_upto = inherited.get(str(relative), 0)
            alike = (
                made
                for made in made_by(relative)
                if made.past.tool == call.tool
                if made.seq > known_upto
                or made.past.outcome != "done"
                or jsontext.fingerprint(call.tool, made.arguments) == same
            )
            found += visible_to(audience, relative, alike)
    return found
