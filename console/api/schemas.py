"""The bodies and replies of the API."""

from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID

from django.http import HttpRequest
from pydantic import BaseModel, Field, StringConstraints

from approvals.actors import Actor
from approvals.errors import Invalid
from approvals.models import Request
from approvals.request_kinds import TRAITS
from approvals.voting import Decision
from runs.config.fields import Limits, Strict
from runs.config.problems import suggestion
from runs.core.format.budget import Spend, money
from runs.core.format.entries import Attachment
from runs.core.format.flow_graph import Node, NodeKind, Vertex
from runs.core.format.status import Status
from runs.models import Run

T = TypeVar("T")
Words = Annotated[str, StringConstraints(strip_whitespace=True, max_length=20_000)]
PageSize = Annotated[int, Field(ge=1, le=500)]
LONGEST_WAIT_SECONDS = 60
# A route only declares this. `console.endpoints.long_polls` has waited before the route is called.
Wait = Annotated[float, Field(ge=0, le=LONGEST_WAIT_SECONDS)]
RequestState = Literal["pending", "decided", "expired", "withdrawn"]
if TYPE_CHECKING:
    RequestKindName = str
else:
    # The enum itself would become a new type in the clients that are generated from the API.
    RequestKindName = Literal[tuple(TRAITS)]


class Authorized(HttpRequest):
    """A request that `TokenAuth` has let in, with its actor in `auth`."""

    auth: Actor


class ReasonIn(Strict):
    reason: Words | None = None


class ResumeIn(ReasonIn):
    upgrade: bool = Field(default=False, description="Also move it to its agent's current version.")


class FinishIn(Strict):
    outcome: Literal["done", "impossible"] = "done"
    output: Any = None


class MessageIn(Strict):
    text: Words
    pin: bool = Field(default=True, description="Keep it word for word through every compaction.")


class ReauthorizeIn(ReasonIn):
    add: Limits


class FollowUpIn(Strict):
    text: Words


class DecisionIn(ReasonIn):
    verdict: str
    digest: str = Field(description="The request's `digest`, as you read it.")
    answer: Words | None = None
    add: Limits | None = None
    arguments: dict[str, Any] | None = Field(
        default=None, description="With approve: all of the call's arguments, as edited."
    )
    remember: Words | None = Field(
        default=None, description="A memory, in which the reason or the answer becomes a note."
    )

    def decision(self) -> Decision:
        add, said = self.add.named() if self.add else None, (self.reason or "", self.answer or "")
        return Decision(
            self.verdict, self.digest, *said, add, self.arguments, remember=self.remember or ""
        )


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `after` for the next page.")


class Amounts(BaseModel):
    steps: int
    seconds: int | float
    tokens: int
    cost: str = Field(description="US dollars, as an exact decimal.")
    effects: int


class FileOut(BaseModel):
    id: str
    name: str
    media_type: str = Field(description="Found from its content.")
    size: int
    shown_to_model: bool = Field(
        description="Whether it is a PDF or an image that a model can see."
    )

    @classmethod
    def of(cls, file: Attachment) -> "FileOut":
        return cls(**asdict(file), shown_to_model=file.shown is not None)


class RunOut(BaseModel):
    id: UUID
    agent: str
    version: int | None = Field(description="Of its agent. A try and an undo have none.")
    title: str
    state: Status
    reason: str
    detail: str
    input: Any
    output: Any
    budget: Amounts
    spent: Amounts = Field(description="With what its children had spent when they ended.")
    kind: str
    parent: UUID | None
    forked_from: UUID | None
    follows: UUID | None = Field(description="The run before it on its thread.")
    labels: dict[str, str]
    dry_run: bool
    model_label: str | None
    needs_attention: bool = Field(description="It ended after one of its approvals expired.")
    started_by: str
    created_at: datetime
    updated_at: datetime

    @classmethod
    def of(cls, run: Run) -> "RunOut":
        return cls(
            id=run.id,
            agent=run.agent,
            version=run.version,
            title=run.title,
            state=Status(run.state),
            reason=run.shown_reason,
            detail=run.shown_detail,
            input=run.input,
            output=run.output,
            budget=run.budget,
            spent=Amounts(
                **(Spend.from_json(run.spent) + Spend.from_json(run.spent_below)).as_json()
            ),
            kind=run.kind,
            parent=run.parent_id,
            forked_from=run.forked_from_id,
            follows=run.follows_id,
            labels=run.labels,
            dry_run=run.dry_run,
            model_label=run.model_label or None,
            needs_attention=run.needs_attention,
            started_by=run.started_by,
            created_at=run.created_at,
            updated_at=run.updated_at,
        )


class NodeOut(BaseModel):
    name: str
    kind: NodeKind
    after: list[str]
    state: str = Field(description="waiting, running, done, failed, skipped or dropped.")
    way: str | None = Field(description="The one that a router took.")
    detail: str
    cost: str
    items: dict[str, int] | None = Field(description="Its children, counted by how they stand.")

    @classmethod
    def of(cls, vertex: Vertex, node: Node) -> "NodeOut":
        items = node.items
        return cls(
            name=vertex.name,
            kind=vertex.kind,
            after=list(map(str, vertex.after)),
            state=node.status,
            way=node.port or None,
            detail=node.detail,
            cost=money((items.spent if items else Spend()).cost),
            items={
                "total": items.total,
                "working": items.working + items.queued,
                "needs_human": items.parked,
                "succeeded": items.succeeded,
                "failed": items.failures,
                "cancelled": items.cancelled,
            }
            if items
            else None,
        )


class VoteOut(BaseModel):
    by: str
    verdict: str
    reason: str
    answer: str
    at: datetime
    statement: str = Field(description="The exact text that was signed.")
    key: str
    signature: str


class RequestOut(BaseModel):
    id: UUID
    run: UUID | None
    kind: RequestKindName
    state: RequestState
    tool: str | None
    arguments: Any
    digest: str
    summary: str
    facts: dict[str, Any]
    votes: list[VoteOut]
    created_at: datetime
    expires_at: datetime | None

    @classmethod
    def of(cls, request: Request) -> "RequestOut":
        return cls.model_validate(
            {
                "id": request.id,
                "run": request.subject,
                "kind": request.kind,
                "state": request.current_state,
                "tool": request.tool or None,
                "arguments": request.arguments,
                "digest": request.digest,
                "summary": request.summary,
                "facts": request.facts,
                "votes": [vars(vote) | {"key": vote.key_id} for vote in request.standing_votes()],
                "created_at": request.created_at,
                "expires_at": request.expires_at,
            }
        )


class Problem(BaseModel):
    code: str
    message: str


class ErrorOut(BaseModel):
    error: Problem


def refuse_other_filters(request: HttpRequest, *known: str) -> None:
    """Raise `Invalid` for an unknown query parameter: a misspelt filter would return everything."""
    for name in request.GET.keys() - {*known, "after", "limit"}:
        hint = suggestion(name, known, "filters")
        raise Invalid("unknown_filter", f"`{name}` is not a filter; {hint}.")


def replies(body: Any, status: int = 200) -> dict[Any, Any]:
    """Return a route's `response`: `body` on success, and `ErrorOut` for each error status."""
    return {status: body, (400, 401, 403, 404, 409, 413, 422, 429, 503): ErrorOut}


def download(media_type: str) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that answers with a file.

    Use it with `replies(None)`, because Ninja would describe any body as JSON.
    """
    return {"responses": {200: {"content": {media_type: {}}}}}
