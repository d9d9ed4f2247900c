"""Outside calls that their caller follows by an id, as on `/api/v1/calls`.

A call's id is the identity of its `Asked` row. Unlike on `/mcp`, only an idempotency key makes two
calls the same.
"""

from typing import Any

from django.db import transaction

from approvals.actors import Actor, Permission
from approvals.errors import Forbidden, NotFound
from runs import access, journal
from runs.config import catalog
from runs.config.agent import EndpointName
from runs.core.decide import interruptions
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.values import jsontext
from runs.launch import external_runs, starting
from runs.launch.external_runs import Caller, Outcome
from runs.models import Asked, Output, Run
from runs.system import ids


def call_create(
    caller: Caller,
    tool: str,
    arguments: dict[str, Any],
    idempotency_key: str = "",
    *,
    only_to_run_it: bool = False,
    hook: external_runs.WaitingHook | None = None,
) -> Asked:
    """Propose a call and return its row, or that of the earlier call with this key.

    A worker sends the call unless its tool has `caller: true`. With `only_to_run_it`, such a call
    is refused instead.
    """
    text = external_runs.storable_arguments(tool, arguments, idempotency_key)
    fingerprint = jsontext.fingerprint(tool, text)
    identity = external_runs.identity_of(caller, idempotency_key or ids.new())
    known = catalog.current().tools.get(tool)
    is_for_caller = only_to_run_it or bool(known and known.is_run_by_caller)
    # Closing /mcp keeps outside programs from the tools that workers send, by this way too.
    endpoint: EndpointName | None = None if is_for_caller else "mcp"
    external_runs.agent_for_endpoint(caller.actor, caller.agent, endpoint)
    with transaction.atomic():
        starting.take_turns(identity)
        if earlier := Asked.objects.filter(identity=identity).first():
            return external_runs.same_call(earlier, fingerprint)
        where = external_runs.propose_for(
            caller, endpoint, tool, text, is_for_caller=is_for_caller, hook=hook
        )
        return Asked.objects.create(identity=identity, fingerprint=fingerprint, **where)


def call_get(actor: Actor, call_id: str) -> Asked:
    """Return the call with this id. Raises `NotFound` unless the actor may see its run."""
    asked = Asked.objects.filter(identity=call_id).exclude(call="").first()
    if not (asked and access.runs_for(actor).filter(id=asked.run_id).exists()):
        raise NotFound("not_found", "There is no such call, or it is not yours to see.")
    return asked


def own_call(actor: Actor, call_id: str) -> Asked:
    """Return a call that the actor asked for. Nobody else may start, report or withdraw it."""
    actor.require(Permission.START)
    own = Asked.objects.filter(identity=call_id, run__started_by=actor.name).exclude(call="")
    if asked := own.first():
        return asked
    call_get(actor, call_id)
    raise Forbidden("not_your_call", "Only the user who asked for a call may do this with it.")


def outcome_of(asked: Asked) -> Outcome:
    return external_runs.outcome_of(asked.run_id, asked.call, asked.seq)


def result_of(asked: Asked, outcome: Outcome) -> Any:
    """Return the whole result of a call that has ended well, or None if it has none."""
    match outcome.ending:
        case e.CallReceipt(went_well=True) as ending:
            stored = ending.structured or ending.output
        case e.CallResolved(resolution="ok") as ending:
            stored = ending.output
        case _:
            return None
    text = Output.objects.get(run=asked.run_id, digest=stored).text if stored else ending.text
    return jsontext.value_of(text)


def call_withdraw(asked: Asked, why: str) -> bool:
    """End a call that has not left, and take its request from the inbox.

    Returns False if the call is open and has left. `why` is completed by "before this call was
    sent".
    """
    with journal.locked(asked.run_id) as writer:
        if not (call := writer.state.find_call(asked.call)):
            return True
        if not call.can_be_withdrawn:
            return False
        interruptions.let_go(writer, [call], why)
        interruptions.carry_on(writer, Reason.CALLED)
    return True


def session_end(caller: Caller) -> None:
    """Withdraw the unsent calls of a session's run, and finish it once the others have ended.

    A run that its caller has named may serve other sessions, and is left alone. So is a run that is
    stopped, or ending the session would get around that.
    """
    run = Run.last_on(external_runs.thread_of(caller.session), caller.agent, caller.actor.name)
    if caller.key or not run:
        return
    with journal.locked(run.id) as writer:
        if external_runs.why_stopped(writer) or external_runs.is_over(writer.state):
            return
        unsent = [c for c in writer.state.calls if c.is_for_caller and c.can_be_withdrawn]
        interruptions.let_go(writer, unsent, "Its session ended.")
        external_runs.close(writer)
