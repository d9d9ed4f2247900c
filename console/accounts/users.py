import re
from collections.abc import Iterable

from django.contrib.auth.models import Group
from django.db import transaction

from approvals.actors import Role
from approvals.errors import Conflict, Invalid, NotFound
from console.models import User

_NAME = re.compile(r"\w[\w.@+-]{0,149}")


@transaction.atomic
def user_add(name: str, role: Role, groups: Iterable[str] = ()) -> tuple[User, bool]:
    """Returns the user, and whether they are new. Adding someone again only adds groups."""
    for text in (name, *groups):
        if not _NAME.fullmatch(text):
            message = f"{text!r} is not a usable name. Use letters, digits and . @ + - _"
            raise Invalid("invalid_name", message)
    user = User.objects.filter(username__iexact=name).first()
    if user and user.role != role:
        raise Conflict(
            "user_exists", f"{user.username} already exists, as {user.role}. Choose another name."
        )
    is_new = user is None
    user = user or User.objects.create_user(name, role=role.value)
    user.groups.add(*(Group.objects.get_or_create(name=group)[0] for group in groups))
    return user, is_new


def user_get(name: str) -> User:
    if user := User.objects.filter(username__iexact=name, is_active=True).first():
        return user
    fix = f"Add them with `loopwarden adduser {name} --role ROLE`."
    raise NotFound("not_found", f"There is no user named {name}. {fix}")
