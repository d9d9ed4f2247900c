"""Starting a run."""

import re
import uuid
from collections.abc import Sequence
from typing import Annotated, Any

from django.db import IntegrityError, transaction
from pydantic import ConfigDict, Field, StrictBool

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Forbidden, Invalid, TooBusy
from runs import access, journal
from runs.config import catalog, drafts, prompts, versions
from runs.config.agent import AgentConfig
from runs.config.fields import AgentOrFlow, Limits, Strict, Text
from runs.config.problems import suggestion
from runs.core.cel import expressions
from runs.core.format import entries as e
from runs.core.format.budget import DIMENSIONS, Spend, describe
from runs.core.json_schema import schemas
from runs.core.state.run_state import CHECKPOINT_VERSION
from runs.core.values import jsontext
from runs.core.values.sentences import counted, shorten
from runs.journal import files
from runs.launch import version_choice
from runs.models import Run, Tombstone
from runs.system import clock, ids
from runs.system.advisory_locks import Lock
from runs.visibility import Viewer

MOST_FILES, MOST_FILES_OF_A_FLOW = 100, 10_000
# The thread of every run whose trigger has no `key`. It is no conversation.
SHARED_THREAD = "trigger"
Label = Annotated[str, Field(max_length=200)]


def _with_flow(schema: dict[str, Any]) -> None:
    """Add `flow` to the schema as another name for `agent`: Pydantic describes only the first."""
    schema["properties"]["flow"] = {"type": "string", "description": "In place of `agent`."}
    del schema["required"]
    schema["oneOf"] = [{"required": ["agent"]}, {"required": ["flow"]}]


class NewRun(Strict):
    model_config = ConfigDict(json_schema_extra=_with_flow)

    agent: AgentOrFlow
    input: Any = Field(
        default=None,
        description="Text, or JSON that fits the `input_schema`. A flow may need none.",
    )
    files: tuple[Text, ...] = Field(
        default=(),
        max_length=MOST_FILES_OF_A_FLOW,
        description="The ids of files from `POST /files`.",
    )
    budget: Limits = Limits()
    constraints: tuple[Text, ...] = ()
    dry_run: StrictBool = Field(default=False, description="Do the reads, and send no effect.")
    draft: StrictBool = Field(default=False, description="With `dry_run`: try the agent's draft.")
    labels: dict[Label, Label] = Field(default_factory=dict, max_length=50)


def run_start(actor: Actor, new: NewRun, idempotency_key: str = "") -> Run:
    """Queue a new run of an agent or a flow, and return it.

    With an `idempotency_key` that this actor has used before, it returns the run that was started
    then, or raises `Conflict` if `new` differs. Raises `TooBusy` if the agent's queue is full.
    """
    actor.require(Permission.START)
    # Keys from before there were drafts must still match.
    asked = new.model_dump(mode="json", exclude=None if new.draft else {"draft"})
    digest = jsontext.digest(jsontext.dumps(asked, sort_keys=True))
    if earlier := _started_earlier(actor, idempotency_key, digest):
        return earlier
    try:
        return create(
            actor,
            new,
            idempotency_key=idempotency_key,
            start_digest=digest if idempotency_key else "",
        )
    except IntegrityError:
        if earlier := _started_earlier(actor, idempotency_key, digest):
            return earlier
        raise


def check_authority(actor: Actor, agent_name: str, before: Spend, after: Spend) -> None:
    """Raise `Forbidden` if the actor may not raise a run's budget from `before` to `after`."""
    if actor.may(Permission.PASS_CEILING):
        return
    agent = catalog.current().any_agent[agent_name]
    may_raise = actor.may(Permission.REAUTHORIZE)
    most, name = (agent.full_ceiling, "ceiling") if may_raise else (agent.full_budget, "budget")
    for dimension in DIMENSIONS:
        if after[dimension] > max(before[dimension], most[dimension]):
            raise Forbidden(
                "over_ceiling",
                f"A total of {describe(dimension, after[dimension])} is over the {name} of "
                f"{agent_name}, which is {describe(dimension, most[dimension])}. "
                "Ask for less, or ask an admin.",
            )


