"""An agent's draft: saving it, giving it a share of new runs, and publishing it."""

from typing import Annotated, Any

from django.db import transaction
from django.db.models.functions import Now
from pydantic import Field

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, NotFound
from runs.config import catalog, references, versions
from runs.config.agent import AgentConfig
from runs.config.catalog import Catalog, Version
from runs.config.document import Document, as_data, parse
from runs.config.fields import Count, Strict
from runs.config.problems import InvalidDocument, Problem
from runs.core.values import jsontext
from runs.core.values.sentences import counted
from runs.models import AgentDraft, Blob, Definition, Revision
from runs.reports import audit
from runs.system import clock, live_hints


class RolloutLimits(Strict):
    """What stops a rollout by itself."""

    wrong_effects: Annotated[Count, Field(ge=1)] = Field(
        default=3, description="How many of the draft's effects may be marked wrong."
    )
    points: Annotated[Count, Field(le=100)] = Field(
        default=10,
        description="By how many percentage points its failures, declines or edits may be worse.",
    )
    cost_percent: Annotated[Count, Field(ge=100, le=100_000)] = Field(
        default=200, description="What a run may cost, in percent of the live version's."
    )

    def __str__(self) -> str:
        return (
            f"It stops by itself at {counted(self.wrong_effects, 'wrong effect')}, or once its "
            f"failures, declines or edits are clearly over {self.points} percentage points more "
            f"than the live version's, or its cost clearly over {self.cost_percent}% of that one's."
        )


@transaction.atomic
def drafts_apply(actor: Actor, document: Document, *, dry_run: bool = False) -> list[str]:
    """Store a document's agents as drafts, and return the names of those that were stored.

    Nothing else in the document is stored. Raises `InvalidDocument`.
    """
    actor.require(Permission.CONFIGURE)
    config, stored = catalog.locked(), []
    for name, agent in document.agents.items():
        if name not in config.document.agents:
            fix = "nothing starts its runs yet, so save it as usual, and try it with a dry run"
            raise InvalidDocument([Problem(("agents", name), f"is new, and has no draft; {fix}")])
        if problems := _problems(config, name, agent, config.document):
            raise InvalidDocument(problems)
        if _is_a_change(config, name, agent, is_alone=len(document.agents) == 1):
            stored.append(name)
    for name in [] if dry_run else stored:
        _store(actor, name, document.agents[name])
    return stored


@transaction.atomic
def draft_save(actor: Actor, name: str, data: Any, *, based_on: int) -> None:
    """Store one agent's draft, unless the agent or its draft was saved since version `based_on`."""
    actor.require(Permission.CONFIGURE)
    document, config = parse({"agents": {name: data}}), catalog.locked()
    draft = config.drafts.get(name)
    if draft and (live := config.live[name].number) > draft.number:
        if based_on != live:
            message = f"Nothing was saved: the live version {live} is newer than this draft."
            raise Conflict("edited_meanwhile", f"{message} Look at its changes first.")
    elif draft and draft.number != based_on:
        message = f"Nothing was saved: {name} already has another draft, version {draft.number}."
        raise Conflict("edited_meanwhile", f"{message} Edit that one, or discard it first.")
    if not draft:
        versions.check_unchanged("agents", name, based_on)
    drafts_apply(actor, document)


@transaction.atomic
def draft_discard(actor: Actor, name: str, *, version: int | None = None) -> None:
    """Drop an agent's draft, and end its rollout. Runs that are on it stay on it."""
    actor.require(Permission.CONFIGURE)
    draft = draft_of(catalog.locked(), name, version)
    AgentDraft.objects.filter(agent=name).delete()
    _record(actor.name, name, f"Discarded the draft of {name}, version {draft.number}")


def give_share(
    actor: Actor, name: str, percent: int, limits: RolloutLimits | None, version: int | None
) -> None:
    """Set a draft's share of new runs, or publish it at 100. The caller is in a transaction."""
    actor.require(Permission.CONFIGURE if percent else Permission.HALT)
    if not 0 <= percent <= 100:
        raise Invalid("invalid", "A rollout's share is a whole number from 0 to 100.")
    config = catalog.locked()
    if not (name in config.document.agents and config.document.agents[name].admits(actor)):
        raise NotFound("not_found", "There is no such agent, or it is not yours to see.")
    draft = draft_of(config, name, version if percent else None)
    if not percent:
        return end_rollout(actor.name, name, f"{actor.name} stopped it.")
    if why := why_it_cannot_go_live(config, name):
        raise Conflict("outdated_draft", why)
    if percent == 100:
        return _publish(actor, name, draft)
    row = AgentDraft.objects.get(agent=name)
    # What the same draft did before a stop still counts.
    row.since, row.until, row.stopped_because = row.since or clock.moment(), None, ""
    row.percent, row.limits = percent, (limits or RolloutLimits(**row.limits)).model_dump()
    row.save()
    given = f"Gave {percent}% of the new runs of {name} to its draft, version {draft.number}"
    return _record(actor.name, name, given, str(RolloutLimits(**row.limits)))


