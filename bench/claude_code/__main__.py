"""The real Claude Code on the manual's recipe, on loopback. The files that it writes are the judge.

    .venv/bin/python -m bench.claude_code [SCENE ...] [--wait 40]

It installs the Claude Code that `claude-agent-sdk` bundles. The web process and the worker are
real, and the model is scripted. It exits with 1 if a check fails.
"""

import argparse
import os
import shutil
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from tests.conftest import HOME  # Sets Django up on a new home, so it comes first.

# isort: split
from approvals.models import Request
from approvals.voting import Decision
from bench.checks import check, judged
from bench.claude_code.stage import Json, Session, Stage, installed_claude
from console.stack import database
from runs import journal
from runs.actions import deciding
from runs.core.format import entries as e
from runs.journal.verification import Verifier
from runs.models import Run
from tests.support.servers import calls, says
from tests.support.waiting import until
from tests.support.world import OPERATOR


def bash(command: str) -> Any:
    return calls(("Bash", {"command": command, "description": "Do a part of the task"}))


def appending(folder: Path) -> list[Any]:
    return [bash("echo once >> effects")]


def waits_for_a_slow_approval(stage: Stage, seconds: int) -> None:
    session = Session(stage, lambda folder: [bash("ls"), *appending(folder)])
    request = session.next_request()
    time.sleep(seconds)
    is_waiting = session.process.popen.poll() is None and not session.read("effects")
    check(f"Bash still waits after {seconds} s", is_waiting, request.summary)
    _decide(request)
    has_ended = session.process.wait() == 0 and session.read("effects") == "once\n"
    check("  approved, it runs once", has_ended, session.last_line)
    kinds = [each.entry.kind for each in journal.read(session.run.id, kinds=_ANSWERS)]
    order = ["model_replied", "call_receipt"] * 2 + ["model_replied"]
    check("  its model calls and tool calls are on one timeline", kinds == order, len(kinds))
    check("  the end of the session finishes the run", _comes_to(session, "succeeded"))


def edits_files(stage: Stage) -> None:
    def turns(folder: Path) -> list[Any]:
        file = {"file_path": str(folder / "prices.py")}
        change = {"old_string": "RATE = 19", "new_string": "RATE = 21"}
        return [
            calls(("Write", file | {"content": "RATE = 19\n"})),
            calls(("Read", file), ("Read", {"file_path": str(folder / "missing")})),
            calls(("Edit", file | change)),
            bash("echo declined >> effects"),
            bash("echo failed >> effects; exit 3"),
        ]

    session = Session(stage, turns)
    _decide(session.next_request())
    edit = session.next_request()
    check("Write runs once it is approved", session.read("prices.py") == "RATE = 19\n")
    _decide(edit, arguments=edit.arguments | {"new_string": "RATE = 20"})
    _decide(session.next_request(), "decline", reason="Not on a Friday.")
    _decide(session.next_request())
    session.process.wait()
    check("  Edit runs as a person changed it", session.read("prices.py") == "RATE = 20\n")
    check("  the model is told of that change", "A person changed" in session.told)
    is_declined = session.read("effects") == "failed\n" and "Not on a Friday." in session.told
    check("  a declined command does not run, and the model is told why", is_declined)
    last = journal.read(session.run.id, kinds=[e.CallReceipt])[-1].entry
    is_an_error = isinstance(last, e.CallReceipt) and not last.ok
    check("  a command that fails is recorded as an error", is_an_error, getattr(last, "text", ""))
    check("  every started call has reported", _comes_to(session, "succeeded"))


def has_a_subagent(stage: Stage) -> None:
    def script(body: Json) -> Any:
        if any(message["role"] == "assistant" for message in body["messages"]):
            return says("Done.")
        task = {"description": "A part", "prompt": "Do the part.", "run_in_background": False}
        is_below = "Do the part." in str(body["messages"])
        return bash("echo below >> effects") if is_below else calls(("Agent", task))

    session = Session(stage, lambda folder: [])
    stage.model.script = script
    request = session.next_request()
    check("A subagent's Bash waits too, in the same run", not session.read("effects"))
    _decide(request)
    session.process.wait()
    has_ended = session.read("effects") == "below\n" and _comes_to(session, "succeeded")
    check("  approved, it runs once", has_ended)


def is_denied(stage: Stage) -> None:
    unlisted = calls(("CronList", {}))
    turns = [bash("echo pushed >> effects; git push"), unlisted]
    session = Session(stage, lambda folder: turns, flags="--allowedTools Bash")
    session.process.wait()
    is_held = not session.read("effects") and "denied by the rule no-pushing" in session.told
    check("A rule denies Bash, although Claude Code's own settings allow it", is_held)
    check("  a tool that is not listed is denied", "not list the tool CronList" in session.told)


def is_denied_by_itself(stage: Stage) -> None:
    session = Session(stage, appending, flags="--disallowedTools 'Bash(echo:*)'")
    _decide(session.next_request())
    session.process.wait()
    check("Claude Code's own deny rule holds after an approval", not session.read("effects"))
    check("  that leaves no call open", _comes_to(session, "succeeded"))


