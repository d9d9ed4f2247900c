"""The one statement that extends journals: a compare-and-swap for each of any number of runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from runs.core.decide.attempt_results import AttemptResult
from runs.core.format import entries as e
from runs.core.format.status import Status
from runs.core.state import tallies
from runs.core.state.run_state import CHECKPOINT_VERSION
from runs.journal import scheduling
from runs.journal.writer import JournalWriter
from runs.limits import ledger
from runs.reports import run_audit
from runs.system import clock

# A queued run that nobody has claimed by then gets another wake-up from the sweeper.
REWAKE_MS = 3000

# Each run's guard fences out a superseded worker (epoch), one that has not read the latest entries
# (seq), and one that judged by an old configuration (revision). An effect's intent also locks the
# revision, or it could commit after a change that it had not seen. `n` is a run's place in the
# group, and only the rows of the runs in `moved` are written.
_SWAP = """
WITH given AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(runs)s::json) AS (
        n int, id uuid, was_epoch int, was_seq int, revision bigint, holds_revision bool,
        epoch int, seq int, head bytea, checkpoint_version int, checkpoint text, state text,
        reason text, detail text, budget jsonb, spent jsonb, blocked_on text, blocked_needs numeric,
        turn bigint, cost numeric, worked_ms bigint, waited_ms bigint, needs_attention bool,
        wake_at timestamptz, updated_at timestamptz
    ) WHERE revision IS NULL OR revision = CASE
        WHEN holds_revision THEN (SELECT number FROM runs_revision FOR SHARE {if_locked})
        ELSE (SELECT number FROM runs_revision)
    END
), moved AS (
    UPDATE runs_run AS run SET (
        epoch, seq, head, checkpoint_version, checkpoint, state, reason, detail, budget, spent,
        blocked_on, blocked_needs, turn, cost, worked_ms, waited_ms, needs_attention, wake_at,
        updated_at
    ) = (
        g.epoch, g.seq, g.head, g.checkpoint_version, g.checkpoint, g.state, g.reason, g.detail,
        g.budget, g.spent, g.blocked_on, g.blocked_needs, g.turn, g.cost, g.worked_ms, g.waited_ms,
        g.needs_attention, g.wake_at, g.updated_at
    )
    FROM given AS g
    WHERE run.id = ANY({runs}) AND run.id = g.id AND run.epoch = was_epoch AND run.seq = was_seq
    RETURNING n, run.id, run.version
), appended AS (
    INSERT INTO runs_journalentry (run_id, seq, at, kind, data, hash, reports)
    SELECT id, seq, at, kind, data, hash, reports
    FROM moved JOIN json_to_recordset(%(entries)s::json)
        AS (n int, seq int, at bigint, kind text, data text, hash bytea, reports uuid) USING (n)
), tallied AS (
    INSERT INTO runs_tally AS old (run_id, at, kind, name, calls, failures, cost, fallback_answers)
    SELECT id, to_timestamp(at / 1000), kind, name, calls, failures, cost, fallback_answers
    FROM moved JOIN json_to_recordset(%(tallies)s::json) AS (
        n int, at bigint, kind text, name text, calls int, failures int, cost numeric,
        fallback_answers int
    ) USING (n)
    ON CONFLICT (run_id, at, kind, name) DO UPDATE SET
        calls = old.calls + excluded.calls, failures = old.failures + excluded.failures,
        cost = old.cost + excluded.cost,
        fallback_answers = old.fallback_answers + excluded.fallback_answers
), booked AS ({pools}), {audit}
SELECT n FROM moved
""".replace("{pools}", ledger.ADD_FOR_MOVED).replace("{audit}", run_audit.WRITE_FOR_MOVED)
_OF_A_TALLY = ("n", *tallies.Place._fields, *tallies.Figures._fields)
_IDS = "ARRAY(SELECT id FROM given)"
WAITING_FOR_LOCKS = _SWAP.format(if_locked="", runs=_IDS)
SKIPPING_LOCKED = _SWAP.format(
    if_locked="SKIP LOCKED",
    runs=f"ARRAY(SELECT id FROM runs_run WHERE id = ANY({_IDS}) FOR NO KEY UPDATE SKIP LOCKED)",
)


@dataclass(slots=True)
class Swap:
    """One run's part of the statement.

    Without a `revision`, the caller holds the run's lock. With `is_whole`, the statement also books
    the pools and writes the audit, so no pool's row is locked while Python is busy.
    """

    writer: JournalWriter
    hashes: list[bytes]
    revision: int | None
    is_whole: bool

    @classmethod
    def of(cls, writer: JournalWriter, revision: int | None, *, is_whole: bool) -> "Swap":
        hashes, run = [writer.head], str(writer.run_id)
        for seq, at, entry in writer.records:
            hashes.append(e.chain(hashes[-1], run, seq, at, entry.kind, entry.encoded))
        return cls(writer, hashes[1:], revision, is_whole)

    @property
    def head(self) -> bytes:
        """The hash of the last entry."""
        return self.hashes[-1]


def values_for(swaps: Sequence[Swap]) -> dict[str, str]:
    """Return the statement's parameters. It answers with the places of the swaps that it made."""
    rows: dict[str, list[dict[str, Any]]] = {
        name: [] for name in ("runs", "entries", "tallies", "pools", "sent", "ended")
    }
    for n, swap in enumerate(swaps):
        writer = swap.writer
        rows["runs"].append(_run_row(n, swap))
        rows["entries"] += [
            {
                "n": n,
                "seq": seq,
                "at": at,
                "kind": entry.kind,
                "data": entry.encoded,
                "hash": f"\\x{own_hash.hex()}",
                "reports": entry.attempt if isinstance(entry, AttemptResult) else None,
            }
            for (seq, at, entry), own_hash in zip(writer.records, swap.hashes, strict=True)
        ]
        for place, sums in writer.tallies.items():
            rows["tallies"].append(dict(zip(_OF_A_TALLY, (n, *place, *sums), strict=True)))
        if swap.is_whole:
            rows["pools"] += [{"n": n, **row} for row in ledger.changes(writer.bookings)]
            for line in writer.audit_lines:
                name, row = run_audit.row_of(line, writer.state.agent, writer.title)
                rows[name].append({"n": n, **row})
    return {name: to_json(each).decode() for name, each in rows.items()}


