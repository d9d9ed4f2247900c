"""Collecting the entries that are about to extend a journal."""

import uuid
from collections.abc import Callable, Collection, Iterator
from typing import Any

from approvals.errors import Conflict
from runs.core.format import entries as e
from runs.core.format.status import Status
from runs.core.state.draft import Draft
from runs.core.state.run_state import State
from runs.journal.reading import read, state_of
from runs.models import Output, Run
from runs.models.journal import INCOMPATIBLE
from runs.system import clock, ids


class Overtaken(Exception):
    """Nothing was written, because the run, the configuration or a pool has changed meanwhile."""


class JournalWriter(Draft):
    """The end of one run's journal, and the entries that are about to extend it."""

    def __init__(self, run: Run) -> None:
        if run.is_incompatible:
            raise Conflict("incompatible_checkpoint", INCOMPATIBLE)
        super().__init__(state_of(run), clock.now, ids.new)
        self.run_id = run.id
        self.title = run.title
        self.epoch = run.epoch
        self.head = bytes(run.head)
        self.committed = self.state
        # These are called in the transaction of the next commit, and may raise `Overtaken`.
        self.other_writes: list[Callable[[], None]] = []

    @property
    def next_epoch(self) -> int:
        """The run's epoch after the next commit.

        Both taking and ending a lease raise it, so whoever ends a lease has fenced out its worker.
        """
        was_running = self.committed.status is Status.RUNNING
        return self.epoch + (was_running != (self.state.status is Status.RUNNING))

    def savepoint(self) -> Callable[[], None]:
        """Return a function that takes back whatever is added from now on."""
        lists: list[list[Any]] = [self.records, self.bookings, self.audit_lines, self.other_writes]
        lengths = tuple(map(len, lists))
        saved = self.state, self.outputs.copy(), self.tallies.copy()

        def go_back() -> None:
            self.state, self.outputs, self.tallies = saved
            for added_to, length in zip(lists, lengths, strict=True):
                del added_to[length:]

        return go_back

    def move_on(self, head: bytes) -> None:
        """Start afresh after a commit, from the journal's new end."""
        self.epoch, self.head, self.committed = self.next_epoch, head, self.state
        self.records, self.outputs, self.bookings = [], {}, []
        self.tallies, self.audit_lines, self.other_writes = {}, [], []

    def history(self, since: int = 1, kinds: Collection[type[e.Entry]] = ()) -> Iterator[e.Entry]:
        """Yield the stored entries, then the new ones.

        `kinds` filters only the stored entries, so the caller may still get other kinds.
        """
        for record in read(self.run_id, after=since - 1, upto=self.committed.seq, kinds=kinds):
            yield record.entry
        yield from (record.entry for record in list(self.records) if record.seq >= since)

    def entry(self, seq: int) -> e.Entry:
        """Return entry number `seq`, whether it is stored or new."""
        if seq > self.committed.seq:
            return self.records[seq - self.committed.seq - 1].entry
        return read(self.run_id, after=seq - 1, limit=1)[0].entry

    def output(self, digest: str) -> str:
        """Return the text that this run or one of its origins keeps under a digest."""
        if digest in self.outputs:
            return self.outputs[digest]
        runs = [self.run_id, *self.origins]
        return Output.objects.filter(run__in=runs, digest=digest)[0].text

    @property
    def origins(self) -> dict[uuid.UUID, bool]:
        """The run's origins, as `Run.ancestors_of` gives them. These are not its parents."""
        return Run.ancestors_of(self.heir) if self.state.relations.has_origin else {}

    @property
    def heir(self) -> uuid.UUID:
        """The run whose origins are this run's: itself or, in a backtest, the one it replays."""
        return uuid.UUID(past) if (past := self.state.setup.replays) else self.run_id


def state_of_id(run_id: uuid.UUID) -> State:
    """Return a run's state without locking it. Raises `Conflict` if a newer release wrote it."""
    return JournalWriter(Run.objects.defer("input_json", "output_json").get(id=run_id)).state
