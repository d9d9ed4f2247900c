"""Leases: which worker may advance a run, and until when, on the database's clock."""

import os
import secrets
import socket
import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from pydantic_core import to_json

from runs import journal
from runs.config import catalog
from runs.core.format import entries as e
from runs.core.format.status import Status
from runs.core.values.cached import cached_property
from runs.journal import scheduling
from runs.models import Worker
from runs.system import clock
from runs.system.prepared import preparing_cursor

# A lease that another transaction has locked is not renewed, but is still listed. The lists are
# texts, because thousands of rows would take the worker's runs some of their time at every beat.
_BEAT = """
WITH alive AS (
    INSERT INTO runs_worker (id, expires_at, loop_lag, sandbox_problem)
    VALUES (%(worker)s, now() + %(length)s, %(lag)s, %(sandbox)s)
    ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at, loop_lag = excluded.loop_lag,
        sandbox_problem = excluded.sandbox_problem
), renewed AS (
    UPDATE runs_lease SET expires_at = now() + %(length)s WHERE run_id = ANY(ARRAY(
        SELECT run_id FROM runs_lease
        WHERE worker = %(worker)s AND run_id = ANY(%(due)s::uuid[]) FOR UPDATE SKIP LOCKED
    )) RETURNING run_id, epoch
)
SELECT clock_timestamp(),
    (SELECT string_agg(run_id || '/' || epoch, ' ') FROM runs_lease WHERE worker = %(worker)s),
    (SELECT string_agg(run_id || '/' || epoch, ' ') FROM renewed)
"""
_TAKE = """
INSERT INTO runs_lease (worker, expires_at, run_id, epoch, claimed_seq, agent, is_errand)
SELECT %s, clock_timestamp() + %s, * FROM json_to_recordset(%s::json)
    AS (run_id uuid, epoch int, claimed_seq int, agent text, is_errand bool)
"""
# A lease's row is rewritten only once this share of its time has passed.
_RENEWED_AFTER = 0.2


@dataclass(eq=False)
class LocalLease:
    """One run's lease, as this process knows it."""

    run_id: uuid.UUID
    epoch: int
    valid_until: float
    is_errand: bool = False
    # Completes when model calls and reads in flight should be dropped.
    aborted: Future[None] = field(default_factory=Future)

    @cached_property
    def key(self) -> str:
        return f"{self.run_id}/{self.epoch}"

    def is_valid(self) -> bool:
        return time.monotonic() < self.valid_until

    def abort(self) -> None:
        """Tell the run to drop its model calls and reads in flight. Safe to call twice."""
        with suppress(Exception):
            self.aborted.set_result(None)


class Leaseholder:
    """One worker process's leases."""

    def __init__(self, threads: int) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self.threads = threads
        self.stopping = False
        self.sandbox_problem: str | None = None
        self._length = timedelta(seconds=settings.LEASE_SECONDS)
        self._held: set[LocalLease] = set()
        self._errands: set[LocalLease] = set()
        self._lock = threading.Lock()

    @property
    def held(self) -> list[LocalLease]:
        with self._lock:
            return list(self._held)

    @property
    def free_threads(self) -> int:
        """How many more runs may be claimed, other than for errands."""
        with self._lock:
            return self.threads - len(self._held) + len(self._errands)

    @property
    def room_with_errands(self) -> int:
        """How many more runs may be claimed in all. Some room is kept for errands."""
        return self.threads + max(4, self.threads // 10) - len(self._held)

    def claim(self, run_id: uuid.UUID) -> tuple[LocalLease, journal.JournalWriter] | None:
        """Take the lease on a queued run, or return None if the run cannot be claimed now."""
        return next(iter(self.claim_all([run_id])), None)

    def claim_all(
        self, run_ids: Sequence[uuid.UUID]
    ) -> list[tuple[LocalLease, journal.JournalWriter]]:
        """Take the leases on those of these runs that can be claimed now, the first ones first.

        Without room in the worker or in its agent's concurrency, only a run that was just decided
        is claimed. That is an errand: it carries out the decision, and may not call the model.
        """
        valid_until, claimed = time.monotonic() + settings.LEASE_SECONDS, []
        with transaction.atomic():
            writers = _queued(run_ids)
            agents, free = catalog.current().any_agent, self.free_threads
            names = sorted({writer.state.agent for writer in writers})
            room = {name: scheduling.room(name, agents[name].concurrency) for name in names}
            for writer in writers:
                lane = writer.state.lane
                is_errand = min(free, room.setdefault(lane, free)) <= 0
                if is_errand and not scheduling.is_decided(writer.state):
                    continue
                free -= not is_errand
                room[lane] -= not is_errand
                writer.add(e.RunClaimed(worker=self.name))
                lease = LocalLease(writer.run_id, writer.next_epoch, valid_until, is_errand)
                claimed.append((lease, writer))
            journal.append_all([writer for _, writer in claimed])
            self._store(claimed)
        with self._lock:
            self._held.update(lease for lease, _ in claimed)
            self._errands.update(lease for lease, _ in claimed if lease.is_errand)
        return claimed

    def release(self, lease: LocalLease) -> None:
        """Stop renewing a lease. If its run is still `running`, the lease expires and is swept."""
        with self._lock:
            self._held.discard(lease)
            self._errands.discard(lease)

    def heartbeat(self, loop_lag: float = 0) -> None:
        """Renew the leases that are due, and abort the calls of the runs that have lost theirs."""
        held, asked_at = self.held, clock.now()
        valid_until = time.monotonic() + settings.LEASE_SECONDS
        due_below = valid_until - _RENEWED_AFTER * settings.LEASE_SECONDS
        due = ",".join(lease.key[:36] for lease in held if lease.valid_until < due_below)
        values: dict[str, Any] = {"worker": self.name, "length": self._length, "lag": loop_lag}
        with preparing_cursor() as cursor:
            cursor.execute(_BEAT, values | {"due": f"{{{due}}}", "sandbox": self.sandbox_problem})
            database_time, *lists = cursor.fetchone()
        clock.observe(database_time, asked_at)
        ours, renewed = (set((each or "").split()) for each in lists)
        for lease in held:
            if lease.key not in ours:
                lease.valid_until = 0
                lease.abort()
            elif lease.key in renewed:
                lease.valid_until = valid_until

    def abort_all(self) -> None:
        for lease in self.held:
            lease.abort()

    def retire(self) -> None:
        """Remove this process from the list of workers."""
        Worker.objects.filter(id=self.name).delete()

    def _store(self, claimed: list[tuple[LocalLease, journal.JournalWriter]]) -> None:
        rows = [
            {
                "run_id": lease.run_id,
                "epoch": lease.epoch,
                "claimed_seq": writer.state.claimed_seq,
                "agent": writer.state.lane,
                "is_errand": lease.is_errand,
            }
            for lease, writer in claimed
        ]
        values: list[Any] = [self.name, self._length, to_json(rows).decode()]
        with preparing_cursor() as cursor:
            cursor.execute(_TAKE, values)


def _queued(run_ids: Sequence[uuid.UUID]) -> list[journal.JournalWriter]:
    """Lock those of these runs that are queued and free, and return their writers in order."""
    rows = sorted(journal.lock_rows(run_ids, skip_locked=True), key=lambda r: run_ids.index(r.id))
    writers = [journal.JournalWriter(row) for row in rows if not row.is_incompatible]
    return [writer for writer in writers if writer.state.status is Status.QUEUED]
