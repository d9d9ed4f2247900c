"""Where the values of a call appeared in its run, before the model wrote them.

This is plain matching of whole values. It shows that a value was there, and not that it is right.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from typing import Any

from runs.core.conversation import builtin_tools
from runs.core.format import entries as e
from runs.core.json_schema import schemas
from runs.core.values.jsontext import dumps, is_number, value_of
from runs.core.values.whole_values import Haystack, Sought, Value

LONGEST_VALUE, MOST_IN_A_TEXT = 300, 10
# The entries that can be a source, and those that say what the model itself wrote.
SOURCES = (
    *(e.RunStarted, e.RunUpgraded, e.ModelTold, e.EventArrived, e.RequestDecided),
    *(e.CallReceipt, e.CallResolved, e.NotesRecalled),
)
CALLS = (e.CallProposed, e.CallEdited, e.CallSent, e.ChildStarted)
# The arguments of tools that edit files. They hold code, and no id or amount.
REPLACED_TEXT = re.compile(r"(old|new)_?([Tt]ext|[Ss]tr|[Ss]tring|[Cc]ontent|[Cc]ode)")
_NAMES_SOMETHING = re.compile(
    r"(?i)address|street|city|country|name|account|payee|recipient|path|file|(^|_)(to|cc|bcc|id)$"
)
# An address on the web, a mail address, or a word with four digits in a row.
_IN_A_TEXT = re.compile(
    r"https?://[^\s<>\"')\]]{1,280}[^\s<>\"')\].,;:!?]"
    r"|(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}"
    r"|(?<![\w./,:-])(?=[\w-]{0,40}[0-9]{4})\w[\w-]{3,60}(?![\w/-]|[.,:][0-9])"
)


class Kind(StrEnum):
    """The kinds of source, most trustworthy first. Requests store them, and rules read them."""

    TOOL = "tool"
    TASK = "task"
    MESSAGE = "message"
    EDIT = "edit"
    INSTRUCTIONS = "instructions"
    NOTE = "note"
    EVENT = "event"
    FILE = "file"
    ERROR = "error"
    DELEGATION = "delegation"


@dataclass(frozen=True)
class Source:
    """The place in a run's journal where a value appeared."""

    kind: Kind
    # The tool, the person, the trigger or the agent.
    name: str
    run: str
    seq: int
    path: str = ""

    @classmethod
    def all_in(cls, traced: dict[str, Any]) -> list["Source"]:
        """Return the sources that one item of a request's `sources` lists."""
        return [cls(**each | {"kind": Kind(each["kind"])}) for each in traced["found"]]

    @property
    def for_rules(self) -> str:
        """The name that rules see: the tool's, or the kind in brackets, which no tool name has."""
        return self.name if self.kind is Kind.TOOL else f"({self.kind})"


@dataclass
class _Call:
    proposed: e.CallProposed
    arguments: str


