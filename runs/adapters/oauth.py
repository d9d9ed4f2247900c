"""The request that asks an OAuth server for a token."""

import base64
import time
import uuid
from typing import Any
from urllib.parse import parse_qs, quote_plus, urlencode

import jwt
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256

from runs.config.http import OAuthConfig

ASSERTION_SECONDS = 120


def token_request(client: OAuthConfig, **more: str) -> dict[str, Any]:
    """Return the HTTP request that asks for a token. `client` has its secrets filled in.

    `more` are further fields of its form. Raises `ValueError` for a key that cannot sign.
    """
    form = {"grant_type": "client_credentials", "scope": client.scope, "audience": client.audience}
    if client.refresh_token:
        form |= {"grant_type": "refresh_token", "refresh_token": client.refresh_token}
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    # Without this header, GitHub answers with a form.
    headers["Accept"] = "application/json"
    if client.client_secret and client.credentials_in == "header":
        pair = f"{quote_plus(client.client_id)}:{quote_plus(client.client_secret)}"
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    else:
        form |= {"client_id": client.client_id, "client_secret": client.client_secret}
    if client.private_key:
        form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        form["client_assertion"] = _assertion(client, client.private_key)
    body = urlencode({name: value for name, value in (form | more).items() if value})
    return {"method": "POST", "url": client.token_url, "headers": headers, "body": body}


def proofs_in(request: dict[str, Any]) -> list[str]:
    """Return the credentials in a token request that were derived from secrets.

    Striking the secrets themselves would miss these.
    """
    basic = request["headers"].get("Authorization", "").removeprefix("Basic ")
    return [basic, *parse_qs(request["body"]).get("client_assertion", [])]


def _assertion(client: OAuthConfig, key: str) -> str:
    """Return the signed JWT with which a client proves that it has its private key."""
    now = int(time.time())
    claims = {"iss": client.client_id, "sub": client.client_id, "aud": client.token_url}
    times = {"iat": now, "exp": now + ASSERTION_SECONDS, "jti": str(uuid.uuid4())}
    headers = {"kid": client.key_id} if client.key_id else {}
    if client.certificate:
        # Microsoft Entra finds the key by this thumbprint, and wants the assertion's start time.
        headers["x5t#S256"], times["nbf"] = _thumbprint(client.certificate), now
    try:
        return jwt.encode({**claims, **times}, key, client.algorithm, headers)
    except (jwt.PyJWTError, TypeError, ValueError):
        raise ValueError(f"Its `private_key` is not a PEM key for {client.algorithm}.") from None


def _thumbprint(pem: str) -> str:
    try:
        certificate = x509.load_pem_x509_certificate(pem.encode())
    except ValueError:
        raise ValueError("Its `certificate` is not a PEM certificate.") from None
    return base64.urlsafe_b64encode(certificate.fingerprint(SHA256())).decode().rstrip("=")
