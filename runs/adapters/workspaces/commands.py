"""Running one command in a workspace's sandbox, and stopping it at its limits."""

import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO

from runs.adapters.confinement import sandbox
from runs.adapters.confinement.layout import Layout
from runs.adapters.workspaces.usage import Disk, Processes
from runs.core.format.workspaces import Connections

_LOOK_SECONDS, _WALK_SECONDS = 0.025, 2
# Bubblewrap's own first process counts against the limit too.
_OF_OURS = 1


@dataclass(frozen=True)
class Limits:
    """The fields are named as in a workspace's `limits`, and so is the one that was reached."""

    memory_mb: int
    disk_mb: int
    processes: int
    command_seconds: float
    output_kb: int


@dataclass(frozen=True)
class Ending:
    """How a command ended: by itself with a code, or at a limit."""

    exit_code: int | None
    limit: str
    connections: list[Connections]


def run(
    layout: Layout,
    command: Sequence[str],
    limits: Limits,
    disk: Disk,
    stdin: IO[bytes],
    on_output: Callable[[bytes], object],
    on_connection: Callable[[list[Connections]], None],
) -> Ending:
    """Run a command to its end or to a limit. Afterwards, none of its processes exists."""
    # Looking finds a limit and names it. These are for what would be too quick to be seen.
    backstops = (
        f"--nproc={limits.processes + _OF_OURS + 1}",
        f"--fsize={(limits.disk_mb + 1) * 2**20}",
        "--core=0",
    )
    guarded = ["/usr/bin/prlimit", *backstops, "--", "nice", *command]
    streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with sandbox.started(layout, guarded, on_connection, **streams) as running:
        watch = _Watch(running, limits, disk, os.stat(layout.mounts[0].source).st_dev)
        threads = [
            threading.Thread(target=watch.relay_output, args=[on_output]),
            threading.Thread(target=watch.look_at_the_disk),
        ]
        for thread in threads:
            thread.start()
        try:
            watch.wait()
        finally:
            watch.has_ended.set()
    for thread in threads:
        thread.join()
    limit = "disk_mb" if disk.is_over() else watch.limit
    return Ending(None if limit else running.process.returncode, limit, running.connections)


class _Watch:
    """Each limit has a thread, so that a long walk or a slow reader lets no other be passed."""

    def __init__(self, running: sandbox.Sandbox, limits: Limits, disk: Disk, device: int) -> None:
        self._process, self._limits, self._disk, self._device = (
            running.process,
            limits,
            disk,
            device,
        )
        self._processes = Processes(running.first or running.process.pid)
        self.has_ended = threading.Event()
        self.limit = ""

    def wait(self) -> None:
        limits, most_bytes = self._limits, self._limits.memory_mb * 2**20
        deadline = time.monotonic() + limits.command_seconds
        ended = select.poll()
        ended.register(descriptor := os.pidfd_open(self._process.pid), select.POLLIN)
        pause, nameless, counted_at = _LOOK_SECONDS, 0, 0.0
        while not (self.limit or ended.poll(pause * 1000)):
            began = time.monotonic()
            if began - counted_at > 4 * _LOOK_SECONDS:
                nameless, counted_at = self._processes.nameless_files(self._device)[1], began
            tasks, memory = self._processes.tasks_and_memory(most_bytes - nameless)
            if memory + nameless > most_bytes:
                self._reach("memory_mb")
            elif tasks > limits.processes + _OF_OURS:
                self._reach("processes")
            elif began > deadline:
                self._reach("command_seconds")
            pause = min(max(_LOOK_SECONDS, 3 * (time.monotonic() - began)), 0.2)
        os.close(descriptor)

    def look_at_the_disk(self) -> None:
        walk_at = time.monotonic() + _WALK_SECONDS
        while not self.has_ended.wait(_LOOK_SECONDS):
            began = time.monotonic()
            # Now and then in any case: what others delete can hide what this command adds.
            if self._disk.is_over(self._nameless_on_disk, must_walk=began > walk_at):
                return self._reach("disk_mb")
            if began > walk_at:
                walk_at = time.monotonic() + max(_WALK_SECONDS, 10 * (time.monotonic() - began))
        return None

    def relay_output(self, on_output: Callable[[bytes], object]) -> None:
        assert self._process.stdout
        room = self._limits.output_kb * 1024
        with self._process.stdout as output:
            while room >= 0 and (piece := os.read(output.fileno(), 2**16)):
                on_output(piece[:room])
                room -= len(piece)
            if room < 0:
                self._reach("output_kb")

    def _nameless_on_disk(self) -> int:
        return self._processes.nameless_files(self._device)[0]

    def _reach(self, limit: str) -> None:
        self.limit = self.limit or limit
