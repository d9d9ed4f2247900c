"""One attempt of a workspace's `shell`."""

from runs.adapters.workspaces.keepers import Keeper
from runs.core.tools.responses import Ending, Response
from runs.core.values import jsontext
from runs.core.workspaces import results
from runs.doors.tool_kinds.workspace.in_folder import InFolder, Unusable


class ShellAttempt(InFolder):
    async def work(self, keeper: Keeper) -> Response:
        """A command that fails has still been run, so its exit code is an answer and no error."""
        limits = self.tool.definition.limits
        wanted = self.arguments.get("timeout_seconds", limits.command_seconds)
        seconds = float(min(wanted, limits.command_seconds))
        ran = await self.command(keeper, self.arguments["command"], seconds)
        notes, files = [results.ending_of(ran, limits.model_dump())], []
        if len(ran.output.encode()) > self.run.bounds().share(self.run.state):
            notes.insert(0, results.last_lines(ran.output))
        for path in self.arguments.get("files", ()) if ran.limit != "disk_mb" else ():
            try:
                files.append(self.file_of(path, await self.read(keeper, path)))
            except Unusable as error:
                notes.append(f"[{path} was not handed over. {error}]")
        result = {"exit_code": ran.exit_code, "limit": ran.limit, "output": ran.output}
        return Response(
            Ending.OK,
            body=ran.output if ran.output.strip() else "[No output.]",
            structured=jsontext.dumps(result),
            files=tuple(files),
            note="\n".join(notes),
        )
