"""What the request for an approval holds: its facts, its voters and its expiry."""

from dataclasses import asdict
from typing import Any

from runs import journal
from runs.core.format import entries as e
from runs.core.format.request_keys import MAIL, NOTE
from runs.core.format.workspaces import PUSH
from runs.core.state.call_state import Call
from runs.core.tools import run_values
from runs.doors import flow_questions, previews
from runs.doors.admission.judging import Admission
from runs.execution import provenance
from runs.execution.context import RunContext
from runs.system import clock


def facts(run: RunContext, call: Call, admission: Admission) -> dict[str, Any]:
    """Return what an approval's card shows beside the call, and who must vote on it."""
    why = admission.why or "No rule stops these arguments."
    if call.approval.digest and e.LAPSED not in admission.entry.asks:
        is_target = call.lookups.preview and call.lookups.preview.watched not in call.approval.asks
        changed = "Its target" if is_target else "Its tool or rules"
        if admission.entry.asks.keys() & {e.EVENT, e.REPEAT}:
            changed = "Something"
        why = f"{changed} changed after it was approved, so it is asked again. {why}"
    if call.is_effect and run.state.left.effects < 1 and not call.attempts.possible_arrivals:
        why = f"{why} The run has no effects left, so it will also need more budget."
    rules = run.catalog.document.rules
    # A rule's time to escalate runs from when it first asked about this call.
    since = {
        each["rule"]: each["since"] for each in (call.approval.quorum or {}).get("requires", [])
    }
    now = clock.to_datetime(run.writer.now()).isoformat()
    asking = [name for name in admission.entry.asks if name in rules]
    requires = [asdict(rules[name].requirement(name, since.get(name, now))) for name in asking]
    return {
        "why": why,
        "rules": admission.entry.asks,
        "requires": requires,
        "is_editable": call.is_editable,
        "started_by": run.state.setup.started_by,
        **({"directory": call.directory} if call.directory else {}),
        **({"was_sent": True} if call.attempts.possible_arrivals else {}),
        **({"may_repeat": admission.related} if admission.related else {}),
        **{
            key: text
            for key, text in (call.admitted.request or {}).items()
            if key in (run_values.IN_REQUEST, PUSH, MAIL, NOTE)
        },
        **_sources(run, call),
        **previews.for_card(run, call, run.catalog.tools.get(call.tool)),
        **(flow_questions.for_card(run, call) if e.NODE in admission.entry.asks else {}),
    }


def _sources(run: RunContext, call: Call) -> dict[str, Any]:
    """Return the facts about where the call's values came from.

    A caller that has read nothing through its run has all its values from elsewhere, so it is no
    warning that one appears nowhere.
    """
    traced = provenance.for_card(run.writer, call, run.catalog.tools.get(call.tool))
    if not (call.is_for_caller and traced) or _has_other_reads(run, call):
        return traced
    return traced | {"sources": [each for each in traced["sources"] if each["found"]]}


def _has_other_reads(run: RunContext, call: Call) -> bool:
    reads = journal.read(
        run.writer.run_id, kinds=[e.CallAdmitted], mentioning='"effect":"read"', limit=1
    )
    return any(isinstance(x, e.CallAdmitted) and x.call != call.id for _, _, x in reads)


def expiry_by_rule(run: RunContext, admission: Admission) -> int | None:
    """Return the earliest expiry that an asking rule or node sets, if any does."""
    asking = [
        rule for name, rule in run.catalog.document.rules.items() if name in admission.entry.asks
    ]
    waits = [rule.expires_seconds for rule in asking if rule.expires_seconds]
    if (node := admission.entry.asks.get(e.NODE)) and (
        wait := run.flow.nodes[node].expires_seconds
    ):
        waits.append(wait)
    return run.writer.now() + int(min(waits) * 1000) if waits else None
