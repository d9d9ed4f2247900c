"""The manual's recipes for the OpenAI Agents SDK and Pydantic AI, run as printed on loopback.

    .venv/bin/python -m bench.agent_sdks

It installs both in an environment of their own. The web process and the worker are real, and the
model and the shop are scripted. It exits with 1 if a check fails.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tests.conftest import HOME  # Sets Django up on a new home, so it comes first.

# isort: split
from django.db.models import QuerySet
from ruamel.yaml import YAML

from approvals.models import Request
from approvals.voting import Decision
from bench.checks import check, judged
from console.accounts.users import user_add
from console.demo.messages_wire import Turn
from console.stack import database
from runs.actions import deciding
from runs.config.changes import config_apply, secret_set
from runs.config.document import parse
from runs.journal.verification import Verifier
from runs.models import Run
from tests.support.clients import token_of
from tests.support.processes import MANAGE, Process, free_port, is_listening
from tests.support.recipes import recipe
from tests.support.servers import Answer, Model, Service, calls, says
from tests.support.waiting import until
from tests.support.workers import once_alive
from tests.support.world import ADMIN, MODEL_KEY, OPERATOR, SERVICE, merged

HERE, PAGE = Path(__file__).parent, "guides/outside-agents.md"
OPENAI, PYDANTIC = "OpenAI Agents SDK", "Pydantic AI"
# The class that the manual names for a model with `api: chat`.
FOR_CHAT = {OPENAI: "OpenAIChatCompletionsModel", PYDANTIC: "OpenAIChatModel"}
APPROVAL_SECONDS = 40
REFUND = ("refund", {"cents": 1250})


class Stage:
    """An installation with the manual's configuration, whose addresses lead to loopback."""

    def __init__(self, stack: ExitStack, python: Path) -> None:
        self._python, self.model, self.shop = python, Model(), Service()
        stack.callback(self.model.stop)
        stack.callback(self.shop.stop)
        self.shop.answers("/refunds", Answer(body={"id": "re_1"}))
        for actor in (OPERATOR, SERVICE):
            user_add(ADMIN, actor.name, actor.role, actor.groups)
        secret_set(ADMIN, "openai", MODEL_KEY)
        port = free_port()
        self._url = f"http://127.0.0.1:{port}"
        for command in (["web", "--port", port], ["worker"]):
            stack.callback((process := Process([*MANAGE, *command])).popen.wait)
            stack.callback(process.popen.kill)
        once_alive(process)
        until(lambda: is_listening(port), 90)

    def configure(self, api: str, **agent: Any) -> None:
        printed = [recipe(PAGE, "yaml", heading) for heading in ("Setting up", OPENAI)]
        printed[0] = printed[0].replace("https://shop.example", self.shop.url)
        printed[1] = printed[1].replace("https://models.example", self.model.url)
        config = merged(*map(YAML(typ="safe").load, printed))
        del config["models"]["sonnet"]
        # The scripted model is as strict as OpenAI, but is not at OpenAI's address.
        model = {"api": api} | (
            {"max_tokens_field": "max_completion_tokens"} if api == "chat" else {}
        )
        changes = {"models": {"gpt": model}, "agents": {"support": agent}}
        config_apply(ADMIN, parse(merged(config, changes)))
        self.model.ids = [config["models"]["gpt"]["id"]]

    @contextmanager
    def running(self, code: str) -> Iterator[tuple[Process, Request, Callable[[], int]]]:
        """Yield the program, the request for its refund, and a count of the refunds since."""
        # An empty environment leaves it no proxy, key or exporter to find.
        own = {"HOME": HOME, "LOOPWARDEN_URL": self._url, "LOOPWARDEN_TOKEN": token_of(SERVICE)}
        own |= {"PYDANTIC_AI_NO_BANNER": "1"}
        before, earlier = len(self.shop.arrivals), list(_approvals().values_list("id", flat=True))
        asked = _approvals().exclude(id__in=earlier)
        settings = [f"{name}={value}" for name, value in own.items()]
        program = Process(["env", "-i", *settings, self._python, "-c", code], cwd=HOME)
        try:
            until(lambda: asked.exists() or program.popen.poll() is not None, 180)
            assert asked.exists(), program.output
            yield program, asked.get(), lambda: len(self.shop.arrivals) - before
        finally:
            program.popen.kill()
            program.wait()


