"""Checking journals: the chain, the signatures, what entries refer to, and the checkpoint."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction

from approvals import signing
from approvals.models import Request, Vote
from runs import journal
from runs.core.format import entries as e
from runs.core.format.budget import Spend
from runs.core.format.status import STOPPED
from runs.core.model import proxied_requests
from runs.core.state.fold import refold
from runs.core.state.run_state import CHECKPOINT_VERSION, State
from runs.core.values import jsontext
from runs.journal import files, workspace_objects
from runs.models import Blob, Run

_BLOB_FIELDS = ("agent_version", "model_version", "tool_version", "prompt")


@contextmanager
def snapshot() -> Iterator[None]:
    """Read from one snapshot of the database. Otherwise a run that is moving would look altered."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        yield


def blobs_of(entry: e.Entry) -> Iterator[tuple[str, str]]:
    """Yield the digest of each definition that an entry names, after a phrase that describes it."""
    for name in _BLOB_FIELDS:
        if digest := getattr(entry, name, None):
            yield f"the {name.replace('_', ' ')} of", digest
    rules = entry.allowed_by | entry.asks if isinstance(entry, e.CallAdmitted) else {}
    yield from (("a rule of", digest) for name, digest in rules.items() if name not in e.NOT_RULES)


class Verifier:
    """A checker of stored runs, which counts the entries and decisions that it has checked."""

    def __init__(self) -> None:
        self.entries = self.decisions = 0
        self._keys = signing.trusted_keys()
        self._sound_blobs: set[str] = set()
        self._sound_objects: set[str] = set()
        self._sound_outputs: set[tuple[uuid.UUID, str]] = set()

    def problems(self, run_id: uuid.UUID) -> list[str]:
        """Return what is wrong with a run, as read in a new snapshot. A sound run gives []."""
        with snapshot():
            return self.problems_in(Run.objects.get(id=run_id))

    def problems_in(self, run: Run) -> list[str]:
        """Return what is wrong with a run. The caller holds a snapshot or the run's lock."""
        self._sound_outputs.clear()
        if broken := list(self._chain(run)):
            return broken
        if run.is_incompatible:
            return []
        records = journal.read(run.id)
        return [
            *self._references(run, records),
            *self._requests(run, records),
            *_problems_in_copies(run, records),
        ]

    def _chain(self, run: Run) -> Iterator[str]:
        head, seq, sealed_head = e.GENESIS, 0, None
        for row in run.entries.order_by("seq").iterator():
            seq += 1
            if row.seq != seq:
                yield f"entry {seq} is missing"
                return
            head = e.chain(head, str(run.id), row.seq, row.at, row.kind, row.data)
            if head != bytes(row.hash):
                yield f"entry {seq} ({row.kind}) was altered"
                return
            sealed_head = head if seq == run.sealed_seq else sealed_head
            self.entries += 1
        if (seq, head) != (run.seq, bytes(run.head)):
            yield f"the journal ends at entry {seq}, which is not the run's recorded end"
        elif run.state in STOPPED and run.sealed_seq != seq:
            yield "the run has stopped, but the end of its journal is not signed"
        elif run.sealed_seq:
            statement = journal.seal_statement(run.id, run.sealed_seq, sealed_head or b"")
            if not signing.is_valid(
                statement, signing.Signature(run.seal_key, run.seal), self._keys
            ):
                yield f"the signature over entries 1 to {run.sealed_seq} does not match them"

    def _references(self, run: Run, records: list[e.Record]) -> Iterator[str]:
        for seq, _, entry in records:
            for what, digest in blobs_of(entry):
                if not self._is_sound(digest):
                    yield f"{what} entry {seq} was altered or removed"
            has_parts = isinstance(entry, e.ModelCalled) and entry.is_relayed
            for output in {
                getattr(entry, name, None) for name in ("output", "structured", "question")
            }:
                if output and not self._has_output(run, output, has_parts=has_parts):
                    yield f"the stored output of entry {seq} was altered or removed"
            if not all(map(files.is_intact, getattr(entry, "files", ()))):
                yield f"a file of entry {seq} was altered or removed"
            roots = workspace_objects.roots_of(entry)
            if roots and not workspace_objects.are_intact(roots, self._sound_objects):
                yield f"a workspace's file at entry {seq} was altered or removed"

    def _has_output(self, run: Run, digest: str, *, has_parts: bool = False) -> bool:
        if (run.id, digest) in self._sound_outputs:
            return True
        output = run.outputs.filter(digest=digest).first()
        if not output or jsontext.digest(output.text) != digest:
            return False
        if has_parts:
            return all(
                self._has_output(run, part) for part in proxied_requests.parts_of(output.text)
            )
        self._sound_outputs.add((run.id, digest))
        return True

    def _is_sound(self, digest: str) -> bool:
        if digest not in self._sound_blobs:
            blob = Blob.objects.filter(digest=digest).first()
            if blob and jsontext.digest(blob.text) == digest:
                self._sound_blobs.add(digest)
        return digest in self._sound_blobs

    def _requests(self, run: Run, records: list[e.Record]) -> Iterator[str]:
        rows = {str(request.id): request for request in Request.objects.filter(subject=run.id)}
        votes = {vote.statement: vote for vote in Vote.objects.filter(request__subject=run.id)}
        shown: dict[str, tuple[str, str, str, str]] = {}
        arguments = {"": "null"}
        for seq, _, entry in records:
            if isinstance(entry, e.CallProposed | e.CallEdited):
                arguments[entry.call] = entry.arguments
            elif isinstance(entry, e.RequestOpened | e.RequestRevised):
                facts = jsontext.dumps(entry.facts)
                shown[entry.request] = (
                    entry.digest,
                    entry.summary,
                    arguments[entry.call or ""],
                    facts,
                )
            elif isinstance(entry, e.RequestVoted | e.RequestDecided):
                self.decisions += 1
                vote = votes.pop(entry.signed.statement, None)
                if not self._is_signed(run, entry, shown.get(entry.request, [None])[0], vote):
                    yield f"the decision in entry {seq} does not match its signature"
        for request_id, expected in shown.items():
            row = rows.pop(request_id, None)
            if not row or (row.digest, row.summary, row.arguments_json, row.facts_json) != expected:
                yield f"the request {request_id} was altered or removed"
        if rows or votes:
            yield "it has requests or votes that are not in its journal"

    def _is_signed(
        self,
        run: Run,
        entry: e.RequestVoted | e.RequestDecided,
        digest: str | None,
        vote: Vote | None,
    ) -> bool:
        signed = entry.signed
        signature = signing.Signature(signed.key, signed.signature)
        if not vote or not signing.is_valid(signed.statement, signature, self._keys):
            return False
        said = json.loads(signed.statement)
        decision = (said["by"], said["verdict"], said["reason"])
        return (
            (said["subject"], said["request"], said["digest"])
            == (str(run.id), entry.request, digest)
            and decision == (entry.by, entry.verdict, entry.reason)
            and (*decision, said["answer"]) == (vote.by, vote.verdict, vote.reason, vote.answer)
            and (said["round"], said["counts_for"]) == (vote.round, vote.counts_for)
        )


