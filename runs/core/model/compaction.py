"""Compaction: replacing the older part of a conversation with a summary.

The summary is trusted with nothing that matters: the task, what people said and the effects are
kept apart from it.
"""

from dataclasses import dataclass

from runs.core.conversation import attachments, tool_inputs
from runs.core.conversation.transcript import (
    BYTES_PER_TOKEN,
    MARGIN_TOKENS,
    Block,
    Message,
    Model,
    Transcript,
    as_a_reader,
    text_block,
    without_thinking,
)
from runs.core.format import entries as e
from runs.core.format.budget import USEFUL_REPLY_TOKENS
from runs.core.state.draft import Draft
from runs.core.state.run_state import State
from runs.core.values import jsontext
from runs.core.values.sentences import first_bytes

USUAL_THRESHOLD = 100_000
SAFETY_NET = 0.85
LONGEST_SUMMARY = 8000
INSTRUCTION = (
    "This conversation is about to be shortened. Write a summary that lets you carry on from it "
    "alone: what you have found, with exact names and numbers, what you tried that failed, and "
    "what remains to do. The task, what people told you and the list of effects are kept "
    "separately. Reply with the summary only."
)
# Forbidding tools with `tool_choice` would make the whole conversation miss the prompt cache.
NO_TOOLS = " Do not call a tool."
INSTRUCTION_TOKENS = len(INSTRUCTION) + 100


