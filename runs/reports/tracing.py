"""OpenTelemetry spans, made from journal entries once they are committed.

Their ids come from the run's, so spans from any number of processes join into one trace.
"""

import hashlib
import logging
import os
import queue
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from django.db import connection
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from runs.core.format import entries as e
from runs.core.values import jsontext
from runs.models import JournalEntry, Run

MOST_WAITING, AT_ONCE = 10_000, 200
# As OpenTelemetry's conventions name them. A server that imitates a protocol gets its maker's name.
_PROVIDERS = {
    "messages": "anthropic",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "foundry": "azure.ai.inference",
    "azure": "azure.ai.openai",
}
_CALL_ENDINGS = (e.CallReceipt, e.CallFailed, e.CallAbandoned)
_WAIT_ENDINGS = (e.RequestDecided, e.RequestClosed)

logger = logging.getLogger(__name__)
_waiting: queue.Queue[tuple[uuid.UUID, e.Record]] = queue.Queue(MOST_WAITING)
_starting = threading.Lock()


@cache
def is_on() -> bool:
    """Whether the environment names a collector for traces, and does not disable the SDK."""
    names = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    return any(map(os.environ.get, names)) and not _is_true("OTEL_SDK_DISABLED")


def committed(run_id: uuid.UUID, records: list[e.Record], has_ended: bool) -> None:
    """Queue a span for each record that ends one.

    It never waits: if the collector is slow, spans are dropped.
    """
    with _starting:
        _start_sender()
    kinds = (*e.MODEL_ENDINGS, *_CALL_ENDINGS, *_WAIT_ENDINGS)
    with suppress(queue.Full):
        for record in [r for r in records if isinstance(r.entry, kinds)] + records[-1:] * has_ended:
            _waiting.put_nowait((run_id, record))


def flush(seconds: float = 5) -> None:
    """Wait up to `seconds` for the queued spans to be sent."""
    with _waiting.all_tasks_done:
        _waiting.all_tasks_done.wait_for(lambda: not _waiting.unfinished_tasks, seconds)


@cache
def _start_sender() -> None:
    threading.Thread(target=_send_forever, name="traces", daemon=True).start()


def _send_forever() -> None:
    # These are slow to import, and most installations never need them.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope

    service = {"service.name": os.environ.get("OTEL_SERVICE_NAME", "loopwarden")}
    resource = Resource.create(
        service | {"service.instance.id": f"{socket.gethostname()}:{os.getpid()}"}
    )
    exporter, scope = OTLPSpanExporter(), InstrumentationScope("loopwarden")
    while True:
        batch = [_waiting.get()]
        while len(batch) < AT_ONCE and not _waiting.empty():
            batch.append(_waiting.get())
        try:
            spans = [span for each in batch for span in _Span(*each).fields()]
            connection.close()
            exporter.export(
                [
                    ReadableSpan(**span, resource=resource, instrumentation_scope=scope)
                    for span in spans
                ]
            )
        except Exception as error:
            logger.warning("%d spans were dropped: %s", len(batch), error)
            connection.close()
        for _ in batch:
            _waiting.task_done()


def _is_true(name: str) -> bool:
    return os.environ.get(name, "").lower() == "true"


