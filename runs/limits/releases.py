"""Deciding which of the runs that wait for a shared limit may go on now."""

import uuid
from collections.abc import Collection
from decimal import Decimal

from approvals.models import Request
from runs.config import catalog
from runs.core.state.run_state import CHECKPOINT_VERSION
from runs.limits import breakers, halts, notices, pools, rates, uniques
from runs.models import Mailbox, Run, Trigger, Worker

AT_ONCE = 200


def releasable(key: str) -> list[uuid.UUID]:
    """Return the runs that are blocked on this key and may go on now, in their turn."""
    kind, _, name = key.partition(" ")
    held = Run.objects.filter(blocked_on=key, checkpoint_version__lte=CHECKPOINT_VERSION)
    if kind == "pool" and (pool := pools.Pool.behind(catalog.current(), key)):
        room, fitting = pools.left(pool.share(Decimal(0))), []
        fit = held.filter(blocked_needs__lte=room).order_by("created_at")
        for run_id, needs in fit.values_list("id", "blocked_needs")[:AT_ONCE]:
            if needs <= room:
                fitting.append(run_id)
                room -= needs
        if not fitting:
            pool.raise_notice()
        return fitting
    count = _room(kind, name)
    in_turn = held.order_by("blocked_needs", "updated_at").values_list("id", flat=True)
    return list(in_turn[:count]) if count else []


def _room(kind: str, name: str) -> int:
    """Return how many of the runs that are blocked on this key may go on now."""
    match kind:
        case "halt" if halts.is_in_force(name):
            return 0
        case "unique" if uniques.is_being_sent(*name.split()):
            return 0
        case "sandbox" if _lacks_a_sandbox():
            return 0
        case "connect" if catalog.current().awaits_connecting(name):
            return 0
        case "breaker":
            return breakers.room(name)
        case "changed" if name in catalog.current().changed:
            return 0
        case "rate" if (tool := catalog.current().tools.get(name)) and tool.rate_limit:
            return min(AT_ONCE, rates.room(name, tool.rate_limit))
    return AT_ONCE


def withdraw_if_over(notice: Request, held: Collection[str]) -> None:
    """Withdraw a notice if its cause has passed. `held` are the keys that runs wait for."""
    key = notice.facts["blocked_on"]
    kind, _, name = key.partition(" ")
    if kind == "changed" and name not in catalog.current().changed:
        notices.withdraw(notice, "The tool is no longer held.")
    elif kind == "sandbox" and not _lacks_a_sandbox():
        notices.withdraw(notice, "A worker has a sandbox, or none is needed any more.")
    elif kind == "connect" and not catalog.current().awaits_connecting(name):
        notices.withdraw(notice, "The server is connected, or is switched off.")
    elif kind == "breaker" and not breakers.is_open(name):
        notices.withdraw(notice, "It is answering again, or no run needs it any more.")
    elif kind == "trigger" and _is_mended_or_off(name):
        notices.withdraw(notice, "The trigger works again, or is switched off.")
    elif kind == "mailbox" and " " not in name and not _is_failing(name):
        notices.withdraw(notice, "The mailbox can be read again, or is gone.")
    elif notice.kind == "pool" and key not in held:
        notices.withdraw(notice, "No run is waiting for it any more.")


def _is_failing(mailbox: str) -> bool:
    return Mailbox.objects.filter(name=mailbox).exclude(error="").exists()


def _lacks_a_sandbox() -> bool:
    return catalog.current().document.needs_a_sandbox and not Worker.any_has_a_sandbox()


def _is_mended_or_off(name: str) -> bool:
    config = catalog.current().document.triggers.get(name)
    if not (config and config.enabled):
        return True
    rows = Trigger.objects.filter(name=name, error="").exclude(deliveries__outcome="failed")
    return rows.exists()
