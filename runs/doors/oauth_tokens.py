"""OAuth tokens, renewed once for all workers: a rotating refresh token can be used only once."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import connection, transaction
from django.db.models.functions import Now

from approvals import vault
from runs.adapters import http, oauth
from runs.config.catalog import Catalog
from runs.config.http import OAuthConfig
from runs.core.tools import responses, result_checks
from runs.core.tools.http_requests import SECRET, fill_secrets
from runs.core.values import jsontext
from runs.core.values.redaction import Redactor
from runs.execution.claimed_run import PATIENCE_SECONDS, persistently
from runs.models import OAuthToken, Revision
from runs.system import clock

TIMEOUT_SECONDS = 20
USUAL_LIFE_SECONDS, LONGEST_LIFE_SECONDS = 3600, 10**8
# The errors that pass by themselves: those of RFC 6749 and RFC 8628, then Slack's.
_PASSING_ERRORS = (
    *("server_error", "temporarily_unavailable", "slow_down"),
    *("ratelimited", "service_unavailable", "internal_error"),
)


@dataclass(frozen=True)
class Token:
    """An access token. `is_new` says that it was fetched just now, not read from the database."""

    key: str
    value: str
    encrypted: str
    is_new: bool


class NoToken(Exception):
    """Raised when no token can be had. `is_final` says that trying again would not help."""

    def __init__(
        self,
        why: str,
        *,
        is_outage: bool = False,
        is_final: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(f"No OAuth token could be had. {why}")
        self.is_outage, self.is_final, self.retry_after = is_outage, is_final, retry_after

    def response(self) -> responses.Response:
        """Return this failure as the response to the call that needed the token."""
        if self.is_outage:
            return replace(responses.unavailable(str(self)), retry_after=self.retry_after)
        return replace(responses.not_sent(str(self)), is_final=self.is_final)


def current(config: Catalog, client: OAuthConfig, deadline: int) -> Token:
    """Return a usable token for this client, renewing it or waiting for the worker that is.

    Raises `NoToken` if renewing fails, or if the wait goes past `deadline`.
    """
    # One refresh token has one chain of successors, whatever else differs between two tools.
    identity = client.refresh_token or client.model_dump_json(
        exclude=set() if client.certificate else {"certificate"}
    )
    versions = [config.encrypted_secrets[name] for name in SECRET.findall(identity)]
    key = jsontext.digest("".join([identity, *versions]))
    return under(key, partial(_renew, config, client), deadline, rotates=bool(client.refresh_token))


def under(key: str, renew: Callable[[OAuthToken], Token], deadline: int, *, rotates: bool) -> Token:
    """Return the token that is stored under a key. If it is due, one worker calls `renew`."""
    rows = OAuthToken.objects.filter(key=key)
    # A worker may be waiting for the database to store a new refresh token. Its claim must last
    # that long, because the old token must not be sent again.
    held_for = timedelta(seconds=TIMEOUT_SECONDS + 5 + PATIENCE_SECONDS * rotates)
    try:
        while clock.now() < deadline:
            if usable := rows.filter(renew_at__gt=Now()).first():
                return Token(
                    key, vault.decrypt(usable.access).decode(), usable.access, is_new=False
                )
            OAuthToken.objects.bulk_create([OAuthToken(key=key)], ignore_conflicts=True)
            is_due = rows.filter(renew_at__lte=Now(), renewing_until__lte=Now())
            if is_due.update(renewing_until=Now() + held_for):
                row = persistently(rows.get)
                ours = rows.filter(renewing_until=row.renewing_until)
                try:
                    return renew(row)
                finally:
                    persistently(partial(ours.update, renewing_until=Now()))
            connection.close()
            time.sleep(0.1)
    finally:
        connection.close()
    raise NoToken("Another worker was still asking for one.")


def discard(token: Token) -> None:
    """Make a token that the service refused due for renewal.

    If another worker has already replaced it, the new token stays.
    """
    OAuthToken.objects.filter(key=token.key, access=token.encrypted).update(renew_at=Now())


def _renew(config: Catalog, client: OAuthConfig, row: OAuthToken) -> Token:
    """Ask the OAuth server for a new token, and store it. Raises `NoToken`."""
    filled = {k: fill_secrets(v, config.secret) or None for k, v in client.credentials.items()}
    if row.refresh:
        filled["refresh_token"] = vault.decrypt(row.refresh).decode()
    filled["client_id"] = fill_secrets(client.client_id, config.secret)
    filled["certificate"] = fill_secrets(client.certificate or "", config.secret)
    granted = ask(config, client.model_copy(update=filled))
    granted = granted if client.refresh_token else granted | {"refresh_token": None}
    return stored(row, granted, USUAL_LIFE_SECONDS, OAuthToken.save)


def ask(config: Catalog, client: OAuthConfig, **more: str) -> dict[str, Any]:
    """Return what an OAuth server grants a client whose secrets are filled in. Raises `NoToken`."""
    try:
        request = oauth.token_request(client, **more)
    except ValueError as error:
        raise NoToken(str(error), is_final=True) from None
    connection.close()
    # Not cut short by the call's deadline: a rotated token that is never read is lost for good.
    answer = http.exchange_and_wait(request, seconds=TIMEOUT_SECONDS, max_bytes=100_000)
    granted = jsontext.value_of(answer.text)
    granted = granted if isinstance(granted, dict) else {}
    # GitHub and Slack answer 200 with an error.
    is_an_error = granted.get("error") and not granted.get("access_token")
    if not answer.status or answer.status >= 300 or is_an_error:
        strike = Redactor([*client.credentials.values(), *oauth.proofs_in(request)])
        said = result_checks.gist(strike(config.redact(answer.text)))
        raise NoToken(
            answer.trouble or f"Its server answered {answer.status}: {said}",
            is_outage=answer.is_services_fault or granted.get("error") in _PASSING_ERRORS,
            is_final=answer.was_tried,
            retry_after=answer.retry_after,
        )
    return granted


def stored(
    row: OAuthToken, granted: dict[str, Any], usual_life: int, save: Callable[[OAuthToken], object]
) -> Token:
    """Put what was granted into a row, `save` it, and return the token. Raises `NoToken`."""
    access, rotated = granted.get("access_token"), granted.get("refresh_token")
    if rotated and isinstance(rotated, str):
        row.refresh = vault.encrypt(rotated.encode())
    if not (access and isinstance(access, str)):
        persistently(partial(_announced, save, row))
        raise NoToken("Its server's answer has no `access_token`.")
    life = str(granted.get("expires_in", "")).partition(".")[0]
    seconds = min(int(life), LONGEST_LIFE_SECONDS) if life.isdecimal() else usual_life
    row.previous_access, row.access = row.access, vault.encrypt(access.encode())
    row.renew_at = clock.to_datetime(clock.now() + 1000 * seconds - min(60_000, 500 * seconds))
    persistently(partial(_announced, save, row))
    return Token(row.key, access, row.access, is_new=True)


@transaction.atomic
def _announced(save: Callable[[OAuthToken], object], row: OAuthToken) -> None:
    # A new revision makes every process strike the new tokens from what any tool says.
    Revision.advance()
    save(row)
