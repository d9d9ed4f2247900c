"""Checking a tool's answer: what is wrong with it, and how much of it the model is shown."""

import html
import re
from dataclasses import dataclass
from typing import Any

from runs.core.cel import expressions
from runs.core.conversation import attachments
from runs.core.json_schema import schemas
from runs.core.state.run_state import State
from runs.core.tools import error_details
from runs.core.tools.responses import Response
from runs.core.values import jsontext
from runs.core.values.sentences import first_bytes, shorten

SMALLEST_SHARE = 300
_SHORT, _MOST_READ = 300, 1_000_000


@dataclass(frozen=True, slots=True)
class Bounds:
    """The most bytes of results that the model is shown, for one call and for one turn."""

    call_bytes: int
    turn_bytes: int

    def share(self, state: State) -> int:
        """Return the bytes for one result: the turn's remaining room, split among open calls."""
        waiting = max(1, sum(not call.lookup_for for call in state.calls))
        fair = (self.turn_bytes - state.conversation.turn_bytes) // waiting
        return max(SMALLEST_SHARE, min(self.call_bytes, fair))


def page(text: str, source: str, room: int, offset: int = 0) -> str:
    """Return up to `room` bytes of a text from `offset`, with a note on how to read the rest.

    `source` is the id of a call or a file.
    """
    shown = first_bytes(text[offset : offset + room], room)
    end = offset + len(shown)
    if end >= len(text):
        return shown
    kind = "file" if attachments.ID.fullmatch(source) else "call"
    rest = f'read_result {{"{kind}": "{source}", "offset": {end}}}'
    return f"{shown}\n[Characters {offset:,} to {end:,} of {len(text):,}. For more: {rest}]"


def flaw(
    body: str,
    schema: dict[str, Any] | None,
    error_when: str | None,
    *,
    formats: bool = True,
    **context: Any,
) -> str | None:
    """Return what is wrong with an answer, completing "Its answer ...", or None."""
    if not (schema or error_when):
        return None
    result = jsontext.value_of(body)
    try:
        if error_when and expressions.holds(error_when, result=result, **context):
            return f"reports an error: {gist(body)}"
    except expressions.ExpressionError as error:
        return f"could not be checked: {error}"
    if schema and (problem := schemas.problem(schema, result, formats=formats)):
        return f"does not have the expected shape: {problem}"
    return None


def trouble(response: Response) -> str:
    """Return one line on a response that did not go well, which must already be redacted."""
    if not response.body.strip():
        return response.words
    said = gist(response.body, 300 if response.status else 1500)
    return f"{response.words.rstrip('.')}: {said.rstrip('.')}."


def leaves_out(body: str, shown: str) -> bool:
    """Whether an error's body has more to read than what was shown of it."""
    return len(body) > _SHORT and body.strip(" \n.") not in shown


def gist(body: str, limit: int = _SHORT) -> str:
    """Return the one line of an error that says what went wrong."""
    value = jsontext.value_of(body[:_MOST_READ])
    if isinstance(value, dict | list):
        compact = jsontext.dumps(value)
        # A short body is all worth reading: the field beside the message often names the cause.
        if len(compact) <= _SHORT and len(value) > 1:
            return compact
        return error_details.in_error(value) or shorten(compact, _SHORT)
    text = body[:200_000].strip()
    if "Traceback (most recent call last)" in text:
        text = text.splitlines()[-1]
    elif text.startswith("<"):
        text = re.sub(r"(?is)<(script|style)\b.{0,20000}?</\1>", " ", text[:50_000])
        text = html.unescape(re.sub(r"<[^<>]*>", " ", text))
    return shorten(text, limit)
