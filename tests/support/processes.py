"""The product's own commands, as real processes."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.waiting import until

ROOT = Path(__file__).resolve().parents[2]
MANAGE = [sys.executable, str(ROOT / "manage.py")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def variables(**changes):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("DJANGO_")}
    return inherited | {name: str(value) for name, value in changes.items()}


def command(*arguments, stdin="", **changes):
    return subprocess.run(
        [*MANAGE, *map(str, arguments)],
        input=stdin,
        env=variables(**changes),
        capture_output=True,
        text=True,
        timeout=150,
    )


class Process:
    def __init__(self, arguments, cwd=ROOT, **changes):
        self._log = tempfile.NamedTemporaryFile(mode="a")  # noqa: SIM115
        self.popen = subprocess.Popen(
            list(map(str, arguments)),
            env=variables(**changes),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )
        self.pid = self.popen.pid

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def says(self, words, seconds=90):
        until(lambda: words in self.output or self.popen.poll() is not None, seconds)
        assert words in self.output, self.output
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def is_frozen(self):
        return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED

    def wait(self):
        return self.popen.wait(70)

    def end(self):
        self.signal(signal.SIGKILL)
        self.wait()
        print(self.output)
        self._log.close()