@dataclass(frozen=True, slots=True)
class Window:
    """A model's context window, and the sizes in tokens that compaction derives from it."""

    tokens: int
    chosen_threshold: int | None = None

    @property
    def safety_limit(self) -> int:
        """The safety net: the size at which a conversation is too near the window's end."""
        return int(self.tokens * SAFETY_NET)

    @property
    def threshold(self) -> int:
        """The size at which a conversation is normally compacted."""
        return min(
            self.chosen_threshold or min(self.tokens // 2, USUAL_THRESHOLD), self.safety_limit
        )

    @property
    def summary_tokens(self) -> int:
        return min(LONGEST_SUMMARY, self.tokens // 8, max(256, self.threshold // 4))


def is_due(state: State, transcript: Transcript, model: Model, window: Window) -> bool:
    """Whether the next model call should write a summary instead of taking a step."""
    estimate = transcript.estimate(model)
    if transcript.has_replies and (
        _overflowed(state, model) or transcript.is_full_of_files or estimate >= window.safety_limit
    ):
        return True
    if not transcript.turns:
        return False
    at_worst = transcript.bound(model) - MARGIN_TOKENS if transcript.is_measured(model) else 0
    if at_worst >= window.safety_limit:
        return True
    # When much must be kept, leave room to work, or every step would be followed by a summary.
    return estimate >= window.threshold and estimate >= transcript.floor + window.threshold // 2


def does_not_fit(state: State, transcript: Transcript, model: Model, window: Window) -> str | None:
    """Return why a person is needed, if even a compacted conversation would be too large."""
    can_compact = is_due(state, transcript, model, window)
    needed = transcript.floor if can_compact else transcript.estimate(model)
    if needed < window.safety_limit and (can_compact or not _overflowed(state, model)):
        return None
    if needed < window.safety_limit and state.troubles.model_failure:
        return (
            f"{state.troubles.model_failure.detail} There is nothing left to shorten. "
            f"Its `context_window` is set to {window.tokens:,}: check that and its "
            "`max_output_tokens`, or give the agent a larger model and move this run to that "
            "version."
        )
    return (
        f"The instructions, tools, task, files and record of this run (about {needed:,} tokens) "
        f"leave no room in the model's window of {window.tokens:,}. Check the model's "
        "`context_window`, or give the agent a larger model and move this run to that version."
    )


def room_for_summary(transcript: Transcript, model: Model, window: Window) -> int:
    """Return the tokens that are left for a summary beside the whole conversation.

    A size that the provider reported already includes its margin.
    """
    at_worst = transcript.bound(model) - (MARGIN_TOKENS if transcript.is_measured(model) else 0)
    return window.tokens - at_worst - INSTRUCTION_TOKENS


def trim_for_summary(state: State, transcript: Transcript, model: Model, window: Window) -> int:
    """Return the bytes to cut the conversation down to, so that it can be summarized.

    The result is 0 if all of it certainly fits beside the instruction.
    """
    if room_for_summary(transcript, model, window) >= USEFUL_REPLY_TOKENS and not _overflowed(
        state, model
    ):
        return 0
    taken = window.summary_tokens + INSTRUCTION_TOKENS + MARGIN_TOKENS + transcript.prompt_bytes
    room = max(window.tokens - taken, window.tokens // 8)
    # Each overflow shows that the window is smaller than configured.
    whole = min(room, jsontext.size([transcript.messages, transcript.unsent]))
    return max(200, whole >> state.troubles.model_failures if _overflowed(state, model) else room)


def summary_messages(transcript: Transcript, trimmed_to: int, also: str = "") -> list[Message]:
    """Return the messages that ask for a summary, of an outline if `trimmed_to` is set."""
    instruction = text_block(INSTRUCTION + also)
    if not trimmed_to:
        return [
            *transcript.messages,
            {"role": "user", "content": [*transcript.unsent, instruction]},
        ]
    return [
        {"role": "user", "content": [text_block(_outline(transcript, trimmed_to)), instruction]}
    ]


def compact(draft: Draft, transcript: Transcript, model: Model, window: Window) -> None:
    """Add the entry that restarts the conversation from the summary that has been written."""
    last = transcript.messages[-1]
    turn = without_thinking(last) if last["role"] == "assistant" else None
    results = [block for block in transcript.unsent if block["type"] == "tool_result"]
    # The last results have not been acted on yet, so they stay if there is room for them.
    tail = jsontext.size([turn, transcript.unsent, transcript.summary]) // BYTES_PER_TOKEN
    room = (window.safety_limit - transcript.floor) // 2
    keeps_turn = turn and results and tail < room and not _overflowed(draft.state, model)
    # Leave files out: their size is unknown here, and may be why compaction is needed.
    unsent = attachments.replaced(transcript.unsent, lambda file: attachments.left_out(file["id"]))
    draft.add(
        e.Compacted(
            task=transcript.task,
            kept=tuple(transcript.kept),
            summary=transcript.summary,
            last_turn=turn["content"] if turn and keeps_turn else [],
            unsent=unsent if keeps_turn else _notes_not_yet_answered(transcript),
            tokens_before=transcript.estimate(model),
        )
    )


def _overflowed(state: State, model: Model) -> bool:
    """Whether this model found the conversation too long. Another's window says nothing of it."""
    talk = state.conversation
    return talk.overflowed and talk.fallback == as_a_reader(model).fallback


def _notes_not_yet_answered(transcript: Transcript) -> list[Block]:
    """Return the texts that the model has not replied to, other than those kept anyway.

    They include those sent in an attempt that failed, such as the one that overflowed.
    """
    blocks = list(transcript.unsent)
    for message in reversed(transcript.messages):
        if message["role"] == "assistant":
            break
        blocks = [*message["content"], *blocks]
    return [b for b in blocks if b["type"] == "text" and b["text"] not in transcript.kept]


def _outline(transcript: Transcript, limit: int) -> str:
    """Return the conversation as plain text: its subject, then as much of the newest as fits."""
    blocks = [block for message in transcript.messages[1:] for block in message["content"]]
    lines = [line for block in (*blocks, *transcript.unsent) if (line := _line(block))]
    about = {
        "Task": transcript.task,
        "Records": " ".join(transcript.kept),
        "Earlier": transcript.summary,
    }
    start = "\n".join(first_bytes(f"{k}: {text}", limit // 6) for k, text in about.items() if text)
    room, newest = limit - len(start.encode()), []
    share = max(200, _fair_share([len(line.encode()) + 1 for line in lines], room))
    for line in reversed(lines):
        cut = first_bytes(line, min(share, room - 1))
        if not cut or room < 40:
            break
        newest.append(cut)
        room -= len(cut.encode()) + 1
    return "\n".join([start, *reversed(newest)])


def _fair_share(sizes: list[int], room: int) -> int:
    """Return the most bytes that a line may take, if short lines leave their rest to the others."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - index)):
            return share - 1
        room -= size
    return max(sizes, default=0)


def _line(block: Block) -> str | None:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "tool_use":
            arguments = tool_inputs.as_written(block)["input"]
            return f"You called {block['name']} {jsontext.dumps(arguments)}"
        case "tool_result":
            content = block["content"]
            return f"Result: {content if isinstance(content, str) else content[0]['text']}"
    return None
