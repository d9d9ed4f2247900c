"""The next move: a pure function of the state and the time."""

import json
from dataclasses import dataclass

from runs.core.entries import OpenRequest, OutcomeClaimed, RunWaiting
from runs.core.state import Call, Phase, State
from runs.core.states import Status

FINISH = "finish"
PARALLEL_READS = 16


@dataclass(frozen=True)
class AskModel:
    pass


@dataclass(frozen=True)
class Admit:
    call: Call


@dataclass(frozen=True)
class Send:
    """One effect, or any number of reads."""

    calls: tuple[Call, ...]


@dataclass(frozen=True)
class Recover:
    call: Call


@dataclass(frozen=True)
class HandBack:
    pass


@dataclass(frozen=True)
class HonourCancel:
    pass


@dataclass(frozen=True)
class Stop:
    status: Status
    reason: str
    detail: str


Move = AskModel | Admit | Send | Recover | HandBack | HonourCancel | Stop | RunWaiting


def next_move(state: State, now: int) -> Move:
    if state.cancel:
        return HonourCancel()
    if state.busy_until:
        # A worker decides only between calls, so it has dropped these without an answer.
        return HandBack()
    if state.calls:
        return _next_for_calls(state, now)
    if state.outcome:
        return _end(state.outcome)
    if failure := state.model_failure:
        if failure.retry_at is None:
            return Stop(Status.FAILED, failure.cause, failure.detail)
        if failure.retry_at > now:
            return RunWaiting(reason="retry", detail=failure.detail, until=failure.retry_at)
    return AskModel()


def _next_for_calls(state: State, now: int) -> Move:
    # `finish` goes last, when it is known how the rest of its turn went.
    calls = [call for call in state.calls if call.tool != FINISH] or list(state.calls)
    for call in calls:
        if call.phase is Phase.PROPOSED:
            return Admit(call)

    movable = [call for call in calls if call.effect == "read" and call.phase is Phase.READY]
    if due := [call for call in movable if call.not_before <= now]:
        return Send(tuple(due[:PARALLEL_READS]))

    # Only the first effect may move: an undecided or unknown one holds back those behind it.
    effect = next((call for call in calls if call.is_effect), None)
    looking_up = any(call.serves for call in calls)
    if effect and effect.phase in (Phase.READY, Phase.IN_DOUBT) and not looking_up:
        if effect.not_before <= now:
            return Send((effect,)) if effect.phase is Phase.READY else Recover(effect)
        movable.append(effect)

    if movable:
        return _wait_for(min(movable, key=lambda call: call.not_before))
    return _ask_for(next(request for call in calls if (request := state.request_for(call.id))))


def _wait_for(call: Call) -> RunWaiting:
    if call.not_before > call.deadline and call.possible_arrivals and call.effect == "write":
        detail = f"Waiting until the last attempt of {call.tool} can no longer arrive."
        return RunWaiting(reason="settling", detail=detail, until=call.not_before)
    return RunWaiting(reason="retry", detail=f"{call.tool}: {call.error}", until=call.not_before)


def _ask_for(request: OpenRequest) -> Stop:
    lead = {
        "approval": "Waiting for approval",
        "question": "Waiting for an answer",
        "unknown_outcome": "Waiting for someone to say whether this happened",
    }[request.kind]
    return Stop(Status.NEEDS_HUMAN, request.kind, f"{lead}: {shorten(request.summary)}")


def _end(claim: OutcomeClaimed) -> Stop:
    if claim.outcome == "done":
        detail = "The agent says that it is done. Nothing checked that."
        return Stop(Status.SUCCEEDED, "unverified", detail)
    said = json.loads(claim.result)
    because = f": {shorten(said)}" if said and isinstance(said, str) else "."
    return Stop(Status.FAILED, "impossible", f"The agent says that it cannot be done{because}")


def shorten(text: str, limit: int = 240) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
