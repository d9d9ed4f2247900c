"""The calls that a run's model has made so far, as rules and checks see them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

from runs.core.format import entries as e
from runs.core.tools.call_searches import Search, argument_of, key_of
from runs.core.values.jsontext import value_of

KINDS = (
    e.CallProposed,
    e.CallEdited,
    e.CallAdmitted,
    e.RequestOpened,
    e.RequestDecided,
    e.CallSent,
    e.CallDoubted,
    e.CallReceipt,
    e.CallResolved,
    e.LateReceipt,
    e.EffectUndone,
)
_OUTCOMES = {"ok": "done", "happened": "done", "simulated": "done", "failed": "error"}
_VERDICTS = ("refused", "denied", "duplicate", "declined", "expired")


@dataclass(slots=True)
class Past:
    """One call in the history, with its verdict and its outcome so far."""

    tool: str
    args: Any
    position: int = 0
    is_effect: bool = False
    verdict: str = "pending"
    outcome: str = "pending"
    was_sent: bool = False
    # The call counts as sent only because a backup was restored.
    is_presumed: bool = False
    is_earlier_turn: bool = False
    is_undone: bool = False
    text: str | None = None
    output: str | None = None


class CallHistory:
    """A run's calls, apart from look-ups, built by adding the journal's entries in order."""

    def __init__(self, load_output: Callable[[str], str]) -> None:
        self._calls: dict[str, Past] = {}
        self._load_output = load_output
        self._positions = count()
        # For a tool and an argument, the calls by that argument's value. Built when first needed.
        self._indexes: dict[tuple[str, str | None], dict[Any, list[Past]]] = {}

    def add(self, entry: e.Entry) -> None:
        if isinstance(entry, e.CallProposed) and not entry.serves:
            if entry.call in self._calls:
                self._indexes.clear()
            new = Past(entry.tool, value_of(entry.arguments), next(self._positions))
            self._calls[entry.call] = new
            for (tool, argument), index in self._indexes.items():
                if tool == new.tool:
                    index[_key(new, argument)].append(new)
        elif isinstance(entry, e.EffectUndone) and entry.undone_call in self._calls:
            self._calls[entry.undone_call].is_undone = True
        elif past := self._calls.get(getattr(entry, "call", None) or ""):
            _update(past, entry)
            if isinstance(entry, e.CallEdited):
                self._indexes.clear()

    def calls_before(
        self, call_id: str, *, with_results: bool, searches: list[Search] | None = None
    ) -> list[dict[str, Any]]:
        """Return the `calls` that a rule sees when it judges this call.

        With `searches`, only the calls that those can notice are returned. A later call that was
        already sent counts too: a read of the same turn may be sent before an effect that was
        proposed ahead of it.
        """
        own = self._calls.get(call_id)

        def is_before(past: Past) -> bool:
            return past is not own and (past.was_sent or not own or past.position < own.position)

        found: dict[int, Past] = {}
        for search in [Search()] if searches is None else searches:
            sure = 0
            for past in filter(is_before, self._candidates(search)):
                if (passes := search.passes(past)) is not False:
                    found[past.position], sure = past, sure + bool(passes)
                if sure == search.enough:
                    break
        return [self._view(found[at], with_results=with_results) for at in sorted(found)]

    def _candidates(self, search: Search) -> Iterable[Past]:
        if (tool := search.tool) is None:
            return self._calls.values()
        argument = next(iter(search.arguments), None)
        if (tool, argument) not in self._indexes:
            self._indexes[tool, argument] = defaultdict(list)
            for past in self._calls.values():
                if past.tool == tool:
                    self._indexes[tool, argument][_key(past, argument)].append(past)
        index = self._indexes[tool, argument]
        wanted = index.get(key_of(search.arguments[argument]), ()) if argument is not None else ()
        return chain(wanted, index.get(None, ()))

    def keep_only_effects(self, among: Iterable[str]) -> None:
        """Forget the calls in `among`, except the effects that were sent.

        Of what an origin did after a fork's step, only what it sent counts for the fork.
        """
        for call_id in among:
            if (past := self._calls.get(call_id)) and not (past.is_effect and past.was_sent):
                del self._calls[call_id]
        self._indexes.clear()

    def settled_or_sent(self, *, with_results: bool) -> list[dict[str, Any]]:
        """Return the calls that have ended or were sent, as other runs of the tree see them.

        Calls that still wait are left out, because they are judged when they are sent.
        """
        shown = (p for p in self._calls.values() if p.was_sent or p.outcome != "pending")
        return [self._view(past, with_results=with_results) for past in shown]

    def end_turn(self) -> None:
        """Mark every call so far as belonging to an earlier run of the thread.

        The effects of a thread's earlier run are no evidence that this one did its work.
        """
        for past in self._calls.values():
            past.is_earlier_turn = True

    def all(self) -> dict[str, Past]:
        return self._calls

    def verdict_of(self, call_id: str) -> str:
        return self._calls[call_id].verdict

    def receipts(self) -> list[dict[str, Any]]:
        """Return the effects that were done and stand, but none of a thread's earlier runs."""
        effects = (past for past in self._calls.values() if past.is_effect and not past.is_undone)
        done = [past for past in effects if past.outcome == "done"]
        return [self._view(past, with_results=True) for past in done if not past.is_earlier_turn]

    def answers(self) -> dict[str, Past]:
        """Return the calls that a service answered successfully, by id."""
        done = {call: past for call, past in self._calls.items() if past.outcome == "done"}
        return {call: past for call, past in done.items() if past.was_sent and past.text}

    def _view(self, past: Past, *, with_results: bool) -> dict[str, Any]:
        view = {"tool": past.tool, "args": past.args, "verdict": past.verdict}
        view["outcome"] = past.outcome
        if with_results:
            text = self._load_output(past.output) if past.output else past.text
            view["result"] = None if text is None else value_of(text)
        return view


