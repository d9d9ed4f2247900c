"""Trying a rule against past calls, before anyone relies on it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from approvals.actors import Actor, Permission
from runs import journal
from runs.config import catalog, references
from runs.config.document import Document
from runs.config.problems import InvalidDocument
from runs.config.rule import RuleConfig
from runs.core.cel import expressions
from runs.core.format import entries as e
from runs.core.state.fold import refold
from runs.core.tools import call_history, rules
from runs.core.tools.call_history import CallHistory
from runs.core.tools.call_searches import searches_in
from runs.core.values import jsontext
from runs.execution import provenance, workspace_changes
from runs.models import Output, Run

RUNS = 500
EXAMPLES = 20
NAME = "this-rule"


@dataclass(frozen=True)
class Match:
    """A past call that the rule on trial matches."""

    run: Run
    tool: str
    arguments: Any
    # What became of the call: a rule's `verdict`, or "edited".
    verdict: str


@dataclass
class Trial:
    """What trying a rule against past calls found."""

    runs: int = 0
    calls: int = 0
    unevaluable: int = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    # Matches on which people or the rules of the time disagreed with the rule on trial.
    disagreements: list[Match] = field(default_factory=list)

    @property
    def matched(self) -> int:
        return self.verdicts.total()


def rule_try(actor: Actor, rule: RuleConfig) -> Trial:
    """Judge the calls of the latest runs by a rule, and return how it compares with what happened.

    Each call is judged as it was proposed, with what was known by then.
    """
    actor.require(Permission.CONFIGURE)
    # A rule is best tried before it is switched on.
    config, rule = catalog.current(), rule.model_copy(update={"enabled": True})
    with_rule = Document(rules={NAME: rule}).merged_into(config.document)
    if problems := list(references.broken(with_rule, config.encrypted_secrets)):
        raise InvalidDocument(problems)
    agents = [agent for agent in config.runnable if rule.covers_agent(agent)]
    runs = Run.objects.filter(agent__in=agents, dry_run=False).only("agent", "title", "input_json")
    against = ("declined", "edited", "denied") if rule.then == "allow" else ("approved", "allowed")
    trial = Trial()
    for run in runs.order_by("-created_at")[:RUNS]:
        trial.runs += 1
        for match in _matches(run, rule, trial):
            trial.verdicts[match.verdict] += 1
            if match.verdict in against and len(trial.disagreements) < EXAMPLES:
                trial.disagreements.append(match)
    return trial


def _matches(run: Run, rule: RuleConfig, trial: Trial) -> Iterator[Match]:
    """Yield the calls of one run that the rule matches, and count all judged calls in `trial`."""

    def output(digest: str) -> str:
        return Output.objects.get(run=run, digest=digest).text

    def variable(name: str, asking: rules.Rule) -> Any:
        when, known = asking.when or "", {"args": jsontext.parse(call.arguments), "tool": call.tool}
        if name == "calls":
            searches = searches_in(when, **known)
            return calls.calls_before(call.call, with_results="result" in when, searches=searches)
        if name == "sources":
            read = expressions.part_read(when, name, known["args"])
            return provenance.for_rule(journal.JournalWriter(run), call.call, read)
        if name == "workspace":
            then = refold(journal.read(run.id, upto=ruled_at - 1))
            tool = catalog.current().tools.get(call.tool)
            return workspace_changes.for_rule(then, then.call(call.call), tool, known["args"])
        if name != "preview":
            return run.input if name == "input" else known[name]
        if not (digest := previews.get(call.call)):
            raise expressions.ExpressionError("needs a preview, and none was read")
        return jsontext.parse(output(digest))

    calls, unjudged, matched, edited = CallHistory(output), {}, [], set()
    previews: dict[str, str | None] = {}
    # Try it as a rule that asks: such a rule also matches when it cannot be evaluated, and says so.
    candidate = [rules.Rule(NAME, "", rule.when, "ask")]
    for seq, _, entry in journal.read(run.id, kinds=[*call_history.KINDS, e.CallPreviewed]):
        if isinstance(entry, e.CallProposed) and rule.covers(run.agent, entry.tool):
            if not entry.serves:
                unjudged[entry.call] = entry
        elif isinstance(entry, e.CallPreviewed):
            previews[entry.call] = entry.output
        elif isinstance(entry, e.CallEdited):
            edited.add(entry.call)
        elif proposed := unjudged.pop(_call_ruled_on(entry), None):
            call, ruled_at, trial.calls = proposed, seq, trial.calls + 1
            ruling = rules.rule_on(candidate, variable, "allow")
            trial.unevaluable += ruling.is_unsure
            if ruling.then == "ask" and not (ruling.is_unsure and rule.then == "allow"):
                matched.append(call)
        calls.add(entry)
    for each in matched:
        verdict = "edited" if each.call in edited else calls.verdict_of(each.call)
        yield Match(run, each.tool, jsontext.parse(each.arguments), verdict)


def _call_ruled_on(entry: e.Entry) -> str:
    """Return the id of the call that this entry shows to have been ruled on, or else ""."""
    match entry:
        case e.CallAdmitted() | e.CallResolved(resolution="denied" | "duplicate"):
            return entry.call
    return ""
