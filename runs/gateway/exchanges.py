"""One attempt of an HTTP tool, after its intent: credentials go in, pages are followed, and
secrets are struck from what comes back."""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, reduce
from operator import getitem
from typing import Any
from urllib.parse import quote, unquote_plus, urljoin, urlsplit

from django.db import Error

from runs import clock
from runs.adapters import http
from runs.claim import Claim
from runs.config import catalog
from runs.config.http import IncludeConfig, PaginateConfig
from runs.core import entries as e
from runs.core import expressions, gate, http_requests, jsontext
from runs.core.redaction import Redactor
from runs.core.state import Call
from runs.core.text import counted
from runs.gateway import tokens

Send = Callable[[str], Awaitable[http.Exchange]]


class Attempt:
    def __init__(self, claim: Claim, call: Call, intent: e.CallSent) -> None:
        self.claim, self.call, self.intent = claim, call, intent
        self.tool = catalog.tool_version(call.tool_version)
        self._token: tokens.Token | None = None
        self._failure: http.Exchange | None = None
        if client := self.tool.http.oauth:
            try:
                self._token = tokens.current(claim.catalog, client, intent.deadline)
            except tokens.NoToken as error:
                self._failure = http.Exchange(trouble=str(error), was_tried=error.is_outage)
            except Error:
                why = "Its OAuth token could not be read from the database."
                self._failure = http.Exchange(trouble=why, was_tried=False)

    async def make(self) -> http.Exchange:
        if self._failure:
            return self._failure
        assert self.call.request
        request = http_requests.with_secrets(self.call.request, self.claim.catalog.secret)
        if self._token:
            request["headers"]["Authorization"] = f"Bearer {self._token.value}"

        def send(url: str) -> Awaitable[http.Exchange]:
            deadline, hold = self.intent.deadline, self.claim.hold
            return http.exchange(
                request | {"url": url},
                seconds=(deadline - clock.now()) / 1000,
                max_bytes=self.tool.max_download_bytes,
                is_effect=self.call.is_effect,
                may_send=lambda: hold.is_valid() and clock.now() < deadline,
            )

        if paginate := self.tool.http.paginate:
            limit = self.tool.max_download_bytes
            return await _all_pages(send, request["url"], paginate, limit, self._flaw_in_page)
        return await send(request["url"])

    def _flaw_in_page(self, page: http.Exchange) -> str | None:
        if not self.tool.error_when:
            return None
        known = {"args": json.loads(self.call.arguments), "status": page.status}
        return gate.flaw(self._redact(page.text), None, self.tool.error_when, **known)

    def _redact(self, text: str) -> str:
        text = self.claim.catalog.redact(text)
        return _redactor(self._token.value)(text) if self._token else text

    def cleaned(self, exchange: http.Exchange) -> http.Exchange:
        """Nothing else may read an exchange before this has."""
        redact = self._redact
        exchange = replace(
            exchange,
            text=redact(exchange.text),
            trouble=redact(exchange.trouble),
            flaw=exchange.flaw and redact(exchange.flaw),
            headers={name: redact(jsontext.clean_text(v)) for name, v in exchange.headers.items()},
        )
        if exchange.status == 401 and self._token and not self._token.is_new:
            with suppress(Error):
                tokens.discard(self._token)
            why = "The service no longer accepts its OAuth token, so a new one is asked for."
            return http.Exchange(trouble=why, was_tried=False, took=exchange.took)
        # Wrapped, an empty answer would pass for a full one.
        is_missing = not (exchange.text.strip() or self.call.is_effect or self.tool.empty_ok)
        include = None if is_missing else self.tool.http.include
        return _with_head(exchange, include) if include and _is_an_answer(exchange) else exchange


@lru_cache(maxsize=64)
def _redactor(token: str) -> Redactor:
    return Redactor([token])


def _is_an_answer(exchange: http.Exchange) -> bool:
    return exchange.status is not None and (exchange.status < 300 or exchange.status == 303)


def _with_head(exchange: http.Exchange, include: IncludeConfig) -> http.Exchange:
    result: dict[str, Any] = {"status": exchange.status} if include.status else {}
    if include.headers:
        result["headers"] = {name: exchange.headers.get(name.lower()) for name in include.headers}
    result["body"] = None if gate.is_binary(exchange.text) else jsontext.value_of(exchange.text)
    return replace(exchange, text=jsontext.dumps(result))


async def _all_pages(
    send: Send,
    first: str,
    config: PaginateConfig,
    max_bytes: int,
    flaw_in: Callable[[http.Exchange], str | None],
) -> http.Exchange:
    """One result, `{"complete": ..., "items": [...]}`, or else the page that went wrong."""
    items: list[Any] = []
    url: str | None = first
    pages = took = size = 0
    while url and pages < config.max_pages and size < max_bytes:
        page = await send(url)
        pages, took, size = pages + 1, took + page.took, size + len(page.text)
        if page.trouble or not page.status or page.status >= 300:
            return page
        if flaw := flaw_in(page):
            return replace(page, flaw=flaw)
        try:
            result = jsontext.value_of(page.text)
            if not isinstance(new := _picked(config.items, result), list):
                raise expressions.ExpressionError(f"`{config.items}` is not a list")
            items += new
            url = _next_url(config, url, page, result, len(new))
        except expressions.ExpressionError as error:
            return replace(page, flaw=f"could not be paged: {error}")
    whole: dict[str, Any] = {"complete": url is None}
    if url:
        whole["note"] = f"Cut after {counted(pages, 'page')}; there may be more. Ask for less."
    text = jsontext.dumps(whole | {"items": items})
    return replace(page, text=text, took=took, is_partial=url is not None)


def _picked(source: str, result: Any) -> Any:
    """A plain path is followed here, because CEL rounds integers beyond 64 bits."""
    if re.fullmatch(r"result(\.\w+)*", source):
        with suppress(KeyError, TypeError):
            return reduce(getitem, source.split(".")[1:], result)
    return jsontext.value_of(expressions.evaluate_json(source, result=result))


def _next_url(
    config: PaginateConfig, url: str, page: http.Exchange, result: Any, count: int
) -> str | None:
    if config.style == "link":
        try:
            following = urljoin(url, page.next_link) if page.next_link else None
        except ValueError:
            raise expressions.ExpressionError("its next page is not an address") from None
        # The next request carries the same credentials.
        if following and urlsplit(following)[:2] != urlsplit(url)[:2]:
            raise expressions.ExpressionError("its next page is on another host")
        return following
    path, _, query = url.partition("?")
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    ours = [value for name, _, value in pairs if unquote_plus(name) == config.param]
    if config.next:
        place = _picked(config.next, result)
    else:
        place = count and count + int(ours[0] if ours and ours[0].isdecimal() else 0)
    if not place:
        return None
    kept = ["".join(pair) for pair in pairs if unquote_plus(pair[0]) != config.param]
    moved = f"{quote(config.param or '')}={quote(expressions.as_text(place), safe='')}"
    return f"{path}?{'&'.join([*kept, moved])}"
