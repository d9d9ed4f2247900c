"""The one attempt of a tool that its caller runs. No worker sends it."""

from typing import Any

from runs.config.tool import Tool
from runs.core.tools import responses
from runs.core.tools.intents import FOR_ITS_CALLER
from runs.core.tools.responses import Ending, Response
from runs.core.tools.run_values import RunValues
from runs.core.values import jsontext
from runs.doors.tool_kinds.base import Attempt


class CallerAttempt(Attempt):
    @staticmethod
    def render(
        tool: Tool, arguments: dict[str, Any], key: str | None, values: RunValues
    ) -> dict[str, Any]:
        return {FOR_ITS_CALLER: jsontext.dumps(arguments)}

    def succeeded(self, result: Any) -> Response:
        """Return the response for the result that the caller reports."""
        as_json = jsontext.dumps(result)
        if len(as_json) > self.tool.max_download_bytes:
            return responses.too_large(self.tool.max_download_bytes)
        if not isinstance(result, str):
            return Response(Ending.OK, as_json)
        # People read a text as it is. Rules must not take one such as "12" for the JSON in it.
        is_plain = jsontext.value_of(result) == result
        return Response(Ending.OK, result, structured="" if is_plain else as_json)

    def failed(self, error: str, is_unsure: bool) -> Response:
        """Return the response for the error that the caller reports."""
        return Response(
            Ending.ERROR,
            error[: self.tool.max_download_bytes],
            "Its caller reported an error.",
            leaves_doubt=is_unsure or not self.tool.trust_errors,
        )
