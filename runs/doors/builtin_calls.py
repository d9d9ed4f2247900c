"""Performing the built-in tools. Their calls pass admission like any other, but send nothing."""

from typing import Any

from approvals.request_kinds import RequestKind
from runs.config.agent import CheckConfig
from runs.core.cel import expressions
from runs.core.conversation import builtin_tools
from runs.core.format import entries as e
from runs.core.json_schema import schemas
from runs.core.state.call_state import Call, Phase
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.doors import admission, delegation, loading
from runs.execution import tree_calls
from runs.execution.claimed_run import ClaimedRun
from runs.visibility import Audience

_LOADING = {
    builtin_tools.READ_RESULT: loading.read_result,
    builtin_tools.FIND_TOOLS: loading.find_tools,
    builtin_tools.LOAD_SKILL: loading.load_skill,
}


def perform(run: ClaimedRun, call: Call) -> None:
    """Make the next move of a built-in tool's call, after confirming its admission."""
    writer, arguments = run.writer, jsontext.parse(call.arguments)
    if call.phase is Phase.SLEEPING:
        is_early = writer.now() < call.attempts.not_before
        text = "A message woke you early." if is_early else f"Slept {arguments['seconds']} seconds."
        if call.awaits_mail:
            has_news = run.state.conversation.has_unread_message
            text = "Something has come in." if has_news else "The time is up, and no answer came."
        writer.resolve(call, "ok", text)
    elif not admission.confirm(run, call):
        return
    elif call.tool == builtin_tools.ASK_NODE:
        writer.resolve(call, "ok", call.arguments)
    elif call.tool == builtin_tools.ASK_HUMAN:
        writer.ask(RequestKind.QUESTION, arguments["question"], call=call, expires_at=run.expiry())
    elif call.awaits_mail and run.state.setup.is_dry_run:
        writer.resolve(call, "simulated", "This is a dry run, so no answer can come.")
    elif call.tool == builtin_tools.SLEEP or call.awaits_mail:
        writer.add(
            e.CallSleeping(call=call.id, until=writer.now() + int(arguments["seconds"] * 1000))
        )
    elif call.tool == builtin_tools.FINISH:
        _finish(run, call, arguments["outcome"], arguments.get("output"))
    elif call.tool == builtin_tools.DELEGATE:
        delegation.delegate(run, call, arguments)
    elif load := _LOADING.get(call.tool):
        load(run, call, arguments)
    else:
        writer.resolve(call, "refused", "Name the tool itself in `use_tool`.")


def _finish(run: ClaimedRun, call: Call, outcome: Any, output: Any) -> None:
    """Accept or refuse a call of `finish`, or run its next check.

    The model's claim is not evidence: the output's schema and the checks decide, one move each.
    """
    writer, state, agent = run.writer, run.state, run.agent
    if state.outcome:
        writer.resolve(call, "refused", "An earlier `finish` in this turn already counts.")
    elif state.conversation.has_unread_message and not state.is_flow:
        news = (
            "an event has come in"
            if state.conversation.unread_event
            else "a person has written to you"
        )
        writer.resolve(call, "refused", f"Not finished: {news}. Read that first.")
    elif outcome == "done" and state.conversation.turn_went_wrong:
        text = "Not finished: another call of this turn did not succeed. Read its result first."
        writer.resolve(call, "refused", text)
    elif outcome == "done" and (problem := schemas.problem(agent.output_schema or {}, output)):
        _refute(run, call, "", f"The `output` of `finish` does not fit its schema: {problem}")
    elif (
        outcome == "done"
        and call.lookups.checks_seen < len(agent.checks)
        and not state.setup.is_dry_run
    ):
        _check(run, call, agent.checks[call.lookups.checks_seen], output)
    else:
        writer.resolve(call, "ok", "Recorded.")
        result = jsontext.dumps(output)
        writer.add(
            e.OutcomeClaimed(outcome=outcome, result=result, checks=call.lookups.checks_passed)
        )


def _check(run: ClaimedRun, call: Call, check: CheckConfig, output: Any) -> None:
    """Make one move of a check: skip it, propose its look-up, or record how it ended."""
    writer, known = run.writer, {"output": output}
    known["input"] = run.input_for(check.expressions, len(run.state.relations.above))
    if any("receipts" in expressions.variables(source) for source in check.expressions):
        known["receipts"] = run.receipts()
    try:
        if check.when and not expressions.holds(check.when, **known):
            return writer.add(e.CheckRan(call=call.id, name=check.name, passed=None))
        if check.tool and not call.lookups.result_seq:
            arguments = expressions.evaluate_each(check.arguments, **known)
            return writer.add(writer.propose(check.tool, arguments, serves=call.id))
        if check.tool:
            known["result"] = run.lookup_result(call)
        if expressions.holds(check.expect, **known):
            return writer.add(e.CheckRan(call=call.id, name=check.name, passed=True))
    except expressions.ExpressionError as error:
        why = _visible_evidence(run, check, str(error))
        return _refute(run, call, check.name, f"The check “{check.name}” could not pass: {why}")
    seen = [
        name
        for name in ("result", "receipts", "output")
        if name in expressions.variables(check.expect)
    ]
    names = {
        "result": f"{check.tool} answered",
        "receipts": "The receipts are",
        "output": "The output is",
    }
    evidence = " ".join(f"{names[n]}: {shorten(expressions.as_text(known[n]), 600)}" for n in seen)
    failed = f"The check “{check.name}” failed: `{check.expect}` is false."
    return _refute(
        run, call, check.name, f"{failed} {_visible_evidence(run, check, evidence)}".strip()
    )


def _visible_evidence(run: ClaimedRun, check: CheckConfig, text: str) -> str:
    """Return a check's evidence, unless this run's viewers may not see where it came from.

    `receipts` includes those of the runs below, whose agents may be closed to these viewers.
    """
    reads_receipts = any("receipts" in expressions.variables(each) for each in check.expressions)
    below = tree_calls.below(run.writer.run_id) if reads_receipts else []
    return Audience(run.state.agent, run.catalog).quote(text, of_runs=below)


def _refute(run: ClaimedRun, call: Call, name: str, evidence: str) -> None:
    """Record a failed check, and refuse the call of `finish` with the evidence."""
    run.writer.add(e.CheckRan(call=call.id, name=name, passed=False, evidence=evidence))
    advice = "Put that right and finish again, or finish as impossible."
    run.writer.resolve(call, "refused", f"Not finished. {evidence}\n{advice}")
