"""The rows of the settings' lists: a line on what each definition is, and whether it works."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from django.db.models import Count
from django.db.models.functions import Now
from django.urls import reverse
from django.utils import timezone

from console.pages.settings import server_view
from console.pages.settings.server_view import OFF, Badge
from runs.config.catalog import Catalog
from runs.core.format.budget import dollars
from runs.core.values.sentences import counted, shorten
from runs.limits import pools
from runs.memory import notes
from runs.models import Breaker, Delivery, Destination, Mailbox, Notification, Trigger, Worker
from runs.triggers import backlog


@dataclass(frozen=True)
class Row:
    """One definition in a section's list. `use` is set only for a pool."""

    name: str
    about: str
    tags: tuple[str, ...] = ()
    badge: Badge = None
    trouble: str = ""
    url: str = ""
    use: pools.Use | None = None


def rows(config: Catalog, section: str) -> list[Row]:
    """Return the rows of a section, starting with those that need an admin."""
    found = _ROWS[section](config)
    return sorted(found, key=lambda row: not (row.badge and row.badge[1] in ("bad", "attention")))


def _of_agents(config: Catalog) -> Iterator[Row]:
    for name, agent in config.document.agents.items():
        tools = counted(len(config.granted_tools(agent, with_callers=True)), "tool")
        models = ", then ".join(agent.models)
        about = f"{models} · {tools} · up to {dollars(agent.full_budget.cost)} a run"
        yield Row(name, about, (*(agent.groups or ()), *["demo"] * agent.demo))


def _of_flows(config: Catalog) -> Iterator[Row]:
    for name, flow in config.document.flows.items():
        most = dollars(flow.as_agent.full_budget.cost)
        about = f"{counted(len(flow.nodes), 'node')} · up to {most} a run"
        is_batch = any(node.for_each for node in flow.nodes.values())
        yield Row(name, about, (*["batch"] * is_batch, *(flow.groups or ()), *["demo"] * flow.demo))


def _of_models(config: Catalog) -> Iterator[Row]:
    for name, model in config.document.models.items():
        prices = f"${model.prices.input:g} in, ${model.prices.output:g} out per million tokens"
        yield Row(name, " · ".join(filter(None, (model.id, model.base_url, prices))))


def _of_tools(config: Catalog) -> Iterator[Row]:
    down = {each.service: each.error for each in Breaker.objects.exclude(opened_at=None)}
    for name, tool in config.document.tools.items():
        badge = OFF if not tool.enabled else ("Down", "bad") if tool.service in down else None
        yield Row(
            name,
            shorten(tool.description, 160),
            (tool.effect, tool.section.label),
            badge,
            down.get(tool.service, ""),
        )
    for each in server_view.all_of(config):
        url = reverse("definition", args=["servers", each.row.name])
        for offered in (offered for offered in each.tools if offered.options):
            about = shorten(str(offered.definition.get("description", "")), 160)
            tags = (offered.choice or "off", "Python" if each.config.python else "MCP")
            yield Row(offered.name, about, tags, offered.badge, offered.trouble, url)


def _of_servers(config: Catalog) -> Iterator[Row]:
    for each in server_view.all_of(config):
        listed = counted(len(each.config.tools), "tool")
        about = f"{shorten(each.config.address, 100)} · {listed} listed"
        yield Row(
            each.row.name,
            about,
            ("sandbox",) * bool(each.config.confine),
            each.badge,
            each.row.error if each.config.enabled else "",
        )


def _of_workspaces(config: Catalog) -> Iterator[Row]:
    trouble = Worker.why_none_has_a_sandbox()
    for name, workspace in config.document.workspaces.items():
        git = workspace.git
        start = f"{shorten(git.url, 100)} · {git.branch}" if git else "The run's files"
        network = counted(len(workspace.network), "host") if workspace.network else "no network"
        yield Row(name, start, (network,), ("Disabled", "bad") if trouble else None, trouble)


def _of_mailboxes(config: Catalog) -> Iterator[Row]:
    rows = Mailbox.objects.in_bulk()
    down = dict(Breaker.objects.exclude(opened_at=None).values_list("service", "error"))
    for name, mailbox in config.document.mailboxes.items():
        row, badge = rows.get(name) or Mailbox(), None
        if mailbox.imap:
            badge = ("Being read", "good") if row.read_at else ("Not read yet", "quiet")
        tags = ("reads",) * bool(mailbox.imap) + ("sends",) * bool(mailbox.smtp)
        trouble = row.error or down.get(f"mailbox {name}", "")
        yield Row(name, mailbox.address, tags, ("Failing", "bad") if trouble else badge, trouble)


