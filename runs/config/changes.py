"""Changing the configuration: all or nothing, and every change is a new version."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from django.db import transaction
from django.db.models import Q

from approvals import vault
from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, NotFound
from runs.config import catalog, credentials, drafts, pins, references, sources, versions
from runs.config.agent import PROBE
from runs.config.credentials import SHORTEST_SECRET
from runs.config.document import Document, as_data, parse
from runs.config.mailbox import MailboxConfig
from runs.config.problems import InvalidDocument, Path
from runs.config.trigger import TriggerConfig
from runs.core.format.status import ENDED
from runs.core.tools.http_requests import SECRET_NAME
from runs.core.values import jsontext
from runs.core.values.redaction import SHORTEST_FRAGMENT
from runs.core.values.sentences import counted
from runs.models import (
    AgentDraft,
    Blob,
    Definition,
    EarlierSecret,
    Mailbox,
    OAuthToken,
    Revision,
    Run,
    Secret,
    Trigger,
)
from runs.reports import audit
from runs.system import clock, live_hints

Name = tuple[str, str]


@dataclass(frozen=True)
class Change:
    """One definition, before and after a change. None means that it does not exist then."""

    section: str
    name: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None


@dataclass(frozen=True)
class Applied:
    """What applying a document changed, or would have changed in a dry run."""

    changes: list[Change]
    # Secrets made from credentials that the document spelled out.
    secrets: list[str]


@transaction.atomic
def config_apply(
    actor: Actor,
    document: Document,
    *,
    dry_run: bool = False,
    note: str = "",
    secret_paths: Collection[Path] = (),
) -> Applied:
    """Merge a document into the configuration, storing a new version of whatever differs.

    Credentials that the document spells out become secrets. So do the headers and variables at
    `secret_paths`, whatever they look like. Raises `InvalidDocument` if a reference would be
    broken.
    """
    actor.require(Permission.CONFIGURE)
    existing = catalog.locked()
    document, spelled_out = credentials.extracted(document, existing, secret_paths)
    known_secrets = {*existing.encrypted_secrets, *spelled_out}
    if problems := list(references.broken(document.merged_into(existing.document), known_secrets)):
        raise InvalidDocument(problems)

    changes = []
    for section, name, definition in document.definitions():
        before = getattr(existing.document, section).get(name)
        if section == "models" and before and before.is_unchanged_by(definition):
            continue
        if before is None or as_data(before) != as_data(definition):
            changes.append(Change(section, name, before and as_data(before), as_data(definition)))
    new_secrets = {
        name: value
        for name, value in spelled_out.items()
        if name not in existing.encrypted_secrets or existing.secret(name) != value
    }
    if not dry_run and (changes or new_secrets):
        for change in changes:
            _store_version(change, actor, note)
            if change.section == "servers":
                pins.follow_definition(change.name, document.servers[change.name])
            elif change.section in sources.SOURCES and change.after is not None:
                for text in sources.versions_of(change.section, change.name, change.after).values():
                    Blob.keep(text)
                if change.section == "mailboxes":
                    _read_soon(change.name, document.mailboxes[change.name])
            elif change.section == "agents":
                drafts.end_rollout(
                    actor.name, change.name, f"{actor.name} changed the live version."
                )
            elif change.section == "triggers":
                _reschedule_trigger(
                    change.name,
                    existing.document.triggers.get(change.name),
                    document.triggers[change.name],
                )
        for name, value in new_secrets.items():
            _store_secret(name, value, actor)
        _announce()
    return Applied(changes, list(new_secrets))


@transaction.atomic
def definition_save(
    actor: Actor,
    section: str,
    name: str,
    data: Any,
    *,
    based_on: int,
    note: str = "",
    secret_paths: Collection[Path] = (),
) -> Applied:
    """Store one definition, unless it has been changed since its author read it.

    `based_on` is the version that the author read, or 0 if they take the definition to be new.
    """
    actor.require(Permission.CONFIGURE)
    document = parse({section: {name: data}})
    catalog.locked()
    versions.check_unchanged(section, name, based_on)
    return config_apply(actor, document, note=note, secret_paths=secret_paths)


def definition_roll_back(
    actor: Actor, section: str, name: str, version: int, *, based_on: int
) -> Applied:
    """Store an earlier version again as the newest, so that the history only ever grows."""
    actor.require(Permission.CONFIGURE)
    data, note = versions.data_of(section, name, version), f"Rolled back to version {version}."
    return definition_save(actor, section, name, data, based_on=based_on, note=note)


@transaction.atomic
def definition_delete(actor: Actor, section: str, name: str, *, based_on: int) -> None:
    """Delete a definition. Raises `Conflict` if another definition or an open run uses it."""
    actor.require(Permission.CONFIGURE)
    config = catalog.locked()
    if name not in getattr(config.document, section):
        raise NotFound("not_found", f"{name} does not exist any more.")
    versions.check_unchanged(section, name, based_on)
    if uses := [*users_of(config, [(section, name)]), *_open_runs_of(section, name)]:
        raise Conflict("in_use", f"{name} is used by {', '.join(uses)}. Change that first.")
    delete_all(actor, config, [(section, name)])


def delete_all(actor: Actor, config: catalog.Catalog, names: Collection[Name]) -> None:
    """Delete these definitions without any check.

    The caller must hold the configuration's lock, and have found that nothing else uses them.
    """
    for section, name in names:
        _store_version(
            Change(section, name, as_data(getattr(config.document, section)[name]), None), actor
        )
        if section == "servers":
            pins.retire_server(name)
            OAuthToken.objects.filter(key=config.token_key(name)).update(client="")
        elif section == "agents":
            AgentDraft.objects.filter(agent=name).delete()
        elif section == "mailboxes":
            Mailbox.objects.filter(name=name).delete()
        elif section == "triggers":
            # If a run is polling for the trigger, a worker ends that run and then removes the row.
            Trigger.objects.filter(name=name, run=None).delete()
            Trigger.objects.filter(name=name).update(next_at=clock.moment(), error="")
    _announce()


def users_of(config: catalog.Catalog, names: Collection[Name]) -> list[str]:
    """Return the definitions that refer to these, each named as in "the agent support"."""
    rest = config.document.without(names)
    needed_by = (name for name in config.drafts if name in rest.agents)
    return _users(rest, config.encrypted_secrets) + [
        f"the draft of {name}"
        for name in needed_by
        if drafts.problems_of(config, name, rest) != drafts.problems_of(config, name)
    ]


def users_of_secret(config: catalog.Catalog, name: str) -> list[str]:
    """Return the definitions that use this secret, each named as in "the tool refund"."""
    return _users(config.document, config.encrypted_secrets.keys() - {name})


def config_export() -> dict[str, Any]:
    """Return the whole configuration as a document's data. Secrets stay references."""
    data: dict[str, Any] = {"version": 1}
    for section, name, definition in catalog.current().document.definitions():
        data.setdefault(section, {})[name] = written = as_data(definition)
        if section == "models":
            # Applying a document looks it up again.
            written.pop("list_price", None)
    return data


