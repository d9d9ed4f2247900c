"""Each kind of tool: how its request is written down, and how one attempt of it is made."""

from runs.config.server import ServerTool
from runs.config.tool import Tool, ToolConfig
from runs.gateway.attempts.base import Attempt
from runs.gateway.attempts.http import HttpAttempt
from runs.gateway.attempts.sandbox import SandboxAttempt
from runs.gateway.attempts.server import ServerAttempt
from runs.gateway.attempts.sql import SqlAttempt

__all__ = ["Attempt", "kind_of"]


def kind_of(tool: Tool) -> type[Attempt]:
    if isinstance(tool, ServerTool):
        return ServerAttempt
    assert isinstance(tool, ToolConfig)
    return HttpAttempt if tool.http else SqlAttempt if tool.sql else SandboxAttempt
