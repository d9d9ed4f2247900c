"""Storing and reading journals. `swap` has the one statement that appends to one."""

from runs.journal.companion_rows import seal_statement
from runs.journal.reading import files_at_start, opening, read, read_each, state_of
from runs.journal.store import append, append_all, commit, lock, lock_rows, locked
from runs.journal.writer import JournalWriter, Overtaken, state_of_id

__all__ = [
    "JournalWriter",
    "Overtaken",
    "append",
    "append_all",
    "commit",
    "files_at_start",
    "lock",
    "lock_rows",
    "locked",
    "opening",
    "read",
    "read_each",
    "seal_statement",
    "state_of",
    "state_of_id",
]
