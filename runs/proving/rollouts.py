"""Comparing a draft with the live version on real runs, and stopping it past its limits."""

from dataclasses import dataclass
from decimal import Decimal

from django.db import transaction
from django.db.models import Avg, Count, Exists, OuterRef, Q, QuerySet, StdDev

from runs.config import catalog, drafts
from runs.core.format.budget import dollars
from runs.core.format.status import ENDED, Status
from runs.core.values import intervals
from runs.core.values.intervals import Estimate
from runs.core.values.sentences import counted
from runs.limits import notices
from runs.models import Activity, AgentDraft, Review, Run

# Fewer bad runs than this stop nothing, whatever their share.
FEWEST = 3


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
    cost: Estimate | None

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
        if (both := compare(draft)) and (
            why := _breach(*both, drafts.RolloutLimits(**draft.limits))
        ):
            _stop(draft, why)


def _figures(during: QuerySet[Run], version: int) -> Figures:
    runs = during.filter(version=version)

    def voted(*verdicts: str) -> Q:
        votes = Activity.objects.filter(run=OuterRef("id"), kind="decision", outcome__in=verdicts)
        return Q(Exists(votes.exclude(tool="")))

    reviews, ended = Review.objects.filter(effect__run=OuterRef("id")), Q(state__in=ENDED)
    counts = {
        "runs": Q(),
        "ended": ended,
        "succeeded": Q(state=Status.SUCCEEDED),
        "decided": voted("approve", "decline", "revoke", "edit"),
        "declined": voted("decline", "revoke"),
        "edited": voted("edit"),
        "reviewed": Q(Exists(reviews)),
        "with_wrong": Q(Exists(reviews.filter(verdict="wrong"))),
    }
    found = runs.aggregate(
        mean=Avg("cost", filter=ended, default=0),
        deviation=StdDev("cost", sample=True, filter=ended, default=0),
        **{name: Count("id", filter=which) for name, which in counts.items()},
    )
    cost = intervals.mean(float(found.pop("mean")), float(found.pop("deviation")), found["ended"])
    wrong = Review.objects.filter(verdict="wrong", effect__run__in=runs.values("id")).count()
    return Figures(version, wrong_effects=wrong, cost=cost, **found)


def _breach(live: Figures, draft: Figures, limits: drafts.RolloutLimits) -> str:
    """Return which limit the draft is past, if any. A share counts at its interval's kinder end."""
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
        draft.since,
        summary,
        error=f"{why} {then}",
        agent=draft.agent,
    )
