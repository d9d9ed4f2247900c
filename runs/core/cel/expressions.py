"""Checking and evaluating CEL expressions, and templates that have CEL in braces."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import cel

from runs.core.cel import functions, plans, tokens
from runs.core.cel.evaluation import Evaluation, TooLong
from runs.core.cel.long_numbers import LongNumbers
from runs.core.values import costly_work, jsontext
from runs.core.values.sentences import shorten, with_breaks_marked

# Each of the parser's errors quotes the whole line, so its memory grows with the square of this.
LONGEST = 5000
# Some 30 ms of work, in the units of `costly_work.weight`. An evaluation that needs more starts
# again in a helper process.
_EFFORT_IN_PLACE = 5000
_MIXED_NUMBERS = "CEL does not mix whole and decimal numbers: write double(x)"
_LONG_NUMBERS = "Compare a long number as text: string(x) == '…'"
_DECIMAL = re.compile(r"\d*\.\d+(e.*)?")
_TYPES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint")


class ExpressionError(ValueError):
    """An expression is invalid or could not be evaluated. The message says why, for people."""


@dataclass(frozen=True)
class _Compiled:
    plan: plans.Plan
    # All that the expression reads of its variables.
    shape: plans.Shape
    paths: frozenset[tokens.Path]
    functions: frozenset[str]
    decimals: tuple[float, ...]


@lru_cache(maxsize=4096)
def _compile(source: str) -> _Compiled:
    if len(source) > LONGEST:
        raise ExpressionError(f"`{source[:40]}…` is over {LONGEST:,} characters long")
    try:
        accepted = cel.compile(tokens.without_backticks(source))
        called = frozenset(filter(str.isalnum, accepted.functions()))
        plan = plans.of(words := tokens.of(source))
    except RecursionError:
        raise ExpressionError(f"`{source[:40]}…` is nested too deeply") from None
    except ValueError as error:
        cause = str(error).partition("ERROR: <input>:")[2].split("\n")[0].split(" expecting")[0]
        hint = f". {_LONG_NUMBERS}" * ("invalid int literal" in str(error))
        raise ExpressionError(f"`{source}` is not valid CEL ({cause or error}){hint}") from None
    paths = frozenset(plans.paths_in(plan))
    decimals = tuple(float(word) for word in words if _DECIMAL.fullmatch(word))
    return _Compiled(plan, plans.shape_of(paths), paths, called, decimals)


def variables(source: str) -> frozenset[str]:
    """Return the names of the variables that an expression reads."""
    return frozenset(_compile(source).shape)


def check(source: str, known: tuple[str, ...]) -> None:
    """Refuse bad syntax, and names that nothing will provide."""
    compares_types = "type" in _compile(source).functions
    for name in sorted(variables(source) - {*known, *(_TYPES if compares_types else ())}):
        hint = f", as in `{known[0]}.{name}`" if source.strip() == name else ""
        raise ExpressionError(f"`{source}` uses `{name}`; it can use {', '.join(known)}{hint}")


def check_functions(source: str) -> None:
    """Refuse a call of a function that does not exist."""
    for name in sorted(_compile(source).functions - functions.KNOWN):
        known = {each.lower(): each for each in functions.KNOWN}
        close = get_close_matches(name.lower(), known, n=1)
        hint = "".join(f"; the nearest is `{known[each]}`" for each in close)
        raise ExpressionError(f"`{source}` calls `{name}`, which CEL does not have{hint}")


def check_literals(source: str) -> None:
    """Refuse a time, duration or zone that is misspelt, and a number that CEL would round.

    A rounded number would be equal to its neighbours.
    """
    words = ["", *tokens.of(source), ""]
    for name, opening, text, closing in zip(words, words[1:], words[2:], words[3:], strict=False):
        if (opening, closing) == ("(", ")") and tokens.text_in(text) is not None:
            if name in ("duration", "timestamp"):
                evaluate(f"{name}({text})")
            elif name in functions.PARTS_OF_A_TIME:
                evaluate(f"timestamp(0).{name}({text})")
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        is_compared = before in ("==", "!=", "[", ",") or after in ("==", "!=")
        if is_compared and _DECIMAL.fullmatch(word) and Decimal(word) != Decimal(repr(float(word))):
            raise ExpressionError(f"`{source}` has {word}, which CEL would round. {_LONG_NUMBERS}")


def fields_of(source: str, variable: str) -> set[str]:
    """Return the fields of a variable that an expression names, as `args.a` or `args["a"]`."""
    return {path[1] for path in _compile(source).paths if path[0] == variable and path[1:]}


def part_read(source: str, variable: str, value: Any) -> Any:
    """Return only the fields of `value` that `source` names, or all if it uses the whole."""
    named = _compile(source).shape.get(variable, {})
    if named is None or not isinstance(value, dict):
        return value
    return {name: part for name, part in value.items() if name in named}


def check_types(source: str, **samples: Any) -> None:
    """Refuse a mistake that no value could avoid, such as dividing a whole number by 100.0."""
    try:
        _value(source, samples, _EFFORT_IN_PLACE)
    except TypeError as error:
        why = f"({error}). {_MIXED_NUMBERS}" if _is_arithmetic(source, error) else "on that type"
        raise ExpressionError(f"`{source}` cannot work {why}") from None
    except Exception:
        return


def evaluate(source: str, **context: Any) -> Any:
    """Return an expression's value, or raise `ExpressionError`.

    Heavy work is done in a helper process, under a deadline.
    """
    compiled = _compile(source)
    context = plans.cut_to(compiled.shape, context)
    is_light = costly_work.weight(context, _EFFORT_IN_PLACE) <= _EFFORT_IN_PLACE
    if is_light or isinstance(compiled.plan, plans.Read):
        with suppress(TooLong):
            return _value_or_explained_error(source, context, _EFFORT_IN_PLACE)
    try:
        return costly_work.run(_value_or_explained_error, source, context, None)
    except costly_work.TooMuch as error:
        raise ExpressionError(f"`{source}` {error}, and was stopped") from None


def _value_or_explained_error(source: str, context: dict[str, Any], effort: int | None) -> Any:
    """Evaluate an expression, turning its errors into an `ExpressionError` that people can read."""
    try:
        return _value(source, context, effort)
    except (TooLong, MemoryError):
        raise
    except KeyError as error:
        raise ExpressionError(f"`{source}` needs the field {error}, which is missing") from None
    except (TypeError, AttributeError) as error:
        hint = f". {_MIXED_NUMBERS}" * _is_arithmetic(source, error)
        raise ExpressionError(f"`{source}` met a value of the wrong type{hint}") from None
    except Exception as error:
        why = shorten(str(error), 300)
        raise ExpressionError(f"`{source}` could not be evaluated ({why})") from None


def _is_arithmetic(source: str, error: Exception) -> bool:
    is_the_librarys = "No such overload" in str(error) or "Unsupported operation" in str(error)
    words = tokens.of(source)
    return is_the_librarys and not tokens.make_a_time(words) and any(s in words for s in "+-*/")


def _value(source: str, context: dict[str, Any], effort: int | None) -> Any:
    compiled = _compile(source)
    # A plain read never reaches the library, so its numbers need no stand-ins.
    given = {} if isinstance(compiled.plan, plans.Read) else context
    value = Evaluation(LongNumbers(given, compiled.decimals), effort).value_of(
        compiled.plan, context
    )
    if isinstance(value, cel.OptionalValue):
        raise ValueError("it gave an optional value; end it with orValue")
    return value


def evaluate_json(source: str, **context: Any) -> str:
    """Return an expression's value as JSON.

    Keys are sorted, because CEL's order differs between evaluations.
    """
    value = evaluate(source, **context)
    try:
        return jsontext.dumps(value, sort_keys=True)
    except (TypeError, ValueError):
        raise ExpressionError(f"`{source}` gave a value that JSON cannot hold") from None


def evaluate_each(sources: dict[str, str], **context: Any) -> str:
    """Return a JSON object with the value of each expression under its name."""
    values = {
        name: jsontext.parse(evaluate_json(text, **context)) for name, text in sources.items()
    }
    return jsontext.dumps(values)


def holds(source: str, **context: Any) -> bool:
    """Whether a condition is true. Raises `ExpressionError` if it gives neither true nor false."""
    value = evaluate(source, **context)
    if not isinstance(value, bool):
        raise ExpressionError(f"`{source}` gave neither true nor false")
    return value


def in_template(template: str) -> list[str]:
    """Return the expressions that a template has in braces."""
    return [text for text, is_expression in _parts(template) if is_expression]


def fill(template: str, **context: Any) -> str:
    """Return a template with each expression in braces replaced by its value."""
    return "".join(
        as_text(evaluate(text, **context)) if is_expression else text
        for text, is_expression in _parts(template)
    )


def fill_headline(template: str, **context: Any) -> str:
    """Fill a template, and mark its values' line breaks, or two commands would read as one."""
    return "".join(
        with_breaks_marked(as_text(evaluate(text, **context))) if is_expression else text
        for text, is_expression in _parts(template)
    )


