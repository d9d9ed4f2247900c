"""The built-in tool `finish`, and the checks that a claim of success must pass."""

from typing import Any

from runs.config.agent import CheckConfig
from runs.core.cel import expressions
from runs.core.decide.moves import AskJudge
from runs.core.format import entries as e
from runs.core.json_schema import schemas
from runs.core.state.call_state import Call
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.doors import recorded_world
from runs.execution import tree_calls
from runs.execution.claimed_run import ClaimedRun
from runs.visibility import Audience


def finish(run: ClaimedRun, call: Call, outcome: Any, output: Any) -> AskJudge | None:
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
        refute(run, call, "", f"The `output` of `finish` does not fit its schema: {problem}")
    elif outcome == "done" and call.lookups.checks_seen < len(agent.checks) and _can_check(run):
        return _check(run, call, agent.checks[call.lookups.checks_seen], output)
    else:
        writer.resolve(call, "ok", "Recorded.")
        result, passed = jsontext.dumps(output), call.lookups.checks_passed
        by_a_judge = {check.name for check in agent.checks if check.judge}
        judged = tuple(name for name in passed if name in by_a_judge)
        writer.add(e.OutcomeClaimed(outcome=outcome, result=result, checks=passed, judged=judged))
    return None


def _can_check(run: ClaimedRun) -> bool:
    """A check would look in vain for an effect that was only pretended."""
    setup = run.state.setup
    return not recorded_world.has_left_the_records(run) if setup.replays else not setup.is_dry_run


def _check(run: ClaimedRun, call: Call, check: CheckConfig, output: Any) -> AskJudge | None:
    """Make one move of a check, or return the move that asks its judge."""
    known = {"output": output}
    known["input"] = run.input_for(check.expressions, len(run.state.relations.above))
    if any("receipts" in expressions.variables(source) for source in check.expressions):
        known["receipts"] = run.receipts()
    try:
        if check.when and not expressions.holds(check.when, **known):
            run.writer.add(e.CheckRan(call=call.id, name=check.name, passed=None))
        elif check.expect:
            _test(run, call, check, check.expect, known)
        else:
            return AskJudge(call)
    except expressions.ExpressionError as error:
        why = _visible_evidence(run, check, str(error))
        refute(run, call, check.name, f"The check “{check.name}” could not pass: {why}")
    return None


def _test(
    run: ClaimedRun, call: Call, check: CheckConfig, expect: str, known: dict[str, Any]
) -> None:
    """Propose a check's look-up, or record whether its condition holds."""
    writer = run.writer
    if check.tool and not call.lookups.result_seq:
        arguments = expressions.evaluate_each(check.arguments, **known)
        return writer.add(writer.propose(check.tool, arguments, serves=call.id))
    if check.tool and getattr(writer.entry(call.lookups.result_seq), "is_unrecorded", False):
        return writer.add(e.CheckRan(call=call.id, name=check.name, passed=None))
    if check.tool:
        known["result"] = run.lookup_result(call)
    if expressions.holds(expect, **known):
        return writer.add(e.CheckRan(call=call.id, name=check.name, passed=True))
    names = {
        "result": f"{check.tool} answered",
        "receipts": "The receipts are",
        "output": "The output is",
    }
    seen = [name for name in names if name in expressions.variables(expect)]
    evidence = " ".join(f"{names[n]}: {shorten(expressions.as_text(known[n]), 600)}" for n in seen)
    failed = f"The check “{check.name}” failed: `{expect}` is false."
    return refute(
        run, call, check.name, f"{failed} {_visible_evidence(run, check, evidence)}".strip()
    )


def _visible_evidence(run: ClaimedRun, check: CheckConfig, text: str) -> str:
    """Return a check's evidence, unless this run's viewers may not see where it came from.

    `receipts` includes those of the runs below, whose agents may be closed to these viewers.
    """
    reads_receipts = any("receipts" in expressions.variables(each) for each in check.expressions)
    below = tree_calls.below(run.writer.run_id) if reads_receipts else []
    return Audience(run.state.agent, run.catalog).quote(text, of_runs=below)


def refute(run: ClaimedRun, call: Call, name: str, evidence: str) -> None:
    """Record a failed check, and refuse the call of `finish` with the evidence."""
    for entry in refusal(call, name, evidence):
        run.writer.add(entry)


def refusal(call: Call, name: str, evidence: str) -> list[e.Entry]:
    """Return the entries that `refute` adds."""
    text = f"Not finished. {evidence}\nPut that right and finish again, or finish as impossible."
    return [
        e.CheckRan(call=call.id, name=name, passed=False, evidence=evidence),
        e.CallResolved(call=call.id, resolution="refused", text=text),
    ]
