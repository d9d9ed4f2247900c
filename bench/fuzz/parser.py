"""What the fuzzer knows of one parser."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from bench.fuzz.mutation import Chance

F = TypeVar("F", bound=Callable[..., object])


class Refused(Exception):
    """A clear error that came as an answer, and not as an exception."""


@dataclass(frozen=True)
class Parser:
    name: str
    cases: int
    make: Callable[[Chance], Any]
    # It returns, raises one of `errors`, or has found a fault.
    read: Callable[[Any], object]
    errors: tuple[type[Exception], ...]


PARSERS: list[Parser] = []


def fuzzed(cases: int, make: Callable[[Chance], Any], *errors: type[Exception]) -> Callable[[F], F]:
    def register(read: F) -> F:
        PARSERS.append(Parser(read.__name__, cases, make, read, (*errors, Refused)))
        return read

    return register
