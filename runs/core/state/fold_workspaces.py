"""How the end of a call changes the run's workspaces."""

from runs.core.format import entries as e
from runs.core.format.workspaces import PUSH, Workspace
from runs.core.state.call_state import Call
from runs.core.state.run_state import State
from runs.core.values.fast_replace import replace


def after(state: State, call: Call, entry: e.CallReceipt | e.CallResolved) -> State:
    """Return the state with the tree that a call left, or with the commit that it pushed."""
    if isinstance(entry, e.CallReceipt) and (step := entry.workspace):
        name = step.name
        known = state.workspaces.get(name) or Workspace(step.before, step.before, step.base)
        changed = replace(known, tree=step.tree, attempt=entry.attempt)
    elif entry.went_well and (push := (call.admitted.request or {}).get(PUSH)):
        name, known = push["workspace"], state.workspaces[push["workspace"]]
        changed = replace(known, pushed=known.pushed | {push["branch"]: push["commit"]})
    else:
        return state
    return replace(state, workspaces=state.workspaces | {name: changed})
