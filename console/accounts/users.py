"""Adding and changing users. Nobody is renamed or deleted, and one admin always remains."""

import re
import unicodedata
from collections.abc import Iterable

from allauth.mfa.models import Authenticator
from django.contrib.auth.models import Group
from django.core.cache import cache
from django.db import connection, transaction

from approvals.actors import GROUP_NAME, Actor, Permission, Role
from approvals.errors import Conflict, Invalid, NotFound
from console.models import User
from runs.models import Revision
from runs.reports import audit
from runs.system import live_hints

_USERS_LOCK = 2


@transaction.atomic
def user_add(actor: Actor, name: str, role: Role, groups: Iterable[str] = ()) -> tuple[User, bool]:
    """Add a user, and return them with whether they are new.

    Adding someone again with the same role only adds to their groups.
    """
    _begin_change(actor)
    _check_name("name", name)
    groups = _with_known_spellings(groups)
    if user := User.objects.filter(username__iexact=name).first():
        if user.role != role or not user.is_active:
            standing = f"as {user.role}" if user.is_active else "and is disabled"
            message = f"{user.username} already exists, {standing}. Choose another name."
            raise Conflict("user_exists", message)
        return user_change(actor, user.pk, role, {*groups, *user.actor.groups}), False
    user = User.objects.create_user(name, role=role.value)
    _set_groups(user, groups)
    audit.of_person(actor, "account", f"Added {name} as {_standing(role, groups)}")
    return user, True


@transaction.atomic
def user_change(
    actor: Actor, user_id: int, role: Role, groups: Iterable[str], *, seen: str | None = None
) -> User:
    """Set a user's role and groups.

    `seen` is the user's `standing_of` as the admin read it. Raises `Conflict` if that has changed
    since, or if no admin would remain.
    """
    user = _locked(actor, user_id)
    groups = _with_known_spellings(groups)
    before, after = standing_of(user), _standing(role, groups)
    if seen is not None and seen != before:
        message = f"Nothing was saved: since you opened this, {user.username} has become {before}."
        raise Conflict("edited_meanwhile", message)
    if role is not Role.ADMIN:
        _check_is_not_the_last_admin(user)
    if before != after:
        user.role = role.value
        user.save(update_fields=["role"])
        _set_groups(user, groups)
        _announce(actor, f"Changed {user.username} to {after}", f"Before: {before}.")
    return User.objects.get(pk=user_id)


@transaction.atomic
def user_disable(actor: Actor, user_id: int) -> None:
    user = _locked(actor, user_id)
    _check_is_not_the_last_admin(user)
    user.is_active = False
    shut_out(user)
    _announce(actor, f"Disabled {user.username}")


@transaction.atomic
def user_enable(actor: Actor, user_id: int) -> None:
    user = _locked(actor, user_id)
    user.is_active = True
    user.save()
    _announce(actor, f"Enabled {user.username}")


@transaction.atomic
def totp_reset(actor: Actor, user_id: int) -> None:
    """Remove a user's authenticator, and end their sign-ins."""
    user = _locked(actor, user_id)
    Authenticator.objects.filter(user=user).delete()
    user.sign_in_epoch += 1
    user.save()
    _announce(actor, f"Removed the authenticator of {user.username}")


@transaction.atomic
def admin_recover(actor: Actor, name: str) -> User:
    """Make the named user an active admin who signs in with a password, adding them if need be.

    This undoes whatever kept them out: a role, a lost phone, a dead provider or too many attempts.
    """
    _begin_change(actor)
    user = (
        User.objects.filter(username__iexact=name).first() or user_add(actor, name, Role.ADMIN)[0]
    )
    user.role, user.is_active, user.provider, user.issuer = Role.ADMIN.value, True, "", ""
    user.sign_in_epoch += 1
    user.save()
    Authenticator.objects.filter(user=user).delete()
    user.socialaccount_set.all().delete()  # type: ignore[attr-defined]
    cache.clear()
    _announce(actor, f"Recovered {user.username} as an admin")
    return user


