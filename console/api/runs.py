"""API routes that start, read and steer runs."""

import time
from typing import Annotated, Any
from uuid import UUID

from django.db import connection
from ninja import Body, HeaderEx, P, Router, Status
from pydantic import Field

from approvals.actors import Permission
from console.api.access import TokenAuth
from console.api.schemas import (
    Authorized,
    FinishIn,
    MessageIn,
    NodeOut,
    Page,
    PageSize,
    ReasonIn,
    ReauthorizeIn,
    ResumeIn,
    RunOut,
    Wait,
    refuse_other_filters,
    replies,
)
from console.http.paging import page_of
from runs import access, journal
from runs.actions import deciding, steering
from runs.agui import events
from runs.core.format import status
from runs.launch import external_runs, starting
from runs.reports import search

ENTRIES_PER_PAGE = 1000
FINISH_SECONDS = 3

router = Router(tags=["runs"])


@router.post(
    "/runs",
    response=replies(RunOut, 201),
    operation_id="run_start",
    auth=TokenAuth(Permission.START),
)
def run_start(
    request: Authorized,
    body: Body[starting.NewRun],
    key: HeaderEx[str, P(alias="Idempotency-Key", max_length=255, pattern="^[ -~]*$")] = "",
) -> Any:
    """With an `Idempotency-Key` that you have used before, answers with the run it started."""
    return Status(201, RunOut.of(starting.run_start(request.auth, body, key)))


@router.get("/runs", response=replies(Page[RunOut]), operation_id="run_list", auth=TokenAuth())
def run_list(
    request: Authorized,
    state: status.Status | None = None,
    agent: str | None = None,
    version: Annotated[int, Field(ge=1, le=10**9)] | None = None,
    parent: UUID | None = None,
    needs_attention: bool | None = None,
    q: str | None = None,
    after: str | None = None,
    limit: PageSize = 100,
) -> Page[RunOut]:
    """Newest first. `q` searches titles, inputs, labels, arguments and results."""
    filters: dict[str, Any] = {
        "state": state,
        "agent": agent,
        "parent": parent,
        "needs_attention": needs_attention,
    }
    filters["version"] = version
    refuse_other_filters(request, "q", *filters)
    runs = access.runs_for(request.auth).filter(
        **{k: v for k, v in filters.items() if v not in (None, "")}
    )
    runs = runs if parent else runs.filter(backtest=None)
    runs = search.matching(runs, q) if q else runs
    items, cursor = page_of(runs, after, limit, newest_first=True)
    return Page[RunOut](items=[RunOut.of(run) for run in items], next=cursor)


@router.get("/runs/{id}", response=replies(RunOut), operation_id="run_get", auth=TokenAuth())
def run_get(request: Authorized, id: str, wait: Wait = 0) -> RunOut:
    """With `wait`, answers once the run has ended or needs a person, or after that many seconds."""
    return RunOut.of(access.run_get(request.auth, id))


@router.get(
    "/runs/{id}/events",
    response=replies(Page[events.Event]),
    operation_id="run_events",
    auth=TokenAuth(),
)
def run_events(request: Authorized, id: str, after: str | None = None) -> Page[events.Event]:
    """The run's AG-UI events, oldest first. `after` also takes any event's `metadata.cursor`."""
    run = access.run_get(request.auth, id)
    items, cursor = events.page(run.id, events.Cursor.parse(after), ENTRIES_PER_PAGE)
    return Page[events.Event](items=items, next=str(cursor) if cursor else None)


@router.post(
    "/runs/{id}/cancel",
    response=replies(RunOut),
    operation_id="run_cancel",
    auth=TokenAuth(Permission.CANCEL),
)
def run_cancel(request: Authorized, id: str, body: Body[ReasonIn] = ReasonIn()) -> RunOut:
    """At once, unless an effect is in flight: the run then stays `running` until that ends."""
    return RunOut.of(steering.run_cancel(request.auth, id, body.reason or ""))


@router.post(
    "/runs/{id}/pause",
    response=replies(RunOut),
    operation_id="run_pause",
    auth=TokenAuth(Permission.RESUME),
)
def run_pause(request: Authorized, id: str, body: Body[ReasonIn] = ReasonIn()) -> RunOut:
    """Whatever is in flight ends, and nothing more starts until the run is resumed."""
    return RunOut.of(steering.run_pause(request.auth, id, body.reason or ""))


