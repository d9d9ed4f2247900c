"""Whether this worker can confine a program, and its cache of workspaces' folders."""

import time
from collections.abc import Sequence
from pathlib import Path

from django.conf import settings

from runs.adapters.confinement import availability
from runs.adapters.confinement.layout import Layout, Mount
from runs.adapters.workspaces import folder, keepers
from runs.config import catalog
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.status import ENDED
from runs.limits import notices
from runs.models import Run, Worker
from runs.system import blocking, clock, event_loop

IDLE_SECONDS = 3600
_TRY_AGAIN_SECONDS = 20
# The last trial: when it was made, the bubblewrap that passed it, or else why none did.
_tried: tuple[float, str, str] | None = None


def problem() -> str:
    """Return why this machine cannot confine a program, with the fix, or "" if it can."""
    global _tried
    if not _tried or (_tried[2] and time.monotonic() - _tried[0] > _TRY_AGAIN_SECONDS):
        blocking.announce()
        try:
            found = availability.working_bubblewrap(settings.BUBBLEWRAP, settings.PROGRAMS_FOLDER)
            _tried = time.monotonic(), found, ""
        except availability.NoSandbox as error:
            _tried = time.monotonic(), "", str(error)
    return _tried[2]


def warning() -> str:
    """Return a sentence if neither a live worker nor this machine has a sandbox, or else ""."""
    if Worker.any_has_a_sandbox() or not (why := problem()):
        return ""
    return f"Workspaces and confined servers are disabled on this machine. {why}"


def forget_the_trial() -> None:
    global _tried
    _tried = None


def is_installed() -> bool:
    """Whether this machine has a bubblewrap that is new enough, be it allowed to work or not."""
    return any(map(availability.is_recent, availability.installed(settings.PROGRAMS_FOLDER)))


def layout(read: Sequence[str], write: Sequence[str], network: Sequence[str]) -> Layout:
    """Return a sandbox with these folders and hosts. `problem` must have found none."""
    assert _tried and _tried[1]
    mounts = [Mount(path, path) for path in read if path not in write]
    hidden = map(str, (settings.HOME_FOLDER, settings.WORKSPACES_FOLDER, *settings.SOCKET_FOLDERS))
    return Layout(
        _tried[1],
        (*mounts, *(Mount(path, path, True) for path in write)),
        tuple(hidden),
        network=tuple(network),
    )


def holding(tool: str) -> e.RunWaiting | None:
    """Return the entry for waiting until a worker has a sandbox, or None if this one has."""
    if not (why := problem()):
        return None
    if not Worker.any_has_a_sandbox():
        today = clock.moment().date()
        notices.raise_once("outage", "sandbox", today, "No worker has a sandbox.", error=why)
    detail = f"{tool} is disabled until a worker has a sandbox. {why}"
    return e.RunWaiting(reason=Reason.NO_SANDBOX, detail=detail, blocked=e.Blocked("sandbox"))


def agents_for_others(own_problem: str | None) -> frozenset[str]:
    """Return the agents whose runs this worker leaves alone, because only others have a sandbox."""
    if own_problem and Worker.any_has_a_sandbox():
        return catalog.current().agents_with_a_sandbox
    return frozenset()


def evict() -> None:
    """Delete the folders of runs that have ended or have been idle, and end the spare keepers."""
    if (root := Path(settings.WORKSPACES_FOLDER)).is_dir():
        open_runs = Run.objects.exclude(state__in=ENDED)
        folder.evict(root, lambda run: open_runs.filter(id=run).exists(), IDLE_SECONDS)
        event_loop.run([keepers.end_idle()])