def _of_memories(config: Catalog) -> Iterator[Row]:
    for name, memory in config.document.memories.items():
        count = counted(notes.of_memory(name).count(), "note")
        yield Row(name, f"For each {memory.scope or 'agent'} · {count}")


def _of_rules(config: Catalog) -> Iterator[Row]:
    for name, rule in config.document.rules.items():
        about = ", ".join(rule.tools or ["All tools"]) + (f" when {rule.when}" if rule.when else "")
        people = f"{rule.approvals} from {rule.group}" if rule.group else f"{rule.approvals} people"
        tags = (
            rule.then,
            *[people] * bool(rule.group or rule.approvals > 1),
            *[f"until {rule.until}"] * bool(rule.until),
        )
        is_over = rule.has_lapsed(timezone.now())
        yield Row(
            name,
            shorten(about, 200),
            tags,
            ("Ended", "quiet") if is_over else None if rule.enabled else OFF,
        )


def _of_pools(config: Catalog) -> Iterator[Row]:
    for use in pools.usage(config):
        pool = use.pool
        about = ", ".join(pool.config.tools or pool.config.agents or ["All agents"])
        yield Row(pool.name, about, (), None if pool.config.enabled else OFF, use=use)


def _of_triggers(config: Catalog) -> Iterator[Row]:
    errors = dict(Trigger.objects.values_list("name", "error"))
    failed = dict(
        Delivery.objects.filter(outcome="failed").values_list("trigger").annotate(Count("id"))
    )
    held, unread = backlog.counts(), dict(Mailbox.objects.values_list("name", "error"))
    for name, trigger in config.document.triggers.items():
        about = f"Starts {trigger.agent} for each delivery to /hooks/{name}"
        if trigger.cron:
            next_at = next(trigger.ticks_after(timezone.now())).astimezone(
                ZoneInfo(trigger.timezone)
            )
            upcoming = f", next on {next_at:%a %-d %b, %H:%M %Z}" if trigger.enabled else ""
            about = f"Starts {trigger.agent} at {trigger.cron}{upcoming}"
        elif trigger.poll:
            about = f"Starts {trigger.agent} for each new item from {trigger.poll.tool}"
        elif trigger.mailbox:
            about = f"Starts {trigger.agent} for each new thread in {trigger.mailbox}"
        trouble = errors.get(name, "") or unread.get(trigger.mailbox or "", "")
        if name in failed:
            trouble = f"{counted(failed[name], 'event')} failed, and can be tried again. {trouble}"
        badge = OFF if not trigger.enabled else ("Failing", "bad") if trouble else None
        if name in held:
            badge = badge or ("Holding events", "attention")
            trouble = f"It holds {counted(held[name], 'event')}. {trouble}".strip()
        yield Row(name, about, ("schedule" if trigger.cron else trigger.kind,), badge, trouble)


def _of_notifications(config: Catalog) -> Iterator[Row]:
    due = Notification.objects.filter(due_at__lte=Now()).values_list("destination")
    waiting, healths = dict(due.annotate(Count("id"))), Destination.objects.in_bulk()
    for name, to in config.document.notifications.items():
        health, trouble = healths.get(name) or Destination(), ""
        badge: Badge = ("Working", "good") if health.delivered_at else ("Not used yet", "quiet")
        if health.failing_since and to.enabled:
            badge = "Failing", "bad"
            since = f"{timezone.localtime(health.failing_since):%-d %b, %H:%M}"
            trouble = f"{health.error} Since {since}; {waiting.get(name, 0)} waiting."
        elif health.socket_error and to.enabled and to.slack:
            badge, trouble = ("Failing", "bad"), health.socket_error
        if health.dropped:
            trouble += f" {health.dropped} dropped after three days."
        yield Row(
            name,
            ", ".join(to.events),
            tuple(to.groups or ()),
            badge if to.enabled else OFF,
            trouble,
        )


_ROWS: dict[str, Callable[[Catalog], Iterator[Row]]] = {
    "agents": _of_agents,
    "flows": _of_flows,
    "models": _of_models,
    "tools": _of_tools,
    "servers": _of_servers,
    "workspaces": _of_workspaces,
    "mailboxes": _of_mailboxes,
    "memories": _of_memories,
    "skills": lambda config: (
        Row(n, skill.description) for n, skill in config.document.skills.items()
    ),
    "rules": _of_rules,
    "pools": _of_pools,
    "triggers": _of_triggers,
    "notifications": _of_notifications,
    "identity_providers": lambda config: (
        Row(name, each.issuer, (), None if each.enabled else OFF)
        for name, each in config.document.identity_providers.items()
    ),
}
