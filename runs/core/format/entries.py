"""The entries that a journal can hold. This is a stored format.

A field that equals its default is not written, so a default never changes. Times are milliseconds
since 1970. A field named `*_version`, `prompt`, `output`, `structured` or `question` is the SHA-256
of text that is stored apart.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar, dataclass_transform

from pydantic import TypeAdapter

from approvals.request_kinds import RequestKind
from runs.core.format.budget import Spend, Usage
from runs.core.format.flow_graph import Outcome, Standing, Vertex
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.format.workspaces import Connections, Workspace, WorkspaceStep
from runs.core.values.cached import cached_property

Effect = Literal["read", "idempotent", "write"]
# The kinds of call that change something outside.
EFFECTS = ("idempotent", "write")
CallKind = Effect | Literal["builtin"]
# How a call ended without a receipt.
Resolution = Literal[
    "ok",
    "happened",
    "simulated",
    "refused",
    "denied",
    "duplicate",
    "declined",
    "expired",
    "cancelled",
    "failed",
]
# The prefix of the ids of calls that no tool_use block asked for, such as look-ups and a plain
# final answer.
OURS = "lw-"
# Our own words in a person's message, by which that kind of message is recognized later.
_PASSED_DOWN = "(To an agent that delegated to you) "
RESUMED = "I resumed this run after it stopped."
RESENT = "did not happen, so it is sent again."
# Reasons to ask a person that are not rules. They are listed among the rules that ask, so that an
# approval covers them. In order: the call repeats an effect, what its preview showed, an event that
# came after it was proposed, a flow's question, it was awaiting approval in a backup, and an
# earlier vote for it no longer counts.
NOT_RULES = ("(repeat)", "(preview)", "(event)", "(node)", "(restored)", "(lapsed)")
REPEAT, PREVIEW, EVENT, NODE, RESTORED, LAPSED = NOT_RULES

GENESIS = bytes(32)
NOTHING = Spend()


class Entry:
    """The base of every journal entry. `kind` is the name that it is stored under."""

    kind: ClassVar[str]

    @cached_property
    def encoded(self) -> str:
        """The entry as the JSON text that is stored and hashed."""
        return _adapter(self.kind).dump_json(self, exclude_defaults=True).decode()


class Record(NamedTuple):
    """An entry with its number in the journal and the time at which it was written."""

    seq: int
    at: int
    entry: Entry


KINDS: dict[str, type[Entry]] = {}
E = TypeVar("E", bound=Entry)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def stored_as(kind: str) -> Callable[[type[E]], type[E]]:
    """Make an entry class a frozen dataclass, and register it under its stored name."""

    def register(cls: type[E]) -> type[E]:
        cls.kind = kind
        KINDS[kind] = cls
        return dataclass(frozen=True, kw_only=True)(cls)

    return register


@cache
def _adapter(kind: str) -> TypeAdapter[Entry]:
    return TypeAdapter(KINDS[kind])


def decode(kind: str, data: str) -> Entry:
    return _adapter(kind).validate_json(data)


def chain(previous: bytes, run: str, seq: int, at: int, kind: str, data: str) -> bytes:
    """Return an entry's hash, which covers the hash of the entry before it."""
    return hashlib.sha256(previous + f"{run}\n{seq}\n{at}\n{kind}\n{data}".encode()).digest()


@dataclass(frozen=True, slots=True)
class Shown:
    """What a model is sent of a PDF or an image: the file itself, or a copy that fits."""

    id: str
    media_type: str
    size: int
    pages: int = 1


@dataclass(frozen=True, slots=True)
class Attachment:
    """A reference to a file, whose content is stored apart.

    `media_type` comes from the content, never from the sender.
    """

    id: str
    name: str
    media_type: str
    size: int
    shown: Shown | None = None

    @property
    def ids(self) -> set[str]:
        """The id of the file, and that of the copy that a model is shown, if it differs."""
        return {self.id, self.shown.id if self.shown else self.id}


@dataclass(frozen=True, slots=True)
class Ancestor:
    """A run above this one in its tree."""

    run: str
    agent: str
    # How many levels it allows below itself.
    max_depth: int
    # For a flow: the node, and the item of its batch, that the next run is for.
    node: str = ""
    item: int = 0


