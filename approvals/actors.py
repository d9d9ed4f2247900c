"""Who is acting, and the one table of what each role may do."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from approvals.errors import Forbidden

GROUP_NAME = r"\w[\w.@+-]{0,149}"


class Role(StrEnum):
    ADMIN = "admin"
    OPERATOR = "operator"
    MANAGER = "manager"
    SERVICE = "service"


class Permission(StrEnum):
    """Something that a role may do. Each value completes "Your role may not ..."."""

    SEE_ALL = "see other people's runs"
    START = "start runs"
    MESSAGE = "write to runs"
    CANCEL = "cancel runs"
    DECIDE = "decide requests"
    RESUME = "pause, resume, move or backtest runs"
    HALT = "halt"
    LIFT_ANY_HALT = "lift someone else's halt"
    REAUTHORIZE = "raise budgets"
    PASS_CEILING = "raise a budget past the agent's ceiling"
    SAMPLE = "choose how many effects are put up for review"
    CONFIGURE = "change the configuration or manage users"


PERMISSIONS: dict[Role, frozenset[Permission]] = {
    Role.ADMIN: frozenset(Permission),
    Role.OPERATOR: frozenset(Permission)
    - {Permission.LIFT_ANY_HALT, Permission.PASS_CEILING, Permission.SAMPLE, Permission.CONFIGURE},
    Role.MANAGER: frozenset({Permission.SEE_ALL, Permission.SAMPLE}),
    Role.SERVICE: frozenset({Permission.START, Permission.MESSAGE, Permission.CANCEL}),
}


def group_keys(groups: Iterable[str]) -> set[str]:
    """Return the form in which groups are compared: `Finance` and `finance` are one group."""
    return {group.lower() for group in groups}


@dataclass(frozen=True, slots=True)
class Actor:
    """The person or program on whose behalf something is done."""

    name: str
    role: Role
    groups: frozenset[str] = frozenset()

    def may(self, permission: Permission) -> bool:
        return permission in PERMISSIONS[self.role]

    def is_in_any(self, groups: Iterable[str]) -> bool:
        return not group_keys(self.groups).isdisjoint(group_keys(groups))

    def require(self, permission: Permission) -> None:
        """Raise `Forbidden`, naming the roles that may, unless this actor has the permission."""
        if not self.may(permission):
            able = ", ".join(role for role in Role if permission in PERMISSIONS[role])
            message = f"The {self.role} role may not {permission}. These roles may: {able}."
            raise Forbidden("forbidden", message)
