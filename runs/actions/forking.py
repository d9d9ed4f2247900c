"""Starting a run from another's conversation: a fork, or the next run on a thread."""

import uuid
from dataclasses import replace

from django.db import transaction

from approvals.actors import Actor, Permission
from approvals.errors import Conflict, Invalid, Refusal
from runs import access, journal
from runs.config import catalog, drafts, prompts
from runs.core.conversation.transcript import without_thinking
from runs.core.decide import interruptions
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.workspaces import Workspace
from runs.core.state.fold import refold
from runs.core.state.run_state import State
from runs.core.values.sentences import bullets
from runs.execution import fork_effects
from runs.history import replay
from runs.journal import files
from runs.launch import starting
from runs.models import JournalEntry, Run
from runs.visibility import Audience

_NO_RESULT = "The run ended before this call had a result. If it was sent, it may have happened."


@transaction.atomic
def run_fork(
    actor: Actor,
    run_id: uuid.UUID | str,
    step: int,
    text: str = "",
    *,
    upgrade: bool = False,
    dry_run: bool = False,
) -> Run:
    """Start and return a new run that takes `step` of an earlier run again.

    The fork gets its agent's whole budget, and `text` as a message to its model. With `upgrade`, it
    uses the agent's current version instead of the version at that step. With `dry_run`, or if its
    origin is a dry run, it sends no effect.
    """
    actor.require(Permission.RESUME)
    origin = access.run_get(actor, run_id)
    with journal.locked(origin.id) as writer:
        if refusal := why_not_fork(origin.id, writer.state, step, upgrade=upgrade):
            raise refusal
        agent, config = starting.agent_for(actor, origin.agent), catalog.current()
        seq = _last_entry_before(origin.id, step)
        at_that_step = replay.version_at(origin.id, seq)
        version, prompt = at_that_step.agent_version, at_that_step.prompt
        if not (upgrade or dry_run or origin.dry_run) and drafts.is_held_back(
            origin.agent, version
        ):
            why = "This run was on a draft that gets no real runs now."
            raise Conflict("wrong_state", f"{why} Fork it as a dry run, or on the current version.")
        if upgrade:
            version, prompt = config.version_of(origin.agent), prompts.store_prompt(config, agent)
        model = config.document.models[catalog.agent_version(version).model]

        started = writer.entry(1)
        assert isinstance(started, e.RunStarted)
        fork_id = starting.begin(
            replace(
                started,
                by=actor.name,
                agent_version=version,
                prompt=prompt,
                budget=agent.full_budget,
                files=(),
                is_dry_run=dry_run or started.is_dry_run,
            ),
            inherit(origin.id, writer.state, seq, step=step, keeps_task=True),
            *_news_since(origin, seq),
            *[e.ModelTold(text=text, by=actor.name, pin=True)] * bool(text),
            forked_from=origin,
            # The fork stays on a trigger's thread, so that later events reach the fork too. A dry
            # one would keep them from starting a real run.
            thread=origin.thread if origin.thread.startswith("trigger ") and not dry_run else "",
            link=origin.link,
            is_practice=origin.is_practice,
            model_label=model.label or "",
        )
        writer.add(e.RunForked(by=actor.name, fork=str(fork_id), step=step))
        interruptions.carry_on(writer, Reason.FORKED)
    return Run.objects.get(id=fork_id)


def why_not_fork(run_id: uuid.UUID, state: State, step: int, *, upgrade: bool) -> Refusal | None:
    """Return why this step cannot be forked, or None. The page and the action both ask this."""
    config = catalog.current()
    if state.agent not in config.runnable:
        return Invalid("unknown_agent", f"{state.agent} is not in the configuration any more.")
    if not state.setup.has_model:
        return Conflict("wrong_state", "This run has no conversation here to fork.")
    if state.setup.replays:
        return Conflict("wrong_state", "This run is a case of a backtest. Fork its past run.")
    if state.relations.above:
        message = "A fork of this run by itself would escape the limits of the runs above it."
        # A flow has no conversation, so it cannot be forked either.
        advice = (
            "Start its flow again." if state.relations.above[0].node else "Fork the highest run."
        )
        return Conflict("wrong_state", f"{message} {advice}")
    version = replay.version_at(run_id, _last_entry_before(run_id, step)).agent_version
    agent = config.runnable[state.agent] if upgrade else catalog.agent_version(version)
    if agent.model not in config.document.models:
        return Conflict("wrong_state", "Its model was deleted. Fork it on the current version.")
    return None


def _last_entry_before(run_id: uuid.UUID, step: int) -> int:
    return replay.attempts_at(run_id, step)[-1].seq - 1


def inherit(
    origin: uuid.UUID, state: State, seq: int, *, keeps_task: bool, step: int | None = None
) -> e.Inherited:
    """Return the entry that gives a new run its origin's conversation up to entry `seq`.

    Approvals are not inherited. Declines are, including those made after `seq`.
    """
    said = replay.conversation(origin, seq)
    unanswered = {"content": _NO_RESULT, "is_error": True}
    return e.Inherited(
        origin=str(origin),
        seq=seq,
        head=bytes(JournalEntry.objects.get(run=origin, seq=seq).hash).hex(),
        messages=list(filter(None, map(without_thinking, said.messages))),
        unsent=[
            block | unanswered
            if block["type"] == "tool_result" and "content" not in block
            else block
            for block in said.unsent
        ],
        step=step,
        task=said.task if keeps_task else None,
        kept=tuple(said.kept),
        summary=said.summary,
        files=tuple(files.of_run(origin).values()),
        declined=state.declined,
        workspaces=_workspaces_at(origin, state, seq),
    )


def _workspaces_at(origin: uuid.UUID, state: State, seq: int) -> dict[str, Workspace]:
    """Return the origin's workspaces with their files at entry `seq`. Later pushes still stand."""
    then = refold(journal.read(origin, upto=seq)).workspaces if state.workspaces else {}
    return {
        name: replace(each, pushed=state.workspaces[name].pushed) for name, each in then.items()
    }


def effects_after(origin: Run, seq: int) -> list[fork_effects.MadeEffect]:
    """Return what a fork from entry `seq` is told that its origin's tree went on to do."""
    later = (made for made in fork_effects.made_by(origin.id) if made.seq > seq)
    return fork_effects.visible_to(Audience(origin.agent), origin.id, later)


def _news_since(origin: Run, seq: int) -> list[e.Entry]:
    """Return entries that tell a fork of its origin's effects and events after entry `seq`."""
    later = [str(made) for made in effects_after(origin, seq)]
    lead = "This run was forked here. The earlier run went on, and made these effects. They stand:"
    told: list[e.Entry] = [e.ModelTold(text=f"{lead}\n{bullets(later)}", pin=True)] if later else []
    events = journal.read(origin.id, after=seq, kinds=[e.EventArrived])
    return told + [each.entry for each in events]
