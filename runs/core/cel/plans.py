"""Dividing an expression into the parts that Python does and those that the library does."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, assert_never

import cel

from runs.core.cel import corrections, functions, tokens
from runs.core.cel.tokens import Path, Tokens

# What a `Program` calls to get the value of one of its parts.
PART = "_part"
_LOOPS = ("all", "exists", "exists_one", "existsOne", "filter", "map")
_UNSIGNED = re.compile(r"uint|\d\w*[uU]")
# By name, what is read of each field. None stands for all of it.
Shape = dict[str, "Shape | None"]


@dataclass(frozen=True)
class Read:
    """A plain read of a variable or of its fields, such as `args.order.id`."""

    path: Path


@dataclass(frozen=True)
class Receiver:
    """The value that the library computed before the dot, as in `[1, 2].map(...)`."""


@dataclass(frozen=True)
class Size:
    """A call of `size`, which Python answers without copying the value."""

    of: "Plan"


@dataclass(frozen=True)
class Loop:
    """A macro such as `exists` or `map`, which Python runs item by item."""

    macro: str
    over: "Plan"
    variable: str
    condition: "Plan | None"
    transform: "Plan | None"


@dataclass(frozen=True)
class Program:
    """What the library evaluates. It calls back into Python for each of its `parts`."""

    compiled: cel.Program
    paths: tuple[Path, ...]
    shape: Shape
    functions: frozenset[str]
    parts: tuple["Plan", ...]
    length: int
    # The library's own loops cannot be stopped, so they never run in place.
    has_loops: bool = False


Plan = Read | Receiver | Size | Loop | Program


def of(source: Tokens) -> Plan:
    """Return the plan for an expression's tokens."""
    if tokens.make_a_time(source):
        source = [tokens.PLUS_AMONG_TIMES if word == "+" else word for word in source]
    plan = _divided(source)
    # Python has no unsigned numbers, so one that passed through a loop would come back signed.
    if any(map(_UNSIGNED.fullmatch, _outside_conditions(source))) and {*_LOOPS} & {*source}:
        words = [_respelled(source, at) for at in range(len(source))]
        return replace(_program(words, list(paths_in(plan)), []), has_loops=True)
    return plan


def _outside_conditions(source: Tokens) -> Iterator[str]:
    """Yield the tokens other than those of the loops' conditions, which give only booleans."""
    at = 0
    while at < len(source):
        yield source[at]
        is_a_test = (
            source[at] in _LOOPS and source[at] != "map" and source[at + 1 : at + 2] == ["("]
        )
        at = tokens.end_of(source, at + 1) if is_a_test else at + 1


def _divided(source: Tokens) -> Plan:
    text: Tokens = []
    paths: list[Path] = []
    parts: list[Plan] = []
    at = 0
    while at < len(source):
        part, end = _part_at(source, at)
        if part and not at and end == len(source):
            return part
        if isinstance(part, Read):
            paths.append(part.path)
            text += source[at:end]
        elif part:
            text += [*(["."] * (source[at] == ".")), PART, "(", str(len(parts)), ")"]
            parts.append(part)
        else:
            text.append(_respelled(source, at))
            end = at + 1
        at = end
    return _program(text, paths, parts)


def _respelled(source: Tokens, at: int) -> str:
    is_called = source[at + 1 : at + 2] == ["("]
    return (functions.REPLACED if is_called else corrections.TYPE_NAMES).get(source[at], source[at])


def _program(words: Tokens, paths: list[Path], parts: list[Plan]) -> Program:
    compiled = cel.compile(corrections.applied(words))
    called = frozenset(name for name in compiled.functions() if name in functions.OURS)
    return Program(compiled, tuple(paths), shape_of(paths), called, tuple(parts), len(words))


def paths_in(plan: Plan | None) -> Iterator[Path]:
    """Yield the paths that a plan reads, other than those of its loops' own variables."""
    match plan:
        case Read(path):
            yield path
        case Size(inner):
            yield from paths_in(inner)
        case Loop(_, over, variable, condition, transform):
            yield from paths_in(over)
            inside = (*paths_in(condition), *paths_in(transform))
            yield from (path for path in inside if path[0] != variable)
        case Program():
            yield from plan.paths
            yield from (path for part in plan.parts for path in paths_in(part))
        case Receiver() | None:
            pass
        case _:
            assert_never(plan)


def shape_of(paths: Iterable[Path]) -> Shape:
    """Merge paths into one tree of the fields that are read."""
    rests: dict[str, list[Path]] = {}
    for first, *rest in paths:
        rests.setdefault(first, []).append(tuple(rest))
    return {name: shape_of(more) if all(more) else None for name, more in rests.items()}


def cut_to(shape: Shape | None, value: Any) -> Any:
    """Leave out the fields that are not read. The library copies all that it is given."""
    if shape is None or not isinstance(value, dict):
        return value
    return {name: cut_to(inner, value[name]) for name, inner in shape.items() if name in value}


def _part_at(source: Tokens, start: int) -> tuple[Plan | None, int]:
    """Read the longest run of tokens from here that Python can do by itself."""
    path, end = tokens.path_at(source, start)
    part: Plan = Read(path) if path else Receiver()
    if source[start : start + 2] == ["size", "("] and source[start - 1 : start] != ["."]:
        arguments, after = tokens.arguments_at(source, start + 1)
        if len(arguments) == 1:
            part, end = Size(_divided(arguments[0])), after
    while longer := _call_on(part, source, end):
        part, end = longer
    return None if isinstance(part, Receiver) else part, end


def _call_on(receiver: Plan, source: Tokens, dot: int) -> tuple[Plan, int] | None:
    """Read a `.size()` or a macro that is called on `receiver`, and return it with its end."""
    match source[dot : dot + 4]:
        case [".", "size", "(", ")"]:
            return Size(receiver), dot + 4
        case [".", macro, "(", variable] if macro in _LOOPS:
            arguments, end = tokens.arguments_at(source, dot + 2)
            if arguments[0] == [variable] and len(arguments) in (2, 2 + (macro == "map")):
                bodies = [of(body) for body in arguments[1:]]
                transform = bodies.pop() if macro == "map" else None
                return Loop(macro, receiver, variable, next(iter(bodies), None), transform), end
    return None
