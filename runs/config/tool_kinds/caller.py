"""The schema of a tool that its caller runs: `caller: true` in its definition."""

from typing import Any

from pydantic import model_serializer, model_validator

from runs.config.tool_kinds.section import ToolSection

_SAYS_WHICH_ARGUMENTS = {
    *("properties", "additionalProperties", "patternProperties", "unevaluatedProperties"),
    *("$ref", "allOf", "anyOf", "oneOf"),
}


class CallerConfig(ToolSection):
    label = "Run by its caller"
    secret_fields = ()

    @model_validator(mode="before")
    @classmethod
    def _is_true(cls, value: Any) -> Any:
        if value is not True:
            raise ValueError("must be `true`; leave it out of a tool that Loopwarden runs")
        return {}

    @model_serializer
    def _as_true(self) -> bool:
        return True

    @classmethod
    def with_defaults(cls, tool: dict[str, Any]) -> dict[str, Any]:
        """Let a schema that names no argument take any: the caller's own code defines them."""
        schema = tool.get("input_schema", {"type": "object"})
        if (
            tool["caller"]
            and isinstance(schema, dict)
            and not schema.keys() & _SAYS_WHICH_ARGUMENTS
        ):
            return tool | {"input_schema": schema | {"additionalProperties": True}}
        return tool
