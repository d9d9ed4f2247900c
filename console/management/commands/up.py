"""`loopwarden up`: run the database, the web server, workers and the demo until stopped."""

import os
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser
from django.db import connection

from console import environment
from console.accounts import links
from console.demo import install as demo
from console.management.base import LoopwardenCommand, add_address_options, between
from console.stack import address, bubblewrap, database, locks
from console.stack.supervisor import Child, Supervisor
from runs.doors import sandboxes


class Command(LoopwardenCommand):
    runs_until_stopped = True

    def add_arguments(self, parser: CommandParser) -> None:
        add_address_options(parser)
        parser.add_argument("--no-demo", action="store_true", help="Leave out the demo.")
        parser.add_argument(
            "--workers",
            type=between(1, 64),
            default=1,
            metavar="N",
            help="How many workers to start. Each can keep one core busy. Default: 1.",
        )

    def prepare(self, **options: Any) -> None:
        home = environment.home()
        self._up_lock = locks.try_exclusive(home.file("up.lock"))
        if self._up_lock is None:
            raise environment.SetupError(
                f"Loopwarden is already running on {home.path}, at {environment.link_base()} "
                f"(process {home.file('up.lock').read_text()}). Stop it first, or set "
                "LOOPWARDEN_HOME to another folder."
            )
        home.file("up.lock").write_text(str(os.getpid()))
        address.claim(options["host"], options["port"])
        self._supervisor = Supervisor()

    def run(self, **options: Any) -> None:
        host, port = options["host"], options["port"]
        children = [
            Child("web server", ["console", "web", "--host", host, "--port", str(port)]),
            *(_worker(number) for number in range(1, options["workers"] + 1)),
        ]
        if not settings.BUBBLEWRAP:
            bubblewrap.fetch_if_missing(settings.PROGRAMS_FOLDER, sandboxes.is_installed)
        if desk := demo.prepare(self.actor, wanted=not options["no_demo"]):
            children.append(desk)
        connection.close()
        self._supervisor.run(
            children,
            is_ready=lambda: address.is_healthy(host, port),
            on_ready=lambda: self._welcome(host, with_demo=desk is not None),
            on_tick=database.keep_running,
        )

    def _welcome(self, host: str, *, with_demo: bool) -> None:
        if with_demo:
            demo.start_runs()
        lines = ["", f"Loopwarden is running at {environment.link_base()}", ""]
        if link := links.first_admin_link(self.actor):
            lines += ["Sign in as the first admin. This link works once:", f"  {link}", ""]
        if host in address.EVERYWHERE and not environment.public_url():
            lines += ["To reach it from other machines, set LOOPWARDEN_URL to its address.", ""]
        lines.append(f"Data is in {environment.home().path}. Press Ctrl-C to stop.")
        connection.close()
        print("\n".join(lines), flush=True)


def _worker(number: int) -> Child:
    return Child(
        "worker",
        ["console", "worker"],
        takes_its_time=True,
        pulse_file=environment.home().file(f"worker-{number}.pulse"),
    )
