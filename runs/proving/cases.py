"""Starting the run of one case of a backtest, and comparing it with its past run."""

import uuid
from collections import Counter
from dataclasses import replace
from decimal import Decimal

from runs import journal
from runs.config import catalog, versions
from runs.config.catalog import Version
from runs.core.format import entries as e
from runs.core.format.budget import DIMENSIONS, Spend
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.tools.comparison import Comparison, Made, Side
from runs.core.tools.recording import Recording
from runs.core.values.sentences import shorten
from runs.execution import tree_calls
from runs.launch import starting
from runs.models import Backtest, Run
from runs.visibility import Audience

# A run that fails for one of these has shown what its version does. Any other failure has not.
_ITS_OWN_DOING = (Reason.IMPOSSIBLE, Reason.STUCK, Reason.REFUSAL, Reason.MAX_TOKENS, *DIMENSIONS)


def budget_for(source: Run, version: Version) -> Spend:
    """Return the version's budget, or the past run's if people gave that one its own."""
    its_own = Spend.from_json(source.budget)
    usual = catalog.agent_version(journal.opening(source.id).agent_version).full_budget
    return version.agent.full_budget if its_own == usual or source.parent_id else its_own


def likely_need(source: Run) -> Spend:
    """Return twice what a past run spent, and room for its largest reservation on top."""
    spent = Spend.from_json(source.spent) + Spend.from_json(source.spent_below)
    last = journal.read(source.id, kinds=[e.ModelCalled], backwards=True, limit=1)
    reserved = (each.entry.reserved for each in last if isinstance(each.entry, e.ModelCalled))
    return sum(reserved, spent + spent + Spend(seconds=Decimal(60)))


def start(backtest: Backtest, source: Run, number: int, budget: Spend) -> uuid.UUID:
    """Start a dry run of one version on a past run's task, and return its id."""
    version = versions.numbered(backtest.agent, number)
    first, *second = (record.entry for record in journal.read(source.id, upto=2))
    assert isinstance(first, e.RunStarted)
    started = replace(
        first,
        agent_version=version.digest,
        prompt=backtest.prompts[str(number)],
        budget=budget,
        labels={},
        is_dry_run=True,
        above=(),
        replays=str(source.id),
    )
    inherited = [replace(x, workspaces={}) for x in second if isinstance(x, e.Inherited)]
    model = catalog.current().any_model[version.agent.model]
    return starting.begin(
        started,
        *inherited,
        version=number,
        backtest=backtest.id,
        link=source.link,
        is_practice=source.is_practice,
        model_label=model.label or "",
    )


def compare(source: Run, run: Run) -> Comparison:
    """Return what a case's run, which has ended, did beside what its past run did."""
    (before, recorded), (after, replayed) = _side(source), _side(run)
    gap = _gap(run, recorded, replayed) or _out_of_reach(run, before, after, replayed)
    return Comparison(before, after, gap)


def _side(top: Run) -> tuple[Side, dict[Run, Recording]]:
    tree = Run.objects.filter(id__in=tree_calls.with_below(top.id)).order_by("created_at")
    tree = tree.only("agent", "spent", "state", "reason")
    recordings, effects, spent = {}, [], Spend()
    for run in tree:
        recordings[run] = recording = Recording()
        recording.add(str(run.id), (record.entry for record in journal.read(run.id)))
        spent += Spend.from_json(run.spent)
        effects += [
            Made(each.name, run.agent, each.tool, each.arguments, each.summary, each.verdict)
            for each in recording.calls
            if each.is_an_attempted_effect
        ]
    broke_off = any(r.state != Status.SUCCEEDED and r.reason != Reason.IMPOSSIBLE for r in tree)
    side = Side(top.state, top.detail, spent.steps, spent.cost, tuple(effects), broke_off)
    return side, recordings


def _gap(top: Run, recorded: dict[Run, Recording], replayed: dict[Run, Recording]) -> str:
    audience = Audience(top.agent)
    for run, recording in replayed.items():
        for call in recording.calls:
            if getattr(call.ending, "is_unrecorded", False) and not call.is_effect:
                what = shorten(call.summary) if audience.may_see(run.agent) else "a call below it"
                return f"The past run has no answer to: {what}"
        if run.state != Status.SUCCEEDED and run.reason not in _ITS_OWN_DOING:
            return top.detail if run == top else "A run below it did not get to its end."
    had = next(iter(recorded.values())).news
    if len(replayed[top].news) < len(had):
        return "It ended before a message or an event that the past run got."
    return ""


def _out_of_reach(top: Run, before: Side, after: Side, replayed: dict[Run, Recording]) -> str:
    """Return why a past effect may be absent through no merit of the version, if one may.

    After a bad night its tool is often disabled or denied, and that will be taken back.
    """
    fewer = Counter((x.agent, x.tool) for x in before.effects)
    fewer -= Counter((x.agent, x.tool) for x in after.effects)
    config, audience = catalog.current(), Audience(top.agent)
    for run, recording in replayed.items():
        agent = catalog.agent_version(journal.opening(run.id).agent_version)
        for tool in (tool for name, tool in fewer if name == run.agent and agent.grants(tool)):
            what = tool if audience.may_see(run.agent) else "a tool below it"
            if tool not in config.tools or not config.tools[tool].enabled:
                return f"It could not call {what}, which is disabled or deleted."
            if any(call.tool == tool and call.was_refused for call in recording.calls):
                return f"It still tried {what}, which today's rules or schema refused."
    return ""