def _key(past: Past, argument: str | None) -> Any:
    return None if argument is None else key_of(argument_of(past.args, argument))


def _update(past: Past, entry: e.Entry) -> None:
    match entry:
        case e.CallEdited():
            past.args = value_of(entry.arguments)
        case e.CallAdmitted():
            past.is_effect = entry.effect in e.EFFECTS
            past.verdict = "approved" if past.verdict == "approved" else "allowed"
        case e.RequestOpened(request_kind="approval"):
            past.verdict = "pending"
        case e.RequestOpened(request_kind="unknown_outcome"):
            past.outcome = "unknown"
        case e.RequestDecided(verdict="approve"):
            past.verdict = "approved"
        case e.CallSent():
            past.was_sent, past.outcome = True, "pending"
        case e.CallDoubted() if not past.was_sent:
            past.is_effect = past.was_sent = past.is_presumed = True
        case e.RequestDecided(verdict="not_happened") if past.is_presumed:
            past.was_sent, past.is_presumed, past.outcome = False, False, "pending"
        case e.CallReceipt():
            # An effect whose answer was unusable still happened.
            past.outcome = "done" if entry.went_well or (entry.ok and past.is_effect) else "error"
            past.outcome = "unknown" if entry.leaves_doubt else past.outcome
            past.text, past.output = entry.text, entry.structured or entry.output
        case e.LateReceipt(ok=True) if past.is_effect:
            past.outcome, past.text, past.output = "done", entry.text, entry.output
        case e.CallResolved():
            past.outcome = _OUTCOMES.get(entry.resolution, "not_sent")
            past.verdict = entry.resolution if entry.resolution in _VERDICTS else past.verdict
            past.text = entry.text if entry.resolution == "ok" else None
            if entry.recorded and entry.resolution in _OUTCOMES:
                past.was_sent, past.text = True, entry.text
                past.output = entry.structured or entry.output
