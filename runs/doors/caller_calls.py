"""The tool door for calls that their caller runs, which a web process takes them through.

The send is a hand-over: the intent is committed, and then the caller gets the arguments. Its report
is the receipt.
"""

from dataclasses import dataclass
from typing import Any

from django.db import transaction

from approvals.actors import Actor
from approvals.errors import Conflict, TooBusy
from runs import journal
from runs.core.decide import attempt_results, interruptions
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.state.call_state import Call, Phase
from runs.core.state.fold import fold
from runs.core.state.run_state import State
from runs.core.values import jsontext
from runs.doors import results, tool_calls
from runs.doors.tool_kinds.caller import CallerAttempt
from runs.execution.context import RunContext
from runs.launch import calls_by_id, external_runs
from runs.models import Asked, JournalEntry, Revision

TRIES = 5


@dataclass(frozen=True)
class HandedOver:
    """What a caller needs to run its call: the arguments as they were approved, and a key."""

    arguments: dict[str, Any]
    idempotency_key: str


class NotReady(Conflict):
    """The call cannot be started now, but may be later."""


def call_start(actor: Actor, call_id: str) -> HandedOver:
    """Judge a ready call again, commit its intent and return its arguments, or raise `Conflict`.

    However often it is called, it returns at most once for each call.
    """
    asked = calls_by_id.own_call(actor, call_id)
    for _ in range(TRIES):
        try:
            with transaction.atomic():
                # A halt or a change is either seen here, or waits and then finds the call started.
                Revision.hold()
                with journal.locked(asked.run_id) as writer:
                    started = _start(actor, writer, asked.call)
        except journal.Overtaken:
            continue  # Another run took the room in a pool, or the `unique` value.
        if not started:
            # Raised only after the commit, so that a new request or a refusal is not rolled back.
            raise _why_not_started(asked)
        return HandedOver(jsontext.parse(started.arguments), started.key)
    busy = TooBusy("contended", "Other runs keep taking what this call needs. Start it again.")
    busy.retry_after_seconds = 1
    raise busy


def call_report(
    actor: Actor,
    call_id: str,
    result: Any = None,
    error: str | None = None,
    *,
    is_unsure: bool = False,
) -> Asked:
    """Record how a started call went, however late, and return the call.

    The same report may come again. Raises `Conflict` for another, or if the call was not started.
    With `is_unsure`, an error leaves doubt even if the tool has `trust_errors`.
    """
    asked = calls_by_id.own_call(actor, call_id)
    with journal.locked(asked.run_id) as writer:
        run = RunContext(writer)
        attempt = _attempt_of(run, asked)
        response = attempt.succeeded(result) if error is None else attempt.failed(error, is_unsure)
        receipt = results.judge(run, attempt, attempt.finish(response))
        assert isinstance(receipt, e.CallReceipt)
        if not (earlier := JournalEntry.objects.filter(reports=receipt.attempt).first()):
            report = attempt_results.Report([receipt], writer.now())
            attempt_results.record(writer, report, writer.history)
        elif _gist(e.decode(earlier.kind, earlier.data)) != _gist(receipt):
            raise Conflict("already_reported", "This call has another report, which stands.")
    return asked


def _start(actor: Actor, writer: journal.JournalWriter, call_id: str) -> Call | None:
    """Return the call if its intent has been added. Whatever else was found is added too."""
    external_runs.agent_for_endpoint(actor, writer.state.agent, None)
    interruptions.lapse(writer)
    call, is_started = writer.state.find_call(call_id), False
    if call and call.phase is Phase.OFFERED and not external_runs.why_stopped(writer):
        # This entry also charges the time that the run's other calls have taken since the last.
        writer.add(e.StartAsked(call=call_id))
        external_runs.follow_the_agent(writer, actor.name)
        is_started = tool_calls.hand_over(RunContext(writer), writer.state.call(call_id))
    if writer.records:
        interruptions.carry_on(writer, Reason.CALLED)
    return call if is_started else None


def _why_not_started(asked: Asked) -> Conflict:
    outcome, (call, sent) = calls_by_id.outcome_of(asked), _read_back(asked)
    if not call.is_for_caller:
        message = "This call's tool does not have `caller: true`, so there is nothing to start."
        return Conflict("not_caller_run", message)
    if sent:
        return Conflict("already_started", "This call was already started. Do not run it again.")
    if outcome.ending:
        return Conflict("already_ended", outcome.text)
    return NotReady("not_ready", f"This call is not ready. {outcome.text}")


def _attempt_of(run: RunContext, asked: Asked) -> CallerAttempt:
    call, sent = _read_back(asked)
    if not (call.is_for_caller and sent and isinstance(sent.entry, e.CallSent)):
        raise Conflict("not_started", "You have not started this call, so it has no result.")
    attempt = CallerAttempt(run, call, sent.entry)
    attempt.took = run.writer.now() - sent.at
    return attempt


def _read_back(asked: Asked) -> tuple[Call, e.Record | None]:
    """Return a call as it was when it left or is now, with its intent if it has one.

    The run's state does not do, because a call that has ended is no longer in it.
    """
    kinds = (e.CallProposed, e.CallEdited, e.CallAdmitted, e.CallSent)
    mention, state = f'"call":"{asked.call}"', State()
    for record in journal.read(asked.run_id, after=asked.seq, kinds=kinds, mentioning=mention):
        if getattr(record.entry, "call", None) != asked.call:
            continue
        if isinstance(record.entry, e.CallSent):
            return state.call(asked.call), record
        state = fold(state, record.at, record.entry)
    return state.call(asked.call), None


def _gist(report: e.Entry) -> tuple[bool | None, str]:
    """Return what two reports have in common if they are the same, whether on time or late."""
    assert isinstance(report, e.CallReceipt | e.LateReceipt)
    stored = getattr(report, "structured", None) or report.output
    return report.ok, stored or jsontext.digest(report.text)
