"""Asking servers what they offer: when they are configured, and again every few minutes."""

import importlib
import sys
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import connection
from django.db.models.functions import Now

from runs.adapters import functions
from runs.adapters.programs import Endpoint, Unavailable
from runs.config import catalog, pins
from runs.config.server import INSTRUCTIONS, Connection
from runs.core.tools import result_checks
from runs.core.tools.http_requests import fill_secrets, fill_secrets_in_url
from runs.core.values import jsontext
from runs.core.values.redaction import Redactor
from runs.doors import connections, oauth_tokens, sandboxes
from runs.models import Definition, Server
from runs.system import blocking, clock, event_loop

USUALLY = timedelta(minutes=5)
WHILE_TROUBLED = timedelta(seconds=20)
_LONGEST_CHECK = timedelta(minutes=3)
_ADAPTER = "runs.adapters.mcp_tools"


def mcp_adapter() -> Any:
    """Import the MCP adapter on first use, and return it.

    The SDK is large and slow to import, so a process that has no MCP server never imports it.
    """
    if not hasattr(sys.modules.get(_ADAPTER), "call"):
        blocking.announce()
    return importlib.import_module(_ADAPTER)


def claim_due(*, leave_confined: bool = False) -> list[str]:
    """Claim the servers that are due to be asked. The caller must `check` each."""
    configured = Definition.objects.filter(section="servers", current=True).values("name")
    due = Server.objects.filter(next_at__lte=Now(), name__in=configured)
    if leave_confined:
        servers = catalog.current().document.servers.items()
        due = due.exclude(name__in=[name for name, server in servers if server.confine])
    names = list(due.values_list("name", flat=True))
    return [name for name in names if due.filter(name=name).update(next_at=Now() + _LONGEST_CHECK)]


def check(name: str) -> None:
    """Ask a server for its tools, record the answer or the failure, and set its next check."""
    config = catalog.current()
    server, row = config.document.servers.get(name), Server.objects.filter(name=name)
    if not server:
        return
    row.update(next_at=(claimed_until := clock.moment() + _LONGEST_CHECK))
    try:
        if server.enabled:
            pins.record(name, server.connection, _listing(config, name, server.connection))
        held = row.filter(pins__name__in=[*server.tools, INSTRUCTIONS], pins__change_json__gt="")
        is_troubled = server.enabled and held.exists()
    except (Unavailable, oauth_tokens.NoToken) as failure:
        pins.record_failure(name, result_checks.trouble(failure.response().redacted(config.redact)))
        is_troubled = True
    # If the server's definition has changed meanwhile, it is due again already, and must stay so.
    row.filter(next_at=claimed_until).update(
        next_at=Now() + (WHILE_TROUBLED if is_troubled else USUALLY)
    )


def check_all(names: list[str]) -> list[str]:
    """Check these newly configured servers now, and return the warnings about them."""
    if not names:
        return []

    def check_in_thread(name: str) -> None:
        try:
            check(name)
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check_in_thread, names))
    close_all()
    return list(pins.warnings(names))


def close_unused() -> None:
    """Close this process's connections to MCP servers that were deleted or switched off."""
    if _ADAPTER in sys.modules:
        servers = catalog.current().document.servers.items()
        connection.close()
        close_all(but=[name for name, server in servers if server.enabled and not server.python])


def close_all(but: Collection[str] = ()) -> None:
    """Close this process's connections to MCP servers, except to those named in `but`."""
    if _ADAPTER in sys.modules:
        event_loop.run([mcp_adapter().mcp_connections.close_all_but(but)])


def endpoint_of(config: catalog.Catalog, name: str, to: Connection) -> Endpoint:
    """Return a server's connection with its secrets filled in."""
    fill = partial(fill_secrets, secret=config.secret)
    return Endpoint(
        name=name,
        command=(to.interpreter,) if to.interpreter else tuple(map(fill, to.command or ())),
        env=tuple((key, fill(value)) for key, value in to.env.items()),
        cwd=to.cwd,
        url=to.url and fill_secrets_in_url(to.url, config.secret),
        headers=tuple((key, fill(value)) for key, value in to.headers.items()),
        module=to.python,
        sandbox=sandboxes.layout(**dict(to.confine)) if to.confine else None,
    )


def storable(listing: pins.Listing, redact: Callable[[str], str]) -> pins.Listing:
    """Return a listing with its secrets struck, and each definition's fingerprint added.

    A definition goes to models and pages, and a server may put its own secrets in one.
    """
    return {
        redact(jsontext.clean_text(name)): _redacted(jsontext.clean(definition), redact)
        | {pins.AS_SENT: pins.fingerprint(definition)}
        for name, definition in listing.items()
    }


def _redacted(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {redact(key): _redacted(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value


def _listing(config: catalog.Catalog, name: str, to: Connection) -> pins.Listing:
    """Ask a server for its tools, and again with a new OAuth token if it refuses an old one."""
    if to.confine and (why := sandboxes.problem()):
        raise Unavailable(f"It has `confine`, and never runs without a sandbox. {why}")
    token = connections.token_of(config, name, to, clock.now() + 30_000)
    endpoint, value = endpoint_of(config, name, to), token.value if token else ""
    asking = functions.tools(endpoint) if to.python else mcp_adapter().tools(endpoint, value)
    connection.close()
    strike = Redactor([value])
    try:
        (listing,) = event_loop.run([asking]) or []
    except Unavailable as failure:
        if token and failure.status == 401 and not token.is_new:
            oauth_tokens.discard(token)
            return _listing(config, name, to)
        raise Unavailable(failure.why, strike(failure.said)) from None
    return storable(listing, lambda text: strike(config.redact(text)))
