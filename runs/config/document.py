"""The schema of a whole configuration document, and how one is parsed."""

from collections.abc import Collection, Iterator
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from runs.config.agent import AgentConfig, SkillConfig
from runs.config.destination import DestinationConfig
from runs.config.fields import Strict
from runs.config.flow import FlowConfig
from runs.config.mailbox import MailboxConfig
from runs.config.memory import MemoryConfig
from runs.config.model import ModelConfig
from runs.config.problems import InvalidDocument, Path, Problem, explain, long_numbers
from runs.config.rule import PoolConfig, RuleConfig
from runs.config.server import ServerConfig, tool_name
from runs.config.sign_in import IdentityProviderConfig, PersonRole, RoleConfig
from runs.config.sources import SOURCES
from runs.config.tool import ToolOptions
from runs.config.tool_kinds import ToolConfig
from runs.config.trigger import TriggerConfig
from runs.config.workspace import WorkspaceConfig
from runs.core.values import jsontext

SECTIONS: dict[str, type[Strict]] = {
    "models": ModelConfig,
    "servers": ServerConfig,
    "workspaces": WorkspaceConfig,
    "mailboxes": MailboxConfig,
    "memories": MemoryConfig,
    "tools": ToolConfig,
    "skills": SkillConfig,
    "rules": RuleConfig,
    "agents": AgentConfig,
    "flows": FlowConfig,
    "pools": PoolConfig,
    "triggers": TriggerConfig,
    "notifications": DestinationConfig,
    "identity_providers": IdentityProviderConfig,
    "roles": RoleConfig,
}


class Document(Strict):
    version: Literal[1] = 1
    models: dict[str, ModelConfig] = Field(default_factory=dict)
    servers: dict[str, ServerConfig] = Field(default_factory=dict)
    workspaces: dict[str, WorkspaceConfig] = Field(default_factory=dict)
    mailboxes: dict[str, MailboxConfig] = Field(default_factory=dict)
    memories: dict[str, MemoryConfig] = Field(default_factory=dict)
    tools: dict[str, ToolConfig] = Field(default_factory=dict)
    skills: dict[str, SkillConfig] = Field(default_factory=dict)
    rules: dict[str, RuleConfig] = Field(default_factory=dict)
    agents: dict[str, AgentConfig] = Field(default_factory=dict)
    flows: dict[str, FlowConfig] = Field(default_factory=dict)
    pools: dict[str, PoolConfig] = Field(default_factory=dict)
    triggers: dict[str, TriggerConfig] = Field(default_factory=dict)
    notifications: dict[str, DestinationConfig] = Field(default_factory=dict)
    identity_providers: dict[str, IdentityProviderConfig] = Field(default_factory=dict)
    roles: dict[PersonRole, RoleConfig] = Field(default_factory=dict)

    @field_validator(*SECTIONS, mode="before")
    @classmethod
    def _may_be_empty(cls, section: object) -> object:
        return {} if section is None else section

    @field_validator("workspaces", "memories", mode="before")
    @classmethod
    def _may_be_bare(cls, section: object) -> object:
        if not isinstance(section, dict):
            return section
        return {name: {} if each is None else each for name, each in section.items()}

    @property
    def runnable(self) -> dict[str, AgentConfig]:
        """The agents and flows by name, with each flow as an agent.

        They share one set of names, and whatever can name an agent can also name a flow.
        """
        return self.agents | {name: flow.as_agent for name, flow in self.flows.items()}

    @property
    def fallbacks(self) -> set[str]:
        """The names of the models that some agent falls back on."""
        return {name for agent in self.agents.values() for name in agent.fallback}

    @property
    def needs_a_sandbox(self) -> bool:
        return bool(self.workspaces) or any(s.confine is not None for s in self.servers.values())

    def definitions(self) -> Iterator[tuple[str, str, Strict]]:
        """Yield the section, the name and the content of each definition."""
        for section in SECTIONS:
            for name, definition in getattr(self, section).items():
                yield section, name, definition

    def listed_tools(self) -> Iterator[tuple[str, Path, ToolOptions]]:
        """Yield the name, path and options of each tool, whatever defines it."""
        for name, tool in self.tools.items():
            yield name, ("tools", name), tool
        for server, config in self.servers.items():
            for name, options in config.tools.items():
                yield tool_name(server, name), ("servers", server, "tools", name), options
        for section, source in SOURCES.items():
            for own_name, definition in getattr(self, section).items():
                for name, its_tool in source.tools_of(own_name, definition).items():
                    yield name, (section, own_name), its_tool

    def without(self, names: Collection[tuple[str, str]]) -> "Document":
        """Return a copy that lacks these definitions, each given as its section and name."""
        rest = {
            section: {
                n: each for n, each in getattr(self, section).items() if (section, n) not in names
            }
            for section in SECTIONS
        }
        return Document.model_construct(None, **rest)

    def merged_into(self, base: "Document") -> "Document":
        """Return `base` with this document's definitions added, replacing any of the same name."""
        merged = {name: getattr(base, name) | getattr(self, name) for name in SECTIONS}
        return Document.model_construct(**merged)


def parse(data: Any) -> Document:
    """Validate a document's data. Raises `InvalidDocument` with the problems found."""
    try:
        jsontext.check(data)
        document = Document.model_validate(data)
    except jsontext.UnusableJson as error:
        raise InvalidDocument([Problem((), str(error))]) from None
    except ValidationError as error:
        problems = list(explain(error, Document))
        # Other complaints about a number that would be rounded only confuse, unless the number
        # stands where text belongs.
        texts = {problem.path: problem for problem in problems if problem.wants_text}
        rounded = [problem for problem in long_numbers(data) if problem.path not in texts]
        raise InvalidDocument([*rounded, *texts.values()] if rounded else problems) from None
    if rounded := list(long_numbers(data)):
        raise InvalidDocument(rounded)
    return document


def as_data(definition: Strict) -> dict[str, Any]:
    """Return a definition as JSON data, with only the keys that its author set."""
    return definition.model_dump(mode="json", exclude_unset=True)
