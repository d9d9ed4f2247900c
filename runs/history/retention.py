"""Purging settled runs after their agent's `retention_days`. Each leaves a signed tombstone."""

import json
import logging
import uuid
from datetime import timedelta
from functools import partial
from itertools import islice

from django.db import connection, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now

from approvals import signing
from approvals.models import Request, Vote
from runs.config import catalog
from runs.core.format.status import ENDED
from runs.core.state.run_state import CHECKPOINT_VERSION
from runs.core.values import jsontext
from runs.execution import fork_effects
from runs.journal import files
from runs.journal.verification import Verifier
from runs.launch import starting
from runs.models import (
    Activity,
    Asked,
    BacktestCase,
    CallerWait,
    Delivery,
    File,
    FileUse,
    JournalEntry,
    Loan,
    Mail,
    NoteUse,
    Output,
    Review,
    Run,
    RunTerms,
    SavedRun,
    Tally,
    Tombstone,
    Undo,
    UniqueEffect,
    WorkspaceRoot,
)
from runs.system import clock

AT_ONCE = 200

logger = logging.getLogger(__name__)


def purge_due(suspect: set[uuid.UUID]) -> int:
    """Purge up to `AT_ONCE` due trees of each agent, and return how many were purged.

    A root whose tree fails verification is added to `suspect`, and is skipped from then on.
    """
    purged = 0
    for name, agent in catalog.current().any_agent.items():
        if agent.retention_days:
            roots = (
                _settled(agent.retention_days)
                .filter(agent=name, parent=None)
                .exclude(id__in=suspect)
            )
            # Trees that must stay do not count towards `AT_ONCE`, or they could block every purge.
            due = roots.order_by("created_at").values_list("id", flat=True)
            done = filter(partial(_purge, days=agent.retention_days, suspect=suspect), due)
            purged += len(list(islice(done, AT_ONCE)))
    return purged


def _settled(days: int) -> QuerySet[Run]:
    """Return the runs that ended over `days` ago, and that no person or later run still needs."""
    long_ago, run = Now() - timedelta(days), OuterRef("id")
    under_test = BacktestCase.objects.filter(backtest__state="running")
    return Run.objects.filter(
        ~Exists(Request.objects.filter(subject=run, state="pending")),
        ~Exists(Run.objects.filter(forked_from=run)),
        ~Exists(Run.objects.filter(follows=run)),
        ~Exists(SavedRun.objects.filter(run=run)),
        ~Exists(Undo.objects.filter(Q(run=run) | Q(after=run), state="open")),
        ~Exists(Undo.objects.filter(effect__run=run, state="open")),
        ~Exists(under_test.filter(source=run)),
        ~Exists(under_test.filter(run=run)),
        state__in=ENDED,
        needs_attention=False,
        checkpoint_version__lte=CHECKPOINT_VERSION,
        created_at__lt=long_ago,
        updated_at__lt=long_ago,
    )


@transaction.atomic
def _purge(root: uuid.UUID, days: int, suspect: set[uuid.UUID]) -> bool:
    """Replace a tree's runs with tombstones, unless the tree must stay. Return whether it went."""
    tree = list(Run.objects.filter(root=root).select_for_update(skip_locked=True))
    ids = [run.id for run in tree]
    # Check again under the locks: a fork or a resume may have come first.
    if (
        not tree
        or _settled(days).filter(id__in=ids).count() != Run.objects.filter(root=root).count()
    ):
        return False
    # A run's relatives must know its effects for as long as any of them may go on or be forked.
    relatives = Run.objects.filter(id__in=fork_effects.with_relatives(root))
    if relatives.exclude(state__in=ENDED, updated_at__lt=Now() - timedelta(days)).exists():
        return False
    # Purging a run that was tampered with would hide the tampering.
    if any(map(Verifier().problems_in, tree)):
        logger.error("Run %s is not purged, because it fails verification.", root)
        suspect.add(root)
        return False
    Tombstone.objects.bulk_create(map(_tombstone, tree))
    used = list(FileUse.objects.filter(run__in=ids).values_list("file", flat=True))
    for about_an_effect in (Review, Undo):
        about_an_effect.objects.filter(effect__run__in=ids).delete()
    BacktestCase.objects.filter(source__in=ids).update(result_json="")
    BacktestCase.objects.filter(run__in=ids).update(run=None)
    for model in (JournalEntry, Output, Tally, RunTerms, Activity, Asked, FileUse, Delivery, Loan):
        model.objects.filter(run__in=ids).delete()
    # Other runs may share what these held, so `workspace_objects.collect` decides what goes.
    WorkspaceRoot.objects.filter(run__in=ids).update(run=None)
    for other in (CallerWait, Mail, NoteUse):
        other.objects.filter(run__in=ids).delete()
    Vote.objects.filter(request__subject__in=ids).delete()
    Request.objects.filter(subject__in=ids).delete()
    UniqueEffect.objects.filter(run__in=ids).update(outcome="That run has since been purged.")
    with connection.cursor() as cursor:
        cursor.execute("DELETE FROM runs_run WHERE id = ANY(%s)", [ids])
        cursor.execute("SET LOCAL loopwarden.purging = 'on'")
    if used:
        _delete_files(used)
    return True


def _delete_files(ids: list[str]) -> None:
    """Delete those of these files that nothing uses any more.

    A smaller copy stays if an upload that no run has used yet is shown through it.
    """
    unused = File.objects.filter(uses=None)
    uploads = files.described(unused.exclude(id__in=ids).values_list("id", flat=True))
    needed = {each for upload in uploads.values() for each in upload.ids}
    unused.filter(id__in=set(ids) - needed).only("id").delete()


def _tombstone(run: Run) -> Tombstone:
    about = {
        "type": "loopwarden.tombstone.1",
        "run": str(run.id),
        "agent": run.agent,
        "state": run.state,
    }
    ending = {"entries": run.seq, "head": bytes(run.head).hex(), "spent": run.spent}
    statement = jsontext.dumps(about | ending | {"purged_at": clock.moment().isoformat()})
    signature = signing.sign(statement)
    return Tombstone(
        id=run.id,
        agent=run.agent,
        cost=0 if run.is_practice or run.dry_run else run.cost,
        start_key=starting.start_key(run.started_by, run.idempotency_key),
        statement=statement,
        key=signature.key,
        signature=signature.value,
    )


def is_sound(tombstone: Tombstone, keys: signing.Keys) -> bool:
    """Whether a tombstone is validly signed, and its statement names the right run."""
    is_signed = signing.is_valid(
        tombstone.statement, signing.Signature(tombstone.key, tombstone.signature), keys
    )
    return is_signed and json.loads(tombstone.statement)["run"] == str(tombstone.id)