def _run_row(n: int, swap: Swap) -> dict[str, Any]:
    writer, state = swap.writer, swap.writer.state
    wake_at = state.at + REWAKE_MS if state.status is Status.QUEUED else state.timer_at
    return {
        "n": n,
        "id": writer.run_id,
        "was_epoch": writer.epoch,
        "was_seq": writer.committed.seq,
        "revision": swap.revision,
        "holds_revision": state.effect_in_flight is not None,
        "epoch": writer.next_epoch,
        "seq": state.seq,
        "head": f"\\x{swap.head.hex()}",
        "checkpoint_version": CHECKPOINT_VERSION,
        "checkpoint": state.encode(),
        "state": state.status.value,
        "reason": state.reason,
        "detail": state.detail,
        "budget": state.account.budget.as_json(),
        "spent": state.account.spent.as_json(),
        "blocked_on": state.blocked.on if state.blocked else "",
        "blocked_needs": state.blocked.needs if state.blocked else 0,
        "turn": scheduling.turn_of(state) if state.status is Status.QUEUED else 0,
        "cost": state.account.spent.cost,
        "worked_ms": int(state.account.spent.seconds * 1000),
        "waited_ms": state.waited_ms,
        "needs_attention": state.needs_attention,
        "wake_at": clock.to_datetime(wake_at) if wake_at else None,
        "updated_at": clock.to_datetime(state.at),
    }
