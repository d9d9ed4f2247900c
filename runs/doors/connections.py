"""Servers with `oauth: connect`: an admin signs in once, and workers then renew the token."""

import base64
import hashlib
import importlib
import json
import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from urllib.parse import urlencode

from django.db import transaction
from django.db.models import QuerySet
from django.db.models.functions import Now

from approvals import vault
from approvals.actors import Actor, Permission
from approvals.errors import Invalid, NotFound
from runs.config import catalog
from runs.config.catalog import Catalog
from runs.config.http import OAuthConfig
from runs.config.server import CONNECT, Connection
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.tools import responses
from runs.core.tools.http_requests import fill_secrets_in_url
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.doors import oauth_tokens
from runs.doors.oauth_tokens import NoToken, Token
from runs.limits import notices
from runs.models import OAuthToken, Revision, Server
from runs.reports import audit
from runs.system import clock, live_hints

SIGN_IN_MINUTES = 15
_FIX = "An admin must press Connect in its settings."


@dataclass(frozen=True)
class Client:
    """Loopwarden as a server's OAuth server knows it. No secret is filled into its texts."""

    token_url: str
    id: str
    secret: str
    way: str
    resource: str
    # The admin who signed in.
    by: str

    def proving_itself(self, refresh_token: str | None = None) -> OAuthConfig:
        return OAuthConfig.model_construct(
            token_url=self.token_url,
            client_id=self.id,
            client_secret=self.secret if self.way != "none" else None,
            refresh_token=refresh_token,
            credentials_in="header" if self.way == "client_secret_basic" else "body",
        )


@dataclass(frozen=True)
class SignIn:
    """A sign-in that is under way. The admin's session holds it, encrypted."""

    server: str
    token_key: str
    client: Client
    redirect_url: str
    state: str
    verifier: str
    issuer: str
    needs_issuer: bool
    until: int


class SignInFailed(Invalid):
    def __init__(self, server: str, why: str) -> None:
        super().__init__("not_connected", f"It was not connected. {why}")
        self.server = server


class NotConnected(NoToken):
    def __init__(self) -> None:
        super().__init__(_FIX)

    def __str__(self) -> str:
        return f"It is not connected. {_FIX}"

    def response(self) -> responses.Response:
        return responses.held_up(str(self))


def token_of(config: Catalog, server: str, to: Connection, deadline: int) -> Token | None:
    """Return a usable token for a server, or None if it needs none. Raises `NoToken`."""
    if isinstance(to.oauth, OAuthConfig):
        return oauth_tokens.current(config, to.oauth, deadline)
    if not to.oauth:
        return None
    # The call may be of an earlier version of the server, which had another address.
    is_current = getattr(config.document.servers.get(server), "url", None) == to.url
    if not is_current or (key := config.token_key(server)) not in config.connected:
        raise NotConnected
    return oauth_tokens.under(key, partial(_renew, config, server), deadline, rotates=True)


def holding(config: Catalog, server: str) -> e.RunWaiting | None:
    """Return the entry for waiting until a server is connected, or None if it need not be."""
    if not config.awaits_connecting(server):
        return None
    _ask_an_admin(config, server, "Runs are waiting for it.")
    detail = f"The server {server} is not connected. {_FIX}"
    return e.RunWaiting(reason=Reason.NOT_CONNECTED, detail=detail, blocked=e.Blocked(_key(server)))


def connected_by(config: Catalog, server: str) -> str:
    """Return the name of the admin whose sign-in a server is used with, or ""."""
    row = OAuthToken.objects.filter(key=config.token_key(server)).exclude(client="").first()
    return _client_in(row).by if row else ""


def sign_in_start(
    actor: Actor, server: str, redirect_url: str, client_id: str = "", client_secret: str = ""
) -> tuple[str, str]:
    """Return where the admin's browser must go, and the text that `sign_in_finish` will need."""
    config = _with_a_server_to_connect(actor, server)
    url = fill_secrets_in_url(config.document.servers[server].url or "", config.secret)
    # The MCP SDK is slow to import.
    adapter = importlib.import_module("runs.adapters.mcp_sign_in")
    try:
        found = adapter.authority_of(url)
        with_a_secret = [way for way in found.ways if way != "none"] or ["client_secret_basic"]
        known = client_id, client_secret, with_a_secret[0] if client_secret else "none"
        client_id, secret, way = known if client_id else adapter.register(found, url, redirect_url)
    except adapter.CannotSignIn as error:
        raise Invalid("cannot_connect", config.redact(jsontext.clean_text(str(error)))) from None
    sign_in = SignIn(
        server,
        config.token_key(server),
        Client(found.token_url, client_id, secret, way, found.resource, actor.name),
        redirect_url,
        state=secrets.token_urlsafe(32),
        verifier=secrets.token_urlsafe(64),
        issuer=found.issuer,
        needs_issuer=found.names_itself,
        until=clock.now() + SIGN_IN_MINUTES * 60_000,
    )
    challenge = base64.urlsafe_b64encode(hashlib.sha256(sign_in.verifier.encode()).digest())
    query = {
        "response_type": "code",
        "client_id": client_id,
        "redirect_uri": redirect_url,
        "state": sign_in.state,
        "code_challenge": challenge.decode().rstrip("="),
        "code_challenge_method": "S256",
        "resource": found.resource,
    } | ({"scope": found.scope} if found.scope else {})
    joint = "&" if "?" in found.authorize_url else "?"
    kept = vault.encrypt(json.dumps(asdict(sign_in)).encode())
    return f"{found.authorize_url}{joint}{urlencode(query)}", kept


