"""Setting a backtest's effects beside those of the past run, and naming what matters in that."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Literal

from pydantic import TypeAdapter

from runs.core.values import jsontext

Outcome = Literal["same", "different", "incomplete"]
Label = Literal["bad", "good", ""]
Finding = Literal["gone", "still_there", "missing", "changed", "new", "moved", "unknown", "kept"]
# Those that a person should look at before the version goes live.
TROUBLING: tuple[Finding, ...] = ("still_there", "missing", "changed", "new", "moved", "unknown")


@dataclass(frozen=True)
class Made:
    """An effect that a run made or tried to. `name` is `run/call`."""

    name: str
    agent: str
    tool: str
    arguments: str
    summary: str
    # What people said before it was sent: approve, decline or revoke.
    verdict: str = ""


@dataclass(frozen=True)
class Side:
    """What a run and the runs below it did, and how that ended."""

    state: str
    detail: str
    steps: int
    cost: Decimal
    effects: tuple[Made, ...]
    # A budget, a guard or a fault ended one of its runs before the model had decided.
    broke_off: bool = False


@dataclass(frozen=True)
class Change:
    finding: Finding
    before: Made | None
    after: Made | None
    # What people made of `before`: declined, wrong, undone, approved, right, or "".
    judged: str = ""

    @property
    def is_altered(self) -> bool:
        return bool(self.before and self.after and _key(self.before) != _key(self.after))


@dataclass(frozen=True)
class Comparison:
    """One case of a backtest. This is a stored format."""

    before: Side
    after: Side
    # Why the case proves less than the others, if it does.
    gap: str = ""

    @property
    def outcome(self) -> Outcome:
        if self.gap:
            return "incomplete"
        old, new = (sorted(map(_key, side.effects)) for side in (self.before, self.after))
        return "same" if old == new and not self.ends_otherwise else "different"

    @property
    def ends_otherwise(self) -> bool:
        """A person's cancel is no ending that a version could repeat."""
        return self.before.state not in (self.after.state, "cancelled")

    def changes(self, afterwards: Mapping[str, str]) -> list[Change]:
        """Return what became of each effect. `afterwards` has people's later verdicts, by name."""
        found = []
        for old, new in _pairs(self.before.effects, self.after.effects):
            said = _JUDGED.get(old.verdict, "") if old else ""
            judged = afterwards.get(old.name, said) if old else ""
            found.append(Change(self._finding(old, new, _LABELS[judged]), old, new, judged))
        return found

    def _finding(self, old: Made | None, new: Made | None, label: Label) -> Finding:
        if not old:
            return "new"
        if not new and (self.gap or (self.after.broke_off and label == "bad")):
            # It may be absent only because the run never got that far.
            return "unknown"
        if label == "bad":
            # Other words for the same wrong refund are no fix.
            return "still_there" if new else "gone"
        if new and _key(old) == _key(new):
            return "kept"
        return ("changed" if new else "missing") if label == "good" else "moved"

    def encode(self) -> str:
        return _stored().dump_json(self).decode()

    @staticmethod
    def decode(text: str) -> "Comparison":
        return _stored().validate_json(text)


_JUDGED = {"approve": "approved", "decline": "declined", "revoke": "declined"}
_LABELS: dict[str, Label] = {
    "": "",
    "approved": "good",
    "right": "good",
    "declined": "bad",
    "wrong": "bad",
    "undone": "bad",
}


def _pairs(
    before: tuple[Made, ...], after: tuple[Made, ...]
) -> Iterator[tuple[Made | None, Made | None]]:
    """Pair identical effects, and then those of one tool that share the most arguments."""
    free: dict[str, list[Made]] = {}
    for new in after:
        free.setdefault(_key(new), []).append(new)
    twins = [(old, same.pop(0) if (same := free.get(_key(old))) else None) for old in before]
    rest = [new for alike in free.values() for new in alike]
    values = {each.name: _values(each) for each in (*before, *rest)}
    candidates = [
        (len(values[old.name] & values[new.name]), old, new)
        for old, twin in twins
        for new in ([] if twin else rest)
        if new.tool == old.tool
    ]
    paired: dict[str, Made] = {}
    taken = set()
    for _, old, new in sorted(candidates, key=lambda each: -each[0]):
        if old.name not in paired and new.name not in taken:
            paired[old.name] = new
            taken.add(new.name)
    yield from ((old, twin or paired.get(old.name)) for old, twin in twins)
    yield from ((None, new) for new in rest if new.name not in taken)


def _key(made: Made) -> str:
    return jsontext.fingerprint(made.tool, made.arguments)


def _values(made: Made) -> set[str]:
    return set(map(jsontext.dumps, jsontext.parse(made.arguments).items()))


@cache
def _stored() -> TypeAdapter[Comparison]:
    return TypeAdapter(Comparison)
