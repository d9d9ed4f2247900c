"""Outside runs, whose loop is in another program.

Their tool calls are proposed here, and workers do the rest.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from django.db import transaction

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Forbidden, Invalid, NotFound, Refusal, TooBusy
from runs import access, journal
from runs.config import catalog, prompts
from runs.config.agent import AgentConfig, EndpointName
from runs.core.conversation import builtin_tools
from runs.core.decide import interruptions, moves
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.json_schema import schemas
from runs.core.state import bookings
from runs.core.state.call_state import Phase
from runs.core.state.run_state import State
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.launch import starting
from runs.models import Asked, Definition, Run

OFFERED_BUILTINS = (builtin_tools.ASK_HUMAN, builtin_tools.READ_RESULT)
MOST_OPEN_CALLS = 100
LONGEST_KEY = 255
FOLLOWS = "An outside run follows its agent."


@dataclass(frozen=True)
class Caller:
    """A program that makes calls as an agent."""

    actor: Actor
    agent: str
    # The caller's own name for its run.
    key: str = ""
    # Claude Code's id for its session, which its hooks and its model calls both carry.
    session: str = ""


@dataclass(frozen=True)
class WaitingHook:
    """The hook that asks for a call. Nothing else will start that call."""

    seconds: float
    directory: str


class Stopped(Forbidden):
    """The caller's run is cancelled or exhausted, so retrying is useless until a person acts."""

    def __init__(self, run_id: uuid.UUID, code: str, message: str) -> None:
        super().__init__(code, message)
        self.run_id = run_id


@dataclass(frozen=True)
class Outcome:
    """How a call stands. Without an `ending`, `text` says what it is waiting for."""

    text: str
    ending: e.CallReceipt | e.CallResolved | None = None
    request: str | None = None
    is_stopped: bool = False
    phase: Phase | None = None

    @property
    def status(self) -> str:
        """The one word that a caller is told."""
        if ending := self.ending:
            return "done" if ending.went_well else getattr(ending, "resolution", "error")
        if self.phase is Phase.OFFERED:
            return "ready"
        return "started" if self.phase is Phase.STARTED else "pending"


def agent_for_endpoint(actor: Actor, name: str, endpoint: EndpointName | None) -> AgentConfig:
    """Return an agent, if the actor may use it through this endpoint, or else refuse.

    A tool that its caller runs needs no endpoint to be open: granting it has no other use.
    """
    actor.require(Permission.START)
    try:
        agent = starting.agent_for(actor, name)
    except Invalid as unknown:
        raise NotFound(unknown.code, unknown.message) from None
    if not endpoint and name not in catalog.current().document.agents:
        raise NotFound("unknown_agent", f"{name} is a flow, and only an agent has outside callers.")
    if endpoint and endpoint not in agent.doors:
        raise Forbidden("door_closed", f"An admin has closed /{endpoint} for the agent {name}.")
    return agent


def tools_for(caller: Caller) -> list[tuple[dict[str, Any], e.CallKind]]:
    """Return the definition of each tool that a caller is offered, with its kind of effect."""
    tools = catalog.current().granted_tools(agent_for_endpoint(caller.actor, caller.agent, "mcp"))
    listed: list[tuple[dict[str, Any], e.CallKind]] = [
        (definition, tools[definition["name"]].effect) for definition in prompts.definitions(tools)
    ]
    return listed + [
        ({"name": n, **builtin_tools.DEFINITIONS[n]}, "builtin") for n in OFFERED_BUILTINS
    ]


