"""Connecting a server, choosing and classifying its tools, and accepting what it has changed."""

from copy import deepcopy

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect

from approvals.actors import Actor, Permission
from approvals.errors import NotFound
from console.accounts.page_access import READ, WRITE, checked, done, page, posted
from console.pages.settings import definitions, sections, tool_forms
from runs.config import catalog, pins, versions
from runs.config.problems import InvalidDocument
from runs.config.server import tool_name
from runs.doors import connections

_SIGN_IN = "server sign-in"


@page(Permission.CONFIGURE, WRITE)
def tools_classify(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    """Save the effect that was chosen for each of a server's tools. No effect switches it off."""
    based_on, data = definitions.based_on(request, "servers", name)
    tools = deepcopy(data.get("tools") or {})
    chosen = zip(request.POST.getlist("tool"), request.POST.getlist("effect"), strict=False)
    for own_name, effect in ((checked(tool, "tool"), effect) for tool, effect in chosen):
        options = tools.get(own_name, {})
        if effect:
            options.pop("enabled", None)
            tools[own_name] = options | {"effect": effect}
        elif own_name in tools:
            # The tool stays listed, so it keeps its options and pin, and no reference breaks.
            options["enabled"] = False
    definitions.save(request, actor, "servers", name, data | {"tools": tools}, based_on)
    return definitions.saved("servers", name)


@page(Permission.CONFIGURE, READ + WRITE)
def tool_options(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    """Show or save the form for the options of one of a server's tools."""
    own_name, form = request.GET.get("tool", ""), tool_forms.server_tool(catalog.current())
    if request.method == "POST":
        version, data = definitions.based_on(request, "servers", name)
    else:
        latest = versions.of("servers", name).first()
        version, data = latest.version if latest else 0, versions.data_in(latest) or {}
    if own_name not in (tools := data.get("tools") or {}):
        raise NotFound("not_found", "This server lists no such tool.")
    if request.method != "POST":
        context = {"section": sections.named("servers"), "name": name, "version": version}
        context |= {"tool": tool_name(name, own_name), "groups": form.filled(tools[own_name])}
        return render(request, "settings/server_tool.html", context)
    try:
        changed = data | {"tools": tools | {own_name: form.read(request, tools[own_name])}}
        definitions.save(request, actor, "servers", name, changed, version)
    except InvalidDocument as error:
        return form.refusal(request, error, ("servers", name, "tools", own_name))
    return definitions.saved("servers", name)


@page(Permission.CONFIGURE, WRITE)
def change_accept(request: HttpRequest, actor: Actor, pin_id: int) -> HttpResponse:
    """Accept a server's change to a pinned definition, if the posted digest still names it."""
    pins.change_accept(actor, pin_id, posted(request, "digest"))
    return done()


@page(Permission.CONFIGURE, WRITE)
def server_recheck(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    pins.server_recheck(actor, name)
    return done()


@page(Permission.CONFIGURE, WRITE)
def server_connect(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    """Send the admin's browser to a server's sign-in."""
    client = posted(request, "client_id", 1000), posted(request, "client_secret", 1000)
    back = settings.LINK_BASE + reverse("server_connected")
    address, request.session[_SIGN_IN] = connections.sign_in_start(actor, name, back, *client)
    return HttpResponseClientRedirect(address)


@page(Permission.CONFIGURE)
def server_connected(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Take the browser back from a server's sign-in."""
    answer = {name: checked(request.GET.get(name, ""), name) for name in request.GET}
    try:
        name = connections.sign_in_finish(actor, request.session.pop(_SIGN_IN, ""), answer)
    except connections.SignInFailed as failure:
        name, request.session[definitions.SIGN_IN_PROBLEM] = failure.server, failure.message
    return redirect("definition", "servers", name)


@page(Permission.CONFIGURE, WRITE)
def server_disconnect(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    connections.server_disconnect(actor, name)
    return done()
