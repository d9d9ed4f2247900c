"""Turning spelled-out credentials into secrets, so that they never reach journals or exports."""

import re
from collections.abc import Collection
from itertools import count
from typing import Any
from urllib.parse import unquote

from approvals.errors import Invalid
from runs.config import catalog
from runs.config.document import Document, as_data
from runs.config.fields import STORED
from runs.config.problems import InvalidDocument, Path, Problem
from runs.config.spotting import (
    CREDENTIAL_NAME,
    has_a_credentials_shape,
    is_a_secret_variable,
    values_in,
)
from runs.core.tools.http_requests import SECRET, filled_in_header
from runs.core.values.redaction import SHORTEST_FRAGMENT

# Every secret is struck from every result, so a very short one would mangle ordinary text.
SHORTEST_SECRET = 4


def extracted(
    document: Document, existing: catalog.Catalog, secret_paths: Collection[Path] = ()
) -> tuple[Document, dict[str, str]]:
    """Return the document with its credentials replaced by references, and the new secrets.

    The secrets map names to values, and are not stored here. The headers and variables at
    `secret_paths` are replaced even if they do not look like credentials.
    """
    data, credentials = as_data(document), {}

    def hide(name: str, value: str) -> str:
        """Return the value as a reference to a secret, unless it has one or is too short."""
        scheme = re.match(r"(Bearer|Basic|Token) +|", value, re.I)
        assert scheme
        if re.fullmatch(rf"{SECRET.pattern}[\w-]{{8,}}", value[scheme.end() :]):
            message = f"{name} has text after its secret. To replace the secret, clear it first."
            raise Invalid("invalid_secret", message)
        if SECRET.search(value) or len(value) - scheme.end() < SHORTEST_SECRET:
            return value
        name = free(re.sub(r"[^\w.-]", "-", name, flags=re.ASCII), value[scheme.end() :])
        credentials[name] = value[scheme.end() :]
        return f"{scheme[0]}${{secret:{name}}}"

    def hide_always(name: str, value: str) -> str:
        if not SECRET.search(hidden := hide(name, value)):
            message = f"{name} is too short: a secret has {SHORTEST_SECRET} characters or more."
            raise Invalid("invalid_secret", message)
        return hidden

    def free(stem: str, value: str) -> str:
        """Return the first of `stem`, `stem.2` and so on that is unused or has this value.

        A value never replaces another: a rollback would send the new key to the old address.
        """

        def held_by(name: str) -> str:
            is_stored = name in existing.encrypted_secrets
            return existing.secret(name) if is_stored else credentials.get(name, value)

        names = (stem if number == 1 else f"{stem}.{number}" for number in count(1))
        return next(name for name in names if held_by(name) == value)

    def hide_in_query(url: str, prefix: str) -> str:
        def hidden(found: re.Match[str]) -> str:
            is_credential = (
                CREDENTIAL_NAME.search(found[1])
                or found[1].lower() == "key"
                or has_a_credentials_shape(unquote(found[2]))
            )
            return (
                f"{found[1]}={hide(f'{prefix}.{found[1]}', unquote(found[2]))}"
                if is_credential
                else found[0]
            )

        return re.sub(r"(?<=[?&])([\w.-]+)=([^&#{}]{8,})(?=[&#]|$)", hidden, url)

    def hide_in(section: dict[str, Any], prefix: str) -> None:
        command = section.get("command") or []
        for index, part in enumerate(command):
            option, equals, value = part.partition("=")
            follows_option = index and command[index - 1].startswith("--")
            if has_a_credentials_shape(part) or (
                follows_option and _is_credential_option(command[index - 1], part)
            ):
                command[index] = hide(f"{prefix}.command.{index}", part)
            elif equals and option.startswith("--") and _is_credential_option(option, value):
                command[index] = f"{option}={hide(f'{prefix}.command.{index}', value)}"
        if section.get("url"):
            section["url"] = hide_in_query(section["url"], prefix)
        # These are not named after the tool, so that tools with the same credential share one
        # secret, and so its tokens.
        oauth = section["oauth"] if isinstance(section.get("oauth"), dict) else {}
        for key in filter(oauth.get, ("client_secret", "private_key", "refresh_token")):
            oauth[key] = hide_always(f"oauth.{key}", oauth[key])

    for name, model in data.get("models", {}).items():
        if model.get("api_key"):
            model["api_key"] = hide(f"models.{name}.api_key", model["api_key"])
    for path, value in values_in(document):
        is_literal = value.text and not SECRET.search(value.text)
        if path[0] == "tools" and is_literal and _has_placeholders(document, path, value.text):
            if value.is_credential:
                fix = "store the credential under Secrets, and write `${secret:name}` in its place"
                raise InvalidDocument([Problem(path, f"mixes a credential with braces; {fix}")])
            continue
        is_asked_for = path in secret_paths and is_literal and not value.is_standard
        if is_asked_for and not value.is_credential and len(value.text) < SHORTEST_FRAGMENT:
            why = "so short that, as a secret, it would be struck from ordinary text"
            fix = "mark it as plain text, or store it under Secrets"
            raise InvalidDocument([Problem(path, f"has {value.name}, whose value is {why}; {fix}")])
        if is_asked_for or value.is_credential:
            values = data
            for key in path[:-1]:
                values = values[str(key)]
            values[value.name] = hide(f"{path[0]}.{path[1]}.{value.name.lower()}", value.text)
    for name, tool in data.get("tools", {}).items():
        hide_in(tool.get("http") or {}, f"tools.{name}")
        kind, section = document.tools[name].kind, document.tools[name].section
        for key, credential in section.credentials.items():
            tool[kind][key] = hide_always(f"tools.{name}.{key}", credential)
    for name, server in data.get("servers", {}).items():
        hide_in(server, f"servers.{name}")
    for name, workspace in data.get("workspaces", {}).items():
        if (git := workspace.get("git") or {}).get("token"):
            git["token"] = hide_always(f"workspaces.{name}.token", git["token"])
    for name, mailbox in data.get("mailboxes", {}).items():
        hide_in(mailbox, f"mailboxes.{name}")
        if password := mailbox.get("password"):
            mailbox["password"] = hide_always(f"mailboxes.{name}.password", password)
    for name, provider in data.get("identity_providers", {}).items():
        secret = provider["client_secret"]
        provider["client_secret"] = hide_always(f"identity_providers.{name}.client_secret", secret)
    for name, trigger in data.get("triggers", {}).items():
        for key in filter(trigger.get, ("secret", "previous_secret")):
            trigger[key] = hide_always(f"triggers.{name}.{key}", trigger[key])
    for name, destination in data.get("notifications", {}).items():
        for key in filter(destination.get, ("url", "secret")):
            destination[key] = hide_always(f"notifications.{name}.{key}", destination[key])
        for key in ("bot_token", "app_token") if (slack := destination.get("slack")) else ():
            slack[key] = hide_always(f"slack.{key}", slack[key])
    return Document.model_validate(data, context=STORED), credentials


def _has_placeholders(document: Document, path: Path, header: str) -> bool:
    """Whether a tool's header has placeholders, which inside a secret would be sent unfilled."""
    return bool(filled_in_header(header, document.tools[str(path[1])].input_schema))


def _is_credential_option(option: str, value: str) -> bool:
    """Whether the value of a command-line option is a credential."""
    if has_a_credentials_shape(value):
        return True
    return not value.startswith("-") and is_a_secret_variable(option.replace("-", "_"), value)
