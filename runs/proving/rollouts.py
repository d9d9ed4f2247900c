"""Comparing a draft with the live version on real runs, and stopping it past its limits."""

from dataclasses import dataclass, replace
from decimal import Decimal

from django.db import connection, transaction
from django.db.models import QuerySet
from django.db.models.functions import Coalesce

from runs.config import catalog, drafts
from runs.core.format.budget import dollars
from runs.core.values import intervals
from runs.core.values.intervals import Estimate
from runs.core.values.sentences import counted
from runs.limits import notices
from runs.models import AgentDraft, Run
from runs.system import clock

# Fewer bad runs than this stop nothing, whatever their share.
FEWEST = 3
# A run counts with the runs below it. One that is stuck or out of budget has not succeeded so far,
# and neither has one that people moved to another version.
_FIGURES = """
WITH RECURSIVE family (top, id) AS (
    SELECT id, id FROM ({chosen}) AS chosen
    UNION ALL SELECT top, run.id FROM family JOIN runs_run AS run ON run.parent_id = family.id
), judged AS (
    SELECT top AS id,
        bool_or(kind = 'decision' AND outcome IN ('approve', 'decline', 'revoke', 'edit')) decided,
        bool_or(kind = 'decision' AND outcome IN ('decline', 'revoke')) AS declined,
        bool_or(kind = 'decision' AND outcome = 'edit') AS edited,
        count(verdict) AS reviews, count(*) FILTER (WHERE verdict = 'wrong') AS wrong
    FROM family JOIN runs_activity AS line ON line.run_id = family.id AND tool <> ''
    LEFT JOIN runs_review ON effect_id = line.id AND (top <> family.id OR line.version = %s)
    GROUP BY top
), run AS (
    SELECT judged.*, cost + coalesce((spent_below ->> 'cost')::numeric, 0) AS cost,
        state = 'succeeded' AND first_version IS NULL AS succeeded,
        state IN ('succeeded', 'failed', 'cancelled') OR state = 'exhausted' AND reason <> 'pool'
            OR reason = 'stuck' OR first_version IS NOT NULL AS ended
    FROM family JOIN runs_run USING (id) LEFT JOIN judged USING (id) WHERE top = id
)
SELECT coalesce(avg(cost) FILTER (WHERE ended), 0),
    coalesce(stddev_samp(cost) FILTER (WHERE ended), 0),
    count(*), count(*) FILTER (WHERE ended), count(*) FILTER (WHERE succeeded),
    count(*) FILTER (WHERE decided), count(*) FILTER (WHERE declined),
    count(*) FILTER (WHERE edited), count(*) FILTER (WHERE reviews > 0),
    count(*) FILTER (WHERE wrong > 0), coalesce(sum(wrong), 0)::int
FROM run
"""


@dataclass(frozen=True)
class Figures:
    """One version's real runs during a rollout.

    Shares are of runs, since a run's calls are not independent of each other.
    """

    version: int
    runs: int
    ended: int
    succeeded: int
    # The runs in which people decided a call, and those in which they declined or edited one.
    decided: int
    declined: int
    edited: int
    reviewed: int
    with_wrong: int
    wrong_effects: int
    cost: Estimate | None = None

    @property
    def counts(self) -> dict[str, tuple[int, int]]:
        """The part and the whole of each share."""
        return {
            "success": (self.succeeded, self.ended),
            "declines": (self.declined, self.decided),
            "edits": (self.edited, self.decided),
            "wrong": (self.with_wrong, self.reviewed),
        }


def compare(draft: AgentDraft) -> tuple[Figures, Figures] | None:
    """Return the figures of the live version and of the draft, if it has had a rollout."""
    if not draft.since:
        return None
    during = Run.objects.filter(agent=draft.agent, created_at__gte=draft.since, dry_run=False)
    during = during.filter(kind=Run.Kind.LOOP, forked_from=None)
    during = during.filter(created_at__lt=draft.until) if draft.until else during
    live, own = catalog.current().live[draft.agent].number, draft.definition.version
    return (_figures(during, live), _figures(during, own)) if live < own else None


def stop_those_past_limits() -> None:
    """Stop each rollout that is past one of its limits, and say so in the inbox."""
    for draft in AgentDraft.objects.filter(percent__gt=0).select_related("definition"):
        if why := breach_of(draft):
            _stop(draft, why)


def breach_of(draft: AgentDraft) -> str:
    """Return which of its limits a draft is past, or ""."""
    both = compare(draft)
    return _breach(*both, drafts.RolloutLimits(**draft.limits)) if both else ""


def _figures(during: QuerySet[Run], version: int) -> Figures:
    runs = during.alias(started_on=Coalesce("first_version", "version")).filter(started_on=version)
    chosen, values = runs.values("id").order_by().query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(_FIGURES.format(chosen=chosen), [*values, version])
        mean, deviation, *counts = cursor.fetchone()
    figures = Figures(version, *counts)
    return replace(figures, cost=intervals.mean(float(mean), float(deviation), figures.ended))


def _breach(live: Figures, draft: Figures, limits: drafts.RolloutLimits) -> str:
    """A share counts at the kinder end of its interval."""
    if draft.wrong_effects >= limits.wrong_effects:
        return f"People marked {counted(draft.wrong_effects, 'effect')} of the draft as wrong."
    for what, (bad, whole), (usually_bad, of) in zip(
        ("did not succeed", "had a call declined", "had a call edited"),
        _bad_runs(draft),
        _bad_runs(live),
        strict=True,
    ):
        share, usual = intervals.share(bad, whole), usually_bad / (of or 1)
        if share and bad >= FEWEST and share.low > usual + limits.points / 100:
            beside = f"against {usually_bad:,} of {of:,} on the live version"
            return f"{bad:,} of {whole:,} runs of the draft {what}, {beside}."
    if draft.cost and live.cost and min(draft.cost.count, live.cost.count) >= FEWEST:
        ours, theirs = draft.cost, live.cost
        if ours.low > theirs.value * limits.cost_percent / 100:
            new, old = (dollars(Decimal(each.value)) for each in (ours, theirs))
            return f"A run of the draft costs {new}, against {old} on the live version."
    return ""


def _bad_runs(figures: Figures) -> list[tuple[int, int]]:
    failed = figures.ended - figures.succeeded, figures.ended
    return [failed, figures.counts["declines"], figures.counts["edits"]]


@transaction.atomic
def _stop(draft: AgentDraft, why: str) -> None:
    catalog.locked()
    if not AgentDraft.objects.filter(agent=draft.agent, since=draft.since, percent__gt=0).exists():
        return
    drafts.end_rollout("Loopwarden", draft.agent, why)
    summary = f"The rollout of version {draft.definition.version} of {draft.agent} was stopped."
    then = "New runs get the live version. Those under way keep the draft until they end."
    notices.raise_once(
        "alert",
        f"rollout {draft.agent}",
        clock.moment(),
        summary,
        error=f"{why} {then}",
        agent=draft.agent,
    )