def as_text(value: Any) -> str:
    """Write a value as text: numbers in full, and lists, maps, booleans and null as JSON."""
    if isinstance(value, float) and value.is_integer():
        # Through its shortest spelling: `int(1e23)` is 99999999999999991611392.
        return str(int(Decimal(repr(value))))
    if isinstance(value, Decimal):
        return str(value) if value.adjusted() < -jsontext.MOST_DIGITS else f"{value:f}"
    if isinstance(value, dict | list | bool) or value is None:
        with suppress(TypeError, ValueError):
            return jsontext.dumps(value, sort_keys=True, default=functions.string)
    return str(value)


def _parts(template: str) -> Iterator[tuple[str, bool]]:
    """Yield each piece of a template, and whether that piece is an expression."""
    start = depth = 0
    quote, escaped = "", False
    for position, character in enumerate(template):
        if quote:
            quote = "" if character == quote and not escaped else quote
            escaped = character == "\\" and not escaped
        elif depth and character in "'\"":
            quote = character
        elif character == "{":
            depth += 1
            if depth == 1:
                yield template[start:position], False
                start = position + 1
        elif character == "}" and depth:
            depth -= 1
            if not depth:
                yield template[start:position], True
                start = position + 1
    if depth:
        raise ExpressionError(f"`{template}` opens a brace that it does not close")
    yield template[start:], False
