"""`loopwarden web`: run the web server alone."""

import gc
from importlib import import_module
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser
from django.db import connection

from console.management.base import LoopwardenCommand, add_address_options
from console.stack import address, orphans


class Command(LoopwardenCommand):
    runs_until_stopped = True

    def add_arguments(self, parser: CommandParser) -> None:
        add_address_options(parser)

    def prepare(self, **options: Any) -> None:
        orphans.stop_with_supervisor()
        self._url = address.claim(options["host"], options["port"])

    def run(self, **options: Any) -> None:
        # Importing daphne installs its event loop, which no other command should get.
        from daphne.endpoints import build_endpoint_description_strings

        from console.asgi import application
        from console.daphne_server import Server

        host = options["host"]
        if host not in address.EVERYWHERE:
            settings.ALLOWED_HOSTS.append(address.in_url(host))
        connection.close()
        # Imported modules are never garbage, and every request would wait while they are walked.
        import_module(settings.ROOT_URLCONF)
        gc.freeze()
        orphans.announce(f"The web console is at {self._url}")
        Server(
            application,
            endpoints=build_endpoint_description_strings(host=host, port=options["port"]),
            # Otherwise daphne ends every socket after a day.
            websocket_timeout=-1,
            server_name="Loopwarden",
        ).run()
