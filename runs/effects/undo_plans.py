"""Working out which calls would undo some effects, and which of them cannot be undone."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery

from approvals.actors import Actor
from runs import journal
from runs.config import catalog
from runs.config.agent import AgentConfig
from runs.config.document import as_data
from runs.core.cel import expressions
from runs.core.format import entries as e
from runs.core.state.run_state import CHECKPOINT_VERSION, State
from runs.core.values import jsontext
from runs.core.values.sentences import counted, shorten
from runs.doors import admission
from runs.doors.admission import undo_consent
from runs.effects import listing
from runs.execution.context import RunContext
from runs.models import Activity, Blob, JournalEntry, Run

_UNSETTLED = "Its outcome is not known yet. If the inbox asks whether it happened, answer first."
_BEHIND = "A later effect of its run has an unknown outcome, which must be settled first."
_AN_ERROR = "The service answered it with an error. If it acted all the same, undo that by hand."
_BY_ITS_UNDO = {
    "open": "It is being undone.",
    "done": "It is already undone.",
}


class CannotUndo(Exception):
    pass


@dataclass(frozen=True)
class Row:
    """One effect, with the call that would undo it or else why there is none."""

    effect: Activity
    why_not: str = ""
    step: e.UndoStep | None = None
    tries: int = 0
    summary: str = ""
    request: dict[str, Any] = field(default_factory=dict)
    # What would keep the call from leaving at once.
    caveat: str = ""


@dataclass(frozen=True)
class Part:
    """Effects of one run that are undone by one run, whose id is `id`."""

    id: uuid.UUID
    of: Run
    rows: list[Row]


@dataclass(frozen=True)
class Plan:
    """`parts` has a list for each tree, and everything is newest first."""

    parts: list[list[Part]]
    left_out: list[Row]

    @property
    def rows(self) -> list[Row]:
        return [row for tree in self.parts for part in tree for row in part.rows]

    @property
    def digest(self) -> str:
        """What changes if any of the calls does, whatever their order."""
        steps = (row.step for row in self.rows if row.step)
        return jsontext.digest(
            jsontext.dumps(sorted([s.key, s.shown_as, s.arguments, *s.asked] for s in steps))
        )


def plan(actor: Actor, effects: QuerySet[Activity]) -> Plan:
    """Return what undoing these effects would send, under today's configuration."""
    # Two effects of one run can share a millisecond, but not a place in its journal.
    place = JournalEntry.objects.filter(reports=OuterRef("id")).values("seq")
    ordered = effects.alias(place=Subquery(place)).order_by("-created_at", "-place")
    newest_first = list(ordered.select_related("undo"))
    runs = Run.objects.in_bulk({each.run_id for each in newest_first})
    receipts, trees = listing.receipts_of(newest_first), dict[uuid.UUID, list[Activity]]()
    for effect in newest_first:
        trees.setdefault(runs[effect.run_id].root_id, []).append(effect)
    parts, left_out = [], []
    for of_a_tree in trees.values():
        rows = list(_rows(of_a_tree, runs, receipts))
        its_parts = []
        for run_id, of_a_run in groupby((r for r in rows if r.step), lambda r: r.effect.run_id):
            part, refused = _foreseen(actor, runs[run_id], list(of_a_run))
            its_parts += [part] * bool(part.rows)
            left_out += refused
        parts += [its_parts] * bool(its_parts)
        left_out += [row for row in rows if not row.step]
    return Plan(parts, left_out)


def opening(actor: Actor, part: Part, reason: str, after: uuid.UUID | None) -> e.RunStarted:
    """Return the first entry of the run that undoes a part."""
    steps = tuple(row.step for row in part.rows if row.step)
    its_agent = catalog.current().any_agent[part.of.agent]
    settings = AgentConfig.model_validate(
        {
            "model": "none",
            "instructions": "None.",
            "tools": sorted({step.tool for step in steps}),
            # Each call has its own timeout.
            "budget": {"steps": 0, "tokens": 0, "cost": 0, "effects": len(steps), "seconds": 10**7},
            "retry": as_data(its_agent.retry),
            "expires_seconds": its_agent.expires_seconds,
        }
    )
    what = steps[0].summary if len(steps) == 1 else f"{counted(len(steps), 'effect')} of {part.of}"
    above, groups = journal.opening(part.of.id).above, tuple(sorted(actor.groups))
    return e.RunStarted(
        agent=part.of.agent,
        agent_version=Blob.keep(jsontext.dumps(as_data(settings))),
        prompt="",
        input=part.of.input_json,
        budget=settings.full_budget,
        by=actor.name,
        title=shorten(f"Undo: {what}", 100),
        has_model=False,
        undoing=e.Undoing(str(part.of.id), steps, reason, above, str(after or ""), groups),
    )


