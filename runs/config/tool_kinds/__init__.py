"""The table of tool kinds, and one entry under `tools`, which has a section of exactly one kind.

To add a kind, write its `ToolSection` in this package and its `Attempt` in `runs.doors.tool_kinds`,
and add a line to `TOOL_KINDS`.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import ValidationInfo, create_model, model_validator

from runs.config.fields import STORED
from runs.config.tool import Tool
from runs.config.tool_kinds.section import ToolSection
from runs.core.cel import expressions
from runs.core.tools import run_values

S = TypeVar("S", bound=ToolSection)


@dataclass(frozen=True)
class ToolKind:
    """Where a kind's two classes are, as `module:Class` within their packages."""

    section_path: str
    # Only the doors resolve this path: the configuration must not import what sends calls.
    attempt_path: str

    @property
    def section(self) -> type[ToolSection]:
        found: type[ToolSection] = resolve_name(f"{__name__}.{self.section_path}")
        return found


# Each key is also the name of the kind's section in a tool's definition.
TOOL_KINDS = {
    "http": ToolKind("http:HttpConfig", "http:HttpAttempt"),
    "sql": ToolKind("sql:SqlConfig", "sql:SqlAttempt"),
    "sandbox": ToolKind("sandbox:SandboxConfig", "sandbox:SandboxAttempt"),
    "caller": ToolKind("caller:CallerConfig", "caller:CallerAttempt"),
}

if TYPE_CHECKING:
    _WithSections = Tool
else:
    _SECTIONS = {key: (kind.section | None, None) for key, kind in TOOL_KINDS.items()}
    _WithSections = create_model("WithSections", __base__=Tool, **_SECTIONS)


class ToolConfig(_WithSections):
    """One entry under `tools`. It has a field for each key of `TOOL_KINDS`."""

    @model_validator(mode="before")
    @classmethod
    def _with_the_defaults_of_its_kind(cls, data: Any) -> Any:
        for key, kind in TOOL_KINDS.items():
            if isinstance(data, dict) and key in data:
                data = kind.section.with_defaults(data)
        return data

    @model_validator(mode="after")
    def _fits_its_kind(self, info: ValidationInfo) -> Self:
        section = self.section
        if self.files and not section.takes_files:
            raise ValueError("has `files`, which only HTTP tools and those of servers take")
        section.check(self, is_stored=info.context is STORED)
        return self

    @property
    def kind(self) -> str:
        """The tool's kind, which is the key of its one section, such as `http`."""
        given = [key for key in TOOL_KINDS if getattr(self, key) is not None]
        if len(given) != 1:
            *others, last = (f"`{key}`" for key in TOOL_KINDS)
            raise ValueError(f"needs exactly one of {', '.join(others)} and {last}")
        return given[0]

    @property
    def section(self) -> ToolSection:
        found: ToolSection = getattr(self, self.kind)
        return found

    @property
    def is_run_by_caller(self) -> bool:
        return self.kind == "caller"

    @property
    def service(self) -> str:
        return self.section.service

    @property
    def address_secrets(self) -> list[str]:
        return self.section.address_secrets

    @property
    def reads_input(self) -> bool:
        section = self.section
        names = [
            n for n in section.placeholders(self) if run_values.is_reference(n, self.input_schema)
        ]
        names += [name for source in section.expressions for name in expressions.variables(source)]
        return any(name.partition(".")[0] == "input" for name in names)

    def _expressions(self) -> list[str]:
        return super()._expressions() + self.section.expressions


def section_of(tool: Tool, kind: type[S]) -> S:
    """Return the section of a tool that is known to be of this kind."""
    section = tool.section if isinstance(tool, ToolConfig) else None
    assert isinstance(section, kind)
    return section
