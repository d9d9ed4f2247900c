"""API routes for a run's evidence: its signed export, the public keys, replays and forks."""

from typing import Any

from django.http.response import HttpResponseBase
from ninja import Body, Router, Status
from pydantic import BaseModel, Field, StrictBool

from approvals import signing
from approvals.actors import Permission
from console.api.access import TokenAuth
from console.api.schemas import Authorized, FollowUpIn, Page, RunOut, Words, download, replies
from console.http import file_transfer
from runs import access
from runs.actions import following, forking
from runs.config.fields import Count, Strict
from runs.history import replay

router = Router(tags=["evidence"])


class ForkIn(Strict):
    step: Count = Field(description="The step to take again.")
    text: Words | None = Field(default=None, description="Guidance, which the agent reads first.")
    upgrade: bool = Field(default=False, description="Use its agent's current version.")
    dry_run: StrictBool = Field(default=False, description="Do the reads, and send no effect.")


class KeyOut(BaseModel):
    id: str
    public: str


@router.get(
    "/runs/{id}/export",
    response=replies(None),
    openapi_extra=download("application/jsonl"),
    operation_id="run_export",
    auth=TokenAuth(Permission.SEE_ALL),
)
def run_export(request: Authorized, id: str) -> HttpResponseBase:
    """Signed JSON Lines, which `loopwarden verify FILE` checks."""
    return file_transfer.evidence_of(request.auth, id)


@router.get("/keys", response=replies(Page[KeyOut]), operation_id="key_list", auth=TokenAuth())
def key_list(request: Authorized) -> Page[KeyOut]:
    """The public signing keys, oldest first."""
    keys = [KeyOut(id=key_id, public=public) for key_id, public in signing.public_keys().items()]
    return Page[KeyOut](items=keys, next=None)


@router.get(
    "/runs/{id}/steps/{step}/request",
    response=replies(dict[str, Any]),
    operation_id="run_replay",
    auth=TokenAuth(Permission.SEE_ALL),
)
def run_replay(request: Authorized, id: str, step: int) -> dict[str, Any]:
    """What the model was sent at that step's last attempt."""
    run = access.run_get(request.auth, id)
    return replay.request_of(run.id, replay.attempts_at(run.id, step)[-1])


@router.post(
    "/runs/{id}/follow-up",
    response=replies(RunOut, 201),
    operation_id="run_follow_up",
    auth=TokenAuth(Permission.START),
)
def run_follow_up(request: Authorized, id: str, body: Body[FollowUpIn]) -> Status[RunOut]:
    """Goes on with an ended run's conversation, once. Answers with the new run."""
    return Status(201, RunOut.of(following.run_follow_up(request.auth, id, body.text)))


@router.post(
    "/runs/{id}/fork",
    response=replies(RunOut),
    operation_id="run_fork",
    auth=TokenAuth(Permission.RESUME),
)
def run_fork(request: Authorized, id: str, body: Body[ForkIn]) -> RunOut:
    """Answers with the new run."""
    fork = forking.run_fork(
        request.auth, id, body.step, body.text or "", upgrade=body.upgrade, dry_run=body.dry_run
    )
    return RunOut.of(fork)