@dataclass
class Tracer:
    """A search for the sources of some values, which is given a run's entries in order.

    Entries that have none of the values may be left out.
    """

    sought: list[Sought]
    # Loads the stored text that has a digest: a large result, or a prompt.
    load: Callable[[str], str]
    # The calls that change something outside, or that start a child which may.
    effects: set[str]
    # The agent or flow that made this run's task, if no person or trigger gave it as it is.
    task_made_by: str = ""
    found: dict[str, dict[tuple[Kind, str], Source]] = field(default_factory=dict)
    _calls: dict[str, _Call] = field(default_factory=dict)
    # Values that an effect has put into the world, where any later read may find them.
    _planted: set[str] = field(default_factory=set)
    _has_model: bool = False
    _tasks: set[str] = field(default_factory=set)

    def sources_of(self, value: Value) -> list[Source]:
        """Return the value's first place in each source, the most trustworthy kind first."""
        found = self.found.get(dumps(value), {}).values()
        return sorted(found, key=lambda source: list(Kind).index(source.kind))

    def add(self, run: str, seq: int, entry: e.Entry) -> None:
        call = self._calls.get(getattr(entry, "call", None) or "")
        if isinstance(entry, e.CallProposed):
            self._calls[entry.call] = _Call(entry, entry.arguments)
        elif isinstance(entry, e.CallSent | e.ChildStarted):
            if call and entry.call in self.effects:
                self._planted |= {each.key for each in self._written_in(call.arguments)}
        elif isinstance(entry, e.CallEdited) and call:
            self._look(Source(Kind.EDIT, entry.by, run, seq), entry, call.arguments)
            call.arguments = entry.arguments
        elif isinstance(entry, e.CallReceipt | e.CallResolved):
            if call and (named := _of_result(call.proposed, entry)):
                is_an_answer = named[0] is Kind.MESSAGE
                self._look(Source(*named, run, seq), entry, "" if is_an_answer else call.arguments)
        elif isinstance(entry, e.RunStarted):
            # A fork repeats its origin's task under another name, which makes it no more trusted.
            if entry.input not in self._tasks:
                self._look(Source(*self._author_of(entry), run, seq), entry)
            self._tasks.add(entry.input)
            self._has_model = entry.has_model
        elif named := _of_words(entry):
            self._look(Source(*named, run, seq), entry)
        if isinstance(entry, e.RunStarted | e.RunUpgraded) and self._has_model:
            self._look(Source(Kind.INSTRUCTIONS, "", run, seq), entry)

    def _look(self, source: Source, entry: e.Entry, own_arguments: str = "") -> None:
        """Note this source for each sought value in the entry, unless it may only be an echo."""
        is_a_result = source.kind in (Kind.TOOL, Kind.ERROR, Kind.FILE)
        origin = source.kind, source.name
        still_sought = [
            each
            for each in self.sought
            if origin not in self.found.get(each.key, ())
            if not (is_a_result and each.key in self._planted)
        ]
        for text in texts_of(entry, source.kind, self.load) if still_sought else ():
            likely = [each for each in still_sought if each.may_be_in(text)]
            if not likely:
                continue
            haystack, own = Haystack(value_of(text)), Haystack(value_of(own_arguments))
            for each in likely:
                if (path := haystack.path_of(each)) is not None and not own.may_be_echoed_as(each):
                    place = Source(source.kind, source.name, source.run, source.seq, path)
                    self.found.setdefault(each.key, {}).setdefault(origin, place)

    def _written_in(self, arguments: str) -> list[Sought]:
        return [*filter(Haystack(value_of(arguments)).may_be_echoed_as, self.sought)]

    def _author_of(self, started: e.RunStarted) -> tuple[Kind, str]:
        if self.task_made_by:
            return Kind.DELEGATION, self.task_made_by
        trigger = started.by.removesuffix(" (trigger)")
        return (Kind.TASK, "") if trigger == started.by else (Kind.EVENT, trigger)


def texts_of(entry: e.Entry, kind: Kind, load: Callable[[str], str]) -> list[str]:
    """Return the texts of an entry that are searched when it is a source of this kind."""
    match entry:
        case e.RunStarted() | e.RunUpgraded() if kind is Kind.INSTRUCTIONS:
            return [value_of(load(entry.prompt))["system"]]
        case e.RunStarted():
            files = (f"{file.name} {file.id}" for file in entry.files)
            return [entry.input, *entry.constraints, *files]
        case e.CallReceipt() | e.CallResolved():
            structured = getattr(entry, "structured", None)
            whole = load(entry.output) if entry.output else entry.text
            return [load(structured), whole] if structured else [whole]
        case e.CallEdited():
            return [entry.arguments]
        case e.NotesRecalled():
            return [entry.text]
        case e.EventArrived():
            return [entry.data]
        case e.RequestDecided():
            return [entry.reason]
        case e.ModelTold():
            # What comes before a reason for resending is the model's own call.
            return [entry.text.rpartition(e.RESENT)[2]]
    return []


