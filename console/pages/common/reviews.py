"""How often people found effects to be wrong, for the dashboard and an agent's page."""

from dataclasses import dataclass, replace
from urllib.parse import urlencode

from django.db.models import Count, Q
from django.urls import reverse

from approvals.actors import Actor
from console.pages.common.periods import Period
from runs.core.values import intervals
from runs.effects import listing, sampling


@dataclass(frozen=True)
class Reviews:
    """People pick what they review, so only the random sample estimates how often effects err."""

    url: str
    reviewed: int
    wrong: int
    drawn: int
    drawn_wrong: int
    to_review: int

    @classmethod
    def of(cls, actor: Actor, period: Period, agent: str, *, only_real: bool) -> "Reviews":
        chosen = listing.EffectFilter(agent=agent, since=period.start, until=period.end)
        effects = listing.effects_for(actor, chosen)
        effects = effects.filter(run__is_practice=False) if only_real else effects
        is_wrong, drawn = Q(review__verdict="wrong"), sampling.drawn()
        counts = effects.filter(review__isnull=False).aggregate(
            reviewed=Count("id"),
            wrong=Count("id", filter=is_wrong),
            drawn=Count("id", filter=drawn),
            drawn_wrong=Count("id", filter=drawn & is_wrong),
        )
        query = {"agent": agent} | period.as_query() | ({"only": "real"} if only_real else {})
        to_review = effects.filter(drawn, review=None).count()
        return cls(f"{reverse('effects')}?{urlencode(query)}", to_review=to_review, **counts)

    @property
    def share(self) -> intervals.Estimate | None:
        return intervals.share(self.wrong, self.reviewed)

    @property
    def estimate(self) -> intervals.Estimate | None:
        """People may review the suspect ones first, so those that are left could go either way."""
        whole = self.drawn + self.to_review
        least, most = (intervals.share(self.drawn_wrong + n, whole) for n in (0, self.to_review))
        return replace(least, high=most.high) if least and most and self.drawn else None