@transaction.atomic
def secret_set(actor: Actor, name: str, value: str, *, may_replace: bool = True) -> bool:
    """Store a secret, and return whether that replaced a different value."""
    actor.require(Permission.CONFIGURE)
    if not re.fullmatch(SECRET_NAME, name):
        raise Invalid("invalid_name", "A secret's name has letters, digits, `_`, `.` or `-`.")
    if len(value.strip()) < SHORTEST_SECRET:
        message = (
            f"The value is empty or too short: a secret has {SHORTEST_SECRET} characters or more."
        )
        raise Invalid("invalid_secret", message)
    Revision.read(lock=True)
    stored = Secret.objects.filter(name=name).first()
    if stored and vault.decrypt(stored.encrypted) == value.encode():
        return False
    if stored and not may_replace:
        uses = ", ".join(users_of_secret(catalog.current(), name)) or "nothing"
        raise Conflict("name_taken", f"There is already a secret {name}, which is used by {uses}.")
    _announce()
    _store_secret(name, value, actor)
    return stored is not None


@transaction.atomic
def secret_delete(actor: Actor, name: str) -> None:
    """Delete a secret. Raises `Conflict` if a definition uses it."""
    actor.require(Permission.CONFIGURE)
    if uses := users_of_secret(catalog.locked(), name):
        raise Conflict("in_use", f"{name} is used by {', '.join(uses)}. Change that first.")
    _remember_earlier_value(name)
    if not Secret.objects.filter(name=name).delete()[0]:
        raise NotFound("not_found", "There is no such secret.")
    audit.of_person(actor, "configuration", f"Deleted the secret {name}")
    _announce()


@transaction.atomic
def earlier_values_forget(actor: Actor, name: str) -> None:
    """Stop striking a secret's earlier values, as when one also occurs in ordinary text."""
    actor.require(Permission.CONFIGURE)
    _announce()
    if not EarlierSecret.objects.filter(name=name).delete()[0]:
        raise NotFound("not_found", f"No earlier value of {name} is struck any more.")
    audit.of_person(actor, "configuration", f"Stopped striking earlier values of the secret {name}")


