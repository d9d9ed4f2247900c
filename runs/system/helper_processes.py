"""The helper processes in which `costly_work.run` does its work.

CEL, JSON Schema and image libraries hold Python's lock while they work, and no thread can stop
them. In a process of their own they delay nobody, and the kernel ends them at their limit.
"""

import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runs.core.values.costly_work import TooMuch
from runs.system import blocking

MEMORY_MB = 1536
MOST_AT_ONCE, MOST_IDLE = 8, 2
# A helper that has grown past this is not reused, as it would not give the memory back.
_KEPT_UP_TO_MB = 150
_OUT_OF_MEMORY = f"needed more than {MEMORY_MB:,} MB of memory"

_turns = threading.BoundedSemaphore(MOST_AT_ONCE)
_idle: list["subprocess.Popen[bytes]"] = []


def run(function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float) -> Any:
    """Call a function in a helper process, and return its result or raise its error.

    Raises `TooMuch` if it needs too much memory, or over `seconds` of processor time.
    """
    blocking.announce()
    with _turns:
        # A helper that was killed from outside says nothing about the work, so try once more.
        answer = _ask(function, arguments, seconds) or _ask(function, arguments, seconds)
    if not answer:
        raise TooMuch("was stopped by the system, which may be short of memory")
    went_well, value = answer
    if went_well:
        return value
    raise value


def _ask(
    function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float
) -> tuple[bool, Any] | None:
    """Return whether the call went well, with its result or error. None if the helper is killed."""
    helper = _take()
    assert helper.stdin and helper.stdout
    is_kept = False
    try:
        # Straight to and from the pipe, so that other threads get their turn meanwhile.
        pickle.dump((function, arguments, seconds), helper.stdin)
        helper.stdin.flush()
        went_well, value, size_mb = pickle.load(helper.stdout)
        is_kept = size_mb < _KEPT_UP_TO_MB and len(_idle) < MOST_IDLE
        return went_well, value
    except (OSError, EOFError, pickle.UnpicklingError):
        match -helper.wait():
            case signal.SIGPROF:
                raise TooMuch(f"took more than {seconds:g} seconds") from None
            # A library in Rust or C aborts when it reaches the memory limit.
            case signal.SIGABRT:
                raise TooMuch(_OUT_OF_MEMORY) from None
            case signal.SIGSEGV:
                raise TooMuch("is nested too deeply") from None
        return None
    finally:
        if is_kept:
            _idle.append(helper)
        else:
            with suppress(OSError), helper:
                helper.kill()


def _take() -> "subprocess.Popen[bytes]":
    """Return an idle helper that is still alive, or else start a new one."""
    with suppress(IndexError):
        while (helper := _idle.pop()).poll() is not None:
            pass
        return helper
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # More malloc arenas would count against its memory.
        env=environment() | {"MALLOC_ARENA_MAX": "1"},
        start_new_session=True,
    )


def environment() -> dict[str, str]:
    """Return the variables with which a process can import our code, and none of our secrets."""
    needed = {name: value for name, value in os.environ.items() if _is_needed_by_python(name)}
    return needed | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _is_needed_by_python(variable: str) -> bool:
    return variable.startswith(("PYTHON", "LD_", "LANG", "LC_", "TZ"))


def _serve() -> None:
    """Answer requests until the process that started this one has gone."""
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    os.nice(5)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # The system's own limit may be lower.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_MB * 2**20,) * 2)
    with suppress(EOFError, BrokenPipeError):
        while True:
            answers.write(_answer(*pickle.load(sys.stdin.buffer)))
            answers.flush()


def _answer(function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float) -> bytes:
    import psutil  # Slow to import, and only a helper needs it.

    # Processor time, so that a busy machine fails no work that an idle one would finish.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        outcome = True, function(*arguments)
    except MemoryError:
        outcome = False, TooMuch(_OUT_OF_MEMORY)
    except Exception as error:
        outcome = False, error
    signal.setitimer(signal.ITIMER_PROF, 0)
    return pickle.dumps((*outcome, psutil.Process().memory_info().rss // 2**20))


if __name__ == "__main__":
    _serve()
