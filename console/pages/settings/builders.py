"""Inputs that build a JSON Schema, a condition or a list of checks without anyone typing one."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from jsonschema import Draft202012Validator

from approvals.errors import Invalid
from console.pages.settings.inputs import (
    ORIGIN,
    Column,
    Data,
    Input,
    Rows,
    Typed,
    number,
    one_line,
    put,
)
from runs.core.cel import expressions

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
_SCALARS = ("string", "integer", "number", "boolean")
_TRUTHS = {"yes": "true", "true": "true", "no": "false", "false": "false"}
_SIMPLE_COMPARISON = re.compile(
    r"args\.(\w+) ([<>]=?|[=!]=) (-?\d+(?:\.\d+)?|true|false|\"[^\"\\]+\"|'[^'\\]+')"
)


def schema(path: str, label: str, hint: str, noun: str) -> Rows:
    """Return a table that edits an object's JSON Schema, with a row for each property."""
    columns = (
        Column("name", "Name", "order"),
        Column("shape", "Type", options=[(n, n) for n in (*_SHAPES, _OTHER)], size="medium"),
        Column("need", "Needed", options=[("required", "required"), ("optional", "optional")]),
        Column("description", "Description", size="long"),
        Column("choices", "Only these", "a, b"),
        Column("least", "From", size="tiny"),
        Column("most", "To", size="tiny"),
        ORIGIN,
    )
    return Rows(
        path, label, hint, columns=columns, noun=noun, to_rows=_rows_of, from_rows=_schema_of
    )


def checks(models: list[str]) -> Rows:
    """Return a table that edits an agent's checks. A cell that is not changed keeps its value."""
    judges = [("", "No judge"), *((name, name) for name in models)]
    columns = (
        Column("name", "Name", "refund is booked"),
        Column("when", "Only when", "output.refunded"),
        Column("tool", "Read with", "get_order"),
        Column("arguments", "Its arguments", "order = input.order"),
        Column("expect", "Must hold", "size(result.refunds) > 0", size="long"),
        Column("model", "Or judged by", options=judges, size="second"),
        Column("rubric", "Against the rubric", "The reply promises no date.", size="rest"),
        ORIGIN,
    )

    def to_rows(listed: list[Data]) -> list[dict[str, str]]:
        given = ("; ".join(f"{k} = {v}" for k, v in c.get("arguments", {}).items()) for c in listed)
        return [
            listed[n] | listed[n].get("judge", {}) | {"arguments": text, "origin": str(n)}
            for n, text in enumerate(given)
        ]

    def from_rows(rows: list[dict[str, str]], before: list[Data] | None) -> list[Data]:
        shown, listed = {row["origin"]: row for row in to_rows(before or [])}, []
        for row in rows:
            was = shown.get(origin := row.pop("origin"), {})
            if bool(row["model"]) != bool(row["rubric"]):
                raise Invalid("invalid", f"The check “{row['name']}” needs a judge and a rubric.")
            check = dict(before[int(origin)]) if before and was else {}
            for key, text in row.items():
                if text == one_line(was.get(key) or ""):
                    continue
                if key in ("model", "rubric"):
                    check["judge"] = dict(check.get("judge", {}))
                    put(check, ["judge", key], text or None)
                else:
                    check[key] = _arguments_in(text) if key == "arguments" else text
            listed.append({key: value for key, value in check.items() if value})
        return listed

    hint = "All must hold before a run succeeds. CEL over input, output, receipts and result, "
    hint += "or a model's judgement."
    return Rows(
        "checks",
        "Checks",
        hint,
        columns=columns,
        noun="check",
        to_rows=to_rows,
        from_rows=from_rows,
    )


def _arguments_in(text: str) -> dict[str, str]:
    """Parse `name = expression; name = expression` into a check's arguments."""
    parts = (part.partition("=") for part in re.split(r";(?=\s*\w+\s*=[^=])", text) if part)
    return {name.strip(): source.strip() for name, _, source in parts}


@dataclass(frozen=True)
class Condition(Input):
    """An input for a CEL condition: a comparison built from three fields, free CEL, or both."""

    # Every type that each argument has, in any tool.
    arguments: Mapping[str, set[str]] = field(default_factory=dict)
    operators = tuple(_OPERATORS.items())
    widget = "condition"

    def typed(self, value: Any) -> Typed:
        found = _SIMPLE_COMPARISON.fullmatch(value or "")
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
        simple = self._comparison(name, operator, text)
        return f"{simple} && ({source})" if source else simple

    def _comparison(self, name: str, operator: str, text: str) -> str:
        """Return the CEL that compares an argument with a typed value, in the argument's types.

        To CEL, 7 is not "7", so a rule that compared with the wrong type would never match.
        """
        kinds, literals = self.arguments[name], []
        is_number, is_order = not isinstance(number(text), str), operator not in ("==", "!=")
        if _is_long(value := number(text)) and (is_order or kinds & {"integer", "number"}):
            # As a CEL literal, so long a number would be rounded and match its neighbours too.
            if is_order:
                why = "which has too many digits. Shorten it, or choose “is” or “is not”."
                raise Invalid("invalid", f"{self.label} compares {name} with {text}, {why}")
            return f'string(args.{name}) {operator} "{value}"'
        if is_number and is_order and "string" in kinds:
            return f"double(args.{name}) {operator} {text}"
        if is_number and kinds & {"integer", "number"}:
            literals.append(text)
        if "boolean" in kinds and text.lower() in _TRUTHS:
            literals.append(_TRUTHS[text.lower()])
        if "string" in kinds:
            literals.append(json.dumps(text, ensure_ascii=False))
        if not literals:
            wanted = "yes or no" if "boolean" in kinds else "a number"
            raise Invalid(
                "invalid", f"{self.label} compares {name} with {text}, which is not {wanted}."
            )
        if len(literals) == 1 or is_order:
            return f"args.{name} {operator} {literals[-1]}"
        among = f"args.{name} in [{', '.join(literals)}]"
        return among if operator == "==" else f"!({among})"


