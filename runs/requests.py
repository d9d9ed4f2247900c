"""The inbox's rows, kept in step with the journal in the same transaction."""

import uuid

from django.db.models import F

from approvals import quorum
from approvals.models import Request
from runs import clock, outbox
from runs.core import entries as e
from runs.core import jsontext
from runs.core.state import State


def mirror(run_id: uuid.UUID, state: State, records: list[e.Record]) -> None:
    for _, at, entry in records:
        if isinstance(entry, e.RequestOpened):
            call = state.find_call(entry.call)
            request = Request.objects.create(
                id=entry.request,
                kind=entry.request_kind,
                subject=run_id,
                part=entry.call or "",
                digest=entry.digest,
                summary=entry.summary,
                tool=call.tool if call else "",
                arguments_json=call.arguments if call else "null",
                facts_json=jsontext.dumps(entry.facts),
                groups=quorum.groups_in(entry.facts),
                created_at=clock.to_datetime(at),
                expires_at=clock.to_datetime(entry.expires_at) if entry.expires_at else None,
            )
            outbox.request_opened(request, is_of_an_item=any(each.item for each in state.above))
        elif isinstance(entry, e.RequestRevised):
            Request.objects.filter(id=entry.request).update(
                round=F("round") + 1,
                digest=entry.digest,
                summary=entry.summary,
                arguments_json=state.call(entry.call).arguments,
                facts_json=jsontext.dumps(entry.facts),
                groups=quorum.groups_in(entry.facts),
            )
            if entry.expires_at:
                sooner = clock.to_datetime(entry.expires_at)
                Request.objects.filter(id=entry.request, expires_at__gt=sooner).update(
                    expires_at=sooner
                )
            # Its new rules may need people who have not heard of it.
            outbox.request_opened(Request.objects.get(id=entry.request))
        elif isinstance(entry, e.RequestClosed):
            Request.objects.filter(id=entry.request).update(
                state=entry.state, closed_because=entry.why, closed_at=clock.to_datetime(at)
            )
