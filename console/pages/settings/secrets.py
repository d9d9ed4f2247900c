"""Secrets can be written and deleted here, and never read."""

from collections import defaultdict

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from approvals.actors import Actor, Permission
from console.pages.access import WRITE, done, page, posted
from runs.config import catalog, changes, references, versions
from runs.models import Secret


@page(Permission.CONFIGURE)
def secret_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    users: dict[str, dict[str, None]] = defaultdict(dict)
    for name, path in references.secrets_in(catalog.current().document):
        users[name][versions.called(str(path[0]), str(path[1]))] = None
    stored = Secret.objects.defer("encrypted").order_by("name")
    rows = [(secret, list(users[secret.name])) for secret in stored]
    return render(request, "settings/secrets.html", {"secrets": rows, "place": "secrets"})


@page(Permission.CONFIGURE, WRITE)
def secret_set(request: HttpRequest, actor: Actor) -> HttpResponse:
    changes.secret_set(actor, posted(request, "name"), posted(request, "value"))
    return done()


@page(Permission.CONFIGURE, WRITE)
def secret_delete(request: HttpRequest, actor: Actor) -> HttpResponse:
    changes.secret_delete(actor, posted(request, "name"))
    return done()
