"""Giving the rules their variables, and asking them about a call."""

from typing import Any

from runs.core.cel import expressions
from runs.core.state.call_state import Call
from runs.core.tools import rules
from runs.core.tools.call_searches import searches_in
from runs.doors import previews
from runs.doors.admission.refusal import Refused
from runs.execution import tree_calls, workspace_changes
from runs.execution.context import RunContext
from runs.system import clock
from runs.visibility import Audience


def ruling_on(
    run: RunContext,
    call: Call,
    arguments: Any,
    default: rules.Then,
    *,
    without_preview: bool = False,
) -> rules.Ruling:
    """Return what the rules in force say about a call. Raises `Refused` if one denies it."""

    def variable(name: str, rule: rules.Rule) -> Any:
        if name == "preview":
            return previews.value(run, call.lookups.preview)
        if name == "calls":
            when = rule.when or ""
            searches = searches_in(when, args=arguments, tool=call.tool)
            return run.calls_before(
                call, rule.level, with_results="result" in when, searches=searches
            )
        if name == "sources":
            return run.sources_of(call, expressions.part_read(rule.when or "", name, arguments))
        if name == "workspace":
            tool = run.catalog.tools.get(call.tool)
            return workspace_changes.for_rule(run.state, call, tool, arguments)
        if name == "input":
            return run.input_at(rule.level)
        return {"args": arguments, "tool": call.tool}[name]

    def explain(rule: rules.Rule, error: Exception) -> str:
        """Return the error's text, unless it could quote the call of a closed agent."""
        reads_calls = "calls" in expressions.variables(rule.when or "true")
        others = tree_calls.others(run.root, None, run.writer.run_id) if reads_calls else []
        is_seen = Audience(run.state.agent, run.catalog).may_see_runs(others)
        return str(error) if is_seen else "could not be evaluated"

    in_force = run.catalog.rules_for(
        run.state.agents, call.tool, clock.to_datetime(run.writer.now())
    )
    # A backtest has no workspace, only the answers of one.
    lacking = {*["preview"] * without_preview, *["workspace"] * bool(run.state.setup.replays)}
    if lacking:
        in_force = [r for r in in_force if not lacking & expressions.variables(r.when or "true")]
    ruling = rules.rule_on(in_force, variable, default, explain)
    if ruling.then == "deny":
        raise Refused(
            f"Not sent: denied by the {ruling.why}. Do not try to get around it.", "denied"
        )
    return ruling
