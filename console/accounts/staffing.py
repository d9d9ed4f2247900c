"""Whether there are enough people for what the rules ask."""

from collections import Counter
from collections.abc import Iterator, Mapping

from approvals.actors import PERMISSIONS, Permission
from console.models import User
from runs.config.rule import RuleConfig
from runs.core.text import counted


def shortages(rules: Mapping[str, RuleConfig]) -> Iterator[str]:
    roles = [role.value for role, may in PERMISSIONS.items() if Permission.DECIDE in may]
    deciders = User.objects.filter(is_active=True, role__in=roles)
    memberships = list(deciders.values_list("pk", "groups__name"))
    everyone, members = len(dict(memberships)), Counter(group for _, group in memberships)
    for name, rule in rules.items():
        if rule.then != "ask" or not rule.enabled:
            continue
        people = members[rule.group] if rule.group else everyone
        asks = f"The rule {name} needs {counted(rule.approvals, 'approval')}"
        asks += f" from {rule.group}" if rule.group else ""
        if people < rule.approvals:
            fix = "Add people under Settings, or with `loopwarden adduser`."
            yield f"{asks}, and {people} can give one. {fix}"
        elif people == rule.approvals and rule.four_eyes:
            yield f"{asks} and four eyes, so a run that an approver starts cannot be approved."
        if rule.escalate and not members[rule.escalate.group]:
            yield f"The rule {name} escalates to {rule.escalate.group}, where nobody can approve."