@transaction.atomic
def make_local(actor: Actor, user: User) -> None:
    """Detach a user from an identity provider that is gone, so that they can have a password.

    The sign-ins and tokens that they got under the provider stay ended.
    """
    _begin_change(actor)
    user.provider = user.issuer = ""
    user.socialaccount_set.all().delete()  # type: ignore[attr-defined]
    shut_out(user)
    _announce(actor, f"Moved {user.username} from an identity provider to a password")


def shut_out(user: User) -> None:
    """End the user's sign-ins, links, tokens and sockets. Saves the user."""
    user.sign_in_epoch += 1
    user.save()
    user.tokens.all().delete()
    _publish_access_change()


def user_get(name: str) -> User:
    """Return the active user of this name, whatever its case, or raise `NotFound`."""
    if user := User.objects.filter(username__iexact=name, is_active=True).first():
        return user
    fix = f"Add them with `loopwarden adduser {name} --role ROLE`."
    raise NotFound("not_found", f"There is no user named {name}. {fix}")


def groups_in_use() -> set[str]:
    return set(Group.objects.exclude(user=None).values_list("name", flat=True))


def is_a_name(text: str) -> bool:
    """Whether the text is usable as the name of a user or a group.

    It must be normalized already: Django would store full-width letters as plain ones.
    """
    return bool(re.fullmatch(GROUP_NAME, text)) and unicodedata.is_normalized("NFKC", text)


def standing_of(user: User) -> str:
    """Return a user's role and groups in words, as in "operator in finance"."""
    return _standing(user.role, user.actor.groups)


def _standing(role: str, groups: Iterable[str]) -> str:
    return f"{role} in {', '.join(sorted(set(groups)))}" if groups else role


def _begin_change(actor: Actor) -> None:
    """Require an admin, and take the lock on users, or two admins could each remove the other."""
    actor.require(Permission.CONFIGURE)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(%s, 0)", [_USERS_LOCK])


def _locked(actor: Actor, user_id: int) -> User:
    _begin_change(actor)
    if user := User.objects.select_for_update().filter(pk=user_id).first():
        return user
    raise NotFound("not_found", "There is no such user.")


def _check_is_not_the_last_admin(user: User) -> None:
    admins = User.objects.filter(role=Role.ADMIN, is_active=True)
    # An admin who was invited but has never signed in could not take over.
    others = [
        admin for admin in admins.exclude(pk=user.pk) if admin.last_login and not admin.is_cut_off
    ]
    if user.role == Role.ADMIN and user.is_active and not others:
        message = f"{user.username} is the last admin. First have another admin sign in."
        raise Conflict("last_admin", message)


def _check_name(what: str, name: str) -> None:
    if not is_a_name(name):
        message = f"{name!r} is not a usable {what}. Use letters, digits and . @ + - _"
        raise Invalid("invalid_name", message)


def _with_known_spellings(groups: Iterable[str]) -> list[str]:
    """Return valid group names, spelled like those in use, so `Finance` is no second `finance`."""
    in_use = groups_in_use()
    alike = {name.lower(): name for name in in_use}
    spelled = [name if name in in_use else alike.get(name.lower(), name) for name in groups]
    for name in spelled:
        _check_name("group", name)
    return spelled


def _set_groups(user: User, groups: Iterable[str]) -> None:
    user.groups.set([Group.objects.get_or_create(name=group)[0] for group in groups])


def _announce(actor: Actor, summary: str, detail: str = "") -> None:
    audit.of_person(actor, "account", summary, detail)
    _publish_access_change()


def _publish_access_change() -> None:
    """Tell workers and sockets that someone's access has changed.

    Once this commits, no call is sent on a vote that the change voided, and sockets authorize
    again.
    """
    Revision.advance()
    transaction.on_commit(live_hints.access_changed)
