"""The Files tab of a run: a workspace's tree at any step, and its diffs."""

import uuid
from typing import Any
from urllib.parse import parse_qs, quote

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.http import content_disposition_header

from approvals.actors import Actor
from approvals.errors import Conflict, NotFound
from console.accounts.page_access import page
from console.readable import code
from runs import access, journal
from runs.config import catalog
from runs.core.values import decoding
from runs.core.values.file_redaction import without_secrets
from runs.core.workspaces import objects
from runs.core.workspaces.objects import FOLDER, LINK, SUBMODULE, Entry
from runs.execution import workspace_changes
from runs.history import workspace_diffs, workspace_versions
from runs.history.workspace_versions import Version
from runs.journal import files, workspace_objects

VIEWS = {"all": "All changes", "step": "This step", "files": "Browse"}
_ROOM, _ROOM_FOR_ONE_FILE, _LARGEST_SHOWN, _NAMES_AT_ONCE = 600_000, 20_000_000, 2**20, 1000


@page(None)
def workspace_page(
    request: HttpRequest, actor: Actor, run_id: uuid.UUID, name: str
) -> HttpResponse:
    """Show one `view` of the files after the entry `at`, or of the push of `commit`."""
    run = access.run_get(actor, run_id)
    workspace = workspace_versions.workspace_of(run, name)
    context: dict[str, Any] = {"run": run, "name": name, "state": journal.state_of(run)}
    view = request.GET.get("view", "")
    if commit := request.GET.get("commit"):
        context["push"] = push = workspace_versions.push_of(run.id, name, commit)
        version, view = Version(0, "", push["before"], push["tree"]), view or "step"
        context["which"] = f"commit={commit}"
    else:
        versions = workspace_versions.versions_of(run.id, name, workspace)
        at = _number(request, "at", run.seq)
        version = [each for each in versions if each.seq <= at][-1]
        context |= {"versions": versions, "which": f"at={version.seq}", "views": VIEWS}
    view, path, start = (
        view if view in VIEWS else "all",
        _path(request),
        _number(request, "from", 0),
    )
    if "save" in request.GET:
        return _download(version.tree, path)
    if view == "files":
        context |= _browsed(version.tree, path, start)
    else:
        changes = objects.changes(workspace_objects.read, version.before, version.tree)
        if view == "all":
            changes = workspace_changes.to_commit(workspace.start, version.tree)
        if path:
            changes = [change for change in changes if change.path == path]
        room = _ROOM_FOR_ONE_FILE if path else _ROOM
        context["diff"] = workspace_diffs.of(changes, catalog.current().redact, room, start)
    context |= {"version": version, "view": view, "path": objects.readable(path)}
    return render(request, "runs/workspace.html", context | {"quoted_path": quote(path)})


def _browsed(tree: str, path: bytes, start: int) -> dict[str, Any]:
    """Return the way to a path, and what the folder or the file there holds."""
    parts = path.split(b"/") if path else []
    way = [(objects.readable(n), quote(b"/".join(parts[: at + 1]))) for at, n in enumerate(parts)]
    if not (entry := objects.entry_at(workspace_objects.read, tree, path)):
        return {"way": way, "remark": "There is no such file at this step."}
    if entry.mode == SUBMODULE:
        return {"way": way, "remark": f"A submodule, at {entry.id}. Its files were not fetched."}
    if entry.mode != FOLDER:
        return {"way": way} | _file(entry, objects.readable(path))
    listing = objects.listings(workspace_objects.read, [entry.id])[entry.id]
    names = sorted(listing, key=lambda name: (listing[name].mode != FOLDER, name.lower()))
    shown = names[start : (end := start + _NAMES_AT_ONCE)]
    sizes = workspace_objects.sizes_of([listing[name].id for name in shown])
    struck = {name: catalog.current().redact(objects.readable(name)) for name in shown}
    rows = [
        {
            "name": struck[name],
            "path": quote(b"/".join([*parts, name])) * (struck[name] == objects.readable(name)),
            "is_folder": listing[name].mode in (FOLDER, SUBMODULE),
            "is_link": listing[name].mode == LINK,
            "size": sizes.get(listing[name].id),
        }
        for name in shown
    ]
    return {"way": way, "rows": rows, "is_folder": True, "next_start": end * (end < len(names))}


def _file(entry: Entry, path: str) -> dict[str, Any]:
    size = workspace_objects.sizes_of([entry.id])[entry.id]
    if size > _LARGEST_SHOWN:
        return {"size": size, "is_file": True, "remark": "It is too large to show here."}
    if (text := decoding.text_of(_content(entry))) is None:
        return {"size": size, "is_file": True, "remark": "It is not text."}
    text = catalog.current().redact(text)
    if entry.mode == LINK:
        return {"remark": f"A link to {text}"}
    language = code.language_of(text, "content", {}, {"path": path})
    return {"size": size, "is_file": True, "content": code.as_code(text, language)}


def _download(tree: str, path: bytes) -> HttpResponse:
    entry = objects.entry_at(workspace_objects.read, tree, path)
    if not entry or entry.mode in (FOLDER, SUBMODULE):
        raise NotFound("not_found", "There is no such file at this step.")
    if (content := without_secrets(_content(entry), catalog.current().redact)) is None:
        raise Conflict("holds_a_secret", "This file holds a stored secret, so it is not given out.")
    name = files.plain_name(objects.readable(path))
    headers = {"Content-Disposition": content_disposition_header(True, name) or ""}
    return HttpResponse(content, content_type=files.OTHER, headers=headers)


def _content(entry: Entry) -> bytes:
    return next(workspace_objects.read([entry.id])).content


def _path(request: HttpRequest) -> bytes:
    """Return the bytes of the query's `path`. Django would replace those that are not UTF-8."""
    query = parse_qs(request.META.get("QUERY_STRING", ""), errors="surrogateescape")
    path: str = query.get("path", [""])[0]
    return path.encode(errors="surrogateescape").strip(b"/")


def _number(request: HttpRequest, name: str, default: int) -> int:
    text = request.GET.get(name, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else default
