"""Which halt, if any, holds a call or a trigger."""

from runs.config import catalog
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.state.call_state import Call
from runs.core.state.run_state import State
from runs.core.values.sentences import shorten
from runs.models import Halt


def covers(halt: Halt, state: State, call: Call | None, model: str = "") -> bool:
    """Whether a halt holds this call, or if that is None, a call of `model` or the run's own."""
    match halt.scope:
        case "agent":
            return halt.name in state.agents
        case "effects":
            return call is not None and call.is_effect
        case "triggers":
            return False
        case "tool":
            return call is not None and call.tool == halt.name
        case "model":
            model = model or catalog.agent_version(state.setup.agent_version).model
            return call is None and model == halt.name
    return True


def holding(
    config: catalog.Catalog, state: State, call: Call | None, *, model: str = ""
) -> e.RunWaiting | None:
    """Return the entry for waiting if a halt holds this call. None stands for a model call."""
    if halt := next((halt for halt in config.halts if covers(halt, state, call, model)), None):
        detail = f"{halt.by} halted {halt.subject}: {shorten(halt.reason)}"
        return e.RunWaiting(
            reason=Reason.HALTED, detail=detail, blocked=e.Blocked(f"halt {halt.id}")
        )
    return None


def of_triggers(config: catalog.Catalog) -> Halt | None:
    """Return the halt of all triggers, if one is in force."""
    return next((halt for halt in config.halts if halt.scope == "triggers"), None)


def is_in_force(halt_id: str) -> bool:
    return Halt.objects.filter(id=halt_id, lifted_at=None).exists()
