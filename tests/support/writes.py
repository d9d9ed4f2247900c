"""Runs whose approved write meets trouble."""

from tests.support.servers import Answer, calls
from tests.support.world import PAY

LOST = Answer(hang_up=True)
NEVER_SEEN = Answer(hang_up=True, acts=False)


def paid(world, *answers, **tool):
    world.tool("pay", **tool)
    world.service.answers("/pay", *answers)
    return world.approve_and_work(world.run(calls(PAY)))


def paying(world, answer, turn=None):
    """An approved write that the service is holding. Returns the run and its worker's future."""
    world.service.answers("/pay", answer, Answer())
    run = world.run(turn or calls(PAY))
    for request in world.pending(run):
        world.decide(request, "approve")
    working = world.advance(run)
    answer.gate.wait()
    return run, working
