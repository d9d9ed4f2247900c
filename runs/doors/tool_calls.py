"""The tool door's second half. Every call that leaves passes these in order, whoever makes it:

admission again → halts → pin → sign-in → sandbox → `unique` → pools → budget → breaker →
rate limit → the intent is committed → secrets are added and it is sent → the result gate →
the receipt.

A call that its caller runs passes them twice: when it is offered, and when it is handed over.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import assert_never

from runs.config import catalog
from runs.config.server import ServerTool
from runs.config.tool import Tool
from runs.core.decide import moves
from runs.core.format import entries as e
from runs.core.format.budget import Shortfall
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.state.call_state import Call
from runs.core.tools import intents
from runs.core.tools.intents import Cleared
from runs.core.tools.responses import Response
from runs.core.values.sentences import counted
from runs.doors import admission, connections, results, sandboxes, tool_kinds
from runs.doors.admission import shared_limits
from runs.doors.tool_kinds import Attempt
from runs.execution.claimed_run import ClaimedRun
from runs.execution.context import RunContext
from runs.launch import caller_waits
from runs.limits import breakers, halts, notices, pools, rates, uniques
from runs.system import event_loop
from runs.visibility import Audience

LOOKUP_ATTEMPTS = 3
HELD_UP_MS = 500

Obstacle = e.RunWaiting | Shortfall | tuple[pools.Pool, e.Share]


async def send_calls(run: ClaimedRun, calls: Sequence[Call]) -> None:
    """Commit the intents of the calls that may leave, send them, and record how each one ended."""
    assert not run.state.setup.replays
    if not (cleared := await run.do(_cleared, run, calls)):
        return
    calls, sent = [each.call for each in cleared], intents.intend(run.writer, cleared)
    await run.make_durable()
    attempts = await run.do(_attempts, run, calls, sent)
    sending = [attempt.make() for attempt in attempts]
    # An effect is awaited whatever happens to the run: its receipt is worth having.
    answers = await (event_loop.together if calls[0].is_effect else run.unless_aborted)(sending)
    for attempt, answer in zip(attempts, answers, strict=False):
        size = len(answer.body) + len(answer.structured or "")
        is_heavy = size >= event_loop.SMALL_BYTES or bool(answer.files)
        await run.do(_record, run, attempt, answer, is_heavy=is_heavy)


def offer_calls(run: ClaimedRun, calls: Sequence[Call]) -> None:
    """Offer their caller those of these calls that could leave now. An offer reserves nothing."""
    if used := next((call for call in calls if call.attempts.latest), None):
        consequence = " It did not happen." if used.is_effect else ""
        text = f"{used.attempts.error}{consequence} A call is started only once, so ask anew."
        return run.writer.resolve(used, "failed", text)
    for each in _cleared(run, calls, is_an_offer=True) or ():
        run.writer.add(e.CallOffered(call=each.call.id))
    return None


def hand_over(run: RunContext, call: Call) -> bool:
    """Add the intent of a call that its caller is about to run, and return whether it may.

    After an obstacle the call is left to a worker, which meets it too and parks the run.
    """
    if moves.is_behind_a_doubt(run.state, call) or not admission.confirm(run, call):
        return False
    try:
        passage = _clear(run, call, [])
    except admission.Refused as refusal:
        run.writer.add(refusal.result_of(call))
        return False
    return isinstance(passage, Cleared) and bool(intents.intend(run.writer, [passage]))


def _cleared(
    run: ClaimedRun, calls: Sequence[Call], *, is_an_offer: bool = False
) -> list[Cleared] | None:
    """Return the calls that may leave. If none may, park the run for the first obstacle."""
    for call in calls:
        if not (_is_a_read_just_admitted(run, call) or admission.confirm(run, call)):
            return None
        if call.attempts.failures >= attempts_for(run, call):
            run.writer.resolve(call, "failed", _failure_text(call))
            return None

    cleared: list[Cleared] = []
    obstacles: list[Obstacle] = []
    for call in calls:
        try:
            passage = _clear(run, call, cleared, is_an_offer=is_an_offer)
        except admission.Refused as refusal:
            run.writer.add(refusal.result_of(call))
            return None
        if isinstance(passage, Cleared):
            cleared.append(passage)
            if passage.is_probe:
                break
        else:
            obstacles.append(passage)
    if not cleared:
        _park(run, obstacles[0])
    return cleared


def attempts_for(run: ClaimedRun, call: Call) -> int:
    """Return how many failed attempts this call may have before it is given up."""
    attempts = run.agent.retry.attempts
    return min(attempts, LOOKUP_ATTEMPTS) if call.lookup_for else attempts


def _is_a_read_just_admitted(run: ClaimedRun, call: Call) -> bool:
    """Whether the call is a read whose admission is the last entry not yet committed.

    Such a read need not be admitted again: that commit fails if anything has changed since.
    """
    last = run.writer.records[-1].entry if run.writer.records else None
    return isinstance(last, e.CallAdmitted) and last.call == call.id and not call.is_effect


def _clear(
    run: RunContext, call: Call, beside: list[Cleared], *, is_an_offer: bool = False
) -> Cleared | Obstacle:
    """Take a call past every limit, and return its clearance or the first obstacle.

    `beside` are the calls already cleared to leave with it, whose shares of pools count too.
    """
    tool = catalog.tool_version(call.admitted.tool_version)
    if halted := halts.holding(run.catalog, run.state, call):
        return halted
    if call.tool in run.catalog.changed:
        return _held_for_its_change(call.tool, run.catalog.changed[call.tool])
    if isinstance(tool, ServerTool) and (
        off := connections.holding(run.catalog, tool.origin.server)
    ):
        return off
    if tool.needs_a_sandbox and (unconfined := sandboxes.holding(call.tool)):
        return unconfined
    if absent := caller_waits.holding(run.writer, call):
        return absent
    cleared = Cleared(call, tool.timeout_seconds)
    if shared_limits.needs_unique(call, tool):
        unique, earlier = shared_limits.unique_of(run, call, tool)
        if earlier and not earlier.outcome:
            return uniques.waiting_for(earlier)
        cleared = replace(cleared, unique=unique)
    for pool, share in shared_limits.shares_of(run, call):
        taken = [s.amount for other in beside for s in other.shares if s.place == share.place]
        if share.amount + sum(taken) > pools.left(share, run.writer):
            return pool, share
        cleared = replace(cleared, shares=(*cleared.shares, share))
    if shortfall := intents.shortfall(run.state, call, tool.timeout_seconds):
        return shortfall
    if is_an_offer:
        if tool.rate_limit and not rates.room(call.tool, tool.rate_limit):
            return rates.waiting_for(call.tool, tool.rate_limit)
        return cleared
    # The breaker and the rate limit come last, because passing them takes a turn from other runs.
    if call.attempts.latest or breakers.may_be_open(tool.service):
        entered = breakers.enter(tool.service, run.writer.run_id, is_effect=call.is_effect)
        if isinstance(entered, e.RunWaiting):
            return entered
        cleared = replace(cleared, is_probe=entered)
    return (tool.rate_limit and rates.enter(call.tool, tool.rate_limit)) or cleared


def _held_for_its_change(tool: str, version: str) -> e.RunWaiting:
    """Raise a notice that a server has changed this tool, and return the entry for waiting."""
    key, why = f"changed {tool}", "Its server changed its definition."
    fix = f"{why} In the server's settings, an admin can accept that or disable the tool."
    notices.raise_once("outage", key, version, f"The tool {tool} is held.", error=fix)
    detail = f"{tool} is held until an admin accepts a change. {why}"
    return e.RunWaiting(reason=Reason.TOOL_CHANGED, detail=detail, blocked=e.Blocked(key))


def _park(run: ClaimedRun, obstacle: Obstacle) -> None:
    """Make the run wait for an obstacle, or stop it as exhausted."""
    if isinstance(obstacle, e.RunWaiting):
        run.writer.add(obstacle)
    elif isinstance(obstacle, Shortfall) and run.state.has_open_children:
        # The children may give back the budget that the run lacks.
        run.writer.add(moves.FOR_CHILDREN)
    elif isinstance(obstacle, Shortfall):
        run.writer.exhaust(obstacle)
    elif not isinstance(obstacle, tuple):
        assert_never(obstacle)
    elif not obstacle[0].config.per:
        pool, share = obstacle
        pool.raise_notice()
        run.writer.stop(
            Status.EXHAUSTED, Reason.POOL, pool.waiting_detail, e.Blocked(pool.key, share.amount)
        )
    # Otherwise another run has just used up a `per` limit, and admission will now refuse the call.


def _attempts(run: ClaimedRun, calls: Sequence[Call], sent: Sequence[e.CallSent]) -> list[Attempt]:
    return [
        tool_kinds.kind_of(catalog.tool_version(call.admitted.tool_version))(run, call, intent)
        for call, intent in zip(calls, sent, strict=True)
    ]


def _record(run: ClaimedRun, attempt: Attempt, answer: Response) -> None:
    """Add how an attempt ended, with the secrets struck from its answer."""
    response = attempt.finish(answer)
    outcome = results.judge(run, attempt, response)
    if response.is_receipt or response.is_services_fault is False:
        breakers.succeeded(attempt.tool.service)
    if isinstance(outcome, e.CallFailed):
        outcome = _with_next_try(run, attempt.call, attempt.tool, outcome, response)
    run.report(outcome)
    # The call is not failed while an earlier attempt may have arrived: only a person or a look-up
    # settles that.
    call = run.state.find_call(outcome.call)
    if response.is_final and call and not call.attempts.doubts:
        run.writer.resolve(call, "failed", f"{_failure_text(call)} Only a person can fix this.")


def _with_next_try(
    run: ClaimedRun, call: Call, tool: Tool, failure: e.CallFailed, response: Response
) -> e.CallFailed:
    """Count a failure against the breaker, and return it with the time of the next attempt."""
    retry_after, run_id = response.retry_after, run.writer.run_id
    # Every run that waits for this service is told its last error, which can echo the arguments.
    is_open = Audience(None, run.catalog).may_see(run.state.agent)
    error = failure.detail if is_open else response.words
    if response.is_services_fault and breakers.failed(
        tool.service, run_id, error, tool.outage_seconds, retry_after
    ):
        return replace(failure, in_outage=True)
    if response.was_held_up:
        return replace(failure, in_outage=True, retry_at=failure.retry_at + HELD_UP_MS)
    is_last = call.attempts.failures + 1 >= attempts_for(run, call)
    if is_last or (call.admitted.effect == "write" and failure.may_have_acted):
        return failure
    wait = run.agent.backoff.delay(call.attempts.failures + 1, random.random(), retry_after)
    return replace(failure, retry_at=failure.retry_at + wait)


def _failure_text(call: Call) -> str:
    """Return the text that tells the model that a call has failed for good."""
    consequence = " It did not happen." if call.is_effect else ""
    attempts = counted(call.attempts.failures, "attempt")
    return f"{call.tool} failed after {attempts}. {call.attempts.error}{consequence}"
