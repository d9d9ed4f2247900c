"""The plans that start a run, wait for it and read its events."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypedDict
from urllib.parse import quote

from loopwarden_client.plans import Api, Plan, deadline_in, hold_until

Event: TypeAlias = dict[str, Any]
Until: TypeAlias = Literal["stopped", "ended"]

POLL_SECONDS = 0.5
_ENDED = ("succeeded", "failed", "cancelled")
_STATES = {"ended": _ENDED, "stopped": (*_ENDED, "needs_human", "exhausted")}


class RunOptions(TypedDict, total=False):
    """The optional fields of `POST /runs`."""

    budget: Mapping[str, int | float | str]
    constraints: Sequence[str]
    labels: Mapping[str, str]
    files: Sequence[str]
    dry_run: bool


@dataclass(frozen=True)
class Run:
    """A run as it stood when it was read. `run["spent"]` gives any field of the API's reply."""

    id: str
    state: str
    reason: str
    detail: str
    output: Any
    fields: Mapping[str, Any] = field(repr=False)

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]


def start(api: Api, agent: str, input: Any, key: str | None, options: RunOptions) -> Plan[Run]:
    headers = {"Idempotency-Key": key or str(uuid.uuid4())}
    body = {"agent": agent, "input": input, **options}
    return _run((yield from api.ask("POST", "/runs", body, headers=headers)))


def get(api: Api, run: Run | str) -> Plan[Run]:
    return _run((yield from api.ask("GET", _path(run))))


def wait(api: Api, run: Run | str, until: Until, timeout: float | None) -> Plan[Run]:
    states, deadline = _STATES[until], deadline_in(timeout)
    latest = yield from get(api, run)
    while latest.state not in states:
        if time.monotonic() >= deadline:
            raise TimeoutError(f"Run {latest.id} is still {latest.state}. {latest.detail}")
        if latest.state in _STATES["stopped"]:
            # Loopwarden answers at once for a run that has stopped.
            yield POLL_SECONDS
        query = hold_until(deadline)
        latest = _run((yield from api.ask("GET", _path(run), query=query, deadline=deadline)))
    return latest


@dataclass
class EventReader:
    """A place in a run's events. It asks from its cursor, so a lost answer loses no event."""

    api: Api
    run: Run | str
    until: Until
    cursor: str | None
    is_done: bool = False
    _is_up_to_date: bool = False

    def read_on(self) -> Plan[list[Event]]:
        if self._is_up_to_date:
            yield POLL_SECONDS
        # Read the state first: the events of a stop that it shows are then sure to be listed.
        state = (yield from get(self.api, self.run)).state
        query = {"after": self.cursor} if self.cursor else None
        page = yield from self.api.ask("GET", f"{_path(self.run)}/events", query=query)
        events: list[Event] = page["items"]
        self.cursor = events[-1]["metadata"]["cursor"] if events else self.cursor
        self._is_up_to_date = not page["next"]
        self.is_done = self._is_up_to_date and state in _STATES[self.until]
        return events


def _run(fields: dict[str, Any]) -> Run:
    own = {name: fields[name] for name in ("id", "state", "reason", "detail", "output")}
    return Run(**own, fields=fields)


def _path(run: Run | str) -> str:
    return f"/runs/{quote(str(run.id if isinstance(run, Run) else run), safe='')}"
