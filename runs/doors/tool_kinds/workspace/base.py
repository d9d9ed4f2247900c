"""What every attempt of a workspace's tools needs: a keeper, the remote, and the stored objects."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import TypeVar

from django.conf import settings

from runs.adapters.workspaces import keepers, spool
from runs.adapters.workspaces.keepers import Keeper
from runs.config.workspace_tools import WorkspaceTool
from runs.core.tools import responses
from runs.core.tools.http_requests import fill_secrets
from runs.core.tools.responses import Response
from runs.core.values.fast_replace import replace
from runs.doors.tool_kinds.base import Attempt
from runs.execution.claimed_run import persistently
from runs.journal import workspace_objects
from runs.system import blocking

T = TypeVar("T")
_FOR_GIT = re.compile(
    r"(?i)PATH|(https?|all|no)_proxy|(GIT_)?SSL_(CERT_FILE|CERT_DIR|CAINFO|CAPATH)"
)
_FOR_AN_ADMIN = re.compile(
    r"could not read Username|Authentication failed|returned error: (30\d|40[134])"
    r"|repository +not found|not appear to be a git repo|dubious ownership"
    r"|certificate|not installed|not supported"
)
# Git quotes addresses and passes on what the remote prints. Neither says what went wrong.
_NOT_GITS_WORDS = re.compile(r"(?m)^remote:.*|'[^'\n]*'")


class WorkspaceAttempt(Attempt):
    tool: WorkspaceTool

    def keeper(self) -> AbstractAsyncContextManager[Keeper]:
        config = self.tool.definition
        return keepers.holding(
            Path(settings.WORKSPACES_FOLDER),
            f"{self.run.writer.run_id}.{self.tool.workspace}",
            list(config.cache),
            config.limits.model_dump(mode="json"),
        )

    async def connect(self, keeper: Keeper) -> None:
        """Give the keeper the remote and its credential, which stay outside the sandbox."""
        git = self.tool.definition.git
        assert git
        await keeper.ask(
            "connect",
            url=git.url,
            username=git.username,
            token=git.token and fill_secrets(git.token, self.run.catalog.secret).strip(),
            env={name: text for name, text in os.environ.items() if _FOR_GIT.fullmatch(name)},
        )

    async def hand_in(self, keeper: Keeper, roots: Collection[str]) -> None:
        """Give the keeper all that these trees and commits hold."""
        incoming = keeper.folder / "incoming"
        await self.stored(lambda: spool.write(incoming, workspace_objects.all_in(roots)))

    async def stored(self, work: Callable[[], T]) -> T:
        """Use the database from a thread, and wait for it if it is away."""
        return await blocking.in_a_thread(blocking.FOR_MOVES, partial(persistently, work))


def without_the_remote(why: str) -> Response:
    """Return the response for a remote that certainly took nothing, given git's message."""
    if "could not read Username" in why:
        why = f"It wants another credential. ({why})"
    response = replace(responses.unavailable("The git remote could not be used."), body=why)
    is_final = bool(_FOR_AN_ADMIN.search(_NOT_GITS_WORDS.sub("", why)))
    return replace(response, is_final=is_final, is_services_fault=not is_final)
