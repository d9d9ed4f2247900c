"""The HTTP clients for outside calls, and which of them reaches an address."""

import ipaddress
import time
from collections.abc import AsyncIterator
from functools import cache, lru_cache
from http.cookiejar import CookieJar
from typing import Any
from urllib.request import getproxies

import httpx2

from runs.adapters.direct_transport import DirectTransport
from runs.core.tools import rate_limits

CONNECT_SECONDS = 10
_TIMEOUT = httpx2.Timeout(None, connect=CONNECT_SECONDS)


class SentOnce(httpx2.AsyncByteStream):
    """A request's body, which is forgotten as it is sent: its answer may take minutes."""

    def __init__(self, content: bytes) -> None:
        self._pieces, self.size = [content], len(content)

    def take(self) -> bytes:
        return self._pieces.pop()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.take()


def client_for(url: httpx2.URL, *, reuse_connections: bool) -> httpx2.AsyncClient:
    """Return a shared HTTP client for this URL. Local addresses bypass any proxy."""
    return shared_client(reuse_connections, is_local=_is_local(url.host))


def own_client(url: httpx2.URL) -> httpx2.AsyncClient:
    """Return a new HTTP client, whose headers the caller may set. The caller must close it."""
    return _client(True, trust_env=not _is_local(url.host))


def retry_after(response: httpx2.Response) -> float | None:
    """Return the seconds for which a service asks to be left alone."""
    return rate_limits.wait_asked(response.status_code, response.headers, time.time())


@cache
def shared_client(reuse_connections: bool, *, is_local: bool) -> httpx2.AsyncClient:
    """Return a client. Only one that reuses connections and passes no proxy is on aiohttp."""
    if not is_local and getproxies().keys() & {"http", "https", "all"}:
        return _client(reuse_connections, trust_env=True)
    trusted = httpx2.create_ssl_context(trust_env=not is_local)
    if reuse_connections:
        return _DirectClient(DirectTransport(trusted))
    return _DirectClient(httpx2.AsyncHTTPTransport(trusted, limits=_limits(reuse_connections)))


class _DirectClient(httpx2.AsyncClient):
    """Hands a plain request straight to its transport, past the steps that we never use."""

    def __init__(self, transport: httpx2.AsyncBaseTransport) -> None:
        super().__init__(
            transport=transport, timeout=_TIMEOUT, cookies=_NoCookies(), trust_env=False
        )
        self._direct, self._limits = transport, _TIMEOUT.as_dict()

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if options != {"stream": True} or request.url.userinfo:
            return await super().send(request, **options)
        request.extensions.setdefault("timeout", self._limits)
        response = await self._direct.handle_async_request(request)
        response.request = request
        return response


def _client(reuse_connections: bool, *, trust_env: bool) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        timeout=_TIMEOUT,
        limits=_limits(reuse_connections),
        follow_redirects=False,
        cookies=_NoCookies(),
        trust_env=trust_env,
    )


def _limits(reuse_connections: bool) -> httpx2.Limits:
    return httpx2.Limits(max_connections=None, max_keepalive_connections=64 * reuse_connections)


class _NoCookies(CookieJar):
    """One run's cookies must not travel with another's calls."""

    def extract_cookies(self, response: Any, request: Any) -> None:
        pass


@lru_cache(maxsize=1024)
def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
