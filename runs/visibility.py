"""Who may see what. An agent with `groups` is closed: only their members and admins see its runs.

`Viewer` filters what one person reads. `Audience` says what may be written into a run. A journal is
signed and is read whole, so what some of a run's viewers may not see must never get into it.
"""

import json
import re
import uuid
from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from django.db.models import Exists, Func, OuterRef, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast

from approvals.actors import Actor, Permission, Role
from approvals.models import Request, RequestQuerySet
from runs.config import catalog
from runs.config.agent import PROBE, AgentConfig
from runs.config.catalog import Catalog
from runs.config.document import SECTIONS
from runs.config.fields import STORED
from runs.config.rule import matches
from runs.core.conversation.builtin_tools import DEFINITIONS
from runs.core.format.reasons import Reason
from runs.core.format.status import Status
from runs.core.values.cached import cached_property
from runs.models import Activity, Definition, Halt, Run, Tombstone

# A section of the configuration, or "services" for breakers, and a name in it.
Part = tuple[str, str]
WITHHELD = "The details are only for the groups of the agent concerned."
# How a request that belongs to no run names what it is about.
_NOTICES = {
    "pools": "pool",
    "triggers": "trigger",
    "tools": "changed",
    "services": "breaker",
    "mailboxes": "mailbox",
    "servers": "connect",
    "agents": "rollout",
}


@dataclass(frozen=True)
class Viewer:
    """What one person or token may see, under the configuration as it stood when this was made."""

    actor: Actor
    config: Catalog = field(default_factory=catalog.current)

    @classmethod
    def of_groups(cls, groups: Iterable[str]) -> "Viewer":
        """Return the viewer that stands for a notification's readers."""
        return cls(Actor("", Role.MANAGER, frozenset(groups)))

    @cached_property
    def hidden_agents(self) -> list[str]:
        """The names of the agents and flows closed to the actor, including deleted ones."""
        return [name for name, each in self.config.any_agent.items() if not each.admits(self.actor)]

    def agents(self) -> dict[str, AgentConfig]:
        """Return the current agents and flows that are open to the actor, by name."""
        runnable = self.config.runnable.items()
        return {name: each for name, each in runnable if name not in self.hidden_agents}

    def hidden(self, section: str) -> set[str]:
        """Return the names of the tools, rules, pools and so on that only hidden agents use."""
        return {name for found_in, name in self._hidden_parts if found_in == section}

    def may_see_run(self, agent: str, started_by: str) -> bool:
        """Whether the actor may see a run: the test of `runs`, for a row already in hand."""
        is_theirs = self.actor.may(Permission.SEE_ALL) or started_by == self.actor.name
        return is_theirs and agent not in self.hidden_agents

    def runs(self) -> QuerySet[Run]:
        runs = Run.objects.defer("checkpoint").exclude(agent__in=self.hidden_agents)
        sees_all = self.actor.may(Permission.SEE_ALL)
        return runs if sees_all else runs.filter(started_by=self.actor.name)

    def tombstones(self) -> QuerySet[Tombstone]:
        purged = Tombstone.objects.exclude(agent__in=self.hidden_agents)
        return purged if self.actor.may(Permission.SEE_ALL) else purged.none()

    def requests(self) -> RequestQuerySet:
        if not self.actor.may(Permission.SEE_ALL):
            return Request.objects.filter(subject__in=self.runs().values("id"))
        hidden = Run.objects.filter(id=OuterRef("subject"), agent__in=self.hidden_agents)
        return Request.objects.exclude(Exists(hidden)).exclude(self._hidden_notices)

    def activities(self) -> QuerySet[Activity]:
        """Return the lines of the audit."""
        self.actor.require(Permission.SEE_ALL)
        lines = Activity.objects.exclude(agent__in=self.hidden_agents)
        if not self._hidden_parts:
            return lines
        hidden = Q(tool__in=self.hidden("tools")) | Q(
            kind="configuration", part__in=["/".join(part) for part in self._hidden_parts]
        )
        if self._hidden_notices:
            notices = Request.objects.filter(self._hidden_notices)
            hidden |= Q(subject__in=notices.values_list(Cast("id", TextField())))
        # The subject of a change to the configuration is `section/name/version`.
        part = Func(
            "subject",
            Value(r"/\d+$"),
            Value(""),
            function="regexp_replace",
            output_field=TextField(),
        )
        return lines.alias(part=part).exclude(Q(run=None) & hidden)

    def halts(self, halts: Iterable[Halt]) -> list[Halt]:
        """Return copies of the halts, without what they say of hidden agents and their tools."""
        hidden = {"agent": self.hidden_agents, "tool": self.hidden("tools")}
        seen = [copy(halt) for halt in halts if halt.name not in hidden.get(halt.scope, ())]
        for halt in seen:
            halt.in_flight = [c for c in halt.in_flight if c["agent"] not in self.hidden_agents]
        return seen

    @cached_property
    def _hidden_notices(self) -> Q:
        """A filter for the outages, empty pools and alerts that concern only hidden agents."""
        parts = sorted(f"{_NOTICES[s]} {name} " for s, name in self._hidden_parts if s in _NOTICES)
        pattern = f"^({'|'.join(map(re.escape, parts))})"
        return Q(subject=None, part__regex=pattern) if parts else Q()

    @cached_property
    def _hidden_parts(self) -> frozenset[Part]:
        if not (agents := frozenset(self.hidden_agents) - {PROBE}):
            return frozenset()
        return _used_only_by(_Agents(agents, id(self.config), self.config))


