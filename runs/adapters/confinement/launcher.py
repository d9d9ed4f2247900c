"""A process that runs a server or a function in a sandbox, on its own standard streams."""

import json
import logging
import os
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from runs.adapters.confinement import sandbox
from runs.adapters.confinement.layout import PATH, Layout, Mount
from runs.core.format.workspaces import Connections
from runs.system import helper_processes

_LAYOUT = "LOOPWARDEN_SANDBOX"
_MOST_PROCESSES = 1024


def wrapped(layout: Layout, command: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the command and the environment that run `command` confined.

    The sandbox also gets the program itself, and the Python that it belongs to, to read.
    """
    name = command[0] if "/" not in command[0] else os.path.join(layout.cwd, command[0])
    program = shutil.which(name, path=layout.env.get("PATH")) or name
    given = [Path(mount.target) for mount in layout.mounts]
    needed = [
        Mount(str(path), str(path))
        for path in _outermost(list(_needed_by(Path(program))))
        if not any(map(path.is_relative_to, given))
    ]
    env = layout.env | {"PATH": layout.env.get("PATH") or f"{Path(program).parent}:{PATH}"}
    confined = replace(layout, mounts=[*layout.mounts, *needed], env=env)
    launcher = [sys.executable, "-P", "-m", __name__, program, *command[1:]]
    return launcher, helper_processes.environment() | {_LAYOUT: json.dumps(asdict(confined))}


def _needed_by(program: Path) -> Iterator[Path]:
    """Yield a program and the links that lead to it, or else the Python that holds them."""
    for _ in range(10):
        prefix = program.parent.parent
        if not program.exists() or program.parent.resolve().is_relative_to("/usr"):
            return
        is_a_python = (prefix / "pyvenv.cfg").exists() or any(prefix.glob("lib/python3*/os.py"))
        yield prefix if is_a_python else program
        if program.is_symlink():
            program = Path(os.path.normpath(program.parent / program.readlink()))
        elif is_a_python and not program.name.startswith("python"):
            program = program.with_name("python")
        else:
            return


def _outermost(paths: list[Path]) -> set[Path]:
    return {path for path in paths if not any(other in path.parents for other in paths)}


def _run() -> int:
    def report(connections: list[Connections]) -> None:
        if (last := connections[-1]).refused:
            logging.warning(
                "Loopwarden did not connect to %s:%d. %s", last.host, last.port, last.refused
            )

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    layout = Layout.from_json(json.loads(os.environ[_LAYOUT]))
    command = ["/usr/bin/prlimit", f"--nproc={_MOST_PROCESSES}", "--core=0", "--", *sys.argv[1:]]
    with sandbox.started(layout, command, report) as running:
        return running.process.wait()


if __name__ == "__main__":
    sys.exit(_run())
