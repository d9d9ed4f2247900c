"""Whether a call names a tool that its agent has, with arguments that fit."""

from difflib import get_close_matches
from typing import Any

from runs.config.tool import Tool
from runs.config.workspace_tools import WorkspaceTool
from runs.core.conversation import builtin_tools
from runs.core.json_schema import schemas
from runs.core.state.call_state import Call
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.doors.admission.refusal import Refused
from runs.execution import workspace_changes
from runs.execution.context import RunContext

_THEIRS = (
    "Not sent: {} has `caller: true`, so Loopwarden cannot run it. Only a program that runs it "
    "can ask for it, through /api/v1/calls."
)
_NOT_LISTED = (
    "Not started: the definition of the agent {} in Loopwarden does not list the tool {}. "
    "An admin can add it."
)
_NOT_THEIRS = "Not started: {} does not have `caller: true`, so it is not for its caller to run."


def validated(run: RunContext, call: Call) -> tuple[Tool | None, dict[str, Any]]:
    """Return the call's tool, which is None for a built-in one, and its arguments.

    Raises `Refused`.
    """
    if call.node and call.tool == builtin_tools.ASK_NODE:
        return None, jsontext.parse(call.arguments)
    tool = _tool(run, call)
    if call.is_for_caller != bool(tool and tool.is_run_by_caller):
        raise Refused(
            _NOT_THEIRS.format(call.tool) if call.is_for_caller else _THEIRS.format(call.tool)
        )
    schema = tool.shown_schema if tool else builtin_tools.DEFINITIONS[call.tool]["input_schema"]
    arguments = arguments_of(call, schema)
    # A person's refusal beats any rule, but not an approval that this identical call has of its
    # own.
    if was_declined(run, call) and not (call.approval.digest or call.node):
        raise Refused("A person already declined this same call. Do not propose it again.")
    return tool, arguments


def was_declined(run: RunContext, call: Call) -> bool:
    """Whether a person has already declined a call with this tool and these arguments.

    A push of other files is another call.
    """
    if not run.state.declined:
        return False
    tool, files = run.catalog.tools.get(call.tool), ""
    if isinstance(tool, WorkspaceTool) and tool.operation == "push":
        workspace = run.state.workspaces.get(tool.workspace)
        files = workspace_changes.files_of(call, workspace) if workspace else ""
    return jsontext.fingerprint(call.tool + files, call.arguments) in run.state.declined


def _tool(run: RunContext, call: Call) -> Tool | None:
    """Return the call's tool if the agent may use it, or None for a built-in tool."""
    tool = run.catalog.tools.get(call.tool)
    unusable = run.catalog.unusable.get(call.tool)
    exists = tool or unusable is not None or call.tool in builtin_tools.DEFINITIONS
    # A look-up was named by the admin who configured it, so it needs no grant.
    if not (exists and (call.lookup_for or run.agent.grants(call.tool))):
        name = shorten(call.tool, 80)
        if call.hook_waits_until:
            # The model does have this tool, and one with a similar name does something else.
            raise Refused(_NOT_LISTED.format(run.state.agent, name))
        granted = run.catalog.granted_tools(run.agent, with_callers=call.is_for_caller)
        advice = [f"The nearest is {close}." for close in get_close_matches(name, granted, n=1)]
        raise Refused(f"You have no tool named {name}. {(advice or ['Use one of yours.'])[0]}")
    if unusable is not None or (tool and not tool.enabled):
        text = f"The tool {call.tool} is disabled, so this call was not sent. {unusable or ''}"
        raise Refused(text.strip())
    if tool and call.lookup_for and tool.effect != "read":
        raise Refused(f"The tool {call.tool} is no longer a read, so it looks nothing up.")
    return tool


def arguments_of(call: Call, schema: dict[str, Any]) -> dict[str, Any]:
    """Return the call's arguments if they fit the schema. Raises `Refused`."""
    try:
        arguments: dict[str, Any] = jsontext.loads(call.arguments)
    except jsontext.UnusableJson as error:
        raise Refused(f"The call was not sent: its input {error}.") from None
    if problem := schemas.problem(schema, arguments, closed=True):
        raise Refused(f"The call was not sent. Fix its arguments: {problem}")
    return arguments