@router.post(
    "/runs/{id}/resume",
    response=replies(RunOut),
    operation_id="run_resume",
    auth=TokenAuth(Permission.RESUME),
)
def run_resume(request: Authorized, id: str, body: Body[ResumeIn] = ResumeIn()) -> RunOut:
    """Continue a run that is cancelled, failed, paused or asleep. A failed one needs a reason."""
    return RunOut.of(steering.run_resume(request.auth, id, body.reason or "", upgrade=body.upgrade))


@router.post(
    "/runs/{id}/upgrade",
    response=replies(RunOut),
    operation_id="run_upgrade",
    auth=TokenAuth(Permission.RESUME),
)
def run_upgrade(request: Authorized, id: str, body: Body[ReasonIn] = ReasonIn()) -> RunOut:
    """Move a stopped run to its agent's current version, without resuming it."""
    return RunOut.of(steering.run_upgrade(request.auth, id, body.reason or ""))


@router.post(
    "/runs/{id}/message",
    response=replies(RunOut),
    operation_id="run_message",
    auth=TokenAuth(Permission.MESSAGE),
)
def run_message(request: Authorized, id: str, body: Body[MessageIn]) -> RunOut:
    """The agent reads it at its next step."""
    return RunOut.of(steering.run_message(request.auth, id, body.text, pin=body.pin))


@router.post(
    "/runs/{id}/review",
    response=replies(RunOut),
    operation_id="run_review",
    auth=TokenAuth(Permission.DECIDE),
)
def run_review(request: Authorized, id: str) -> RunOut:
    """Clear `needs_attention`."""
    return RunOut.of(steering.run_review(request.auth, id))


@router.post(
    "/runs/{id}/calls/{call}/override",
    response=replies(RunOut),
    operation_id="call_override",
    auth=TokenAuth(Permission.DECIDE),
)
def call_override(request: Authorized, id: str, call: str, body: Body[ReasonIn]) -> RunOut:
    """Allow one repeat of the `unique` effect that this call was refused for."""
    return RunOut.of(steering.call_override(request.auth, id, call, body.reason or ""))


@router.get(
    "/runs/{id}/nodes", response=replies(Page[NodeOut]), operation_id="node_list", auth=TokenAuth()
)
def node_list(request: Authorized, id: str) -> Page[NodeOut]:
    """A flow's nodes, each after its sources. For their children, list runs by `parent`."""
    state = journal.JournalWriter(access.run_get(request.auth, id)).state
    return Page[NodeOut](items=[NodeOut.of(v, state.node(v.name)) for v in state.graph], next=None)


@router.post(
    "/runs/{id}/nodes/{node}/retry",
    response=replies(RunOut),
    operation_id="node_retry",
    auth=TokenAuth(Permission.RESUME),
)
def node_retry(
    request: Authorized, id: str, node: str, body: Body[ResumeIn] = ResumeIn()
) -> RunOut:
    """Resume the items of a batch that failed, each as the same run."""
    reason = body.reason or ""
    return RunOut.of(steering.node_retry(request.auth, id, node, reason, upgrade=body.upgrade))


@router.post(
    "/runs/{id}/reauthorize",
    response=replies(RunOut),
    operation_id="run_reauthorize",
    auth=TokenAuth(Permission.REAUTHORIZE),
)
def run_reauthorize(request: Authorized, id: str, body: Body[ReauthorizeIn]) -> RunOut:
    """Add to an exhausted run's budget, and continue it."""
    return RunOut.of(deciding.run_reauthorize(request.auth, id, body.add, body.reason or ""))


@router.post(
    "/runs/{id}/finish",
    response=replies(RunOut),
    operation_id="run_finish",
    auth=TokenAuth(Permission.START),
)
def run_finish(request: Authorized, id: str, body: Body[FinishIn] = FinishIn()) -> RunOut:
    """End a run whose loop is elsewhere. It must have no open call. Its agent's checks apply."""
    run = external_runs.run_finish(request.auth, id, body.outcome, body.output)
    # A worker ends the run, usually at once. Wait a little, so as to answer with the outcome.
    give_up_at = time.monotonic() + FINISH_SECONDS
    while run.state in ("queued", "running") and time.monotonic() < give_up_at:
        connection.close()
        time.sleep(0.05)
        run = access.run_get(request.auth, id)
    return RunOut.of(run)