def _started_earlier(actor: Actor, key: str, digest: str) -> Run | None:
    run = Run.objects.filter(started_by=actor.name, idempotency_key=key).first() if key else None
    if key and not run and Tombstone.objects.filter(start_key=start_key(actor.name, key)).exists():
        raise Conflict("purged", "This Idempotency-Key started a run that has since been purged.")
    if run and run.start_digest != digest:
        message = f"This Idempotency-Key started run {run.id} with another body. Use a new key."
        raise Conflict("idempotency_key_reused", message)
    return run and access.run_get(actor, run.id)


def agent_for(actor: Actor, name: str) -> AgentConfig:
    """Return the agent or flow of this name. Raises `Forbidden` or `Invalid` if it is unusable."""
    config = catalog.current()
    agents = Viewer(actor, config).agents()
    if name in config.runnable.keys() - agents:
        raise Forbidden("not_in_group", f"You are in none of the groups that may use {name}.")
    if name not in agents:
        hint = suggestion(name, agents, "agents")
        raise Invalid("unknown_agent", f"There is no agent or flow `{shorten(name, 80)}`; {hint}.")
    return agents[name]


def take_turns(*names: str) -> None:
    """Hold a lock on these names until the transaction ends.

    It keeps two callers from both starting a thread's first run.
    """
    Lock.THREAD.take(jsontext.dumps(names))


def start_key(started_by: str, idempotency_key: str) -> str:
    """Return the digest by which a tombstone remembers an idempotency key, or "" without a key."""
    return jsontext.digest(jsontext.dumps([started_by, idempotency_key])) if idempotency_key else ""


def check_room(name: str) -> None:
    """Raise `TooBusy` if an agent's queue is full."""
    most = catalog.current().any_agent[name].max_queued
    if Run.objects.filter(state="queued", agent=name, backtest=None)[most - 1 :].exists():
        waiting = counted(most, "run")
        raise TooBusy("queue_full", f"{name} already has {waiting} waiting. Try again later.")


@transaction.atomic
def create(
    actor: Actor, new: NewRun, *then: e.Entry, abridged: str = "", title: str = "", **columns: Any
) -> Run:
    """Check and start a run, and return it.

    The entries in `then` follow its first entry, before any worker can see the run. If `abridged`
    is given, the model reads that in place of the input. `title` is for an agent without a
    template for it.
    """
    agent_for(actor, new.agent)
    config = catalog.current()
    version = _version_for(config, new, columns)
    agent = version.agent
    _check_input(agent, new)
    budget = new.budget.over(agent.full_budget)
    check_authority(actor, new.agent, agent.full_budget, budget)
    check_room(new.agent)

    uploaded, title = _uploaded(new.files), "" if agent.title else shorten(title, 100)
    started = e.RunStarted(
        agent=new.agent,
        agent_version=version.digest,
        prompt=prompts.store_prompt(config, agent),
        input=jsontext.dumps(new.input),
        abridged=abridged,
        budget=budget,
        by=actor.name,
        title=title or title_of(new.agent, agent, new.input, () if agent.model else uploaded),
        constraints=new.constraints,
        # Children inherit the `flow` label, so the dashboard can add up what a flow costs.
        labels=new.labels if agent.model else new.labels | {"flow": new.agent},
        is_dry_run=new.dry_run,
        has_model=bool(agent.model),
        files=uploaded,
        graph=config.graph_of(new.agent),
    )
    link = _filled(agent.link, new.input)
    run_id = begin(
        started,
        *then,
        version=version.number,
        model_label=config.model_label(agent),
        # The input comes from outside, and a `javascript:` address would run when it is opened.
        link=link if re.fullmatch(r"https?://\S{1,2000}", link) else "",
        is_practice=agent.demo,
        **columns,
    )
    return Run.objects.get(id=run_id)


