"""Starting and stopping backtests, and keeping sets of runs for them."""

import re
import uuid
from collections.abc import Collection
from decimal import ROUND_DOWN, ROUND_UP, Decimal
from functools import partial
from typing import Annotated, Any

from django.db import transaction
from django.db.models import Count, QuerySet
from pydantic import BeforeValidator, Field, StrictBool

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, NotFound
from runs import access
from runs.config import catalog, drafts, prompts, versions
from runs.config.catalog import Catalog, Version
from runs.config.fields import NAME_PATTERN, NAME_RULE, Limits, Strict, Text
from runs.core.format.budget import MILLION, Spend, dollars
from runs.core.format.status import ENDED
from runs.core.values.sentences import counted, shorten
from runs.launch import starting
from runs.limits import pools
from runs.models import Backtest, BacktestCase, Run, SavedRun
from runs.proving import backtesting, reports
from runs.reports import audit
from runs.system import clock
from runs.visibility import Viewer

MOST_RUNS = 5000
Ids = Collection[uuid.UUID | str]


def _in_dollars(budget: Any) -> Any:
    return {"cost": budget} if isinstance(budget, int | float | Decimal | str) else budget


class NewBacktest(Strict):
    agent: Text
    runs: tuple[Text, ...] = Field(default=(), max_length=MOST_RUNS)
    set: Text | None = Field(default=None, description="A saved set, whose runs are added.")
    budget: Annotated[Limits, BeforeValidator(_in_dollars)] = Field(
        default=Limits(),
        description="For all cases together. `cost` defaults to twice the projection, plus $1.",
    )
    with_live: StrictBool = Field(default=False, description="Also try the live version.")


@transaction.atomic
def backtest_start(actor: Actor, new: NewBacktest) -> Backtest:
    """Start trying an agent's draft on past runs, and return the backtest."""
    actor.require(Permission.RESUME)
    starting.agent_for(actor, new.agent)
    config = catalog.current()
    tried = [drafts.usable_draft(config, new.agent), *[config.live[new.agent]] * new.with_live]
    saved = set_runs(actor, new.agent, new.set).values_list("id", flat=True) if new.set else ()
    sources = _past_runs(actor, new.agent, [*new.runs, *saved])
    projected = projected_cost(sources, tried)
    budget = {"cost": str(default_budget(new.agent, projected))} | new.budget.named()
    budget.pop("effects", None)
    for pool, most in _spare_in_pools(new.agent).items():
        if Decimal(str(budget["cost"])) > most or not most:
            half = f"A backtest may take half of what is left in the pool {pool}: {dollars(most)}."
            raise Conflict("pool", f"{half} Lower its budget, or raise the pool's limit.")
    backtest = Backtest.objects.create(
        id=uuid.uuid4(),
        agent=new.agent,
        version=tried[0].number,
        live_version=tried[1].number if new.with_live else None,
        prompts={each.number: prompts.store_prompt(config, each.agent) for each in tried},
        budget=budget,
        projected=projected,
        started_by=actor.name,
        created_at=clock.moment(),
    )
    BacktestCase.objects.bulk_create(
        BacktestCase(backtest=backtest, source=run.id, is_live=is_live)
        for run in sources
        for is_live in (False, True)[: len(tried)]
    )
    what = f"version {backtest.version} of {new.agent} on {counted(len(sources), 'run')}"
    audit.of_person(actor, "rollout", f"Started a backtest of {what}", agent=new.agent)
    backtesting.advance(backtest.id)
    return backtest_get(actor, backtest.id)


def backtest_stop(actor: Actor, backtest_id: uuid.UUID | str) -> Backtest:
    """Stop a backtest, and return it. The cases that have not ended count as incomplete."""
    actor.require(Permission.RESUME)
    backtest = backtest_get(actor, backtest_id)
    running = Backtest.objects.filter(id=backtest.id, state=Backtest.State.RUNNING, detail="")
    running.update(detail=f"{actor.name} stopped it.")
    # The first cancels the open cases, and the second takes them in.
    backtesting.advance(backtest.id)
    backtesting.advance(backtest.id)
    return backtest_get(actor, backtest.id)


def backtests_for(actor: Actor) -> QuerySet[Backtest]:
    """Return the backtests that the actor may see."""
    actor.require(Permission.SEE_ALL)
    return Backtest.objects.exclude(agent__in=Viewer(actor).hidden_agents)


def backtest_get(actor: Actor, backtest_id: uuid.UUID | str) -> Backtest:
    """Return the backtest with this id. Raises `NotFound` if it is missing or hidden."""
    if backtest := backtests_for(actor).filter(id=access.parsed_id(backtest_id)).first():
        return backtest
    raise NotFound("not_found", "There is no such backtest, or it is not yours to see.")


def backtest_report(actor: Actor, backtest_id: uuid.UUID | str) -> reports.Report:
    """Return a backtest's result so far, as the actor may see it."""
    return reports.of(actor, backtest_get(actor, backtest_id))


def testable_runs(actor: Actor, agent: str) -> QuerySet[Run]:
    """Return the runs on which an agent's draft can be tried, newest first."""
    runs = access.runs_for(actor).filter(agent=agent, kind=Run.Kind.LOOP, state__in=ENDED)
    runs = runs.filter(backtest=None).exclude(version=None)
    return runs.defer("input_json", "output_json").order_by("-created_at")


