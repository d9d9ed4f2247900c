"""Show a definition as a form, and apply a post of that form to the definition.

This does not use `django.forms`, whose main job, validation, is done by the configuration's own
models for YAML and forms alike. Its `has_changed` reports untouched text as edited once a browser
has rewritten the line ends, its `Select` drops a value that is no longer on offer, and it knows
nothing of nested paths. Each input would remain as a subclass, with a widget class beside it.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from django.http import HttpRequest, HttpResponse

from console.accounts.page_access import checked
from console.http import errors
from console.pages.settings.inputs import Choice, Data, Input, Rows, Typed
from console.pages.settings.named_values import NamedValues
from runs.config.problems import InvalidDocument, Path

LONGEST_VALUE = 200_000


@dataclass(frozen=True)
class Group:
    title: str
    inputs: list[Input]
    is_folded: bool = False
    note: str = ""


@dataclass(frozen=True)
class Filled:
    """An input with the values that it shows, for the template."""

    input: Input
    typed: Typed

    @property
    def text(self) -> str:
        return "".join(self.typed.get("", []))

    @property
    def ticked(self) -> list[str]:
        return self.typed[""]

    @property
    def parts(self) -> dict[str, str]:
        return {suffix.lstrip("."): "".join(values) for suffix, values in self.typed.items()}

    @property
    def options(self) -> list[tuple[str, str]]:
        """Return the choices, plus the current value if it is gone, so that saving keeps it."""
        assert isinstance(self.input, Choice)
        is_known = not self.text or self.text in dict(self.input.options)
        return [*self.input.options, *([] if is_known else [(self.text, self.text)])]

    @property
    def rows(self) -> list[list[tuple[Any, str]]]:
        assert isinstance(self.input, Rows)
        columns = self.input.columns
        cells = zip(*(self.typed[f".{column.key}"] for column in columns), strict=True)
        return [list(zip(columns, row, strict=True)) for row in cells]

    @property
    def blank_row(self) -> list[tuple[Any, str]]:
        assert isinstance(self.input, Rows)
        return [(column, "") for column in self.input.columns]


@dataclass(frozen=True)
class Form:
    groups: list[Group]
    # Keys that every definition of this kind gets, even if no input fills them.
    base: Data = field(default_factory=dict)
    # What the form of a new definition shows at first, where that is not the key's default.
    start: Data = field(default_factory=dict)
    # Turns a problem's advice on YAML into advice on this form.
    reword: Callable[[str], str] = str

    @property
    def inputs(self) -> list[Input]:
        return [each for group in self.groups for each in group.inputs]

    def filled(self, data: Data) -> list[tuple[Group, list[Filled]]]:
        return [
            (group, [Filled(each, each.typed(each.part_of(data))) for each in group.inputs])
            for group in self.groups
        ]

    def read(self, request: HttpRequest, before: Data) -> Data:
        """Return a copy of `before`, changed only where an input was edited."""
        data = deepcopy(before)
        for each in self.inputs:
            old = each.part_of(before)
            shown = each.typed(old)
            typed = _posted_for(request, each)
            if typed != {key: [*map(each.as_posted, texts)] for key, texts in shown.items()}:
                each.put_into(data, each.value(typed, old))
        return data | {key: value for key, value in self.base.items() if key not in data}

    def secret_paths(self, request: HttpRequest, own: Path) -> list[Path]:
        """Return the paths of the headers and variables that the post does not mark as plain."""
        return [
            (*own, *each.path.split("."), row["name"])
            for each in self.inputs
            if isinstance(each, NamedValues)
            for row in each.value(_posted_for(request, each), None) or ()
            if row["kept"] != "plain"
        ]

    def refusal(
        self, request: HttpRequest, error: InvalidDocument, own: tuple[str, ...]
    ) -> HttpResponse:
        """Answer 422, naming each problem by its input's label. `own` is the definition's path."""
        lines, marked = [], []
        for problem in error.problems:
            if problem.path[: len(own)] != own:
                lines.append(f"That would break something else: {problem}")
                continue
            path = ".".join(map(str, problem.path[len(own) :]))
            near = [each for each in self.inputs if f"{path}.".startswith(f"{each.path}.")]
            inner = [each for each in self.inputs if path and each.path.startswith(f"{path}.")]
            message = problem.message.replace("; put it in quotes", "")
            for each in self.inputs:
                message = message.replace(f"has `{each.path}`", f"has “{each.label}”")
            lines.append(f"{near[0].label if near else path or 'It'} {self.reword(message)}.")
            marked += [each.path for each in near or inner]
            if not path:
                marked += [
                    each.path
                    for each in self.inputs
                    if f"needs a `{each.path.split('.')[0]}`" in message
                    and each.path.split(".")[-1] in message
                ]
        response = errors.respond(request, 422, "invalid", "\n".join(lines))
        response["Loopwarden-Fields"] = " ".join(marked)
        return response


def _posted_for(request: HttpRequest, each: Input) -> Typed:
    return {
        suffix: [
            checked(text, each.label, LONGEST_VALUE)
            for text in request.POST.getlist(f"f.{each.path}{suffix}")
        ]
        for suffix in each.typed(None)
    }
