"""Creating and lifting halts.

Both advance the configuration's revision, so that the very next call to be sent obeys them.
"""

import uuid
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from django.db import transaction
from django.db.models import Q
from pydantic import Field, model_validator

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, NotFound
from runs import journal
from runs.config.fields import Strict, Text
from runs.config.problems import suggestion
from runs.core.state.run_state import CHECKPOINT_VERSION
from runs.core.values.sentences import shorten
from runs.limits import halts
from runs.models import Halt, Revision, Run
from runs.reports import audit
from runs.system import clock, live_hints
from runs.visibility import Viewer

Scope = Literal["all", "effects", "triggers", "agent", "tool", "model"]


class NewHalt(Strict):
    scope: Scope
    name: Text | None = None
    reason: Annotated[Text, Field(max_length=2000)]

    @model_validator(mode="after")
    def _is_named_if_need_be(self) -> Self:
        if (self.scope in ("all", "effects", "triggers")) == bool(self.name):
            raise ValueError(
                "needs a `name` for the scopes agent, tool and model, and for no other"
            )
        return self


def targets(actor: Actor) -> dict[str, list[str]]:
    """Return the agents, tools and models that the actor can halt by name, keyed by scope."""
    viewer = Viewer(actor)
    document, hidden = viewer.config.document, viewer.hidden("tools")
    tools = [name for name, _, _ in document.listed_tools() if name not in hidden]
    return {"agent": [*viewer.agents()], "tool": tools, "model": [*document.models]}


def halt_create(actor: Actor, new: NewHalt) -> Halt:
    """Hold every call in a scope until the halt is lifted, and return the halt.

    Calls that were already sent are not stopped. The halt lists them in `in_flight`.
    """
    actor.require(Permission.HALT)
    if new.name and new.name not in (names := targets(actor)[new.scope]):
        hint = suggestion(new.name, names, f"{new.scope}s")
        raise Invalid("unknown_name", f"There is no {new.scope} `{shorten(new.name, 80)}`; {hint}.")
    with transaction.atomic():
        # This waits for effects whose intents are being committed, so `in_flight` misses none.
        Revision.advance()
        halt = Halt(
            id=uuid.uuid4(),
            scope=new.scope,
            name=new.name or "",
            reason=new.reason.strip(),
            by=actor.name,
            created_at=clock.moment(),
        )
        halt.in_flight = _in_flight(halt)
        halt.save(force_insert=True)
        _audit(actor, halt, f"Halted {halt.subject}", halt.reason)
        transaction.on_commit(live_hints.shared_changed)
    return halt


@transaction.atomic
def halt_lift(actor: Actor, halt_id: uuid.UUID) -> Halt:
    """Lift a halt, and return it.

    Lifting someone else's halt needs a further permission. Raises `Conflict` if the halt has
    already been lifted.
    """
    actor.require(Permission.HALT)
    Revision.advance()
    if not ((halt := Halt.objects.filter(id=halt_id).first()) and as_seen_by(actor, [halt])):
        raise NotFound("not_found", "There is no such halt.")
    if halt.by != actor.name:
        actor.require(Permission.LIFT_ANY_HALT)
    if halt.lifted_at:
        raise Conflict("already_lifted", f"{halt.lifted_by} has already lifted this halt.")
    halt.lifted_by, halt.lifted_at = actor.name, clock.moment()
    halt.save()
    _audit(actor, halt, f"Lifted the halt of {halt.subject}")
    transaction.on_commit(live_hints.shared_changed)
    return halt


def as_seen_by(actor: Actor, listed: Iterable[Halt]) -> list[Halt]:
    """Return copies of the halts, without what they say of agents hidden from the actor."""
    return Viewer(actor).halts(listed)


def _audit(actor: Actor, halt: Halt, summary: str, reason: str = "") -> None:
    about = {halt.scope: halt.name} if halt.scope in ("agent", "tool") else {}
    audit.of_person(actor, "halt", summary, reason, **about)


def _in_flight(halt: Halt) -> list[dict[str, Any]]:
    """Describe the calls and model calls in the halt's scope that are already under way."""
    found: list[dict[str, Any]] = []
    is_relaying = Q(
        state__in=("queued", "waiting", "needs_human"),
        kind="external",
        checkpoint__contains='"relayed":',
    )
    is_with_a_caller = Q(wake_at__isnull=False, checkpoint__contains='"phase":"started"')
    running = Run.objects.filter(
        Q(state="running") | is_relaying | is_with_a_caller,
        checkpoint_version__lte=CHECKPOINT_VERSION,
    )
    for row in running.only("title", "seq", "checkpoint", "checkpoint_version"):
        state = journal.state_of(row)
        run = {"run": str(row.id), "title": row.title, "agent": state.agent}
        for called in state.model_calls if halts.covers(halt, state, None) else ():
            summary = f"A call to {called.model}"
            found.append(run | {"call": None, "tool": None, "effect": None, "summary": summary})
        for call in state.calls:
            if call.is_under_way and halts.covers(halt, state, call):
                sent = {"call": call.id, "tool": call.tool, "effect": call.admitted.effect}
                found.append(run | sent | {"summary": call.admitted.summary})
    return found
