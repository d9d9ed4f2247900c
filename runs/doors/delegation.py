"""The built-in tool `delegate`. A child is created in the commit that lends it its budget."""

import uuid
from collections.abc import Iterator
from typing import Any

from runs import journal
from runs.config import prompts
from runs.config.agent import AgentConfig
from runs.config.problems import suggestion
from runs.core.conversation import builtin_tools
from runs.core.decide import flow_moves, moves
from runs.core.format import entries as e
from runs.core.format.budget import Shortfall, Spend
from runs.core.json_schema import schemas
from runs.core.state import child_budgets
from runs.core.state.call_state import Call, Phase
from runs.core.values import jsontext
from runs.core.values.sentences import counted, shorten
from runs.execution import parent_child
from runs.execution.claimed_run import ClaimedRun
from runs.launch import starting, version_choice
from runs.models import Loan, Run
from runs.visibility import Audience


def delegate(run: ClaimedRun, call: Call, arguments: dict[str, Any]) -> None:
    """Start a child run for this call, unless it is refused or no budget can be lent."""
    writer, state, config = run.writer, run.state, run.catalog
    if refusal := next(_refusals(run, call, arguments), None):
        return writer.resolve(call, "refused", f"Nothing was delegated. {refusal}")
    name, task = arguments["agent"], _task_of(run, arguments)
    key, is_dry = f"{writer.run_id} {call.item}", state.setup.is_dry_run
    version = version_choice.for_a_run(config, name, task, key, is_dry=is_dry)
    agent, budget = version.agent, _budget(run, call, version.agent)
    if isinstance(budget, Shortfall):
        return writer.add(moves.FOR_CHILDREN) if state.children else writer.exhaust(budget)

    parent = Run.objects.only("root", "labels", "link", "is_practice", "backtest").get(
        id=writer.run_id
    )
    item = call.item if call.node and state.vertex(call.node).kind == "for_each" else 0
    place = e.Ancestor(str(writer.run_id), state.agent, run.agent.max_depth, call.node, item)
    files = tuple(filter(None, map(run.file, dict.fromkeys(arguments.get("files", ())))))
    started = e.RunStarted(
        agent=name,
        agent_version=version.digest,
        prompt=prompts.store_prompt(config, agent),
        input=jsontext.dumps(task),
        budget=budget,
        by=state.setup.started_by,
        title=starting.title_of(name, agent, task, files if item else (), is_a_row=bool(call.node)),
        constraints=tuple(dict.fromkeys(_constraints(run))),
        labels=parent.labels,
        is_dry_run=state.setup.is_dry_run,
        has_model=bool(agent.model),
        files=files,
        above=(*state.relations.above, place),
        declined=state.declined,
        graph=config.graph_of(name),
        replays=state.setup.replays,
    )
    then = parent_child.events_of(writer) if call.event or state.setup.has_model else []
    child_id = uuid.uuid4()

    def create() -> None:
        starting.begin(
            started,
            *then,
            id=child_id,
            root_id=parent.root_id,
            parent=parent,
            version=version.number,
            backtest=parent.backtest,
            link=parent.link,
            is_practice=parent.is_practice,
            model_label=config.model_label(agent),
        )
        held = child_budgets.without_time(budget).as_json()
        Loan.objects.create(
            run_id=child_id, call=call.id, node=call.node, item=call.item, held=held
        )

    writer.other_writes.append(create)
    about: dict[str, Any] = {"call": call.id, "child": str(child_id), "agent": name}
    about |= {"budget": budget, "node": call.node}
    writer.add(e.ItemStarted(**about, item=item) if item else e.ChildStarted(**about))
    return writer.resolve(call, "ok", "Started.") if call.node else None


def _budget(run: ClaimedRun, call: Call, agent: AgentConfig) -> Spend | Shortfall:
    """Return the budget to lend to the child, or what the parent lacks for that."""
    state = run.state
    if call.node:
        return child_budgets.lesser(flow_moves.share_of(state, state.vertex(call.node)), state.left)
    siblings = sum(
        c.tool == builtin_tools.DELEGATE and c.phase is not Phase.DELEGATED for c in state.calls
    )
    # The parent keeps a share, to read the results.
    return child_budgets.grant(state.left, agent.full_budget, siblings + 1)


def _refusals(run: ClaimedRun, call: Call, arguments: dict[str, Any]) -> Iterator[str]:
    """Yield the reasons not to delegate.

    Take only the first, because each check assumes that the earlier ones passed.
    """
    state, config, name = run.state, run.catalog, arguments["agent"]
    offered = config.delegates_of(run.agent)
    if name not in offered:
        yield f"You cannot delegate to {shorten(name, 80)}; {suggestion(name, offered, 'agents')}."
    if not Audience(name, config).may_see(state.agent):
        yield f"{name} is open to people who may not see this run."
    limits = [*(each.max_depth for each in state.relations.above), run.agent.max_depth]
    if any(len(limits) - level > most for level, most in enumerate(limits)):
        yield "Delegation may go no deeper." + " Do it yourself." * state.setup.has_model
    if not call.node and state.relations.children_started >= run.agent.max_children:
        delegated = counted(state.relations.children_started, "task")
        yield f"You have delegated {delegated}, which is your limit."
    if call.event and not call.node:
        yield "An event has come in since you decided on this. Read it first."
    task = _task_of(run, arguments)
    if task is None or (isinstance(task, str) and not task.strip()):
        yield "The task is empty."
    if problem := schemas.problem(offered[name].input_schema or {}, task):
        yield f"The task does not fit the schema of {name}: {problem}"
    for file_id in arguments.get("files", ()):
        if not run.file(file_id):
            yield f"This run has no file {file_id}."


def _task_of(run: ClaimedRun, arguments: dict[str, Any]) -> Any:
    """Return the child's task, parsed as JSON if it is text that does not fit the schema.

    A model may write JSON as text where an argument has no type.
    """
    task, schema = arguments["task"], run.catalog.runnable[arguments["agent"]].input_schema
    is_json = isinstance(task, str) and schema and schemas.problem(schema, task)
    return jsontext.value_of(task) if is_json else task


def _constraints(run: ClaimedRun) -> Iterator[str]:
    """Yield what the child inherits: this run's constraints, and people's pinned messages."""
    yield from (*journal.opening(run.writer.run_id).constraints, *run.agent.constraints)
    for entry in run.writer.history(kinds=[e.ModelTold]) if run.state.setup.has_model else ():
        if isinstance(entry, e.ModelTold) and entry.by and entry.pin:
            yield f"From {entry.by}: {entry.passed_down().text}"
