"""The inbox's rows, kept in step with the journal in the same transaction."""

import json
import uuid
from typing import Any

from django.db.models import F, Q

from approvals import quorum
from approvals.models import Request
from runs.core.format import entries as e
from runs.core.state.run_state import State
from runs.core.values import jsontext
from runs.inbox import outbox
from runs.models import JournalEntry
from runs.system import clock

_CHANGES = (e.RequestVoted, e.RequestDecided, e.RequestRevised, e.RequestClosed)


def mirror(run_id: uuid.UUID, state: State, records: list[e.Record]) -> None:
    """Create, revise or close the rows of the requests that these records mention.

    The records are in the journal already, and `state` is what they led to.
    """
    for _, at, entry in records:
        if isinstance(entry, e.RequestOpened):
            request = Request.objects.create(
                id=entry.request,
                kind=entry.request_kind,
                subject=run_id,
                part=entry.call or "",
                created_at=clock.to_datetime(at),
                expires_at=clock.to_datetime(entry.expires_at) if entry.expires_at else None,
                **_card_columns(run_id, state, entry),
            )
            if any(each.id == entry.request for each in state.requests):
                is_of_an_item = any(each.item for each in state.relations.above)
                outbox.request_opened(request, is_of_an_item=is_of_an_item)
        elif isinstance(entry, e.RequestRevised):
            row = Request.objects.filter(id=entry.request)
            row.update(round=F("round") + 1, **_card_columns(run_id, state, entry))
            if entry.expires_at:
                sooner = clock.to_datetime(entry.expires_at)
                row.filter(expires_at__gt=sooner).update(expires_at=sooner)
            # The request's new rules may need people who have not been notified yet.
            outbox.request_opened(row.get())
        elif isinstance(entry, e.RequestClosed):
            Request.objects.filter(id=entry.request).update(
                state=entry.state, closed_because=entry.why, closed_at=clock.to_datetime(at)
            )
        if isinstance(entry, _CHANGES):
            outbox.messages_changed(Q(request=entry.request))
        elif isinstance(entry, e.ModelTold) and entry.by:
            outbox.messages_changed(Q(request__in=[each.id for each in state.requests]))


def _card_columns(
    run_id: uuid.UUID, state: State, entry: e.RequestOpened | e.RequestRevised
) -> dict[str, Any]:
    tool, arguments = _call_of(run_id, state, entry.call) if entry.call else ("", "null")
    return {
        "digest": entry.digest,
        "summary": entry.summary,
        "tool": tool,
        "arguments_json": arguments,
        "facts_json": jsontext.dumps(entry.facts),
        "groups": quorum.groups_in(entry.facts),
    }


def _call_of(run_id: uuid.UUID, state: State, call_id: str) -> tuple[str, str]:
    """Return a call's tool and arguments.

    The call may have ended in this very commit, as when a flow fails, and is then not in `state`.
    """
    if call := state.find_call(call_id):
        return call.tool, call.arguments
    rows = JournalEntry.objects.filter(
        run=run_id,
        kind__in=(e.CallProposed.kind, e.CallEdited.kind),
        data__contains=f'"call":"{call_id}"',
    )
    versions = [json.loads(data) for data in rows.order_by("seq").values_list("data", flat=True)]
    return versions[0]["tool"], versions[-1]["arguments"]
