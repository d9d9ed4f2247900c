"""daphne, which would otherwise store a body of any size, and cut requests off when it stops."""

import asyncio
import json
import time
from typing import Any

from daphne import http_protocol, server
from twisted.internet.defer import Deferred

from console import limits
from console.doors import gateway

# A sender that is cut off in mid-body sees a broken pipe, and not the answer.
_LINGER_SECONDS = 5
_DRAIN_SECONDS = 8
# Their callers may wait for minutes, so a stop does not wait for them.
_DOORS = (b"/agui/", b"/gateway/", b"/mcp/")


class _Request(http_protocol.WebRequest):  # type: ignore[misc]
    _received, _is_refused = 0, False

    def gotLength(self, length: int | None) -> None:
        # Twisted tells a request its path only once the body is in.
        self._limit = limits.largest_body(self.channel._path)
        super().gotLength(length)
        if length and length > self._limit:
            self._refuse()

    def handleContentChunk(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > self._limit and not self._is_refused:
            self._refuse()
        if not self._is_refused:
            super().handleContentChunk(data)

    def requestReceived(self, *args: Any) -> None:
        if self._is_refused:
            self.transport.loseConnection()
        else:
            super().requestReceived(*args)

    def _refuse(self) -> None:
        self._is_refused, message = True, limits.too_large(self._limit)
        kind, body = "text/plain", message
        if self.channel._path.startswith((b"/api/", b"/agui/", b"/mcp/", b"/hooks/")):
            kind = "application/json"
            body = json.dumps({"error": {"code": "too_large", "message": message}})
        elif self.channel._path.startswith(b"/gateway/"):
            kind, body = "application/json", json.dumps(gateway.error_body(413, message))
        head = f"Content-Type: {kind}\r\nContent-Length: {len(body)}\r\nConnection: close"
        self.transport.write(f"HTTP/1.1 413 Content Too Large\r\n{head}\r\n\r\n{body}".encode())
        asyncio.get_event_loop().call_later(_LINGER_SECONDS, self.transport.loseConnection)


class Server(server.Server):  # type: ignore[misc]
    def run(self) -> None:
        self._ports: list[Any] = []
        # Its factory is made inside `run`, and names the request's class itself.
        http_protocol.WebRequest = _Request
        super().run()
        gateway.settle_the_rest()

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
            and not request.path.startswith(_DOORS)
            for request, details in self.connections.items()
        ):
            await asyncio.sleep(0.05)
