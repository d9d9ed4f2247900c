"""Judging a call by its rules: all that match count, and `deny` beats `ask` beats `allow`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from runs.core.cel import expressions

Then = Literal["allow", "ask", "deny"]
VARIABLES = ("args", "input", "calls", "tool", "preview", "sources", "workspace")


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    version: str
    when: str | None
    then: Then
    description: str = ""
    # Which run's `input` the rule reads, counted from the root of a tree.
    level: int = 0


@dataclass(frozen=True, slots=True)
class Ruling:
    """What the rules say about one call, and why."""

    then: Then
    # The deciding rules, by name, each with its version. Empty if none matched.
    rules: dict[str, str] = field(default_factory=dict)
    why: str = ""
    # Some condition could not be evaluated.
    is_unsure: bool = False
    # One sentence for each `allow` rule whose condition could not be evaluated.
    failed_allows: tuple[str, ...] = ()


def rule_on(
    rules: Iterable[Rule],
    variable: Callable[[str, Rule], Any],
    default: Then,
    explain: Callable[[Rule, Exception], str] = lambda rule, error: str(error),
) -> Ruling:
    """Return the strictest ruling of the rules that match, or `default` if none does.

    `variable(name, rule)` provides what a condition uses; nothing else is loaded.
    """
    matches: dict[Then, list[tuple[Rule, str]]] = {"deny": [], "ask": [], "allow": []}
    is_unsure, failed_allows = False, []
    for rule in rules:
        try:
            if not rule.when or expressions.holds(rule.when, **_context(rule, variable)):
                matches[rule.then].append((rule, rule.description.rstrip(".") or rule.when or ""))
        except expressions.ExpressionError as error:
            # A condition that cannot be evaluated never lets a call through.
            is_unsure = True
            failure = f"its condition {explain(rule, error)}"
            if rule.then == "allow":
                failed_allows.append(f"The rule {rule.name} could not allow it: {failure}.")
            else:
                matches[rule.then].append((rule, failure))
    for then, matched in matches.items():
        if matched:
            versions = {rule.name: rule.version for rule, _ in matched}
            named = [f"{rule.name} ({why})" if why else rule.name for rule, why in matched]
            why = f"rule{'s' * (len(named) > 1)} {' and '.join(named)}"
            return Ruling(then, versions, why, is_unsure)
    return Ruling(default, is_unsure=is_unsure, failed_allows=tuple(failed_allows))


def _context(rule: Rule, variable: Callable[[str, Rule], Any]) -> dict[str, Any]:
    names = expressions.variables(rule.when or "true").intersection(VARIABLES)
    return {name: variable(name, rule) for name in names}
