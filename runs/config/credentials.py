"""Turning spelled-out credentials into secrets, or they would reach journals and exports."""

import re
from itertools import count
from typing import Any

from runs.config import catalog
from runs.config.document import Document, as_data
from runs.config.fields import STORED
from runs.core.http_requests import SECRET
from runs.core.redaction import passwords_in

_CREDENTIAL = re.compile(r"authorization|cookie|api-?key|token|secret|password", re.I)
# Every secret is struck from every result, so a very short one would mangle ordinary text.
SHORTEST_SECRET = 4


def extracted(document: Document, existing: catalog.Catalog) -> tuple[Document, dict[str, str]]:
    """The document with references in their place, and their values by name."""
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
    for name, provider in data.get("identity_providers", {}).items():
        secret = provider["client_secret"]
        provider["client_secret"] = hide(f"identity_providers.{name}.client_secret", secret)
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
