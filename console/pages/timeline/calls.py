"""One call as people read it, built up from its entries."""

from dataclasses import dataclass, field, replace
from typing import Any

from approvals.quorum import NEED_A_QUORUM
from approvals.request_kinds import RequestKind
from approvals.voting import EDIT, PAST_TENSE, REVOKE
from runs.config import catalog
from runs.core.format import entries as e
from runs.core.format.budget import DIMENSIONS, describe
from runs.core.format.workspaces import PUSH, Connections, WorkspaceStep
from runs.core.tools.intents import FOR_ITS_CALLER
from runs.core.tools.previews import ABSENT, differences
from runs.core.values.jsontext import value_of
from runs.core.values.sentences import because
from runs.history import workspace_diffs

_DIFF_ROOM, _FILES_SHOWN = 8000, 5
_LIMITS = {
    "memory_mb": "memory",
    "disk_mb": "disk",
    "processes": "processes",
    "output_kb": "output",
    "command_seconds": "time",
}
_RESOLVED = {
    "ok": ("Done", "good"),
    "happened": ("Happened", "good"),
    "simulated": ("Not sent: dry run", "quiet"),
    "refused": ("Refused", "bad"),
    "denied": ("Denied", "bad"),
    "duplicate": ("Not sent: a repeat", "quiet"),
    "declined": ("Declined", "bad"),
    "expired": ("Expired", "quiet"),
    "cancelled": ("Cancelled", "quiet"),
    "failed": ("Failed", "bad"),
}