def _is_long(value: Any) -> bool:
    """Whether a number has too many digits to be exact as a CEL literal."""
    return isinstance(value, Decimal) or (isinstance(value, int) and abs(value) >= 2**63)


def types_of_arguments(schemas: Iterable[Data]) -> dict[str, set[str]]:
    """Return the scalar types of each argument that a condition can compare, over all schemas.

    An argument with no declared type may have any of them.
    """
    found: dict[str, set[str]] = defaultdict(set)
    for name, part in (pair for each in schemas for pair in each.get("properties", {}).items()):
        declared = part.get("type", _SCALARS) if isinstance(part, dict) else _SCALARS
        found[name] |= {*_SCALARS} & ({declared} if isinstance(declared, str) else {*declared})
    return {name: found[name] for name in sorted(found) if found[name] and name.isidentifier()}


def _rows_of(whole: Data) -> list[dict[str, str]]:
    return [_row_of(name, part, whole) for name, part in whole.get("properties", {}).items()]


def _row_of(name: str, part: Any, whole: Data) -> dict[str, str]:
    part = part if isinstance(part, dict) else {}
    own = {key: part[key] for key in ("type", "format", "items") if key in part}
    return {
        "name": name,
        "origin": name,
        "shape": next((shape for shape, fixed in _SHAPES.items() if fixed == own), _OTHER),
        "need": "required" if name in whole.get("required", []) else "optional",
        "description": " ".join(part.get("description", "").split("\n")).strip(),
        "choices": ", ".join(map(expressions.as_text, part.get("enum", []))),
        **{cell: str(part.get(keyword, "")) for cell, keyword in _LIMITS.items()},
    }


def _schema_of(rows: list[dict[str, str]], before: Data | None) -> Data | None:
    """Return the schema that the rows describe, keeping what the table cannot show of `before`."""
    whole, properties = before or {}, {}
    for row in rows:
        old = whole.get("properties", {}).get(row["origin"], {})
        properties[row["name"]] = _property_of(row, _row_of(row["origin"], old, whole), old)
    required = [row["name"] for row in rows if row["need"] == "required"]
    rest = {key: value for key, value in whole.items() if key not in ("properties", "required")}
    if not rows and rest.keys() <= {"type"}:
        return None
    return (
        rest
        | {"type": "object", "properties": properties}
        | ({"required": required} if required else {})
    )


def _property_of(row: dict[str, str], was: dict[str, str], old: Any) -> Any:
    """Return a property's schema: `old`, with only the cells that differ from `was` applied."""
    changed = {cell for cell in row if row[cell] != one_line(was[cell])} - {"name", "need"}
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
    if wrong := [row[cell] for cell in _LIMITS if isinstance(number(row[cell]), str)]:
        raise Invalid("invalid", f"{row['name']} has the limit {wrong[0]}. Write it as in 2.5.")
    choices = part.get("enum", [])
    if changed & {"choices", "shape"}:
        changed.add("choices")
        choices = [
            _typed_choice(each, part, row["name"]) for each in _choices_in(row["choices"], choices)
        ]
    cells = {"description": ("description", row["description"]), "choices": ("enum", choices)}
    cells |= {cell: (keyword, number(row[cell])) for cell, keyword in _LIMITS.items()}
    for keyword, value in (cells[cell] for cell in cells if cell in changed):
        part.pop(keyword, None)
        part |= {} if value in (None, "", []) else {keyword: value}
    return part


def _choices_in(text: str, before: list[Any]) -> list[Any]:
    """Split a text into choices at its commas.

    A choice that was there before stays as it was, even if it holds a comma or is not text.
    """
    known = {expressions.as_text(choice): choice for choice in before}
    whole = [rf"{re.escape(each)}(?=\s*(?:,|$))" for each in known if "," in each]
    found = (word.strip() for word in re.findall("|".join([*whole, r"[^,\s][^,]*"]), text))
    return [known.get(word, word) for word in found]


def _typed_choice(choice: Any, part: Data, name: str) -> Any:
    """Return a choice as a value of the property's type, since no call could match it otherwise."""
    text = expressions.as_text(choice)
    truth = {"true": True, "false": False}.get(_TRUTHS.get(text.lower(), ""), text)
    readings = (choice, None if text == "null" else text, number(text), truth)
    fits = Draft202012Validator({"type": part["type"]} if "type" in part else {}).is_valid
    for reading in filter(fits, readings):
        return reading
    raise Invalid("invalid", f"{name} has the choice {text}, which is not of its type.")
