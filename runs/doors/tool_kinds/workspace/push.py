"""One attempt of a workspace's `push`. Its commit is made before anyone is asked about it."""

import asyncio
from typing import Any

from runs.adapters.workspaces.git_remote import GitFailed
from runs.adapters.workspaces.keepers import Keeper
from runs.config.tool import Tool
from runs.config.workspace_tools import WorkspaceTool
from runs.core.format.workspaces import PUSH
from runs.core.state.call_state import Call
from runs.core.tools import responses
from runs.core.tools.http_requests import CannotRender
from runs.core.tools.responses import Ending, Response
from runs.core.tools.run_values import RunValues
from runs.core.values import jsontext
from runs.core.values.fast_replace import replace
from runs.core.workspaces import commits, objects, results
from runs.doors.tool_kinds.workspace.base import WorkspaceAttempt, without_the_remote
from runs.execution import workspace_changes
from runs.execution.context import RunContext
from runs.journal import workspace_objects

_NAMED = 5
_ANOTHER_BRANCH = "Nothing was pushed, and nothing is ever forced. Push to a new branch instead."


class PushAttempt(WorkspaceAttempt):
    _has_left = False

    @staticmethod
    def render(
        tool: Tool, arguments: dict[str, Any], key: str | None, values: RunValues
    ) -> dict[str, Any]:
        assert isinstance(tool, WorkspaceTool) and tool.definition.git
        if not commits.is_a_branch(arguments["branch"]):
            raise CannotRender("`branch` is not a name that git takes, such as fix-rounding")
        return {"remote": tool.definition.git.url}

    @staticmethod
    def from_the_run(
        run: RunContext, call: Call, tool: Tool, arguments: dict[str, Any]
    ) -> dict[str, Any]:
        """Make and store the commit. The approval's digest covers its id."""
        assert isinstance(tool, WorkspaceTool) and tool.definition.git
        workspace, branch = run.state.workspaces.get(tool.workspace), arguments["branch"]
        if not (workspace and workspace.base):
            raise CannotRender("nothing has been changed in a copy of the repository")
        parent = workspace_changes.parent_of(workspace, branch)
        before = workspace_objects.tree_of(parent)
        files = workspace_changes.files_of(call, workspace)
        if not (changes := workspace_changes.to_commit(before, files)):
            raise CannotRender("no file has changed that git would commit")
        tree, new = commits.applied(workspace_objects.read, before, changes)
        # The first time stays, so that judging the call again gives the same commit.
        at = (call.admitted.request or {}).get(PUSH, {}).get("at") or run.writer.now() // 1000
        author = tool.definition.git.author
        commit = commits.commit_of(tree, parent, author, arguments["message"], at)
        workspace_objects.keep(run.writer.run_id, commit.id, [*new, commit])
        about = {"workspace": tool.workspace, "branch": branch, "commit": commit.id}
        made_of = {"parent": parent, "before": before, "tree": tree, "files": files}
        every = objects.changes(workspace_objects.read, before, files)
        left_out = sorted(change.path for change in {*every} - {*changes})
        named = [run.catalog.redact(objects.readable(path)) for path in left_out[:_NAMED]]
        counts = {"changed": len(changes), "ignored": len(left_out), "some_ignored": named}
        return {PUSH: about | made_of | counts | {"author": author, "at": at}}

    async def send(self) -> Response:
        seconds = self.seconds_left
        try:
            async with asyncio.timeout(seconds), self.keeper() as keeper:
                return await self._push(keeper, **self.request[PUSH])
        except TimeoutError:
            return responses.timed_out(seconds, may_have_acted=self._has_left)
        except (GitFailed, OSError) as error:
            response = without_the_remote(str(error))
            lost = replace(response, ending=Ending.LOST, is_final=False)
            return lost if self._has_left else response

    async def _push(
        self, keeper: Keeper, branch: str, commit: str, parent: str, **push: Any
    ) -> Response:
        note = results.not_pushed(push["ignored"], push["some_ignored"])
        pushed = Response(
            Ending.OK, jsontext.dumps({"branch": branch, "commit": commit}), note=note
        )
        await self.connect(keeper)
        tip = await keeper.ask("tip_of", branch=branch)
        if await self._has_arrived(keeper, tip, branch, commit, parent):
            return pushed
        if tip not in (None, parent):
            why = f"The branch {branch} is at {tip[:12]}, which this commit does not follow."
            return Response(Ending.ERROR, words=why, note=_ANOTHER_BRANCH)
        await self.hand_in(keeper, [commit, parent])
        await keeper.ask("load", commit=commit, parent=parent)
        if not self.may_send():
            return responses.not_sent(responses.TOO_LATE)
        self._has_left = True
        try:
            refusal = await keeper.ask("push", commit=commit, branch=branch)
        except GitFailed as error:
            # A credential that may only read is refused before anything is taken.
            if without_the_remote(str(error)).is_final:
                self._has_left = await keeper.ask("tip_of", branch=branch) != tip
            raise
        # An earlier attempt that arrives at the same moment makes the remote refuse this one.
        tip = await keeper.ask("tip_of", branch=branch) if refusal else commit
        if await self._has_arrived(keeper, tip, branch, commit, parent):
            return pushed
        return Response(Ending.ERROR, refusal, "The remote refused.", note="Nothing was pushed.")

    async def _has_arrived(
        self, keeper: Keeper, tip: str | None, branch: str, commit: str, parent: str
    ) -> bool:
        """Whether the remote has the commit. It may have been built on, or merged, since."""
        if tip in (parent, commit) or not (self._has_left or self.call.attempts.doubts):
            return tip == commit
        git = self.tool.definition.git
        assert git
        if not tip and not await keeper.ask("tip_of", branch=(branch := git.branch)):
            return False
        return bool(await keeper.ask("has_in_its_history", branch=branch, commit=commit))
