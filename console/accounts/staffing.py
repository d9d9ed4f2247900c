"""Checks that there are enough people to give the approvals that the rules ask for."""

from collections.abc import Iterator, Mapping

from approvals.actors import Permission
from console.models import User
from runs.config import catalog
from runs.config.rule import RuleConfig
from runs.core.values.sentences import counted


def shortages(rules: Mapping[str, RuleConfig]) -> Iterator[str]:
    """Yield a warning for each way in which a rule asks for approvals that nobody can give."""
    active = User.objects.filter(is_active=True).prefetch_related("groups")
    deciders = [user.actor for user in active if user.actor.may(Permission.DECIDE)]
    restricted = {n: a for n, a in catalog.current().runnable.items() if a.groups}
    for name, rule in rules.items():
        if rule.then != "ask" or not rule.enabled:
            continue
        able = [actor for actor in deciders if not rule.group or actor.is_in_any([rule.group])]
        people = len(able)
        asks = f"The rule {name} needs {counted(rule.approvals, 'approval')}"
        asks += f" from {rule.group}" if rule.group else ""
        if people < rule.approvals:
            fix = "Add people under Settings, or with `loopwarden adduser`."
            yield f"{asks}, and {people} can give one. {fix}"
        elif people == rule.approvals and rule.four_eyes:
            yield f"{asks} and four eyes, so a run that an approver starts cannot be approved."
        for agent_name, agent in restricted.items():
            tools = catalog.current().granted_tools(agent, with_callers=True)
            is_short = sum(map(agent.admits, able)) < rule.approvals <= people
            if is_short and any(rule.covers(agent_name, tool) for tool in tools):
                yield f"{asks}, and too few of those people may see the runs of {agent_name}."
        if rule.escalate and not any(a.is_in_any([rule.escalate.group]) for a in deciders):
            yield f"The rule {name} escalates to {rule.escalate.group}, where nobody can approve."