class _Span:
    """A builder of the span that `record` ends."""

    def __init__(self, run_id: uuid.UUID, record: e.Record) -> None:
        self.run = Run.objects.only("root", "parent", "agent").get(id=run_id)
        self.record = record
        self.with_content = _is_true("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")

    def fields(self) -> Iterator[dict[str, Any]]:
        entry = self.record.entry
        if isinstance(entry, e.MODEL_ENDINGS):
            yield self._of_model(entry)
        elif isinstance(entry, _CALL_ENDINGS):
            yield self._of_call(entry)
        elif isinstance(entry, _WAIT_ENDINGS):
            at, opened = self._last(e.RequestOpened, entry.request)
            ending = entry.verdict if isinstance(entry, e.RequestDecided) else entry.state
            yield self._span_fields(
                f"wait {opened.request_kind}", at, {"loopwarden.request.outcome": ending}
            )
        elif isinstance(entry, e.RunStopped):
            yield self._of_run(entry)

    def _of_model(self, ending: Any) -> dict[str, Any]:
        at, called = self._last(e.ModelCalled, ending.attempt)
        about = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(called.provider or called.api, "openai"),
            "gen_ai.request.model": called.model,
            "gen_ai.request.max_tokens": called.max_tokens,
            "loopwarden.cost_usd": float(ending.charged.cost),
        }
        if usage := getattr(ending, "usage", None):
            about |= {
                "gen_ai.usage.input_tokens": usage.prompt,
                "gen_ai.usage.output_tokens": usage.output,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
            }
        if isinstance(ending, e.ModelReplied):
            about["gen_ai.response.finish_reasons"] = [ending.stop_reason]
            if self.with_content:
                parts = [
                    {"type": "text", "content": b["text"]}
                    for b in ending.content
                    if b["type"] == "text"
                ]
                said = {"role": "assistant", "parts": parts, "finish_reason": ending.stop_reason}
                about["gen_ai.output.messages"] = jsontext.dumps([said])
        error = (
            "abandoned" if isinstance(ending, e.ModelAbandoned) else getattr(ending, "cause", "")
        )
        return self._span_fields(f"chat {called.model}", at, about, error) | {
            "kind": SpanKind.CLIENT
        }

    def _of_call(self, ending: Any) -> dict[str, Any]:
        at, proposed = (
            self._last(e.CallSent, ending.attempt)[0],
            self._last(e.CallProposed, f'"call":"{ending.call}"')[1],
        )
        about = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": proposed.tool,
            "gen_ai.tool.call.id": ending.call,
        }
        if self.with_content:
            sent = self._last(e.CallEdited, f'"call":"{ending.call}"')[1] or proposed
            about |= {
                "gen_ai.tool.call.arguments": sent.arguments,
                "gen_ai.tool.call.result": getattr(ending, "text", ""),
            }
        is_receipt = isinstance(ending, e.CallReceipt)
        error = "no_answer" if not is_receipt else "" if ending.went_well else "tool_error"
        return self._span_fields(f"execute_tool {proposed.tool}", at, about, error)

    def _of_run(self, stop: e.RunStopped) -> dict[str, Any]:
        """Return the span of a run that has ended.

        The run's root span ends at its first ending. Each stretch after a resume is a child of it.
        """
        about = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": "anthropic",
            "loopwarden.run.state": stop.status.value,
            "loopwarden.run.reason": stop.reason,
        }
        error = stop.reason if stop.status == "failed" else ""
        earlier = JournalEntry.objects.filter(
            run=self.run.id, seq__lt=self.record.seq, kind=e.RunStopped.kind
        )
        is_first = not earlier.filter(data__regex='^{"status":"(failed|cancelled)"').exists()
        at = self._last(e.RunStarted if is_first else e.RunResumed, "")[0] or self.record.at
        span = self._span_fields(f"invoke_agent {self.run.agent}", at, about, error)
        parent = self._context(0, self.run.parent_id) if self.run.parent_id else None
        return span | {"context": self._context(0), "parent": parent} if is_first else span

    def _span_fields(
        self, name: str, began: int, about: dict[str, Any], error: str = ""
    ) -> dict[str, Any]:
        ours = {"gen_ai.agent.name": self.run.agent, "gen_ai.conversation.id": str(self.run.id)}
        return {
            "name": name,
            "context": self._context(self.record.seq),
            "parent": self._context(0),
            "attributes": about | ours | ({"error.type": error} if error else {}),
            "status": Status(StatusCode.ERROR if error else StatusCode.UNSET),
            "start_time": began * 10**6,
            "end_time": self.record.at * 10**6,
        }

    def _context(self, seq: int, run_id: uuid.UUID | None = None) -> SpanContext:
        name = f"{run_id or self.run.id} {seq}"
        span_id = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
        return SpanContext(self.run.root_id.int, span_id, False, TraceFlags(TraceFlags.SAMPLED))

    def _last(self, kind: type[e.Entry], mentioning: str) -> tuple[int, Any]:
        """Return the time and entry of the latest earlier entry that matches, or `(0, None)`."""
        rows = JournalEntry.objects.filter(
            run=self.run.id, seq__lt=self.record.seq, kind=kind.kind, data__contains=mentioning
        )
        row = rows.order_by("-seq").first()
        return (row.at, e.decode(row.kind, row.data)) if row else (0, None)
