"""The page on which people read, add, correct and delete a memory's notes."""

from dataclasses import dataclass
from urllib.parse import urlencode

from django.core.paginator import Paginator
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from approvals.actors import Actor, Permission
from console.accounts.page_access import WRITE, checked, page, posted
from runs import access
from runs.actions import note_keeping
from runs.config import catalog
from runs.config.memory_tools import LONGEST_NOTE
from runs.models import Note, NoteUse

NOTES_AT_ONCE, USES_SHOWN, SCOPES_SHOWN = 30, 10, 200


@dataclass(frozen=True)
class Row:
    note: Note
    # Of the runs that the viewer may see: how many were given it, and the last few.
    used_by: int
    uses: list[NoteUse]
    has_its_run: bool


@page(Permission.SEE_ALL)
def memory_page(request: HttpRequest, actor: Actor, name: str = "") -> HttpResponse:
    """Show a memory's notes, or only those of one `scope` or with the text `q`."""
    names = note_keeping.memories_for(actor)
    if not (name := name or next(iter(names), "")):
        return render(request, "memory/page.html")
    every = note_keeping.notes_for(actor, name)
    scope, sought = (checked(request.GET.get(key, ""), key) for key in ("scope", "q"))
    notes = every.filter(Q(text__icontains=sought) | Q(scope__icontains=sought) | Q(id=sought))
    shown = Paginator(notes.filter(scope=scope) if scope else notes, NOTES_AT_ONCE)
    one_page, memory = (
        shown.get_page(request.GET.get("page")),
        catalog.current().document.memories[name],
    )
    context = {
        "names": names,
        "name": name,
        "memory": memory,
        "scope": scope,
        "sought": sought,
        "query": urlencode({"scope": scope, "q": sought}),
        "scopes": every.order_by("scope").values_list("scope").annotate(Count("id"))[:SCOPES_SHOWN],
        "agents": [] if memory.scope else note_keeping.agents_with(actor, name),
        "page": one_page,
        "rows": [_row(actor, note) for note in one_page],
        "longest": LONGEST_NOTE,
    }
    return render(request, "memory/page.html", context)


@page(Permission.DECIDE, WRITE)
def note_add(request: HttpRequest, actor: Actor, name: str) -> HttpResponse:
    note = note_keeping.note_add(actor, name, posted(request, "scope"), posted(request, "text"))
    query = urlencode({"scope": note.scope})
    return HttpResponseClientRedirect(f"{reverse('memory', args=[name])}?{query}")


@page(Permission.DECIDE, WRITE)
def note_correct(request: HttpRequest, actor: Actor, name: str, note_id: str) -> HttpResponse:
    note_keeping.note_correct(actor, name, note_id, _version(request), posted(request, "text"))
    return HttpResponseClientRefresh()


@page(Permission.DECIDE, WRITE)
def note_delete(request: HttpRequest, actor: Actor, name: str, note_id: str) -> HttpResponse:
    note_keeping.note_delete(actor, name, note_id, _version(request))
    return HttpResponseClientRefresh()


def _row(actor: Actor, note: Note) -> Row:
    runs = access.runs_for(actor)
    uses = note.uses.filter(run__in=runs.values("id"))
    latest = uses.select_related("run").only("note", "version", "at", "run__title").order_by("-at")
    count = uses.values("run").distinct().count()
    return Row(
        note, count, list(latest[:USES_SHOWN]), bool(note.run and runs.filter(id=note.run).exists())
    )


def _version(request: HttpRequest) -> int:
    return int(text) if (text := posted(request, "version", 9)).isdecimal() else 0
