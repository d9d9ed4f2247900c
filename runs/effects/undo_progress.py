"""Following an undo run: recording what it has undone, and letting the next one go or not."""

import uuid

from django.db import transaction
from django.db.models import Q

from approvals.request_kinds import RequestKind
from runs import journal
from runs.core.decide import interruptions
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.status import ENDED, Status
from runs.core.tools.call_history import Past
from runs.core.values.sentences import for_people, shorten
from runs.execution import fork_effects, tree_calls
from runs.models import Run, Undo
from runs.system import live_hints
from runs.visibility import Audience

# A part of the sweeper's statement: the undo runs for which `follow` has something to do.
DUE = """
SELECT DISTINCT 'undo', undo.run::text FROM runs_undo AS undo
JOIN runs_run AS run ON run.id = undo.run
WHERE undo.state = 'open' AND (
    run.state IN ('succeeded', 'failed', 'cancelled') AND NOT EXISTS (
        SELECT FROM approvals_request
        WHERE subject = run.id AND state = 'pending' AND kind = 'unknown_outcome'
    ) OR EXISTS (
        SELECT FROM runs_activity
        WHERE run_id = run.id AND subject = undo.call AND outcome IN ('done', 'happened')
    ) OR EXISTS (
        SELECT FROM runs_run WHERE id = undo.after AND state IN ('succeeded', 'failed', 'cancelled')
    )
) LIMIT 200
"""
_NOT_ITS_TURN = "A later effect of its tree was not undone."


def follow(writer: journal.JournalWriter) -> None:
    """Bring an undo run's rows, and the runs that it is about, up to date with its journal."""
    _take_its_turn(writer)
    undoing = journal.opening(writer.run_id).undoing
    assert undoing
    (history,) = tree_calls.calls_of([writer.run_id])
    steps = {e.undo_call(number): step for number, step in enumerate(undoing.steps)}
    rows = Undo.objects.filter(run=writer.run_id, state=Undo.State.OPEN).select_related("effect")
    for row in rows.order_by("-effect__created_at"):
        past, is_open = history.all().get(row.call), writer.state.find_call(row.call)
        if past and past.outcome == "done":
            if not _tell(writer, undoing, steps[row.call], row.effect.subject):
                continue
            row.state = Undo.State.DONE
        elif writer.state.status in ENDED and not is_open:
            _give_up(writer, row, steps[row.call], past)
        else:
            continue
        row.save(update_fields=["state", "detail"])
        transaction.on_commit(live_hints.shared_changed)


def _take_its_turn(writer: journal.JournalWriter) -> None:
    waiting = Undo.objects.filter(run=writer.run_id).exclude(after=None)
    if not (ahead := Run.objects.filter(id__in=waiting.values("after"), state__in=ENDED).first()):
        return
    waiting.update(after=None)
    if writer.state.status in ENDED:
        return
    if ahead.state == Status.SUCCEEDED:
        writer.add(e.UndoReleased())
        interruptions.carry_on(writer, Reason.RELEASED)
    else:
        interruptions.cancel(writer, "Loopwarden", _NOT_ITS_TURN)


def _give_up(writer: journal.JournalWriter, row: Undo, step: e.UndoStep, past: Past | None) -> None:
    row.state, row.detail = Undo.State.FAILED, writer.state.detail
    if past and writer.state.status is Status.FAILED:
        kinds, mention = [e.CallReceipt, e.CallResolved], f'"call":"{row.call}"'
        ending = journal.read(writer.run_id, kinds=kinds, mentioning=mention)[-1].entry
        row.detail = shorten(for_people(getattr(ending, "text", "")), 500)
        # Whoever approved the undo takes it for done, and may have left.
        writer.ask(RequestKind.ALERT, f"The undo of “{step.summary}” failed.", why=row.detail)
        interruptions.carry_on(writer, Reason.NONE)


def _tell(writer: journal.JournalWriter, undoing: e.Undoing, step: e.UndoStep, call: str) -> bool:
    """Write an undo into the runs that know of its effect. False if one of them is locked."""
    original = uuid.UUID(undoing.of)
    others = [uuid.UUID(each.run) for each in undoing.above if not each.node]
    others += fork_effects.with_relatives(uuid.UUID(undoing.above[0].run) if others else original)
    # An ended run that nothing goes on from yet may still be followed up or resumed.
    listening = ~Q(state__in=ENDED) | Q(parent=None, follow_ups=None)
    told = [
        run.id
        for run in Run.objects.filter(listening, id__in=others, kind=Run.Kind.LOOP).only("agent")
        if run.id != original and Audience(run.agent).may_see(writer.state.agent)
    ]
    listeners = [journal.lock(each, skip_locked=True) for each in (original, *told)]
    if not all(listeners):
        return False
    for listener in filter(None, listeners):
        listener.add(
            e.EffectUndone(
                effect=step.effect,
                undone_call=call if listener.run_id == original else "",
                summary=step.summary,
                undo=str(writer.run_id),
                by=writer.state.setup.started_by,
                reason=undoing.reason,
            )
        )
        interruptions.carry_on(listener, Reason.MESSAGE)
        journal.append(listener)
    return True
