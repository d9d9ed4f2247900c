"""The database tables of the runtime, as Django models. Start with `journal`, which has `Run`.

Language models are configured in `runs.config.model`, and not here.
"""

from runs.models.backtests import Backtest, BacktestCase, SavedRun
from runs.models.config import (
    AgentDraft,
    Blob,
    Definition,
    EarlierSecret,
    OAuthToken,
    Revision,
    Secret,
)
from runs.models.effects import Review, Sampling, Undo
from runs.models.inbound import Asked, CallerWait, Delivery, DeliveryFile, Seen, Trigger
from runs.models.journal import File, FileUse, JournalEntry, Loan, Output, Run, Tombstone
from runs.models.limits import Breaker, Halt, PoolUse, RateWindow, UniqueEffect
from runs.models.mail import Mail, Mailbox
from runs.models.memory import Note, NoteUse
from runs.models.outbox import Destination, Notification, SlackMessage
from runs.models.reports import Activity, RunTerms, Tally
from runs.models.servers import Pin, Server
from runs.models.workers import Lease, RelayLease, Worker
from runs.models.workspaces import WorkspaceObject, WorkspaceRoot

__all__ = [
    "Activity",
    "AgentDraft",
    "Asked",
    "Backtest",
    "BacktestCase",
    "Blob",
    "Breaker",
    "CallerWait",
    "Definition",
    "Delivery",
    "DeliveryFile",
    "Destination",
    "EarlierSecret",
    "File",
    "FileUse",
    "Halt",
    "JournalEntry",
    "Lease",
    "Loan",
    "Mail",
    "Mailbox",
    "Note",
    "NoteUse",
    "Notification",
    "OAuthToken",
    "Output",
    "Pin",
    "PoolUse",
    "RateWindow",
    "RelayLease",
    "Review",
    "Revision",
    "Run",
    "RunTerms",
    "Sampling",
    "SavedRun",
    "Secret",
    "Seen",
    "Server",
    "SlackMessage",
    "Tally",
    "Tombstone",
    "Trigger",
    "Undo",
    "UniqueEffect",
    "Worker",
    "WorkspaceObject",
    "WorkspaceRoot",
]
