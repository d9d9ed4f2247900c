"""An httpx2 transport on aiohttp's connections, for model calls and reads that pass no proxy.

httpx2's own transport parses in Python, and scans every open connection for each request. aiohttp's
session, which httpx-aiohttp uses, cannot ask before the first byte, and resends a request when its
connection breaks. So this uses the parts beneath the session.

aiohttp drops a whole answer for a flaw that httpx2 overlooks, such as a 204 with a body. That would
leave an effect in doubt, so effects never come this way, and nor does a server that has had a flaw.
"""

import asyncio
import atexit
import ssl
from collections.abc import AsyncIterator
from functools import lru_cache

import aiohttp
import httpx2
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict
from yarl import URL

from runs.core.values.cached import cached_property
from runs.system import event_loop

KEEP_ALIVE_SECONDS = 5
LONGEST_HEADER = 100 * 1024
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class DirectTransport(httpx2.AsyncBaseTransport):
    """Sends each request at most once, and calls its `trace` just before the first byte."""

    def __init__(self, trusted: ssl.SSLContext) -> None:
        self._trusted = trusted
        self._lenient = httpx2.AsyncHTTPTransport(
            trusted, limits=httpx2.Limits(max_connections=None)
        )
        self._flawed: set[bytes] = set()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.url.netloc in self._flawed:
            return await self._lenient.handle_async_request(request)
        try:
            return await self._exchange(request)
        except _FAILURES as error:
            if isinstance(error, aiohttp.ClientResponseError):
                self._flawed.add(request.url.netloc)
            raise _translated(error) from error

    async def aclose(self) -> None:
        await self._connector.close()

    async def _exchange(self, request: httpx2.Request) -> httpx2.Response:
        assert isinstance(request.stream, httpx2.AsyncByteStream)
        body = _Body(b"".join([piece async for piece in request.stream]))
        url, limits = request.url, request.extensions.get("timeout", {})
        asking = aiohttp.ClientRequest(
            request.method,
            _address(url.scheme, url.netloc + url.raw_path),
            headers=CIMultiDict([(k.decode(), v.decode()) for k, v in request.headers.raw]),
            skip_auto_headers=["Content-Type"],
            data=body if body.size else None,
            loop=asyncio.get_running_loop(),
        )
        try:
            connection = await self._connector.connect(asking, [], _within(limits.get("connect")))
        except TimeoutError:
            raise httpx2.ConnectTimeout("") from None
        protocol, transport, response = connection.protocol, connection.transport, None
        assert protocol is not None
        try:
            protocol.set_response_params(
                skip_payload=request.method == "HEAD",
                read_until_eof=True,
                auto_decompress=False,
                read_timeout=limits.get("read"),
                max_line_size=LONGEST_HEADER,
                max_field_size=LONGEST_HEADER,
                max_headers=1000,
            )
            # From now on the future exists, and learns how the connection ends.
            closed = protocol.closed
            if closed:
                closed.remove_done_callback(_heard)
                closed.add_done_callback(_heard)
            if trace := request.extensions.get("trace"):
                await trace("http11.send_request_headers.started", {"request": request})
            response = await asking.send(connection)
            await response.start(connection)
        except BaseException:
            # Closing alone would go on sending what is buffered, for any time.
            if transport:
                transport.abort()
            if response:
                response.close()
            connection.close()
            raise
        answer = _Answer(response, closed)
        return httpx2.Response(response.status, headers=response.raw_headers, stream=answer)

    @cached_property
    def _connector(self) -> aiohttp.TCPConnector:
        # aiohttp logs an error for connections that are still open when the process ends.
        atexit.register(lambda: event_loop.start(self.aclose()).result(timeout=5))
        return aiohttp.TCPConnector(
            limit=0, ssl=self._trusted, keepalive_timeout=KEEP_ALIVE_SECONDS
        )


class _Body(aiohttp.Payload):
    """A request's body. It is forgotten once it is written, as the answer may be slow."""

    _autoclose = True

    def __init__(self, content: bytes) -> None:
        super().__init__(content, content_type="application/octet-stream")
        self._size = len(content)

    async def write(self, writer: AbstractStreamWriter) -> None:
        content, self._value = self._value, b""
        await writer.write(content)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("A body is read only once.")


class _Answer(httpx2.AsyncByteStream):
    def __init__(
        self, response: aiohttp.ClientResponse, closed: asyncio.Future[None] | None
    ) -> None:
        self._response, self._closed = response, closed

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while piece := await self._response.content.readany():
                yield piece
        except _FAILURES as error:
            raise _translated(error) from error
        # Without a length, an answer ends with its connection, and aiohttp takes a reset for that.
        if (closed := self._closed) and closed.done() and _heard(closed):
            headers = self._response.headers
            if not ("content-length" in headers or "transfer-encoding" in headers):
                raise httpx2.ReadError("The connection was reset.")

    async def aclose(self) -> None:
        self._response.release()


def _heard(closed: asyncio.Future[None]) -> BaseException | None:
    """Return the error with which a connection ended. asyncio logs one that nobody asks for."""
    return None if closed.cancelled() else closed.exception()


@lru_cache(maxsize=16)
def _within(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds)


@lru_cache(maxsize=256)
def _address(scheme: str, rest: bytes) -> URL:
    return URL(f"{scheme}://{rest.decode()}", encoded=True)


def _translated(error: Exception) -> httpx2.TransportError:
    """Return the error that httpx2's own transport would raise."""
    match error:
        # aiohttp's own words name the host, which may be a secret.
        case aiohttp.ClientSSLError() | aiohttp.ClientConnectorDNSError():
            return httpx2.ConnectError(str(error.__cause__))
        case aiohttp.ClientConnectorError() | aiohttp.InvalidURL():
            return httpx2.ConnectError("All connection attempts failed")
        case aiohttp.SocketTimeoutError():
            return httpx2.ReadTimeout("")
    return httpx2.ReadError(type(error).__name__)
