"""Starting a program in a sandbox, and ending it with every process that it started."""

import json
import os
import select
import signal
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runs.adapters.confinement import proxy, system_calls
from runs.adapters.confinement.layout import PATH, Layout, command_line, owner
from runs.core.format.workspaces import Connections


@dataclass
class Sandbox:
    process: "subprocess.Popen[bytes]"
    # The sandbox's first process, whose end ends all the others. None if it could not be built.
    first: int | None = None
    proxy: "proxy.Proxy | None" = None

    @property
    def connections(self) -> list[Connections]:
        return self.proxy.connections if self.proxy else []


@contextmanager
def started(
    layout: Layout,
    command: Sequence[str],
    on_connection: Callable[[list[Connections]], None] = lambda connections: None,
    **streams: Any,
) -> Iterator[Sandbox]:
    """Start a command in a new sandbox. On leaving, none of its processes exists any more.

    Call it from a process's main thread: the sandbox dies with the thread that started it.
    """
    with ExitStack() as cleanup:
        with ExitStack() as passed_on:
            theirs: list[int] = []

            def passing(descriptor: int) -> int:
                theirs.append(descriptor)
                passed_on.callback(os.close, descriptor)
                return descriptor

            def descriptor_of(content: bytes) -> int:
                os.pwrite(descriptor := os.memfd_create("content"), content, 0)
                return passing(descriptor)

            (reports, its_reports), (its_signal, go) = os.pipe(), os.pipe()
            info, gate = cleanup.enter_context(open(reports, "rb")), open(go, "wb", 0)  # noqa: SIM115
            cleanup.enter_context(gate)
            # As options, so that they reach only the program, and show in no list of processes.
            variables = {"PATH": PATH, "HOME": "/tmp", "USER": "agent", "LANG": "C.UTF-8"}
            variables |= proxy.variables(layout.network) | layout.env
            settings = "".join(f"--setenv\0{name}\0{text}\0" for name, text in variables.items())
            arguments = [
                *command_line(layout, descriptor_of),
                *("--args", str(descriptor_of(settings.encode()))),
                *("--seccomp", str(descriptor_of(system_calls.program()))),
                *("--info-fd", str(passing(its_reports)), "--block-fd", str(passing(its_signal))),
            ]
            process = subprocess.Popen(
                [*arguments, "--", *command], env={}, cwd="/", pass_fds=theirs, **streams
            )
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        sandbox = Sandbox(process)
        _hand_over([process.stdout.fileno()] if process.stdout else [] if streams else [0, 1, 2])
        # If bubblewrap fails, it has said why on its own standard error.
        with suppress(ValueError, ProcessLookupError, BrokenPipeError):
            first = _reported(info)["child-pid"]
            cleanup.callback(_end, os.pidfd_open(first))
            sandbox.first = first
            # Short of memory, the kernel should end this before a worker or the database.
            with suppress(OSError):
                Path(f"/proc/{first}/oom_score_adj").write_text("1000")
            if layout.network:
                sandbox.proxy = proxy.Proxy(first, layout.network, on_connection)
                cleanup.callback(sandbox.proxy.close)
            gate.write(b"go")
        yield sandbox


def _hand_over(descriptors: Sequence[int]) -> None:
    """Give pipes to the sandbox's user, who could otherwise not open them as /dev/stderr."""
    for descriptor in descriptors:
        if (user := owner()) and stat.S_ISFIFO(os.fstat(descriptor).st_mode):
            os.fchown(descriptor, user, user)


def _reported(info: Any) -> dict[str, Any]:
    """Read bubblewrap's report. Under root, the outer bubblewrap may keep its pipe open."""
    text = b""
    while not text.rstrip().endswith(b"}") and (line := info.readline()):
        text += line
    return dict(json.loads(text))


def _end(first: int) -> None:
    """Kill a sandbox's first process and wait for it. The kernel ends it after all the others."""
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(first, signal.SIGKILL)
    ended = select.poll()
    ended.register(first, select.POLLIN)
    ended.poll()
    os.close(first)
