"""Everything that a person needs beside a request in order to decide it."""

import math
import uuid
from collections import Counter
from dataclasses import dataclass
from decimal import ROUND_UP, Decimal
from functools import cached_property
from typing import Any

from django.db.models import Min
from django.utils import timezone

from approvals import quorum
from approvals.actors import Actor, Permission
from approvals.errors import Forbidden
from approvals.models import Request, Vote
from console.pages import schema_form
from console.pages.timeline import Step, Timeline, call_of
from console.pages.timeline.calls import CallView
from runs import actions, files, journal, lineage, replay
from runs.config import catalog
from runs.core import entries as e
from runs.core import relaying
from runs.core.budget import DIMENSIONS, Dimension, describe
from runs.core.builtins import ASK_NODE, DEFINITIONS, DELEGATE
from runs.core.jsontext import dumps, fingerprint
from runs.limits import pools
from runs.models import Breaker, Halt, Run
from runs.restoring import RESTORER

RECENT_STEPS, MOST_FILES = 10, 100
REPEATS_THAT_LOOK_LIKE_A_LOOP = 3


@dataclass(frozen=True)
class Extension:
    dimension: Dimension
    suggested: str
    # What this person may still add; None if there is no limit for them.
    room: str | None


@dataclass
class BaseCard:
    request: Request
    actor: Actor

    @property
    def can_decide(self) -> bool:
        return self.request.current_state == "pending" and self.actor.may(Permission.DECIDE)

    @cached_property
    def vote(self) -> Vote | None:
        return self.request.votes.filter(decisive=True).first()


class SharedCard(BaseCard):
    """For an outage or an empty pool, which belongs to no one run."""

    @cached_property
    def held(self) -> int:
        return (
            actions.runs_for(self.actor).filter(blocked_on=self.request.facts["blocked_on"]).count()
        )

    @property
    def trigger(self) -> str:
        kind, _, name = self.request.facts["blocked_on"].partition(" ")
        return name if kind == "trigger" and name in catalog.current().document.triggers else ""

    @cached_property
    def breaker(self) -> Breaker | None:
        service = self.request.facts["blocked_on"].removeprefix("breaker ")
        return Breaker.objects.exclude(opened_at=None).filter(service=service).first()

    @cached_property
    def pool(self) -> dict[str, object] | None:
        if not (pool := pools.Pool.behind(catalog.current(), self.request.facts["blocked_on"])):
            return None
        used = pool.config.ceiling - pools.left(pool.share(Decimal(0)))
        renews_at = pool.config.period_at(timezone.now())[1]
        held = Run.objects.filter(blocked_on=pool.key).aggregate(least=Min("blocked_needs"))
        needs = held["least"] and pool.shown(held["least"])
        return {
            "used": pool.shown(used),
            "needs": needs,
            "renews_at": renews_at,
        }


