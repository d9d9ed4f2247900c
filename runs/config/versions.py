"""Reading the history of a definition, and noticing edits that cross."""

import json
from typing import Any

from django.db.models import QuerySet

from approvals.errors import Conflict, NotFound
from runs.config.catalog import Version
from runs.models import Definition

NOUNS = {
    "models": "model",
    "servers": "server",
    "workspaces": "workspace",
    "mailboxes": "mailbox",
    "memories": "memory",
    "tools": "tool",
    "skills": "skill",
    "rules": "rule",
    "agents": "agent",
    "flows": "flow",
    "pools": "pool",
    "triggers": "trigger",
    "notifications": "notification",
    "identity_providers": "identity provider",
    "roles": "role",
}
Data = dict[str, Any]


def called(section: str, name: str) -> str:
    """Return a definition's name for use in a sentence, as in "the agent support"."""
    return f"the {NOUNS[section]} {name}"


def of(section: str, name: str) -> QuerySet[Definition]:
    """Return a definition's versions, newest first. A version without a body is a deletion."""
    rows = Definition.objects.filter(section=section, name=name, is_draft=False)
    return rows.select_related("body").order_by("-version")


def number_of(name: str, digest: str) -> int | None:
    """Return the number of an agent's or a flow's last version with this content, if any."""
    rows = Definition.objects.filter(section__in=("agents", "flows"), name=name, body=digest)
    return rows.order_by("-current", "-version").values_list("version", flat=True).first()


def numbered(agent: str, number: int) -> Version:
    """Return one of an agent's versions, which may be a draft."""
    row = Definition.objects.get(section="agents", name=agent, version=number)
    return Version(number, row.body_id or "")


def data_in(version: Definition | None) -> Data | None:
    """Return a version's content, or None if it is missing or is a deletion."""
    return dict(json.loads(version.body.text)) if version and version.body else None


def data_of(section: str, name: str, version: int) -> Data:
    """Return the content of one version of a definition. Raises `NotFound`."""
    if (data := data_in(of(section, name).filter(version=version).first())) is None:
        raise NotFound("not_found", f"{name} has no version {version} to go back to.")
    return data


def check_unchanged(section: str, name: str, based_on: int) -> None:
    """Raise `Conflict` if the definition has been saved or deleted since version `based_on`.

    A `based_on` of 0 means that the definition is new, so its name must not be in use.
    """
    latest = of(section, name).first()
    if not latest or latest.version == based_on or not (based_on or latest.current):
        return
    if not based_on:
        raise Conflict(
            "name_taken", f"The {NOUNS[section]} {name} already exists. Choose another name."
        )
    read = data_in(of(section, name).filter(version=based_on).first())
    keys = ", ".join(changed_keys(read, data_in(latest)))
    what = "deleted it" if not latest.body else f"changed {keys}" if keys else "saved it"
    raise Conflict(
        "edited_meanwhile",
        f"Nothing was saved: since you opened this, {latest.author} has {what}. "
        "Open it again in a new tab, and make your change there.",
    )


def with_own_saves(
    author: str, section: str, name: str, based_on: int, data: Data
) -> tuple[int, Data]:
    """Merge an edit with its author's own later saves, and return its new base and data.

    The edit is returned as it is if someone else has saved since, or if the same key was changed.
    """
    later = list(of(section, name).filter(version__gt=based_on))
    read = data_in(of(section, name).filter(version=based_on).first())
    if not (read and later and all(each.author == author and each.body for each in later)):
        return based_on, data
    latest = data_in(later[0]) or {}
    saved = changed_keys(read, latest)
    if {*saved} & {*changed_keys(read, data)}:
        return based_on, data
    kept = {key: value for key, value in data.items() if key not in saved}
    return later[0].version, kept | {key: latest[key] for key in saved if key in latest}


def changed_keys(before: Data | None, after: Data | None) -> list[str]:
    old, new = before or {}, after or {}
    return [key for key in old | new if old.get(key) != new.get(key)]
