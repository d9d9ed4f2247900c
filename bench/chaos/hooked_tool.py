"""A caller that asks through Claude Code's hooks. It gives up, crashes and repeats itself."""

import random
import re
import time
from itertools import count

import httpx2

from bench.chaos import plan
from bench.chaos.own_tool import FATES, send_to_the_bank
from bench.chaos.people import Client, Json
from bench.chaos.services import Bank

_IS_FINAL = re.compile(r"(?i)\b(declined|denied)\b")


class HookedTool:
    """It sends whatever a hook allows, so the bank sees any use that is allowed twice."""

    def __init__(self, client: Client, bank: Bank, headers: dict[str, str], seed: float) -> None:
        self._client, self._bank, self._headers = client, bank, headers
        self._dice, self._uses = random.Random(seed), count()

    def see_through(self, arguments: Json) -> Json | None:
        """Returns how the call ended, or None if the model would ask for it again."""
        ref, notes = arguments["ref"], self._client.notes
        use = {"tool_use_id": f"{ref}/{next(self._uses)}", "tool_name": plan.WIRE}
        use["tool_input"] = arguments
        fate = self._dice.choices([*FATES], [*FATES.values()])[0]
        # An approval may come just as the hook gives up, and then permits nothing.
        notes.dropped.add(ref)
        reasons = []
        for _ in range(1 + (fate == "repeats")):
            asked_at = time.monotonic()
            said = self._ask(use, patience=self._dice.choices([30, 1], [9, 1])[0])
            reasons.append(said.get("permissionDecisionReason", ""))
            if said.get("permissionDecision") == "allow":
                notes.handed_over.append(f"hook {use['tool_use_id']}")
                # Past its deadline, a person may already be saying that it did not happen.
                if fate != "dies_before" and time.monotonic() < asked_at + plan.WIRE_SECONDS:
                    self._run(use, said.get("updatedInput", arguments), fate)
        if self._bank.keys_for(ref):
            return {"status": "done", "detail": "Sent."}
        return {"status": "refused", "detail": "No."} if _IS_FINAL.search(reasons[0]) else None

    def _ask(self, use: Json, patience: float) -> Json:
        answer = self._hook("PreToolUse", use, timeout=patience)
        return {} if answer is None else answer.json().get("hookSpecificOutput", {})

    def _run(self, use: Json, arguments: Json, fate: str) -> None:
        result = send_to_the_bank(self._bank.url, arguments, use["tool_use_id"])
        if not result:
            # Like a person who resumes the session, it looks at the bank before asking again.
            self._client.wait(plan.TOOL_SECONDS + plan.SETTLE_SECONDS)
        elif fate != "dies_after":
            self._client.wait((plan.WIRE_SECONDS + 1) * (fate == "is_late"))
            for _ in range(1 + (fate == "repeats")):
                self._hook("PostToolUse", use | {"tool_response": result})

    def _hook(self, event: str, use: Json, timeout: float = 30) -> httpx2.Response | None:
        """Claude Code sends each hook once, whatever becomes of it."""
        body = use | {"hook_event_name": event, "session_id": self._headers["Loopwarden-Run"]}
        path = "/gateway/outside/hooks/claude-code"
        return self._client.once("POST", path, json=body, headers=self._headers, timeout=timeout)
