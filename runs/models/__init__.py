from runs.models.config import Blob, Definition, OAuthToken, Revision, Secret
from runs.models.journal import File, JournalEntry, Output, Run
from runs.models.limits import Breaker, Halt, PoolUse, RateWindow, UniqueEffect
from runs.models.outbox import Destination, Notification
from runs.models.reports import Activity, RunTerms, Tally
from runs.models.servers import Pin, Server
from runs.models.workers import Lease, Worker

__all__ = [
    "Activity",
    "Blob",
    "Breaker",
    "Definition",
    "Destination",
    "File",
    "Halt",
    "JournalEntry",
    "Lease",
    "Notification",
    "OAuthToken",
    "Output",
    "Pin",
    "PoolUse",
    "RateWindow",
    "Revision",
    "Run",
    "RunTerms",
    "Secret",
    "Server",
    "Tally",
    "UniqueEffect",
    "Worker",
]
