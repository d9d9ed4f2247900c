"""Finding runs by a word in their title, input, labels, arguments or results."""

import re
import uuid
from collections.abc import Iterable
from typing import Any

from django.db import connection, transaction
from django.db.models import F, Q, QuerySet

from runs.core.format import entries as e
from runs.core.values import search_terms
from runs.models import JournalEntry, Lease, Run, RunTerms
from runs.system.prepared import preparing_cursor

KINDS = (
    e.RunStarted,
    e.CallProposed,
    e.CallEdited,
    e.CallAdmitted,
    e.CallReceipt,
    e.LateReceipt,
    e.OutcomeClaimed,
    e.EventArrived,
)
_INDEX = "INSERT INTO runs_runterms (run_id, terms) VALUES (%s, %s::tsvector)"
# A tsvector holds a megabyte.
_TERMS_PER_ROW = 3000
_MOST_RUNNING_ENTRIES = 5000
FEW_MATCHES = 2000


def index(run_id: uuid.UUID, entries: Iterable[e.Entry]) -> None:
    """Add the words of these entries to a run's search terms."""
    terms = sorted(_terms_of(entries))
    for start in range(0, len(terms), _TERMS_PER_ROW):
        vector = search_terms.vector(terms[start : start + _TERMS_PER_ROW])
        with preparing_cursor() as cursor:
            cursor.execute(_INDEX, [run_id, vector])


def run_id_in(search: str) -> uuid.UUID | None:
    """Return the id that was pasted, by itself or in the address of a run's page."""
    address = re.search(r"/runs/([^/?#]+)", search)
    try:
        return uuid.UUID((address[1] if address else search).strip())
    except ValueError:
        return None


def matching(runs: QuerySet[Run], search: str) -> QuerySet[Run]:
    """Return those of `runs` that match a pasted id, or else every word of the search.

    Each word must be the start of a word, or of a part of one, somewhere in the run.
    """
    # An order or a payment can have an id of the same shape, and is then found as a word.
    if (run_id := run_id_in(search)) and runs.filter(id=run_id).exists():
        return runs.filter(id=run_id)
    wanted = search_terms.wanted(search)
    for word in wanted:
        indexed = RunTerms.objects.filter(terms__matches=search_terms.query(word)).values_list(
            "run"
        )
        few, working = _ids_if_few(indexed), _running_with_word(word)
        if few is not None:
            runs = runs.filter(id__in=few | working)
        else:
            runs = runs.filter(Q(id__in=indexed) | (Q(id__in=working) if working else Q()))
    return runs if wanted else runs.none()


@transaction.atomic
def _ids_if_few(indexed: QuerySet[Any, tuple[uuid.UUID]]) -> set[uuid.UUID] | None:
    """Return the ids that the index finds, or None if there are over `FEW_MATCHES`.

    Postgres takes any prefix to be common, and would scan every run for a prefix that is rare.
    """
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_seqscan = off")
    found = list(indexed[: FEW_MATCHES + 1])
    return {run_id for (run_id,) in found} if len(found) <= FEW_MATCHES else None


def _running_with_word(word: str) -> set[uuid.UUID]:
    """Return the running runs that have this word in entries that are not indexed yet.

    A run is indexed only when its worker lets go of it, so that indexing slows no step.
    """
    unindexed = JournalEntry.objects.filter(
        run__in=Lease.objects.values("run"),
        seq__gt=F("run__lease__claimed_seq"),
        kind__in=[kind.kind for kind in KINDS],
        data__icontains=word,
    )
    rows = unindexed.values_list("run", "kind", "data")[:_MOST_RUNNING_ENTRIES]
    found = set()
    for run_id, kind, data in rows:
        terms = () if run_id in found else _terms_of([e.decode(kind, data)])
        if any(term.startswith(word) for term in terms):
            found.add(run_id)
    return found


def _terms_of(entries: Iterable[e.Entry]) -> set[str]:
    whole: list[str] = []
    for_identifiers: list[str] = []
    for entry in entries:
        match entry:
            case e.RunStarted():
                whole += [entry.title, entry.abridged or entry.input, *entry.labels.values()]
                whole += [file.name for file in entry.files]
            case e.CallProposed() | e.CallEdited():
                whole.append(entry.arguments)
            case e.CallAdmitted():
                for_identifiers.append(entry.summary)
            case e.CallReceipt() | e.LateReceipt():
                for_identifiers.append(entry.text)
            case e.EventArrived():
                whole.append(entry.data)
            case e.OutcomeClaimed():
                whole.append(entry.result)
    return search_terms.of(*whole) | search_terms.of(*for_identifiers, only_identifiers=True)
