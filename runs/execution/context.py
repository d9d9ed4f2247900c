"""A run with its configuration and history: what judging one of its calls needs."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from runs import journal
from runs.config import catalog
from runs.config.agent import AgentConfig
from runs.config.flow import FlowConfig
from runs.config.model import ModelConfig
from runs.core.cel.expressions import ExpressionError, variables
from runs.core.conversation.transcript import Transcript
from runs.core.format import entries as e
from runs.core.state.call_state import Call
from runs.core.state.run_state import State
from runs.core.tools import call_history
from runs.core.tools.call_history import CallHistory
from runs.core.tools.call_searches import Search
from runs.core.tools.recording import Recording
from runs.core.tools.result_checks import Bounds
from runs.core.values.cached import cached_property
from runs.core.values.jsontext import dumps, value_of
from runs.core.values.sentences import shorten
from runs.execution import fork_effects, provenance, tree_calls
from runs.journal import files
from runs.models import Run

# Of the conversations of the runs that wait for a model, in one process.
MOST_BYTES_KEPT = 400 * 2**20


class RunContext:
    """A run's writer and configuration, with parts of its history read on demand."""

    _bytes_kept: ClassVar[int] = 0

    def __init__(self, writer: journal.JournalWriter) -> None:
        self.writer = writer
        self.catalog = catalog.current()
        self._transcript: Transcript | None = None
        self._call_history: CallHistory | None = None
        self._seen = 0
        self._last_sources: tuple[object, Any] = (None, None)

    @property
    def state(self) -> State:
        return self.writer.state

    @property
    def agent(self) -> AgentConfig:
        return catalog.agent_version(self.state.setup.agent_version)

    @property
    def flow(self) -> FlowConfig:
        return catalog.flow_version(self.state.setup.agent_version)

    @property
    def model(self) -> ModelConfig:
        return self.catalog.any_model[self.agent.model]

    @property
    def last_model(self) -> str:
        """The name of the model that was called last, which may be a fallback."""
        return self.state.conversation.fallback or self.agent.model

    @cached_property
    def input(self) -> Any:
        return Run.objects.only("input_json").get(id=self.writer.run_id).input

    @cached_property
    def undoing(self) -> e.Undoing:
        """What this run undoes. It must be an undo run."""
        started = self.writer.entry(1)
        assert isinstance(started, e.RunStarted) and started.undoing
        return started.undoing

    @cached_property
    def recording(self) -> Recording:
        """In a backtest: what the past run did or, for a child, its agent's runs below that one.

        Another agent's records could be closed to this run's viewers.
        """
        ids, recording = [past := uuid.UUID(self.state.setup.replays)], Recording()
        if self.state.relations.above:
            below = Run.objects.filter(id__in=tree_calls.below(past), agent=self.state.agent)
            ids = list(below.order_by("created_at").values_list("id", flat=True))
        for run_id in ids:
            recording.add(str(run_id), (record.entry for record in journal.read(run_id)))
        return recording

    def input_at(self, level: int) -> Any:
        """Return the input of the run at `level` on the way down to this run. The root is level 0.

        A model wrote a child's input, so a limit reads the input of the highest run that it covers.
        """
        if level == len(self.state.under):
            return self.input
        return Run.objects.only("input_json").get(id=self.state.under[level].run).input

    def trusted_input(self) -> Any:
        """Return the input of the run above the first delegation. A model wrote any below it."""
        above = self.state.under
        return self.input_at(next((at for at, x in enumerate(above) if not x.node), len(above)))

    def input_for(self, sources: Iterable[str | None], level: int) -> Any:
        """Return the input at `level` if any of these expressions reads it, or else None.

        The input of a batch can be very large, so it is not loaded without need.
        """
        is_read = any("input" in variables(source) for source in sources if source)
        return self.input_at(level) if is_read else None

    def calls_before(
        self, call: Call, level: int, *, with_results: bool, searches: list[Search] | None = None
    ) -> list[dict[str, Any]]:
        """Return a rule's `calls` variable. Calls of the other runs in the tree come first.

        A rule that covers nothing above an item of a batch sees that item alone. In a tree, this
        also adds `tree_calls.guard` to the next commit.
        """
        state = self.state
        calls = self.call_history().calls_before(
            call.id, with_results=with_results, searches=searches
        )
        if state.undo:
            (undone,) = tree_calls.calls_of([uuid.UUID(state.undo.of)])
            return undone.settled_or_sent(with_results=with_results) + calls
        if not (state.is_in_a_tree or state.relations.has_origin):
            return calls
        line = [*(uuid.UUID(each.run) for each in state.relations.above), self.writer.run_id]
        item = next(
            (line[at] for at in range(level, 0, -1) if state.relations.above[at - 1].item), None
        )
        if state.is_in_a_tree:
            # A rule such as "only one refund" must not pass for two siblings at the same moment.
            self.writer.other_writes.append(tree_calls.guard(self.root, item, self.writer))
        others = tree_calls.calls_of(tree_calls.others(self.root, item, self.writer.run_id))
        return [
            c for each in others for c in each.settled_or_sent(with_results=with_results)
        ] + calls

    def sources_of(self, call: Call, arguments: Any) -> Any:
        """Return a rule's `sources` variable for a call.

        The last answer is cached: it is asked for again before sending, and cannot have changed.
        """
        if self._last_sources[0] != (key := (call.id, dumps(arguments))):
            self._last_sources = key, provenance.for_rule(self.writer, call.id, arguments)
        return self._last_sources[1]

    def receipts(self) -> list[dict[str, Any]]:
        """Return the receipts of this run and of the runs below it."""
        below = tree_calls.calls_of(
            tree_calls.below(self.writer.run_id) if self.state.relations.children_started else ()
        )
        return [each for calls in (self.call_history(), *below) for each in calls.receipts()]

    @property
    def root(self) -> uuid.UUID:
        return (
            uuid.UUID(self.state.relations.above[0].run)
            if self.state.relations.above
            else self.writer.run_id
        )

    def expiry(self) -> int:
        """Return the time at which a request that is opened now expires."""
        return self.writer.now() + int(self.agent.expires_seconds * 1000)

    def bounds(self) -> Bounds:
        """Return the size limits for one result, and for all the results of one turn.

        They keep one turn from taking a conversation from its compaction threshold past the model's
        window.
        """
        results = self.agent.results
        room = results.max_turn_bytes
        if self.state.setup.has_model:
            room = self.catalog.any_model[self.last_model].window // 3
        return Bounds(results.max_bytes, min(results.max_turn_bytes, room))

    def transcript(self) -> Transcript:
        """Return the conversation so far.

        It is read on first use, so that an approved call is sent without loading the history.
        """
        self._follow()
        if self._transcript is None:
            transcript = Transcript(catalog.blob(self.state.setup.prompt))
            for entry in self.writer.history(since=self.state.conversation.context_seq):
                transcript.add(entry)
            self._transcript = transcript
        return self._transcript

    def call_history(self) -> CallHistory:
        """Return the history of every call of the run and its origins.

        That is costly to read, so it is read on first use, when a rule or a check needs it.
        """
        self._follow()
        if self._call_history is None:
            calls = CallHistory(self.writer.output)
            inherited = (
                fork_effects.inherited_by(self.writer.heir)
                if self.state.relations.has_origin
                else {}
            )
            for run_id, was_forked in self.writer.origins.items():
                records = journal.read(run_id, kinds=call_history.KINDS)
                for record in records:
                    calls.add(record.entry)
                later = (r.entry for r in records if r.seq > inherited[str(run_id)])
                calls.keep_only_effects(x.call for x in later if isinstance(x, e.CallProposed))
                if not was_forked:
                    calls.end_turn()
            for entry in self.writer.history(kinds=call_history.KINDS):
                calls.add(entry)
            self._call_history = calls
        return self._call_history

    def file(self, file_id: str) -> e.Attachment | None:
        """Return the file with this id, or None if it is not one of this run's files."""
        if self.state.is_flow and (
            given := journal.files_at_start(self.writer.run_id).get(file_id)
        ):
            return given
        return files.of_run(self.writer.run_id, self.writer.records).get(file_id)

    def lookup_result(self, call: Call) -> Any:
        """Return what the look-up for `call` found. Raises `ExpressionError` if it failed."""
        entry = self.writer.entry(call.lookups.result_seq)
        assert isinstance(entry, e.CallReceipt | e.CallResolved)
        if not (entry.went_well and (isinstance(entry, e.CallReceipt) or entry.recorded)):
            raise ExpressionError(shorten(entry.text, 300))
        stored = entry.structured or entry.output
        return value_of(self.writer.output(stored) if stored else entry.text)

    def forget_history(self) -> None:
        """Let go of the conversation and the call history, until their next use."""
        self._transcript = self._call_history = None

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Keep the conversation in memory during a wait, if the process has room for it."""
        size = self._transcript.size if self._transcript else 0
        if RunContext._bytes_kept + size > MOST_BYTES_KEPT:
            self._transcript, size = None, 0
        RunContext._bytes_kept += size
        try:
            yield
        finally:
            RunContext._bytes_kept -= size

    def _follow(self) -> None:
        """Add the new entries to the transcript and the call history, if those are loaded."""
        for record in self.writer.records:
            for reader in (self._transcript, self._call_history):
                if reader and record.seq > self._seen:
                    reader.add(record.entry)
        self._seen = self.state.seq
