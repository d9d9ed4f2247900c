"""One attempt of an HTTP tool: its request is sent, and its status is given a meaning."""

import re
from collections.abc import Awaitable
from contextlib import suppress
from email.message import Message
from functools import partial
from typing import Any
from urllib.parse import unquote

import filetype

from runs.adapters import http
from runs.config.http import OAuthConfig
from runs.config.tool import Tool
from runs.config.tool_kinds import section_of
from runs.config.tool_kinds.http import HttpConfig, IncludeConfig
from runs.core.tools import http_requests, json_answers, rate_limits, result_checks
from runs.core.tools.responses import Ending, NewFile, Response
from runs.core.tools.run_values import RunValues
from runs.core.values import costly_work, decoding
from runs.core.values.cached import cached_property
from runs.core.values.fast_replace import replace
from runs.core.values.sentences import shorten
from runs.doors.tool_kinds.base import Attempt
from runs.doors.tool_kinds.pages import Pages
from runs.media import pdfs
from runs.system import event_loop

_ADVICE = {
    401: "Its credentials were refused, which only a person can fix.",
    403: "It is not permitted, which only a person can fix.",
    404: "Check the identifiers in the arguments.",
}


class HttpAttempt(Attempt):
    @staticmethod
    def render(
        tool: Tool, arguments: dict[str, Any], key: str | None, values: RunValues
    ) -> dict[str, Any]:
        config = section_of(tool, HttpConfig)
        request = http_requests.render(
            config, arguments, key, tool.files, tool.input_schema, values
        )
        return request | {"oauth": config.oauth.authority} if config.oauth else request

    @cached_property
    def config(self) -> HttpConfig:
        return section_of(self.tool, HttpConfig)

    @property
    def oauth(self) -> OAuthConfig | None:
        return self.config.oauth

    @property
    def error_when(self) -> str | None:
        """The tool's `error_when`, or None with paging, which applies it to each page."""
        return None if self.config.paginate else self.tool.error_when

    def prepare(self) -> None:
        super().prepare()
        request = http_requests.with_secrets(self.request, self.run.catalog.secret)
        self._whole = http_requests.with_files(request, self.config.encoding, self.files)
        if self.token:
            self._whole["headers"]["Authorization"] = f"Bearer {self.token.value}"

    async def send(self) -> Response:
        request, limit = self._whole, self.tool.max_download_bytes

        def send(url: str) -> Awaitable[http.Exchange]:
            return http.exchange(
                request | {"url": url},
                seconds=self.seconds_left,
                max_bytes=limit,
                is_effect=self.call.is_effect,
                may_send=self.may_send,
            )

        if paginate := self.config.paginate:
            pages = Pages(paginate, self.request["url"], request["url"], limit, self._flaw_in_page)
            exchange = await pages.follow(send)
        else:
            exchange = await send(request["url"])
        return await event_loop.aside(self._response, exchange, size=len(exchange.content))

    def _flaw_in_page(self, page: http.Exchange) -> str | None:
        if not self.tool.error_when:
            return None
        text, error_when = self.redact(page.text), self.tool.error_when
        return result_checks.flaw(text, None, error_when, args=self.arguments, status=page.status)

    def _response(self, exchange: http.Exchange) -> Response:
        """Decide from an exchange whether the call succeeded, failed or has an unknown outcome."""
        status, is_effect = exchange.status, self.call.is_effect
        response = partial(
            Response,
            body="" if exchange.is_garbled else exchange.text,
            status=status,
            retry_after=exchange.retry_after,
            is_services_fault=exchange.is_services_fault if exchange.was_tried else None,
        )
        # An effect's status is its receipt, even if the body breaks off. A read needs its body.
        if status is None or (exchange.trouble and not is_effect):
            ending = Ending.LOST if exchange.sent else Ending.NOT_DONE
            return response(ending, body="", words=exchange.trouble)
        if status < 300 or (status == 303 and is_effect):
            return self._success(exchange, response(Ending.OK, flaw=exchange.flaw))
        words = f"The service answered {status}."
        if exchange.is_rate_limited:
            words = (
                words if status == 429 else f"The service answered {status}, for its rate limit."
            )
            wait = exchange.retry_after or rate_limits.usual_wait(exchange.text)
            return response(Ending.NOT_DONE, words=words, retry_after=wait)
        # A 302 after a write may mean "done, look there" or "sign in first".
        if status >= 500 or status == 408 or (status == 302 and is_effect):
            return response(Ending.LOST, words=words)
        advice = _ADVICE.get(status, "The same call will get the same answer.")
        if status < 400:
            location = self.redact(exchange.headers.get("location", ""))
            advice = f"It pointed to {shorten(location)}, which is not followed."
        return response(Ending.ERROR, words=words, note=advice)

    def _success(self, exchange: http.Exchange, response: Response) -> Response:
        notes, is_whole = [], not (exchange.too_large or exchange.trouble)
        if exchange.too_large:
            limit = self.tool.max_download_bytes
            notes.append(f"[The download was stopped at {limit:,} bytes. Ask for less.]")
        if exchange.trouble:
            notes.append("[The rest of the answer was lost.]")
        if is_whole and _is_a_file(exchange):
            name = _file_name(exchange, self.request["url"])
            response = replace(response, body="", files=(NewFile(name, exchange.content),))
        elif exchange.is_garbled and (self.call.is_effect or self.config.include):
            notes.append("[What it sent is not text, and is left out.]")
        elif exchange.is_garbled:
            response = replace(response, flaw="is not text, nor a file that can be used")
        # Once wrapped with its status and headers, an empty answer would pass for a full one.
        is_missing = not (exchange.text.strip() or self.call.is_effect or self.tool.empty_ok)
        if self.config.include and not is_missing:
            try:
                body = _with_head(exchange, response, self.config.include)
                response = replace(response, body=body)
            except costly_work.TooMuch as error:
                response = replace(response, flaw=f"could not be read: that {error}")
        is_partial = exchange.is_partial or exchange.too_large
        return replace(response, note="\n".join(notes), is_partial=is_partial)


def _is_a_file(exchange: http.Exchange) -> bool:
    """Whether an answer is a file. Services mislabel files as text, and text as bytes."""
    if pdfs.looks_like_a_pdf(exchange.content):
        return True
    kind, _ = http.type_and_charset(exchange.headers.get("content-type", ""))
    if re.search("^text/|json|xml$", kind):
        return exchange.is_binary and filetype.guess(exchange.content) is not None
    return exchange.is_binary or not decoding.is_plain(exchange.text)


def _file_name(exchange: http.Exchange, url: str) -> str:
    head = Message()
    for name in ("content-type", "content-disposition"):
        head[name] = exchange.headers.get(name, "")
    last = unquote(url.partition("?")[0].rpartition("/")[2])
    # The parser raises for a name in some character sets, or with its parts numbered wrongly.
    with suppress(ValueError, TypeError):
        if given := head.get_filename():
            return given
    return (last if "${" not in last else "") or "download"


def _with_head(exchange: http.Exchange, response: Response, include: IncludeConfig) -> str:
    """Return the body as JSON, wrapped with the status and headers that `include` asks for."""
    result: dict[str, Any] = {"status": exchange.status} if include.status else {}
    if include.headers:
        result["headers"] = {name: exchange.headers.get(name.lower()) for name in include.headers}
    return json_answers.by_size(json_answers.wrapped, response.body, result)
