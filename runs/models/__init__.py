from runs.models.config import Blob, Definition, Revision, Secret
from runs.models.journal import JournalEntry, Output, Run
from runs.models.workers import Lease, Worker

__all__ = [
    "Blob",
    "Definition",
    "JournalEntry",
    "Lease",
    "Output",
    "Revision",
    "Run",
    "Secret",
    "Worker",
]
