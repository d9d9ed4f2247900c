"""One attempt of a server's tool. It is sent only if its definition is still the pinned one."""

import base64
from contextlib import suppress
from typing import Any

from django.db import Error

from runs.adapters import functions
from runs.adapters.programs import Invocation
from runs.config import pins
from runs.config.server import INSTRUCTIONS, ServerTool
from runs.config.tool import Tool
from runs.core.cel import expressions
from runs.core.conversation import attachments
from runs.core.json_schema import schemas
from runs.core.tools import exactness, responses
from runs.core.tools.http_requests import CannotRender
from runs.core.tools.responses import Response
from runs.core.tools.run_values import RunValues
from runs.core.values import jsontext
from runs.doors import connections, servers
from runs.doors.tool_kinds.base import Attempt


class ServerAttempt(Attempt):
    tool: ServerTool
    _changed_listing: pins.Listing | None = None

    @staticmethod
    def render(
        tool: Tool, arguments: dict[str, Any], key: str | None, values: RunValues
    ) -> dict[str, Any]:
        assert isinstance(tool, ServerTool)
        connection = tool.origin.connection
        # An open schema takes any name, and an argument under the server's own name would replace
        # the value that was checked.
        for name, own in tool.own_names.items():
            if own in arguments:
                raise CannotRender(f"{own} must be called {name}")
        filled, meta = _evaluated(tool.fill, values), _evaluated(tool.meta, values)
        for name, value in filled.items():
            if name in arguments:
                raise CannotRender(f"{name} is filled in from the run, so it must be left out")
            part = tool.input_schema.get("properties", {}).get(name)
            if problem := schemas.problem(schemas.part_of(tool.input_schema, part), value):
                raise CannotRender(f"`{tool.fill[name]}` does not fit {name}: {problem}")
        arguments = arguments | filled
        if connection.python:
            exactness.check_for_function(arguments, tool.input_schema)
        else:
            exactness.check_for_mcp(arguments | meta)
        request = {
            "server": connection.address,
            "folder": connection.cwd,
            "environment": connection.env,
            "confined_to": connection.confine and connection.confine.model_dump(mode="json"),
            "headers": connection.headers,
            "oauth": getattr(connection.oauth, "authority", connection.oauth),
            "tool": tool.origin.name,
            "definition": tool.origin.definition,
            "arguments": jsontext.dumps(
                {tool.own_names.get(k, k): v for k, v in arguments.items()}
            ),
            "meta": meta and jsontext.dumps(meta),
            "key": key,
        }
        return {name: value for name, value in request.items() if value}

    def prepare(self) -> None:
        super().prepare()
        origin, deadline = self.tool.origin, self.intent.deadline
        self.token = connections.token_of(
            self.run.catalog, origin.server, origin.connection, deadline
        )
        if not origin.connection.python:
            servers.mcp_adapter()

    async def send(self) -> Response:
        origin, arguments = self.tool.origin, jsontext.parse(self.request["arguments"])
        endpoint = servers.endpoint_of(self.run.catalog, origin.server, origin.connection)
        with_files = tuple(self.tool.own_names.get(name, name) for name in self.tool.files)
        if not endpoint.module:
            arguments = attachments.exchanged(arguments, with_files, self._in_base64)
        invocation = Invocation(
            origin.name,
            arguments,
            self.request.get("key"),
            self.call.is_effect,
            self.tool.trust_errors,
            self.seconds_left,
            self.tool.max_download_bytes,
            self._objection,
            jsontext.parse(self.request.get("meta", "{}")),
        )
        if endpoint.module:
            return await functions.call(endpoint, invocation, with_files, self.files)
        token = self.token.value if self.token else None
        response: Response = await servers.mcp_adapter().call(endpoint, token, invocation)
        return response

    def finish(self, response: Response) -> Response:
        """Record the server's listing if it had changed, and then finish as any attempt does."""
        if self._changed_listing is not None:
            origin, listing = self.tool.origin, servers.storable(self._changed_listing, self.redact)
            with suppress(Error):
                pins.record(origin.server, origin.connection, listing)
        return super().finish(response)

    def _objection(self, listing: pins.Listing) -> Response | None:
        """Return why the call must not be sent, given what the server offers now, or None."""
        origin = self.tool.origin
        if pins.fingerprint(listing.get(origin.name, {})) != origin.definition:
            self._changed_listing = listing
            why = "Its server has changed this tool's definition, so the call was not sent."
            # A function's new definition is pinned without asking. This counts as a failed attempt,
            # so that a definition which keeps changing cannot loop for ever.
            return responses.not_sent(why) if origin.connection.python else responses.held_up(why)
        pin, offered = self.run.catalog.instructions.get(origin.server), listing.get(INSTRUCTIONS)
        if pin and offered and pins.fingerprint(offered) != pins.digest_of(pin.pinned):
            self._changed_listing = listing
            return responses.held_up("Its server has changed its instructions, so it was not sent.")
        return None if self.may_send() else responses.not_sent(responses.TOO_LATE)

    def _in_base64(self, file_id: str) -> str:
        return base64.b64encode(self.files[file_id].content).decode()


def _evaluated(sources: dict[str, str], values: RunValues) -> dict[str, Any]:
    return {
        name: jsontext.parse(expressions.evaluate_json(source, **values.variables_for(source)))
        for name, source in sources.items()
    }
