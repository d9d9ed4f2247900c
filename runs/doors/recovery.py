"""Settling an unknown outcome: an effect that has an intent but no receipt."""

from runs.config import catalog
from runs.config.tool import ReconcileConfig, Tool
from runs.core.cel import expressions
from runs.core.format import entries as e
from runs.core.state.call_state import Call
from runs.core.tools.intents import ask_whether_it_happened
from runs.core.values import jsontext
from runs.doors import admission, tool_calls
from runs.execution.claimed_run import ClaimedRun


def may_resend(run: ClaimedRun, call: Call) -> bool:
    """Whether the effect's idempotency key makes it safe to send again."""
    tool = catalog.tool_version(call.admitted.tool_version)
    key_expires_at = call.attempts.first_sent_at + tool.key_ttl_seconds * 1000
    return (
        call.admitted.effect == "idempotent"
        and not call.is_for_caller
        and admission.still_stands(run, call)
        and call.attempts.failures < tool_calls.attempts_for(run, call)
        and run.writer.now() + tool.timeout_seconds * 1000 < key_expires_at
    )


def find_out(run: ClaimedRun, call: Call) -> None:
    """Look up whether the effect happened, or ask a person."""
    tool = catalog.tool_version(call.admitted.tool_version)
    if tool.reconcile:
        try:
            _reconcile(run, call, tool, tool.reconcile)
        except expressions.ExpressionError as error:
            why = f"{call.attempts.error} The look-up could not settle it: {error}"
            ask_whether_it_happened(run.writer, call, why)
    else:
        ask_whether_it_happened(run.writer, call, call.attempts.error)


def _reconcile(run: ClaimedRun, call: Call, tool: Tool, lookup: ReconcileConfig) -> None:
    """Make one move of finding out whether an effect happened: propose a look-up, or judge it.

    The look-up is a call like any other, so it passes the door and is in the journal.
    """
    writer = run.writer
    known = {"args": jsontext.parse(call.arguments), "idempotency_key": call.key}
    if not call.lookups.result_seq:
        arguments = expressions.evaluate_each(lookup.arguments, **known)
        return writer.add(writer.propose(lookup.tool, arguments, serves=call.id))

    if expressions.holds(lookup.expect, result=run.lookup_result(call), **known):
        text = f"The service's reply was lost, but a look-up with {lookup.tool} shows it happened."
        return writer.resolve(call, "happened", text)
    if getattr(writer.entry(call.lookups.result_seq), "is_partial", False):
        raise expressions.ExpressionError("its answer was cut, and the rest may hold the call")
    settled_at = tool.settled_at(call.attempts.deadline)
    too_early = call.lookups.last_at < settled_at
    return writer.add(e.CallNotFound(call=call.id, look_again_at=settled_at if too_early else None))