def begin(started: e.RunStarted, *then: e.Entry, **columns: Any) -> uuid.UUID:
    """Create a run's row and its first entries, and return its id.

    The caller is in a transaction, and has checked the actor's authority.
    """
    run_id, now = columns.pop("id", None) or uuid.uuid4(), clock.moment()
    if "version" not in columns:
        columns["version"] = versions.number_of(started.agent, started.agent_version)
    Run.objects.create(
        id=run_id,
        root_id=columns.pop("root_id", run_id),
        kind=columns.pop("kind", Run.Kind.FLOW if started.graph else Run.Kind.LOOP),
        agent=started.agent,
        title=started.title,
        input_json=started.input,
        labels=started.labels,
        dry_run=started.is_dry_run,
        started_by=started.by,
        head=e.GENESIS,
        checkpoint_version=CHECKPOINT_VERSION,
        created_at=now,
        updated_at=now,
        **columns,
    )
    with journal.locked(run_id) as writer:
        for entry in (started, *then):
            writer.add(entry)
    return run_id


def title_of(
    name: str,
    agent: AgentConfig,
    task: Any,
    files: Sequence[e.Attachment] = (),
    *,
    is_a_row: bool = False,
) -> str:
    """Return a run's title: from its agent's template, or else from its files or its task.

    Pass `files` only if they are what the run is about.
    """
    if not (title := _filled(agent.title, task)) and files:
        title = files[0].name if len(files) == 1 else f"{name}: {counted(len(files), 'file')}"
    elif not title and is_a_row and task and isinstance(task, dict):
        cells = sorted(task.values(), key=lambda value: not isinstance(value, str))
        title = " · ".join(shorten(expressions.as_text(cell), 40) for cell in cells)
    elif not (title or agent.model) and (isinstance(task, list) or not task):
        title = f"{name}: {counted(len(task), 'item')}" if task else name
    return shorten(title or expressions.as_text(task), 100)


def _version_for(config: catalog.Catalog, new: NewRun, columns: dict[str, Any]) -> catalog.Version:
    if new.draft and not new.dry_run:
        raise Invalid("invalid", "A draft is tried with a dry run. A rollout gives it real runs.")
    if new.draft:
        return drafts.usable_draft(config, new.agent)
    thread = "" if columns.get("thread") == SHARED_THREAD else columns.get("thread")
    key, follows = thread or columns.get("idempotency_key") or ids.new(), columns.get("follows")
    return version_choice.for_a_run(
        config, new.agent, new.input, key, is_dry=new.dry_run, follows=follows
    )


def _check_input(agent: AgentConfig, new: NewRun) -> None:
    if agent.model and len(new.files) > MOST_FILES:
        message = f"An agent's run has up to {MOST_FILES} files. For more, use a flow's `for_each`."
        raise Invalid("too_many", message)
    if agent.model and (
        new.input is None or (isinstance(new.input, str) and not new.input.strip())
    ):
        raise Invalid("invalid_input", "The input is empty. Say what the agent should do.")
    if agent.input_schema and (problem := schemas.problem(agent.input_schema, new.input)):
        message = f"The input does not fit the input_schema of {new.agent}: {problem}"
        raise Invalid("invalid_input", message)


def _uploaded(file_ids: tuple[str, ...]) -> tuple[e.Attachment, ...]:
    found = files.described(file_ids)
    for missing in set(file_ids).difference(found):
        message = f"There is no file {shorten(missing, 80)}. Upload it to POST /files first."
        raise Invalid("unknown_file", message)
    return tuple(found[file_id] for file_id in dict.fromkeys(file_ids))


def _filled(template: str | None, task: Any) -> str:
    try:
        return jsontext.clean_text(expressions.fill(template or "", input=task)).strip()
    except expressions.ExpressionError:
        return ""
