"""A whole configuration document, and the references between its parts."""

import re
from collections.abc import Collection, Iterator
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from runs.config.agent import AgentConfig
from runs.config.destination import DestinationConfig
from runs.config.fields import NAME_PATTERN, NAME_RULE, Strict
from runs.config.model import ModelConfig
from runs.config.problems import InvalidDocument, Path, Problem, explain, suggestion
from runs.config.rule import PoolConfig, RuleConfig, Scoped, matches
from runs.config.tool import ToolConfig
from runs.core import expressions, jsontext, schemas
from runs.core.builtins import DEFINITIONS, RESERVED_NAMES
from runs.core.http_requests import SECRET

SECTIONS: dict[str, type[Strict]] = {
    "models": ModelConfig,
    "tools": ToolConfig,
    "rules": RuleConfig,
    "agents": AgentConfig,
    "pools": PoolConfig,
    "notifications": DestinationConfig,
}


class Document(Strict):
    not_built = ("servers", "triggers", "flows", "skills")

    version: Literal[1] = 1
    models: dict[str, ModelConfig] = Field(default_factory=dict)
    tools: dict[str, ToolConfig] = Field(default_factory=dict)
    rules: dict[str, RuleConfig] = Field(default_factory=dict)
    agents: dict[str, AgentConfig] = Field(default_factory=dict)
    pools: dict[str, PoolConfig] = Field(default_factory=dict)
    notifications: dict[str, DestinationConfig] = Field(default_factory=dict)

    @field_validator(*SECTIONS, mode="before")
    @classmethod
    def _may_be_empty(cls, section: object) -> object:
        return {} if section is None else section

    def definitions(self) -> Iterator[tuple[str, str, Strict]]:
        for section in SECTIONS:
            for name, definition in getattr(self, section).items():
                yield section, name, definition

    def merged_into(self, base: "Document") -> "Document":
        merged = {name: getattr(base, name) | getattr(self, name) for name in SECTIONS}
        return Document.model_construct(**merged)


def parse(data: Any) -> Document:
    try:
        jsontext.check(data)
        return Document.model_validate(data)
    except jsontext.UnusableJson as error:
        raise InvalidDocument([Problem((), str(error))]) from None
    except ValidationError as error:
        raise InvalidDocument(explain(error, Document)) from None


def as_data(definition: Strict) -> dict[str, Any]:
    return definition.model_dump(mode="json", exclude_unset=True)


def broken_references(document: Document, secrets: Collection[str]) -> Iterator[Problem]:
    for section, name, _ in document.definitions():
        if not re.fullmatch(NAME_PATTERN, name):
            yield Problem((section, name), f"is not a usable name; use {NAME_RULE}")
    for name, model in document.models.items():
        yield from _missing_secrets(("models", name, "api_key"), model.api_key or "", secrets)
    for name, tool in document.tools.items():
        yield from _tool_references(document, name, tool, secrets)
    callable_tools = [*document.tools, *DEFINITIONS]
    for name, agent in document.agents.items():
        if agent.model not in document.models:
            hint = suggestion(agent.model, document.models, "models")
            yield Problem(("agents", name, "model"), f"names no model (`{agent.model}`); {hint}")
        yield from _unmatched(("agents", name, "tools"), agent.tools, callable_tools, "tool")
        for index, check in enumerate(agent.checks):
            if check.tool:
                yield from _not_a_read(
                    document, ("agents", name, "checks", index, "tool"), check.tool
                )
    for name, rule in document.rules.items():
        yield from _scope(document, ("rules", name), rule, callable_tools, {"when": rule.when})
        if rule.when and "preview" in expressions.variables(rule.when):
            covered = (
                tool for key, tool in document.tools.items() if matches(key, rule.tools or ["*"])
            )
            if not any(tool.preview for tool in covered):
                yield Problem(
                    ("rules", name, "when"), "uses `preview`, which none of its tools has"
                )
    for name, destination in document.notifications.items():
        path = ("notifications", name)
        yield from _unmatched((*path, "agents"), destination.agents or (), document.agents, "agent")
        for key in ("url", "webhook", "secret"):
            yield from _missing_secrets((*path, key), getattr(destination, key) or "", secrets)
    for name, pool in document.pools.items():
        sources = {"sum": pool.sum, "per": pool.per}
        yield from _scope(document, ("pools", name), pool, document.tools, sources)


def _scope(
    document: Document,
    path: Path,
    scoped: Scoped,
    tools: Collection[str],
    sources: dict[str, str | None],
) -> Iterator[Problem]:
    yield from _unmatched((*path, "agents"), scoped.agents or (), document.agents, "agent")
    yield from _unmatched((*path, "tools"), scoped.tools or (), tools, "tool")
    # A misspelt argument would make a condition fail for every call.
    covered = [
        document.tools[name].input_schema
        if name in document.tools
        else DEFINITIONS[name]["input_schema"]
        for name in tools
        if matches(name, scoped.tools or ["*"])
    ]
    for key, source in sources.items():
        for argument in expressions.fields_of(source or "", "args"):
            if covered and not any(schemas.declares(schema, argument) for schema in covered):
                declared = {name for schema in covered for name in schema.get("properties", {})}
                hint = suggestion(argument, declared, "arguments")
                yield Problem((*path, key), f"uses `args.{argument}`, which its tools lack; {hint}")


def _unmatched(
    path: Path, patterns: tuple[str, ...], names: Collection[str], what: str
) -> Iterator[Problem]:
    for index, pattern in enumerate(patterns):
        if not any(matches(name, [pattern]) for name in names):
            hint = suggestion(pattern, names, f"{what}s")
            yield Problem((*path, index), f"names no {what} (`{pattern}`); {hint}")


def _tool_references(
    document: Document, name: str, tool: ToolConfig, secrets: Collection[str]
) -> Iterator[Problem]:
    if name in RESERVED_NAMES:
        yield Problem(("tools", name), "is the name of a built-in tool; choose another")
    yield from _missing_secrets(("tools", name, "http", "url"), tool.http.url, secrets)
    for header, value in tool.http.headers.items():
        yield from _missing_secrets(("tools", name, "http", "headers", header), value, secrets)
    if oauth := tool.http.oauth:
        for key, value in (oauth.credentials | {"client_id": oauth.client_id}).items():
            yield from _missing_secrets(("tools", name, "http", "oauth", key), value, secrets)
    if tool.preview:
        yield from _not_a_read(document, ("tools", name, "preview", "tool"), tool.preview.tool)
    if tool.reconcile:
        yield from _not_a_read(document, ("tools", name, "reconcile", "tool"), tool.reconcile.tool)


def _not_a_read(document: Document, path: Path, name: str) -> Iterator[Problem]:
    if name not in document.tools:
        yield Problem(
            path, f"names no tool (`{name}`); {suggestion(name, document.tools, 'tools')}"
        )
    elif document.tools[name].effect != "read":
        yield Problem(path, f"must name a read, and `{name}` does not have `effect: read`")


def _missing_secrets(path: Path, text: str, secrets: Collection[str]) -> Iterator[Problem]:
    for name in SECRET.findall(text):
        if name not in secrets:
            fix = f"store it first with `loopwarden secret {name}`"
            yield Problem(path, f"uses the secret `{name}`, which does not exist; {fix}")
