"""The API route that lists a memory's notes."""

from datetime import datetime
from uuid import UUID

from ninja import Query, Router
from pydantic import BaseModel, ConfigDict, Field

from approvals.actors import Permission
from console.api.access import TokenAuth
from console.api.schemas import Authorized, Page, PageSize, refuse_other_filters, replies
from runs.actions import note_keeping

router = Router(tags=["memories"])


class NoteQuery(BaseModel):
    scope: str = Field("", pattern=r"^[^\x00]*$")
    after: int = Field(0, ge=0, le=2**62)
    limit: PageSize = 100


class NoteOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    scope: str
    text: str
    version: int
    run: UUID | None = Field(description="The run that it came from, if any.")
    approved_by: list[str] = Field(description="Empty if a rule allowed it.")
    allowed_by: list[str]
    changed_at: datetime


@router.get(
    "/memories/{name}",
    response=replies(Page[NoteOut]),
    operation_id="note_list",
    auth=TokenAuth(Permission.SEE_ALL),
)
def note_list(request: Authorized, name: str, query: Query[NoteQuery]) -> Page[NoteOut]:
    """Oldest first."""
    refuse_other_filters(request, "scope")
    notes = note_keeping.notes_for(request.auth, name)
    notes = notes.filter(scope=query.scope) if query.scope else notes
    found = list(notes.filter(number__gt=query.after).order_by("number")[: query.limit + 1])
    items = [NoteOut.model_validate(each) for each in found[: query.limit]]
    has_more = len(found) > query.limit
    return Page[NoteOut](items=items, next=str(found[query.limit - 1].number) if has_more else None)