@contextmanager
def run_of(caller: Caller, endpoint: EndpointName | None) -> Iterator[journal.JournalWriter]:
    """Lock and yield the caller's open run, starting one if need be, and commit afterwards."""
    agent = agent_for_endpoint(caller.actor, caller.agent, endpoint)
    if caller.session and not caller.key and _has_callers_tools(agent):
        caller = replace(caller, key=caller.session)
    if len(caller.key) > LONGEST_KEY or not caller.key.isprintable():
        raise Invalid("invalid_key", f"A run's key is one line of up to {LONGEST_KEY} characters.")
    thread = thread_of(caller.key)
    with transaction.atomic():
        starting.take_turns(caller.actor.name, caller.agent, thread)
        last = Run.last_on(thread, caller.agent, caller.actor.name)
        writer = journal.lock(last.id) if last else None
        if not writer or is_over(writer.state):
            writer = journal.lock(_open(caller, agent, thread))
            assert writer
        yield writer
        journal.append(writer)


def thread_of(key: str) -> str:
    """Return the `Run.thread` of the outside runs that their caller gave this key."""
    return f"caller {key}"


def is_over(state: State) -> bool:
    """Whether an outside run has failed or finished, so that its caller's next call opens another.

    A run that a person has cancelled is not over: it keeps its key, so its caller stays stopped.
    """
    return state.status is Status.FAILED or state.caller.is_closed


def why_stopped(writer: journal.JournalWriter) -> Stopped | None:
    """Return the refusal for the caller of a cancelled or exhausted run, or else None."""
    state = writer.state
    if state.cancel:
        message = f"{state.cancel.by} cancelled this run. Only a person can resume it."
        return Stopped(writer.run_id, "cancelled", message)
    if state.caller.refusal or state.status is Status.EXHAUSTED:
        return Stopped(writer.run_id, "exhausted", (state.caller.refusal or state).detail)
    return None


def follow_the_agent(writer: journal.JournalWriter, by: str) -> None:
    """Move an outside run to its agent's current version.

    Such a run may live for months, and must not keep a tool that was taken from its agent.
    """
    config, name = catalog.current(), writer.state.agent
    if (digest := config.digests["agents", name]) != writer.state.setup.agent_version:
        version = Definition.objects.get(section="agents", name=name, current=True).version
        writer.add(
            e.RunUpgraded(
                by=by,
                version=version,
                agent_version=digest,
                prompt=writer.state.setup.prompt,
                reason=FOLLOWS,
            )
        )


def call_ask(
    caller: Caller, tool: str, arguments: dict[str, Any], idempotency_key: str = ""
) -> Asked:
    """Propose a caller's tool call, and return the row by which its outcome is collected.

    A repeat of an earlier call returns that call's row, and proposes nothing.
    """
    text = storable_arguments(tool, arguments, idempotency_key)
    fingerprint = jsontext.fingerprint(tool, text)
    unkeyed = identity_of(caller, caller.key, fingerprint)
    identity = identity_of(caller, idempotency_key) if idempotency_key else unkeyed
    agent_for_endpoint(caller.actor, caller.agent, "mcp")
    with transaction.atomic():
        for each in dict.fromkeys((identity, unkeyed)):
            starting.take_turns(each)
        if earlier := _earlier_call(identity, tool, is_keyed=bool(idempotency_key)):
            return same_call(earlier, fingerprint)
        where = propose_for(caller, "mcp", tool, text)
        fields = where | {"fingerprint": fingerprint, "is_collected": False}
        # A caller that collects without its key must not make a second call.
        if idempotency_key:
            Asked.objects.update_or_create(identity=unkeyed, defaults=fields)
        return Asked.objects.update_or_create(identity=identity, defaults=fields)[0]


def storable_arguments(tool: str, arguments: dict[str, Any], idempotency_key: str) -> str:
    """Return a call's arguments as text. Raises `Invalid` for a call that no journal may hold."""
    try:
        jsontext.check([tool, arguments, idempotency_key])
    except jsontext.UnusableJson as error:
        raise Invalid("invalid_arguments", f"The call {error}.") from None
    if len(tool) > 200 or (tool in builtin_tools.DEFINITIONS and tool not in OFFERED_BUILTINS):
        raise Invalid("unknown_tool", f"You have no tool named {shorten(tool, 80)}.")
    return jsontext.dumps(arguments)


