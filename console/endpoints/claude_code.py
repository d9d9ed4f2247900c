"""Claude Code's HTTP hooks, which make its own tools calls that their caller runs.

`PreToolUse` asks for a call, waits for it and starts it. The hooks after it report on it.
"""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from approvals.errors import Conflict, Invalid, NotFound, Refusal
from console.endpoints import long_polls
from console.endpoints.base import Endpoint, in_database_thread, unless
from runs.core.cel.expressions import as_text
from runs.core.values import jsontext
from runs.doors import caller_calls
from runs.launch import calls_by_id, external_runs
from runs.launch.external_runs import Caller, Stopped
from runs.models import Asked

# However short an agent's `hold_seconds` is, a worker needs a moment to apply the rules.
SHORTEST_HOLD_SECONDS = 3
_GIVEN_UP = "It was withdrawn and did not run, so asking again makes a new request."

Id = Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]


class _Event(BaseModel):
    """What every hook sends. Other fields are ignored, because each release adds some."""

    hook_event_name: str
    session_id: Id


class _ToolUse(BaseModel):
    tool_use_id: Id
    tool_response: Any = None
    error: str = ""

    def key_in(self, caller: Caller) -> str:
        """Return the call's idempotency key, which ties its later hooks to its first."""
        return f"claude-code {caller.session} {self.tool_use_id}"


class _WantedUse(_ToolUse):
    tool_name: str
    tool_input: dict[str, Any]
    cwd: str = Field("", max_length=4096)


class _Batch(BaseModel):
    tool_calls: list[_ToolUse]


