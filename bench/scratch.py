"""An installation in a temporary home, for a benchmark whose model is real and so is slow."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tests.conftest import HOME  # Sets Django up on a new home, so it comes first.

# isort: split
from console.accounts.users import user_add
from console.stack import database
from runs.core.format.status import STOPPED
from runs.models import Run
from tests.support.world import ADMIN, OPERATOR, World


@contextmanager
def installation() -> Iterator[None]:
    try:
        with database.ready():
            for actor in (ADMIN, OPERATOR):
                user_add(ADMIN, actor.name, actor.role, ())
            yield
    finally:
        shutil.rmtree(HOME, ignore_errors=True)


def work(world: World, run: Run) -> Run:
    """Like `World.work`, but keeps its lease through a long reply, and has no time limit."""
    while True:
        world.sweep()
        world.advance(run).result()
        if world.fresh(run).state in STOPPED:
            return run
        time.sleep(0.05)
