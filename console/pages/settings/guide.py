"""The first-run guide: from an API key to a run of one's own agent."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from console.accounts.page_access import WRITE, done, is_refresh, page, posted
from console.demo import install as demo
from console.pages.settings import model_advice, model_forms
from console.pages.settings.forms import Form
from console.pages.settings.inputs import Data
from console.pages.settings.model_servers import MODEL_SERVERS
from runs.config import catalog, changes, versions
from runs.config.credentials import SHORTEST_SECRET
from runs.config.problems import InvalidDocument
from runs.launch import connection_tests
from runs.models import Run

# A cloud needs more than a key, so the guide links to its whole form.
_OFFERED = {kind: server for kind, server in MODEL_SERVERS.items() if kind != "cloud"}


@page(Permission.CONFIGURE)
def guide(request: HttpRequest, actor: Actor) -> HttpResponse:
    config = catalog.current()
    agents = [name for name, agent in config.document.agents.items() if not agent.demo]
    models = [name for name in config.document.models if not demo.owns("models", name)]
    context: dict[str, object] = {
        "place": "guide",
        "models": models,
        "name": models[0] if models else "",
        "tools": [name for name in config.tools if not demo.owns("tools", name)],
        "rules": [name for name in config.document.rules if not demo.owns("rules", name)],
        "agents": agents,
        "run": Run.objects.filter(agent__in=agents)
        .only("title", "state")
        .order_by("-created_at")
        .first(),
    }
    if models:
        context |= model_advice.last_test(models[0], config.document.models[models[0]])
    else:
        kind = kind_in(request.GET.get("server", ""))
        form = model_forms.first_model(kind)
        context |= {"servers": _OFFERED, "kind": kind, "server": MODEL_SERVERS[kind]}
        context["groups"] = form.filled(form.start)
    # A live refresh does not replace the part on removing the demo, so it needs no plan.
    if demo.is_installed() and not is_refresh(request):
        plan = demo.removal(config)
        called = {
            key: [versions.called(*each) for each in names] for key, names in vars(plan).items()
        }
        context["demo"] = called | {"digest": plan.digest}
    return render(request, "settings/guide.html", context)


@page(Permission.CONFIGURE, WRITE)
def first_model(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Create the first model from the guide's form, and test it."""
    name, form, data = posted_model(request)
    try:
        changes.definition_save(actor, "models", name, data, based_on=0)
    except InvalidDocument as error:
        return form.refusal(request, error, ("models", name))
    connection_tests.model_try(actor, name)
    return done()


def posted_model(request: HttpRequest) -> tuple[str, Form, Data]:
    """Return the name, the form and the definition of the model that the guide posted."""
    server = MODEL_SERVERS[kind := kind_in(posted(request, "kind"))]
    form, key = model_forms.first_model(kind), posted(request, "key")
    if (key or server.key_example) and len(key) < SHORTEST_SECRET:
        raise Invalid("invalid_secret", "Paste the whole key.")
    data = form.read(request, {}) | ({"api_key": key} if key else {})
    return server.name, form, {"id": server.start.get("id", "")} | data


def kind_in(asked: str) -> str:
    """Return the kind of model server that was asked for, or Anthropic if there is none such."""
    return asked if asked in MODEL_SERVERS else "claude"


@page(Permission.CONFIGURE, WRITE)
def demo_night(request: HttpRequest, actor: Actor) -> HttpResponse:
    if not (demo.is_installed() and demo.desk_address()):
        raise Invalid("invalid", "This installation has no demo.")
    demo.play_the_night(actor)
    return HttpResponseClientRedirect(f"{reverse('runs')}?agent={demo.RETURNS_AGENT}")


@page(Permission.CONFIGURE, WRITE)
def demo_remove(request: HttpRequest, actor: Actor) -> HttpResponse:
    context = {
        "kept": demo.remove(actor, posted(request, "listed")),
        "desk_stays": demo.is_installed(),
    }
    return render(request, "settings/_demo_removed.html", context)
