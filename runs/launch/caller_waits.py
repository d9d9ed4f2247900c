"""Calls that leave only while their caller waits, and are withdrawn once it has gone.

This is an agent's `withdraw_after_seconds`. A web process that dies cannot say that its callers are
gone, so it must say that they are there: whenever the run sets off again, each waiting request
gives a short go-ahead, without which the tool door holds its call.
"""

import uuid
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.db import transaction

from runs import journal
from runs.core.decide import interruptions, moves
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.state.call_state import Call
from runs.core.values import jsontext
from runs.launch import external_runs
from runs.launch.external_runs import Caller
from runs.models import Asked, CallerWait
from runs.system import clock

GO_AHEAD = timedelta(seconds=5)
# How soon the sweeper looks again at an abandoned call that cannot be withdrawn yet.
LOOK_AGAIN = timedelta(seconds=10)
GONE = "Its caller stopped waiting."


@dataclass(frozen=True)
class Waiting:
    """One request's wait for a call. `patience` is how long the call outlives that wait."""

    asked: Asked
    request: str
    patience: timedelta
    id: uuid.UUID

    def renew(self) -> float | None:
        """Record that the caller still waits, and let its call go on if it can.

        Return the seconds within which to do so again, or None if the caller has cancelled.
        """
        with journal.locked(self.asked.run_id) as writer:
            if CallerWait.objects.filter(id=self.id, is_gone=True).exists():
                return None
            if _is_held_for(writer, self.asked.call):
                writer.add(e.RunQueued(reason=Reason.CALLED))
            is_moving = writer.state.status in (Status.QUEUED, Status.RUNNING)
            CallerWait(
                id=self.id,
                run_id=self.asked.run_id,
                call=self.asked.call,
                request=self.request,
                go_ahead_seq=writer.state.seq,
                go_ahead_until=clock.moment() + GO_AHEAD if is_moving else None,
                withdraw_at=clock.moment() + self.patience,
            ).save()
        return min(self.patience, GO_AHEAD if is_moving else self.patience).total_seconds() / 3

    def leave(self) -> None:
        """Record that the caller has disconnected."""
        with journal.locked(self.asked.run_id):
            CallerWait.objects.filter(id=self.id).update(is_gone=True)


def call_ask_and_wait(
    caller: Caller,
    tool: str,
    arguments: dict[str, Any],
    idempotency_key: str,
    *,
    request_id: Any,
    patience_seconds: Decimal,
) -> Waiting:
    """Propose a call as `external_runs.call_ask` does, and begin to wait for it.

    Both are one transaction, because a call that has no wait is sent without one.
    """
    with transaction.atomic():
        asked = external_runs.call_ask(caller, tool, arguments, idempotency_key)
        patience = timedelta(seconds=float(patience_seconds))
        waiting = Waiting(asked, _request(caller, request_id), patience, uuid.uuid4())
        waiting.renew()
    return waiting


def request_cancel(caller: Caller, request_id: Any) -> None:
    """End the wait of a request that its caller has cancelled without disconnecting.

    Two clients with one token and one run may use the same id. The other is then told that its
    call is pending, and asks again.
    """
    waits = CallerWait.objects.filter(request=_request(caller, request_id))
    for run_id in set(waits.values_list("run", flat=True)):
        with journal.locked(run_id):
            waits.filter(run=run_id).update(is_gone=True)


def holding(writer: journal.JournalWriter, call: Call) -> e.RunWaiting | None:
    """Return the entry for waiting if this call may not leave without its caller, who is away.

    A plain read does no harm, and an effect that may have happened must be settled either way.
    """
    needs_caller = (call.is_effect or call.approval.consent) and not call.attempts.doubts
    if not (writer.state.setup.is_external and needs_caller):
        return None
    waits = list(CallerWait.objects.filter(run=writer.run_id, call=call.id))
    if not waits or any(_has_go_ahead(wait) for wait in waits):
        return None
    return e.RunWaiting(
        reason=Reason.CALLER,
        detail=f"{call.tool} is sent only while its caller waits for it.",
        until=clock.from_datetime(max(wait.withdraw_at for wait in waits)),
    )


def withdraw_abandoned(writer: journal.JournalWriter) -> None:
    """Withdraw the run's calls that nobody has waited for lately, and forget the old waits."""
    waits, now = CallerWait.objects.filter(run=writer.run_id), clock.moment()
    awaited = set(waits.filter(withdraw_at__gt=now).values_list("call", flat=True))
    for call_id in set(waits.values_list("call", flat=True)) - awaited:
        if not (call := writer.state.find_call(call_id)):
            continue
        if call.can_be_withdrawn:
            interruptions.let_go(writer, [call], GONE)
        else:
            # Its attempt may yet fail, and the next one must find a wait to be held by.
            waits.filter(call=call_id).update(withdraw_at=now + LOOK_AGAIN)
    waits.filter(withdraw_at__lte=now).delete()
    if writer.records:
        interruptions.carry_on(writer, Reason.EXPIRED)


def _has_go_ahead(wait: CallerWait) -> bool:
    """Whether the request has lately said that it is there, and the run has not halted since."""
    if wait.is_gone or not wait.go_ahead_until or wait.go_ahead_until <= clock.moment():
        return False
    parked = (e.RunWaiting, e.RunStopped)
    return not journal.read(wait.run_id, after=wait.go_ahead_seq, kinds=parked, limit=1)


def _is_held_for(writer: journal.JournalWriter, call_id: str) -> bool:
    """Whether the run waits for the caller of this call, and not for that of an earlier one."""
    state = writer.state
    if (state.status, state.reason) != (Status.WAITING, Reason.CALLER):
        return False
    move = moves.next_move(state, writer.now())
    return isinstance(move, moves.Send) and any(call.id == call_id for call in move.calls)


def _request(caller: Caller, request_id: Any) -> str:
    return jsontext.digest(ascii([caller.actor.name, caller.agent, caller.key, request_id]))
