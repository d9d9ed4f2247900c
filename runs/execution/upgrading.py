"""Moving a stopped run to the current version of its agent or flow."""

from approvals.errors import Conflict
from runs import journal
from runs.config import catalog, prompts
from runs.config.flow import FlowConfig
from runs.core.decide import interruptions
from runs.core.format import entries as e
from runs.core.format.status import Status
from runs.core.state.run_state import State
from runs.models import Definition


def move_to_current(writer: journal.JournalWriter, by: str, reason: str) -> bool:
    """Move a run to the current version, and return whether that differed from its own.

    If it raises `Conflict`, it has added no entry.
    """
    state, config = writer.state, catalog.current()
    if state.status is Status.SUCCEEDED:
        raise Conflict("wrong_state", "This run has succeeded, so another version changes nothing.")
    if state.status in (Status.QUEUED, Status.RUNNING):
        raise Conflict("wrong_state", "Pause this run first: it is under way.")
    section = "flows" if state.is_flow else "agents"
    if (
        state.agent not in getattr(config.document, section)
        or not state.has_versions
        or state.setup.replays
    ):
        raise Conflict("wrong_state", "This run has no current version of an agent to move to.")
    digest = config.digests[section, state.agent]
    prompt = prompts.store_prompt(config, config.runnable[state.agent])
    if (digest, prompt) == (state.setup.agent_version, state.setup.prompt):
        return False
    graph = config.graph_of(state.agent)
    if state.is_flow:
        _check_nodes_remain(state, config.document.flows[state.agent])
    version = Definition.objects.get(section=section, name=state.agent, current=True).version
    upgraded = e.RunUpgraded(
        by=by, version=version, agent_version=digest, prompt=prompt, reason=reason, graph=graph
    )
    interruptions.upgrade(writer, upgraded)
    return True


def _check_nodes_remain(state: State, flow: FlowConfig) -> None:
    """Raise `Conflict` if the new version drops or reshapes a node that has already run.

    Otherwise an effect could be made again under a new name, or a new gate count as passed.
    """
    for vertex in state.graph:
        node, new = state.node(vertex.name), flow.nodes.get(vertex.name)
        has_acted = node.call or node.items or node.again
        if not (has_acted or (new and node.status == "done")):
            continue
        if not new or new.kind != vertex.kind:
            flaw = "has no such node of that kind"
        elif node.port and node.port not in new.ports:
            flaw = f"lacks the way {node.port}, which it took"
        elif node.status == "running" and new.edges != vertex.after:
            flaw = "changes its `after` while it is under way"
        else:
            continue
        message = f"The node {vertex.name} has run, and the current version {flaw}."
        raise Conflict("wrong_state", f"{message} Put that back, or start a new run.")
