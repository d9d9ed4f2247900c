"""The agent loop: decide the next move, make it, and stop when nothing can move."""

import asyncio
import time
from collections.abc import Callable

from django.db import InterfaceError, OperationalError

from runs.core.decide import interruptions, loop_guard, moves
from runs.core.format import entries as e
from runs.core.format.budget import Shortfall
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.doors import (
    admission,
    builtin_calls,
    judges,
    model_calls,
    recorded_world,
    recovery,
    tool_calls,
)
from runs.effects import undo_plans
from runs.execution.claimed_run import ClaimedRun
from runs.flows import nodes
from runs.journal import Overtaken
from runs.memory import recall
from runs.system import blocking

# How long a run may go on making moves that send nothing, before it lets other runs move.
_TURN_SECONDS = 0.01


async def advance(run: ClaimedRun, reason_to_yield: Callable[[], Reason | None]) -> None:
    """Make a claimed run's moves until it is no longer running. Raises `Superseded`.

    `reason_to_yield` is asked before slow moves. If it gives a reason, the run is queued again.
    """
    paused_at = time.monotonic()
    while True:
        try:
            if run.state.status is not Status.RUNNING:
                return await run.make_durable()
            match await run.do(_move, run, reason_to_yield):
                case moves.AskModel():
                    await model_calls.ask_model(run)
                case moves.AskJudge(call):
                    await judges.ask(run, call)
                case moves.Send(calls):
                    await tool_calls.send_calls(run, calls)
                case None if time.monotonic() - paused_at < _TURN_SECONDS:
                    continue
                case None:
                    await asyncio.sleep(0)
            paused_at = time.monotonic()
        except (Overtaken, OperationalError, InterfaceError):
            await blocking.in_a_thread(blocking.FOR_COMMITS, run.catch_up)


def _move(
    run: ClaimedRun, reason_to_yield: Callable[[], Reason | None]
) -> moves.AskModel | moves.AskJudge | moves.Send | None:
    """Make the next move, or return it if it goes out through a door."""
    match move := moves.next_move(run.state, run.writer.now()):
        # Yielding here would make the preview stale again, so a slow preview could be read again
        # and again without the call ever being sent.
        case moves.Send() if move.calls[0].has_fresh_evidence:
            return move
        case moves.AskModel() | moves.Send() | moves.Recover() if reason := reason_to_yield():
            _hand_back(run, reason)
        case moves.AskModel() if run.lease.is_errand:
            _hand_back(run, Reason.NEXT_IN_LINE)
        case moves.AskModel():
            (recorded_world.deliver_news if run.state.setup.replays else recall.refresh)(run)
            return move if loop_guard.allow_another_step(run.writer, run.agent.patience) else None
        case moves.Send():
            return move
        case moves.Recover() if recovery.may_resend(run, move.call):
            return moves.Send((move.call,))
        case moves.Recover():
            recovery.find_out(run, move.call)
        case moves.Offer():
            tool_calls.offer_calls(run, move.calls)
        case moves.Compact():
            model_calls.compact(run)
        case moves.Admit():
            admission.admit(run, move.call)
        case moves.Perform():
            judging = builtin_calls.perform(run, move.call)
            if not (judging and (reason := reason_to_yield())):
                return judging
            _hand_back(run, reason)
        case moves.UndoNext():
            run.writer.add(undo_plans.proposal(run.undoing.steps[move.step], move.step))
        case moves.HandBack():
            _hand_back(run, Reason.HANDED_BACK)
        case moves.HonourCancel():
            interruptions.honour_cancel(run.writer)
        case moves.Stop():
            run.writer.stop(move.status, move.reason, move.detail, move.blocked)
        case moves.GiveUp():
            interruptions.abandon_relayed(run.writer, move.calls)
        case e.RunWaiting():
            run.writer.add(move)
        case Shortfall():
            run.writer.exhaust(move)
        case _:
            # mypy refuses this line if a move that is not a flow's has no case above.
            nodes.make(run, move)
    return None


def _hand_back(run: ClaimedRun, reason: Reason) -> None:
    interruptions.abandon(run.writer)
    run.writer.add(e.RunQueued(reason=reason))
