"""Trying a tool, a model or a notification. The first two are small runs, and pass the doors."""

import uuid
from typing import Any

from django.db import transaction
from django.db.models import Q, Subquery

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, NotFound
from runs import journal
from runs.config import catalog, prompts
from runs.config.agent import PROBE, PROBE_CODE, PROBE_SKILL, AgentConfig
from runs.config.document import as_data
from runs.core.format import entries as e
from runs.core.format.status import Status
from runs.core.values import jsontext
from runs.launch import starting
from runs.models import Blob, Definition, Destination, Notification, Run
from runs.system import clock


@transaction.atomic
def tool_try(
    actor: Actor, tool: str, arguments: dict[str, Any], agent: str = "", task: Any = None
) -> Run:
    """Start a run that makes one call of a tool, and return the run.

    If `agent` is given, that agent's rules and pools apply too. `task` is the run's input, and
    defaults to the arguments.
    """
    actor.require(Permission.CONFIGURE)
    config = catalog.current()
    if tool not in config.tools:
        raise NotFound("not_found", f"The tool {tool} does not exist, or cannot be used yet.")
    if agent and not (
        agent in config.document.agents and config.document.agents[agent].grants(tool)
    ):
        raise Invalid("unknown_agent", f"No agent {agent} has the tool {tool}.")
    settings = _agent("none", tools=[tool], budget={"seconds": 90_000})
    task = arguments if task is None else task
    run_id = _start(actor, agent or PROBE, settings, f"Try {tool}", task, {"tool": tool})
    with journal.locked(run_id) as writer:
        writer.add(writer.propose(tool, jsontext.dumps(arguments)))
    return Run.objects.get(id=run_id)


@transaction.atomic
def model_try(actor: Actor, model: str) -> Run:
    """Start a run in which a model must call a tool and repeat its result, and return the run."""
    actor.require(Permission.CONFIGURE)
    if model not in catalog.current().document.models:
        raise NotFound("not_found", f"There is no model {model}.")
    # There are tokens for three whole reservations, which a server that reports no usage costs.
    budget = {"steps": 3, "seconds": 180, "tokens": 80_000, "cost": 5}
    settings = _agent(model, skills=[PROBE], budget=budget)
    task = (
        f"This tests the connection. Call the tool `load_skill` with the name {PROBE_SKILL}. "
        "When you have its result, finish with the code that it gives."
    )
    run_id = _start(actor, PROBE, settings, f"Test {model}", task, {"model": model})
    return Run.objects.get(id=run_id)


def notification_try(actor: Actor, name: str) -> None:
    """Queue a test notification. A destination that is failing is tried again at once."""
    actor.require(Permission.CONFIGURE)
    if not (destination := catalog.current().document.notifications.get(name)):
        raise NotFound("not_found", f"There is no notification {name}.")
    if not destination.enabled:
        raise Conflict("disabled", f"No test was sent: the notification {name} is switched off.")
    data, now = {"kind": "test", "summary": f"{actor.name} sent this."}, clock.moment()
    Notification.objects.create(
        id=uuid.uuid4(), destination=name, event="test", data=data, created_at=now, due_at=now
    )
    Destination.objects.filter(name=name).exclude(failing_since=None).update(next_at=now)


def last_try(kind: str, name: str) -> Run | None:
    """Return the latest try of a tool or a model since its definition last changed, if any.

    Its `has_used_the_tool` says whether a model ended with the code, which only the result has.
    """
    saved = Definition.objects.filter(section=f"{kind}s", name=name, current=True)
    since = Subquery(saved.values("created_at"))
    tries = Run.objects.filter(agent=PROBE, labels={kind: name}, created_at__gte=since)
    if kind == "model":
        # An earlier release's test asked only for a greeting, and so says nothing about tools.
        tries = tries.filter(input_json__contains=PROBE_SKILL)
    has_the_code = Q(state=Status.SUCCEEDED, output_json__contains=PROBE_CODE)
    return tries.annotate(has_used_the_tool=has_the_code).order_by("-created_at").first()


def _agent(model: str, **fields: Any) -> AgentConfig:
    plain = {"model": model, "instructions": "Do as you are asked.", "retry": {"attempts": 1}}
    return AgentConfig.model_validate(plain | fields)


def _start(
    actor: Actor, name: str, agent: AgentConfig, title: str, task: Any, labels: dict[str, str]
) -> uuid.UUID:
    started = e.RunStarted(
        agent=name,
        agent_version=Blob.keep(jsontext.dumps(as_data(agent))),
        prompt=prompts.store_prompt(catalog.current(), agent),
        input=jsontext.dumps(task),
        budget=agent.full_budget,
        by=actor.name,
        title=title,
        labels=labels,
        has_model="model" in labels,
    )
    return starting.begin(started, is_practice=True)
