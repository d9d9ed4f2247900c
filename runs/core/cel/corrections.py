"""Restating, in CEL, the few operations in which the library departs from the specification.

`[value].map(_, ...)[0]` names a value inside the library. Passed through Python, it would lose
its nanoseconds, or its being unsigned.
"""

from runs.core.cel import tokens
from runs.core.cel.tokens import Tokens

_TIME, _DURATION = "type(timestamp('1970-01-01T00:00:00Z'))", "type(duration('0'))"
TYPE_NAMES = {"google.protobuf.Timestamp": _TIME, "google.protobuf.Duration": _DURATION}

# The library adds a duration to a time, but no time to a duration.
_SUM = f"type(_[0]) == {_DURATION} ? _[1] + _[0] : _[0] + _[1]"
# Each such sum nests the ones before it, and the library refuses deep nesting.
_MOST_SUMS = 8
# 1, 1u and 1.0 are equal, but the library finds only a key or an index of the very same type.
_IS_NUMBER = "type(_[1]) in [int, uint, double]"
_MEMBERSHIP = f"type(_[0]) == map && {_IS_NUMBER} ? _[0].exists(k, k == _[1]) : _[1] in _[0]"
_LOOK_UP = (
    f"_[0][!({_IS_NUMBER}) ? _[1] : type(_[0]) == map ? (_[0].filter(k, k == _[1]) + [_[1]])[0]"
    " : int(_[1]) == _[1] ? int(_[1]) : _[1]]"
)
_DISTINCT = (
    "size(_[0]) == {} && _[0].all(k, type(k) != uint || _[0].exists_one(j, j == k))"
    " ? _[0] : _repeated_key()"
)
_PRINTED = f"type(_[0]) == {_TIME} ? _in_utc(string(_[0])) : _string(_[0])"
# Loosest first. Operators that need no correction can share a level.
_LEVELS = (
    (",", "?", ":", "||", "&&"),
    ("==", "!=", "<", "<=", ">", ">=", "in"),
    ("+", tokens.PLUS_AMONG_TIMES, "-"),
    ("*", "/", "%"),
)


def applied(words: Tokens, level: int = 0) -> str:
    """Return the text to give the library for an expression's tokens."""
    if level == len(_LEVELS):
        return _term(words)
    operands, operators = tokens.split_at_operators(words, _LEVELS[level])
    text = applied(operands[0], level + 1)
    for at, operator in enumerate(operators):
        left, right = operands[at : at + 2]
        other = applied(right, level + 1)
        if operator == tokens.PLUS_AMONG_TIMES:
            may_be_times = at < _MOST_SUMS and _may_be_a_time(left) and _may_be_a_time(right)
            text = _with(_SUM, text, other) if may_be_times else f"{text} + {other}"
        elif operator == "in" and not _is_text(left) and right[0] != "[":
            text = _with(_MEMBERSHIP, other, text)
        else:
            text = f"{text} {operator} {other}"
    return text


def _term(words: Tokens) -> str:
    """Correct one value, with its signs and the fields, indexes and calls that follow it."""
    match words:
        case ["-", number] if number[-1].isdigit() and not number.isidentifier():
            return f"-{number}"
        case ["-", *_]:
            start = next(at for at, word in enumerate(words) if word != "-")
            return f"_negated({'-' * start}{_term(words[start:])})"
        case ["!", *_]:
            start = next(at for at, word in enumerate(words) if word != "!")
            return f"{'!' * start}{_term(words[start:])}"
        case ["has", "(", *holder, ".", field, ")"] if field[0] == "`":
            return f"('{field[1:-1]}' in {applied(holder)})"
    text, at = "", 0
    while at < len(words):
        end = tokens.end_of(words, at)
        text = _followed_by(text, words[at], words[at + 1 : end - 1])
        at = end
    return text


def _followed_by(text: str, word: str, inside: Tokens) -> str:
    """Add a token to a term's text. If it opens brackets, `inside` is what they hold."""
    if word == "(" and text == "duration":
        return f"duration(_checked_duration({applied(inside)}))"
    if word == "(" and text == "_string" and tokens.make_a_time(inside):
        return _with(_PRINTED, applied(inside))
    if word == "[" and text and _may_miss(text, inside):
        return _with(_LOOK_UP, text, applied(inside))
    if word == "{" and not text and (size := _size_if_keys_may_repeat(inside)):
        return _with(_DISTINCT.format(size), f"{{{applied(inside)}}}")
    if word[0] == "`" and text.endswith("."):
        return f"{text[:-1]}['{word[1:-1]}']"
    closing = tokens.CLOSING.get(word)
    return f"{text}{word}{applied(inside)}{closing}" if closing else text + word


def _with(body: str, *values: str) -> str:
    return f"[[{', '.join(values)}]].map(_, {body})[0]"


def _is_text(words: Tokens) -> bool:
    return len(words) == 1 and tokens.text_in(words[0]) is not None


def _may_miss(holder: str, key: Tokens) -> bool:
    """Whether a look-up may use another type of number than its list or map has."""
    is_a_plain_index = len(key) == 1 and key[0].isdigit() and "{" not in holder
    return not (_is_text(key) or is_a_plain_index or holder.startswith("optional."))


def _may_be_a_time(words: Tokens) -> bool:
    return words[0] in tokens.CLOSING or (tokens.is_name(words[0]) and words[0] != "_string")


def _size_if_keys_may_repeat(entries: Tokens) -> int:
    keys = [tokens.split(entry, ":")[0] for entry in tokens.split(entries, ",") if entry]
    distinct = {tokens.text_in(key[0]) for key in keys if _is_text(key)}
    return len(keys) if len(keys) > max(len(distinct), 1) else 0
