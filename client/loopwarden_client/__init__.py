"""Start and follow Loopwarden's runs, and put your own functions behind its approvals."""

from loopwarden_client.clients import AsyncClient, Client
from loopwarden_client.errors import ApiError, LoopwardenError, NotRun, Unreachable
from loopwarden_client.gates import idempotency_key
from loopwarden_client.runs import Event, Run

__all__ = [
    "ApiError",
    "AsyncClient",
    "Client",
    "Event",
    "LoopwardenError",
    "NotRun",
    "Run",
    "Unreachable",
    "idempotency_key",
]
