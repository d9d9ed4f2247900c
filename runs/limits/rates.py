"""Each tool's `rate_limit`: a sliding window that all workers share."""

from django.db import transaction

from runs.config.tool import RateLimit
from runs.core.format import entries as e
from runs.core.format.budget import describe
from runs.core.format.reasons import Reason
from runs.core.values.sentences import counted
from runs.models import RateWindow
from runs.system import clock

# A request leaves a moment after its slot is taken, and that moment varies.
LONGEST_MARGIN_MS = 250


@transaction.atomic
def enter(tool: str, limit: RateLimit) -> e.RunWaiting | None:
    """Take a slot in the tool's window, or return the entry for waiting if none is free."""
    RateWindow.objects.bulk_create([RateWindow(tool=tool)], ignore_conflicts=True)
    window = RateWindow.objects.select_for_update().get(tool=tool)
    recent = _recent(window, limit)
    if len(recent) >= limit.calls:
        return waiting_for(tool, limit)
    window.sent_at = [*recent, clock.now()]
    window.save()
    return None


def waiting_for(tool: str, limit: RateLimit) -> e.RunWaiting:
    """Return the entry that makes a run wait for a slot in the tool's window."""
    rate = f"{counted(limit.calls, 'call')} in {describe('seconds', limit.seconds)}"
    detail = f"Waiting for its turn at {tool}, which takes {rate}."
    return e.RunWaiting(reason=Reason.RATE_LIMIT, detail=detail, blocked=e.Blocked(f"rate {tool}"))


def room(tool: str, limit: RateLimit) -> int:
    """Return how many more calls the tool's window allows now."""
    window = RateWindow.objects.filter(tool=tool).first() or RateWindow()
    return max(0, limit.calls - len(_recent(window, limit)))


def _recent(window: RateWindow, limit: RateLimit) -> list[int]:
    """Return the times of the calls that still count against the limit."""
    length = int(limit.seconds * 1000)
    since = clock.now() - length - min(LONGEST_MARGIN_MS, length // 4)
    return [at for at in window.sent_at if at > since]
