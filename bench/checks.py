"""Printing each check beside its result."""

import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_SETTINGS = re.compile(
    "LOOPWARDEN_(?!POSTGRES_BIN)|ANTHROPIC_|CELERY_|DATABASE_URL|OTEL_|PYTHONPATH"
)
_failed: list[str] = []


def check(claim: str, holds: object, seen: object = "") -> None:
    print(f"{'ok' if holds else 'FAILED':<8}{claim:<66}{seen}", flush=True)
    if not holds:
        _failed.append(claim)


@contextmanager
def judged(seconds: int) -> Iterator[None]:
    """Exits with 1 if a check failed or the time ran out."""

    def give_up(*_: object) -> NoReturn:
        sys.exit(f"Stopped before the end. The limit is {seconds} s.")

    # Or the processes under test would use the caller's own installation.
    for name in filter(_SETTINGS.match, list(os.environ)):
        del os.environ[name]
    for number in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(number, give_up)
    signal.alarm(seconds)
    yield
    sys.exit(f"{len(_failed)} failed." if _failed else 0)
