"""The rows that must commit together with a run's entries, or not at all."""

import uuid
from collections.abc import Callable

from django.db.models.functions import Coalesce

from approvals import signing
from runs.core.format import entries as e
from runs.core.format.status import ENDED, STOPPED, Status
from runs.core.state.bookings import PoolChange
from runs.core.state.child_budgets import standing_of
from runs.core.state.run_state import State
from runs.inbox import outbox, request_rows
from runs.journal.writer import JournalWriter, Overtaken
from runs.limits import ledger
from runs.models import FileUse, Loan, Output, Run
from runs.reports import run_audit, search
from runs.system.prepared import preparing_cursor

_OF_REQUESTS = (e.RequestOpened, e.RequestClosed)
_OF_STATUS = (e.RunQueued, e.RunWaiting, e.RunStopped)
_SEAL = (
    "UPDATE runs_run SET (sealed_seq, seal_key, seal, output_json) = (%s, %s, %s, %s) WHERE id = %s"
)


def are_needed(writer: JournalWriter) -> bool:
    """Whether a worker's commit has any companion row. If not, one statement is enough."""
    return bool(
        writer.outputs
        or not run_audit.are_plain(writer.audit_lines, writer.committed)
        or writer.other_writes
        or not all(isinstance(booking, PoolChange) for booking in writer.bookings)
        or _files_used(writer)
        or any(isinstance(record.entry, _OF_REQUESTS + _OF_STATUS) for record in writer.records)
    )


def write(writer: JournalWriter, head: bytes) -> None:
    """Write every companion row, in the entries' transaction. `head` is the last entry's hash."""
    for write_rows in WRITES:
        write_rows(writer)
    _seal(writer, head)
    # Last, because every run that shares a pool waits for its row.
    _bookings(writer)


def seal_statement(run_id: uuid.UUID, seq: int, head: bytes) -> str:
    """Return the text that is signed whenever a run stops."""
    return f"loopwarden.journal.1 {run_id} {seq} {head.hex()}"


def has_news_for_its_parent(before: State, state: State) -> bool:
    """Whether a child has ended, or has changed how its flow counts it."""
    is_counted = bool(state.relations.above and state.relations.above[-1].node)
    has_moved = is_counted and standing_of(before) != standing_of(state)
    return has_moved or (bool(state.relations.above) and state.status in ENDED)


def _outputs(writer: JournalWriter) -> None:
    rows = [Output(run_id=writer.run_id, digest=d, text=t) for d, t in writer.outputs.items()]
    # Several at once go as an array, which takes many seconds to escape if they are large.
    Output.objects.bulk_create(rows, ignore_conflicts=True, batch_size=1)


def _file_uses(writer: JournalWriter) -> None:
    uses = [FileUse(run_id=writer.run_id, file_id=file_id) for file_id in _files_used(writer)]
    FileUse.objects.bulk_create(uses, ignore_conflicts=True)


def _files_used(writer: JournalWriter) -> set[str]:
    files = (file for record in writer.records for file in getattr(record.entry, "files", ()))
    return {file_id for file in files for file_id in file.ids}


def _other_writes(writer: JournalWriter) -> None:
    for other_write in writer.other_writes:
        other_write()


def _version(writer: JournalWriter) -> None:
    for _, _, entry in writer.records:
        if isinstance(entry, e.RunUpgraded):
            moved = Run.objects.filter(id=writer.run_id).exclude(version=entry.version)
            moved.update(version=entry.version, first_version=Coalesce("first_version", "version"))


def _spend_of_children(writer: JournalWriter) -> None:
    if (spent := writer.state.account.spent_below) != writer.committed.account.spent_below:
        Run.objects.filter(id=writer.run_id).update(spent_below=spent.as_json())


def _news_for_the_parent(writer: JournalWriter) -> None:
    if has_news_for_its_parent(writer.committed, writer.state):
        Loan.objects.filter(run=writer.run_id).update(is_due=True)


def _requests(writer: JournalWriter) -> None:
    request_rows.mirror(writer.run_id, writer.state, writer.records)


def _audit_lines(writer: JournalWriter) -> None:
    run_audit.of_run(writer.run_id, writer.state.agent, writer.audit_lines)


def _search_words(writer: JournalWriter) -> None:
    """Index the new entries. Those of a worker are indexed together, when it lets the run go."""
    if writer.committed.status is not Status.RUNNING:
        search.index(writer.run_id, (record.entry for record in writer.records))
    elif writer.state.status is not Status.RUNNING:
        search.index(writer.run_id, writer.history(writer.committed.claimed_seq, search.KINDS))


def _notifications(writer: JournalWriter) -> None:
    outbox.run_stopped(writer.run_id, writer.committed, writer.state)


def _bookings(writer: JournalWriter) -> None:
    with ledger.refusing(Overtaken):
        if writer.bookings and not ledger.book(writer.run_id, writer.bookings):
            raise Overtaken


def _end_of_the_lease(writer: JournalWriter) -> None:
    if writer.committed.status is Status.RUNNING and writer.state.status is not Status.RUNNING:
        with preparing_cursor() as cursor:
            cursor.execute("DELETE FROM runs_lease WHERE run_id = %s", [writer.run_id])


def _seal(writer: JournalWriter, head: bytes) -> None:
    """Sign the head of a stopped run's journal, and store its output."""
    state = writer.state
    if state.status in STOPPED:
        signature = signing.sign(seal_statement(writer.run_id, state.seq, head))
        succeeded = state.outcome if state.status is Status.SUCCEEDED else None
        output = succeeded.result if succeeded else "null"
        with preparing_cursor() as cursor:
            cursor.execute(_SEAL, [state.seq, *signature, output, writer.run_id])


# In the order of their locks. If you add a write that a worker's commit can need while its run goes
# on running, add its condition to `are_needed` too.
WRITES: tuple[Callable[[JournalWriter], None], ...] = (
    _outputs,
    _file_uses,
    _other_writes,
    _version,
    _spend_of_children,
    _news_for_the_parent,
    _requests,
    _audit_lines,
    _search_words,
    _notifications,
    _end_of_the_lease,
)
