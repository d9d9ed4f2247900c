"""What a run has changed in a workspace, for rules and for the commit that a push sends."""

from functools import lru_cache
from typing import Any

from runs.config.tool import Tool
from runs.config.workspace_tools import WorkspaceTool
from runs.core.cel.expressions import ExpressionError
from runs.core.format.workspaces import PUSH, Workspace
from runs.core.state.call_state import Call
from runs.core.state.run_state import State
from runs.core.values import costly_work
from runs.core.workspaces import commits, objects
from runs.core.workspaces.objects import Change
from runs.journal import workspace_objects


def for_rule(state: State, call: Call, tool: Tool | None, arguments: Any) -> dict[str, Any]:
    """Return a rule's `workspace` variable. For a push, `changed` has the paths of its commit."""
    if not isinstance(tool, WorkspaceTool):
        return {"name": "", "network": [], "changed": []}
    changed: list[Change] = []
    if workspace := state.workspaces.get(tool.workspace):
        before, tree = workspace.start, workspace.tree
        if tool.operation == "push" and workspace.base:
            before = workspace_objects.tree_of(parent_of(workspace, arguments["branch"]))
            tree = files_of(call, workspace)
        changed = to_commit(before, tree)
    paths = [objects.readable(change.path) for change in changed]
    return {"name": tool.workspace, "network": list(tool.definition.network), "changed": paths}


def parent_of(workspace: Workspace, branch: str) -> str:
    return workspace.pushed.get(branch, workspace.base)


def files_of(call: Call, workspace: Workspace) -> str:
    """Return the tree that a push is made from: the one that it was first admitted with."""
    push = (call.admitted.request or {}).get(PUSH)
    return str(push["files"]) if push else workspace.tree


@lru_cache(maxsize=16)
def to_commit(before: str, tree: str) -> list[Change]:
    """Return the changes between two trees that git would commit. Raises `ExpressionError`."""
    try:
        return commits.to_commit(workspace_objects.read, before, tree)
    except costly_work.TooMuch as error:
        raise ExpressionError(f"applying its .gitignore files {error}") from None
