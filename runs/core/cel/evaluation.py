"""Evaluating an expression's plan: loops and field reads in Python, the rest in the library."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, assert_never

import cel

from runs.core.cel import functions, plans
from runs.core.cel.long_numbers import LongNumbers
from runs.core.cel.plans import Loop, Plan, Program, Read, Receiver, Size
from runs.core.cel.tokens import Path
from runs.core.values import costly_work

Scope = dict[str, Any]
# In the units of `costly_work.weight`. A pattern is compiled each time that it is used.
_EFFORT_OF_A_FUNCTION = {functions.REPLACED["matches"]: 50}
_TOKENS_PER_EFFORT = 20
# The library would log each error of a function, with the values that it quotes.
logging.getLogger("cel").setLevel(logging.CRITICAL)


class TooLong(Exception):
    """An evaluation has used up the effort that it was allowed."""


class Evaluation:
    """One evaluation of a plan, within a limit of effort if one is given.

    A missing field raises `KeyError`, and a wrong type `TypeError`.
    """

    def __init__(self, numbers: LongNumbers, effort: int | None) -> None:
        self._numbers, self._effort_left = numbers, effort

    def value_of(self, plan: Plan, scope: Scope, receiver: Any = None) -> Any:
        match plan:
            case Read(path):
                return read(path, scope)
            case Receiver():
                return receiver
            case Size(inner):
                return len(self.value_of(inner, scope, receiver))
            case Loop():
                return self._loop(plan, scope, self.value_of(plan.over, scope, receiver))
            case Program():
                return self._execute(plan, scope)
            case _:
                assert_never(plan)

    def _loop(self, loop: Loop, scope: Scope, over: Any) -> Any:
        if not isinstance(over, list | tuple | dict):
            raise TypeError
        rounds = self._rounds(loop, scope, over)
        if loop.macro in ("all", "exists"):
            return self._search(loop, rounds, decisive=loop.macro == "exists")
        chosen = (each for each in rounds if self._passes(loop, each))
        if loop.transform:
            return [self.value_of(loop.transform, each) for each in chosen]
        kept = [each[loop.variable] for each in chosen]
        return kept if loop.macro == "filter" else len(kept) == 1

    def _rounds(self, loop: Loop, scope: Scope, over: Any) -> Iterator[Scope]:
        # The library gives a map's keys in another order each time.
        for item in sorted(over, key=str) if isinstance(over, dict) else over:
            self._spend(1)
            yield scope | {loop.variable: item}

    def _search(self, loop: Loop, rounds: Iterator[Scope], *, decisive: bool) -> bool:
        """Evaluate `all` or `exists`, stopping at the first item whose test gives `decisive`.

        As with `||` and `&&`, an item that decides the matter outweighs another's error.
        """
        failure = None
        for each in rounds:
            try:
                if self._passes(loop, each) is decisive:
                    return decisive
            except (TooLong, MemoryError):
                raise
            except Exception as error:
                failure = failure or error
        if failure:
            raise failure
        return not decisive

    def _passes(self, loop: Loop, scope: Scope) -> bool:
        verdict = self.value_of(loop.condition, scope) if loop.condition else True
        if not isinstance(verdict, bool):
            raise TypeError
        return verdict

    def _execute(self, program: Program, scope: Scope) -> Any:
        if program.has_loops and self._effort_left is not None:
            raise TooLong
        self._spend(program.length // _TOKENS_PER_EFFORT)
        failures: list[Exception] = []

        def part(*given: Any) -> Any:
            *receiver, number = given
            return self.value_of(program.parts[number], scope, *receiver)

        def called(function: Callable[..., Any], effort: int, *given: Any) -> Any:
            try:
                self._spend(effort)
                return self._handed_over(function(*self._numbers.restored(given)))
            except Exception as error:
                failures.append(error)
                raise

        callbacks: dict[str, Callable[..., Any]] = {
            name: partial(called, functions.OURS[name], _EFFORT_OF_A_FUNCTION.get(name, 1))
            for name in program.functions
        }
        callbacks[plans.PART] = partial(called, part, 1)
        variables = self._handed_over(plans.cut_to(program.shape, scope))
        try:
            value = program.compiled.execute(cel.Context(variables, callbacks))
        except RuntimeError as error:
            # The library keeps only the text of a function's error.
            is_ours = failures and "Python function call failed" in str(error)
            raise (failures[-1] if is_ours else error) from None
        finally:
            # The library may also have passed over `TooLong`, as in `... || true`.
            self._spend(0)
        return self._numbers.restored(value)

    def _handed_over(self, value: Any) -> Any:
        """Return a value in a form that the library can hold, and charge for copying it."""
        if self._effort_left is not None:
            self._spend(costly_work.weight(value, self._effort_left))
        return self._numbers.replaced(value)

    def _spend(self, effort: int) -> None:
        if self._effort_left is not None:
            self._effort_left -= effort
            if self._effort_left < 0:
                raise TooLong


def read(path: Path, scope: Scope) -> Any:
    """Return the value of a variable's field, such as `args.order.id`, without the library."""
    variable, *fields = path
    if variable not in scope:
        # The name of a type, or else the library's own error.
        return cel.evaluate(variable)
    value = scope[variable]
    for name in fields:
        if not isinstance(value, dict):
            raise TypeError
        value = value[name]
    return value
