"""Starting a run from another's conversation: a fork, or the next run on a thread."""

import uuid
from dataclasses import replace

from django.db import transaction

from approvals.actors import Actor, Permission
from approvals.errors import Conflict
from runs import actions, files, journal, lineage, replay, starting
from runs.config import catalog, prompts
from runs.core import entries as e
from runs.core import interruptions
from runs.core.state import State
from runs.core.text import bullets
from runs.core.transcript import without_thinking
from runs.models import JournalEntry, Run

_NO_RESULT = "The run ended before this call had a result. If it was sent, it may have happened."


@transaction.atomic
def run_fork(
    actor: Actor, run_id: uuid.UUID | str, step: int, text: str = "", *, upgrade: bool = False
) -> Run:
    """A new run that takes `step` again, on its agent's whole budget."""
    actor.require(Permission.RESUME)
    origin = actions.run_get(actor, run_id)
    agent, config = starting.agent_for(actor, origin.agent), catalog.current()
    with journal.locked(origin.id) as tip:
        if not tip.state.has_model:
            raise Conflict("wrong_state", "This run has no conversation here to fork.")
        if tip.state.above:
            message = (
                "By itself, it would escape the limits of the runs above it. Fork the highest."
            )
            raise Conflict("wrong_state", message)
        seq = replay.attempts_at(origin.id, step)[-1].seq - 1
        at_that_step = replay.version_at(origin.id, seq)
        version, prompt = at_that_step.agent_version, at_that_step.prompt
        if upgrade:
            version, prompt = config.digests["agents", origin.agent], prompts.frozen(config, agent)
        if not (model := config.document.models.get(catalog.agent_version(version).model)):
            raise Conflict("wrong_state", "Its model was deleted. Fork it on the current version.")

        started = tip.entry(1)
        assert isinstance(started, e.RunStarted)
        fork_id = starting.begin(
            replace(
                started,
                by=actor.name,
                agent_version=version,
                prompt=prompt,
                budget=agent.full_budget,
                files=(),
            ),
            inherit(origin.id, tip.state, seq, step=step, keeps_task=True),
            *_since(origin.id, seq),
            *[e.ModelTold(text=text, by=actor.name, pin=True)] * bool(text),
            forked_from=origin,
            # So that a trigger's later events reach it too.
            thread=origin.thread if origin.thread.startswith("trigger ") else "",
            link=origin.link,
            is_practice=origin.is_practice,
            model_label=model.label or "",
        )
        tip.add(e.RunForked(by=actor.name, fork=str(fork_id), step=step))
        interruptions.carry_on(tip, "forked")
    return Run.objects.get(id=fork_id)


def inherit(
    origin: uuid.UUID, state: State, seq: int, *, keeps_task: bool, step: int | None = None
) -> e.Inherited:
    """Approvals are not part of it. Declines are, also those after `seq`."""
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
    )


def _since(origin: uuid.UUID, seq: int) -> list[e.Entry]:
    later = [str(made) for made in lineage.made_by(origin) if made.seq > seq]
    lead = "This run was forked here. The earlier run went on, and made these effects. They stand:"
    told: list[e.Entry] = [e.ModelTold(text=f"{lead}\n{bullets(later)}", pin=True)] if later else []
    return told + [each.entry for each in journal.read(origin, after=seq, kinds=[e.EventArrived])]
