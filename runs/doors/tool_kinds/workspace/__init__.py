"""The attempts of a workspace's tools."""

from runs.config.workspace_tools import Operation
from runs.doors.tool_kinds.base import Attempt
from runs.doors.tool_kinds.workspace.file_tools import EditAttempt, ReadAttempt, WriteAttempt
from runs.doors.tool_kinds.workspace.push import PushAttempt
from runs.doors.tool_kinds.workspace.shell import ShellAttempt

ATTEMPTS: dict[Operation, type[Attempt]] = {
    "shell": ShellAttempt,
    "read": ReadAttempt,
    "write": WriteAttempt,
    "edit": EditAttempt,
    "push": PushAttempt,
}