def waits_for_a_slow_approval(stage: Stage, name: str, api: str, code: str) -> None:
    stage.configure(api)
    stage.model.script = _until_refunded
    with stage.running(code) as (program, request, refunds):
        time.sleep(APPROVAL_SECONDS)
        is_waiting = program.popen.poll() is None and not refunds()
        check(f"{name}, {api}: still waits after {APPROVAL_SECONDS} s", is_waiting)
        _approve(request)
        has_ended = (program.wait(), program.output) == (0, "It is refunded.\n")
        check(
            "  it ends with its answer, after one refund",
            has_ended and refunds() == 1,
            _last(program),
        )
        run = Run.objects.get(id=request.subject)
        spent = {each: run.spent[each] for each in ("steps", "effects")}
        check(
            "  its model calls and its effect are one run",
            spent["steps"] > 2 and spent["effects"] == 1,
            spent,
        )


def is_stopped_by_its_budget(stage: Stage, api: str, code: str) -> None:
    stage.configure(api, budget={"steps": 3})
    stage.model.script, before = lambda body: calls(REFUND), len(stage.model.requests)
    with stage.running(code) as (program, request, refunds):
        _approve(request)
        is_stopped = program.wait() == 1 and "budget of 3 steps is used up" in program.output
        seen = len(stage.model.requests) - before, refunds()
        claim = "  a model that loops gets 3 steps and one refund"
        check(claim, is_stopped and seen == (3, 1), _last(program))
        until(Run.objects.filter(id=request.subject, state="exhausted").exists)


def gives_up(stage: Stage, name: str) -> None:
    """Approve once the SDK's own defaults have ended the program, with and without the setting."""
    code, careless = recipe(PAGE, "python", name), {"hold_seconds": 1, "pending_is_error": True}
    if name == OPENAI:
        code, careless = code.replace(", client_session_timeout_seconds=60", ""), {}
    stage.model.script = _until_refunded
    for seconds in (15, None):
        stage.configure("responses", withdraw_after_seconds=seconds, **careless)
        with stage.running(code) as (program, request, refunds):
            program.wait()
            _approve(request)
            until(Run.objects.filter(id=request.subject, detail__endswith="next call.").exists)
            claim = f"{name} gives up: a later approval sends nothing"
            claim = claim if seconds else "  without withdraw_after_seconds, it is sent"
            check(claim, refunds() == (0 if seconds else 1), _last(program))


def _until_refunded(body: dict[str, Any]) -> Turn:
    last = str(body["messages"][-1])
    if "re_1" in last:
        return says("It is refunded.")
    is_due = "Pending." in last or "Refund order" in last
    return calls(REFUND) if is_due else says("The refund failed.")


def _approvals() -> QuerySet[Request]:
    return Request.objects.filter(kind="approval")


def _approve(request: Request) -> None:
    deciding.request_decide(OPERATOR, request.id, Decision("approve", request.digest))


def _last(program: Process) -> str:
    return program.output.strip().rpartition("\n")[2][:90]


def _sdks_python() -> Path:
    folder, wanted = HERE / ".venv", HERE / "requirements.txt"
    marker = folder / "installed"
    if not marker.exists() or marker.read_text() != wanted.read_text():
        print("Installing the SDKs…", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-qr", wanted], check=True)
        shutil.copy(wanted, marker)
    return folder / "bin/python"


def try_them(stage: Stage) -> None:
    for name, for_chat in FOR_CHAT.items():
        printed = recipe(PAGE, "python", name)
        codes = {"responses": printed, "chat": printed.replace("OpenAIResponsesModel", for_chat)}
        for api, code in codes.items():
            waits_for_a_slow_approval(stage, name, api, code)
            is_stopped_by_its_budget(stage, api, code)
        gives_up(stage, name)
    check("The model's server found every request valid", not stage.model.violations)
    runs = list(Run.objects.values_list("id", flat=True))
    check("Every journal verifies", not any(map(Verifier().problems, runs)), f"{len(runs)} runs")


def main() -> None:
    with judged(seconds=1200), ExitStack() as stack:
        # `judged` has cleared the environment, and the processes must find the new home.
        os.environ["LOOPWARDEN_HOME"] = HOME
        stack.callback(shutil.rmtree, HOME, ignore_errors=True)
        python = _sdks_python()
        stack.enter_context(database.ready())
        try_them(Stage(stack, python))


if __name__ == "__main__":
    main()
