"""The web server: daphne, with a limit on each request's body and a graceful stop.

On its own, daphne stores a body of any size, and cuts requests off when it stops.
"""

import asyncio
import io
import json
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from daphne import http_protocol, server
from twisted.internet.defer import Deferred

from console.endpoints import model_proxy, model_proxy_wires
from console.http import errors, request_limits

# How long a refused connection stays open. A sender that is cut off in mid-body would see a broken
# pipe, and not the answer.
_LINGER_SECONDS = 5
_DRAIN_SECONDS = 8
# A stop does not wait for requests to these paths, which can stay open for minutes.
_ENDPOINTS = (b"/agui/", b"/gateway/", b"/mcp/")


class _Request(http_protocol.WebRequest):  # type: ignore[misc]
    """A request that is refused as soon as its body is too large, or cannot be stored."""

    _received, _is_refused = 0, False
    content: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # Twisted would parse each form too, whole and in memory, and refuse some with an empty 400.
        super().__init__(*args, **kwargs, parsePOSTFormSubmission=False)

    def gotLength(self, length: int | None) -> None:
        # Twisted tells a request its path only once the body is in.
        self._target = self.channel._path
        self._limit = request_limits.largest_body(self._target)
        try:
            super().gotLength(length)
        except OSError as error:
            self.handle_exception(error)
        if length and length > self._limit:
            self._refuse(413, "too_large", request_limits.too_large(self._limit))

    def handleContentChunk(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > self._limit:
            self._refuse(413, "too_large", request_limits.too_large(self._limit))
        if not self._is_refused:
            try:
                super().handleContentChunk(data)
                self.content.flush()
            except OSError as error:
                self.handle_exception(error)

    def handle_exception(self, exception: BaseException) -> None:
        """Answer 503 for an outage, such as a full disk, that happens before any view runs.

        A large body is written to a file here, and again by Django.
        """
        if self.startedWriting or not (outage := errors.outage(exception)):
            super().handle_exception(exception)
            return
        unwritten, self.content = self.content, io.BytesIO()
        with suppress(OSError, AttributeError):
            unwritten.close()
        self._refuse(503, *outage)

    def requestReceived(self, *args: Any) -> None:
        if self._is_refused:
            self.transport.loseConnection()
        else:
            super().requestReceived(*args)

    def _refuse(self, status: int, code: str, message: str) -> None:
        if self._is_refused:
            return
        self._is_refused = True
        kind, body = "text/plain", message
        if self._target.startswith((b"/api/", b"/agui/", b"/mcp/", b"/hooks/")):
            kind = "application/json"
            body = json.dumps({"error": {"code": code, "message": message}})
        elif self._target.startswith(b"/gateway/"):
            wire = model_proxy_wires.at(self._target.decode("latin-1"))
            kind, body = "application/json", json.dumps(wire.error_body(status, code, message))
        head = f"Content-Type: {kind}\r\nContent-Length: {len(body)}\r\nConnection: close"
        line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"
        self.transport.write(f"{line}\r\n{head}\r\n\r\n{body}".encode())
        asyncio.get_event_loop().call_later(_LINGER_SECONDS, self.transport.loseConnection)


class Server(server.Server):  # type: ignore[misc]
    """A daphne server that gives open requests a few seconds to finish when it stops."""

    def run(self) -> None:
        self._ports: list[Any] = []
        # daphne makes its factory inside `run` with a fixed request class, so replace that class.
        http_protocol.WebRequest = _Request
        super().run()
        model_proxy.settle_the_rest()

    def listen_success(self, port: Any) -> None:
        self._ports.append(port)
        super().listen_success(port)

    def kill_all_applications(self) -> Any:
        for port in self._ports:
            port.stopListening()
        kill = super().kill_all_applications
        return Deferred.fromFuture(asyncio.ensure_future(self._drain())).addBoth(lambda _: kill())

    async def _drain(self) -> None:
        give_up_at = time.monotonic() + _DRAIN_SECONDS
        while time.monotonic() < give_up_at and any(
            isinstance(request, _Request)
            and "application_instance" in details
            and not details["application_instance"].done()
            and not request.path.startswith(_ENDPOINTS)
            and b"wait=" not in request.uri
            for request, details in self.connections.items()
        ):
            await asyncio.sleep(0.05)
