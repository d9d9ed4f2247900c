"""One attempt of a server's tool. It is sent only if its definition is still the pinned one."""

import base64
from contextlib import suppress
from typing import Any

from django.db import Error

from runs.adapters import functions
from runs.adapters.programs import Invocation
from runs.config import pins
from runs.config.http import OAuthConfig
from runs.config.server import ServerTool
from runs.config.tool import Tool
from runs.core import attachments, jsontext, responses
from runs.core.responses import Response
from runs.gateway import servers
from runs.gateway.attempts.base import Attempt


class ServerAttempt(Attempt):
    tool: ServerTool
    _news: pins.Listing | None = None

    @staticmethod
    def render(tool: Tool, arguments: dict[str, Any], key: str | None) -> dict[str, Any]:
        assert isinstance(tool, ServerTool)
        connection = tool.origin.connection
        request = {
            "server": connection.address,
            "folder": connection.cwd,
            "environment": connection.env,
            "headers": connection.headers,
            "oauth": connection.oauth and connection.oauth.authority,
            "tool": tool.origin.name,
            "definition": tool.origin.definition,
            "arguments": jsontext.dumps(arguments),
            "key": key,
        }
        return {name: value for name, value in request.items() if value}

    @property
    def oauth(self) -> OAuthConfig | None:
        return self.tool.origin.connection.oauth

    def prepare(self) -> None:
        super().prepare()
        if not self.tool.origin.connection.python:
            servers.mcp_adapter()

    async def send(self) -> Response:
        origin, arguments = self.tool.origin, self.arguments
        endpoint = servers.endpoint_of(self.claim.catalog, origin.server, origin.connection)
        if not endpoint.module:
            arguments = attachments.exchanged(arguments, self.tool.files, self._in_base64)
        invocation = Invocation(
            origin.name,
            arguments,
            self.request.get("key"),
            self.call.is_effect,
            self.tool.trust_errors,
            self.seconds_left,
            self.tool.max_download_bytes,
            self._objection,
        )
        if endpoint.module:
            return await functions.call(endpoint, invocation, self.tool.files, self.files)
        token = self.token.value if self.token else None
        response: Response = await servers.mcp_adapter().call(endpoint, token, invocation)
        return response

    def finish(self, response: Response) -> Response:
        if self._news is not None:
            origin, listing = self.tool.origin, servers.storable(self._news, self.redact)
            with suppress(Error):
                pins.record(origin.server, origin.connection, listing)
        return super().finish(response)

    def _objection(self, listing: pins.Listing) -> Response | None:
        origin = self.tool.origin
        if pins.fingerprint(listing.get(origin.name, {})) != origin.definition:
            self._news = listing
            why = "Its server has changed this tool's definition, so the call was not sent."
            # A function's new definition is followed, and one that never settles must not loop.
            return responses.not_sent(why) if origin.connection.python else responses.held_up(why)
        return None if self.may_send() else responses.not_sent(responses.TOO_LATE)

    def _in_base64(self, file_id: str) -> str:
        return base64.b64encode(self.files[file_id].content).decode()
