"""A run in the hands of one worker thread."""

import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from django.db import InterfaceError, OperationalError, connection

from runs import clock, journal
from runs.config import catalog
from runs.config.agent import AgentConfig
from runs.config.model import ModelConfig
from runs.core import entries as e
from runs.core import facts, trajectory
from runs.core.gate import Bounds
from runs.core.state import State
from runs.core.trajectory import Trajectory
from runs.core.transcript import Transcript
from runs.leases import Hold
from runs.models import JournalEntry, Run

# How long a thread keeps a receipt in memory while the database is away.
PATIENCE_SECONDS = 600

T = TypeVar("T")
logger = logging.getLogger(__name__)


class Superseded(Exception):
    """The lease has ended, so this thread may start nothing more."""


class Claim:
    """Entries collect in `tip`, and are committed together just before anything leaves."""

    def __init__(self, hold: Hold, tip: journal.Tip) -> None:
        self.hold = hold
        self.tip = tip
        self.catalog = catalog.current()
        self._reports: list[facts.Report] = []
        self._transcript: Transcript | None = None
        self._trajectory: Trajectory | None = None
        self._seen = 0

    @property
    def state(self) -> State:
        return self.tip.state

    @property
    def agent(self) -> AgentConfig:
        return catalog.agent_version(self.state.agent_version)

    @property
    def model(self) -> ModelConfig:
        return self.catalog.document.models[self.agent.model]

    @cached_property
    def input(self) -> Any:
        return Run.objects.only("input_json").get(id=self.tip.run_id).input

    def expiry(self) -> int:
        return self.tip.now() + int(self.agent.expires_seconds * 1000)

    def bounds(self) -> Bounds:
        """One turn's results cannot take a conversation from its threshold past the window."""
        results = self.agent.results
        return Bounds(results.max_bytes, min(results.max_turn_bytes, self.model.window // 3))

    def transcript(self) -> Transcript:
        """Read on first use, so that an approved call is sent without loading the history."""
        self._follow()
        if self._transcript is None:
            transcript = Transcript(catalog.blob(self.state.prompt))
            for entry in self.tip.history(since=self.state.context_seq):
                transcript.add(entry)
            self._transcript = transcript
        return self._transcript

    def trajectory(self) -> Trajectory:
        """The whole run's calls, so it is read only if a rule or a check uses them."""
        self._follow()
        if self._trajectory is None:
            calls = Trajectory(self.tip.output)
            for entry in self.tip.history(kinds=trajectory.KINDS):
                calls.add(entry)
            self._trajectory = calls
        return self._trajectory

    def report(self, *entries: e.Entry) -> None:
        """Add how an attempt ended. Unlike a decision, it is stored even if the commit fails."""
        report = facts.Report(list(entries), clock.now())
        self._reports.append(report)
        facts.record(self.tip, report, self.tip.history)

    def commit(self) -> None:
        """Raises `Overtaken`. Releases the connection, which must not be held during a call."""
        self._follow()
        _persistently(lambda: journal.commit(self.tip, self.catalog.revision))
        self._reports.clear()

    def catch_up(self) -> None:
        """Store the facts, drop the decisions, and read the news. Raises `Superseded`."""
        self.tip = _persistently(self._store_reports)
        self._reports.clear()
        self._transcript = self._trajectory = None
        if self.tip.epoch != self.hold.epoch:
            raise Superseded
        self.catalog = _persistently(catalog.current)

    def _store_reports(self) -> journal.Tip:
        with journal.locked(self.tip.run_id) as tip:
            for report in self._reports:
                if not JournalEntry.objects.filter(reports=report.fact.attempt).exists():
                    facts.record(tip, report, tip.history)
            tip.outputs.update(self.tip.outputs)
        return tip

    def _follow(self) -> None:
        """Show the new entries to whatever has been read so far."""
        for record in self.tip.records:
            for reader in (self._transcript, self._trajectory):
                if reader and record.seq > self._seen:
                    reader.add(record.entry)
        self._seen = self.state.seq


def _persistently(write: Callable[[], T]) -> T:
    give_up_at = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return write()
        except (OperationalError, InterfaceError) as error:
            if time.monotonic() > give_up_at:
                raise
            logger.warning("The database did not answer; trying again: %s", error)
        finally:
            connection.close()
        time.sleep(0.5)
