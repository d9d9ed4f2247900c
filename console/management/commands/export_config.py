from typing import Any

from console import configfile
from console.management.base import LoopwardenCommand
from runs.config.changes import config_export


class Command(LoopwardenCommand):
    def run(self, **options: Any) -> None:
        self.stdout.write(configfile.dump(config_export()))
