"""Sending one rendered HTTP request."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from functools import lru_cache
from typing import Any

import httpx2
import socksio

from runs.adapters import http_clients
from runs.core.tools import rate_limits, responses
from runs.core.values import decoding
from runs.core.values.cached import cached_property
from runs.core.values.jsontext import clean_text
from runs.system import event_loop

_USUAL_HEADERS = (
    ("Accept-Encoding", "gzip, deflate"),
    ("Connection", "keep-alive"),
    ("User-Agent", "Loopwarden"),
    ("Accept", "application/json, */*"),
)
_NOT_ASCII = bytes(range(0x80, 0x100))


@dataclass
class Exchange:
    """What is known of one request and its answer.

    Without a `status`, `trouble` says why no answer came.
    """

    sent: bool = False
    status: int | None = None
    content: bytes = b""
    charset: str | None = None
    # The answer's headers, by lower-case name.
    headers: dict[str, str] = field(default_factory=dict)
    next_link: str = ""
    retry_after: float | None = None
    too_large: bool = False
    # More pages were left unread.
    is_partial: bool = False
    # What is wrong with an answer that did arrive. It completes "The answer ...".
    flaw: str = ""
    trouble: str = ""
    # False when the request never left for a reason of ours.
    was_tried: bool = True

    @cached_property
    def text(self) -> str:
        """The body as text. For a large answer, the first use must not be on the event loop."""
        return clean_text(self._decoded)

    @cached_property
    def is_binary(self) -> bool:
        return decoding.is_binary(self._decoded)

    @cached_property
    def _decoded(self) -> str:
        whole = self.content
        if self.too_large:
            # Half a character at the end would make all of it look like another encoding.
            whole = whole[: len(whole) // 4 * 4].rstrip(_NOT_ASCII)
        return decoding.decode(whole, self.charset)

    @property
    def is_garbled(self) -> bool:
        """Whether the body cannot be read as text. A stray NUL alone does not spoil it."""
        return self.is_binary and not decoding.is_plain(self.text)

    @property
    def is_rate_limited(self) -> bool:
        is_refusal = self.status is not None and 400 <= self.status < 500
        return is_refusal and rate_limits.is_rate_limited(self.status or 0, self.headers, self.text)

    @property
    def is_services_fault(self) -> bool:
        """Whether the exchange counts against the service's breaker."""
        refused = self.status is not None and self.status < 500 and self.status != 408
        return self.was_tried and (bool(self.trouble) or not refused or self.is_rate_limited)


class _TooLate(Exception):
    pass


async def exchange(
    request: dict[str, Any],
    *,
    seconds: float,
    max_bytes: int,
    is_effect: bool,
    may_send: Callable[[], bool],
) -> Exchange:
    """Send one request, and return what is known of it, even if it failed or timed out.

    `may_send` is asked once connected, at the last moment before the head and before the body.
    """
    known = Exchange()
    try:
        sending = _send(request, known, max_bytes, is_effect, may_send)
        await event_loop.within_in_place(seconds, sending)
    except TimeoutError:
        known.trouble = responses.no_answer_within(seconds)
    except _TooLate:
        known.trouble = "It was broken off after its headers." if known.sent else responses.TOO_LATE
        known.was_tried = False
    except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
        known.trouble = f"The service could not be reached ({str(error) or 'timed out'})."
    except (httpx2.ProxyError, socksio.SOCKSError):
        known.trouble = "The proxy did not connect to the service."
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError):
        # The error's own text may quote a header, and so a secret.
        known.trouble = "The request could not be made. Check the tool's URL, headers and secrets."
        known.was_tried = known.sent
        if known.sent:
            known.trouble = "The connection broke before the answer was complete."
    return known


def exchange_and_wait(request: dict[str, Any], *, seconds: float, max_bytes: int) -> Exchange:
    """Send a write and block until it ends. No run's cancel or lost lease cuts it short."""
    sending = exchange(
        request, seconds=seconds, max_bytes=max_bytes, is_effect=True, may_send=lambda: True
    )
    (answer,) = event_loop.run([sending]) or []
    return answer


async def _send(
    request: dict[str, Any],
    known: Exchange,
    max_bytes: int,
    is_effect: bool,
    may_send: Callable[[], bool],
) -> None:
    """Send the request, and note its progress in `known`, which outlives a timeout."""
    # Other runs take their turns between the head and the body. A worker that froze there must not
    # complete the request when it wakes.
    checked_at = (
        "send_request_headers.started",
        *["send_request_body.started"] * bool(request.get("body")),
    )

    async def trace(event: str, about: dict[str, Any]) -> None:
        # Asking a proxy for a tunnel sends nothing to the service.
        if event.endswith(checked_at) and about["request"].method != b"CONNECT":
            if not may_send():
                raise _TooLate
            known.sent = True

    url = httpx2.URL(request["url"])
    # A kept connection that the service has just closed would leave an effect in doubt.
    client = http_clients.client_for(url, reuse_connections=not is_effect)
    asking = httpx2.Request(
        request["method"],
        url,
        headers=_with_the_usual(request["headers"]),
        content=request.get("body") or None,
        extensions={"trace": trace},
    )
    response, body = await client.send(asking, stream=True), bytearray()
    try:
        known.status, known.headers = response.status_code, dict(response.headers.items())
        if "link" in known.headers:
            known.next_link = response.links.get("next", {}).get("url", "")
        known.retry_after = rate_limits.wait_asked(known.status, known.headers, time.time())
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > max_bytes:
                del body[max_bytes:]
                known.too_large = True
                break
    finally:
        known.content = bytes(body)
        _, known.charset = type_and_charset(known.headers.get("content-type", ""))
        await response.aclose()


def _with_the_usual(own: dict[str, str]) -> list[tuple[str, str]]:
    """Return a tool's headers, after the usual ones that it does not set itself."""
    if not all(each.isascii() and each.isprintable() for each in map(str.strip, own.values())):
        raise ValueError
    given = {name.lower() for name in own}
    usual = [pair for pair in _USUAL_HEADERS if pair[0].lower() not in given]
    return usual + [(name, value.strip()) for name, value in own.items()]


@lru_cache(maxsize=256)
def type_and_charset(content_type: str) -> tuple[str, str | None]:
    """Return what a `Content-Type` header says."""
    head = Message()
    head["content-type"] = content_type
    return head.get_content_type(), head.get_content_charset()
