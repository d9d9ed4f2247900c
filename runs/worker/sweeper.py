"""The sweeper, which acts by the clock on expired leases, timers, requests and blocked runs.

Every worker sweeps, and skips whatever another has locked.
"""

import logging
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import call

from django.db import InterfaceError, OperationalError, transaction
from django.db.models.functions import Now

from approvals.models import Request
from approvals.request_kinds import RequestKind
from runs import journal
from runs.actions import recheck_rules
from runs.config import catalog
from runs.core.decide import interruptions
from runs.core.format import entries as e
from runs.core.format.budget import DIMENSIONS
from runs.core.format.reasons import Reason
from runs.core.format.status import ENDED, STOPPED
from runs.core.state.run_state import CHECKPOINT_VERSION, State
from runs.doors import model_proxy_leases
from runs.effects import undo_progress
from runs.execution import parent_child
from runs.flows import repair
from runs.launch import caller_waits
from runs.limits import breakers, releases
from runs.models import Lease, Run
from runs.proving import backtesting
from runs.system import logs
from runs.system.prepared import preparing_cursor

logger = logging.getLogger(__name__)
_rechecked: dict[str, set[str]] = {}
_rechecking = threading.Lock()

# One statement, because an idle installation asks this twice a second. `held` steps from one key
# to the next through the index, however many runs wait for each. With a parameter, Postgres
# would plan it anew each time.
_DUE = f"""
WITH RECURSIVE held(key) AS (
    SELECT min(blocked_on) FROM runs_run WHERE blocked_on > ''
    UNION ALL
    SELECT (SELECT min(blocked_on) FROM runs_run WHERE blocked_on > '' AND blocked_on > key)
    FROM held WHERE key IS NOT NULL
)
(SELECT 'lease', id::text FROM runs_lease JOIN runs_run ON id = run_id
 WHERE expires_at < now() AND checkpoint_version <= {CHECKPOINT_VERSION})
UNION ALL
(SELECT DISTINCT 'relay', id::text FROM runs_relaylease JOIN runs_run ON id = run_id
 WHERE expires_at < now() AND checkpoint_version <= {CHECKPOINT_VERSION} LIMIT 200)
UNION ALL
(SELECT 'timer', id::text FROM runs_run
 WHERE wake_at < now() AND state NOT IN ('queued', 'running')
 AND checkpoint_version <= {CHECKPOINT_VERSION} ORDER BY wake_at LIMIT 200)
UNION ALL
(SELECT 'overdue', '' FROM runs_run WHERE wake_at < now() AND state = 'queued' LIMIT 1)
UNION ALL
(SELECT 'request', run.id::text
 FROM approvals_request AS request JOIN runs_run AS run ON run.id = subject
 WHERE request.state = 'pending' AND expires_at <= now()
 AND checkpoint_version <= {CHECKPOINT_VERSION} LIMIT 200)
UNION ALL
(SELECT DISTINCT 'parent', parent_id::text FROM runs_loan JOIN runs_run ON id = run_id
 WHERE is_due AND checkpoint_version <= {CHECKPOINT_VERSION} LIMIT 200)
UNION ALL
(SELECT DISTINCT 'caller', run_id::text FROM runs_callerwait JOIN runs_run AS run ON run.id = run_id
 WHERE withdraw_at <= now() AND checkpoint_version <= {CHECKPOINT_VERSION} LIMIT 200)
UNION ALL ({undo_progress.DUE})
UNION ALL (SELECT 'chore', 'backtests' FROM runs_backtest WHERE state = 'running' LIMIT 1)
UNION ALL (SELECT 'chore', 'rollouts' FROM runs_agentdraft WHERE percent > 0 LIMIT 1)
UNION ALL SELECT 'revision', number::text FROM runs_revision
UNION ALL SELECT 'held', key FROM held WHERE key IS NOT NULL
UNION ALL SELECT 'troubled', service FROM runs_breaker WHERE failures > 0
UNION ALL SELECT 'open', service FROM runs_breaker WHERE opened_at IS NOT NULL
UNION ALL (SELECT 'chore', 'triggers' FROM runs_trigger WHERE next_at <= now() LIMIT 1)
UNION ALL (SELECT 'chore', 'triggers' FROM runs_delivery WHERE outcome = 'held' LIMIT 1)
UNION ALL
(SELECT 'chore', 'notifications' FROM runs_notification
 WHERE due_at <= now() AND retry_at <= now() LIMIT 1)
UNION ALL (SELECT 'chore', 'mailboxes' FROM runs_mailbox WHERE next_at <= now() LIMIT 1)
UNION ALL (SELECT 'chore', 'servers' FROM runs_server WHERE next_at <= now() LIMIT 1)
UNION ALL
SELECT 'notice', id::text FROM approvals_request WHERE subject IS NULL AND state = 'pending'
"""


