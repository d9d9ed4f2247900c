"""The words for entries that belong to no step and no call."""

from typing import Any

from approvals.voting import PAST_TENSE
from console.readable.mail import mail_in
from runs.core.format import entries as e
from runs.core.format.budget import DIMENSIONS, describe, dollars
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.values.sentences import because, counted, shorten
from runs.launch import external_runs


def note_of(entry: e.Entry) -> tuple[str, str] | None:
    """Return the sentence for an entry and its tone, or None if the entry is not worth a line."""
    match entry:
        case e.RunStarted() if entry.above and entry.above[-1].node:
            return f"Started by the flow {entry.above[-1].agent}, for {entry.by}.", "quiet"
        case e.NodeEnded(outcome="done"):
            way = f" It went the way {entry.port}." * bool(entry.port)
            return f"{entry.node} is done.{way}", "quiet"
        case e.NodeEnded(outcome="failed"):
            return f"{entry.node} failed. {entry.detail}", "bad"
        case e.NodeEnded():
            return f"{entry.node} was {entry.outcome}. {entry.detail}", "quiet"
        case e.NodeRetried():
            return f"{entry.by} tried {entry.node} again{because(entry.reason)}", "quiet"
        case e.CheckRan(passed=True):
            return f"The check “{entry.name}” passed.", "good"
        case e.BudgetCut():
            cut = ", ".join(describe(d, entry.take[d]) for d in DIMENSIONS if entry.take[d])
            return f"Its budget is smaller by {cut}: its flow no longer has that to lend.", "quiet"
        case e.RunStopped(reason=Reason.NODE_FAILED):
            return "The flow failed.", "failed"
        case e.RunStarted() if entry.above:
            return f"Delegated by {entry.above[-1].agent}, for {entry.by}.", "quiet"
        case e.RunStarted() if entry.undoing:
            return f"{entry.by} approved this undo{because(entry.undoing.reason)}", "told"
        case e.EffectReviewed():
            marked = f"{entry.by} marked “{entry.summary}” as {entry.verdict}"
            return marked + because(entry.reason), "bad" if entry.verdict == "wrong" else "good"
        case e.EffectUndone():
            return f"{entry.by} has undone “{entry.summary}”{because(entry.reason)}", "told"
        case e.RunStarted():
            return f"Started by {entry.by}.", "quiet"
        case e.RunStopped() if (
            entry.status is not Status.NEEDS_HUMAN or entry.reason == Reason.STUCK
        ):
            return entry.detail, entry.status.value
        case e.RunWaiting(
            reason=Reason.HALTED
            | Reason.BREAKER
            | Reason.RATE_LIMIT
            | Reason.DUPLICATE
            | Reason.TOOL_CHANGED
            | Reason.NOT_CONNECTED
        ):
            return entry.detail, "waiting"
        case e.Inherited():
            how = (
                f"A fork, whose step 1 takes the place of step {entry.step}"
                if entry.step
                else "A follow-up"
            )
            return f"{how}. It starts from the conversation of the earlier run.", "quiet"
        case e.RunForked():
            return f"{entry.by} forked this run at step {entry.step}.", "quiet"
        case e.NotesRecalled() if entry.scope:
            given = f"It was given {counted(len(entry.notes), 'note')} on {entry.scope}."
            return (given, "quiet") if entry.notes else None
        case e.NotesRecalled():
            return entry.text, "attention"
        case e.EventArrived() if entry.mailbox and mail_in(entry.data):
            return "A mail came back." if entry.is_a_bounce else "A mail came in.", "attention"
        case e.EventArrived():
            data = shorten(entry.data, 600)
            return f"The trigger {entry.trigger} brought outside data: {data}", "attention"
        case e.RunUpgraded(reason=external_runs.FOLLOWS):
            return f"From here it follows version {entry.version} of its agent.", "quiet"
        case e.RunPaused():
            return f"Paused by {entry.by}{because(entry.reason)}", "waiting"
        case e.RunResumed():
            return f"Resumed by {entry.by}.", "quiet"
        case e.RunUpgraded():
            noun = "flow" if entry.graph else "agent"
            return f"{entry.by} moved this run to version {entry.version} of its {noun}.", "quiet"
        case e.RunReviewed():
            return f"{entry.by} has seen that an approval expired.", "quiet"
        case e.Compacted():
            kept = f"the task and {counted(len(entry.kept), 'record')} were kept word for word"
            return (
                f"The conversation was shortened from {entry.tokens_before:,} tokens; {kept}.",
                "quiet",
            )
        case e.ModelTold(is_loop_warning=True):
            return f"Loopwarden noticed a loop and told the agent: {entry.text}", "attention"
        case e.BudgetRaised():
            added = ", ".join(describe(d, entry.add[d]) for d in DIMENSIONS if entry.add[d])
            return f"{entry.by} added {added} to the budget{because(entry.reason)}", "quiet"
        case e.WorkerLost():
            return f"The run was taken from worker {entry.worker}. {entry.why}", "attention"
        case e.ModelTold():
            return f"{entry.by or 'Loopwarden'} told the agent: {entry.text}", "told"
        case e.LateUsage():
            actual, estimate = dollars(entry.charged.cost), dollars(entry.replaces.cost)
            return f"A call that was cut off reported its cost: {actual}, not {estimate}.", "quiet"
        case e.RequestOpened(request_kind="alert"):
            return entry.summary, "bad"
        case e.RequestDecided(verdict="continue" | "acknowledge"):
            return f"{entry.by} {PAST_TENSE[entry.verdict]}{because(entry.reason)}", "quiet"
        case e.LateReceipt():
            return f"A late answer to an earlier call: {entry.text[:300]}", "quiet"
    return None


def mail_of(entry: e.Entry) -> dict[str, Any] | None:
    """Return the mail that an entry brought, if any."""
    match entry:
        case e.RunStarted() if "trigger" in entry.labels and len(entry.input) < 50_000:
            return mail_in(entry.input)
        case e.EventArrived() if entry.mailbox:
            return mail_in(entry.data)
    return None
