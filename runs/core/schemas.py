"""JSON Schema for arguments and inputs. No reference is ever fetched."""

import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from runs.core.text import shorten

Schema = dict[str, Any]
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_SAMPLES = {"string": "1", "integer": 1, "number": 1.5, "boolean": True}
_KEYWORDS = {
    *Draft202012Validator.VALIDATORS,
    *("$comment", "$defs", "$id", "$schema", "default", "definitions", "description", "else"),
    *("example", "examples", "id", "maxContains", "minContains", "then", "title"),
}
PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def check_usable(schema: Schema) -> None:
    if flaw := _flaw(json.dumps(schema, default=str)):
        raise ValueError(f"is not a valid JSON Schema: {flaw}")
    for part in _subschemas(schema):
        for reference in (part[key] for key in ("$ref", "$dynamicRef") if key in part):
            if (target := _follow(schema, reference)) is None:
                raise ValueError(f"refers to {reference}, which is not inside this schema")
            if _flaw(json.dumps(target, default=str)):
                raise ValueError(f"refers to {reference}, which is not a schema")


def check_spelling(schema: Schema) -> None:
    """JSON Schema ignores what it does not know, so a misspelt limit would simply vanish."""
    for part in _subschemas(schema):
        for keyword in part.keys() - _KEYWORDS:
            if close := get_close_matches(keyword, _KEYWORDS, n=1, cutoff=0.8):
                raise ValueError(
                    f"has `{keyword}`, which means nothing; the nearest is `{close[0]}`"
                )


def check_tool_schema(schema: Schema) -> None:
    """The provider refuses every request that lists a tool with any other shape."""
    check_usable(schema)
    for keyword in _COMBINATORS:
        if keyword in schema:
            raise ValueError(f"cannot have `{keyword}` at its top level; put it in a property")
    if schema.get("type") != "object":
        raise ValueError("must have `type: object`")
    for name in schema.get("required", []):
        check_declared(schema, name, f"requires `{name}`")
    for name in schema.get("properties", {}):
        if not PROPERTY_NAME.fullmatch(name):
            raise ValueError(f"names {name!r}; use up to 64 letters, digits, `_`, `.` or `-`")


def declares(schema: Schema, name: str) -> bool:
    is_open = schema.keys() & {"$ref", "patternProperties"} or schema.get("additionalProperties")
    return bool(is_open) or name in schema.get("properties", {})


def check_declared(schema: Schema, name: str, use: str) -> None:
    if not declares(schema, name):
        declared = schema.get("properties", {})
        nearest = "".join(f"; the nearest is `{n}`" for n in get_close_matches(name, declared, n=1))
        raise ValueError(f"{use}, but its schema declares no such argument{nearest}")


def part_of(root: Schema, part: Any) -> Schema:
    """A subschema that can stand alone, with its own reference followed."""
    part = part if isinstance(part, dict) else {}
    target = _follow(root, part["$ref"]) if "$ref" in part else None
    own = {key: value for key, value in part.items() if key != "$ref"}
    shared = {key: root[key] for key in ("$defs", "definitions") if key in root}
    return shared | (target if isinstance(target, dict) else {}) | own


def sample(schema: Schema) -> dict[str, Any]:
    """A value for each argument whose type is a simple one."""
    parts = schema.get("properties", {}).items()
    types = {name: str(part.get("type")) for name, part in parts if isinstance(part, dict)}
    return {name: _SAMPLES[kind] for name, kind in types.items() if kind in _SAMPLES}


def problem(schema: Schema, value: Any, *, closed: bool = False) -> str | None:
    """One line on what is wrong. `closed` also refuses properties that are not declared."""
    try:
        errors = list(_validator(json.dumps(schema), closed).iter_errors(value))
    except RecursionError:
        return "the schema refers to itself without end"
    except (
        ArithmeticError,
        AttributeError,
        TypeError,
        ValueError,
        Unresolvable,
        re.error,
    ) as error:
        # Such as a number too large for `multipleOf`, or a part that names another draft.
        return shorten(f"the schema cannot be applied to it ({error})", 300)
    # A declared property that is invalid is reported as unevaluated too.
    errors = [e for e in errors if e.validator != "unevaluatedProperties"] or errors
    errors = [best_match([error]) for error in errors]
    return "; ".join(_explain(error) for error in errors[:3]) or None


@lru_cache(maxsize=2048)
def _flaw(text: str) -> str | None:
    try:
        Draft202012Validator.check_schema(json.loads(text))
    except SchemaError as error:
        return _explain(error)
    except (OverflowError, RecursionError):
        return "it, or a pattern in it, is too large"
    return None


@lru_cache(maxsize=2048)
def _validator(text: str, closed: bool) -> Validator:
    schema = json.loads(text)
    if closed:
        values = [value for part in _subschemas(schema) for value in _value_schemas(part)]
        for part in [schema, *(value for value in values if _lists_properties(schema, value))]:
            if "additionalProperties" not in part:
                part.setdefault("unevaluatedProperties", False)
    return Draft202012Validator(schema, registry=Registry(), format_checker=FormatChecker())


def _subschemas(schema: Any) -> Iterator[Schema]:
    if isinstance(schema, dict):
        yield schema
        for part in DRAFT202012.subresources_of(schema):
            yield from _subschemas(part)


def _value_schemas(schema: Schema) -> list[Any]:
    extras = [schema.get("items"), schema.get("additionalProperties")]
    return [*schema.get("properties", {}).values(), *schema.get("prefixItems", []), *extras]


def _lists_properties(root: Schema, schema: Any, depth: int = 0) -> bool:
    """An object that lists no properties is free-form on purpose."""
    if not isinstance(schema, dict) or depth > 16:
        return False
    parts = [part for keyword in _COMBINATORS for part in schema.get(keyword, [])]
    if "$ref" in schema:
        parts.append(_follow(root, schema["$ref"]))
    return "properties" in schema or any(_lists_properties(root, p, depth + 1) for p in parts)


def _follow(root: Schema, reference: str) -> Any:
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
    try:
        return resolver.lookup(reference).contents
    except (Unresolvable, TypeError, ValueError):
        return None


def _explain(error: ValidationError | SchemaError) -> str:
    message = error.message.replace("Unevaluated properties", "Undeclared properties")
    where = ".".join(str(part) for part in error.absolute_path)
    return shorten(f"{where}: {message}" if where else message, 300)
