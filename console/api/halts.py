from datetime import datetime
from typing import Any
from uuid import UUID

from ninja import Body, Router, Status
from pydantic import BaseModel, ConfigDict, Field

from approvals.actors import Permission
from console.api.access import TokenAuth
from console.api.schemas import Authorized, Page, PageSize, refuse_other_filters, replies
from console.paging import page_of
from runs.actions import parsed_id
from runs.limits import halts
from runs.models import Halt

router = Router(tags=["halts"])


class InFlight(BaseModel):
    """`call`, `tool` and `effect` are null for a call to a model."""

    run: UUID
    call: str | None
    tool: str | None
    effect: str | None
    summary: str


class HaltOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: UUID
    scope: halts.Scope
    name: str
    reason: str
    by: str
    created_at: datetime
    in_flight: list[InFlight] = Field(description="What had already left when the halt was made.")
    lifted_by: str
    lifted_at: datetime | None


@router.get(
    "/halts",
    response=replies(Page[HaltOut]),
    operation_id="halt_list",
    auth=TokenAuth(Permission.SEE_ALL),
)
def halt_list(
    request: Authorized, after: str | None = None, limit: PageSize = 100
) -> Page[HaltOut]:
    """Those in force, oldest first."""
    refuse_other_filters(request)
    items, cursor = page_of(Halt.objects.filter(lifted_at=None), after, limit, newest_first=False)
    return Page[HaltOut](
        items=[HaltOut.model_validate(halt) for halt in halts.as_seen_by(request.auth, items)],
        next=cursor,
    )


@router.post(
    "/halts",
    response=replies(HaltOut, 201),
    operation_id="halt_create",
    auth=TokenAuth(Permission.HALT),
)
def halt_create(request: Authorized, body: Body[halts.NewHalt]) -> Any:
    """Binds even approved calls. No effect in its scope starts after this answers."""
    (halt,) = halts.as_seen_by(request.auth, [halts.halt_create(request.auth, body)])
    return Status(201, HaltOut.model_validate(halt))


@router.delete(
    "/halts/{id}",
    response=replies(HaltOut),
    operation_id="halt_lift",
    auth=TokenAuth(Permission.HALT),
)
def halt_lift(request: Authorized, id: str) -> HaltOut:
    (halt,) = halts.as_seen_by(request.auth, [halts.halt_lift(request.auth, parsed_id(id))])
    return HaltOut.model_validate(halt)