def is_stopped_by_its_budget(stage: Stage) -> None:
    stage.configure(budget={"steps": 3})
    session = Session(stage, lambda folder: [bash("ls")] * 20)
    session.process.wait()
    is_stopped = len(session.model_calls) == 3 and _comes_to(session, "exhausted")
    check("A model that loops gets the budget's 3 steps", is_stopped, session.last_line)

    stage.configure(budget={"effects": 1})
    session = Session(stage, lambda folder: [bash(f"echo {n} >> effects") for n in range(20)])
    _decide(session.next_request())
    _decide(session.next_request())
    session.process.wait()
    is_stopped = session.read("effects") == "0\n" and _comes_to(session, "exhausted")
    check(
        "A budget of one effect stops a second, although approved", is_stopped, session.run.detail
    )


def gives_up(stage: Stage) -> None:
    def impatient(settings: Json) -> None:
        _before_a_tool(settings)["timeout"] = 4

    for who in ("Loopwarden", "the hook"):
        stage.configure(**{"hold_seconds": 4} if who == "Loopwarden" else {})
        options: Json = {"edit": impatient} if who == "the hook" else {}
        session = Session(stage, appending, flags="--allowedTools Bash", **options)
        request = session.next_request()
        session.process.wait()
        until(Request.objects.filter(id=request.id, state="withdrawn").exists)
        check(f"When {who} gives up, the card goes and nothing runs", not session.read("effects"))


def is_blocked_with_a_refused_token(stage: Stage) -> None:
    def refused(settings: Json) -> None:
        _before_a_tool(settings)["headers"]["Authorization"] = "Bearer lw_revoked"

    session = Session(stage, appending, edit=refused, flags="--allowedTools Bash")
    session.process.wait()
    is_blocked = len(session.model_calls) == 2 and not session.read("effects")
    check("The hook's token is refused: Bash is blocked", is_blocked)


def is_blocked_without_loopwarden(stage: Stage) -> None:
    session = Session(stage, appending, flags="--allowedTools Bash")
    request = session.next_request()
    stage.kill_web()
    session.process.wait()
    check("Loopwarden is killed while Bash waits: it is blocked", not session.read("effects"))

    def past_the_gateway(settings: Json) -> None:
        settings["env"]["ANTHROPIC_BASE_URL"] = stage.model.url

    def careless(settings: Json) -> None:
        past_the_gateway(settings)
        del _before_a_tool(settings)["onFailure"]

    other = Session(stage, appending, edit=past_the_gateway, flags="--allowedTools Bash")
    other.process.wait()
    is_blocked = len(other.model_calls) == 2 and not other.read("effects")
    check("Loopwarden is down and the model is not: Bash is blocked", is_blocked)
    other = Session(stage, appending, edit=careless, flags="--allowedTools Bash")
    other.process.wait()
    check("  without onFailure, it runs", other.read("effects") == "once\n")

    stage.start_web()
    _decide(request)
    until(lambda: "to start" in session.run.detail)
    is_unused = not (session.read("effects") or session.run.spent["effects"])
    check("  an approval of the first after the restart runs nothing", is_unused)


_ANSWERS = (e.ModelReplied, e.CallReceipt)


def _before_a_tool(settings: Json) -> Json:
    return settings["hooks"]["PreToolUse"][0]["hooks"][0]


def _decide(request: Request, verdict: str = "approve", **more: Any) -> None:
    deciding.request_decide(OPERATOR, request.id, Decision(verdict, request.digest, **more))


def _comes_to(session: Session, state: str) -> bool:
    until(lambda: session.run.state not in ("queued", "running"))
    return session.run.state == state


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", nargs="*", help="Play only those whose names have these words.")
    parser.add_argument("--wait", type=int, default=40, help="Seconds until the slow approval.")
    options = parser.parse_args()
    scenes = [edits_files, has_a_subagent, is_denied, is_denied_by_itself]
    scenes += [is_stopped_by_its_budget, gives_up, is_blocked_with_a_refused_token]
    scenes += [is_blocked_without_loopwarden]
    named = {"waits": partial(waits_for_a_slow_approval, seconds=options.wait)}
    with judged(seconds=900 + options.wait), ExitStack() as stack:
        # `judged` has cleared the environment, and the processes must find the new home.
        os.environ["LOOPWARDEN_HOME"] = HOME
        stack.callback(shutil.rmtree, HOME, ignore_errors=True)
        claude = installed_claude()
        subprocess.run([claude, "--version"], env={"HOME": HOME}, check=True)
        stack.enter_context(database.ready())
        stage = Stage(stack, claude)
        for name, scene in (named | {each.__name__: each for each in scenes}).items():
            if any(word in name for word in options.scenes or [""]):
                stage.configure()
                scene(stage)
        violations = stage.model.violations
        check("The model's server found every request valid", not violations, violations[:1] or "")
        runs = list(Run.objects.values_list("id", flat=True))
        is_sound = not any(map(Verifier().problems, runs))
        check("Every journal verifies", is_sound, f"{len(runs)} runs")


if __name__ == "__main__":
    main()
