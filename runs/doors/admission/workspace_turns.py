"""Keeping the calls of one workspace in order, since each builds on the files of the last."""

from runs.config.tool import Tool
from runs.config.workspace_tools import WorkspaceTool
from runs.core.state.call_state import Call, Phase
from runs.execution.context import RunContext


def call_ahead(run: RunContext, call: Call, tool: Tool | None) -> Call | None:
    """Return an open call of the same workspace that must end before this one is judged."""
    if not isinstance(tool, WorkspaceTool) or call.phase is not Phase.PROPOSED:
        return None
    ahead, is_earlier = None, True
    for other in run.state.calls:
        its_tool = run.catalog.tools.get(other.tool)
        if other.id == call.id:
            is_earlier = False
        elif isinstance(its_tool, WorkspaceTool) and its_tool.workspace == tool.workspace:
            is_at_work = other.admitted.effect == "read" and other.phase is not Phase.PROPOSED
            # A look-up does not wait its turn: the earlier call may be waiting for it.
            if is_at_work or (is_earlier and not (call.lookup_for or other.lookup_for)):
                ahead = other
    return ahead