@dataclass(frozen=True, slots=True)
class UndoStep:
    """One effect to undo, and the call that a person was shown for that."""

    effect: str
    summary: str
    tool: str
    arguments: str
    key: str
    # The digest of the tool's definition, followed by its address's version if it has one.
    shown_as: str
    # The rules that asked about it then. The approval answers no others.
    asked: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Undoing:
    """What a run without a model is to undo of the run `of`, in order."""

    of: str
    steps: tuple[UndoStep, ...]
    reason: str
    # The runs above that run, whose rules, pools and halts apply here too.
    above: tuple[Ancestor, ...] = ()
    # The undo run that must succeed first, because it has the same tree's later effects.
    after: str = ""
    # The groups of whoever approved it, in case that is a program without an account.
    groups: tuple[str, ...] = ()


UNDO_CALL = f"{OURS}undo-"


def undo_call(step: int) -> str:
    """Return the id of the call that takes a step of an undo, counted from 0."""
    return f"{UNDO_CALL}{step + 1}"


# The run


@stored_as("run_started")
class RunStarted(Entry):
    agent: str
    agent_version: str
    prompt: str
    input: str
    budget: Spend
    by: str
    title: str
    constraints: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    is_dry_run: bool = False
    # False for a try of one tool, which ends with that call.
    has_model: bool = True
    # Its loop runs elsewhere, and only its calls come through here.
    is_external: bool = False
    files: tuple[Attachment, ...] = ()
    # For a child: the runs that delegated to it, root first, and what people declined there.
    above: tuple[Ancestor, ...] = ()
    declined: tuple[str, ...] = ()
    # For a flow: each node after its sources.
    graph: tuple[Vertex, ...] = ()
    # What the model reads in place of an input that is too large for it.
    abridged: str = ""
    undoing: Undoing | None = None
    # In a backtest: the past run whose records stand in for every service and person.
    replays: str = ""


@stored_as("inherited")
class Inherited(Entry):
    """The run took over an earlier run's conversation up to entry `seq`, without the thinking.

    The entry holds a copy, so that this journal alone says what the model was sent.
    """

    origin: str
    seq: int
    head: str
    messages: list[dict[str, Any]]
    unsent: list[dict[str, Any]]
    # The step that a fork takes again. None means that this run is the next on a thread.
    step: int | None = None
    # If given, this remains the task, and this run's input is not told to the model again.
    task: str | None = None
    kept: tuple[str, ...] = ()
    summary: str = ""
    files: tuple[Attachment, ...] = ()
    declined: tuple[str, ...] = ()
    workspaces: dict[str, Workspace] = field(default_factory=dict)


@stored_as("run_forked")
class RunForked(Entry):
    """A person started the run `fork`, which takes this run's `step` again."""

    by: str
    fork: str
    step: int


@stored_as("event_arrived")
class EventArrived(Entry):
    """A trigger delivered a later event to this run. It is outside data, not an instruction."""

    trigger: str
    data: str
    files: tuple[Attachment, ...] = ()
    # For a flow that has a `wait` node: the event as JSON.
    value: str = ""
    # The mailbox that it came through, if it is a mail, and whether it is one of ours come back.
    mailbox: str = ""
    is_a_bounce: bool = False


@dataclass(frozen=True, slots=True)
class NoteVersion:
    id: str
    version: int


@stored_as("notes_recalled")
class NotesRecalled(Entry):
    """The model was given notes of a memory, in place of any that it had, as this `text`."""

    memory: str
    scope: str
    notes: tuple[NoteVersion, ...]
    text: str


@stored_as("run_queued")
class RunQueued(Entry):
    reason: Reason


@stored_as("run_claimed")
class RunClaimed(Entry):
    worker: str


@dataclass(frozen=True, slots=True)
class Blocked:
    """The shared limit that holds a run until the sweeper releases it."""

    on: str
    # How much of the limit the run needs. The runs that need least go first.
    needs: Decimal = Decimal(0)


@stored_as("run_waiting")
class RunWaiting(Entry):
    reason: Reason
    detail: str
    until: int | None = None
    blocked: Blocked | None = None


@dataclass(frozen=True)
class OpenRequest:
    """A request of this run that still waits for a person."""

    id: str
    kind: RequestKind
    summary: str
    call: str | None = None


