"""The sections whose definitions each yield several tools, named `SOURCE__TOOL`."""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from runs.config import mailbox_tools, memory_tools, workspace_tools
from runs.config.fields import STORED, Strict
from runs.config.mailbox import MailboxConfig
from runs.config.memory import MemoryConfig
from runs.config.tool import Tool
from runs.config.workspace import WorkspaceConfig
from runs.core.values import jsontext


class Source(NamedTuple):
    # The key under which a tool's stored version names its source.
    key: str
    schema: type[Strict]
    tools_of: Callable[[str, Any], Mapping[str, Tool]]


SOURCES = {
    "workspaces": Source("workspace", WorkspaceConfig, workspace_tools.tools_of),
    "mailboxes": Source("mailbox", MailboxConfig, mailbox_tools.tools_of),
    "memories": Source("memory", MemoryConfig, memory_tools.tools_of),
}


def versions_of(section: str, name: str, data: dict[str, Any]) -> dict[str, str]:
    """Return the text that is stored for each tool of a source, given its definition's data."""
    key = SOURCES[section].key
    return {
        tool: jsontext.dumps({key: name, "operation": tool[len(name) + 2 :], "definition": data})
        for tool in _tools_of(section, name, json.dumps(data))
    }


def from_stored(data: dict[str, Any]) -> Tool:
    section = next(section for section, source in SOURCES.items() if source.key in data)
    name = data[SOURCES[section].key]
    return _tools_of(section, name, json.dumps(data["definition"]))[f"{name}__{data['operation']}"]


@lru_cache(maxsize=512)
def _tools_of(section: str, name: str, definition: str) -> Mapping[str, Tool]:
    source = SOURCES[section]
    config = source.schema.model_validate(json.loads(definition), context=STORED)
    return source.tools_of(name, config)