def _reschedule_trigger(name: str, before: TriggerConfig | None, after: TriggerConfig) -> None:
    """Bring a trigger's row in line with its new definition.

    Only what the change touches starts again, so that an edit loses no tick and no cursor.
    """
    row, now = Trigger.objects.select_for_update().get_or_create(name=name)[0], clock.moment()
    timing = attrgetter("enabled", "cron", "timezone", "poll")
    if not before or timing(before) != timing(after):
        # If a run was polling for the trigger, the trigger is due at once, to end that run first.
        row.next_at = now if row.run else after.first_due(now)
    source = attrgetter("tool", "first_cursor")
    if not (before and before.poll and after.poll and source(before.poll) == source(after.poll)):
        row.cursor_json = row.call = ""
    row.error = ""
    row.save()


def _users(document: Document, secrets: Collection[str]) -> list[str]:
    """Return the definitions that have a broken reference, given this document and secrets."""
    paths = (problem.path for problem in references.broken(document, secrets))
    return list(dict.fromkeys(versions.called(str(path[0]), str(path[1])) for path in paths))


def _open_runs_of(section: str, name: str) -> list[str]:
    """Return a phrase such as "2 runs under way" if open runs use the definition, in a list."""
    runs = Run.objects.exclude(state__in=ENDED)
    match section:
        case "agents" | "flows":
            runs = runs.filter(agent=name)
        case "models":
            # A run keeps the version of its agent that it started with, and so that version's
            # model.
            named = Definition.objects.filter(
                section__in=("agents", "flows"), body__text__contains=f'"model":"{name}"'
            )
            digests = "|".join(named.values_list("body", flat=True))
            pinned = Q(checkpoint__regex=f'"agent_version":"({digests})"')
            runs = runs.filter(pinned | Q(agent=PROBE, labels={"model": name}))
        case "tools":
            runs = runs.filter(checkpoint__contains=f'"tool":"{name}"')
        case "servers" | "workspaces" | "mailboxes" | "memories":
            runs = runs.filter(checkpoint__contains=f'"tool":"{name}__')
        case _:
            return []
    return [f"{counted(count, 'run')} under way"] if (count := runs.count()) else []


def _read_soon(name: str, mailbox: MailboxConfig) -> None:
    """Have a worker read a mailbox now. What it holds before this first happens is old mail."""
    if mailbox.imap:
        Mailbox.objects.update_or_create(name=name, defaults={"next_at": clock.moment()})
    else:
        Mailbox.objects.filter(name=name).delete()


def _store_version(change: Change, actor: Actor, note: str = "") -> None:
    section, name = change.section, change.name
    earlier = Definition.objects.filter(section=section, name=name)
    earlier.filter(current=True).update(current=False)
    stored = Definition.objects.create(
        section=section,
        name=name,
        version=earlier.count() + 1,
        current=change.after is not None,
        body_id=None if change.after is None else Blob.keep(jsontext.dumps(change.after)),
        author=actor.name,
        note=note,
    )
    verb = "Added" if change.before is None else "Deleted" if change.after is None else "Changed"
    keys = (
        ", ".join(versions.changed_keys(change.before, change.after)) if verb == "Changed" else ""
    )
    audit.of_person(
        actor,
        "configuration",
        f"{verb} {versions.called(section, name)}",
        f"{note} {keys}".strip(),
        subject=f"{section}/{name}/{stored.version}",
        agent=name if section in ("agents", "flows") else "",
        tool=name if section == "tools" else "",
    )


def _store_secret(name: str, value: str, actor: Actor) -> None:
    _remember_earlier_value(name)
    fields = {"encrypted": vault.encrypt(value.encode()), "author": actor.name}
    _, is_new = Secret.objects.update_or_create(name=name, defaults=fields)
    verb = "Added" if is_new else "Replaced"
    audit.of_person(actor, "configuration", f"{verb} the secret {name}")


def _remember_earlier_value(name: str) -> None:
    """Remember the value that a secret is about to lose: services may still accept or echo it."""
    if not (stored := Secret.objects.filter(name=name).first()):
        return
    value = vault.decrypt(stored.encrypted)
    known = EarlierSecret.objects.filter(name=name).values_list("encrypted", flat=True)
    # Replacing a placeholder such as `test` must stop it being struck from "latest".
    is_a_short_word = value.isalpha() and len(value) < SHORTEST_FRAGMENT
    if not is_a_short_word and value not in map(vault.decrypt, known):
        EarlierSecret.objects.create(name=name, encrypted=vault.encrypt(value))


def _announce() -> None:
    """Advance the revision, and tell open pages once the transaction has committed."""
    Revision.advance()
    transaction.on_commit(live_hints.access_changed)
