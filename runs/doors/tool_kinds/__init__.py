"""For each tool kind, how its request is written down and how one attempt of it is made.

The table of kinds is `runs.config.tool_kinds.TOOL_KINDS`.
"""

from pkgutil import resolve_name

from runs.config.mailbox_tools import MailTool
from runs.config.memory_tools import MemoryTool
from runs.config.server import ServerTool
from runs.config.tool import Tool
from runs.config.tool_kinds import TOOL_KINDS, ToolConfig
from runs.config.workspace_tools import WorkspaceTool
from runs.doors.tool_kinds import workspace
from runs.doors.tool_kinds.base import Attempt
from runs.doors.tool_kinds.mail import MailAttempt
from runs.doors.tool_kinds.memory import MemoryAttempt
from runs.doors.tool_kinds.server import ServerAttempt

__all__ = ["Attempt", "kind_of"]

_ATTEMPTS: dict[str, type[Attempt]] = {
    key: resolve_name(f"{__name__}.{kind.attempt_path}") for key, kind in TOOL_KINDS.items()
}


def kind_of(tool: Tool) -> type[Attempt]:
    """Return the class that renders and sends this tool's calls."""
    if isinstance(tool, ToolConfig):
        return _ATTEMPTS[tool.kind]
    if isinstance(tool, ServerTool):
        return ServerAttempt
    if isinstance(tool, WorkspaceTool):
        return workspace.ATTEMPTS[tool.operation]
    if isinstance(tool, MailTool):
        return MailAttempt
    if isinstance(tool, MemoryTool):
        return MemoryAttempt
    raise TypeError(f"No tool kind sends a {type(tool).__name__}.")