def _rows(
    effects: Iterable[Activity], runs: dict[Any, Run], receipts: dict[uuid.UUID, Any]
) -> Iterator[Row]:
    is_behind = False
    for effect in effects:
        try:
            _check(effect, runs[effect.run_id], is_behind=is_behind)
            yield _row(effect, receipts.get(effect.id))
        except CannotUndo as refusal:
            is_behind |= str(refusal) == _UNSETTLED
            yield Row(effect, str(refusal))


def _check(effect: Activity, run: Run, *, is_behind: bool) -> None:
    """Raise `CannotUndo` if something other than its tool stands in the way."""
    if run.is_incompatible:
        raise CannotUndo(run.shown_detail)
    if run.kind == Run.Kind.UNDO:
        raise CannotUndo("It is itself an undo.")
    undo = getattr(effect, "undo", None)
    its_state = "done" if getattr(effect, "is_undone", False) else undo.state if undo else ""
    if why := _BY_ITS_UNDO.get(its_state):
        raise CannotUndo(why)
    in_doubt = [call for call in journal.state_of(run).calls if call.attempts.doubts]
    if effect.outcome not in listing.HAPPENED:
        is_open = any(call.id == effect.subject for call in in_doubt)
        raise CannotUndo(_UNSETTLED if is_open else _AN_ERROR)
    if is_behind or any(call.is_in_doubt for call in in_doubt):
        raise CannotUndo(_BEHIND)


def _row(effect: Activity, receipt: e.CallReceipt | e.LateReceipt | None) -> Row:
    tool = catalog.current().tools.get(effect.tool)
    if not (tool and tool.undo):
        raise CannotUndo(f"The tool {effect.tool} names no `undo`.")
    known = {"args": jsontext.parse(effect.arguments_json)}
    if any("result" in expressions.variables(each) for each in tool.undo.arguments.values()):
        if not receipt:
            raise CannotUndo("Its undo needs the service's answer, and that was lost.")
        known["result"] = listing.result_in(effect, receipt)
    try:
        arguments = expressions.evaluate_each(tool.undo.arguments, **known)
    except expressions.ExpressionError as error:
        raise CannotUndo(f"The arguments of its undo cannot be made: {error}.") from None
    tries = undo.tries + 1 if (undo := getattr(effect, "undo", None)) else 1
    # An installation that is restored from a backup would send the same key again.
    key = str(uuid.uuid5(effect.id, f"key {tries}"))
    step = e.UndoStep(str(effect.id), effect.summary, tool.undo.tool, arguments, key, "")
    return Row(effect, step=step, tries=tries)


def _foreseen(actor: Actor, run: Run, rows: list[Row]) -> tuple[Part, list[Row]]:
    """Have the door judge each call in a run that is never stored. Also return those it refuses."""
    kept: list[Row] = []
    refused = []
    for row in rows:
        assert row.step
        first = (kept or [row])[0]
        context = _rehearsal(actor, Part(_id_for(first), run, [row]))
        step = row.step
        context.writer.add(proposal(step, 0))
        try:
            admitted, caveat = admission.foresee(context, context.state.calls[0])
        except admission.Refused as refusal:
            refused.append(Row(row.effect, refusal.for_people))
        else:
            shown_as = undo_consent.shown_as(context, step.tool)
            step = replace(step, shown_as=shown_as, asked=tuple(sorted(admitted.asks)))
            summary, request = admitted.summary, admitted.request
            kept.append(replace(row, step=step, summary=summary, request=request, caveat=caveat))
    return Part(_id_for((kept or rows)[0]), run, kept), refused


def proposal(step: e.UndoStep, number: int) -> e.CallProposed:
    """Return the entry that proposes the call of an undo's step, counted from 0."""
    return e.CallProposed(
        call=e.undo_call(number), tool=step.tool, arguments=step.arguments, key=step.key
    )


def _id_for(first: Row) -> uuid.UUID:
    """A request may have its run's id in it, so that is fixed before the request is shown."""
    return uuid.uuid5(first.effect.id, f"run {first.tries}")


def _rehearsal(actor: Actor, part: Part) -> RunContext:
    empty = {"checkpoint_version": CHECKPOINT_VERSION, "checkpoint": State().encode()}
    context = RunContext(journal.JournalWriter(Run(id=part.id, head=e.GENESIS, **empty)))
    context.writer.add(opening(actor, part, "", None))
    vars(context)["input"] = part.of.input
    return context