def end_rollout(by: str, name: str, why: str) -> None:
    """End an agent's rollout, if it has one. The caller holds the configuration's lock."""
    rolling = AgentDraft.objects.filter(agent=name, percent__gt=0)
    if rolling.update(percent=0, until=Now(), stopped_because=why):
        _record(by, name, f"Stopped the rollout of {name}", why)


def draft_of(config: Catalog, name: str, version: int | None = None) -> Version:
    """Return an agent's draft. Raises `Conflict` if it has none, or one other than `version`."""
    if not (draft := config.drafts.get(name)):
        how = "Save one in Settings, or with `loopwarden apply --draft`."
        raise Conflict("no_draft", f"{name} has no draft. {how}")
    if version not in (None, draft.number):
        message = f"Nothing was done: the draft of {name} is now version {draft.number}."
        raise Conflict("edited_meanwhile", f"{message} Look at it again.")
    return draft


def usable_draft(config: Catalog, name: str) -> Version:
    """Return an agent's draft for a dry run. Raises `Conflict` unless it has one that fits."""
    draft = draft_of(config, name)
    for problem in problems_of(config, name):
        raise Conflict("outdated_draft", f"The draft no longer fits the configuration: {problem}")
    return draft


def is_held_back(agent: str, digest: str) -> bool:
    """Whether this version is a draft that was never published, and is not rolling out."""
    draft = catalog.current().drafts.get(agent)
    if draft and draft.percent and draft.digest == digest:
        return False
    stored = Definition.objects.filter(section="agents", name=agent, body=digest)
    return set(stored.values_list("is_draft", flat=True)) == {True}


def why_it_cannot_go_live(config: Catalog, name: str) -> str:
    """Return why an agent's draft must be saved again before it gets real runs, or ""."""
    if (live := config.live[name].number) > config.drafts[name].number:
        return (
            f"Version {live} was saved after this draft, and would be lost. "
            "Bring its changes into the draft, and save the draft again."
        )
    problems = problems_of(config, name)
    return f"The draft no longer fits the configuration: {problems[0]}" if problems else ""


def problems_of(config: Catalog, name: str, among: Document | None = None) -> list[Problem]:
    """Return what would break if an agent's draft took its place in a configuration."""
    return _problems(config, name, config.drafts[name].agent, among or config.document)


def _problems(config: Catalog, name: str, agent: AgentConfig, among: Document) -> list[Problem]:
    whole = Document.model_construct(None, agents={name: agent}).merged_into(among)
    problems = list(references.broken(whole, config.encrypted_secrets))
    # Who sees a run depends on its agent alone, so a draft's own groups would protect nothing.
    live = among.agents.get(name)
    if live and not (live.is_as_private_as(agent) and agent.is_as_private_as(live)):
        why = "must be those of the live version; change them there first"
        problems.append(Problem(("agents", name, "groups"), why))
    return problems


def _is_a_change(config: Catalog, name: str, agent: AgentConfig, *, is_alone: bool) -> bool:
    """A file with the whole configuration must not give each of its agents an idle draft."""
    if draft := config.drafts.get(name):
        return as_data(agent) != as_data(draft.agent) or draft.number < config.live[name].number
    return is_alone or as_data(agent) != as_data(config.document.agents[name])


def _store(actor: Actor, name: str, agent: AgentConfig) -> None:
    end_rollout(actor.name, name, f"{actor.name} saved another draft.")
    earlier = Definition.objects.filter(section="agents", name=name)
    definition = Definition.objects.create(
        section="agents",
        name=name,
        version=earlier.count() + 1,
        current=False,
        is_draft=True,
        body_id=Blob.keep(jsontext.dumps(as_data(agent))),
        author=actor.name,
    )
    AgentDraft(agent=name, definition=definition).save()
    live = versions.data_in(versions.of("agents", name).first())
    keys = ", ".join(versions.changed_keys(live, as_data(agent)))
    _record(actor.name, name, f"Saved a draft of {name}, version {definition.version}", keys)


def _publish(actor: Actor, name: str, draft: Version) -> None:
    stored = Definition.objects.filter(section="agents", name=name)
    stored.filter(current=True).update(current=False)
    note = f"Published by {actor.name}."
    stored.filter(version=draft.number).update(current=True, is_draft=False, note=note)
    AgentDraft.objects.filter(agent=name).delete()
    published, subject = f"Published version {draft.number} of {name}", f"agents/{name}"
    audit.of_person(
        actor, "configuration", published, agent=name, subject=f"{subject}/{draft.number}"
    )
    _announce()


def _record(by: str, name: str, summary: str, detail: str = "") -> None:
    audit.write("rollout", [by], summary, detail, at=clock.now(), agent=name)
    _announce()


def _announce() -> None:
    Revision.advance()
    transaction.on_commit(live_hints.access_changed)