@dataclass(frozen=True)
class Audience:
    """Everyone who may see the runs of `agent`, or without one, everyone."""

    agent: str | None = None
    config: Catalog = field(default_factory=catalog.current)

    def may_see(self, agent: str) -> bool:
        """Whether the whole audience may see an agent's runs. An unknown agent counts as closed."""
        ours, theirs = (self.config.any_agent.get(name or "") for name in (self.agent, agent))
        if not theirs:
            return False
        return ours.is_as_private_as(theirs) if ours else not theirs.groups

    def may_see_runs(self, run_ids: Collection[uuid.UUID]) -> bool:
        """Whether the whole audience may see all of these runs.

        A purged run is judged by its tombstone, and a run that left none counts as closed.
        """
        stored = Run.objects.filter(id__in=run_ids).values_list("id", "agent")
        purged = Tombstone.objects.filter(id__in=run_ids).values_list("id", "agent")
        agents = dict(stored.union(purged))
        return all(self.may_see(agents.get(run_id, "")) for run_id in run_ids)

    def quote(self, text: str, *, of_runs: Collection[uuid.UUID]) -> str:
        """Return `text` if the audience may see the runs that it draws on, or else `WITHHELD`."""
        return text if self.may_see_runs(of_runs) else WITHHELD

    def why_ended(self, agent: str, status: str, reason: str, detail: str) -> str:
        """Return what a parent is told of a child that did not succeed.

        An agent's own answer that its task is impossible is its result, which crosses up. Any other
        `detail` can quote its calls, its checks or the person who cancelled it.
        """
        if reason == Reason.IMPOSSIBLE or self.may_see(agent):
            return detail
        return f"It {'was cancelled' if status == Status.CANCELLED else 'failed'}. {WITHHELD}"


@dataclass(frozen=True)
class _Agents:
    """Some agents of one catalog, as a cache's key. Holding the catalog keeps its id unique."""

    names: frozenset[str]
    catalog_id: int
    config: Catalog = field(compare=False)


@lru_cache(maxsize=32)
def _used_only_by(closed: _Agents) -> frozenset[Part]:
    """Return what these agents use or once used, and no other agent does.

    The audit outlives a definition, so one that was deleted is judged by its last version.
    """
    config, others = closed.config, closed.config.any_agent.keys() - closed.names - {PROBE}
    sections = ("tools", "skills", "rules", "pools", "triggers", "notifications")
    stored = Definition.objects.exclude(body=None)
    newest = stored.filter(section__in=sections).order_by("section", "name", "-version")
    last: dict[str, dict[str, Any]] = {section: {} for section in sections}
    for section, name, text in newest.distinct("section", "name").values_list(
        "section", "name", "body__text"
    ):
        last[section][name] = SECTIONS[section].model_validate(json.loads(text), context=STORED)
    last["tools"] |= dict.fromkeys(config.unusable) | config.tools

    versions = stored.filter(section__in=("agents", "flows"), name__in=closed.names)
    ever = [(n, catalog.agent_version(d or "")) for n, d in versions.values_list("name", "body")]
    parts = _used_by(ever, last, config) - _used_by(
        [(name, config.any_agent[name]) for name in others], last, config
    )
    tools = {name for section, name in parts if section == "tools"}
    other_tools = (last["tools"].keys() | DEFINITIONS.keys()) - tools
    for section in ("rules", "pools", "notifications"):
        for name, each in last[section].items():
            if _match_only(each.agents, closed.names, others) or _match_only(
                getattr(each, "tools", None), tools, other_tools
            ):
                parts.add((section, name))
    return frozenset(parts | {("agents", name) for name in closed.names})


def _used_by(
    agents: list[tuple[str, AgentConfig]], last: dict[str, dict[str, Any]], config: Catalog
) -> set[Part]:
    parts: set[Part] = set()
    tools: set[str] = set()
    for name, agent in agents:
        parts |= {("skills", skill) for skill in last["skills"] if matches(skill, agent.skills)}
        tools |= {*filter(agent.grants, last["tools"]), *(c.tool for c in agent.checks if c.tool)}
        for trigger_name, trigger in last["triggers"].items():
            if trigger.agent == name:
                parts.add(("triggers", trigger_name))
                tools |= {trigger.poll.tool} if trigger.poll else set()
    for tool in [*filter(None, map(last["tools"].get, tools))]:
        tools |= {lookup.tool for lookup in (tool.preview, tool.reconcile, tool.undo) if lookup}
    parts |= {("tools", name) for name in tools}
    parts |= {("services", tool.service) for tool in filter(None, map(last["tools"].get, tools))}
    listed = config.document.listed_tools()
    return parts | {(str(at[0]), str(at[1])) for n, at, _ in listed if n in tools}


def _match_only(
    patterns: Iterable[str] | None, these: Iterable[str], others: Iterable[str]
) -> bool:
    """Whether the patterns match any of `these` and none of `others`."""

    def match(names: Iterable[str]) -> bool:
        return any(matches(name, patterns or ()) for name in names)

    return match(these) and not match(others)