@dataclass
class Card(BaseCard):
    run: Run

    @property
    def can_decide(self) -> bool:
        return super().can_decide and not self.run.is_incompatible

    @cached_property
    def call(self) -> CallView | None:
        return call_of(self.run.id, self.request.part or self.request.facts.get("about", ""))

    @property
    def exact_request(self) -> dict[str, Any] | None:
        """It names internal addresses, which a service that started the run may not see."""
        request, call = self.request, self.call
        if not (call and self.actor.may(Permission.SEE_ALL)) or request.tool == ASK_NODE:
            return None
        is_this_one = call.digest == request.digest or request.kind == "unknown_outcome"
        return call.request if is_this_one else None

    @property
    def predates_a_restore(self) -> bool:
        return Halt.objects.filter(
            by=RESTORER.name, created_at__gt=self.request.created_at
        ).exists()

    @property
    def follow_up(self) -> Request | None:
        """A pending request about the same call, such as its unknown outcome."""
        same_call = Request.objects.in_state("pending").filter(
            subject=self.run.id, part=self.request.part
        )
        return same_call.exclude(id=self.request.id).first() if self.request.part else None

    @cached_property
    def _standing_votes(self) -> list[Vote]:
        return self.request.standing_votes()

    @cached_property
    def quorum(self) -> list[dict[str, object]]:
        """What each rule asks for and who has agreed, unless one person of any kind is enough."""
        request, now, votes = self.request, timezone.now(), self._standing_votes
        return [
            {
                "needs": each,
                "groups": each.groups(now),
                "escalates_at": each.escalates_at() if len(each.groups(now)) < 2 else None,
                "approvers": each.approvers(votes),
            }
            for each in quorum.requirements_of(request)
            if each.approvals > 1 or each.group or each.four_eyes
        ]

    @cached_property
    def why_no_vote(self) -> str:
        try:
            quorum.counts_for(self.request, self.actor, timezone.now())
        except Forbidden as refusal:
            return refusal.message
        return ""

    @property
    def has_voted(self) -> bool:
        return any(vote.by == self.actor.name for vote in self._standing_votes)

    @property
    def edit_fields(self) -> list[schema_form.SchemaField]:
        try:
            quorum.check_may_edit(self.request, self.actor, timezone.now())
        except Forbidden:
            return []
        return argument_fields(self.request) if self.request.facts.get("is_editable") else []

    @cached_property
    def files(self) -> dict[str, list[e.Attachment]]:
        """Those that the call sends, and the run's others."""
        sent = ((self.call and self.call.request) or {}).get("files", {})
        everything = files.of_run(self.run.id).values()
        others = [file for file in everything if file.id not in sent][:MOST_FILES]
        return {"sent": [file for file in everything if file.id in sent], "others": others}

    @cached_property
    def above(self) -> list[Run]:
        """Root first."""
        if not self.run.parent_id or self.run.is_incompatible:
            return []
        ids = [each.run for each in journal.state_of(self.run).above]
        return list(actions.runs_for(self.actor).filter(id__in=ids).order_by("created_at"))

    @cached_property
    def batch(self) -> e.Ancestor | None:
        is_known = self.run.parent_id and not self.run.is_incompatible
        above = journal.state_of(self.run).above if is_known else ()
        return next((each for each in reversed(above) if each.item), None)

    @cached_property
    def events(self) -> list[e.Record]:
        """Newest first, with those that a fork inherited."""
        upto = lineage.inherited_by(self.run.id) if self.run.forked_from_id else {}
        found = [
            record
            for run, seq in (upto | {str(self.run.id): self.run.seq}).items()
            for record in journal.read(uuid.UUID(run), upto=seq, kinds=[e.EventArrived])
        ]
        return found[:-6:-1]

    @cached_property
    def guidance(self) -> list[e.Entry]:
        told = journal.read(
            self.run.id, kinds=[e.ModelTold], mentioning='"by":', backwards=True, limit=3
        )
        return [record.entry for record in reversed(told)]

    @cached_property
    def prompt(self) -> str:
        """The last words that an outside loop sent to the model as its user's."""
        if self.run.kind != "external":
            return ""
        calls = journal.read(self.run.id, kinds=[e.ModelCalled], backwards=True, limit=1)
        return relaying.last_words(replay.request_of(self.run.id, calls[0])) if calls else ""

    @cached_property
    def steps_before(self) -> list[Step]:
        if self.run.kind == "flow":
            return []
        opened = journal.read(self.run.id, kinds=[e.RequestOpened], mentioning=str(self.request.id))
        steps = Timeline.ending_at(
            self.run.id, opened[0].seq, RECENT_STEPS, is_external=self.run.kind == "external"
        ).steps
        return [step for step in steps if not step.trouble]

    @property
    def said(self) -> str:
        return next((step.said for step in reversed(self.steps_before) if step.number), "")

    @property
    def recent_calls(self) -> list[CallView]:
        calls = (call for step in self.steps_before for call in step.calls)
        return [call for call in calls if call.result and not call.is_lookup][-4:]

    @property
    def repeats(self) -> int:
        """How often the most repeated recent call was made, if that is suspiciously often."""
        calls = [call for step in self.steps_before for call in step.calls]
        counts = Counter(fingerprint(call.tool, dumps(call.arguments)) for call in calls)
        most = max(counts.values(), default=0)
        return most if most >= REPEATS_THAT_LOOK_LIKE_A_LOOP else 0

    @cached_property
    def same_tool_before(self) -> list[tuple[CallView, bool]]:
        """Earlier calls of this run to the same tool, and whether their arguments were the same."""
        if self.request.tool == ASK_NODE or (self.run.kind, self.request.tool) == (
            "flow",
            DELEGATE,
        ):
            return []
        this = fingerprint(self.request.tool, self.request.arguments_json)
        mention = f'"tool":{dumps(self.request.tool)}'
        earlier = []
        for _, _, entry in journal.read(self.run.id, kinds=[e.CallProposed], mentioning=mention):
            assert isinstance(entry, e.CallProposed)
            if entry.call == self.request.part:
                break
            earlier.append((fingerprint(entry.tool, entry.arguments) == this, entry.call))
        shown = sorted(earlier, key=lambda pair: pair[0])[-3:]
        calls = ((call_of(self.run.id, call_id), same) for same, call_id in reversed(shown))
        return [(call, same) for call, same in calls if call]

    @cached_property
    def extensions(self) -> list[Extension]:
        """The dimension that ran out comes first."""
        lacking, ran_out = Decimal(self.request.facts["lacking"]), self.request.facts["dimension"]
        ceiling = catalog.current().any_agent[self.run.agent].full_ceiling
        extensions = []
        for dimension in sorted(DIMENSIONS, key=lambda name: name != ran_out):
            budget = Decimal(str(self.run.budget[dimension]))
            room = max(Decimal(0), ceiling[dimension] - budget)
            wanted = _rounded(dimension, max(3 * lacking, budget / 2))
            if dimension == "effects":
                wanted = _rounded(dimension, lacking)
            unlimited = self.actor.may(Permission.PASS_CEILING)
            suggested = wanted if unlimited else min(wanted, room)
            extensions.append(
                Extension(
                    dimension,
                    f"{suggested:f}" if dimension == ran_out and suggested else "",
                    None if unlimited else describe(dimension, room),
                )
            )
        return extensions


def argument_fields(request: Request) -> list[schema_form.SchemaField]:
    if form := request.facts.get("form"):
        filled = {name: v for name, v in request.arguments.items() if name in form["properties"]}
        return schema_form.fields_of(form, filled)
    tool = catalog.current().tools.get(request.tool)
    schema = tool.shown_schema if tool else DEFINITIONS.get(request.tool, {}).get("input_schema")
    return schema_form.fields_of(schema, request.arguments or {})


def _rounded(dimension: Dimension, amount: Decimal) -> Decimal:
    if dimension == "cost":
        return amount.quantize(Decimal("0.01"), ROUND_UP)
    unit = 1000 if dimension == "tokens" else 1
    return Decimal(math.ceil(amount / unit) * unit)
