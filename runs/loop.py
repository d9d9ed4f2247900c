"""The agent loop: decide the next move, make it, and stop when nothing can move."""

from collections.abc import Callable

from runs.claim import Claim
from runs.core import entries as e
from runs.core import interruptions, moves
from runs.core.states import Status
from runs.gateway import models, recovery, tools
from runs.journal import Overtaken


def drive(claim: Claim, should_yield: Callable[[], bool]) -> None:
    while True:
        try:
            if claim.state.status is not Status.RUNNING:
                return claim.commit()
            _move(claim, should_yield)
        except Overtaken:
            claim.catch_up()


def _move(claim: Claim, should_yield: Callable[[], bool]) -> None:
    match move := moves.next_move(claim.state, claim.tip.now()):
        case moves.AskModel() | moves.Send() | moves.Recover() if should_yield():
            _hand_back(claim)
        case moves.AskModel():
            models.ask(claim)
        case moves.Admit():
            tools.admit(claim, move.call)
        case moves.Send():
            tools.send(claim, move.calls)
        case moves.Recover():
            recovery.recover(claim, move.call)
        case moves.HandBack():
            _hand_back(claim)
        case moves.HonourCancel():
            interruptions.honour_cancel(claim.tip)
        case moves.Stop():
            claim.tip.stop(move.status, move.reason, move.detail)
        case e.RunWaiting():
            claim.tip.add(move)


def _hand_back(claim: Claim) -> None:
    interruptions.abandon(claim.tip)
    claim.tip.add(e.RunQueued(reason="handed_back"))
