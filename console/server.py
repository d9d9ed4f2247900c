"""daphne, which would otherwise store a body of any size before the application sees it."""

import asyncio
import json
from typing import Any

from daphne import http_protocol, server

from console import limits
from console.doors import gateway

# A sender that is cut off in mid-body sees a broken pipe, and not the answer.
_LINGER_SECONDS = 5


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
        # Its factory is made inside `run`, and names the request's class itself.
        http_protocol.WebRequest = _Request
        super().run()
        gateway.settle_the_rest()