@stored_as("run_stopped")
class RunStopped(Entry):
    """The run has ended, or cannot go on by itself."""

    status: Status
    reason: Reason
    detail: str
    requests: tuple[OpenRequest, ...] = ()
    result: str | None = None
    blocked: Blocked | None = None


@stored_as("caller_refused")
class CallerRefused(Entry):
    """A budget or a pool cannot cover an outside caller's model call, so the run must stop."""

    reason: Reason
    detail: str
    blocked: Blocked | None = None


@stored_as("cancel_requested")
class CancelRequested(Entry):
    by: str
    reason: str = ""
    is_from_above: bool = False


@stored_as("run_paused")
class RunPaused(Entry):
    by: str
    reason: str = ""
    is_from_above: bool = False


@stored_as("run_upgraded")
class RunUpgraded(Entry):
    """A person moved the run to another version of its agent or flow."""

    by: str
    version: int
    agent_version: str
    prompt: str
    reason: str = ""
    graph: tuple[Vertex, ...] = ()


@stored_as("run_reviewed")
class RunReviewed(Entry):
    """A person has seen that an approval of this ended run expired."""

    by: str


@stored_as("run_resumed")
class RunResumed(Entry):
    by: str
    reason: str = ""


@stored_as("budget_raised")
class BudgetRaised(Entry):
    by: str
    add: Spend
    reason: str = ""


@stored_as("budget_cut")
class BudgetCut(Entry):
    """A retried child's budget shrank, because its parent cannot lend all that it once did."""

    take: Spend


@stored_as("worker_lost")
class WorkerLost(Entry):
    worker: str
    why: str


@stored_as("outcome_claimed")
class OutcomeClaimed(Entry):
    """The run's claim that its task is done or impossible, with the checks that it passed."""

    outcome: Literal["done", "impossible"]
    result: str
    checks: tuple[str, ...] = ()
    # Those of the checks that only a model's opinion passed.
    judged: tuple[str, ...] = ()


@stored_as("check_ran")
class CheckRan(Entry):
    """The result of one check of a claim of success.

    `passed` is None if the check did not apply. Without a `name`, it is the output schema.
    """

    call: str
    name: str
    passed: bool | None
    evidence: str = ""


@dataclass(frozen=True, slots=True)
class Share:
    """An amount taken from a pool, in the period that it will also be settled in."""

    pool: str
    period: str
    amount: Decimal
    limit: Decimal
    bucket: str = ""

    @property
    def place(self) -> tuple[str, str, str]:
        return self.pool, self.period, self.bucket


# The model


@stored_as("model_told")
class ModelTold(Entry):
    """Text for the model's next request, from a person or, without `by`, from Loopwarden."""

    text: str
    by: str | None = None
    # A pinned text is restored word for word after every compaction.
    pin: bool = False
    is_loop_warning: bool = False

    @property
    def is_passed_down(self) -> bool:
        """Whether the message was written to a run above this one."""
        return self.text.startswith(_PASSED_DOWN)

    def passed_down(self) -> "ModelTold":
        """Return this message as a child is told it, marked as written to a run above."""
        text = _PASSED_DOWN + self.text.removeprefix(_PASSED_DOWN)
        return ModelTold(text=text, by=self.by, pin=self.pin)


class Reader(NamedTuple):
    """Which model a conversation is sent to. Reasoning goes back only to the one that wrote it."""

    model: str
    api: str = "messages"
    # Its name in the configuration, if it stands in for the agent's own model.
    fallback: str = ""

    def wrote_as(self, author: "Reader") -> bool:
        """Whether it can read the author's reasoning. Claude's models sort that out themselves."""
        return self == author or (self.api == "messages" and self[1:] == author[1:])


@stored_as("model_called")
class ModelCalled(Entry):
    """A model call is about to be sent, and its worst case is reserved."""

    attempt: str
    step: int
    model: str
    model_version: str
    max_tokens: int
    reserved: Spend
    deadline: int
    shares: tuple[Share, ...] = ()
    is_summary: bool = False
    # For a summary of more than fits: the bytes that the conversation was cut down to.
    trimmed_to: int = 0
    # For a summary: an earlier try called a tool instead.
    forbids_tools: bool = False
    # Which rules its request was built by, so that a replay shows what was sent.
    request_format: int = 1
    # For an outside caller's request: its fields, with the digest of each part that is stored.
    output: str | None = None
    api: str = "messages"
    # The cloud through which the model was reached, if any.
    provider: str = ""
    # The model's name in the configuration, if it stood in for the agent's own.
    fallback: str = ""
    # For a judge, which is sent nothing of the conversation: what it is asked.
    question: str | None = None

    @property
    def reader(self) -> Reader:
        return Reader(self.model, self.api, self.fallback)

    @property
    def is_relayed(self) -> bool:
        """Whether an outside caller made this call through the model proxy."""
        return self.output is not None


