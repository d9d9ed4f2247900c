"""Starting our own modules as processes, and making sure that none outlives its supervisor."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

SUPERVISED = "LOOPWARDEN_SUPERVISED"


def run_module(arguments: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """In a process group of its own: Ctrl-C must reach only the process that orders the stop."""
    # Started beside our packages, so that the caller's folder cannot shadow them.
    beside = Path(__file__).resolve().parents[2]
    command = [sys.executable, "-m", *arguments]
    return subprocess.Popen(command, cwd=beside, start_new_session=True, **options)


def stop_with_supervisor() -> None:
    """The supervisor holds our standard input open, so its end is ours, even after kill -9."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.get(SUPERVISED):
        threading.Thread(target=watch, daemon=True).start()


def announce(message: str) -> None:
    if not os.environ.get(SUPERVISED):
        print(message, flush=True)
