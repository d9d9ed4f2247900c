"""Starting, stopping and finishing the rollout of an agent's draft."""

from django.db import transaction

from approvals.actors import Actor
from approvals.errors import Conflict
from runs.config import drafts
from runs.models import AgentDraft
from runs.proving import rollouts


@transaction.atomic
def rollout_set(
    actor: Actor,
    name: str,
    percent: int,
    limits: drafts.RolloutLimits | None = None,
    *,
    version: int | None = None,
) -> None:
    """Give an agent's draft a share of its new runs. 100 publishes the draft, and 0 stops it.

    Whoever may halt may stop it. Raises `Conflict` if the draft is not `version` any more, or if
    its runs so far are past the limits.
    """
    drafts.give_share(actor, name, percent, limits, version)
    if 0 < percent < 100 and (why := rollouts.breach_of(AgentDraft.objects.get(agent=name))):
        mend = "Save a better draft, or raise the limit."
        raise Conflict("past_limits", f"This draft is already past a limit. {why} {mend}")
