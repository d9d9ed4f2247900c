"""Finding out how to sign in to a hosted MCP server, and registering with its OAuth server."""

import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.auth import utils
from mcp.shared.auth_utils import check_resource_allowed, resource_url_from_server_url

from runs.adapters import http
from runs.core.tools import result_checks
from runs.core.values import jsontext
from runs.core.workspaces import hosts

_SECONDS = 10
_PING = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
_WAYS = ("none", "client_secret_basic", "client_secret_post")


class CannotSignIn(Exception):
    """The message is for the admin."""


@dataclass(frozen=True)
class Authority:
    """The OAuth server that guards an MCP server."""

    issuer: str
    authorize_url: str
    token_url: str
    register_url: str
    # The MCP server, as tokens name it.
    resource: str
    scope: str
    # How a client may prove who it is, the simplest first.
    ways: list[str]
    names_itself: bool


def authority_of(url: str) -> Authority:
    """Ask an MCP server who guards it. Raises `CannotSignIn`."""
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    refusal = _exchange("POST", url, url, headers, _PING)
    if refusal.status is None:
        raise CannotSignIn(refusal.trouble)
    challenge = httpx2.Response(
        401, headers={b"WWW-Authenticate": refusal.headers.get("www-authenticate", "").encode()}
    )
    named = utils.extract_resource_metadata_from_www_auth(challenge)
    guarded = _first(utils.build_protected_resource_metadata_discovery_urls(named, url), url)
    own = resource_url_from_server_url(url.partition("?")[0])
    resource = str(guarded.get("resource") or own)
    # Otherwise a server could have a token made for another, and then be sent it.
    if not check_resource_allowed(own, resource):
        raise CannotSignIn(f"It asks for access to {resource}, which is not its own address.")
    issuer = next(iter(_texts(guarded, "authorization_servers")), None)
    about = _first(utils.build_oauth_authorization_server_metadata_discovery_urls(issuer, url), url)
    if not (about.get("authorization_endpoint") and about.get("token_endpoint")):
        raise CannotSignIn("It does not say where to sign in. It may need a header, or no sign-in.")
    if issuer and not utils.issuers_match(str(about.get("issuer")), issuer):
        raise CannotSignIn(f"Its OAuth server calls itself {about.get('issuer')}, not {issuer}.")
    if "S256" not in _texts(about, "code_challenge_methods_supported"):
        raise CannotSignIn("Its OAuth server does not offer PKCE with S256, which MCP requires.")
    scopes = utils.extract_scope_from_www_auth(challenge) or " ".join(
        _texts(guarded, "scopes_supported")
    )
    if scopes and "offline_access" in {*_texts(about, "scopes_supported")} - {*scopes.split()}:
        scopes += " offline_access"
    offered = _texts(about, "token_endpoint_auth_methods_supported") or ["client_secret_basic"]
    return Authority(
        issuer=str(about.get("issuer") or ""),
        authorize_url=_checked(about["authorization_endpoint"], url),
        token_url=_checked(about["token_endpoint"], url),
        register_url=str(about.get("registration_endpoint") or ""),
        resource=resource,
        scope=scopes,
        ways=[way for way in _WAYS if way in offered],
        names_itself=about.get("authorization_response_iss_parameter_supported") is True,
    )


def register(authority: Authority, url: str, redirect_url: str) -> tuple[str, str, str]:
    """Register as a client, and return its id, its secret and its way. Raises `CannotSignIn`."""
    if not (authority.register_url and authority.ways):
        fix = f"Register one there with the redirect address {redirect_url}, and enter its id here."
        raise CannotSignIn(f"Its OAuth server does not register clients by itself. {fix}")
    client = {
        "client_name": "Loopwarden",
        "redirect_uris": [redirect_url],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": authority.ways[0],
    } | ({"scope": authority.scope} if authority.scope else {})
    headers = {"Content-Type": "application/json"}
    answer = _exchange("POST", authority.register_url, url, headers, json.dumps(client))
    if not (given := _object_in(answer)).get("client_id"):
        why = answer.trouble or f"{answer.status}: {result_checks.gist(answer.text)}"
        raise CannotSignIn(f"Its OAuth server did not register Loopwarden. {why}")
    way = given.get("token_endpoint_auth_method") or authority.ways[0]
    return str(given["client_id"]), str(given.get("client_secret") or ""), str(way)


def _checked(address: object, server_url: str) -> str:
    """Return an address that a server has named, if it is encrypted or on that server's host."""
    try:
        parts, own = urlsplit(str(address)), urlsplit(server_url)
        host, is_local = parts.hostname or "", hosts.is_loopback(own.hostname or "")
        is_beside_it = own.scheme == "http" and (host == own.hostname or is_local)
        is_usable = parts.scheme == "https" or (parts.scheme == "http" and is_beside_it)
        if host and is_usable and (is_local or not hosts.is_loopback(host)):
            return str(address)
    except ValueError:
        pass
    raise CannotSignIn(f"It names {str(address)[:200]}, which is not a public https address.")


def _exchange(
    method: str, address: str, server_url: str, headers: dict[str, str], body: str | None = None
) -> http.Exchange:
    request = {"method": method, "url": _checked(address, server_url), "headers": headers}
    return http.exchange_and_wait(request | {"body": body}, seconds=_SECONDS, max_bytes=200_000)


def _first(addresses: list[str], server_url: str) -> dict[str, Any]:
    asked = (_exchange("GET", at, server_url, {"Accept": "application/json"}) for at in addresses)
    return next(filter(None, map(_object_in, asked)), {})


def _object_in(answer: http.Exchange) -> dict[str, Any]:
    found = jsontext.value_of(answer.text) if answer.status in (200, 201) else None
    return found if isinstance(found, dict) else {}


def _texts(document: dict[str, Any], key: str) -> list[str]:
    return [str(each) for each in listed] if isinstance(listed := document.get(key), list) else []
