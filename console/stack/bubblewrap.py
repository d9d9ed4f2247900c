"""Fetching bubblewrap, which workspaces need, on a machine that does not have it."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from console.stack import packages
from console.stack.progress import say, step

_TRY_AGAIN_SECONDS = 86_400


def fetch_if_missing(store: Path, is_installed: Callable[[], bool]) -> None:
    """Fetch it into `store`. The rest works without it, so a failure delays one start a day."""
    failed = store / "bubblewrap.failed"
    has_just_failed = failed.exists() and time.time() - failed.stat().st_mtime < _TRY_AGAIN_SECONDS
    if sys.platform != "linux" or has_just_failed or is_installed():
        return
    if packages.conda():
        with suppress(subprocess.CalledProcessError), step("Fetching bubblewrap from conda-forge"):
            packages.from_conda_forge(store / "bubblewrap-conda", "bubblewrap")
    if packages.has_apt() and not is_installed():
        with (
            suppress(subprocess.CalledProcessError),
            step("Fetching bubblewrap from this system's packages"),
            packages.apt(store) as apt,
        ):
            apt.unpack(["bubblewrap"], store / "bubblewrap-debian")
    if not is_installed():
        store.mkdir(parents=True, exist_ok=True)
        failed.touch()
        say("Workspaces are disabled until bubblewrap 0.8 or newer is installed.")
