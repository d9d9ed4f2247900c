"""`loopwarden worker`: run a worker alone."""

from typing import Any

from django.core.management.base import CommandParser
from django.db import connection

from console.management.base import LoopwardenCommand, between
from console.stack import orphans


class Command(LoopwardenCommand):
    runs_until_stopped = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--concurrency",
            type=between(1, 20_000),
            default=1000,
            metavar="N",
            help="How many runs it advances at once. Default: 1000.",
        )

    def prepare(self, **options: Any) -> None:
        orphans.stop_with_supervisor()

    def run(self, **options: Any) -> None:
        from runs.worker import celery_entry  # Slow to import.

        connection.close()
        orphans.announce(f"The worker is starting, for {options['concurrency']} runs at once.")
        celery_entry.serve(options["concurrency"])
