from typing import Any

from django.template.defaultfilters import pluralize

from console.environment import SetupError
from console.management.base import LoopwardenCommand
from runs.models import Run
from runs.verification import Verifier


class Command(LoopwardenCommand):
    def run(self, **options: Any) -> None:
        verifier, tampered = Verifier(), 0
        runs = list(Run.objects.order_by("created_at").values_list("id", flat=True))
        for run_id in runs:
            problems = verifier.problems(run_id)
            tampered += bool(problems)
            for problem in problems:
                self.stdout.write(f"Run {run_id}: {problem}.")
        if tampered:
            raise SetupError(f"{tampered} of {len(runs)} runs failed verification.")
        self.stdout.write(
            f"Verified {len(runs)} run{pluralize(len(runs))}: {verifier.entries} entries and "
            f"{verifier.decisions} signed decision{pluralize(verifier.decisions)}."
        )
