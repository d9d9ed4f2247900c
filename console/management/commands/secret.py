import getpass
import re
import sys
from typing import Any

from django.core.management.base import CommandParser

from console.environment import SetupError
from console.management.base import LoopwardenCommand
from runs.config.changes import secret_set


class Command(LoopwardenCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", metavar="NAME", help="Used as ${secret:NAME}.")

    def prepare(self, **options: Any) -> None:
        if sys.stdin.isatty():
            self._value = getpass.getpass(f"Value of {options['name']} (not shown): ")
            return
        try:
            self._value = re.sub(r"\r?\n\Z", "", sys.stdin.buffer.read().decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise SetupError(
                "The value is not UTF-8 text. Encode binary values as base64."
            ) from None

    def run(self, **options: Any) -> None:
        secret_set(self.actor, options["name"], self._value)
        self.stdout.write(f"Stored. Use it as ${{secret:{options['name']}}}.")
