"""What a model was sent at any step, rebuilt from the journal by the code that sent it."""

import uuid
from typing import Any

from approvals.errors import NotFound
from runs import journal
from runs.config import catalog
from runs.core.conversation.transcript import Transcript
from runs.core.format import entries as e
from runs.core.model import judging, proxied_requests
from runs.doors import model_calls
from runs.models import Output


def attempts_at(run_id: uuid.UUID, step: int) -> list[e.Record]:
    """Return the model calls of a step, or raise `NotFound`.

    A step that was retried has several. The last is the one that counted.
    """
    if found := journal.read(run_id, kinds=[e.ModelCalled], mentioning=f'"step":{step},'):
        return found
    raise NotFound("not_found", f"This run has no step {step}.")


def request_of(run_id: uuid.UUID, record: e.Record) -> dict[str, Any]:
    """Return the body of the request that a `ModelCalled` entry sent."""
    called = record.entry
    assert isinstance(called, e.ModelCalled)
    if called.output:
        outputs = Output.objects.filter(run=run_id).values_list("digest", "text")
        stored = outputs.get(digest=called.output)[1]
        parts = dict(outputs.filter(digest__in=proxied_requests.parts_of(stored)))
        return proxied_requests.joined(stored, parts.__getitem__)
    model = catalog.model_version(called.model_version)
    if called.question:
        asked = Output.objects.get(run=run_id, digest=called.question).text
        said = judging.conversation(asked, called)
    else:
        said = conversation(run_id, record.seq)
    return model_calls.request_body(model, said, called) | {"stream": True}


def version_at(run_id: uuid.UUID, seq: int) -> e.RunStarted | e.RunUpgraded:
    """Return the entry that set the agent version and the prompt in force at entry `seq`."""
    kinds = (e.RunStarted, e.RunUpgraded)
    entry = journal.read(run_id, upto=seq, kinds=kinds, backwards=True, limit=1)[0].entry
    assert isinstance(entry, kinds)
    return entry


def conversation(run_id: uuid.UUID, seq: int) -> Transcript:
    """Return the conversation as it stood after entry `seq`."""
    restarts = journal.read(run_id, upto=seq, kinds=[e.Compacted], backwards=True, limit=1)
    said = Transcript(catalog.blob(version_at(run_id, seq).prompt))
    for record in journal.read(run_id, after=restarts[0].seq - 1 if restarts else 0, upto=seq):
        said.add(record.entry)
    return said
