"""A real worker that signals itself at one boundary of a write: `doomed_worker WHEN SIGNAL`."""

import gc
import os
import signal
import sys

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "console.settings"
gc.set_threshold(20_000, 20, 20)
django.setup()

from console import cli  # noqa: E402
from runs.core.format import entries as e  # noqa: E402
from runs.execution.claimed_run import ClaimedRun  # noqa: E402

WHEN, SIGNAL = sys.argv[1], signal.Signals[sys.argv[2]]
KIND = {"intent": e.CallSent, "receipt": e.CallReceipt}[WHEN.partition("_")[2]]
really_make_durable = ClaimedRun.make_durable


async def make_durable(run):
    is_the_one = any(isinstance(record.entry, KIND) for record in run.writer.records)
    if is_the_one and WHEN.startswith("before"):
        signal.raise_signal(SIGNAL)
    await really_make_durable(run)
    if is_the_one and WHEN.startswith("after"):
        signal.raise_signal(SIGNAL)


ClaimedRun.make_durable = make_durable
sys.argv[1:] = ["worker", "--concurrency", "4"]
cli.main()
