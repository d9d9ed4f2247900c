"""The result gate: what a response proves, and what the model is told of it."""

from functools import partial
from typing import Any

from runs.config.server import ServerTool
from runs.core.conversation import attachments, builtin_tools
from runs.core.format import entries as e
from runs.core.tools import result_checks
from runs.core.tools.responses import Ending, Response
from runs.core.values import jsontext
from runs.doors.tool_kinds import Attempt
from runs.execution.claimed_run import persistently
from runs.execution.context import RunContext
from runs.journal import files

_IN_DOUBT = "It may have acted before it failed. Check before you propose it again."


def judge(run: RunContext, attempt: Attempt, response: Response) -> e.CallReceipt | e.CallFailed:
    """Return the entry for an attempt's response: a receipt if it is definite, else a failure."""
    call, body, keep = attempt.call, response.body, run.writer.keep
    ids: dict[str, Any] = {"call": call.id, "attempt": attempt.intent.attempt}
    if not response.is_receipt:
        return e.CallFailed(
            **ids,
            detail=result_checks.trouble(response),
            may_have_acted=response.ending is Ending.LOST,
            retry_at=run.writer.now(),
            output=keep(body) if body.strip() else None,
        )

    is_ok, flaw = response.ending is Ending.OK, None
    in_doubt = response.leaves_doubt and call.is_effect
    kept: tuple[e.Attachment, ...] = ()
    if not is_ok:
        text = (
            f"{result_checks.trouble(response)} {_IN_DOUBT if in_doubt else response.note}".strip()
        )
        if run.agent.grants(builtin_tools.READ_RESULT) and result_checks.leaves_out(body, text):
            text += f' For its whole answer: read_result {{"call": "{call.id}"}}'
    elif flaw := response.flaw or _flaw(attempt, response):
        text = f"The answer {flaw}. Do not rely on it."
        if call.is_effect:
            text = f"The service accepted this call, so do not repeat it. But its answer {flaw}."
    else:
        # A poll's files are shared out among the runs that its items start.
        wanted = response.files[: None if run.state.is_polling else attachments.MOST_FILES]
        kept = tuple(persistently(partial(files.keep, *file)) for file in wanted)
        text = _text_for_model(run, attempt, response, kept)
    if (
        run.state.undo
        and call.is_effect
        and (flaw or in_doubt or (call.attempts.doubts and not is_ok))
    ):
        # An undo has no model that could check whether it acted, so a look-up or a person must say.
        return e.CallFailed(
            **ids,
            detail=f"The answer {flaw}." if flaw else result_checks.trouble(response),
            may_have_acted=bool(flaw or in_doubt),
            retry_at=run.writer.now(),
            output=keep(body) if body.strip() else None,
        )
    return e.CallReceipt(
        **ids,
        ok=is_ok,
        flawed=flaw is not None,
        is_partial=response.is_partial,
        leaves_doubt=in_doubt,
        status=response.status,
        text=text,
        took=attempt.took,
        # Rules and checks must read what the service said, never our words about it.
        output=None if text == body else keep(body),
        structured=keep(response.structured) if response.structured else None,
        files=kept,
        workspace=response.workspace,
    )


def _flaw(attempt: Attempt, response: Response) -> str | None:
    """Return why a successful answer is unreliable, completing "The answer ...", or None."""
    call, tool, body = attempt.call, attempt.tool, response.structured or response.body
    if not body.strip():
        is_nothing = response.may_be_empty and not tool.output_schema
        is_normal = call.is_effect or tool.empty_ok or response.files or is_nothing
        return None if is_normal else f"was empty, which is not normal here {response.note}".strip()
    known = {"args": jsontext.parse(call.arguments), "status": response.status or 0}
    # Servers break their own formats: Python's SDK calls a time without a zone a `date-time`.
    formats = not isinstance(tool, ServerTool)
    return result_checks.flaw(
        body, tool.output_schema, attempt.error_when, formats=formats, **known
    )


def _text_for_model(
    run: RunContext, attempt: Attempt, response: Response, kept: tuple[e.Attachment, ...]
) -> str:
    """Return the text that the model is shown for a sound answer."""
    body, lines = response.body, [attachments.line(file) for file in kept]
    if body.strip():
        lines.insert(0, result_checks.page(body, attempt.call.id, run.bounds().share(run.state)))
    elif response.may_be_empty and not (kept or attempt.call.is_effect):
        lines = ["The tool succeeded and returned nothing, as for an empty list."]
    elif not kept:
        answered = f"answered {response.status}" if response.status else "answered"
        lines = [f"The service {answered}, with no body."]
    if dropped := len(response.files) - len(kept):
        lines.append(f"[{dropped} more files were dropped. Ask for fewer at a time.]")
    return "\n".join(filter(None, [*lines, response.note]))