def identity_of(caller: Caller, *same: str) -> str:
    """Return the `Asked.identity` of this caller's calls that have these things in common."""
    return jsontext.digest(jsontext.dumps(["call", caller.actor.name, caller.agent, *same]))


def same_call(earlier: Asked, fingerprint: str) -> Asked:
    """Return the call that a key was used for. Raises `Conflict` if that is another call."""
    if earlier.fingerprint != fingerprint:
        raise Conflict("idempotency_key_reused", "This key was used for another call.")
    return earlier


def propose_for(
    caller: Caller,
    endpoint: EndpointName | None,
    tool: str,
    arguments: str,
    *,
    is_for_caller: bool = False,
    hook: WaitingHook | None = None,
) -> dict[str, Any]:
    """Add a call to the caller's run, and return the fields of `Asked` that say where it is."""
    with run_of(caller, endpoint) as writer:
        if refusal := why_stopped(writer) or _too_many(writer.state):
            raise refusal
        follow_the_agent(writer, caller.actor.name)
        return {
            "run_id": writer.run_id,
            "seq": writer.state.seq,
            "call": propose(writer, tool, arguments, is_for_caller=is_for_caller, hook=hook),
        }


def propose(
    writer: journal.JournalWriter,
    tool: str,
    arguments: str,
    *,
    is_for_caller: bool = False,
    hook: WaitingHook | None = None,
) -> str:
    """Add a call to an outside run, queue the run if it can move, and return the call's id."""
    proposed = writer.propose(
        tool,
        arguments,
        tool_use_id="",
        is_for_caller=is_for_caller,
        hook_waits_until=writer.now() + int(hook.seconds * 1000) if hook else 0,
        directory=hook.directory if hook else "",
    )
    writer.add(proposed)
    interruptions.carry_on(writer, Reason.CALLED)
    return proposed.call


def outcome_of(run_id: uuid.UUID, call: str, after: int) -> Outcome:
    """Return how a call stands. Its ending is sought in the entries after number `after`."""
    # Read the state first: if the call has left the state, its ending is sure to be in the journal.
    state, edit = journal.state_of(Run.objects.get(id=run_id)), ""
    kinds = (e.CallEdited, e.CallReceipt, e.CallResolved)
    for _, _, entry in journal.read(
        run_id, after=after, kinds=kinds, mentioning=f'"call":"{call}"'
    ):
        if isinstance(entry, e.CallEdited) and entry.call == call:
            edit = f"{entry.by} changed the arguments to {entry.arguments}\n"
        elif isinstance(entry, e.CallReceipt | e.CallResolved) and entry.call == call:
            return Outcome(edit + entry.text, entry)
    request = state.request_for(call)
    is_stopped = state.status in (Status.EXHAUSTED, Status.CANCELLED)
    if (own := state.find_call(call)) and own.callers_deadline:
        text = edit + moves.for_the_caller(own).detail
        return Outcome(text, is_stopped=is_stopped, phase=own.phase)
    text = moves.ask_for(request).detail if request and not is_stopped else state.detail
    if state.requests and not (request or is_stopped):
        text = f"It is behind another call. {text}"
    return Outcome(text, request=request.id if request else None, is_stopped=is_stopped)


def call_collect(asked: Asked) -> bool:
    """Mark a call's outcome as collected, and return whether that outcome is old.

    It is old if it had been collected before, or belongs to a run that is over.
    """
    Asked.objects.filter(run=asked.run_id, call=asked.call).update(is_collected=True)
    return asked.is_collected or is_over(journal.state_of(Run.objects.get(id=asked.run_id)))


