"""Telling web processes what to look at. A hint may be lost: clients catch up by cursor.

Hints are batched outside the commit, because notifying transactions queue on one lock.
"""

import json
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from django.db import Error, connection

from runs.system.prepared import preparing_cursor

CHANNEL = "loopwarden"
SHARED, ACCESS = "shared", "access"
# The kind of a `Delta` that a command has printed.
OUTPUT = "output"
BATCH_SECONDS = 0.04
# A notification holds under 8,000 bytes, and JSON may spend six on a character.
CHARACTERS_PER_HINT = 1200
RUNS_PER_HINT = 150
_NOTIFY = "SELECT pg_notify(%s, line) FROM unnest(string_to_array(%s, chr(10))) AS line"

logger = logging.getLogger(__name__)


@dataclass
class Delta:
    """A piece of what a model or a command is still writing. It is never stored."""

    run: str
    attempt: str
    block: int
    kind: str
    offset: int
    text: str


_lock = threading.Lock()
_waiting = threading.Event()
_changed: set[str] = set()
_deltas: dict[tuple[str, int], Delta] = {}
_sender: threading.Thread | None = None


def changed(run_id: uuid.UUID) -> None:
    """Hint that a run has new entries."""
    _mark(str(run_id))


def shared_changed() -> None:
    """Hint that something outside any run has changed, such as a halt, a breaker or a notice."""
    _mark(SHARED)


def access_changed() -> None:
    """Hint that someone may have lost access, so that every socket is authorized again."""
    _mark(ACCESS)


def wrote(delta: Delta) -> None:
    """Pass on text that a model or a command has just written."""
    with _lock:
        if earlier := _deltas.get((delta.attempt, delta.block)):
            earlier.text += delta.text
        else:
            _deltas[delta.attempt, delta.block] = delta
        _schedule()


def _mark(name: str) -> None:
    with _lock:
        _changed.add(name)
        _schedule()


def _schedule() -> None:
    global _sender
    if not _waiting.is_set():
        _waiting.set()
    if _sender is None:
        _sender = threading.Thread(target=_send_forever, name="hints", daemon=True)
        _sender.start()


def _send_forever() -> None:
    while _waiting.wait():
        flush()
        time.sleep(BATCH_SECONDS)


def flush() -> None:
    """Send the waiting hints now. They are dropped if the database does not answer."""
    with _lock:
        _waiting.clear()
        payloads = list(_payloads(sorted(_changed), list(_deltas.values())))
        _changed.clear()
        _deltas.clear()
    if not payloads:
        return
    try:
        with preparing_cursor() as cursor:
            cursor.execute(_NOTIFY, [CHANNEL, "\n".join(payloads)])
    except Error as error:
        logger.debug("Live updates were dropped: %s", error)
    finally:
        connection.close()


def _payloads(runs: list[str], deltas: list[Delta]) -> Iterator[str]:
    for start in range(0, len(runs), RUNS_PER_HINT):
        yield json.dumps({"changed": runs[start : start + RUNS_PER_HINT]})
    for delta in deltas:
        for start in range(0, len(delta.text), CHARACTERS_PER_HINT):
            piece = delta.text[start : start + CHARACTERS_PER_HINT]
            fields = asdict(delta) | {"offset": delta.offset + start, "text": piece}
            yield json.dumps({"delta": fields}, ensure_ascii=False)
