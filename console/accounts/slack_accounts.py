"""Linking a Slack account to a user.

The code goes from the console to Slack. The other way round, a stranger could send a signed-in
person a link that ties the stranger's Slack account to theirs.
"""

import re
import secrets
from datetime import timedelta

from django.db import transaction

from approvals.actors import Actor, Permission
from approvals.errors import Invalid
from console.accounts import adapter
from console.models import SlackAccount, User
from runs.core.values import jsontext
from runs.reports import audit
from runs.system import clock

CODE_LASTS = timedelta(minutes=10)
_LETTERS = "ABCDEFGHJKMNPQRSTVWXYZ23456789"


def code_create(actor: Actor) -> str:
    """Return a code that links the Slack account which enters it to the actor, once."""
    actor.require(Permission.DECIDE)
    user = User.objects.get(username=actor.name)
    code = "-".join("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(3))
    fields = {"member": None, "epoch": user.sign_in_epoch, "asked_at": clock.moment()}
    SlackAccount.objects.update_or_create(
        user=user, defaults=fields | {"code_digest": _digest(code)}
    )
    return code


@transaction.atomic
def account_link(code: str, member: str, name: str) -> str:
    """Link a Slack account to the user whose code this is, and return that user's name."""
    asked = SlackAccount.objects.filter(asked_at__gt=clock.moment() - CODE_LASTS)
    if not (row := asked.filter(code_digest=_digest(code)).select_for_update().first()):
        raise Invalid("unknown_code", "That code is wrong, used, or over ten minutes old.")
    SlackAccount.objects.filter(member=member).delete()
    row.member, row.name, row.code_digest = member, jsontext.clean_text(name)[:100], ""
    row.save()
    audit.of_person(row.user.actor, "account", f"Linked the Slack account {row.name} ({member})")
    return row.user.username


@transaction.atomic
def account_unlink(actor: Actor) -> None:
    if SlackAccount.objects.filter(user__username=actor.name).delete()[0]:
        audit.of_person(actor, "account", "Unlinked their Slack account")


def linked_to(user: User) -> SlackAccount | None:
    rows = SlackAccount.objects.filter(user=user, epoch=user.sign_in_epoch)
    return rows.exclude(member=None).first()


def actor_of(member: str) -> Actor | None:
    """Return the user that a Slack account is linked to, if they could sign in and decide now."""
    if not (row := SlackAccount.objects.filter(member=member).select_related("user").first()):
        return None
    user = row.user
    stands = row.epoch == user.sign_in_epoch and user.is_in_good_standing
    return user.actor if stands and not adapter.lacks_totp(user) else None


def _digest(code: str) -> str:
    return jsontext.digest(re.sub(r"[\s-]", "", code).upper())
