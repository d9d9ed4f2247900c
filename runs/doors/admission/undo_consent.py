"""How far the approval that began an undo covers its calls. For the rest, the inbox asks."""

from approvals.actors import Actor, Permission, Role
from runs.core.format import entries as e
from runs.core.state.call_state import Call
from runs.execution import voters
from runs.execution.context import RunContext
from runs.system import clock


def shown_as(run: RunContext, tool: str) -> str:
    """Return what, with its arguments, fixes the request that a call of this tool sends."""
    address = run.catalog.address_version(run.catalog.tools[tool])
    return run.catalog.digests["tools", tool] + (address or "")


def why_void(run: RunContext, call: Call, rules: list[str]) -> str:
    """Return why that approval no longer holds for a call, whatever the rules allow, or ""."""
    if call.approval.consent or not (step := _step_of(run, call)):
        return ""
    if (step.shown_as, step.arguments) != (shown_as(run, call.tool), call.arguments):
        return "The call has changed since its undo was approved."
    if not _approver(run) or (call.approval.by and not is_enough(run, rules)):
        return f"{run.state.setup.started_by} approved its undo, but may no longer do so."
    return ""


def covers(run: RunContext, call: Call, admitted: e.CallAdmitted) -> bool:
    """Whether a call of an undo, as it has just been admitted, needs nobody else."""
    rules = [name for name in admitted.asks if name != e.PREVIEW]
    if not (step := _step_of(run, call)) or call.approval.consent:
        return False
    return {*rules} <= {*step.asked} and is_enough(run, rules)


def is_enough(run: RunContext, asking: list[str]) -> bool:
    """Whether whoever approved the undo satisfies these reasons to ask, all alone."""
    approver, rules, now = _approver(run), run.catalog.document.rules, clock.moment()
    if not approver or any(name not in rules for name in asking):
        return False
    needs = (rules[name].requirement(name, now.isoformat()) for name in asking)
    return all(n.approvals == 1 and not n.four_eyes and n.admits(approver, now) for n in needs)


def _step_of(run: RunContext, call: Call) -> e.UndoStep | None:
    if call.lookup_for or not run.state.undo:
        return None
    return run.undoing.steps[run.state.undo.begun - 1]


def _approver(run: RunContext) -> Actor | None:
    """Return whoever approved the undo as they now stand, unless they may no longer decide."""
    name = run.state.setup.started_by
    if name not in (accounts := voters.accounts_of([name])):
        return Actor(name, Role.OPERATOR, frozenset(run.undoing.groups))
    agent, actor = run.catalog.any_agent[run.state.agent], accounts[name]
    return actor if actor and actor.may(Permission.DECIDE) and agent.admits(actor) else None
