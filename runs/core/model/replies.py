"""What comes back from a model, and whether it can be acted on."""

from dataclasses import dataclass, field
from typing import Any

from runs.core.conversation import tool_inputs
from runs.core.conversation.transcript import Block, replayable
from runs.core.format.budget import Usage
from runs.core.format.reasons import Reason


@dataclass(frozen=True, slots=True)
class Reply:
    """A whole reply. Its blocks and its stop reason are those of the Messages API."""

    content: list[Block]
    stop_reason: str | None
    usage: Usage | None
    # Each tool_use block's arguments as the model wrote them, by position in `content`.
    arguments: dict[int, str] = field(default_factory=dict)
    stop_details: str = ""
    # The whole message as the provider would have sent it, had it not been streamed.
    message: dict[str, Any] = field(default_factory=dict)
    # The counts that the provider did report, even if they are too incomplete to be `usage`.
    reported: Usage = field(default_factory=Usage)


@dataclass(frozen=True, slots=True)
class ErrorAnswer:
    """A provider's error as it came, less any secret. One inside a stream has no headers."""

    body: str
    headers: dict[str, str]


@dataclass(frozen=True, slots=True)
class NoReply:
    """A model call that ended without a whole reply, and why."""

    cause: Reason
    detail: str
    transient: bool = False
    # False only when the provider certainly did no work.
    began: bool = False
    retry_after: float | None = None
    in_outage: bool = False
    # The provider's HTTP status, if it answered.
    status: int = 0
    reported: Usage = field(default_factory=Usage)
    # Set when the provider itself ended the stream with an error, and so wrote no more than this.
    streamed_bytes: int | None = None
    answer: ErrorAnswer | None = None


def has_a_cut_off_call(reply: Reply) -> bool:
    return not all(map(tool_inputs.is_whole, calls_in(reply).values()))


def calls_in(reply: Reply) -> dict[int, str]:
    """Return the arguments of each call, by its position in the reply."""
    return {
        position: reply.arguments[position]
        for position, block in enumerate(reply.content)
        if block["type"] == "tool_use"
    }


def ran_out_in_a_call(reply: Reply, max_tokens: int, api: str = "messages") -> bool:
    """Whether the reply hit `max_tokens` inside a call, though its stop reason says otherwise.

    Some servers name another reason once a call has begun, and may even close its JSON.
    """
    if reply.reported.output < max_tokens or not (calls := calls_in(reply)):
        return False
    if reply.stop_reason == "tool_use":
        # vLLM closes the JSON after the last whole argument, so only the count gives it away.
        is_at_the_limit = api != "messages" and reply.reported.output == max_tokens
        return is_at_the_limit or has_a_cut_off_call(reply) or calls[max(calls)] == "{}"
    return reply.stop_reason == "end_turn"


def ran_out_early(reply: Reply, max_tokens: int) -> bool:
    """Whether a reply was cut off far below `max_tokens`, and not at a limit of the server's own.

    Such a limit is a round number.
    """
    if reply.stop_reason != "max_tokens" or not reply.usage:
        return False
    written = reply.usage.output
    return written < max_tokens // 2 and not (written and 0 in (written % 256, written % 500))


def flaw_in(reply: Reply) -> str | None:
    """Return why a reply cannot be acted on, completing "The model's reply ...", or None."""
    ids = [reply.content[position]["id"] for position in calls_in(reply)]
    match reply.stop_reason:
        case "tool_use" if not ids:
            return "stopped to use a tool but named none"
        case "end_turn" if has_a_cut_off_call(reply):
            return "ended in the middle of a tool call"
        case "tool_use" | "end_turn" if ids:
            return "gave two calls the same id" if len(set(ids)) < len(ids) else None
        case "stop_sequence" | "pause_turn" if ids:
            return f"held a tool call but ended with {reply.stop_reason}"
        case "end_turn" | "stop_sequence":
            return None if text_of(reply) else "was empty"
        case "pause_turn":
            return None if replayable(reply.content) else "was empty"
        case "schema_enforcement_failed":
            return "did not fit the schema that the provider enforces"
        case "compaction" | "server_timeout":
            return f"ended with {reply.stop_reason}, which was not asked for"
    return f"ended for an unknown reason ({reply.stop_reason!a})"


def is_text(reply: Reply) -> bool:
    """Whether the reply has text and no calls."""
    return bool(text_of(reply)) and not calls_in(reply)


def text_of(reply: Reply) -> str:
    return "".join(block["text"] for block in reply.content if block["type"] == "text").strip()
