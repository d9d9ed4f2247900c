"""Inputs that build a JSON Schema, a condition or a list of checks without anyone typing one."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from approvals.errors import Invalid
from console.pages.settings.inputs import Column, Data, Input, Rows, Typed, number, words
from runs.core import expressions

_SHAPES: dict[str, Data] = {
    "text": {"type": "string"},
    "whole number": {"type": "integer"},
    "number": {"type": "number"},
    "yes or no": {"type": "boolean"},
    "date": {"type": "string", "format": "date"},
    "e-mail address": {"type": "string", "format": "email"},
    "list of texts": {"type": "array", "items": {"type": "string"}},
}
_OTHER = "as in the YAML"
_LIMITS = {"least": "minimum", "most": "maximum"}
_OPERATORS = {
    ">": "is over",
    ">=": "is at least",
    "<": "is under",
    "<=": "is at most",
    "==": "is",
    "!=": "is not",
}
_SIMPLE = re.compile(
    r"args\.(\w+) ([<>]=?|[=!]=) (-?\d+(?:\.\d+)?|true|false|\"[^\"\\]+\"|'[^'\\]+')"
)


def schema(path: str, label: str, hint: str, noun: str) -> Rows:
    columns = (
        Column("name", "Name", "order"),
        Column("shape", "Type", options=[(n, n) for n in (*_SHAPES, _OTHER)], size="medium"),
        Column("need", "Needed", options=[("required", "required"), ("optional", "optional")]),
        Column("description", "Description", size="long"),
        Column("choices", "Only these", "a, b"),
        Column("least", "From", size="tiny"),
        Column("most", "To", size="tiny"),
    )
    return Rows(
        path, label, hint, columns=columns, noun=noun, to_rows=_rows_of, from_rows=_schema_of
    )


def checks() -> Rows:
    columns = (
        Column("name", "Name", "refund is booked"),
        Column("when", "Only when", "output.refunded"),
        Column("tool", "Read with", "get_order"),
        Column("arguments", "Its arguments", "order = input.order"),
        Column("expect", "Must hold", "size(result.refunds) > 0", size="long"),
    )

    def to_rows(listed: list[Data]) -> list[dict[str, str]]:
        given = ("; ".join(f"{k} = {v}" for k, v in c.get("arguments", {}).items()) for c in listed)
        return [check | {"arguments": text} for check, text in zip(listed, given, strict=True)]

    def from_rows(rows: list[dict[str, str]], _: Any) -> list[Data]:
        listed: list[Data] = []
        for row in rows:
            parts = (
                part.partition("=")
                for part in re.split(r";(?=\s*\w+\s*=[^=])", row["arguments"])
                if part
            )
            arguments = {name.strip(): source.strip() for name, _, source in parts}
            listed.append({key: v for key, v in (row | {"arguments": arguments}).items() if v})
        return listed

    hint = "All must hold before a run succeeds. CEL over input, output, receipts and result."
    return Rows(
        "checks",
        "Checks",
        hint,
        columns=columns,
        noun="check",
        to_rows=to_rows,
        from_rows=from_rows,
    )


@dataclass(frozen=True)
class Condition(Input):
    """One comparison from three fields, or any CEL, or both together."""

    # The type of each argument that some tool has.
    arguments: Mapping[str, str] = field(default_factory=dict)
    operators = tuple(_OPERATORS.items())
    widget = "condition"

    def typed(self, value: Any) -> Typed:
        found = _SIMPLE.fullmatch(value or "")
        if not (found and found[1] in self.arguments):
            return {".argument": [""], ".operator": [">"], ".value": [""], "": [value or ""]}
        return {
            ".argument": [found[1]],
            ".operator": [found[2]],
            ".value": [found[3].strip("'\"")],
            "": [""],
        }

    def value(self, typed: Typed, before: Any) -> Any:
        name, operator, text, source = (
            "".join(typed[key]) for key in (".argument", ".operator", ".value", "")
        )
        if not (name or text):
            return source or None
        if not (name in self.arguments and text and operator in _OPERATORS):
            raise Invalid("invalid", f"{self.label} needs an argument and a value, or neither.")
        kind = self.arguments[name]
        if kind in ("integer", "number") and isinstance(number(text), str):
            raise Invalid(
                "invalid", f"{self.label} compares {name} with {text}, which is not a number."
            )
        if kind == "boolean":
            text = "true" if text.lower() in ("true", "yes") else "false"
        literal = (
            text
            if kind in ("integer", "number", "boolean")
            else json.dumps(text, ensure_ascii=False)
        )
        simple = f"args.{name} {operator} {literal}"
        return f"{simple} && ({source})" if source else simple


def _rows_of(whole: Data) -> list[dict[str, str]]:
    return [_row_of(name, part, whole) for name, part in whole.get("properties", {}).items()]


def _row_of(name: str, part: Any, whole: Data) -> dict[str, str]:
    part = part if isinstance(part, dict) else {}
    own = {key: part[key] for key in ("type", "format", "items") if key in part}
    return {
        "name": name,
        "shape": next((shape for shape, fixed in _SHAPES.items() if fixed == own), _OTHER),
        "need": "required" if name in whole.get("required", []) else "optional",
        "description": " ".join(part.get("description", "").split("\n")).strip(),
        "choices": ", ".join(map(expressions.as_text, part.get("enum", []))),
        **{cell: str(part.get(keyword, "")) for cell, keyword in _LIMITS.items()},
    }


def _schema_of(rows: list[dict[str, str]], before: Data | None) -> Data | None:
    whole, properties = before or {}, {}
    for row in rows:
        if row["name"] in properties:
            raise Invalid("invalid", f"Two fields are called {row['name']}. Keep one.")
        old = whole.get("properties", {}).get(row["name"], {})
        properties[row["name"]] = _part_of(row, _row_of(row["name"], old, whole), old)
    required = [row["name"] for row in rows if row["need"] == "required"]
    rest = {key: value for key, value in whole.items() if key not in ("properties", "required")}
    if not rows and rest.keys() <= {"type"}:
        return None
    return (
        rest
        | {"type": "object", "properties": properties}
        | ({"required": required} if required else {})
    )


def _part_of(row: dict[str, str], was: dict[str, str], old: Any) -> Any:
    """Only the cells that were changed change anything."""
    changed = {cell for cell in row if row[cell] != was[cell]} - {"need"}
    if not changed:
        return old
    part = dict(old) if isinstance(old, dict) else {}
    if "shape" in changed and row["shape"] in _SHAPES:
        part = _SHAPES[row["shape"]] | {
            k: v for k, v in part.items() if k not in ("type", "format", "items")
        }
    is_numeric = part.get("type") in ("integer", "number")
    if (row["least"] or row["most"]) and changed & {*_LIMITS, "shape"} and not is_numeric:
        raise Invalid("invalid", f"{row['name']} is not a number, so it cannot have From or To.")
    choices = [number(word) if is_numeric else word for word in words(row["choices"])]
    cells = {"description": ("description", row["description"]), "choices": ("enum", choices)}
    cells |= {cell: (keyword, number(row[cell])) for cell, keyword in _LIMITS.items()}
    for keyword, value in (cells[cell] for cell in cells if cell in changed):
        part.pop(keyword, None)
        part |= {} if value in (None, "", []) else {keyword: value}
    return part