@stored_as("model_replied")
class ModelReplied(Entry):
    attempt: str
    content: list[dict[str, Any]]
    stop_reason: str
    charged: Spend
    # None when the provider reported none: `charged` is then the reservation, an estimate.
    usage: Usage | None = None


@stored_as("summary_written")
class SummaryWritten(Entry):
    attempt: str
    text: str
    charged: Spend
    usage: Usage | None = None


@stored_as("judge_replied")
class JudgeReplied(Entry):
    attempt: str
    passed: bool
    reason: str
    charged: Spend
    usage: Usage | None = None


@stored_as("compacted")
class Compacted(Entry):
    """The conversation was compacted, and starts again from this entry alone.

    The journal keeps what came before.
    """

    task: str
    kept: tuple[str, ...]
    summary: str
    # The model's last turn, without its thinking, and what it has not been sent yet.
    last_turn: list[dict[str, Any]]
    unsent: list[dict[str, Any]]
    tokens_before: int


@stored_as("model_failed")
class ModelFailed(Entry):
    """A model call gave no reply that can be acted on. Without `retry_at`, the run fails."""

    attempt: str
    cause: Reason
    detail: str
    charged: Spend = NOTHING
    estimated: bool = False
    retry_at: int | None = None
    needs_tokens: int = 0
    # The model's breaker is open, so this does not count as one of the run's attempts.
    in_outage: bool = False
    # This model is given up for this step, and the agent's next one is asked.
    falls_back: bool = False


@stored_as("model_abandoned")
class ModelAbandoned(Entry):
    """Nobody waits for this model call any more. It is charged its reservation, as an estimate."""

    attempt: str
    charged: Spend


MODEL_ENDINGS = (ModelReplied, SummaryWritten, JudgeReplied, ModelFailed, ModelAbandoned)


@stored_as("late_usage")
class LateUsage(Entry):
    """An abandoned model call has reported after all: `charged` replaces its estimate."""

    attempt: str
    model: str
    charged: Spend
    replaces: Spend
    shares: tuple[Share, ...] = ()


# Calls


@stored_as("call_proposed")
class CallProposed(Entry):
    """A call was asked for, and has not been judged yet. `key` is its idempotency key."""

    call: str
    tool: str
    arguments: str
    key: str
    # The model's id for the call or, for a look-up, the call on whose behalf it is made.
    tool_use_id: str | None = None
    serves: str | None = None
    # In a flow: the call's node, the item that it starts, and why a person must confirm a new try.
    node: str = ""
    item: int = 0
    again: str = ""
    # The program that asked for the call will run it too.
    is_for_caller: bool = False
    # If a hook asked for it: when the hook stops waiting, and the directory that it names.
    hook_waits_until: int = 0
    directory: str = ""


@stored_as("call_queued")
class CallQueued(Entry):
    """A call is judged only once the call `behind`, of the same workspace, has ended."""

    call: str
    behind: str


@stored_as("call_edited")
class CallEdited(Entry):
    call: str
    arguments: str
    by: str


@stored_as("call_previewed")
class CallPreviewed(Entry):
    """A preview read the state of a call's target.

    `watched` is the digest of the part whose change needs a new approval.
    """

    call: str
    target: str
    watched: str
    output: str | None = None
    error: str = ""


@stored_as("call_admitted")
class CallAdmitted(Entry):
    """A call's arguments are valid. `request` is what will be sent, less its secrets."""

    call: str
    tool_version: str
    effect: CallKind
    summary: str
    request: dict[str, Any]
    digest: str
    # The rules that matched, each with its version: those that need a person, or else allow it.
    asks: dict[str, str] = field(default_factory=dict)
    allowed_by: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Unique:
    """The `nth` effect for one value of a tool's `unique`. Past the first, a person allowed it."""

    tool: str
    value: str
    nth: int = 1


