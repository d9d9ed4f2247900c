"""The tool door's second half. Every call that leaves passes these in order, whoever makes it:

admission again → halts → `unique` → pools → budget → breaker → rate limit →
the intent is committed → secrets are added and it is sent → the result gate → the receipt.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

from runs.adapters import calling, http
from runs.claim import Claim
from runs.config import catalog
from runs.config.tool import ToolConfig
from runs.core import entries as e
from runs.core import sending
from runs.core.budget import Shortfall
from runs.core.sending import Cleared
from runs.core.state import Call
from runs.core.states import Status
from runs.core.text import counted
from runs.gateway import admission, results
from runs.gateway.exchanges import Attempt
from runs.limits import breakers, halts, pools, rates, uniques

LOOKUP_ATTEMPTS = 3

Obstacle = e.RunWaiting | Shortfall | tuple[pools.Pool, e.Share]


def send(claim: Claim, calls: Sequence[Call]) -> None:
    """Sends those that may leave. Only if none may, the run is parked for the first obstacle."""
    for call in calls:
        if not admission.still_stands(claim, call):
            return admission.admit(claim, call)
        if call.failures >= attempts_for(claim, call):
            return claim.tip.resolve(call, "failed", _gave_up(call))

    cleared: list[Cleared] = []
    obstacles: list[Obstacle] = []
    for call in calls:
        try:
            passage = _clear(claim, call, cleared)
        except admission.Refused as refusal:
            return claim.tip.add(refusal.result_of(call))
        if isinstance(passage, Cleared):
            cleared.append(passage)
            if passage.is_probe:
                break
        else:
            obstacles.append(passage)
    return _dispatch(claim, cleared) if cleared else _park(claim, obstacles[0])


def attempts_for(claim: Claim, call: Call) -> int:
    attempts = claim.agent.retry.attempts
    return min(attempts, LOOKUP_ATTEMPTS) if call.serves else attempts


def _clear(claim: Claim, call: Call, beside: list[Cleared]) -> Cleared | Obstacle:
    tool = catalog.tool_version(call.tool_version)
    if halted := halts.holding(claim.catalog, claim.state, call):
        return halted
    cleared = Cleared(call, tool.timeout_seconds)
    if admission.needs_unique(call, tool):
        unique, earlier = admission.unique_of(claim, call, tool)
        if earlier and not earlier.outcome:
            return uniques.waiting_for(earlier)
        cleared = replace(cleared, unique=unique)
    for pool, share in admission.shares_of(claim, call):
        taken = [s.amount for other in beside for s in other.shares if s.place == share.place]
        if share.amount + sum(taken) > pools.left(share, claim.tip):
            return pool, share
        cleared = replace(cleared, shares=(*cleared.shares, share))
    if shortfall := sending.shortfall(claim.state, call, tool.timeout_seconds):
        return shortfall
    # These two come last, because passing them takes a turn from other runs.
    if call.attempt or breakers.may_be_open(tool.service):
        entered = breakers.enter(tool.service, claim.tip.run_id, is_effect=call.is_effect)
        if isinstance(entered, e.RunWaiting):
            return entered
        cleared = replace(cleared, is_probe=entered)
    return (tool.rate_limit and rates.enter(call.tool, tool.rate_limit)) or cleared


def _park(claim: Claim, obstacle: Obstacle) -> None:
    if isinstance(obstacle, e.RunWaiting):
        claim.tip.add(obstacle)
    elif isinstance(obstacle, Shortfall):
        claim.tip.exhaust(obstacle)
    elif not obstacle[0].config.per:
        pool, share = obstacle
        pool.raise_notice()
        claim.tip.stop(
            Status.EXHAUSTED, "pool", pool.holds_a_run, e.Blocked(pool.key, share.amount)
        )
    # Otherwise another run has just used up a `per` limit, and admission will now refuse the call.


def _dispatch(claim: Claim, cleared: list[Cleared]) -> None:
    calls, intents = [each.call for each in cleared], sending.intend(claim.tip, cleared)
    claim.commit()
    attempts = [Attempt(claim, call, intent) for call, intent in zip(calls, intents, strict=True)]
    # An effect is awaited whatever happens to the run: its receipt is worth having.
    aborted = None if calls[0].is_effect else claim.hold.aborted
    answers = calling.run([attempt.make() for attempt in attempts], aborted)
    for attempt, answer in zip(attempts, answers or [], strict=False):
        call, tool, exchange = attempt.call, attempt.tool, attempt.cleaned(answer)
        outcome = results.judge(claim, call, attempt.intent, exchange)
        if isinstance(outcome, e.CallReceipt) or (
            exchange.status and not exchange.is_services_fault
        ):
            breakers.succeeded(tool.service)
        if isinstance(outcome, e.CallFailed):
            outcome = _with_next_try(claim, call, tool, outcome, exchange)
        claim.report(outcome)


def _with_next_try(
    claim: Claim, call: Call, tool: ToolConfig, failure: e.CallFailed, exchange: http.Exchange
) -> e.CallFailed:
    retry_after, run_id = exchange.retry_after, claim.tip.run_id
    if exchange.is_services_fault and breakers.failed(
        tool.service, run_id, failure.detail, tool.outage_seconds, retry_after
    ):
        return replace(failure, in_outage=True)
    is_last = call.failures + 1 >= attempts_for(claim, call)
    if is_last or (call.effect == "write" and failure.may_have_acted):
        return failure
    wait = claim.agent.backoff.delay(call.failures + 1, random.random(), retry_after)
    return replace(failure, retry_at=failure.retry_at + wait)


def _gave_up(call: Call) -> str:
    consequence = " It did not happen." if call.is_effect else ""
    return (
        f"{call.tool} failed after {counted(call.failures, 'attempt')}. {call.error}{consequence}"
    )
