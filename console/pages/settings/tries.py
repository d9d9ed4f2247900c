"""Testing the connection to a model, a destination or an identity provider, and trying a tool."""

from typing import Any

from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect

from approvals.actors import Actor, Permission
from approvals.errors import Invalid, NotFound
from console.accounts import oidc
from console.accounts.page_access import READ, WRITE, done, page, posted
from console.http import request_limits
from console.pages.common import schema_form
from console.pages.settings import (
    definitions,
    guide,
    model_advice,
    model_forms,
    model_servers,
    sections,
)
from runs.config import catalog
from runs.config.document import parse
from runs.config.problems import InvalidDocument
from runs.config.workspace_tools import WorkspaceTool
from runs.core.values import jsontext
from runs.doors import mailboxes, model_listing
from runs.launch import connection_tests
from runs.models import Mailbox

_CONNECTION = {"api", "base_url", "api_key", "headers"}


@page(Permission.CONFIGURE, WRITE)
def model_try(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    connection_tests.model_try(actor, name)
    return done()


@page(Permission.CONFIGURE, WRITE)
def models_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    """List the models of the server in the posted form, which is the guide's or a model's own."""
    name = posted(request, "name", 200)
    if "key" in request.POST:
        _, form, data = guide.posted_model(request)
    else:
        _, before = definitions.based_on(request, "models", name)
        kind = model_servers.kind_of(before) if before else guide.kind_in(posted(request, "kind"))
        form = model_forms.model(catalog.current(), kind)
        data = form.read(request, before)
    # The model is yet to be chosen, so only what concerns the connection is checked.
    connection = {key: data[key] for key in data.keys() & _CONNECTION}
    anything = {"id": "any", "price": {"input": 0, "output": 0}}
    try:
        model = parse({"models": {"any": connection | anything}}).models["any"]
    except InvalidDocument as error:
        return form.refusal(request, error, ("models", "any"))
    if not model.base_url and any(e.path == "base_url" and e.is_required for e in form.inputs):
        raise Invalid("invalid", "Enter the server's address first.")
    try:
        ids = model_listing.model_ids(actor, name, model)
    except Invalid as error:
        raise Invalid(error.code, model_advice.advice_on(model, str(error))) from None
    return render(request, "settings/_models.html", {"ids": ids, "is_listed": True})


@page(Permission.CONFIGURE, READ + WRITE)
def tool_try(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    """Show the form for trying a tool, or start a run that makes the posted call."""
    config = catalog.current()
    if not (tool := config.tools.get(name)):
        raise NotFound("not_found", f"The tool {name} does not exist, or cannot be used yet.")
    takes_any = tool.input_schema.get("properties") or tool.input_schema.get("additionalProperties")
    fields = schema_form.fields_of(tool.shown_schema, {}) if takes_any else []
    if request.method != "POST":
        agents = [agent for agent, each in config.document.agents.items() if each.grants(name)]
        section = sections.named("workspaces" if isinstance(tool, WorkspaceTool) else "tools")
        context = {"section": section, "name": name, "tool": tool}
        return render(request, "settings/try.html", context | {"inputs": fields, "agents": agents})
    if not isinstance(arguments := schema_form.read(request, fields), dict):
        raise Invalid("invalid_arguments", "The arguments must be a JSON object.")
    run = connection_tests.tool_try(
        actor, name, arguments, posted(request, "agent"), _input(request)
    )
    return HttpResponseClientRedirect(reverse("run", args=[run.id]))


@page(Permission.CONFIGURE, WRITE)
def notification_try(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    connection_tests.notification_try(actor, name)
    return done()


@page(Permission.CONFIGURE, WRITE)
def mailbox_try(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    """Sign in to a mailbox's servers from this process, and have a worker read it now."""
    config = catalog.current()
    if not (mailbox := config.document.mailboxes.get(name)):
        raise NotFound("not_found", "There is no such mailbox.")
    if problem := mailboxes.problem_of(config, mailbox):
        raise Invalid("unusable", problem)
    Mailbox.objects.filter(name=name).update(next_at=Now())
    return done()


@page(Permission.CONFIGURE, WRITE)
def provider_try(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    """Check that an identity provider's discovery document can be read."""
    oidc.check_issuer(name)
    return done()


def _input(request: HttpRequest) -> Any:
    """Return the run's input, for a tool that reads it: JSON if it looks so, and otherwise text."""
    text = posted(request, "run_input", request_limits.LARGEST_BODY_BYTES).strip()
    try:
        return jsontext.loads(text) if text.startswith(("{", "[")) else text or None
    except jsontext.UnusableJson as error:
        raise Invalid("invalid_input", f"The run's input {error}.") from None
