"""A program that runs its own tools, and asks first."""

from contextlib import suppress

import httpx2

from approvals.errors import Conflict
from runs.doors import caller_calls
from runs.launch import calls_by_id
from runs.launch.external_runs import Caller
from runs.models import Asked
from tests.support.waiting import until
from tests.support.world import SERVICE, SHOP_TOKEN


def hand_to_its_caller(world, *tools):
    for name in tools:
        world.tool(name, http=None, caller=True)


def ask(tool, arguments, run="", key=""):
    return calls_by_id.call_create(Caller(SERVICE, "agent", run), tool, arguments, key)


def status(asked):
    return calls_by_id.outcome_of(asked).status


def start(asked):
    """Returns the arguments, or else the refusal's code."""
    try:
        return caller_calls.call_start(SERVICE, asked.identity).arguments
    except Conflict as refusal:
        return refusal.code


def report(asked, result="Done.", error=None):
    caller_calls.call_report(SERVICE, asked.identity, result, error)


def keep_paying(world):
    """From now on, `world.work_on_all` also lets the program run whatever is ready."""
    work = world.work_on_all

    def is_at_rest():
        work()
        return not _pay_what_is_ready(world) and "started" not in map(status, Asked.objects.all())

    world.work_on_all = lambda: (until(is_at_rest), work())


def _pay_what_is_ready(world):
    """Sends each ready call to the service with a token of its own. Returns how many there were."""
    ready = [asked for asked in Asked.objects.order_by("seq") if status(asked) == "ready"]
    for asked in ready:
        if isinstance(arguments := start(asked), dict):
            headers = {"Authorization": f"Bearer {SHOP_TOKEN}"}
            with (
                httpx2.Client(headers=headers, trust_env=False) as http,
                suppress(httpx2.HTTPError),
            ):
                report(asked, http.post(f"{world.service.url}/pay", json=arguments).json())
    return len(ready)
