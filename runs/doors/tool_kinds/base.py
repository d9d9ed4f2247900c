"""The base class of attempts, which adds credentials and strikes them from the response."""

import time
from contextlib import suppress
from functools import lru_cache
from typing import Any

from django.db import Error

from runs.config import catalog
from runs.config.http import OAuthConfig
from runs.config.tool import Tool
from runs.core.format import entries as e
from runs.core.state.call_state import Call
from runs.core.tools import responses
from runs.core.tools.responses import Ending, NewFile, Response
from runs.core.tools.run_values import RunValues
from runs.core.values import jsontext
from runs.core.values.fast_replace import replace
from runs.core.values.file_redaction import without_secrets
from runs.core.values.redaction import Redactor
from runs.doors import oauth_tokens
from runs.execution.claimed_run import ClaimedRun
from runs.execution.context import RunContext
from runs.journal import files
from runs.system import clock


class Attempt:
    """One sending of one call. A tool kind subclasses this, and writes `render` and `send`.

    `send` runs on the event loop, where the database cannot be used. Read from it in `prepare`.
    """

    def __init__(self, run: RunContext, call: Call, intent: e.CallSent) -> None:
        assert call.admitted.request
        self.run, self.call, self.intent, self.request = run, call, intent, call.admitted.request
        self.tool = catalog.tool_version(call.admitted.tool_version)
        self.arguments: dict[str, Any] = jsontext.parse(call.arguments)
        self.files: dict[str, NewFile] = {}
        self.token: oauth_tokens.Token | None = None
        self.took = 0
        self._failure: Response | None = None
        try:
            self.prepare()
        except oauth_tokens.NoToken as error:
            self._failure = error.response()
        except Error:
            self._failure = responses.not_sent("What it needs could not be read from the database.")

    @staticmethod
    def render(
        tool: Tool, arguments: dict[str, Any], key: str | None, values: RunValues
    ) -> dict[str, Any]:
        """Return all that will be sent, less its secrets. People approve exactly this.

        `key` is an effect's idempotency key. The result becomes `self.request`.
        """
        raise NotImplementedError

    @staticmethod
    def from_the_run(
        run: RunContext, call: Call, tool: Tool, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the part of the request that is made from what the run has stored."""
        return {}

    @staticmethod
    def headline(request: dict[str, Any], arguments: dict[str, Any]) -> str:
        """Return the line that heads a call, if its request says more than its arguments do."""
        return ""

    @staticmethod
    def why_ask(call: Call, tool: Tool, request: dict[str, Any]) -> str:
        """Return why a person must approve this request whatever the rules allow, or ""."""
        return ""

    @property
    def oauth(self) -> OAuthConfig | None:
        """The OAuth client whose token this attempt needs, if there is one."""
        return None

    @property
    def error_when(self) -> str | None:
        """The expression by which the result gate tells that an answer is really an error."""
        return self.tool.error_when

    def prepare(self) -> None:
        """Load what `send` will need."""
        for file_id, name in self.request.get("files", {}).items():
            self.files[file_id] = NewFile(name, files.content_of(file_id))
        if self.oauth:
            self.token = oauth_tokens.current(self.run.catalog, self.oauth, self.intent.deadline)

    async def send(self) -> Response:
        """Send `self.request` once, within `seconds_left`, and say how that ended.

        Fill its secrets in here, and ask `may_send` just before the first byte leaves.
        """
        raise NotImplementedError

    async def make(self) -> Response:
        """Send, unless preparing failed, and note how long that took."""
        began = time.monotonic()
        response = self._failure or await self.send()
        self.took = round((time.monotonic() - began) * 1000)
        return response

    def finish(self, response: Response) -> Response:
        """Strike the secrets from a response. Nothing else may read the response before this."""
        if response.status == 401 and self.token and not self.token.is_new:
            with suppress(Error):
                oauth_tokens.discard(self.token)
            why = "The service no longer accepts its OAuth token, so a new one is asked for."
            return responses.not_sent(why)
        response = self._without_secret_files(response.redacted(self.redact))
        # In answer to a resend, these statuses can come from a service that has not looked at the
        # first attempt, so they do not prove that it failed.
        is_unclear = response.status == 409 or (
            self.call.attempts.doubts and response.status in (401, 403)
        )
        if response.ending is Ending.ERROR and self.call.attempts.possible_arrivals and is_unclear:
            ending = Ending.LOST if response.status == 409 else Ending.NOT_DONE
            return replace(response, ending=ending, note="")
        return response

    @property
    def seconds_left(self) -> float:
        return (self.intent.deadline - clock.now()) / 1000

    def may_send(self) -> bool:
        """Whether this worker still holds the run, and the deadline has not passed."""
        is_held = isinstance(self.run, ClaimedRun) and self.run.lease.is_valid()
        return is_held and self.seconds_left > 0

    def redact(self, text: str) -> str:
        """Return the text with every secret, and this attempt's token, struck from it."""
        text = self.run.catalog.redact(text)
        return _redactor(self.token.value)(text) if self.token else text

    def _without_secret_files(self, response: Response) -> Response:
        """Strike secrets from the response's text files, and drop other files that hold one."""
        kept, notes = [], [response.note]
        for name, content in response.files:
            if (struck := without_secrets(content, self.redact)) is None:
                notes.append("[A file that came with this held a secret, and was dropped.]")
            else:
                kept.append(NewFile(self.redact(name), struck))
        return replace(response, files=tuple(kept), note="\n".join(filter(None, notes)))


@lru_cache(maxsize=64)
def _redactor(token: str) -> Redactor:
    return Redactor([token])
