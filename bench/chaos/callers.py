"""Seeing one task through: as a run that is started and meddled with, or as an outside loop."""

import time
from typing import Any

from django.db import Error, connection

from bench.chaos import gateway_routes, plan
from bench.chaos.hooked_tool import HookedTool
from bench.chaos.own_tool import OwnTool
from bench.chaos.people import Client, Json
from bench.chaos.services import Bank
from runs.models import Run

ENDED = ("succeeded", "failed", "cancelled")


class _Cancelled(Exception):
    pass


def supervise(client: Client, task: plan.Task) -> None:
    started = client.post("/runs", task.request, **{"Idempotency-Key": f"chaos-{task.number}"})
    run = client.notes.roots[task.number] = started.raise_for_status().json()["id"]
    for action in task.meddling:
        client.wait(task.patience)
        _meddle(client, task, run, action)
    if ending_of(client, run) == "failed" and task.number % 4 == 1:
        client.notes.repaired.add(task.number)
        client.post(f"/runs/{run}/resume", {"reason": "Once more."})
        ending_of(client, run)


def _meddle(client: Client, task: plan.Task, run: str, action: str) -> None:
    if action == "resume":
        client.notes.resumed_at[task.number] = time.time()
    answer = client.post(f"/runs/{run}/{action}", {"reason": "To see what happens."})
    if action == "cancel" and answer.is_success:
        client.notes.cancelled_at[task.number] = time.time()
    # A paused run would wait for ever, and an effect in flight or in doubt refuses a resume.
    while "pause" in task.meddling and action == "resume" and _is_paused(client, run):
        client.wait(0.5)
        client.post(f"/runs/{run}/resume", {})


def _is_paused(client: Client, run: str) -> bool:
    now = client.get(f"/runs/{run}")
    return now["reason"] in ("paused", "pausing")


def ending_of(client: Client, run: str) -> str:
    while (state := _state(run)) not in ENDED:
        client.wait(1)
    return str(state)


def _state(run: str) -> str | None:
    """Only for pacing. Through the API, waiting would cost more than all of the work."""
    try:
        return Run.objects.filter(id=run).values_list("state", flat=True).first()
    except Error:
        return None
    finally:
        connection.close()


class OutsideLoop:
    """Someone else's agent, on `/gateway`, `/mcp`, and `/calls` or hooks. It tries until told."""

    def __init__(self, client: Client, task: plan.Task, bank: Bank) -> None:
        self._client, self._task = client, task
        self._headers = {"Loopwarden-Run": f"chaos-{task.number}"}
        way = HookedTool if task.number // 6 % 4 in (1, 2) else OwnTool
        self._own_tool = way(client, bank, self._headers, seed=task.patience)

    def work(self) -> None:
        task = {"type": "text", "text": self._task.words(0)}
        messages: list[Any] = [{"role": "user", "content": [task]}]
        try:
            while calls := self._ask(messages):
                messages.append({"role": "assistant", "content": calls})
                messages.append({"role": "user", "content": list(map(self._call, calls))})
            while self._client.get(f"/runs/{self._run}")["state"] not in ENDED:
                if not self._client.post(f"/runs/{self._run}/finish", {}).is_success:
                    self._client.wait(1)
        except _Cancelled:
            pass

    @property
    def _run(self) -> str:
        return self._client.notes.roots[self._task.number]

    def _ask(self, messages: list[Any]) -> list[Json]:
        """Return the calls of the model's next whole reply."""
        ask, http = gateway_routes.EVERY[self._task.number // 6 % 3], self._client.http
        options = {"api_key": self._client.token, "default_headers": self._headers}
        while True:
            try:
                url = str(http.base_url.join("/gateway/outside"))
                answer, calls = ask(url, messages, http_client=http, max_retries=0, **options)
                self._heard(answer)
                if calls is not None:
                    return calls
            except gateway_routes.REFUSED as error:
                self._heard(error.response)
            except gateway_routes.UNREACHED:
                pass
            self._client.wait(2)

    def _call(self, block: Json) -> Json:
        told = self._run_it(block) if block["name"] == plan.WIRE else self._have_it_sent(block)
        return {"type": "tool_result", "tool_use_id": block["id"]} | told

    def _run_it(self, block: Json) -> Json:
        while not (call := self._own_tool.see_through(block["input"])):
            if _state(self._run) in ENDED:
                raise _Cancelled
            self._client.wait(2)
        return {"content": call["detail"], "is_error": call["status"] != "done"}

    def _have_it_sent(self, block: Json) -> Json:
        # Half of the callers send no key, and rely on the same arguments meaning the same call.
        has_key = self._task.number % 12 == 5
        meta = {"loopwarden/idempotency-key": block["input"]["ref"]} if has_key else {}
        params = {"name": block["name"], "arguments": block["input"], "_meta": meta}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        headers = self._headers | {"Accept": "application/json, text/event-stream"}
        while True:
            answer = self._client.insist("POST", "/mcp/outside", json=body, headers=headers)
            self._heard(answer)
            result = answer.json().get("result")
            if result and result["_meta"]["loopwarden/status"] != "pending":
                return {"content": result["content"][0]["text"], "is_error": result["isError"]}
            self._client.wait(2)

    def _heard(self, answer: Any) -> None:
        notes = self._client.notes
        if answer.status_code == 500:
            notes.server_errors.append(f"500 for {answer.url.path}")
        if run := answer.headers.get("Loopwarden-Run-Id"):
            notes.roots[self._task.number], notes.task_of[run] = run, self._task.number
            if answer.status_code == 403 and _state(run) in ENDED:
                raise _Cancelled
