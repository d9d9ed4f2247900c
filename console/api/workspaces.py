"""The API route for a workspace's diff, so that a program can read a push before it decides."""

from typing import Literal

from ninja import Query, Router
from pydantic import BaseModel, Field

from console.api.access import TokenAuth
from console.api.schemas import Authorized, Page, replies
from runs import access
from runs.config import catalog
from runs.core.workspaces import objects
from runs.execution import workspace_changes
from runs.history import workspace_diffs, workspace_versions
from runs.journal import workspace_objects

router = Router(tags=["files"])
_ROOM = 20_000_000


class DiffQuery(BaseModel):
    commit: str = Field("", max_length=40, description="A push's `facts.push.commit`.")
    after: int = Field(0, ge=0, le=10**9)


class ChangeOut(BaseModel):
    path: str
    change: Literal["added", "changed", "deleted"]
    hunks: str | None = Field(description="As in a unified diff. Null if `notes` says why not.")
    notes: list[str]


@router.get(
    "/runs/{id}/workspaces/{name}/diff",
    response=replies(Page[ChangeOut]),
    operation_id="workspace_diff",
    auth=TokenAuth(),
)
def workspace_diff(
    request: Authorized, id: str, name: str, query: Query[DiffQuery]
) -> Page[ChangeOut]:
    """What the run has changed so far, or what one commit changes."""
    run = access.run_get(request.auth, id)
    workspace = workspace_versions.workspace_of(run, name)
    if query.commit:
        push = workspace_versions.push_of(run.id, name, query.commit)
        changes = objects.changes(workspace_objects.read, push["before"], push["tree"])
    else:
        changes = workspace_changes.to_commit(workspace.start, workspace.tree)
    diff = workspace_diffs.of(changes, catalog.current().redact, _ROOM, query.after)
    items: list[ChangeOut] = []
    # A file that found no room starts the next page, where it does.
    for file in diff.files:
        if file.is_left_out and items:
            break
        fields = {"path": file.path, "hunks": file.hunks, "notes": file.notes}
        items.append(ChangeOut.model_validate(fields | {"change": file.change.verb.lower()}))
    end = query.after + len(items)
    return Page[ChangeOut](items=items, next=str(end) if end < diff.total else None)
