"""An installation with the manual's recipe, and sessions of Claude Code that stay on loopback."""

import json
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil
from ruamel.yaml import YAML

from approvals.models import Request
from console.accounts.users import user_add
from runs.config.changes import config_apply, secret_set
from runs.config.document import parse
from runs.models import Run
from tests.support.clients import token_of
from tests.support.processes import MANAGE, Process, free_port, is_listening
from tests.support.recipes import recipe
from tests.support.servers import Model, Service
from tests.support.waiting import until
from tests.support.workers import once_alive
from tests.support.world import ADMIN, MODEL_KEY, OPERATOR, SERVICE, merged

HERE, PAGE, PRINTED_ADDRESS = (
    Path(__file__).parent,
    "guides/claude-code.md",
    "http://127.0.0.1:8000",
)
Json = dict[str, Any]


def installed_claude() -> Path:
    """Return the Claude Code that the pinned SDK bundles, installing that if need be."""
    folder, wanted = HERE / ".venv", HERE / "requirements.txt"
    marker = folder / "installed"
    if not marker.exists() or marker.read_text() != wanted.read_text():
        print("Installing Claude Code…", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--no-deps", "-qr", wanted], check=True)
        shutil.copy(wanted, marker)
    return next(folder.glob("lib/*/site-packages/claude_agent_sdk/_bundled/claude"))


class Stage:
    """A real web process and worker, and a scripted model."""

    def __init__(self, stack: ExitStack, claude: Path) -> None:
        self.stack, self.claude = stack, claude
        # Whatever it might send to another host goes to `dead_end`, which forwards nothing.
        self.model, self.dead_end = Model(), Service()
        stack.callback(self.model.stop)
        stack.callback(self.dead_end.stop)
        for actor in (OPERATOR, SERVICE):
            user_add(ADMIN, actor.name, actor.role, actor.groups)
        secret_set(ADMIN, "model", MODEL_KEY)
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        once_alive(self._start("worker"))
        self.start_web()

    def start_web(self) -> None:
        self._web = self._start("web", "--port", self._port)
        until(lambda: is_listening(self._port), 90)

    def kill_web(self) -> None:
        self._web.popen.kill()
        self._web.wait()

    def configure(self, **agent: Any) -> None:
        model = {"base_url": self.model.url, "api_key": "${secret:model}"}
        changes = {"models": {"sonnet": model}, "agents": {"coder": agent}}
        config_apply(ADMIN, parse(merged(YAML(typ="safe").load(recipe(PAGE, "yaml")), changes)))

    def _start(self, *command: object) -> Process:
        process = Process([*MANAGE, *command])
        self.stack.callback(process.popen.wait)
        self.stack.callback(process.popen.kill)
        return process


class Session:
    """One `claude -p`, started by the manual's command in a new folder and a new home."""

    def __init__(
        self,
        stage: Stage,
        turns: Callable[[Path], list[Any]],
        *,
        edit: Callable[[Json], object] = lambda settings: None,
        flags: str = "",
    ) -> None:
        home = Path(stage.stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder, self.id, self._model = home / "project", str(uuid.uuid4()), stage.model
        self._runs = Run.objects.filter(thread__endswith=self.id)
        self.folder.mkdir()
        settings = json.loads(recipe(PAGE, "json").replace(PRINTED_ADDRESS, stage.url))
        edit(settings)
        (self.folder / "loopwarden.json").write_text(json.dumps(settings))
        stage.model.plays(*turns(self.folder))
        self._earlier = len(stage.model.requests)
        own = {
            "HOME": home,
            "PATH": f"{stage.claude.parent}:/usr/bin:/bin",
            "LOOPWARDEN_TOKEN": token_of(SERVICE),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
            "CLAUDE_CODE_MAX_RETRIES": 1,
            "HTTPS_PROXY": stage.dead_end.url,
            "HTTP_PROXY": stage.dead_end.url,
            "NO_PROXY": "127.0.0.1",
        }
        command = recipe(PAGE, "sh", "Starting it").strip()
        command += f" --session-id {self.id} -p 'Do the task.' {flags}"
        variables = [f"{name}={value}" for name, value in own.items()]
        self.process = Process(["env", "-i", *variables, "sh", "-c", command], cwd=self.folder)
        stage.stack.callback(self.kill)

    @property
    def run(self) -> Run:
        return self._runs.get()

    @property
    def model_calls(self) -> list[Json]:
        return self._model.requests[self._earlier :]

    @property
    def told(self) -> str:
        """What the model was last sent after its first turn."""
        return json.dumps(self.model_calls[-1]["messages"][1:], ensure_ascii=False)

    @property
    def last_line(self) -> str:
        return self.process.output.strip().rpartition("\n")[2][:110]

    def next_request(self) -> Request:
        runs = self._runs.values("id")
        pending = Request.objects.filter(subject__in=runs, state="pending", kind="approval")
        until(lambda: pending.exists() or self.process.popen.poll() is not None, 120)
        assert pending.exists(), (self.process.output, self._model.violations, self.told[-2000:])
        return pending.earliest("created_at")

    def read(self, name: str) -> str | None:
        return (self.folder / name).read_text() if (self.folder / name).exists() else None

    def kill(self) -> None:
        if self.process.popen.poll() is None:
            shell = psutil.Process(self.process.pid)
            for each in (*shell.children(recursive=True), shell):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        self.process.wait()