def projected_cost(sources: list[Run], tried: list[Version]) -> Decimal:
    """Return what the past runs would have cost at the prices of each of these versions."""
    models, total = catalog.current().any_model, Decimal(0)
    numbers = {run.version for run in sources}
    was = {n: models[versions.numbered(sources[0].agent, n).agent.model] for n in numbers if n}
    for run in sources:
        spent, old = Spend.from_json(run.spent), was[run.version or 0].prices
        for new in (models[each.agent.model].prices for each in tried):
            total += Spend.from_json(run.spent_below).cost
            if old.input + old.output:
                total += spent.cost * (new.input + new.output) / (old.input + old.output)
            else:
                total += spent.tokens * new.input / MILLION
    return round(total, 8)


def default_budget(agent: str, projected: Decimal) -> Decimal:
    """A model call reserves its worst case, so even the last case needs more than it will cost."""
    ample = (2 * projected + 1).quantize(Decimal("0.01"), ROUND_UP)
    return min([ample, *_spare_in_pools(agent).values()])


def _spare_in_pools(agent: str) -> dict[str, Decimal]:
    """Return what a backtest may take from each pool of cost, so that live runs keep the rest."""
    config, spare = catalog.current(), {}
    running = list(Backtest.objects.filter(state=Backtest.State.RUNNING))
    for pool in pools.Pool.all(config):
        draws_on_it = partial(_draws_on, config, pool)
        if pool.config.cost is not None and draws_on_it(agent):
            others = (each for each in running if draws_on_it(each.agent))
            held = sum(
                Decimal(str(x.budget["cost"])) - Spend.from_json(x.spent).cost for x in others
            )
            half = max(Decimal(0), pools.left(pool.share(Decimal(0))) - held) / 2
            spare[pool.name] = half.quantize(Decimal("0.0001"), ROUND_DOWN)
    return spare


def _draws_on(config: Catalog, pool: pools.Pool, agent: str) -> bool:
    """Whether a pool covers an agent, or any that it or its draft can reach by delegating."""
    draft = config.drafts.get(agent)
    reached = [agent, *(draft.agent.delegates if draft else ())]
    for name in reached:
        reached += [each for each in config.any_agent[name].delegates if each not in reached]
    return any(map(pool.config.covers_agent, reached))


@transaction.atomic
def set_add(actor: Actor, agent: str, name: str, run_ids: Ids) -> None:
    """Add runs to one of an agent's saved sets, which keeps them from being purged."""
    actor.require(Permission.RESUME)
    starting.agent_for(actor, agent)
    if not re.fullmatch(NAME_PATTERN, name):
        raise Invalid("invalid_name", f"For a set's name, use {NAME_RULE}.")
    runs = _past_runs(actor, agent, run_ids)
    SavedRun.objects.bulk_create((SavedRun(name=name, run=r) for r in runs), ignore_conflicts=True)
    if set_runs(actor, agent, name).count() > MOST_RUNS:
        raise Invalid("too_many", f"A set has up to {MOST_RUNS:,} runs.")
    added = f"Added {counted(len(runs), 'run')} to the set {name} of {agent}"
    audit.of_person(actor, "rollout", added, agent=agent)


@transaction.atomic
def set_delete(actor: Actor, agent: str, name: str) -> None:
    """Delete a saved set. Its runs stay, until their agent's retention purges them."""
    actor.require(Permission.RESUME)
    SavedRun.objects.filter(name=name, run__in=set_runs(actor, agent, name).values("id")).delete()
    audit.of_person(actor, "rollout", f"Deleted the set {name} of {agent}", agent=agent)


def sets_for(actor: Actor, agent: str) -> dict[str, int]:
    """Return the size of each of an agent's saved sets, by name."""
    saved = SavedRun.objects.filter(run__in=access.runs_for(actor).filter(agent=agent).values("id"))
    return dict(saved.order_by("name").values_list("name").annotate(Count("id")))


def set_runs(actor: Actor, agent: str, name: str) -> QuerySet[Run]:
    """Return the runs of a saved set that have ended. Raises `NotFound`."""
    if name not in sets_for(actor, agent):
        raise NotFound("not_found", f"{agent} has no saved set {shorten(name, 80)}.")
    members = SavedRun.objects.filter(name=name).values("run")
    return testable_runs(actor, agent).filter(id__in=members)


def _past_runs(actor: Actor, agent: str, run_ids: Ids) -> list[Run]:
    """Return these runs in order, kept from a purge until the transaction ends."""
    given = {access.parsed_id(each): each for each in run_ids}
    if not 0 < len(given) <= MOST_RUNS:
        raise Invalid("invalid", f"Choose from 1 to {MOST_RUNS:,} past runs.")
    usable = testable_runs(actor, agent).filter(id__in=given)
    found = {run.id: run for run in usable.order_by("created_at").select_for_update(no_key=True)}
    for missing in (each for each in given if each not in found):
        run = access.run_get(actor, given[missing])
        why = "has not ended" if run.state not in ENDED else "is not one that its model made here"
        why = why if run.agent == agent else f"belongs to {run.agent}, and not to {agent}"
        raise Invalid("invalid_run", f"The run {run.id} {why}.")
    return [found[each] for each in given]