@dataclass
class CallView:
    """One call as the pages show it. `add` brings it up to date, one entry at a time."""

    id: str
    tool: str
    arguments: Any
    summary: str
    is_lookup: bool
    effect: str = ""
    digest: str = ""
    request: dict[str, Any] | None = None
    status: str = "Proposed"
    tone: str = "quiet"
    decided: str = ""
    result: str = ""
    output: str | None = None
    files: tuple[e.Attachment, ...] = ()
    took: int | None = None
    can_be_repeated: bool = False
    is_revoked: bool = False
    # The run that has undone it.
    undone_by: str = ""
    checks: list[e.CheckRan] = field(default_factory=list)
    log: list[tuple[int, str]] = field(default_factory=list)
    voters: list[str] = field(default_factory=list)
    edited_by: str = ""
    proposed: Any = None
    child: e.ChildStarted | None = None
    # In a workspace: what it did, the entry that says so, and what it printed and reached.
    step: WorkspaceStep | None = None
    step_seq: int = 0
    printed: str = ""
    connections: tuple[Connections, ...] = ()
    running_attempt: str = ""
    was_cut_off: bool = False
    # Each attempt that may have acted: when it was sent, and the later claims that it did not.
    sendings: list[tuple[int, list[tuple[int, str]]]] = field(default_factory=list)

    @property
    def is_for_caller(self) -> bool:
        return FOR_ITS_CALLER in (self.request or {})

    @property
    def is_in_a_workspace(self) -> bool:
        return "workspace" in (self.request or {})

    @property
    def is_a_command(self) -> bool:
        return self.is_in_a_workspace and self.tool.endswith("__shell")

    @property
    def push(self) -> dict[str, Any] | None:
        return (self.request or {}).get(PUSH)

    @property
    def diff(self) -> workspace_diffs.Diff | None:
        """The first few files that the call changed."""
        if not (step := self.step):
            return None
        whole = workspace_diffs.between(
            step.before, step.tree, catalog.current().redact, _DIFF_ROOM
        )
        return replace(whole, files=whole.files[:_FILES_SHOWN])

    @property
    def which_tree(self) -> str:
        """The query by which the Files tab finds the tree that the call left."""
        return f"at={self.step_seq}"

    @property
    def lent(self) -> str:
        """The budget that was lent to the call's child, in words."""
        budget = self.child.budget if self.child else e.NOTHING
        return ", ".join(describe(name, budget[name]) for name in DIMENSIONS)

    @property
    def changes(self) -> list[tuple[str, list[Any], list[Any]]]:
        """Each edited value as (path, [before], [after]). An absent value is an empty list."""
        found = differences(self.proposed, self.arguments) if self.edited_by else ()
        return [
            (path, [before] * (before is not ABSENT), [after] * (after is not ABSENT))
            for path, before, after in found
        ]

    def add(self, record: e.Record) -> None:
        """Update the call's status and its log from one of its entries."""
        line = None
        match entry := record.entry:
            case e.CallAdmitted():
                self.summary, self.effect, self.request = entry.summary, entry.effect, entry.request
                self.digest, self.status, self.tone = entry.digest, "Ready", "quiet"
                if entry.allowed_by and not entry.asks:
                    self.decided = f"Allowed by rule {', '.join(entry.allowed_by)}"
            case e.UndoApproved():
                self.decided = f"{entry.by} approved"
            case e.CallQueued():
                self.status = "Next in its workspace"
            case e.CallEdited():
                self.proposed = self.arguments if self.proposed is None else self.proposed
                self.arguments, self.edited_by = value_of(entry.arguments), entry.by
            case e.RequestVoted():
                line = f"{entry.by} {PAST_TENSE[entry.verdict]}{because(entry.reason)}"
                self.voters = [] if entry.verdict == EDIT else [*self.voters, entry.by]
            case e.RequestRevised():
                self.status, self.tone = RequestKind.APPROVAL.traits.call_status, "approval"
            case e.ChildStarted():
                self.status, self.tone, self.child = "Delegated", "waiting", entry
            case e.CallSleeping():
                self.status, self.tone = (
                    "Sleeping" if self.tool == "sleep" else "Waiting",
                    "waiting",
                )
            case e.CheckRan():
                self.checks.append(entry)
            case e.RepeatAllowed():
                self.can_be_repeated, self.decided = False, f"{entry.by} allowed a repeat"
                line = self.decided + because(entry.reason)
            case e.RequestOpened():
                self.status, self.tone = entry.request_kind.traits.call_status, entry.request_kind
            case e.RequestDecided():
                earlier = self.voters if entry.verdict in NEED_A_QUORUM else []
                agreeing = dict.fromkeys(
                    by for by in (*earlier, entry.by) if by not in entry.lapsed
                )
                self.decided = f"{' and '.join(agreeing)} {PAST_TENSE[entry.verdict]}"
                self.is_revoked = entry.verdict == REVOKE
                self.status, self.tone, self.voters = "Ready", "quiet", []
                line = f"{entry.by} {PAST_TENSE[entry.verdict]}{because(entry.reason)}"
            case e.CallOffered():
                self.status, self.tone = "Waiting for its caller", "waiting"
            case e.StartAsked():
                self.status, self.tone = "Ready", "quiet"
            case e.CallSent() if self.is_for_caller:
                self.status, self.tone, line = "Started", "running", "Its caller started it."
            case e.CallAbandoned() if self.is_for_caller:
                self.status, self.tone = "No report", "attention"
                line = "Its caller did not report in time."
            case e.CallSent():
                self.status, self.tone, line = "Sent", "running", "Sent."
            case e.CallFailed():
                self.status, self.tone, line = "Attempt failed", "attention", entry.detail
                self.output = entry.output or self.output
            case e.CallAbandoned():
                self.status, self.tone = "No answer", "attention"
                line = "Its worker stopped waiting."
            case e.CallDoubted():
                self.summary, self.effect, self.voters = entry.summary, entry.effect, []
                line = "A backup was restored. This may have been sent after it was taken."
            case e.CallNotFound():
                too_early = ", but it could still arrive" if entry.look_again_at else ""
                line = f"A look-up found no trace of it{too_early}."
            case e.CallReceipt():
                self.status, self.tone = ("Done", "good") if entry.ok else ("Error", "bad")
                if entry.leaves_doubt:
                    self.status, self.tone = "May have happened", "bad"
                elif entry.flawed and self.effect == "read":
                    self.status, self.tone = "Bad answer", "bad"
                elif entry.flawed:
                    self.status, self.tone = "Done, bad answer", "attention"
                self.result, self.output, self.took = entry.text, entry.output, entry.took
                self.files = entry.files
                line = f"The service answered {entry.status}." if entry.status else "It answered."
            case e.CallResolved():
                self.status, self.tone = _RESOLVED[entry.resolution]
                self.status = "Taken back" if self.is_revoked else self.status
                if entry.recorded:
                    self.decided = "As recorded"
                if entry.is_unrecorded:
                    self.decided, self.tone = "Never recorded", "attention"
                self.result, self.can_be_repeated = entry.text, entry.repeats is not None
                self.output = entry.output or self.output
            case e.LateReceipt():
                line = f"A late answer: {entry.text[:300]}"
        if self.is_in_a_workspace:
            self._follow_its_work(record)
        if line:
            self.log.append((record.at, line))
            self._follow_sendings(record, line)

    def _follow_its_work(self, record: e.Record) -> None:
        match entry := record.entry:
            case e.CallSent():
                self.status, self.running_attempt = "Running", entry.attempt
            case e.CommandCutOff():
                self.printed, self.was_cut_off = self.printed or entry.text, True
                self.connections += entry.connections
            case e.CallReceipt(workspace=step) if step:
                self.step, self.step_seq, self.running_attempt = step, record.seq, ""
                self.printed = entry.text
                self.connections += step.connections
                if step.limit:
                    self.status, self.tone = f"Stopped: {_LIMITS[step.limit]}", "attention"
                elif step.setup_failed:
                    self.status, self.tone = "Setup failed", "attention"
                elif step.exit_code:
                    self.status, self.tone = f"Exit code {step.exit_code}", "attention"
            case e.CallReceipt() | e.CallFailed() | e.CallAbandoned() | e.CallResolved():
                self.running_attempt = ""

    def _follow_sendings(self, record: e.Record, line: str) -> None:
        match record.entry:
            case e.CallSent():
                self.sendings.append((record.at, []))
            case e.CallFailed(may_have_acted=False) if self.sendings:
                self.sendings.pop()
            case (
                e.RequestVoted(verdict="not_happened")
                | e.RequestDecided(verdict="not_happened")
                | e.CallNotFound(look_again_at=None)
            ) if self.sendings:
                self.sendings[-1][1].append((record.at, line))
