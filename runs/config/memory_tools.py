"""The tools that a memory yields. Nobody writes one by hand."""

from typing import Any, Literal, get_args

from runs.config.fields import STORED
from runs.config.memory import MemoryConfig
from runs.config.tool import Tool, object_of
from runs.core.cel import expressions

Operation = Literal["remember", "forget", "search"]
LONGEST_NOTE = 1000


class MemoryTool(Tool):
    memory: str
    operation: Operation
    definition: MemoryConfig

    @property
    def service(self) -> str:
        return f"memory {self.memory}"

    @property
    def address_secrets(self) -> list[str]:
        return []

    @property
    def reads_input(self) -> bool:
        return "input" in expressions.variables(self.definition.scope or "true")


def tools_of(name: str, config: MemoryConfig) -> dict[str, MemoryTool]:
    """Return a memory's tools, by the names that models use."""
    shared = {"memory": name, "definition": config}
    return {
        f"{name}__{each}": MemoryTool.model_validate(
            shared | {"operation": each} | _own(name, each, config), context=STORED
        )
        for each in get_args(Operation)
    }


def _own(name: str, operation: Operation, config: MemoryConfig) -> dict[str, Any]:
    text = {"type": "string", "pattern": r"\S", "maxLength": LONGEST_NOTE}
    match operation:
        case "remember":
            about = f"Keep one lasting fact, clear by itself, in the memory {name} for later runs."
            return {
                "description": f"{about} {config.description or ''}".strip(),
                "summary": "Remember: {args.text}",
                "input_schema": object_of({"text": text}),
                # The note's id comes from the call, so sending it again stores no second one.
                "effect": "idempotent",
            }
        case "forget":
            return {
                "description": f"Delete a note of the memory {name} that is wrong or out of date.",
                "input_schema": object_of({"id": {"type": "string", "maxLength": 40}}),
                "effect": "idempotent",
            }
        case "search":
            return {
                "description": f"Find notes of the memory {name} that have any of these words.",
                "summary": "Search the notes for {args.query}",
                "input_schema": object_of({"query": text}),
                "effect": "read",
            }
