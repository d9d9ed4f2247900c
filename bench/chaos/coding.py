"""Runs that work in a workspace and push, and the promises about them."""

import random
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

from bench.chaos.people import Client, Decision, Json
from tests.support.servers import Model, says
from tests.support.workspaces import GIT_TOKEN, GitServer, push, steps

AGENT, PUSH, COMMANDS = "coder", "repo__push", 4
# Among the tasks that start before one fault, one in this many has a coding run beside it.
ONE_IN = 6


class Coding:
    """A git server that sometimes hangs up, and a model whose commands each add one line."""

    def __init__(self, seed: int, folder: Path) -> None:
        self.remote, self.model = GitServer(folder), Model()
        self.runs: dict[int, str] = {}
        self._dice = random.Random(seed)
        self.model.script = self._script
        self.remote.before_a_push = self.remote.after_a_push = self._maybe_hang_up

    @property
    def configuration(self) -> Json:
        model = {"id": "scripted-coder", "base_url": self.model.url}
        git = {"url": f"{self.remote.url}/shop.git", "token": GIT_TOKEN}
        agent = {"model": AGENT, "instructions": "Code.", "tools": ["repo__*"]}
        agent |= {"retry": {"attempts": 50, "first_seconds": 0.2, "max_seconds": 1}}
        return {
            "models": {AGENT: model | {"price": {"input": 0, "output": 0}}},
            "workspaces": {"repo": {"git": git, "limits": {"command_seconds": 30}}},
            "agents": {AGENT: agent | {"budget": {"seconds": 10**5, "tokens": 10**8}}},
        }

    def start(self, client: Client, number: int) -> str:
        new = {"agent": AGENT, "input": f"branch b{number}"}
        started = client.post("/runs", new, **{"Idempotency-Key": f"coding-{number}"})
        self.runs[number] = started.raise_for_status().json()["id"]
        return self.runs[number]

    def branches(self) -> dict[str, tuple[list[str], str]]:
        """By run: the commits that its branch has beyond main, and its file `log` there."""
        found = {run: (list[str](), "") for run in self.runs.values()}
        for number, run in self.runs.items():
            with suppress(CalledProcessError):
                commits = self.remote.git("rev-list", f"main..b{number}").split()
                found[run] = commits, self.remote.git("show", f"b{number}:log")
        return found

    def stop(self) -> None:
        self.remote.stop()
        self.model.stop()

    def _script(self, body: Json) -> Any:
        branch = re.search(r"branch (b\d+)", str(body["messages"][0]))[1]
        # A command that is cut off in its middle has written half of its line.
        commands = [f"printf '{n} ' >>log; sleep 0.4; echo ok >>log" for n in range(COMMANDS)]
        turns = [*steps(*commands, push(branch)), says("Done.")]
        return turns[min(len(body["messages"]) // 2, len(turns) - 1)]

    def _maybe_hang_up(self, handler: Any) -> None:
        if self._dice.random() < 0.2:
            handler.hang_up()
            raise ConnectionResetError


def broken(
    branches: dict[str, tuple[list[str], str]], decisions: list[Decision], runs: dict[str, Json]
) -> Iterator[str]:
    """Each branch must have the one approved commit, in which each command has counted once."""
    whole = "\n".join(f"{n} ok" for n in range(COMMANDS))
    for run, (commits, log) in branches.items():
        own = [each for each in decisions if each.request["run"] == run and each.may_count]
        pushes = [each for each in own if each.request["kind"] == "approval"]
        approved = [
            each.request["facts"]["push"]["commit"]
            for each in pushes
            if each.body["verdict"] == "approve"
        ]
        if commits and (len(commits) > 1 or commits[0] not in approved or log != whole):
            yield f"{run} pushed {commits}, with {log!r}"
        elif not commits and len(approved) == len(pushes):
            yield f"{run} pushed nothing, and is {runs.get(run, {}).get('state')}"