class Hook(Endpoint):
    """One event of a Claude Code session."""

    _is_before_a_tool = False

    async def serve(self) -> None:
        body = await self.body()
        try:
            await self._serve(await in_database_thread(_parsed, body), body)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise Invalid("invalid", f"The hook's `{field}` is missing or unusable.") from None

    async def _serve(self, data: dict[str, Any], body: bytes) -> None:
        self._is_before_a_tool = data.get("hook_event_name") == "PreToolUse"
        event = _Event.model_validate(data)
        caller = replace(self.caller, session=event.session_id)
        agent = await in_database_thread(
            external_runs.agent_for_endpoint, self.actor, self.agent, "gateway"
        )
        match event.hook_event_name:
            case "PreToolUse":
                # A result may be cleaned, but what people approve must be exactly what runs.
                exact = await in_database_thread(_parsed, body, exactly=True)
                seconds = max(SHORTEST_HOLD_SECONDS, float(agent.hold_seconds))
                return await self._ask(caller, _WantedUse.model_validate(exact), seconds)
            case "PostToolUse" | "PostToolUseFailure":
                has_failed = event.hook_event_name == "PostToolUseFailure"
                await in_database_thread(_report, caller, _ToolUse.model_validate(data), has_failed)
            case "PostToolBatch":
                await in_database_thread(_report_the_rest, caller, _Batch.model_validate(data))
            case "SessionEnd":
                await in_database_thread(calls_by_id.session_end, caller)
        return await self.answer(200, {})

    async def _ask(self, caller: Caller, event: _WantedUse, seconds: float) -> None:
        # Counted from before the call exists, so that the hook gives up before its card expires.
        give_up_at = time.monotonic() + seconds
        asked = await in_database_thread(
            calls_by_id.call_create,
            caller,
            event.tool_name,
            event.tool_input,
            event.key_in(caller),
            only_to_run_it=True,
            hook=external_runs.WaitingHook(seconds, event.cwd),
        )
        self.reply_headers["loopwarden-run-id"] = str(asked.run_id)
        handed = None
        try:
            starting = self._start_when_ready(asked, seconds, give_up_at)
            handed = await unless(self.until_gone(), starting)
        finally:
            # Nobody would run it any more, so nobody should be asked to approve it.
            if not handed:
                await in_database_thread(
                    calls_by_id.call_withdraw, asked, "Claude Code stopped waiting."
                )
        if not handed:
            return None
        # Compared as text, because `0 == False` in Python.
        if (stored := jsontext.dumps(handed.arguments)) == jsontext.dumps(event.tool_input):
            return await self._decide("allow", "Loopwarden allows this call.")
        told = f"A person changed this call's arguments to {stored}"
        return await self._decide(
            "allow", "Approved as edited.", updatedInput=handed.arguments, additionalContext=told
        )

    async def _start_when_ready(
        self, asked: Asked, seconds: float, give_up_at: float
    ) -> caller_calls.HandedOver:
        """Wait until the call is ready, and start it. Raises a `Refusal` that says why not."""

        def is_settled() -> bool:
            outcome = calls_by_id.outcome_of(asked)
            return outcome.status != "pending" or outcome.is_stopped

        def start() -> caller_calls.HandedOver:
            # The token may have been revoked during the wait, or the endpoint closed.
            actor = self.authenticate()
            external_runs.agent_for_endpoint(actor, self.agent, "gateway")
            return caller_calls.call_start(actor, asked.identity)

        while True:
            await long_polls.until(is_settled, asked.run_id, give_up_at - time.monotonic())
            with suppress(caller_calls.NotReady):
                return await in_database_thread(start)
            outcome = await in_database_thread(calls_by_id.outcome_of, asked)
            if outcome.is_stopped:
                raise Stopped(asked.run_id, "stopped", outcome.text)
            if time.monotonic() >= give_up_at:
                waited = f"This call was not allowed within {seconds:g} seconds."
                raise Conflict("not_ready", f"{waited} {_GIVEN_UP} {outcome.text}")

    async def refuse(self, refusal: Refusal) -> None:
        if not (self._is_before_a_tool and isinstance(refusal, Stopped)):
            return await super().refuse(refusal)
        self.reply_headers["loopwarden-run-id"] = str(refusal.run_id)
        why = f"Loopwarden has stopped this run. {refusal.message}"
        return await self._decide("deny", why, {"continue": False, "stopReason": why})

    async def fail(self, status: int, code: str, message: str) -> None:
        """Deny a tool on any error: without `onFailure`, an error's status would let it run."""
        if not self._is_before_a_tool or self.has_begun:
            return await super().fail(status, code, message)
        return await self._decide("deny", message)

    async def _decide(
        self, decision: str, reason: str, beside: dict[str, Any] | None = None, **more: Any
    ) -> None:
        output = {
            "hookEventName": "PreToolUse",
            "permissionDecision": decision,
            "permissionDecisionReason": reason,
        }
        await self.begin(200, "application/json")
        reply = {"hookSpecificOutput": output | more} | (beside or {})
        await self.write(jsontext.dumps(reply), is_last=True)


def _parsed(body: bytes, *, exactly: bool = False) -> dict[str, Any]:
    """Return a hook's body. What cannot be stored is replaced, or with `exactly` is refused."""
    try:
        text = body.decode()
        data = jsontext.loads(text) if exactly else jsontext.clean(jsontext.parse(text))
    except jsontext.UnusableJson as error:
        raise Invalid("invalid_json", f"The call {error}.") from None
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise Invalid("invalid_json", "The body must be a JSON object.")
    return data


def _report(caller: Caller, use: _ToolUse, has_failed: bool) -> None:
    call_id = external_runs.identity_of(caller, use.key_in(caller))
    error = use.error if has_failed else None
    caller_calls.call_report(caller.actor, call_id, use.tool_response, error)


def _report_the_rest(caller: Caller, batch: _Batch) -> None:
    """End the started calls that had no hook of their own, since the model has moved on from them.

    Claude Code's own permissions stopped such a call, unless its report was lost on the way.
    """
    for use in batch.tool_calls:
        call_id = external_runs.identity_of(caller, use.key_in(caller))
        with suppress(NotFound, Conflict):
            if (
                calls_by_id.outcome_of(calls_by_id.own_call(caller.actor, call_id)).status
                == "started"
            ):
                error = f"No result came. The model was told: {as_text(use.tool_response)}"
                caller_calls.call_report(caller.actor, call_id, error=error, is_unsure=True)
