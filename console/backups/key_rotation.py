"""Making a new signing key, and encrypting everything again under the newest secret key."""

from allauth.mfa.models import Authenticator
from django.conf import settings
from django.db import connection, transaction

from approvals import signing, vault
from approvals.actors import Actor, Permission
from approvals.errors import Conflict
from approvals.models import SigningKey
from runs.core.values.sentences import counted
from runs.models import EarlierSecret, OAuthToken, Revision, Secret
from runs.reports import audit

_ENCRYPTED = (
    (Secret, ("encrypted",)),
    (EarlierSecret, ("encrypted",)),
    (OAuthToken, ("access", "previous_access", "refresh", "client")),
    (SigningKey, ("encrypted_private",)),
)


@transaction.atomic
def key_rotate(actor: Actor) -> SigningKey:
    """Encrypt everything again under the newest secret key, and return a new signing key."""
    actor.require(Permission.CONFIGURE)
    _check_all_have_newest_key()
    # Processes cache the secrets in encrypted form, so make them load the secrets again.
    Revision.advance()
    for model, columns in _ENCRYPTED:
        for row in model.objects.select_for_update():
            again = {name: _reencrypted(getattr(row, name)) for name in columns}
            model.objects.filter(pk=row.pk).update(**again)
    for each in Authenticator.objects.select_for_update():
        each.data |= {
            name: _reencrypted(each.data[name]) for name in ("secret", "seed") if name in each.data
        }
        each.save(update_fields=["data"])
    key = signing.add_key()
    audit.of_person(actor, "configuration", f"Rotated the keys; {key.id} signs from now on")
    return key


def _reencrypted(encrypted: str) -> str:
    return encrypted and vault.encrypt(vault.decrypt(encrypted))


def _check_all_have_newest_key() -> None:
    """Raise `Conflict` if a running process has another secret key as its newest.

    Each process keeps a connection open, and names its newest key in `application_name`.
    """
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() "
            "AND application_name LIKE 'loopwarden key %%' AND application_name <> %s",
            [settings.APPLICATION_NAME],
        )
        if others := cursor.fetchone()[0]:
            raise Conflict(
                "old_processes",
                f"Nothing was changed: processes with another secret key first in their list hold "
                f"{counted(others, 'connection')}. Restart every web and worker process with this "
                "LOOPWARDEN_SECRET_KEY, then try again.",
            )