@stored_as("call_offered")
class CallOffered(Entry):
    """Nothing stands in the way of a call that its caller runs. This takes from no limit."""

    call: str


@stored_as("start_asked")
class StartAsked(Entry):
    """A caller asked to start its call. That ends the offer, and the call is judged again."""

    call: str


@stored_as("call_sent")
class CallSent(Entry):
    """The intent to send an attempt, committed before the first byte leaves or a caller has it."""

    call: str
    attempt: str
    deadline: int
    # What the call takes from shared limits. Only its first intent has these, and they are held
    # until the call ends.
    shares: tuple[Share, ...] = ()
    unique: Unique | None = None


@stored_as("call_sleeping")
class CallSleeping(Entry):
    call: str
    until: int


@stored_as("call_receipt")
class CallReceipt(Entry):
    """The service's definite answer. `text` is what the model reads; `output` has all of it."""

    call: str
    attempt: str
    ok: bool
    text: str
    took: int
    # Only an HTTP answer has a status.
    status: int | None = None
    output: str | None = None
    # What rules and checks read instead, if the service sent data beside its text.
    structured: str | None = None
    files: tuple[Attachment, ...] = ()
    # The service accepted the call, so an effect happened, but its answer is unusable.
    flawed: bool = False
    # The answer was cut, so what is not in it may still exist.
    is_partial: bool = False
    # The error may have come after the work, or it answers a resend and says nothing of the first.
    leaves_doubt: bool = False
    workspace: WorkspaceStep | None = None

    @property
    def went_well(self) -> bool:
        return self.ok and not self.flawed


@stored_as("call_failed")
class CallFailed(Entry):
    """An attempt got no definite answer. `may_have_acted` is false only when that is certain."""

    call: str
    attempt: str
    detail: str
    may_have_acted: bool
    retry_at: int
    output: str | None = None
    in_outage: bool = False


@stored_as("call_abandoned")
class CallAbandoned(Entry):
    """Nobody waits for this attempt any more: its worker is gone, or its caller never reported."""

    call: str
    attempt: str


@stored_as("command_cut_off")
class CommandCutOff(Entry):
    """The last output and the connections of a command that was ended, and so has no receipt."""

    call: str
    attempt: str
    text: str
    connections: tuple[Connections, ...] = ()


@stored_as("call_doubted")
class CallDoubted(Entry):
    """A backup was restored, and the installation that it came from may have sent this call since.

    The entry takes from the budget and the shared limits what an intent would, even past those
    limits, until a person says that the call did not happen.
    """

    call: str
    attempt: str
    # The call may not have been admitted yet.
    tool_version: str
    effect: Effect
    summary: str
    shares: tuple[Share, ...] = ()
    unique: Unique | None = None
    # The call was awaiting approval, so it needs one before it is sent, whatever the rules say.
    was_undecided: bool = False


@stored_as("call_not_found")
class CallNotFound(Entry):
    """A look-up found no trace of an effect. With `look_again_at`, it was too early to tell."""

    call: str
    look_again_at: int | None = None


@stored_as("call_resolved")
class CallResolved(Entry):
    """A call ended without a receipt. `text` is what the model reads."""

    call: str
    resolution: Resolution
    text: str
    # For a duplicate: the effect that it would have repeated.
    repeats: Unique | None = None
    # All of a built-in tool's answer, if `text` is only its start.
    output: str | None = None
    files: tuple[Attachment, ...] = ()
    # For a delegation: the calls that people declined below.
    declined: tuple[str, ...] = ()
    # In a backtest: the past call whose result this is, as `run/call`, or that there was none.
    recorded: str = ""
    structured: str | None = None
    is_unrecorded: bool = False

    @property
    def went_well(self) -> bool:
        return self.resolution in ("ok", "happened", "simulated")


@stored_as("repeat_allowed")
class RepeatAllowed(Entry):
    """A person allowed one repeat of the effect that this call was refused for repeating."""

    call: str
    by: str
    reason: str


@stored_as("late_receipt")
class LateReceipt(Entry):
    """An answer that came after its call had moved on. `ok` is None if it settles nothing."""

    call: str
    attempt: str
    text: str
    ok: bool | None = None
    output: str | None = None
    # What is taken again, having been given back when the effect was thought not to have happened.
    shares: tuple[Share, ...] = ()
    unique: Unique | None = None