def run_finish(actor: Actor, run_id: uuid.UUID | str, outcome: str, output: Any) -> Run:
    """Claim an outcome for an outside run, and return the run. The agent's checks judge it."""
    actor.require(Permission.START)
    with journal.locked(access.run_get(actor, run_id).id) as writer:
        if not writer.state.setup.is_external:
            raise Conflict(
                "wrong_state", "Only a run whose loop is elsewhere is finished this way."
            )
        if refusal := why_stopped(writer):
            raise refusal
        if writer.state.calls and not is_over(writer.state):
            raise Conflict("open_calls", "Collect this run's open calls first, or cancel it.")
        schema = catalog.agent_version(writer.state.setup.agent_version).output_schema or {}
        if outcome == "done" and (problem := schemas.problem(schema, output)):
            raise Invalid("invalid_output", f"The output does not fit its schema: {problem}")
        close(writer, outcome, output)
    return access.run_get(actor, run_id)


def close(writer: journal.JournalWriter, outcome: str = "done", output: Any = None) -> None:
    """Propose `finish` for an outside run, unless the run is over."""
    if not is_over(writer.state):
        writer.add(
            writer.propose(
                builtin_tools.FINISH, jsontext.dumps({"outcome": outcome, "output": output})
            )
        )
        interruptions.carry_on(writer, Reason.FINISHED)


def begin(
    by: str, name: str, agent: AgentConfig, version: str, title: str, task: Any, **columns: Any
) -> uuid.UUID:
    """Start an outside run that waits for its first call, and return its id."""
    started = e.RunStarted(
        agent=name,
        agent_version=version,
        prompt=prompts.store_prompt(catalog.current(), agent),
        input=jsontext.dumps(task),
        budget=agent.full_budget,
        by=by,
        title=shorten(title, 100),
        has_model=False,
        is_external=True,
    )
    run_id = starting.begin(started, kind=Run.Kind.EXTERNAL, **columns)
    with journal.locked(run_id) as writer:
        waiting = moves.next_move(writer.state, writer.now())
        assert isinstance(waiting, e.RunWaiting)
        writer.add(waiting)
    return run_id


def _open(caller: Caller, agent: AgentConfig, thread: str) -> uuid.UUID:
    config, name = catalog.current(), caller.actor.name
    is_a_session = caller.key and caller.key == caller.session
    title = f"Claude Code session {caller.key[:8]}" if is_a_session else caller.key
    return begin(
        name,
        caller.agent,
        agent,
        config.digests["agents", caller.agent],
        title or f"Calls by {name}",
        {"caller": name, "key": caller.key},
        thread=thread,
        is_practice=agent.demo,
        model_label=config.model_label(agent),
    )


def _has_callers_tools(agent: AgentConfig) -> bool:
    """Whether hooks can govern the agent. The sessions of any other go on sharing one run."""
    tools = catalog.current().granted_tools(agent, with_callers=True)
    return any(tool.is_run_by_caller for tool in tools.values())


def _earlier_call(identity: str, tool: str, *, is_keyed: bool) -> Asked | None:
    """Return the earlier call that this one repeats, or None if this counts as a new call.

    Nobody can know that an answer arrived, so an effect counts until its run is over.
    """
    earlier = Asked.objects.filter(identity=identity).select_related("run").first()
    if not earlier or is_keyed:
        return earlier
    known = catalog.current().tools.get(tool)
    is_read = tool == builtin_tools.READ_RESULT or (known is not None and known.effect == "read")
    is_open = not is_over(journal.state_of(earlier.run))
    if not earlier.is_collected:
        return earlier if is_open or not is_read else None
    ending = outcome_of(earlier.run_id, earlier.call, earlier.seq).ending
    has_acted = known and not is_read and ending and bookings.may_have_acted(ending)
    return earlier if is_open and has_acted else None


def _too_many(state: State) -> Refusal | None:
    message = f"This run already has {MOST_OPEN_CALLS} open calls. Collect some first."
    return TooBusy("too_many_calls", message) if len(state.calls) >= MOST_OPEN_CALLS else None
