"""Prometheus metrics. All are read from the database, so every web process reports the same."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import Count, Min, Sum
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from approvals.actors import Actor, Permission
from approvals.models import VERDICTS
from console.accounts.page_access import with_a_token
from runs.core.format.status import Status
from runs.limits import pools
from runs.models import Breaker, Destination, Tombstone, Trigger, Worker
from runs.triggers import backlog
from runs.visibility import Viewer


@with_a_token(Permission.SEE_ALL)
def metrics(request: HttpRequest, actor: Actor) -> HttpResponse:
    return HttpResponse(
        generate_latest(_Figures(Viewer(actor))), content_type=CONTENT_TYPE_PLAIN_0_0_4
    )


@dataclass
class _Figures:
    viewer: Viewer

    def collect(self) -> Iterator[Metric]:
        yield from self._of_runs()
        yield from self._of_requests()
        yield from self._of_the_rest()

    def _of_runs(self) -> Iterator[Metric]:
        agents, runs = self.viewer.agents(), self.viewer.runs()
        counts: Counter[tuple[str, ...]] = Counter(
            {(a, state.value): 0 for a in agents for state in Status}
        )
        spent = {(agent,): Decimal(0) for agent in agents}
        rows = runs.filter(agent__in=agents).values_list("agent", "state", "is_practice", "dry_run")
        for agent, state, is_practice, is_dry, count, cost in rows.annotate(
            Count("id"), Sum("cost")
        ):
            counts[agent, state] += count
            spent[agent,] += 0 if is_practice or is_dry else cost
        for agent, cost in (
            Tombstone.objects.filter(agent__in=agents).values_list("agent").annotate(Sum("cost"))
        ):
            spent[agent,] += cost
        yield _gauge("runs", "Runs that are stored.", counts, "agent", "state")
        # Not a counter, which must never fall: a late report of usage can lower an estimate.
        yield _gauge(
            "spend_usd", "Model spend since the start, without demo and dry runs.", spent, "agent"
        )
        oldest = dict(runs.filter(state="queued").values_list("agent").annotate(Min("updated_at")))
        ages = {(agent,): _age(oldest.get(agent)) for agent in agents}
        yield _gauge(
            "queue_age_seconds", "How long the oldest queued run has waited.", ages, "agent"
        )

    def _of_requests(self) -> Iterator[Metric]:
        pending = self.viewer.requests().in_state("pending").values_list("kind")
        found = {kind: rest for kind, *rest in pending.annotate(Count("id"), Min("created_at"))}
        counts = {(kind,): found.get(kind, [0])[0] for kind in VERDICTS}
        ages = {(kind,): _age(found.get(kind, [0, None])[1]) for kind in VERDICTS}
        yield _gauge("pending_requests", "Requests that wait for a person.", counts, "kind")
        yield _gauge(
            "oldest_pending_request_age_seconds", "How long the oldest has waited.", ages, "kind"
        )

    def _of_the_rest(self) -> Iterator[Metric]:
        config, hidden = self.viewer.config, self.viewer.hidden
        lags = {(w.id,): w.loop_lag for w in Worker.objects.filter(expires_at__gt=Now())}
        yield _gauge("live_workers", "Workers whose heartbeat is current.", {(): len(lags)})
        about = "The longest that a worker's event loop was late in the last minute."
        yield _gauge("worker_loop_lag_seconds", about, lags, "worker")
        yield _gauge("halts", "Halts in force.", {(): len(self.viewer.halts(config.halts))})
        breakers = Breaker.objects.exclude(service__in=hidden("services"))
        is_open = {(each.service,): each.opened_at is not None for each in breakers}
        yield _gauge("breaker_open", "1 while a model or service is down.", is_open, "service")
        used = {
            (use.pool.name,): use.used / use.pool.config.ceiling if use.pool.config.ceiling else 1
            for use in pools.usage(config, hidden("pools"))
        }
        yield _gauge("pool_used_ratio", "Spent or reserved in its current period.", used, "pool")
        triggers = Trigger.objects.exclude(name__in=hidden("triggers"))
        is_on = {name: each.enabled for name, each in config.document.triggers.items()}
        failing = {(t.name,): bool(t.error and is_on[t.name]) for t in triggers if t.name in is_on}
        yield _gauge("trigger_failing", "1 if its last attempt failed.", failing, "trigger")
        counts = backlog.counts()
        held = {(name,): counts.get(name, 0) for (name,) in failing}
        yield _gauge("trigger_held_events", "Events that wait to start a run.", held, "trigger")
        names = config.document.notifications.keys() - hidden("notifications")
        destinations = Destination.objects.filter(name__in=names)
        failing = {(each.name,): each.failing_since is not None for each in destinations}
        yield _gauge(
            "notification_failing", "1 while it cannot be reached.", failing, "notification"
        )


def _gauge(name: str, about: str, values: Mapping[Any, Any], *labels: str) -> Metric:
    gauge = GaugeMetricFamily(f"loopwarden_{name}", about, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, float(value))
    return gauge


def _age(since: datetime | None) -> float:
    return max(0, (timezone.now() - since).total_seconds()) if since else 0