def sign_in_finish(actor: Actor, kept: str, answer: Mapping[str, str]) -> str:
    """Trade the code that the browser brought back for tokens, and return the server's name."""
    fields = json.loads(vault.decrypt(kept)) if kept else {}
    sign_in = SignIn(**fields | {"client": Client(**fields["client"])}) if fields else None
    state = answer.get("state", "").encode()
    if not (sign_in and secrets.compare_digest(sign_in.state.encode(), state)):
        raise Invalid("unknown_sign_in", "This sign-in was not started here. Press Connect again.")
    server, client = sign_in.server, sign_in.client
    config = _with_a_server_to_connect(actor, server)
    if why := _why_not_finish(config, sign_in, answer):
        raise SignInFailed(server, why)
    grant = {
        "grant_type": "authorization_code",
        "code": answer["code"],
        "resource": client.resource,
    }
    proof = {"code_verifier": sign_in.verifier, "redirect_uri": sign_in.redirect_url}
    row = OAuthToken(sign_in.token_key, client=vault.encrypt(json.dumps(asdict(client)).encode()))
    row.renewing_until = clock.moment()
    try:
        granted = oauth_tokens.ask(config, client.proving_itself(), **grant, **proof)
        if not granted.get("access_token"):
            raise NoToken("Its server's answer has no `access_token`.")
        oauth_tokens.stored(row, granted, _life(granted), partial(_connect, actor, server))
    except NoToken as error:
        raise SignInFailed(server, str(error)) from None
    return server


@transaction.atomic
def server_disconnect(actor: Actor, server: str) -> None:
    """Stop using a server's tokens. Runs that need the server wait."""
    _end(_with_a_server_to_connect(actor, server), server, OAuthToken.objects.all())
    audit.of_person(
        actor, "configuration", f"Disconnected the server {server}", subject=f"servers/{server}"
    )


def _with_a_server_to_connect(actor: Actor, server: str) -> Catalog:
    actor.require(Permission.CONFIGURE)
    config = catalog.current()
    if getattr(config.document.servers.get(server), "oauth", None) != CONNECT:
        raise NotFound("not_found", "There is no such server with `oauth: connect`.")
    return config


def _why_not_finish(config: Catalog, sign_in: SignIn, answer: Mapping[str, str]) -> str:
    if clock.now() > sign_in.until or config.token_key(sign_in.server) != sign_in.token_key:
        return f"Over {SIGN_IN_MINUTES} minutes have passed, or its address has changed. Try again."
    if answer.get("iss", None if sign_in.needs_issuer else sign_in.issuer) != sign_in.issuer:
        return "The answer came from another OAuth server than the one that was asked."
    if answer.get("error") == "access_denied":
        return "The sign-in was cancelled, or was not allowed."
    if not answer.get("code"):
        said = answer.get("error_description") or answer.get("error") or "nothing"
        return f"Its OAuth server said: {shorten(said)}"
    return ""


def _connect(actor: Actor, server: str, row: OAuthToken) -> None:
    row.save()
    Server.objects.filter(name=server).update(next_at=Now(), checked_at=None, error="")
    audit.of_person(
        actor, "configuration", f"Connected the server {server}", subject=f"servers/{server}"
    )


def _renew(config: Catalog, server: str, row: OAuthToken) -> Token:
    if not row.client:
        raise NotConnected
    # A new sign-in ends this claim, and is not to be overwritten.
    ours = OAuthToken.objects.filter(key=row.key, renewing_until=row.renewing_until)
    client, why = _client_in(row), "Its token has expired, and cannot be renewed."

    def save(row: OAuthToken) -> None:
        names = ("access", "previous_access", "refresh", "renew_at")
        ours.update(**{name: getattr(row, name) for name in names})

    if row.refresh:
        proof = client.proving_itself(vault.decrypt(row.refresh).decode())
        try:
            granted = oauth_tokens.ask(config, proof, resource=client.resource)
            return oauth_tokens.stored(row, granted, oauth_tokens.USUAL_LIFE_SECONDS, save)
        except NoToken as error:
            if error.is_outage or not error.is_final:
                raise
            why = str(error)
    with transaction.atomic():
        if _end(config, server, ours):
            _ask_an_admin(config, server, why)
    raise NotConnected


def _end(config: Catalog, server: str, rows: QuerySet[OAuthToken]) -> bool:
    """Forget a server's client. Its last tokens stay, so that they are still struck."""
    Revision.advance()
    transaction.on_commit(live_hints.shared_changed)
    Server.objects.filter(name=server).update(error=str(NotConnected()))
    return bool(rows.filter(key=config.token_key(server)).update(client="", renew_at=Now()))


def _ask_an_admin(config: Catalog, server: str, why: str) -> None:
    rows = OAuthToken.objects.filter(key=config.token_key(server))
    episode = jsontext.digest(rows.values_list("access", flat=True).first() or "")[:12]
    summary = f"The server {server} is not connected."
    notices.raise_once("outage", _key(server), episode, summary, error=f"{why} {_FIX}")


def _life(granted: Mapping[str, object]) -> int:
    """Without a way to renew it, a token of unknown life is used until it is refused."""
    can_renew = granted.get("refresh_token")
    return oauth_tokens.USUAL_LIFE_SECONDS if can_renew else oauth_tokens.LONGEST_LIFE_SECONDS


def _client_in(row: OAuthToken) -> Client:
    return Client(**json.loads(vault.decrypt(row.client)))


def _key(server: str) -> str:
    return f"connect {server}"
