"""The configuration as it stands at one revision, cached in each process."""

import json
import os
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from typing import TypeVar

from approvals import vault
from runs.config.agent import AgentConfig
from runs.config.document import SECTIONS, Document
from runs.config.fields import Strict
from runs.config.tool import ToolConfig
from runs.core import jsontext
from runs.core.http_requests import SECRET
from runs.core.redaction import Redactor
from runs.core.rules import Rule
from runs.models import Blob, Definition, Halt, OAuthToken, Revision, Secret

C = TypeVar("C", bound=Strict)


@dataclass(frozen=True)
class Catalog:
    revision: int
    document: Document
    digests: dict[tuple[str, str], str]
    encrypted_secrets: dict[str, str]
    encrypted_tokens: list[str]
    halts: list[Halt]

    def rules_for(self, agent: str, tool: str, now: datetime) -> list[Rule]:
        return [
            Rule(name, self.digests["rules", name], rule.when, rule.then, rule.description or "")
            for name, rule in self.document.rules.items()
            if rule.covers(agent, tool) and not rule.has_lapsed(now)
        ]

    def address_version(self, tool: ToolConfig) -> str | None:
        """If a secret holds the tool's address, changing that secret repoints the tool."""
        found = SECRET.match(tool.http.url)
        return jsontext.digest(self.encrypted_secrets[found[1]])[:16] if found else None

    def secret(self, name: str) -> str:
        return vault.decrypt(self.encrypted_secrets[name]).decode()

    @cached_property
    def redact(self) -> Redactor:
        encrypted = [*self.encrypted_secrets.values(), *self.encrypted_tokens]
        values = [vault.decrypt(each).decode() for each in encrypted]
        return Redactor([*values, os.environ.get("ANTHROPIC_API_KEY", "")])


def current() -> Catalog:
    return at(Revision.objects.get().number)


@lru_cache(maxsize=2)
def at(revision: int) -> Catalog:
    """May hold newer definitions than `revision`, never older: a commit then fails and rereads."""
    rows = Definition.objects.filter(current=True).order_by("name")
    sections: dict[str, dict[str, Strict]] = {section: {} for section in SECTIONS}
    digests = {}
    for section, name, digest, text in rows.values_list("section", "name", "body", "body__text"):
        sections[section][name] = _parse(SECTIONS[section], text)
        digests[section, name] = digest
    secrets = dict(Secret.objects.values_list("name", "encrypted"))
    stored = OAuthToken.objects.values_list("access", "previous_access", "refresh")
    tokens = [token for row in stored for token in row if token]
    halts = list(Halt.objects.filter(lifted_at=None).order_by("created_at"))
    return Catalog(
        revision, Document.model_construct(None, **sections), digests, secrets, tokens, halts
    )


def agent_version(digest: str) -> AgentConfig:
    return _parse(AgentConfig, blob(digest))


def tool_version(digest: str) -> ToolConfig:
    return _parse(ToolConfig, blob(digest))


@lru_cache(maxsize=512)
def blob(digest: str) -> str:
    return Blob.objects.get(digest=digest).text


def _parse(schema: type[C], text: str) -> C:
    parsed = _parsed(schema, text)
    assert isinstance(parsed, schema)
    return parsed


@lru_cache(maxsize=4096)
def _parsed(schema: type[Strict], text: str) -> Strict:
    return schema.model_validate(json.loads(text))
