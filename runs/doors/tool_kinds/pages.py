"""Following the pages of an HTTP read, and joining them into one result."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote_plus, urldefrag, urljoin, urlsplit

from runs.adapters.http import Exchange
from runs.config.tool_kinds.http import PaginateConfig
from runs.core.cel.expressions import ExpressionError
from runs.core.tools import json_answers
from runs.core.tools.http_requests import SECRET
from runs.core.values import costly_work, jsontext
from runs.core.values.sentences import counted
from runs.system import event_loop


@dataclass(repr=False)
class Pages:
    """The reading of one paged answer, with the items that have been collected so far."""

    config: PaginateConfig
    # The first page's address, before and after its secrets were filled in.
    rendered: str
    first: str
    max_bytes: int
    flaw_in: Callable[[Exchange], str | None]
    _items: list[str] = field(default_factory=list)
    _seen: set[tuple[str, str]] = field(default_factory=set)
    _goes_round: bool = False

    async def follow(self, send: Callable[[str], Awaitable[Exchange]]) -> Exchange:
        """Return one result, `{"complete": ..., "items": [...]}`, or the page that went wrong."""
        url: str | None = self.first
        size = 0
        while url and len(self._seen) < self.config.max_pages and size < self.max_bytes:
            page = await send(url)
            size += len(page.content)
            if page.trouble or not page.status or page.status >= 300:
                return page
            if flaw := await event_loop.aside(self.flaw_in, page):
                return replace(page, flaw=flaw)
            try:
                url = await event_loop.aside(self._take, url, page)
            except ExpressionError as error:
                return replace(page, flaw=f"could not be paged: {error}")
            except costly_work.TooMuch as error:
                return replace(page, flaw=f"could not be paged: reading a page {error}")
        return await event_loop.aside(self._joined, page, url is not None or self._goes_round)

    def _take(self, url: str, page: Exchange) -> str | None:
        """Keep a page's items, and return the address of the next."""
        read = json_answers.by_size(
            json_answers.page, page.text, self.config.items, self.config.next
        )
        # An address alone may rightly come again, as with a cursor that the server moves.
        if (visit := (url, jsontext.digest(read.items))) in self._seen:
            self._goes_round = True
            return None
        self._seen.add(visit)
        self._items += [read.items] if read.size else []
        param = self.config.param
        if self.config.style == "offset":
            start = next((v for name, v in _query(url) if unquote_plus(name) == param), "")
            end = read.size + int(start if start.isdecimal() else 0)
            return _with_parameter(url, param or "", str(end)) if read.size else None
        if not (following := read.following if self.config.next else page.next_link):
            return None
        if param and not _is_an_address(following, url):
            return _with_parameter(url, param, following)
        return self._with_credentials(_on_the_same_origin(url, following))

    def _with_credentials(self, url: str) -> str:
        """Put the query's secrets back into a link, because services leave them out."""
        secret = {name for name, value in _query(self.rendered) if SECRET.search(value)}
        missing = secret - {name for name, _ in _query(url)}
        pairs = [f"{name}={value}" for name, value in _query(self.first) if name in missing]
        return url + ("&" if "?" in url else "?") + "&".join(pairs) if pairs else url

    def _joined(self, last: Exchange, is_cut: bool) -> Exchange:
        """Return the last page's exchange, with the items of all pages as its content."""
        head: dict[str, object] = {"complete": not is_cut}
        if is_cut:
            why = ", which led back to an earlier one" if self._goes_round else ""
            pages = counted(len(self._seen), "page")
            head["note"] = f"Cut after {pages}{why}; there may be more. Ask for less."
        text = f'{jsontext.dumps(head)[:-1]},"items":[{",".join(self._items)}]}}'
        return replace(last, content=text.encode(), charset="utf-8", is_partial=is_cut)


def _is_an_address(following: str, current: str) -> bool:
    """Whether `following` is an address and not a cursor, which can also start with a slash."""
    top_folder = re.match(r"/[^/]+/|", urlsplit(current).path)
    is_beside = top_folder and top_folder[0] and following.startswith(top_folder[0])
    return bool(is_beside or re.match(r"(?i)https?://|[\w./-]*\?[^=\s]+=", following))


def _on_the_same_origin(current: str, reference: str) -> str:
    """Resolve a link, and raise `ExpressionError` if it leads to another origin.

    The next request carries the same credentials, so it must not go elsewhere.
    """
    try:
        following = urldefrag(urljoin(current, reference)).url
        is_same = _origin(following) == _origin(current)
    except ValueError:
        raise ExpressionError("its next page is not an address") from None
    if not is_same:
        raise ExpressionError("its next page is on another host")
    return following


def _origin(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    return parts.scheme, parts.username, parts.hostname, port


def _query(url: str) -> list[tuple[str, str]]:
    return [pair.partition("=")[::2] for pair in url.partition("?")[2].split("&") if pair]


def _with_parameter(url: str, param: str, place: str) -> str:
    """Return the URL with its query parameter `param` set to `place`."""
    path, _, query = url.partition("?")
    pairs = filter(None, query.split("&"))
    kept = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) != param]
    return f"{path}?" + "&".join([*kept, f"{quote(param)}={quote(place, safe='')}"])
