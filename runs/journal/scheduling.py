"""Which queued run goes next: decisions first, then agents in turn, each within its concurrency."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass

from runs.config import catalog
from runs.core.format.reasons import Reason
from runs.core.state.run_state import CHECKPOINT_VERSION, State
from runs.system.advisory_locks import Lock
from runs.system.prepared import preparing_cursor

_YEAR_MS = 365 * 86_400_000
_DECIDED_BEFORE, _BACKTESTS_FROM = 0, 1000 * _YEAR_MS
_RUNNING = "SELECT count(*) FROM runs_lease WHERE agent = %s AND NOT is_errand"
_HEADS = """
WITH busy AS MATERIALIZED (
    SELECT agent AS name, count(*) AS running FROM runs_lease WHERE NOT is_errand GROUP BY agent
)
SELECT name, head.id, head.turn, head.wake_at < now(),
       coalesce(running, 0) + row_number() OVER (PARTITION BY name ORDER BY turn) - 1
FROM unnest(%s::text[]) AS name CROSS JOIN LATERAL (
    SELECT id, turn, wake_at FROM runs_run
    WHERE state = 'queued' AND agent = name AND checkpoint_version <= %s ORDER BY turn LIMIT %s
) AS head LEFT JOIN busy USING (name)
"""


@dataclass(frozen=True)
class Head:
    """A queued run at the front of one agent's line. `running` counts those ahead of it too."""

    agent: str
    run_id: uuid.UUID
    is_decided: bool
    is_overdue: bool
    running: int
    has_room: bool
    is_of_a_backtest: bool = False


def turn_of(state: State) -> int:
    """Return a queued run's sort key in its agent's line. The lowest goes first.

    Runs that were just decided come first, then runs under way, then runs that are new or have used
    up their time slice. A backtest's runs come after all others.
    """
    if state.setup.replays:
        return state.at + _BACKTESTS_FROM
    if is_decided(state):
        return state.at - 1000 * _YEAR_MS
    if state.reason == Reason.NEXT_IN_LINE:
        return state.at - 2 * _YEAR_MS
    return state.at if state.reason in (Reason.STARTED, Reason.TURN_ENDED) else state.at - _YEAR_MS


def is_decided(state: State) -> bool:
    """Whether a run is queued because people have just decided one of its requests."""
    return state.reason == Reason.DECIDED


def heads(depth: int = 1) -> list[Head]:
    """Return the first `depth` queued runs of each agent."""
    agents = catalog.current().any_agent
    with preparing_cursor() as cursor:
        cursor.execute(_HEADS, [list(agents), CHECKPOINT_VERSION, depth])
        return [
            Head(
                name,
                run,
                turn < _DECIDED_BEFORE,
                late,
                running,
                running < agents[name].concurrency or turn > _BACKTESTS_FROM,
                turn > _BACKTESTS_FROM,
            )
            for name, run, turn, late, running in cursor.fetchall()
        ]


def claimable(
    heads: list[Head], has_room: bool, last_served: Mapping[str, float], spare: int = 0
) -> list[Head]:
    """Return the heads that a worker may claim, best first.

    A run that was just decided needs no room, in its agent's concurrency or in the worker. A
    backtest's runs get only what the others leave of the worker's `spare` room.
    """
    free = [head for head in heads if head.is_decided or (has_room and head.has_room)]
    free.sort(key=lambda h: (not h.is_decided, h.running, last_served.get(h.agent, 0)))
    live = [head for head in free if not head.is_of_a_backtest]
    return live + [head for head in free if head.is_of_a_backtest][: max(0, spare - len(live))]


def room(agent: str, limit: int) -> int:
    """Return how many more of an agent's runs may be running, if `limit` may.

    It holds the agent's lock until the transaction ends, so that two claims cannot both fit.
    """
    Lock.AGENT.take(agent)
    return limit - running(agent)


def running(agent: str) -> int:
    """Return how many of an agent's runs count against its concurrency."""
    with preparing_cursor() as cursor:
        cursor.execute(_RUNNING, [agent])
        return int(cursor.fetchone()[0])
