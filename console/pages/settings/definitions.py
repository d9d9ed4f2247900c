"""Listing, editing, deleting and rolling back the definitions of any section."""

from collections.abc import Collection
from itertools import pairwise
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, NotFound
from console.accounts.page_access import WRITE, page, posted
from console.configuration import advice, yaml_file
from console.pages.common import differences
from console.pages.common.numbers import whole_or_zero
from console.pages.settings import flows, model_advice, sections, server_view, standing
from console.pages.settings.forms import LONGEST_VALUE, Form
from console.pages.settings.sections import Section
from console.pages.settings.triggers import TriggerView
from runs.config import catalog, changes, drafts, versions, webhook_secrets
from runs.config.document import Document, parse
from runs.config.problems import InvalidDocument, Path
from runs.config.sources import SOURCES
from runs.config.versions import Data
from runs.doors import connections
from runs.history import rule_suggestions, rule_trials
from runs.limits import pools
from runs.models import Definition, Mailbox, Trigger, Worker

VERSIONS_SHOWN = 50

# Where the session says why a server's sign-in failed, until its page has shown that.
SIGN_IN_PROBLEM = "server sign-in problem"


@page(Permission.CONFIGURE)
def definition_list(request: HttpRequest, actor: Actor, section: str) -> HttpResponse:
    if section == "roles":
        return redirect("definitions", "identity_providers")
    config, chosen = catalog.current(), sections.named(section)
    current = getattr(config.document, section)
    ever = Definition.objects.filter(section=section).values_list("name", flat=True).distinct()
    context = {
        "section": chosen,
        "rows": standing.rows(config, section),
        "deleted": sorted(set(ever) - current.keys()),
        "warnings": list(advice.on(Document.model_construct(None, **{section: current}))),
        "suggestions": rule_suggestions.all_open() if section == "rules" else [],
        "document": config.document,
        "roles": [
            (name, config.document.roles.get(name)) for name in ("admin", "operator", "manager")
        ],
    }
    return render(request, "settings/list.html", context)


@page(Permission.CONFIGURE)
def definition_new(request: HttpRequest, actor: Actor, section: str) -> HttpResponse:
    chosen = sections.named(section)
    kind = _kind(chosen, request.GET.get("kind", ""))
    return _editor(request, chosen, "", kind, {}, 0)


@page(Permission.CONFIGURE)
def definition_edit(request: HttpRequest, actor: Actor, section: str, name: str) -> HttpResponse:
    """Show a definition's editor, or its history if the definition has been deleted."""
    chosen, latest = sections.named(section), versions.of(section, name).first()
    if section == "agents" and "draft" in request.GET:
        number = drafts.draft_of(catalog.current(), name).number
        latest = Definition.objects.get(section=section, name=name, version=number)
    if (data := versions.data_in(latest)) is None and section != "roles":
        if latest:
            return redirect("definition_history", section, name)
        raise NotFound("not_found", f"There is no {chosen.noun} {name}.")
    return _editor(
        request,
        chosen,
        name,
        chosen.kind_of(data or {}),
        data or {},
        latest.version if latest else 0,
    )


@page(Permission.CONFIGURE, WRITE)
def definition_save(request: HttpRequest, actor: Actor, section: str) -> HttpResponse:
    """Save a definition that was posted as YAML or from its form."""
    name, based_on, form, before = _posted_form(request, section)
    if "yaml" in request.POST:
        # `posted` strips the final line end, which may belong to a YAML block of text.
        text = posted(request, "yaml", LONGEST_VALUE) + "\n"
        file = yaml_file.DefinitionFile(section, name, text)
        with file.locating_problems():
            save(request, actor, section, name, file.definition, based_on)
        return _saved_as_asked(request, section, name)
    try:
        data, secret_paths = form.read(request, before), form.secret_paths(request, (section, name))
        save(request, actor, section, name, data, based_on, secret_paths)
    except InvalidDocument as error:
        return form.refusal(request, error, (section, name))
    return _saved_as_asked(request, section, name)


