"""A run's state: the fold of its journal, and the checkpoint kept in its row."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache

from pydantic import TypeAdapter

from approvals.request_kinds import RequestKind
from runs.core.format import entries as e
from runs.core.format.budget import Spend
from runs.core.format.checkpoints import CHECKPOINT_VERSION as CHECKPOINT_VERSION
from runs.core.format.flow_graph import Items, Node, Vertex
from runs.core.format.reasons import Reason
from runs.core.format.status import ENDED, Status
from runs.core.format.workspaces import Workspace
from runs.core.state.call_state import Call, Phase
from runs.core.state.progress import Progress
from runs.core.values.fast_replace import replace

NO_PROGRESS_YET = Progress()
NOT_STARTED = Node()


@dataclass(frozen=True)
class Setup:
    """Who started a run and what sort of run it is. Only an upgrade changes any of this."""

    started_by: str = ""
    is_dry_run: bool = False
    has_model: bool = True
    is_external: bool = False
    agent_version: str = ""
    prompt: str = ""
    # In a backtest: the past run that it is tried on.
    replays: str = ""


@dataclass(frozen=True)
class UndoProgress:
    """How far an undo has come. Its steps are in its first entry."""

    of: str
    above: tuple[e.Ancestor, ...]
    steps: int
    begun: int = 0
    is_waiting: bool = False


@dataclass(frozen=True)
class Account:
    """A run's budget, and what has become of it."""

    budget: Spend = e.NOTHING
    spent: Spend = e.NOTHING
    # What its children hold or have spent, and the part of that which is known to be spent.
    lent: Spend = e.NOTHING
    spent_below: Spend = e.NOTHING

    @property
    def unspent(self) -> Spend:
        return self.budget - (self.spent if self.lent is e.NOTHING else self.spent + self.lent)


