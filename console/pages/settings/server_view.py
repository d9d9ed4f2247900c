"""A server as an admin sees it: what it offers, what is pinned, and what has changed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from console.pages.common import differences
from runs.config import pins
from runs.config.catalog import Catalog
from runs.config.server import INSTRUCTIONS, ServerConfig, tool_name
from runs.config.tool import ToolOptions
from runs.models import Pin, Server

Badge = tuple[str, str] | None
OFF = ("Off", "quiet")


@dataclass(frozen=True)
class Offered:
    """A tool that a server offers or that the configuration lists."""

    server: "ServerView"
    own_name: str
    definition: dict[str, Any]
    pin: Pin | None

    @property
    def name(self) -> str:
        return tool_name(self.server.row.name, self.own_name)

    @property
    def options(self) -> ToolOptions | None:
        """The tool's options in the configuration, or None if it is not listed there."""
        return self.server.config.tools.get(self.own_name)

    @property
    def choice(self) -> str:
        """The effect that an admin chose for the tool, or "" if the tool is not enabled."""
        return self.options.effect if self.options and self.options.enabled else ""

    @property
    def badge(self) -> Badge:
        if not (self.pin and self.choice and self.server.config.enabled):
            return OFF
        if self.pin.change_json or self.server.new_instructions:
            return "Held", "attention"
        if self.pin.problem:
            return "Disabled", "bad"
        return ("Unreachable", "attention") if self.server.row.error else ("Ready", "good")

    @property
    def trouble(self) -> str:
        """What is wrong or doubtful about an enabled tool, or ""."""
        if not (self.pin and self.options and self.choice):
            return ""
        return self.pin.problem or pins.doubt_about(self.pin.pinned, self.options)

    @property
    def is_said_to_read(self) -> bool:
        """Whether the server claims that the tool only reads."""
        said = self.definition.get("annotations")
        return isinstance(said, dict) and said.get("readOnlyHint") is True

    @property
    def digest(self) -> str:
        """The digest of the changed definition, which an admin names in accepting it."""
        return pins.digest_of(self.pin.change) if self.pin else ""

    @property
    def difference(self) -> differences.Lines:
        """The diff from the pinned definition to the changed one.

        No line is left out, because an admin accepts the whole definition.
        """
        assert self.pin
        sides = (self.pin.pinned, self.pin.change)
        before, after = ({k: v for k, v in side.items() if k != pins.AS_SENT} for side in sides)
        return differences.between(before, after, context=10**6)


@dataclass(frozen=True)
class ServerView:
    """A server's definition, together with what the server last reported."""

    row: Server
    config: ServerConfig

    @cached_property
    def tools(self) -> list[Offered]:
        """The tools that the configuration lists, and then the others that the server offers."""
        pinned, offered = {pin.name: pin for pin in self.row.pins.all()}, self.row.offered
        return [
            Offered(
                self,
                name,
                (name in pinned and pinned[name].pinned) or offered.get(name, {}),
                pinned.get(name),
            )
            for name in dict.fromkeys([*self.config.tools, *offered])
        ]

    @cached_property
    def instructions(self) -> Offered | None:
        """The server's instructions, which are pinned like a tool."""
        pin = next((each for each in self.row.pins.all() if each.name == INSTRUCTIONS), None)
        return Offered(self, INSTRUCTIONS, pin.pinned, pin) if pin else None

    @property
    def new_instructions(self) -> list[Offered]:
        """The instructions as a list of one if they have changed, and otherwise an empty list."""
        said = self.instructions
        return [said] if said and said.pin and said.pin.change_json else []

    @property
    def held(self) -> list[Offered]:
        """The instructions and enabled tools whose changes wait for an admin to accept them."""
        tools = [tool for tool in self.tools if tool.pin and tool.pin.change_json and tool.choice]
        return self.new_instructions + tools

    @property
    def badge(self) -> Badge:
        if not self.config.enabled:
            return OFF
        if not self.row.checked_at:
            return "Asking it…", "running"
        if self.row.error:
            return "Failing", "bad"
        return ("Has changed", "attention") if self.held else ("Working", "good")


def named(config: Catalog, name: str) -> ServerView | None:
    row = Server.objects.filter(name=name).first()
    return ServerView(row, config.document.servers[name]) if row else None


def all_of(config: Catalog) -> list[ServerView]:
    known = Server.objects.filter(name__in=config.document.servers).order_by("name")
    return [
        ServerView(row, config.document.servers[row.name]) for row in known.prefetch_related("pins")
    ]