def sweep(
    *,
    held: list[uuid.UUID],
    aside: Callable[[Callable[[], None]], None] = call,
    on_due: Callable[[str], object] = str,
) -> bool:
    """Do what is due. Return whether a queued run has waited so long that its wake-up may be lost.

    `aside` is given the work that can take minutes, so that timers and leases do not wait for it.
    `on_due` is told the name of each chore, such as `triggers`, that has something due.
    """
    due = defaultdict(list)
    with preparing_cursor() as cursor:
        cursor.execute(_DUE)
        for what, name in cursor.fetchall():
            due[what].append(name)
    if due["lease"]:
        due["lease"] = [*{*due["lease"]} - {*map(str, held)}][:200]
    for chore in due["chore"]:
        on_due(chore)
    breakers.heard_of(due["troubled"])
    handlers = {
        "lease": _recover,
        "timer": interruptions.fire_timer,
        "relay": model_proxy_leases.abandon_expired,
        "request": _expire,
        "parent": _hear_of_children,
        "caller": caller_waits.withdraw_abandoned,
        "undo": undo_progress.follow,
    }
    for what, handle in handlers.items():
        for run_id in due[what]:
            _under_lock(uuid.UUID(run_id), handle)
    config = catalog.at(int(due["revision"][0]))
    if recheck_rules.rule_versions(config) != _rechecked.get("rules") and not _rechecking.locked():
        aside(partial(_recheck_changed_rules, config))
    for key in due["held"]:
        with _going_on_after_errors(key):
            for run_id in releases.releasable(key):
                _under_lock(run_id, partial(_release, key))
    for service in due["open"]:
        if breakers.key(service) not in due["held"]:
            breakers.forget_if_unused(service)
    for notice in Request.objects.filter(id__in=due["notice"]) if due["notice"] else ():
        releases.withdraw_if_over(notice, due["held"])
    return bool(due["overdue"])


def tell_parent(state: State) -> None:
    """Give a parent the news of a child that has stopped, without waiting for the next sweep."""
    if state.relations.above and state.status in (
        STOPPED if state.relations.above[-1].node else ENDED
    ):
        _under_lock(uuid.UUID(state.relations.above[-1].run), _hear_of_children)


def follow_up(run_id: uuid.UUID, state: State) -> None:
    """Go on from an undo or a backtest's case that has stopped, without waiting for a sweep."""
    if state.undo and state.status in STOPPED:
        _under_lock(run_id, undo_progress.follow)
    elif state.setup.replays and state.status in ENDED and not state.relations.above:
        backtest = Run.objects.values_list("backtest", flat=True).get(id=run_id)
        assert backtest
        with _going_on_after_errors(backtest):
            backtesting.advance(backtest)


def _hear_of_children(parent: journal.JournalWriter) -> None:
    """Take in a parent's news of its children, and let the parent go on if it now can."""
    parent_child.hear_of_children(parent)
    repair.resume_queued(parent)
    state, before = parent.state, parent.committed
    has_more = any(
        state.reason == name and state.left[name] > before.left[name] for name in DIMENSIONS
    )
    if has_more and (asked := state.request_of_kind(RequestKind.BUDGET)):
        parent.withdraw(asked, "A run below it gave back what it had not spent.")
        parent.add(e.RunQueued(reason=Reason.CHILD))
    elif parent.records:
        interruptions.carry_on(parent, Reason.CHILD)


def _recheck_changed_rules(config: catalog.Catalog) -> None:
    """Judge again the approvals that wait under changed rules.

    A locked run is skipped, so the rules count as rechecked only once a pass finds nothing left.
    """
    with _rechecking:
        runs = recheck_rules.outdated(config)
        for run_id in runs:
            _under_lock(run_id, recheck_rules.rejudge)
        if not runs:
            _rechecked["rules"] = recheck_rules.rule_versions(config)


@contextmanager
def _going_on_after_errors(name: object) -> Iterator[None]:
    try:
        yield
    except (OperationalError, InterfaceError):
        raise
    except Exception:
        logger.exception("%s could not be swept; going on with the others.", name)


def _under_lock(run_id: uuid.UUID, handle: Callable[[journal.JournalWriter], None]) -> None:
    with logs.about(run_id), _going_on_after_errors(run_id), transaction.atomic():
        if writer := journal.lock(run_id, skip_locked=True):
            handle(writer)
            journal.append(writer)


def _recover(writer: journal.JournalWriter) -> None:
    expired = Lease.objects.filter(run=writer.run_id, expires_at__lt=Now())
    if lease := expired.select_for_update(skip_locked=True).first():
        interruptions.lose_worker(writer, lease.worker, "Its worker stopped answering.")


def _release(key: str, writer: journal.JournalWriter) -> None:
    if writer.state.blocked and writer.state.blocked.on == key:
        writer.add(e.RunQueued(reason=Reason.RELEASED))


def _expire(writer: journal.JournalWriter) -> None:
    overdue = Request.objects.filter(subject=writer.run_id, state="pending", expires_at__lte=Now())
    ids = {str(request_id) for request_id in overdue.values_list("id", flat=True)}
    for request in writer.state.requests:
        if request.id in ids:
            interruptions.expire(writer, request)
