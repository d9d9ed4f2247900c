"""API routes through which a program asks for a tool call, and runs it if the tool is its own."""

import time
from contextlib import suppress
from typing import Any, Literal, Self
from uuid import UUID

from django.db import connection
from ninja import Body, HeaderEx, P, Router, Status
from pydantic import BaseModel, Field, model_validator

from approvals.actors import Permission
from approvals.errors import Conflict
from console.api.access import TokenAuth
from console.api.schemas import Authorized, Wait, replies
from runs.config.fields import Strict, Text
from runs.doors import caller_calls
from runs.launch import calls_by_id
from runs.launch.external_runs import Caller
from runs.models import Asked, Run

JUDGING_SECONDS = 3
CallStatus = Literal[
    "pending",
    "ready",
    "started",
    "done",
    "error",
    "refused",
    "denied",
    "duplicate",
    "declined",
    "expired",
    "cancelled",
    "failed",
]

router = Router(tags=["calls"])


class CallIn(Strict):
    agent: Text
    tool: Text
    arguments: dict[str, Any] = Field(default_factory=dict)
    caller: bool = Field(False, description="Refuse the call unless its tool has `caller: true`.")


class ReportIn(Strict):
    result: Any = None
    error: str | None = None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        has_neither = self.error is None and "result" not in self.model_fields_set
        if has_neither or (self.error is not None and self.result is not None):
            raise ValueError("needs either `result` or `error`")
        return self


class CallOut(BaseModel):
    id: str
    run: UUID
    status: CallStatus
    detail: str = Field(description="What it is waiting for, or how it ended.")
    result: Any = Field(description="All of its result, once it is `done`.")
    request: UUID | None = Field(description="The request in the inbox that it is waiting for.")
    stopped: bool = Field(description="It is open, and its run is exhausted or cancelled.")

    @classmethod
    def of(cls, asked: Asked) -> "CallOut":
        outcome = calls_by_id.outcome_of(asked)
        return cls.model_validate(
            {
                "id": asked.identity,
                "run": asked.run_id,
                "status": outcome.status,
                "detail": outcome.text,
                "result": calls_by_id.result_of(asked, outcome),
                "request": outcome.request,
                "stopped": outcome.is_stopped,
            }
        )


class StartOut(BaseModel):
    arguments: dict[str, Any] = Field(description="Run exactly these. They may have been edited.")
    idempotency_key: str = Field(description="Pass it on to a service that takes one.")


@router.post(
    "/calls",
    response=replies(CallOut, 201),
    operation_id="call_create",
    auth=TokenAuth(Permission.START),
)
def call_create(
    request: Authorized,
    body: Body[CallIn],
    run: HeaderEx[str, P(alias="Loopwarden-Run")] = "",
    key: HeaderEx[str, P(alias="Idempotency-Key", max_length=255, pattern="^[ -~]*$")] = "",
) -> Any:
    """With an `Idempotency-Key` that you have used before, answers with the call it made."""
    caller = Caller(request.auth, body.agent, run.strip())
    asked = calls_by_id.call_create(
        caller, body.tool, body.arguments, key, only_to_run_it=body.caller
    )
    _let_a_worker_judge(asked)
    return Status(201, CallOut.of(asked))


@router.get("/calls/{id}", response=replies(CallOut), operation_id="call_get", auth=TokenAuth())
def call_get(request: Authorized, id: str, wait: Wait = 0) -> CallOut:
    """With `wait`, answers once the call is no longer `pending`, or after that many seconds."""
    return CallOut.of(calls_by_id.call_get(request.auth, id))


@router.post(
    "/calls/{id}/start",
    response=replies(StartOut),
    operation_id="call_start",
    auth=TokenAuth(Permission.START),
)
def call_start(request: Authorized, id: str) -> StartOut:
    """Hands over a `ready` call, once. Run it only after a 200, and then report its result."""
    with suppress(caller_calls.NotReady):
        return StartOut(**vars(caller_calls.call_start(request.auth, id)))
    # It may only need its preview read again, which a caller that polls slowly would always miss.
    _let_a_worker_judge(calls_by_id.own_call(request.auth, id))
    return StartOut(**vars(caller_calls.call_start(request.auth, id)))


@router.post(
    "/calls/{id}/result",
    response=replies(CallOut),
    operation_id="call_report",
    auth=TokenAuth(Permission.START),
)
def call_report(request: Authorized, id: str, body: Body[ReportIn]) -> CallOut:
    """Says how a started call went. It may come late, and the same report may come again."""
    return CallOut.of(caller_calls.call_report(request.auth, id, body.result, body.error))


@router.post(
    "/calls/{id}/withdraw",
    response=replies(CallOut),
    operation_id="call_withdraw",
    auth=TokenAuth(Permission.START),
)
def call_withdraw(request: Authorized, id: str) -> CallOut:
    """Cancels a call that has not left, and takes its request from the inbox."""
    asked = calls_by_id.own_call(request.auth, id)
    if not calls_by_id.call_withdraw(asked, "Its caller withdrew it."):
        raise Conflict("already_started", "It is too late: the call has already left.")
    # The answer has an ended call's result, which its caller may no longer be allowed to see.
    return CallOut.of(calls_by_id.call_get(request.auth, id))


def _let_a_worker_judge(asked: Asked) -> None:
    """Wait a little for a worker to deal with the call, which it usually does at once."""
    moving = Run.objects.filter(id=asked.run_id, state__in=("queued", "running"))
    give_up_at, pause = time.monotonic() + JUDGING_SECONDS, 0.01
    while time.monotonic() < give_up_at and moving.exists():
        connection.close()
        time.sleep(pause := min(0.2, pause * 1.5))
        outcome = calls_by_id.outcome_of(asked)
        if outcome.status != "pending" or outcome.request:
            return