# Afterwards


@stored_as("effect_reviewed")
class EffectReviewed(Entry):
    """A person marked one of this run's effects as right or wrong."""

    effect: str
    summary: str
    verdict: Literal["right", "wrong"]
    by: str
    reason: str = ""


@stored_as("effect_undone")
class EffectUndone(Entry):
    """The run `undo` has undone an effect of this run, or of one that this run knows about."""

    effect: str
    # The effect's call, if it is this run's own.
    undone_call: str
    summary: str
    undo: str
    by: str
    reason: str


@stored_as("undo_released")
class UndoReleased(Entry):
    """The undo that this one waited for has succeeded."""


@stored_as("undo_approved")
class UndoApproved(Entry):
    """A call is the one that was approved when the undo began, and no rule needs anyone else."""

    call: str
    by: str


# Children


@stored_as("child_started")
class ChildStarted(Entry):
    call: str
    child: str
    agent: str
    budget: Spend
    node: str = ""


@stored_as("item_started")
class ItemStarted(ChildStarted):
    """A batch started the child for one of its items.

    This is a kind of its own, so that a batch's thousands are not read with a run's other children.
    """

    item: int


@stored_as("child_accounted")
class ChildAccounted(Entry):
    """The changes in what a child holds of this run's budget, and in what it has spent."""

    child: str
    held: Spend
    spent: Spend
    node: str = ""


# Flows


@stored_as("node_started")
class NodeStarted(Entry):
    """A node has started. `output` is the data that crossed into it.

    Each of its `items` is lent a budget between `least` and `most`.
    """

    node: str
    output: str | None = None
    items: int | None = None
    least: Spend = NOTHING
    most: Spend = NOTHING
    # For a `wait` node: when it ends if no event comes.
    until: int = 0


@stored_as("node_ended")
class NodeEnded(Entry):
    node: str
    outcome: Outcome
    output: str | None = None
    port: str = ""
    detail: str = ""
    again: str = ""
    # For a `wait` node: the entry of the event that it took.
    event: int = 0


@stored_as("node_retried")
class NodeRetried(Entry):
    node: str
    by: str
    reason: str = ""
    # Its children also move to their current versions.
    upgrade: bool = False


@stored_as("item_moved")
class ItemMoved(Entry):
    """A node's child went from one standing to another, such as from working to failed."""

    node: str
    child: str
    before: Standing
    after: Standing
    # All that the child spent, once it has succeeded.
    spent: Spend = NOTHING
    # The calls that people declined in the child. A batch's items are unrelated, and pass on none.
    declined: tuple[str, ...] = ()


@stored_as("items_cancelled")
class ItemsCancelled(Entry):
    """The children of a node that had not ended were told to cancel."""

    node: str


# People


@stored_as("request_opened")
class RequestOpened(Entry):
    request: str
    request_kind: RequestKind
    summary: str
    digest: str
    call: str | None = None
    expires_at: int | None = None
    # What the card shows beside the call: why it was stopped, or what a budget lacks.
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Signed:
    """A vote's statement, with its signature and the id of the key that made it."""

    statement: str
    key: str
    signature: str


@stored_as("request_revised")
class RequestRevised(Entry):
    """A request's call or one of its rules was edited, so the votes so far no longer count."""

    request: str
    call: str
    summary: str
    digest: str
    facts: dict[str, Any]
    # A revision can only bring the request's expiry forward.
    expires_at: int | None = None


@stored_as("request_voted")
class RequestVoted(Entry):
    """A vote or an edit that leaves the request pending."""

    request: str
    verdict: str
    by: str
    signed: Signed
    call: str | None = None
    reason: str = ""


@stored_as("request_decided")
class RequestDecided(Entry):
    """The vote that settled a request or, with the verdict `revoke`, took its approval back."""

    request: str
    verdict: str
    by: str
    signed: Signed
    call: str | None = None
    reason: str = ""
    # After `not_happened`: when the first attempt can no longer arrive.
    resend_at: int | None = None
    # Earlier voters whose votes had stopped counting.
    lapsed: tuple[str, ...] = ()


@stored_as("request_closed")
class RequestClosed(Entry):
    """A request expired or was withdrawn before anyone decided it."""

    request: str
    state: Literal["expired", "withdrawn"]
    why: str
