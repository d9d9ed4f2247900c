"""The conversation as the model is sent it, rebuilt from the journal.

It only ever grows: a thinking block is bound to everything before it, so one changed character
would make the provider refuse the rest.
"""

import json
from typing import Any

from runs.core import entries as e
from runs.core import jsontext

Block = dict[str, Any]
Message = dict[str, Any]

# Covers what a provider wraps around a prompt, such as its instructions for using tools.
MARGIN_TOKENS = 1024


class Transcript:
    def __init__(self, prompt: str) -> None:
        frozen = json.loads(prompt)
        self.system: str = frozen["system"]
        self.tools: list[Block] = frozen["tools"]
        self.messages: list[Message] = []
        self._results: dict[str, Block] = {}
        self._notes: list[str] = []
        self._bytes = len(prompt.encode())
        self._model = ""
        # The last size that a provider reported: (its model, tokens, our bytes at that point).
        self._measured = ("", 0, 0)

    def add(self, entry: e.Entry) -> None:
        match entry:
            case e.RunStarted():
                self._notes.append(task_text(entry))
            case e.ModelTold():
                self._notes.append(f"{entry.by} says: {entry.text}" if entry.by else entry.text)
            case e.ModelCalled():
                # What arrives while this call is in flight belongs after its reply.
                if unsent := self._unsent():
                    self._append("user", unsent)
                self._results, self._notes, self._model = {}, [], entry.model
            case e.ModelReplied():
                self._append("assistant", replayable(entry.content))
                if entry.usage:
                    tokens = entry.usage.prompt + entry.usage.output
                    self._measured = (self._model, tokens, self._bytes)
            case e.CallProposed(tool_use_id=str()):
                self._results[entry.call] = {
                    "type": "tool_result",
                    "tool_use_id": entry.tool_use_id,
                }
            case e.CallReceipt():
                self._answer(entry.call, entry.text, ok=entry.ok)
            case e.CallResolved():
                self._answer(entry.call, entry.text, ok=entry.resolution in ("ok", "happened"))

    def prompt_bound(self, model: str) -> int:
        """No fewer tokens than the next request will have: a token is at least one byte."""
        measured_by, tokens, measured_bytes = self._measured
        if measured_by != model:
            tokens = measured_bytes = 0
        return tokens + self._bytes - measured_bytes + _size(self._unsent()) + MARGIN_TOKENS

    def _answer(self, call: str, text: str, *, ok: bool) -> None:
        if result := self._results.get(call):
            result["content"] = text
            if not ok:
                result["is_error"] = True

    def _unsent(self) -> list[Block]:
        return [*self._results.values(), *({"type": "text", "text": n} for n in self._notes)]

    def _append(self, role: str, content: list[Block]) -> None:
        self.messages.append({"role": role, "content": content})
        self._bytes += _size(self.messages[-1])


def task_text(started: e.RunStarted) -> str:
    task = json.loads(started.input)
    text = task if isinstance(task, str) else started.input
    if started.constraints:
        text += "\n\nConstraints on this task:\n" + bullets(started.constraints)
    return text


def bullets(lines: tuple[str, ...] | list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def replayable(content: list[Block]) -> list[Block]:
    """The provider produces blank text blocks, and refuses them when they come back."""
    return [block for block in content if block["type"] != "text" or block["text"].strip()]


def _size(value: Any) -> int:
    return len(jsontext.dumps(value).encode())
