"""An attempt that works in the folder: it lays the stored tree out, and stores what it leaves."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from runs import journal
from runs.adapters.workspaces import folder, spool
from runs.adapters.workspaces.folder import OverLimit
from runs.adapters.workspaces.git_remote import GitFailed
from runs.adapters.workspaces.keepers import Keeper
from runs.config.tool import Tool
from runs.config.workspace_tools import WorkspaceTool
from runs.core.decide import interruptions
from runs.core.format import entries as e
from runs.core.format.reasons import Reason
from runs.core.format.workspaces import Connections, Workspace, WorkspaceStep
from runs.core.tools import responses
from runs.core.tools.responses import Ending, NewFile, Response
from runs.core.tools.run_values import RunValues
from runs.core.values import jsontext
from runs.core.workspaces import objects, results, terminal
from runs.doors import sandboxes
from runs.doors.tool_kinds.workspace import run_files
from runs.doors.tool_kinds.workspace.base import WorkspaceAttempt, without_the_remote
from runs.journal import files, workspace_objects
from runs.system import blocking, event_loop, live_hints

# Each command may use its workspace's whole limit of memory.
AT_ONCE = max(8, 2 * (os.cpu_count() or 1))
_WAIT_FOR_A_TURN_SECONDS = 30
_FOR_STORING_SECONDS = 30
_KEPT_OF_A_CUT_COMMAND = 20_000
_VARIABLES = {
    "HOME": folder.HOME,
    "TERM": "dumb",
    "CI": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}
_READ = """
if [ -f "$1" ]; then exec head -c "$2" -- "$1"; fi
if [ -e "$1" ]; then echo "It is not a file."; else echo "There is no such file."; fi; exit 1
"""
_turns = asyncio.Semaphore(AT_ONCE)


class Unusable(Exception):
    """A file cannot be read or written. The message is for the model."""


class InFolder(WorkspaceAttempt):
    """A subclass writes `work`. Only the sandbox opens a path, so a link leads nowhere else."""

    @staticmethod
    def render(
        tool: Tool, arguments: dict[str, Any], key: str | None, values: RunValues
    ) -> dict[str, Any]:
        assert isinstance(tool, WorkspaceTool)
        config = tool.definition
        return {"workspace": tool.workspace, "network": list(config.network)} | (
            {"setup": config.setup} if config.setup else {}
        )

    async def work(self, keeper: Keeper) -> Response:
        raise NotImplementedError

    def prepare(self) -> None:
        self._known = self.run.state.workspaces.get(self.tool.workspace)
        self._most_bytes = self.tool.definition.limits.disk_mb * 2**20
        self._notes: list[str] = []
        self._feed, self._shown = terminal.Feed(self.run.catalog.redact), list[str]()
        self._offset = 0
        self._connections: list[list[Connections]] = []
        self._ending: dict[str, Any] = {}
        self._said = Response(Ending.ERROR)
        self._has_setup_failed = False

    async def send(self) -> Response:
        try:
            patience = min(_WAIT_FOR_A_TURN_SECONDS, self.seconds_left / 2)
            async with asyncio.timeout(patience):
                await _turns.acquire()
        except TimeoutError:
            return responses.held_up(f"{AT_ONCE} other commands were running on its worker.")
        try:
            async with asyncio.timeout(self.seconds_left), self.keeper() as keeper:
                return await self._in_a_ready_folder(keeper)
        except TimeoutError:
            return self._undone("The call ran out of time")
        except GitFailed as error:
            return without_the_remote(str(error))
        except OSError as error:
            self._record_what_was_seen()
            return responses.not_sent(f"The worker could not keep the workspace's folder: {error}.")
        except asyncio.CancelledError:
            self._record_what_was_seen()
            raise
        finally:
            _turns.release()

    async def command(self, keeper: Keeper, command: str, seconds: float) -> results.Ran:
        """Run a shell command, show its output as it comes, and return how it went."""
        pieces: list[str] = []
        self._connections.append([])

        def hear(output: str = "", connections: list[dict[str, Any]] | None = None) -> None:
            pieces.append(output)
            self._show(self._feed.add(output))
            if connections:
                self._connections[-1] = [
                    replace(Connections(**each), host=self.run.catalog.redact(each["host"]))
                    for each in connections
                ]

        seconds = self._time_for(seconds)
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        ending = await keeper.ask("run", hear, command=[shell, "-c", command], seconds=seconds)
        hear(connections=ending.pop("connections"))
        output = "".join(pieces)
        if ending["limit"]:
            output = terminal.without_its_last_word(output)
        redact = self.run.catalog.redact
        self._feed = terminal.Feed(redact)
        output = await event_loop.aside(terminal.plain, output, redact, size=len(output))
        self._ending = ending
        return results.Ran(output, seconds, **ending)

    async def read(self, keeper: Keeper, path: str) -> bytes:
        """Return a file's bytes. Raises `Unusable`."""
        most = files.LARGEST_BYTES
        content = await self.exchange(keeper, _READ, [path, str(most + 1)], b"")
        if len(content) > most:
            raise Unusable(f"It is over {most // 2**20} MB. Use the shell to get a part of it.")
        return content

    async def exchange(self, keeper: Keeper, script: str, words: list[str], given: bytes) -> bytes:
        """Run a script of ours in the sandbox, and return what it prints. Raises `Unusable`."""
        await event_loop.aside((keeper.folder / "given").write_bytes, given, size=len(given))
        command = ["sh", "-c", script, "sh", *words]
        ending = await keeper.ask("exchange", command=command, seconds=self._time_for(60))
        taken = keeper.folder / "taken"
        content = await event_loop.aside(taken.read_bytes, size=taken.stat().st_size)
        if ending["limit"] == "disk_mb":
            self._ending = {"limit": "disk_mb"}
        if ending["exit_code"] != 0:
            said = content[-500:].decode(errors="replace").strip()
            raise Unusable(f"It reached the limit {ending['limit']}." if ending["limit"] else said)
        return content

    @staticmethod
    def file_of(path: str, content: bytes) -> NewFile:
        return NewFile(files.plain_name(path), content)

    async def _in_a_ready_folder(self, keeper: Keeper) -> Response:
        if not self.may_send():
            return responses.not_sent(responses.TOO_LATE)
        try:
            is_new = self._known is None
            if not (known := self._known or await self._begun(keeper)):
                assert self.tool.definition.git
                why = (
                    f"The git remote has no branch {self.tool.definition.git.branch} to start from."
                )
                return replace(responses.not_sent(why), is_final=True)
            await self._lay_out(keeper, known, is_new=is_new)
            self._known, self._ending = known, {}
            try:
                self._said = await self.work(keeper)
            except Unusable as error:
                self._said = Response(Ending.ERROR, words=f"{self.arguments['path']}: {error}")
            return await self._with_what_it_left(keeper, known)
        except OverLimit as error:
            await keeper.ask("discard")
            self._ending = {"limit": "disk_mb"}
            return self._undone(f"The workspace {error}")

    async def _begun(self, keeper: Keeper) -> Workspace | None:
        """Store what the workspace starts from. Returns None if the remote lacks the branch."""
        run_id, git = self.run.writer.run_id, self.tool.definition.git
        if not git:
            tree = await self.stored(lambda: run_files.as_a_tree(run_id, self._most_bytes))
            return Workspace(tree, tree)
        await self.connect(keeper)
        if not (commit := await keeper.ask("tip_of", branch=git.branch)):
            return None
        if not await self.stored(lambda: workspace_objects.share(run_id, commit)):
            commit = await keeper.ask("fetch", branch=git.branch)
            await self.stored(self._keeping(keeper, commit))
        tree = await self.stored(lambda: workspace_objects.tree_of(commit))
        return Workspace(tree, tree, commit)

    async def _lay_out(self, keeper: Keeper, known: Workspace, *, is_new: bool) -> None:
        config, run_id = self.tool.definition, self.run.writer.run_id
        layout = replace(
            sandboxes.layout(config.read, (), config.network),
            cwd=folder.WORKSPACE,
            env=_VARIABLES | config.env,
            memory_folder_mb=max(1, config.limits.memory_mb // 4),
        )
        version = self._version(known.attempt)
        is_current = await keeper.ask("resume", version=version, layout=asdict(layout))
        place = keeper.folder / "files"
        await self.stored(lambda: run_files.lay_out(run_id, place, self._most_bytes))
        if is_current:
            return
        await self.hand_in(keeper, {known.tree, known.start, known.base} - {""})
        await self._check_out(keeper, known)
        if not is_new:
            self._notes.append(results.laid_out_anew(config.cache, has_setup=bool(config.setup)))
        if config.setup:
            await self._set_up(keeper, known, config.setup)

    async def _check_out(self, keeper: Keeper, known: Workspace) -> None:
        await keeper.ask("check_out", tree=known.tree, start=known.start)
        if (git := self.tool.definition.git) and known.base:
            await keeper.ask("make_a_repository", commit=known.base, branch=git.branch)

    async def _set_up(self, keeper: Keeper, known: Workspace, setup: str) -> None:
        limits = self.tool.definition.limits
        self._show("[Setup has started.]\n")
        ran = await self.command(keeper, setup, float(limits.command_seconds))
        self._show("[Setup has ended.]\n")
        if ran.exit_code != 0:
            self._notes.append(results.failed_setup(ran, limits.model_dump()))
            self._has_setup_failed = True
        if ran.limit == "disk_mb":
            # The agent must still get in, if only to make room.
            await keeper.ask("discard")
            await self._check_out(keeper, known)
        elif known.tree != known.start:
            # Setup must not undo what the agent has made of a file since it first ran.
            await keeper.ask("scan")
            await keeper.ask("check_out", tree=known.tree, start=known.start)

    async def _with_what_it_left(self, keeper: Keeper, known: Workspace) -> Response:
        if self._ending.get("limit") == "disk_mb":
            raise OverLimit("has grown past its limit of disk")
        scanned, changed = await keeper.ask("scan"), []
        if (tree := scanned["tree"]) != known.tree:
            keep = self._keeping(keeper, tree)

            def store() -> list[objects.Change]:
                keep()
                return objects.changes(workspace_objects.read, known.tree, tree)

            changed = await self.stored(store)
        await keeper.ask("leave_at", version=self._version(self.intent.attempt))
        if scanned["too_large"]:
            self._notes.append(results.not_stored(scanned["too_large"]))
        if scanned["not_tracked"]:
            self._notes.append(results.not_tracked(scanned["not_tracked"]))
        return self._response(self._said, tree, len(changed))

    def _undone(self, why: str) -> Response:
        """Return the response for a call whose changes are dropped, with its output so far."""
        undone = f"{why}, so what this call changed was undone."
        if self._said.ending is Ending.OK and self._said.structured:
            self._notes.append(f"[{undone}]")
            return self._response(replace(self._said, files=()))
        if self._shown:
            self._notes.append(results.last_lines("".join(self._shown)))
        return self._response(Response(Ending.ERROR, words=undone if self._known else f"{why}."))

    def _response(self, said: Response, tree: str = "", changed: int = 0) -> Response:
        if not (known := self._known):
            return said
        step = WorkspaceStep(
            self.tool.workspace,
            known.tree,
            tree or known.tree,
            known.base,
            changed,
            connections=self._all_connections,
            setup_failed=self._has_setup_failed,
            **self._ending,
        )
        notes = [said.note, *self._notes, results.refusals(self._all_connections)]
        return replace(said, workspace=step, note="\n".join(filter(None, notes)))

    @property
    def _all_connections(self) -> tuple[Connections, ...]:
        return tuple(each for of_a_command in self._connections for each in of_a_command)

    def _keeping(self, keeper: Keeper, root: str) -> Callable[[], None]:
        run_id, outgoing = self.run.writer.run_id, keeper.folder / "outgoing"
        return lambda: workspace_objects.keep(run_id, root, spool.read(outgoing))

    def _version(self, attempt: str) -> str:
        config = self.tool.definition
        return jsontext.digest(jsontext.dumps([attempt, config.setup, config.cache]))

    def _time_for(self, seconds: float) -> float:
        """Return how long a command may take, leaving time to store what it has done."""
        left = self.seconds_left
        return max(0.1, min(seconds, left - min(_FOR_STORING_SECONDS, left / 4)))

    def _show(self, text: str) -> None:
        if text:
            run, attempt = str(self.run.writer.run_id), self.intent.attempt
            live_hints.wrote(
                live_hints.Delta(run, attempt, 0, live_hints.OUTPUT, self._offset, text)
            )
            self._shown.append(text)
            self._offset += len(text)

    def _record_what_was_seen(self) -> None:
        """Keep the output and the connections of a command that will get no receipt."""
        entry = e.CommandCutOff(
            call=self.call.id,
            attempt=self.intent.attempt,
            text="".join(self._shown)[-_KEPT_OF_A_CUT_COMMAND:],
            connections=self._all_connections,
        )

        def record() -> None:
            with journal.locked(self.run.writer.run_id) as writer:
                writer.add(entry)
                interruptions.carry_on(writer, Reason.LATE_REPORT)

        if entry.text or entry.connections:
            event_loop.start(blocking.in_a_thread(blocking.FOR_COMMITS, record))
