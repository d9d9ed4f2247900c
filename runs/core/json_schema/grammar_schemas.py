"""Tool schemas for servers that take less than JSON Schema, as llama.cpp and OpenAI do."""

import re
from collections.abc import Callable
from typing import Any

_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")
_NAME_SCHEMAS = ("properties", "$defs", "definitions")
_CLASS_OR_LOOKAROUND = re.compile(r"\\[A-Za-z]|\(\?")


def compilable(schema: Any) -> Any:
    """Move each pattern that such a server may refuse into its description.

    One refused pattern would fail every request. The tool door still checks the original schema.
    """
    if isinstance(schema, list):
        return [*map(compilable, schema)]
    if not isinstance(schema, dict):
        return schema
    shown = _with_parts(schema, compilable)
    if isinstance(pattern := schema.get("pattern"), str) and not _is_simple(pattern):
        del shown["pattern"]
        about = f"{schema.get('description', '')} It must match the regular expression {pattern}"
        shown["description"] = about.strip()
    return shown


def spelled_out(schema: Any) -> Any:
    """Give each array its `items`, without which OpenAI refuses a schema."""
    if isinstance(schema, list):
        return [*map(spelled_out, schema)]
    if not isinstance(schema, dict):
        return schema
    shown, types = _with_parts(schema, spelled_out), schema.get("type")
    is_an_array = "array" in (types if isinstance(types, list) else [types])
    return {"items": {}} | shown if is_an_array and "items" not in shown else shown


def _with_parts(schema: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    shown = dict(schema)
    for key in filter(schema.__contains__, _HOLD_SCHEMAS):
        shown[key] = change(schema[key])
    for key in _NAME_SCHEMAS:
        if isinstance(named := schema.get(key), dict):
            shown[key] = {name: change(each) for name, each in named.items()}
    return shown


def _is_simple(pattern: str) -> bool:
    is_anchored = pattern.startswith("^") and pattern.endswith("$")
    return is_anchored and not _CLASS_OR_LOOKAROUND.search(pattern)
