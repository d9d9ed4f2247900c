from typing import Any

from django.core.management.base import CommandParser

from console.accounts import tokens, users
from console.management.base import LoopwardenCommand


class Command(LoopwardenCommand):
    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name", metavar="NAME", help="The user that it acts as.")

    def run(self, **options: Any) -> None:
        self.stdout.write(tokens.token_create(users.user_get(options["name"])))
