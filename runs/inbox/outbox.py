"""Writing notifications, in the same transaction as what they tell of."""

import uuid
from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, Q

from approvals import quorum
from approvals.models import Request
from runs.config import catalog
from runs.config.agent import PROBE
from runs.core.format.status import ENDED, Status
from runs.core.state.run_state import State
from runs.models import Notification, Run, SlackMessage
from runs.system import clock
from runs.visibility import Viewer

# The event that has a Slack message updated. No other kind of destination gets it.
CHANGED = "changed"


def request_opened(request: Request, *, is_of_an_item: bool = False) -> None:
    """Queue the notifications of a request, and those of its escalations for when they are due."""
    event = "exhausted" if request.kind in ("budget", "pool") else "request"
    required = quorum.requirements_of(request)
    data = {"request": str(request.id), "kind": request.kind, "summary": request.summary}
    groups = [each.group for each in required if each.group]
    _write(event, request.subject, data, groups, like=request if is_of_an_item else None)
    for each in required:
        if each.escalate_to:
            escalated = data | {"escalated_to": each.escalate_to}
            at = each.escalates_at()
            _write(event, request.subject, escalated, [each.escalate_to], at, request.id)


def messages_changed(which: Q) -> None:
    """Queue an update of these Slack messages."""
    destinations = catalog.current().document.notifications
    if not (names := [name for name, each in destinations.items() if each.slack]):
        return
    rows, now = SlackMessage.objects.filter(which, destination__in=names), clock.moment()
    Notification.objects.bulk_create(
        Notification(uuid.uuid4(), name, CHANGED, {"message": str(row)}, now, now)
        for row, name in rows.values_list("id", "destination")
    )


def run_stopped(run_id: uuid.UUID, before: State, state: State) -> None:
    """Queue a notification if a run has just ended.

    A child's ending is left to its parent, and tries, polls and backtests notify nobody.
    """
    has_ended = (
        state.status in ENDED and state.status is not before.status and not state.relations.above
    )
    is_routine = state.setup.replays or (state.undo and state.status is Status.SUCCEEDED)
    if has_ended and not is_routine and not _is_a_try_or_a_poll(run_id, state):
        _write(state.status.value, run_id, {"reason": state.reason, "summary": state.detail}, [])


def _is_a_try_or_a_poll(run_id: uuid.UUID, state: State) -> bool:
    """Whether a run is an admin's try of a tool or a model, or a trigger's poll.

    An admin watches their own try, and a poll's trigger has an alert of its own.
    """
    if state.setup.has_model:
        return state.agent == PROBE
    if state.setup.is_external:
        return state.is_polling
    return Run.objects.filter(id=run_id, is_practice=True).exclude(kind=Run.Kind.FLOW).exists()


def _write(
    event: str,
    run_id: uuid.UUID | None,
    data: dict[str, Any],
    groups: list[str],
    due_at: datetime | None = None,
    only_while_pending: uuid.UUID | None = None,
    like: Request | None = None,
) -> None:
    """Queue a notification for each destination that wants this event."""
    if not (destinations := catalog.current().document.notifications):
        return
    if not run_id and "request" in data:
        destinations = {
            name: each
            for name, each in destinations.items()
            if not each.groups
            or Viewer.of_groups(each.groups).requests().filter(id=data["request"]).exists()
        }
    if like and _has_a_pending_twin(like):
        # People are notified once for a batch, not for each item. Webhooks get every request.
        destinations = {name: each for name, each in destinations.items() if each.webhook}
    runs = Run.objects.values("agent", "title", "dry_run")
    run = runs.get(id=run_id) if run_id else None
    about = {"run": run_id and str(run_id), **(run or {})}
    now, agent = clock.moment(), run["agent"] if run else None
    audience = catalog.current().any_agent[agent].groups if agent else None
    root = Run.objects.values_list("root__agent", flat=True).get(id=run_id) if run_id else None
    Notification.objects.bulk_create(
        Notification(
            id=uuid.uuid4(),
            destination=name,
            event=event,
            data=data | about | (_slack_message(name, data) if destination.slack else {}),
            created_at=now,
            due_at=due_at or now,
            only_while_pending=only_while_pending,
        )
        for name, destination in destinations.items()
        if any(destination.wants(event, each, groups, audience or ()) for each in (agent, root))
    )


def _slack_message(destination: str, data: dict[str, Any]) -> dict[str, str]:
    """Make a request's row for Slack now, so that no change before it is posted goes unnoticed."""
    if data.get("kind") not in ("approval", "question"):
        return {}
    row, _ = SlackMessage.objects.get_or_create(
        destination=destination, request_id=data["request"], defaults={"id": uuid.uuid4()}
    )
    return {"message": str(row.id)}


def _has_a_pending_twin(request: Request) -> bool:
    """Whether a child in the same tree has another pending request of this kind and groups."""
    root = Run.objects.filter(id=request.subject or uuid.UUID(int=0)).values("root")
    alike = Request.objects.filter(state="pending", kind=request.kind, groups=request.groups)
    relatives = Run.objects.filter(id=OuterRef("subject"), root__in=root).exclude(parent=None)
    return alike.filter(Exists(relatives)).exclude(id=request.id).exists()
