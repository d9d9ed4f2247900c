"""API routes that backtest an agent's draft, and roll it out."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from ninja import Body, Router, Status
from pydantic import BaseModel, Field

from approvals.actors import Actor, Permission
from approvals.errors import NotFound
from console.api.access import TokenAuth
from console.api.schemas import Amounts, Authorized, replies
from runs.actions import backtests, rolling_out
from runs.config import catalog, drafts
from runs.config.fields import Strict
from runs.core.format.budget import Spend, money
from runs.core.tools.comparison import Outcome, Side
from runs.core.values import jsontext
from runs.models import AgentDraft, Backtest
from runs.proving import reports, rollouts
from runs.visibility import Viewer

router = Router(tags=["drafts"])


class CallMade(BaseModel):
    tool: str
    arguments: Any


class CaseOut(BaseModel):
    run: UUID = Field(description="The past run.")
    tried_as: UUID | None = Field(description="The dry run that was made on it.")
    outcome: Outcome
    why_incomplete: str | None
    findings: list[str]
    before: list[CallMade]
    after: list[CallMade]

    @classmethod
    def of(cls, case: reports.CaseReport) -> "CaseOut":
        compared = case.comparison
        return cls(
            run=case.source,
            tried_as=case.run,
            outcome=case.outcome,
            why_incomplete=case.gap or None,
            findings=case.findings,
            before=_calls(compared.before) if compared else [],
            after=_calls(compared.after) if compared else [],
        )


class BacktestOut(BaseModel):
    id: UUID
    agent: str
    version: int
    state: Literal["running", "done", "stopped"]
    detail: str
    budget: dict[str, Any]
    projected_cost: str
    spent: Amounts
    is_clean: bool = Field(description="Nothing differs, except that bad effects are gone.")
    findings: dict[str, int]
    cases: list[CaseOut] = Field(description="One that has not ended yet is `incomplete`.")
    live_cases: list[CaseOut] | None = Field(description="With `with_live`: the live version's.")

    @classmethod
    def of(cls, actor: Actor, backtest: Backtest) -> "BacktestOut":
        report = reports.of(actor, backtest)
        own = ("id", "agent", "version", "state", "detail", "budget")
        return cls(
            **{name: getattr(backtest, name) for name in own},
            projected_cost=money(backtest.projected),
            spent=Amounts(**Spend.from_json(backtest.spent).as_json()),
            is_clean=report.draft.is_clean,
            findings=report.draft.findings,
            cases=[*map(CaseOut.of, report.draft.cases)],
            live_cases=[*map(CaseOut.of, report.live.cases)] if report.live else None,
        )


class RolloutIn(Strict):
    percent: int = Field(ge=0, le=100, strict=True, description="100 publishes, and 0 stops.")
    limits: drafts.RolloutLimits | None = None
    version: int | None = Field(default=None, description="Refuse it unless this is the draft.")


class RolloutOut(BaseModel):
    agent: str
    live: int = Field(description="The number of the live version.")
    draft: int | None
    percent: int
    limits: drafts.RolloutLimits | None
    since: datetime | None
    stopped_because: str | None
    counts: dict[int, dict[str, tuple[int, int]]] = Field(
        description="For each version: the part and the whole of each share of its runs."
    )

    @classmethod
    def of(cls, actor: Actor, name: str) -> "RolloutOut":
        config = catalog.current()
        if name not in Viewer(actor, config).agents() or name not in config.document.agents:
            raise NotFound("not_found", "There is no such agent, or it is not yours to see.")
        row = AgentDraft.objects.filter(agent=name).first()
        return cls(
            agent=name,
            live=config.live[name].number,
            draft=row.definition.version if row else None,
            percent=row.percent if row else 0,
            limits=drafts.RolloutLimits(**row.limits) if row else None,
            since=row.since if row else None,
            stopped_because=(row.stopped_because or None) if row else None,
            counts={each.version: each.counts for each in (row and rollouts.compare(row)) or ()},
        )


@router.post(
    "/backtests",
    response=replies(BacktestOut, 201),
    operation_id="backtest_start",
    auth=TokenAuth(Permission.RESUME),
)
def backtest_start(request: Authorized, body: Body[backtests.NewBacktest]) -> Any:
    """Try an agent's draft on past runs. No tool's service is reached, and nobody is asked."""
    return Status(201, BacktestOut.of(request.auth, backtests.backtest_start(request.auth, body)))


@router.get(
    "/backtests/{id}",
    response=replies(BacktestOut),
    operation_id="backtest_get",
    auth=TokenAuth(Permission.SEE_ALL),
)
def backtest_get(request: Authorized, id: str) -> BacktestOut:
    return BacktestOut.of(request.auth, backtests.backtest_get(request.auth, id))


@router.post(
    "/backtests/{id}/stop",
    response=replies(BacktestOut),
    operation_id="backtest_stop",
    auth=TokenAuth(Permission.RESUME),
)
def backtest_stop(request: Authorized, id: str) -> BacktestOut:
    """The cases that have not ended count as incomplete."""
    return BacktestOut.of(request.auth, backtests.backtest_stop(request.auth, id))


@router.get(
    "/agents/{name}/rollout",
    response=replies(RolloutOut),
    operation_id="rollout_get",
    auth=TokenAuth(Permission.SEE_ALL),
)
def rollout_get(request: Authorized, name: str) -> RolloutOut:
    return RolloutOut.of(request.auth, name)


@router.post(
    "/agents/{name}/rollout",
    response=replies(RolloutOut),
    operation_id="rollout_set",
    auth=TokenAuth(Permission.HALT),
)
def rollout_set(request: Authorized, name: str, body: Body[RolloutIn]) -> RolloutOut:
    """Give the draft a share of new runs. An operator may only stop it."""
    rolling_out.rollout_set(request.auth, name, body.percent, body.limits, version=body.version)
    return RolloutOut.of(request.auth, name)


def _calls(side: Side) -> list[CallMade]:
    return [CallMade(tool=x.tool, arguments=jsontext.parse(x.arguments)) for x in side.effects]