def _problems_in_copies(run: Run, records: list[e.Record]) -> Iterator[str]:
    """Yield a problem if the run's checkpoint, row or tallies differ from its journal.

    Those repeat parts of the journal, and are what workers and people read.
    """
    try:
        state = refold(records)
        is_current = run.checkpoint_version == CHECKPOINT_VERSION
        checkpoint = State.decode(run.checkpoint) if is_current else state
        started = records[0].entry
        assert isinstance(started, e.RunStarted)
    except Exception:
        yield "its checkpoint or its journal cannot be read as a run"
        return
    result = state.outcome.result if state.outcome and run.state == "succeeded" else "null"
    if checkpoint != state:
        yield "its checkpoint differs from what its journal says"
    elif (
        (run.state, run.reason, run.detail) != (state.status, state.reason, state.detail)
        or (run.budget, run.spent)
        != (state.account.budget.as_json(), state.account.spent.as_json())
        or Spend.from_json(run.spent_below) != state.account.spent_below
        or (run.cost, run.waited_ms) != (state.account.spent.cost, state.waited_ms)
        or run.output_json != result
        or not _began_as(run, started, records)
    ):
        yield "its row differs from what its journal says"
    elif sum(run.tallies.values_list("cost", flat=True)) != state.account.spent.cost:
        yield "its spend on the dashboard differs from what its journal says"


def _began_as(run: Run, started: e.RunStarted, records: list[e.Record]) -> bool:
    """Whether the columns that were set when the run started still match its journal.

    They decide who sees the run and whose effects it must not repeat, and an export signs some.
    """
    inherited = next((r.entry for r in records if isinstance(r.entry, e.Inherited)), None)
    # A backtest copies a past run's conversation without becoming its origin's heir.
    origin = uuid.UUID(inherited.origin) if inherited and not started.replays else None
    is_fork = inherited is not None and inherited.step is not None
    above = [uuid.UUID(each.run) for each in started.above]
    expected = {
        "agent": started.agent,
        "title": started.title,
        "input_json": started.input,
        "labels": started.labels,
        "dry_run": started.is_dry_run,
        "started_by": started.by,
        "root_id": above[0] if above else run.id,
        "parent_id": above[-1] if above else None,
        "forked_from_id": origin if is_fork else None,
        "follows_id": None if is_fork else origin,
    }
    return all(getattr(run, name) == value for name, value in expected.items())
