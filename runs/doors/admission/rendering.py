"""Writing down exactly what a call will send, and the line that people read about it."""

from functools import cache
from typing import Any

from runs.config.tool import Tool
from runs.core.cel import expressions
from runs.core.conversation import attachments, builtin_tools
from runs.core.state.call_state import Call
from runs.core.tools import headlines, http_requests, run_values
from runs.core.values import jsontext
from runs.core.values.sentences import shorten
from runs.doors import tool_kinds
from runs.doors.admission.refusal import Refused
from runs.execution.context import RunContext


def request_of(run: RunContext, call: Call, tool: Tool, arguments: Any) -> dict[str, Any]:
    """Return what will be sent for this call, less its secrets. Raises `Refused`."""
    address = run.catalog.address_version(tool)
    is_unchanged = run.catalog.digests["tools", call.tool] == call.admitted.tool_version
    # Format 1 rounded long decimals in a stored request, so such a request is rendered again.
    is_unchanged = is_unchanged and not jsontext.long_decimals(arguments)
    if (
        call.admitted.request
        and is_unchanged
        and call.admitted.request.get("address_version") == address
    ):
        return call.admitted.request
    values = _values_of(run)
    try:
        key = None if tool.effect == "read" else call.key
        kind = tool_kinds.kind_of(tool)
        request = kind.render(tool, arguments, key, values)
        request |= kind.from_the_run(run, call, tool, arguments)
    except (http_requests.CannotRender, expressions.ExpressionError) as error:
        raise Refused(f"The call was not sent, because {error}.") from None
    if values.read:
        request[run_values.IN_REQUEST] = jsontext.dumps(values.read)
    for file_id in attachments.ids_in(arguments, tool.files):
        if not (file := run.file(file_id)):
            raise Refused(f"The call was not sent, because this run has no file {file_id}.")
        request.setdefault("files", {})[file_id] = file.name
    return request | {"address_version": address} if address else request


def with_file_names(arguments: Any, tool: Tool | None, request: dict[str, Any]) -> Any:
    """Return the arguments with each file's name in place of its id."""
    names = request.get("files", {})
    return attachments.exchanged(arguments, tool.files, names.get) if tool else arguments


def summary_of(
    call: Call, tool: Tool | None, arguments: dict[str, Any], *, is_a_try: bool = False
) -> str:
    """Return the line that heads the call on cards and timelines.

    If the tool's template fails, as for a missing optional argument, a plain line stands in. Only
    the admin who tries the tool is told why.
    """
    fault = ""
    source = tool.summary if tool else builtin_tools.SUMMARIES[call.tool]
    schema = tool.input_schema if tool else builtin_tools.DEFINITIONS[call.tool]["input_schema"]
    if source:
        try:
            filled = expressions.fill_headline(source, args=arguments)
            return shorten(jsontext.clean_text(filled), 300)
        except expressions.ExpressionError as error:
            fault = f" (the tool's own headline failed: {error})"
    plain = headlines.of_call(call.tool, tool.name_for_people if tool else None, schema, arguments)
    return plain + jsontext.clean_text(fault) if is_a_try else plain


def _values_of(run: RunContext) -> run_values.RunValues:
    """Return the values of the run that a request may use."""
    about = {
        "id": str(run.writer.run_id),
        "agent": run.state.agent,
        "started_by": run.state.setup.started_by,
    }
    return run_values.RunValues(cache(run.trusted_input), about)