@page(Permission.CONFIGURE, WRITE)
def rule_try(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Try the rule in the posted form against past calls, without saving it."""
    _, _, form, before = _posted_form(request, "rules", needs_name=False)
    try:
        rule = parse({"rules": {rule_trials.NAME: form.read(request, before)}}).rules[
            rule_trials.NAME
        ]
        trial = rule_trials.rule_try(actor, rule)
    except InvalidDocument as error:
        return form.refusal(request, error, ("rules", rule_trials.NAME))
    context = {"trial": trial, "then": rule.then, "verdicts": trial.verdicts.most_common()}
    return render(request, "settings/_trial.html", context)


@page(Permission.CONFIGURE)
def definition_history(request: HttpRequest, actor: Actor, section: str, name: str) -> HttpResponse:
    chosen, rows = sections.named(section), versions.of(section, name)
    newest = whole_or_zero(request.GET.get("upto", "")) or 2**30
    if not (shown := list(rows.filter(version__lte=newest)[: VERSIONS_SHOWN + 1])):
        raise NotFound("not_found", f"There is no {chosen.noun} {name}.")
    steps = [(row, differences.of_versions(old, row)) for row, old in pairwise([*shown, None])]
    context = {
        "section": chosen,
        "name": name,
        "steps": steps[:VERSIONS_SHOWN],
        "latest": rows.first(),
    }
    context["older"] = shown[-1].version if len(shown) > VERSIONS_SHOWN else None
    return render(request, "settings/history.html", context)


@page(Permission.CONFIGURE, WRITE)
def definition_roll_back(
    request: HttpRequest, actor: Actor, section: str, name: str
) -> HttpResponse:
    version, based_on = (
        whole_or_zero(posted(request, "to")),
        whole_or_zero(posted(request, "version")),
    )
    data = versions.data_of(sections.named(section).key, name, version)
    _check_pool_recounts(request, parse({section: {name: data}}))
    changes.definition_roll_back(actor, section, name, version, based_on=based_on)
    return saved(section, name)


@page(Permission.CONFIGURE, WRITE)
def definition_delete(request: HttpRequest, actor: Actor, section: str, name: str) -> HttpResponse:
    based_on = whole_or_zero(posted(request, "version"))
    changes.definition_delete(actor, sections.named(section).key, name, based_on=based_on)
    return HttpResponseClientRedirect(reverse("definitions", args=[section]))


def save(
    request: HttpRequest,
    actor: Actor,
    section: str,
    name: str,
    data: Any,
    version: int,
    secret_paths: Collection[Path] = (),
) -> None:
    """Validate and save a definition that a page posted, based on `version`.

    This refuses two things of which `apply` only warns: an unconfirmed change to what a pool has
    counted, and a flawed webhook secret.
    """
    if section == "agents" and "draft" in request.POST:
        seen = whole_or_zero(posted(request, "caught_up")) or version
        return drafts.draft_save(actor, name, data, based_on=seen)
    document = parse({section: {name: data}})
    _check_pool_recounts(request, document)
    _check_webhook_secrets(document)
    if section == "servers":
        # A server's page has two forms, and saving one must not put the other out of date.
        version, data = versions.with_own_saves(actor.name, section, name, version, data)
    changes.definition_save(actor, section, name, data, based_on=version, secret_paths=secret_paths)
    return None


def _check_pool_recounts(request: HttpRequest, document: Document) -> None:
    """Refuse a change that alters what a pool has counted so far, unless it was confirmed."""
    recounts = list(pools.recounts(catalog.current(), document.pools))
    if recounts and "recount" not in request.POST:
        fix = "To go ahead, tick “Even if this changes the count”."
        raise Conflict("recount", f"Nothing was saved yet. {recounts[0]} {fix}")


def _check_webhook_secrets(document: Document) -> None:
    """Refuse a definition that brings a new flaw in a webhook's secret.

    A flaw that was there before only gets its warning, so that other edits can still be saved.
    """
    config = catalog.current()
    for flaw in webhook_secrets.flaws(document, config.secret_if_stored):
        section, name = map(str, flaw.path[:2])
        stored, posted_now = (
            getattr(config.document, section).get(name),
            getattr(document, section)[name],
        )
        known = webhook_secrets.flaws(config.document, config.secret_if_stored)
        key = str(flaw.path[2])
        if not (stored and getattr(stored, key) == getattr(posted_now, key) and flaw in known):
            raise InvalidDocument([flaw])


def saved(section: str, name: str) -> HttpResponse:
    """Return the redirect to a definition's page that says that it was saved."""
    return HttpResponseClientRedirect(f"{reverse('definition', args=[section, name])}?saved")


def _saved_as_asked(request: HttpRequest, section: str, name: str) -> HttpResponse:
    if section == "agents" and "draft" in request.POST:
        return HttpResponseClientRedirect(reverse("agent", args=[name]))
    return saved(section, name)


def based_on(request: HttpRequest, section: str, name: str) -> tuple[int, Data]:
    """Return the version that the posted form was opened on, and that version's data."""
    version = whole_or_zero(posted(request, "version"))
    opened = Definition.objects.filter(section=section, name=name, version=version).first()
    return version, versions.data_in(opened) or {}


def _live_since(name: str, draft: int) -> dict[str, Any] | None:
    """Return what was saved on an agent's live version after its draft, if anything."""
    live = versions.of("agents", name)
    now, then = live.first(), live.filter(version__lt=draft).first()
    if not now or now.version < draft:
        return None
    return {"version": now.version, "lines": differences.of_versions(then, now)}


def _posted_form(
    request: HttpRequest, section: str, *, needs_name: bool = True
) -> tuple[str, int, Form, Data]:
    """Return the posted name, the version that was opened, its form, and that version's data."""
    chosen, name = sections.named(section), posted(request, "name", 200)
    if needs_name and not name:
        raise Invalid("invalid_name", f"Give the {chosen.noun} a name.")
    version, before = based_on(request, section, name)
    kind = chosen.kind_of(before) if before else _kind(chosen, posted(request, "kind"))
    return name, version, chosen.form(catalog.current(), kind), before


def _editor(
    request: HttpRequest, section: Section, name: str, kind: str, data: Data, version: int
) -> HttpResponse:
    config = catalog.current()
    form = section.form(config, kind)
    context: dict[str, Any] = {
        "section": section,
        "name": name,
        "kind": kind,
        "kind_title": section.kinds.get(kind, "") if kind else "",
        "version": version,
        "groups": form.filled(data if name else form.start),
        "yaml": yaml_file.dump(data) if data else "",
        "as_yaml": "yaml" in request.GET,
        "draft": config.drafts.get(name) if section.key == "agents" else None,
        "is_the_draft": section.key == "agents" and bool(name) and "draft" in request.GET,
        "secrets": sorted(config.encrypted_secrets),
        "link_base": settings.LINK_BASE,
    }
    if context["is_the_draft"]:
        context["live_since"] = _live_since(name, config.drafts[name].number)
    if section.key == "flows":
        text = context["yaml"] or flows.example(config, kind)
        context |= flows.preview(name or "new-flow", text) | {"as_yaml": True, "example": text}
    if section.key == "agents" and not config.document.models:
        context["warnings"] = ["An agent needs a model, and there is none. Add one under Models."]
    if definition := getattr(config.document, section.key).get(name):
        only = Document.model_construct(None, **{section.key: {name: definition}})
        context["warnings"] = list(advice.on(only))
        if section.key == "models":
            context |= model_advice.last_test(name, definition)
            context["list_price"] = None if definition.price else definition.list_price
        elif section.key == "triggers":
            context["trigger"] = TriggerView(Trigger.objects.get(name=name), definition)
        elif section.key in SOURCES:
            context["its_tools"] = list(SOURCES[section.key].tools_of(name, definition))
            if section.key == "mailboxes":
                context["mailbox"] = Mailbox.objects.filter(name=name).first()
            elif section.key == "workspaces" and (why := Worker.why_none_has_a_sandbox()):
                context["warnings"].append(f"It is disabled, as no worker has a sandbox. {why}")
        elif section.key == "servers":
            context["server"] = server_view.named(config, name)
            context["connected_by"] = connections.connected_by(config, name)
            context["warnings"] += filter(None, [request.session.pop(SIGN_IN_PROBLEM, "")])
    return render(request, "settings/edit.html", context)


def _kind(section: Section, asked: str) -> str:
    return asked if asked in section.kinds else next(iter(section.kinds), "")
