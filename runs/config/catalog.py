"""The configuration as it stands at one revision, cached in each process."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import TypeVar

from approvals import vault
from runs.config import sources
from runs.config.agent import PROBE, PROBE_CODE, PROBE_SKILL, AgentConfig, SkillConfig
from runs.config.document import SECTIONS, Document
from runs.config.fields import STORED, Strict
from runs.config.flow import FlowConfig
from runs.config.model import ModelConfig
from runs.config.rule import matches
from runs.config.server import CONNECT, INSTRUCTIONS, ServerTool, tool_name
from runs.config.tool import Tool
from runs.config.tool_kinds import ToolConfig
from runs.core.format.flow_graph import Vertex
from runs.core.tools.http_requests import fill_secrets
from runs.core.tools.rules import Rule
from runs.core.values import jsontext
from runs.core.values.cached import cached_property
from runs.core.values.redaction import Redactor
from runs.models import (
    AgentDraft,
    Blob,
    Definition,
    EarlierSecret,
    Halt,
    OAuthToken,
    Pin,
    Revision,
    Secret,
)
from runs.system import logs

C = TypeVar("C", bound=Strict)
_pinned: ContextVar["Catalog | None"] = ContextVar("pinned", default=None)


@dataclass(frozen=True)
class Version:
    """A numbered version of an agent or a flow. A draft has `percent` of the new runs."""

    number: int
    digest: str
    percent: int = 0

    @property
    def agent(self) -> AgentConfig:
        return agent_version(self.digest)


@dataclass(frozen=True, eq=False)
class Catalog:
    """A snapshot of the definitions, servers' tools, secrets and halts at one revision."""

    revision: int
    document: Document
    # The document's tools, and those of its servers and other sources, by their names for models.
    tools: dict[str, Tool]
    # The tools of servers that cannot be used, each with its reason unless it is switched off.
    unusable: dict[str, str]
    # The tools that are held because their server changed them, each with the change's digest.
    changed: dict[str, str]
    digests: dict[tuple[str, str], str]
    encrypted_secrets: dict[str, str]
    encrypted_tokens: list[str]
    halts: list[Halt]
    # The last version of each agent, flow and model that was deleted. Their runs still need it.
    deleted: Document = field(default_factory=Document)
    encrypted_earlier_secrets: list[str] = field(default_factory=list)
    # The pin of each MCP server's instructions.
    instructions: dict[str, Pin] = field(default_factory=dict)
    # The `token_key` of each server that an admin has connected, until its access ends.
    connected: frozenset[str] = frozenset()
    # By the name of each agent and flow.
    live: dict[str, Version] = field(default_factory=dict)
    drafts: dict[str, Version] = field(default_factory=dict)

    @cached_property
    def any_agent(self) -> dict[str, AgentConfig]:
        """Every agent and flow that a run can belong to, including deleted ones and `PROBE`."""
        probe = AgentConfig(model="none", instructions="None.", groups=(PROBE,))
        return {PROBE: probe} | self.deleted.runnable | self.runnable

    @cached_property
    def runnable(self) -> dict[str, AgentConfig]:
        """The agents and flows that exist now, by name."""
        return self.document.runnable

    def is_deleted(self, name: str) -> bool:
        """Whether this names an agent or a flow that has been deleted."""
        return name in self.any_agent and name != PROBE and name not in self.runnable

    def version_of(self, name: str) -> str:
        """Return the digest of the latest definition of an agent or a flow."""
        return self.digests["flows" if name in self.document.flows else "agents", name]

    def graph_of(self, name: str) -> tuple[Vertex, ...]:
        """Return a flow's nodes in order, or nothing if the name is an agent's."""
        return flow.graph if (flow := self.document.flows.get(name)) else ()

    def model_label(self, agent: AgentConfig) -> str:
        return (self.document.models[agent.model].label or "") if agent.model else ""

    @cached_property
    def any_model(self) -> dict[str, ModelConfig]:
        """Every model that a run can use, including deleted ones."""
        return self.deleted.models | self.document.models

    def rules_for(self, agents: list[str], tool: str, now: datetime) -> list[Rule]:
        """Return the rules in force for a call of this tool.

        `agents` goes from the root run's agent down to that of the calling run. The rules of an
        agent higher up can restrict the call, but never allow it.
        """
        found = []
        for name, rule in self.document.rules.items():
            levels = [level for level, agent in enumerate(agents) if rule.covers(agent, tool)]
            applies = levels and (rule.then != "allow" or rule.covers(agents[-1], tool))
            if applies and not rule.has_lapsed(now):
                version, about = self.digests["rules", name], rule.description or ""
                found.append(Rule(name, version, rule.when, rule.then, about, levels[0]))
        return found

    def delegates_of(self, agent: AgentConfig) -> dict[str, AgentConfig]:
        return {name: each for name, each in self.runnable.items() if name in agent.delegates}

    def address_version(self, tool: Tool) -> str | None:
        """Return a digest of the secrets that hold the tool's address, or None if none does.

        Changing such a secret repoints the tool, although its definition stays the same.
        """
        versions = "".join(self.encrypted_secrets[name] for name in tool.address_secrets)
        return jsontext.digest(versions)[:16] if versions else None

    def token_key(self, server: str) -> str:
        """Return the key of a connected server's tokens. Another address gets none of them."""
        url = fill_secrets(self.document.servers[server].url or "", self.secret)
        return jsontext.digest(jsontext.dumps([CONNECT, server, url]))

    def awaits_connecting(self, server: str) -> bool:
        """Whether a server cannot be used until an admin signs in to it."""
        config = self.document.servers.get(server)
        if not (config and config.enabled and config.oauth == CONNECT):
            return False
        return self.token_key(server) not in self.connected

    @property
    def troubled_tools(self) -> set[str]:
        """The servers' tools that are held or unusable, except those that are switched off."""
        return {*self.changed, *(name for name, why in self.unusable.items() if why)}

    @cached_property
    def agents_with_a_sandbox(self) -> frozenset[str]:
        """The agents and flows that have a tool which needs a sandbox."""
        confined = [name for name, tool in self.tools.items() if tool.needs_a_sandbox]
        return frozenset(
            n for n, agent in self.runnable.items() if any(map(agent.grants, confined))
        )

    def granted_tools(self, agent: AgentConfig, *, with_callers: bool = False) -> dict[str, Tool]:
        """Return the agent's tools. Those that only a caller can run are offered to no model."""
        return {
            name: tool
            for name, tool in self.tools.items()
            if tool.enabled and agent.grants(name) and (with_callers or not tool.is_run_by_caller)
        }

    def granted_skills(self, agent: AgentConfig) -> dict[str, SkillConfig]:
        if agent.skills == (PROBE,):
            code = f"The code is {PROBE_CODE}."
            return {PROBE_SKILL: SkillConfig(description="Gives the code.", instructions=code)}
        return {name: s for name, s in self.document.skills.items() if matches(name, agent.skills)}

    def secret(self, name: str) -> str:
        """Return a secret's decrypted value. Raises `KeyError` if it is not stored."""
        if name not in self._decrypted:
            self._decrypted[name] = vault.decrypt(self.encrypted_secrets[name]).decode()
        return self._decrypted[name]

    @cached_property
    def _decrypted(self) -> dict[str, str]:
        return {}

    def secret_if_stored(self, name: str) -> str | None:
        return self.secret(name) if name in self.encrypted_secrets else None

    @cached_property
    def redact(self) -> Redactor:
        """The function that strikes every known secret and token from a text."""
        encrypted = [
            *self.encrypted_secrets.values(),
            *self.encrypted_earlier_secrets,
            *self.encrypted_tokens,
        ]
        values = [vault.decrypt(each).decode() for each in encrypted]
        # A placeholder such as `none` would be struck from ordinary text.
        keys = (os.environ.get(name, "") for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"))
        return Redactor([*values, *(key for key in keys if len(key) >= 12)])


def current() -> Catalog:
    """Return the catalog of the latest revision, or the one that `pinned` has fixed."""
    return _pinned.get() or _as_of(*Revision.read())


@contextmanager
def pinned() -> Iterator[None]:
    """Make `current` ask the database only once, for code that changes nothing, such as a page."""
    token = _pinned.set(current())
    try:
        yield
    finally:
        _pinned.reset(token)


def locked() -> Catalog:
    """Lock the configuration until the caller's transaction ends, and return its catalog."""
    return _as_of(*Revision.read(lock=True))


def _as_of(revision: int, is_uncommitted: bool) -> Catalog:
    """Return the catalog of a revision, from the cache unless the revision is uncommitted.

    A change that is half made, or is then rolled back, must not be cached under its number.
    """
    return at.__wrapped__(revision) if is_uncommitted else at(revision)


@lru_cache(maxsize=2)
def at(revision: int) -> Catalog:
    """Read the catalog from the database, and cache it under `revision`.

    It may hold newer definitions than `revision`, but never older ones. That is safe, because a
    worker's commit under an old revision fails, and the worker then reads again.
    """
    rows = Definition.objects.filter(current=True).order_by("name")
    sections: dict[str, dict[str, Strict]] = {section: {} for section in SECTIONS}
    digests, of_sources, live = {}, dict[str, str](), {}
    of_a_row = ("section", "name", "version", "body", "body__text")
    for section, name, number, digest, text in rows.values_list(*of_a_row):
        assert digest and text
        if section in ("agents", "flows"):
            live[name] = Version(number, digest)
        sections[section][name] = _parse(SECTIONS[section], text)
        digests[section, name] = digest
        if section in sources.SOURCES:
            of_sources |= sources.versions_of(section, name, json.loads(text))
    stored = OAuthToken.objects.values_list("access", "previous_access", "refresh")
    tokens = [token for row in stored for token in row if token]
    halts = list(Halt.objects.filter(lifted_at=None).order_by("created_at"))
    document = Document.model_construct(None, **sections)
    tools: dict[str, Tool] = dict(document.tools)
    for name, text in of_sources.items():
        tools[name], digests["tools", name] = _tool_in(text), jsontext.digest(text)
    unusable, changed = {}, {}
    columns = ("server", "name", "tool", "tool__text", "problem", "change_json")
    instructions = {pin.server_id: pin for pin in Pin.objects.filter(name=INSTRUCTIONS)}
    pins = Pin.objects.exclude(name=INSTRUCTIONS).order_by("server", "name").values_list(*columns)
    for server, own_name, digest, text, problem, change in pins:
        name = tool_name(server, own_name)
        # The pins are read later than the servers, and so may be newer.
        listed = (config := document.servers.get(server)) and config.tools.get(own_name)
        is_on = config and config.enabled and listed and listed.enabled
        if digest:
            tools[name], digests["tools", name] = _parse(ServerTool, text), digest
        elif listed:
            unusable[name] = problem if is_on else ""
        change = change or (instructions[server].change_json if server in instructions else "")
        if change and is_on:
            changed[name] = jsontext.digest(change)
    deleted = _deleted_definitions(digests)
    # Secrets are read after the definitions, so that every secret that those name is included.
    secrets = dict(Secret.objects.values_list("name", "encrypted"))
    # Read after the secrets, so that a value which is being replaced is in at least one of the two.
    earlier = list(EarlierSecret.objects.values_list("encrypted", flat=True))
    catalog = Catalog(
        revision,
        document,
        tools,
        unusable,
        changed,
        digests,
        secrets,
        tokens,
        halts,
        deleted,
        earlier,
        instructions,
        frozenset(OAuthToken.objects.exclude(client="").values_list("key", flat=True)),
        live,
        _drafts(),
    )
    # The lambda puts off decrypting the secrets until something is logged.
    logs.strike_with(lambda text: catalog.redact(text))
    return catalog


def _drafts() -> dict[str, Version]:
    rows = AgentDraft.objects.select_related("definition")
    return {
        row.agent: Version(row.definition.version, row.definition.body_id or "", row.percent)
        for row in rows
    }


def _deleted_definitions(digests: dict[tuple[str, str], str]) -> Document:
    """Return the last version of each deleted agent, flow and model, and add it to `digests`."""
    ever = Definition.objects.filter(section__in=("agents", "flows", "models")).exclude(body=None)
    last = (
        ever.filter(is_draft=False)
        .order_by("section", "name", "-version")
        .distinct("section", "name")
    )
    sections: dict[str, dict[str, Strict]] = {section: {} for section in SECTIONS}
    for section, name, digest in last.values_list("section", "name", "body"):
        if digest and (section, name) not in digests:
            sections[section][name] = _parse(SECTIONS[section], blob(digest))
            digests[section, name] = digest
    return Document.model_construct(None, **sections)


@lru_cache(maxsize=512)
def agent_version(digest: str) -> AgentConfig:
    """Return the agent that is stored under this digest. A flow is returned as an agent."""
    is_flow = "nodes" in json.loads(blob(digest))
    return flow_version(digest).as_agent if is_flow else _parse(AgentConfig, blob(digest))


def flow_version(digest: str) -> FlowConfig:
    return _parse(FlowConfig, blob(digest))


def model_version(digest: str) -> ModelConfig:
    return _parse(ModelConfig, blob(digest))


@lru_cache(maxsize=512)
def tool_version(digest: str) -> Tool:
    return _tool_in(blob(digest))


def _tool_in(text: str) -> Tool:
    if "operation" in (data := json.loads(text)):
        return sources.from_stored(data)
    return _parse(ServerTool, text) if "origin" in data else _parse(ToolConfig, text)


@lru_cache(maxsize=512)
def blob(digest: str) -> str:
    """Return the text that is stored under this digest."""
    return Blob.objects.get(digest=digest).text


def _parse(schema: type[C], text: str) -> C:
    parsed = _parsed(schema, text)
    assert isinstance(parsed, schema)
    return parsed


@lru_cache(maxsize=4096)
def _parsed(schema: type[Strict], text: str) -> Strict:
    return schema.model_validate(json.loads(text), context=STORED)