@dataclass(frozen=True)
class Conversation:
    """Where the exchange with the model stands. The messages themselves are in the journal."""

    model_call: e.ModelCalled | None = None
    # The entry that the conversation is rebuilt from: the first, or the last compaction.
    context_seq: int = 1
    overflowed: bool = False
    has_summary: bool = False
    has_unread_message: bool = False
    unread_event: int = 0
    turn_went_wrong: bool = False
    turn_bytes: int = 0
    # The `fallback` of the last model call.
    fallback: str = ""
    # The notes that the model was last given of each memory.
    notes: dict[str, tuple[e.NoteVersion, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Troubles:
    """What the guards count."""

    model_failure: e.ModelFailed | None = None
    model_failures: int = 0
    # The models whose attempts at this step have run out, each as a model call's `fallback`.
    models_given_up: tuple[str, ...] = ()
    # The same name for each attempt at this step that another model than the last has failed.
    failures_of_others: tuple[str, ...] = ()
    crashes: int = 0
    progress: Progress = NO_PROGRESS_YET
    failed_checks: int = 0
    last_failed_check: str = ""
    approval_expired: bool = False


@dataclass(frozen=True)
class Caller:
    """For an outside run: what the program that drives it has under way."""

    # The caller's model calls in flight. They pass through web processes, several at once.
    relayed: tuple[e.ModelCalled, ...] = ()
    last_relayed_step: int = 0
    refusal: e.CallerRefused | None = None
    heard_at: int = 0
    is_closed: bool = False


@dataclass(frozen=True)
class Relations:
    """How a run is related to other runs."""

    above: tuple[e.Ancestor, ...] = ()
    children_started: int = 0
    has_origin: bool = False
    # The run has an origin or a fork, so another run may already have made its effects.
    has_relatives: bool = False


@dataclass(frozen=True)
class State:
    """A run's state: all that its next move depends on."""

    # The number and the time of the last entry, and the entry by which a worker last claimed it.
    seq: int = 0
    at: int = 0
    claimed_seq: int = 0
    agent: str = ""

    status: Status = Status.QUEUED
    reason: Reason = Reason.NONE
    detail: str = ""
    wake_at: int | None = None
    blocked: e.Blocked | None = None
    # How long the run has been stopped for people, up to `at`.
    waited_ms: int = 0

    calls: tuple[Call, ...] = ()
    requests: tuple[e.OpenRequest, ...] = ()
    # The fingerprints of the calls that people have declined.
    declined: tuple[str, ...] = ()
    cancel: e.CancelRequested | None = None
    pause: e.RunPaused | None = None
    outcome: e.OutcomeClaimed | None = None

    workspaces: dict[str, Workspace] = field(default_factory=dict)

    # Only a flow has these.
    graph: tuple[Vertex, ...] = ()
    nodes: dict[str, Node] = field(default_factory=dict)
    # The entries of the events that no `wait` node has taken yet.
    events: tuple[int, ...] = ()

    undo: UndoProgress | None = None

    setup: Setup = Setup()
    account: Account = Account()
    conversation: Conversation = Conversation()
    troubles: Troubles = Troubles()
    caller: Caller = Caller()
    relations: Relations = Relations()

    @property
    def is_flow(self) -> bool:
        return bool(self.graph)

    @property
    def is_polling(self) -> bool:
        """Whether this is the outside run through which a trigger polls."""
        return self.setup.is_external and self.setup.started_by.endswith(" (trigger)")

    @property
    def has_versions(self) -> bool:
        """Whether the run can be upgraded. A try of a tool and an outside run have no version."""
        return self.setup.has_model or self.is_flow

    @property
    def is_a_try(self) -> bool:
        """Whether the run is an admin's try of one tool."""
        return not (self.has_versions or self.setup.is_external or self.undo)

    def vertex(self, name: str) -> Vertex:
        return next(vertex for vertex in self.graph if vertex.name == name)

    def node(self, name: str) -> Node:
        return self.nodes.get(name, NOT_STARTED)

    def items(self, name: str) -> Items:
        """Return the counts of a node's children. The node must have some."""
        items = self.node(name).items
        assert items, name
        return items

    @property
    def has_open_children(self) -> bool:
        return bool(self.children) or any(n.items.open for n in self.nodes.values() if n.items)

    @property
    def left(self) -> Spend:
        """The budget that is not spent, lent to children or reserved for relayed model calls."""
        left = self.account.unspent
        for call in self.caller.relayed:
            left -= call.reserved
        return left

    @property
    def under(self) -> tuple[e.Ancestor, ...]:
        """The runs whose limits apply: those above this one, or above the one that it undoes."""
        return self.undo.above if self.undo else self.relations.above

    @property
    def lane(self) -> str:
        """What it takes turns as. A backtest must not use up its agent's concurrency."""
        return "(backtest)" if self.setup.replays else self.agent

    @property
    def agents(self) -> list[str]:
        """The agents of the runs above this one, then its own.

        Whatever restricts any of these agents restricts this run.
        """
        return [*(each.agent for each in self.under), self.agent]

    @property
    def children(self) -> list[str]:
        """The runs that its open calls were delegated to. A flow's children are only counted."""
        return [call.child for call in self.calls if call.child]

    @property
    def is_held_from_above(self) -> bool:
        """Whether the run was cancelled or paused with a run above, and resumes with that run."""
        return bool((hold := self.cancel or self.pause) and hold.is_from_above)

    @property
    def is_in_a_tree(self) -> bool:
        return bool(self.relations.above or self.relations.children_started)

    @property
    def model_calls(self) -> tuple[e.ModelCalled, ...]:
        """The model calls in flight: the run's own, and those relayed for an outside caller."""
        own = self.conversation.model_call
        return (own, *self.caller.relayed) if own else self.caller.relayed

    def is_relayed(self, attempt: str) -> bool:
        """Whether a model call is an outside caller's, and not that of its run's judge."""
        own = self.conversation.model_call
        return self.setup.is_external and not (own and own.attempt == attempt)

    def find_model_call(self, attempt: str) -> e.ModelCalled | None:
        return next((call for call in self.model_calls if call.attempt == attempt), None)

    @property
    def needs_attention(self) -> bool:
        """Whether the run has ended with an expired approval that nobody has reviewed."""
        return self.troubles.approval_expired and self.status in ENDED

    @property
    def busy_until(self) -> int:
        """The last deadline of anything that a worker has in flight, or 0."""
        deadlines = [call.attempts.deadline for call in self.calls if call.phase is Phase.SENT]
        return max(
            [
                *deadlines,
                self.conversation.model_call.deadline if self.conversation.model_call else 0,
            ]
        )

    @property
    def working_until(self) -> int:
        """The last deadline of anything in flight, including what a caller has under way, or 0."""
        started = (call.attempts.deadline for call in self.calls if call.phase is Phase.STARTED)
        return max([self.busy_until, *started, *(call.deadline for call in self.caller.relayed)])

    @property
    def timer_at(self) -> int | None:
        """When the clock next changes something. A caller's deadlines run in every state."""
        times = (self.wake_at, self.node_due_at, *(call.callers_deadline for call in self.calls))
        return min(filter(None, times), default=None)

    @property
    def node_due_at(self) -> int | None:
        """When a `wait` node next ends, if the flow is parked and could then go on by itself."""
        is_parked = self.status in (Status.WAITING, Status.NEEDS_HUMAN) and not self.pause
        if not (self.nodes and is_parked):
            return None
        if self.request_of_kind(RequestKind.STUCK, RequestKind.BUDGET):
            return None
        running = (node for node in self.nodes.values() if node.status == "running")
        return min((node.until for node in running if node.until), default=None)

    @property
    def reserved(self) -> Spend:
        """What is set aside for the work in flight, and what children hold but have not spent."""
        seconds = Spend(seconds=Decimal(max(0, self.working_until - self.at)) / 1000)
        held = self.account.lent - self.account.spent_below
        return sum((call.reserved for call in self.model_calls), seconds + held)

    @property
    def effect_in_flight(self) -> Call | None:
        return next((c for c in self.calls if c.is_effect and c.phase is Phase.SENT), None)

    def find_call(self, call_id: str | None) -> Call | None:
        return next((call for call in self.calls if call.id == call_id), None)

    def call(self, call_id: str | None) -> Call:
        """Return the open call with this id, or raise `LookupError`."""
        if call := self.find_call(call_id):
            return call
        raise LookupError(f"Call {call_id} is not open.")

    def with_call(self, changed: Call) -> "State":
        """Return this state with a new version of one of its open calls."""
        return replace(self, calls=tuple(changed if c.id == changed.id else c for c in self.calls))

    def with_spent(self, more: Spend) -> "State":
        return replace(self, account=replace(self.account, spent=self.account.spent + more))

    def request_for(self, call_id: str) -> e.OpenRequest | None:
        return next((request for request in self.requests if request.call == call_id), None)

    def request_of_kind(self, *kinds: RequestKind) -> e.OpenRequest | None:
        return next((request for request in self.requests if request.kind in kinds), None)

    def encode(self) -> str:
        """Return this state as the JSON text of a checkpoint."""
        return _checkpoints().dump_json(self, exclude_defaults=True).decode()

    @staticmethod
    def decode(checkpoint: str) -> "State":
        return _checkpoints().validate_json(checkpoint)


@cache
def _checkpoints() -> TypeAdapter[State]:
    """Return the reader and writer of checkpoints, which is slow to build."""
    return TypeAdapter(State)
