"""API routes that list effects, and review and undo them."""

from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from ninja import Body, Query, Router
from pydantic import AwareDatetime, BaseModel, Field

from approvals.actors import Permission
from console.api.access import TokenAuth
from console.api.schemas import Authorized, Page, PageSize, Words, refuse_other_filters, replies
from console.http.paging import page_of
from runs.actions import afterwards
from runs.config.fields import Strict
from runs.core.values import jsontext
from runs.effects import listing
from runs.models import Activity

LONGEST_RESULT = 100_000
Name = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=1000)]

router = Router(tags=["effects"])


class EffectQuery(BaseModel):
    agent: Name = ""
    version: int | None = Field(None, ge=1, le=10**9)
    tool: Name = ""
    rule: Name = Field("", description="A rule that allowed it, or that asked about it.")
    run: Name = Field("", description="Also the runs below it.")
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    argument: list[Name] = Field([], max_length=10, description="Such as `cents > 5000`.")
    review: listing.Standing | None = None
    after: str | None = None
    limit: PageSize = 100


class Authority(BaseModel):
    people: list[str] = Field(description="Who approved it.")
    rules: list[str] = Field(description="The rules that allowed it.")


class EffectOut(BaseModel):
    id: UUID
    run: UUID
    agent: str
    version: int | None
    tool: str
    summary: str
    arguments: Any
    result: Any = Field(description="Past 100,000 characters, only its start, as text.")
    outcome: str = Field(description="sent, done, error, unknown or happened.")
    authorized_by: Authority
    review: Literal["right", "wrong"] | None
    reviewed_by: str | None
    review_reason: str | None
    undone_by: UUID | None = Field(description="The run that has undone it.")
    at: datetime

    @classmethod
    def of_each(cls, effects: list[Any]) -> list["EffectOut"]:
        receipts = listing.receipts_of(effects)
        return [cls._of(each, receipts.get(each.id)) for each in effects]

    @classmethod
    def _of(cls, effect: Any, receipt: Any) -> "EffectOut":
        review = getattr(effect, "review", None)
        return cls(
            **{name: getattr(effect, name) for name in ("id", "agent", "version", "tool")},
            run=effect.run_id,
            summary=effect.summary,
            arguments=jsontext.parse(effect.arguments_json or "null"),
            result=receipt and listing.result_in(effect, receipt, LONGEST_RESULT),
            outcome=effect.outcome,
            authorized_by=Authority(people=effect.people, rules=effect.rules),
            review=review and review.verdict,
            reviewed_by=review and review.by,
            review_reason=review and review.reason,
            undone_by=effect.undo.run if effect.is_undone else None,
            at=effect.created_at,
        )


class EffectsIn(Strict):
    effects: list[str] = Field(min_length=1, max_length=listing.MOST_AT_ONCE)


class ReviewIn(EffectsIn):
    verdict: Literal["right", "wrong"]
    reason: Words | None = Field(default=None, description="Needed for wrong.")


class UndoIn(EffectsIn):
    reason: Words
    digest: str | None = Field(default=None, description="That of the plan, if you have read it.")


class UndoOut(BaseModel):
    runs: list[UUID]


class PlannedCall(BaseModel):
    effect: UUID
    tool: str
    arguments: Any
    summary: str
    caveat: str = Field(description="What it would wait for, if anything.")


class LeftOut(BaseModel):
    effect: UUID
    why: str


class PlanOut(BaseModel):
    digest: str
    calls: list[PlannedCall]
    cannot: list[LeftOut]


@router.get(
    "/effects",
    response=replies(Page[EffectOut]),
    operation_id="effect_list",
    auth=TokenAuth(Permission.SEE_ALL),
)
def effect_list(request: Authorized, query: Query[EffectQuery]) -> Page[EffectOut]:
    """What was done to the world, newest first."""
    refuse_other_filters(request, *EffectQuery.model_fields.keys() - {"after", "limit"})
    plain = query.model_dump(exclude={"argument", "review", "after", "limit"})
    chosen = listing.EffectFilter(**plain, arguments=tuple(query.argument), standing=query.review)
    rows = listing.effects_for(request.auth, chosen).select_related("review", "undo").defer("terms")
    items, cursor = page_of(rows, query.after, query.limit, newest_first=True)
    return Page[EffectOut](items=EffectOut.of_each(items), next=cursor)


@router.post(
    "/effects/review",
    response=replies(Page[EffectOut]),
    operation_id="effect_review",
    auth=TokenAuth(Permission.DECIDE),
)
def effect_review(request: Authorized, body: Body[ReviewIn]) -> Page[EffectOut]:
    """Mark effects as right or wrong, all or none."""
    afterwards.effects_review(request.auth, body.effects, body.verdict, body.reason or "")
    rows = listing.effects_get(request.auth, body.effects).select_related("review", "undo")
    marked: list[Activity] = list(rows.order_by("-created_at"))
    return Page[EffectOut](items=EffectOut.of_each(marked), next=None)


@router.post(
    "/effects/undo/plan",
    response=replies(PlanOut),
    operation_id="undo_plan",
    auth=TokenAuth(Permission.DECIDE),
)
def undo_plan(request: Authorized, body: Body[EffectsIn]) -> PlanOut:
    """The calls that would undo these effects, and the effects that cannot be undone."""
    plan = afterwards.undo_plan(request.auth, body.effects)
    calls = [
        PlannedCall(
            effect=row.effect.id,
            tool=row.step.tool,
            arguments=jsontext.parse(row.step.arguments),
            summary=row.summary,
            caveat=row.caveat,
        )
        for row in plan.rows
        if row.step
    ]
    cannot = [LeftOut(effect=row.effect.id, why=row.why_not) for row in plan.left_out]
    return PlanOut(digest=plan.digest, calls=calls, cannot=cannot)


@router.post(
    "/effects/undo",
    response=replies(UndoOut),
    operation_id="effect_undo",
    auth=TokenAuth(Permission.DECIDE),
)
def effect_undo(request: Authorized, body: Body[UndoIn]) -> UndoOut:
    """Approve the calls that undo these effects. If any cannot be undone, nothing is started."""
    runs = afterwards.effects_undo(
        request.auth, body.effects, body.reason, digest=body.digest or ""
    )
    return UndoOut(runs=[run.id for run in runs])