def worth_tracing(value: Any, root: dict[str, Any], schema: Any, name: str = "") -> Iterator[Value]:
    """Yield the ids, addresses and amounts among arguments, but no prose or fixed choice."""
    part = schemas.part_of(root, schema)
    if isinstance(value, dict):
        declared = part.get("properties", {})
        for key, item in value.items():
            yield from worth_tracing(item, root, declared.get(key), key)
    elif isinstance(value, list):
        for item in value:
            yield from worth_tracing(item, root, part.get("items"), name)
    elif is_a_value(value) and not (
        part.keys() & {"enum", "const"} or REPLACED_TEXT.fullmatch(name)
    ):
        if not isinstance(value, str) or _is_one_value(value, name):
            yield value
        else:
            yield from inside(value)


def inside(text: str) -> list[str]:
    """Return the addresses and long numbers in a text such as a mail's body, but none in a diff."""
    is_a_diff = "\n@@ -" in f"\n{text}"
    found = () if is_a_diff else _IN_A_TEXT.findall(text[:20_000])
    return list(dict.fromkeys(found))[:MOST_IN_A_TEXT]


def is_a_value(value: Any) -> bool:
    """Whether something can be traced: a number, or a text that is not blank."""
    return is_number(value) or (isinstance(value, str) and bool(value.strip()))


def as_stored(value: Any) -> Any:
    """Return a value as a card's facts hold it. An entry would round a long decimal."""
    return str(value) if isinstance(value, Decimal) else value


def shaped_like(value: Any, of_one: Callable[[Value], list[str]]) -> Any:
    """Return a copy of some arguments, with a list of sources in place of each single value."""
    if isinstance(value, dict):
        return {key: shaped_like(item, of_one) for key, item in value.items()}
    if isinstance(value, list):
        return [shaped_like(item, of_one) for item in value]
    return of_one(value) if is_a_value(value) else []


def _is_one_value(text: str, name: str) -> bool:
    words = text.split()
    if len(text) > LONGEST_VALUE:
        return False
    is_spaced_id = len(words) <= 9 and all(any(map(str.isdigit, word)) for word in words)
    return len(words) == 1 or is_spaced_id or bool(_NAMES_SOMETHING.search(name))


def _of_result(
    proposed: e.CallProposed, entry: e.CallReceipt | e.CallResolved
) -> tuple[Kind, str] | None:
    """Return the kind and the name of the source that a call's result is.

    The result is None for what the model was never shown, and for Loopwarden's own words.
    """
    if proposed.serves:
        return None
    is_recorded = getattr(entry, "recorded", "") and proposed.tool != builtin_tools.ASK_HUMAN
    if isinstance(entry, e.CallReceipt) or is_recorded:
        return Kind.TOOL if entry.went_well else Kind.ERROR, proposed.tool
    if entry.resolution != "ok":
        return None
    if proposed.tool == builtin_tools.READ_RESULT:
        # More of a result is part of that result, which is searched whole.
        return (Kind.FILE, "") if "file" in value_of(proposed.arguments) else None
    return {
        builtin_tools.ASK_HUMAN: (Kind.MESSAGE, entry.text.partition(" answered: ")[0]),
        builtin_tools.LOAD_SKILL: (Kind.INSTRUCTIONS, "a skill"),
        builtin_tools.DELEGATE: (Kind.TOOL, builtin_tools.DELEGATE),
    }.get(proposed.tool)


def _of_words(entry: e.Entry) -> tuple[Kind, str] | None:
    match entry:
        case e.EventArrived():
            return Kind.EVENT, entry.trigger
        case e.NotesRecalled():
            return Kind.NOTE, entry.memory
        case e.ModelTold(by=str(by)) | e.RequestDecided(verdict="decline" | "revoke", by=by):
            return Kind.MESSAGE, by
    return None
