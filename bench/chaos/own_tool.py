"""A caller that sends an effect itself, through `/calls`. It races, crashes and repeats itself."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2

from bench.chaos import plan
from bench.chaos.people import Client, Json
from bench.chaos.services import Bank

FATES = {"reports": 10, "repeats": 3, "is_late": 2, "dies_before": 2, "dies_after": 2}


class OwnTool:
    """It sends whatever it is handed, so the bank sees any call that is handed over twice."""

    def __init__(self, client: Client, bank: Bank, headers: dict[str, str], seed: float) -> None:
        self._client, self._bank, self._headers = client, bank, headers
        self._dice, self._failures = random.Random(seed), Counter[str]()

    def see_through(self, arguments: Json) -> Json | None:
        """Returns the call as it ended, or None if it must be asked for again."""
        ref, client = arguments["ref"], self._client
        key = {"Idempotency-Key": f"{ref}/{self._failures[ref]}"}
        wanted = {"agent": "outside", "tool": plan.WIRE, "arguments": arguments}
        if (answer := client.post("/calls", wanted, **self._headers | key)).status_code == 403:
            return None
        call = answer.raise_for_status().json()
        while call["status"] in ("pending", "ready", "started"):
            if call["status"] == "ready":
                fates = self._dice.choices([*FATES], [*FATES.values()]) * 2
                with ThreadPoolExecutor() as threads:
                    list(threads.map(self._start, [call["id"]] * 2, [ref] * 2, fates))
            client.wait(0.5 * (call["status"] == "started"))
            call = client.get(f"/calls/{call['id']}", wait=10)
        self._failures[ref] += call["status"] == "failed"
        return None if call["status"] == "failed" else call

    def _start(self, call: str, ref: str, fate: str) -> None:
        client, asked_at = self._client, time.monotonic()
        answer = client.once("POST", f"/api/v1/calls/{call}/start")
        if answer is not None and not answer.is_success:
            return
        client.notes.handed_over += [call] * (answer is not None)
        # Past its deadline, a person may already be saying that it did not happen.
        if not answer or fate == "dies_before" or time.monotonic() > asked_at + plan.WIRE_SECONDS:
            client.notes.dropped.add(ref)
            return
        handed = answer.json()
        result = send_to_the_bank(self._bank.url, handed["arguments"], handed["idempotency_key"])
        if result and fate != "dies_after":
            client.wait((plan.WIRE_SECONDS + 1) * (fate == "is_late"))
            for _ in range(1 + (fate == "repeats")):
                if not (
                    said := client.post(f"/calls/{call}/result", {"result": result})
                ).is_success:
                    client.notes.server_errors.append(f"{said.status_code} for a report on {ref}")


def send_to_the_bank(url: str, arguments: Json, key: str) -> Json | None:
    """Returns the bank's answer, or None if it does not say whether the bank acted."""
    try:
        answer = httpx2.post(
            f"{url}/{plan.WIRE}",
            json=arguments,
            headers={"Idempotency-Key": key},
            timeout=plan.TOOL_SECONDS,
            trust_env=False,
        )
    except httpx2.TransportError:
        return None
    return answer.json() if answer.is_success else None
