"""One attempt of a memory's `remember`, `forget` or `search`."""

from functools import partial
from typing import Any

from approvals.errors import Refusal
from runs.config.memory_tools import MemoryTool
from runs.config.tool import Tool
from runs.core.format.request_keys import NOTE
from runs.core.state.call_state import Call
from runs.core.tools import responses
from runs.core.tools.http_requests import CannotRender
from runs.core.tools.responses import Ending, Response
from runs.core.tools.run_values import RunValues
from runs.core.values import jsontext
from runs.doors.tool_kinds.base import Attempt
from runs.execution.claimed_run import persistently
from runs.execution.context import RunContext
from runs.memory import notes, recall
from runs.system import blocking


class MemoryAttempt(Attempt):
    tool: MemoryTool

    @staticmethod
    def render(
        tool: Tool, arguments: dict[str, Any], key: str | None, values: RunValues
    ) -> dict[str, Any]:
        return {}

    @staticmethod
    def from_the_run(
        run: RunContext, call: Call, tool: Tool, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        assert isinstance(tool, MemoryTool)
        scope = recall.scope_of(run, tool.definition)
        about: dict[str, Any] = {"memory": tool.memory, "scope": scope}
        if tool.operation == "forget":
            readable = notes.for_agent(run.catalog, run.state.agent, tool.memory, scope)
            if not (note := readable.filter(id=arguments["id"]).first()):
                raise CannotRender("this run has no such note")
            about |= {"text": note.text, "version": note.version}
        return {NOTE: about}

    @staticmethod
    def headline(request: dict[str, Any], arguments: dict[str, Any]) -> str:
        return f"Forget: {text}" if (text := request[NOTE].get("text")) else ""

    async def send(self) -> Response:
        if not self.may_send():
            return responses.not_sent(responses.TOO_LATE)
        work: partial[Response] = partial(
            getattr(self, f"_{self.tool.operation}"), **self.request[NOTE]
        )
        try:
            return await blocking.in_a_thread(blocking.FOR_MOVES, partial(persistently, work))
        except Refusal as refusal:
            return Response(Ending.ERROR, words=refusal.message)

    def _remember(self, memory: str, scope: str) -> Response:
        note = notes.add(
            notes.id_for(self.call.key),
            memory,
            scope,
            notes.checked(self.arguments["text"], self.run.catalog),
            self.run.state.agent,
            run=self.run.writer.run_id,
            approved_by=list(self.call.approval.by),
            allowed_by=[] if self.call.approval.by else list(self.call.admitted.allowed_by),
        )
        return Response(Ending.OK, jsontext.dumps({"id": note.id}))

    def _forget(self, memory: str, scope: str, text: str, version: int) -> Response:
        notes.change(note_id := self.arguments["id"], version, "")
        if notes.of_memory(memory).filter(id=note_id).exists():
            return Response(Ending.ERROR, words="A person has corrected it since, so it stays.")
        return Response(Ending.OK, jsontext.dumps({"id": note_id, "deleted": True}))

    def _search(self, memory: str, scope: str) -> Response:
        readable = notes.for_agent(self.run.catalog, self.run.state.agent, memory, scope)
        found = notes.best(readable, self.arguments["query"])
        notes.record_use(self.run.writer.run_id, found)
        listed = [notes.for_model(note) | {"version": note.version} for note in found]
        return Response(Ending.OK, jsontext.dumps({"notes": listed}))
