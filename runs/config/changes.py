"""Changing the configuration: all or nothing, and every change is a new version."""

import re
from dataclasses import dataclass
from itertools import count
from typing import Any

from django.db import transaction

from approvals import vault
from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from runs.config import catalog, pins, references
from runs.config.document import Document, as_data
from runs.config.fields import STORED
from runs.config.problems import InvalidDocument
from runs.core import jsontext
from runs.core.http_requests import SECRET, SECRET_NAME
from runs.core.redaction import passwords_in
from runs.models import Blob, Definition, Revision, Secret

_CREDENTIAL = re.compile(r"authorization|cookie|api-?key|token|secret|password", re.I)
# Every secret is struck from every result, so a very short one would mangle ordinary text.
SHORTEST_SECRET = 4


@dataclass(frozen=True)
class Change:
    section: str
    name: str
    before: dict[str, Any] | None
    after: dict[str, Any]


@dataclass(frozen=True)
class Applied:
    changes: list[Change]
    # Secrets made from credentials that the document spelled out.
    secrets: list[str]


@transaction.atomic
def config_apply(actor: Actor, document: Document, *, dry_run: bool = False) -> Applied:
    actor.require(Permission.CONFIGURE)
    existing = catalog.at(Revision.objects.select_for_update().get().number)
    document, credentials = _without_credentials(document, existing)
    known_secrets = {*existing.encrypted_secrets, *credentials}
    if problems := list(references.broken(document.merged_into(existing.document), known_secrets)):
        raise InvalidDocument(problems)

    changes = []
    for section, name, definition in document.definitions():
        before = getattr(existing.document, section).get(name)
        if before is None or as_data(before) != as_data(definition):
            changes.append(Change(section, name, before and as_data(before), as_data(definition)))
    new_secrets = {
        name: value
        for name, value in credentials.items()
        if name not in existing.encrypted_secrets or existing.secret(name) != value
    }
    if not dry_run and (changes or new_secrets):
        for change in changes:
            _store(change, actor)
            if change.section == "servers":
                pins.configured(change.name, document.servers[change.name])
        for name, value in new_secrets.items():
            _store_secret(name, value, actor)
        Revision.advance()
    return Applied(changes, list(new_secrets))


def config_export() -> dict[str, Any]:
    data: dict[str, Any] = {"version": 1}
    for section, name, definition in catalog.current().document.definitions():
        data.setdefault(section, {})[name] = as_data(definition)
    return data


@transaction.atomic
def secret_set(actor: Actor, name: str, value: str) -> None:
    actor.require(Permission.CONFIGURE)
    if not re.fullmatch(SECRET_NAME, name):
        raise Invalid("invalid_name", "A secret's name has letters, digits, `_`, `.` or `-`.")
    if len(value.strip()) < SHORTEST_SECRET:
        message = (
            f"The value is empty or too short: a secret has {SHORTEST_SECRET} characters or more."
        )
        raise Invalid("invalid_secret", message)
    stored = Secret.objects.filter(name=name).first()
    if not stored or vault.decrypt(stored.encrypted) != value.encode():
        Revision.advance()
        _store_secret(name, value, actor)


def _store(change: Change, actor: Actor) -> None:
    versions = Definition.objects.filter(section=change.section, name=change.name)
    versions.filter(current=True).update(current=False)
    Definition.objects.create(
        section=change.section,
        name=change.name,
        version=versions.count() + 1,
        body_id=Blob.keep(jsontext.dumps(change.after)),
        author=actor.name,
    )


def _store_secret(name: str, value: str, actor: Actor) -> None:
    fields = {"encrypted": vault.encrypt(value.encode()), "author": actor.name}
    Secret.objects.update_or_create(name=name, defaults=fields)


def _without_credentials(
    document: Document, existing: catalog.Catalog
) -> tuple[Document, dict[str, str]]:
    """Turn spelled-out credentials into secrets, or they would reach journals and exports."""
    data, credentials = as_data(document), {}

    def hide(name: str, value: str) -> str:
        scheme = re.match(r"(Bearer|Basic|Token) +|", value, re.I)
        assert scheme
        if SECRET.search(value) or len(value) - scheme.end() < SHORTEST_SECRET:
            return value
        name = re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)
        credentials[name] = value[scheme.end() :]
        return f"{scheme[0]}${{secret:{name}}}"

    def oauth_name(key: str, value: str) -> str:
        """One name per value: tools that share it share its tokens, and no other is replaced."""
        names = (f"oauth.{key}.{number}" for number in count(1))
        stored = {
            n: existing.secret(n) for n in existing.encrypted_secrets if n.startswith("oauth.")
        }
        return next(name for name in names if (stored | credentials).get(name, value) == value)

    def hide_in(section: dict[str, Any], prefix: str) -> None:
        for values, is_one in (
            (section.get("headers", {}), _in_header),
            (section.get("env", {}), _in_env),
        ):
            for key, value in values.items():
                if passwords_in(value) or is_one(key, value):
                    values[key] = hide(f"{prefix}.{key.lower()}", value)
        for index, part in enumerate(section.get("command") or []):
            if passwords_in(part):
                section["command"][index] = hide(f"{prefix}.command.{index}", part)
        oauth = section.get("oauth") or {}
        for key in filter(oauth.get, ("client_secret", "private_key", "refresh_token")):
            oauth[key] = hide(oauth_name(key, oauth[key]), oauth[key])

    for name, model in data.get("models", {}).items():
        if model.get("api_key"):
            model["api_key"] = hide(f"models.{name}.api_key", model["api_key"])
    for name, tool in data.get("tools", {}).items():
        hide_in(tool.get("http") or {}, f"tools.{name}")
        if (sql := tool.get("sql")) and passwords_in(sql["url"]):
            sql["url"] = hide(f"tools.{name}.url", sql["url"])
    for name, server in data.get("servers", {}).items():
        hide_in(server, f"servers.{name}")
    for name, destination in data.get("notifications", {}).items():
        for key in filter(destination.get, ("url", "secret")):
            destination[key] = hide(f"notifications.{name}.{key}", destination[key])
    return Document.model_validate(data, context=STORED), credentials


def _in_header(name: str, value: str) -> bool:
    return bool(_CREDENTIAL.search(name))


def _in_env(name: str, value: str) -> bool:
    """Sparingly: as a secret, the `true` of `COOKIE_SECURE` would be struck from every result."""
    if re.search(r"(token|secret|password|passwd|api_?key)$", name, re.I):
        return len(value) >= 8
    return name.upper().endswith("_KEY") and len(value) >= 16 and bool(re.search(r"\d", value))
