"""Splitting an expression into tokens. The library judges whether it is valid."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise

import cel

Tokens = list[str]
# A variable, and the fields that are read from it in turn.
Path = tuple[str, ...]

_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR](?:\"{3}.*?\"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')
    | [bB]?(?:\"{3}(?:\\.|[^\\])*?\"{3}|'{3}(?:\\.|[^\\])*?'{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    | 0[xX]\w+ | (?:\d*\.)?\d+(?:[eE][-+]?\d+)?[uU]?
    | `[\w./\ -]+` | google\.protobuf\.(?:Timestamp|Duration)\b | \w+ | && | \|\| | [<>=!]= | \S""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_KEYWORDS = ("true", "false", "null", "in")
# Stands for `+` in an expression that makes times, which its loops may hand on under any name.
PLUS_AMONG_TIMES = "_+_"
_BEFORE_A_SIGN = (*"+-*/%!", PLUS_AMONG_TIMES)
CLOSING = {"(": ")", "[": "]", "{": "}"}
_DEPTH = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


def of(source: str) -> Tokens:
    """Return an expression's tokens, without its comments."""
    return [token for token in _TOKEN.findall(source) if not token.startswith("//")]


def without_backticks(source: str) -> str:
    """Return an expression with a plain name, of the same length, for each quoted field."""
    return _TOKEN.sub(
        lambda token: "_" * len(token[0]) if re.fullmatch("`.+`", token[0]) else token[0], source
    )


def is_name(token: str) -> bool:
    return token.isidentifier() and token not in _KEYWORDS


def make_a_time(tokens: Tokens) -> bool:
    """Whether these tokens call `timestamp` or `duration`."""
    return any(pair in (("timestamp", "("), ("duration", "(")) for pair in pairwise(tokens))


def text_in(token: str) -> str | None:
    """Return the value of a string literal, or None for any other token."""
    is_text = token[-1] in "'\"" and token[0] not in "bB"
    return str(cel.evaluate(token)) if is_text else None


def path_at(tokens: Tokens, start: int) -> tuple[Path, int]:
    """Read a path such as `a.b["c"]`, and return its names and where it ends.

    There are no names if no path starts here.
    """
    is_variable = is_name(tokens[start]) and tokens[start + 1 : start + 2] != ["("]
    if not is_variable or (start and tokens[start - 1] == "."):
        return (), start
    path, end = [tokens[start]], start + 1
    while True:
        match tokens[end : end + 3]:
            case [".", name, *after] if after != ["("]:
                path, end = [*path, name.strip("`")], end + 2
            case ["[", literal, "]"] if (key := text_in(literal)) is not None:
                path, end = [*path, key], end + 3
            case _:
                return tuple(path), end


def arguments_at(tokens: Tokens, opening: int) -> tuple[list[Tokens], int]:
    """Return the arguments in the brackets that open here, and the place after they close."""
    end = end_of(tokens, opening)
    inside = tokens[opening + 1 : end - 1]
    return split(inside, ",") if inside else [], end


def end_of(tokens: Tokens, start: int) -> int:
    """Return the place after a token, or after the brackets that it opens."""
    return next(at for at, depth in _depths(tokens, start) if not depth) + 1


def split(tokens: Tokens, separator: str) -> list[Tokens]:
    """Divide at each separator that is outside all brackets."""
    return split_at_operators(tokens, [separator])[0]


def split_at_operators(tokens: Tokens, operators: Collection[str]) -> tuple[list[Tokens], Tokens]:
    """Return the operands, and the `operators` between them that are outside all brackets."""
    operands: list[Tokens] = [[]]
    between = []
    for at, depth in _depths(tokens, 0):
        is_a_sign = tokens[at] == "-" and (not at or tokens[at - 1] in _BEFORE_A_SIGN)
        if tokens[at] in operators and not depth and not is_a_sign:
            operands.append([])
            between.append(tokens[at])
        else:
            operands[-1].append(tokens[at])
    return operands, between


def _depths(tokens: Tokens, start: int) -> Iterator[tuple[int, int]]:
    depth = 0
    for at in range(start, len(tokens)):
        depth += _DEPTH.get(tokens[at], 0)
        yield at, depth
