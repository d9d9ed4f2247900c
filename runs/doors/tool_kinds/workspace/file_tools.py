"""One attempt of a workspace's `read`, `write` or `edit`."""

from runs.adapters.workspaces.keepers import Keeper
from runs.core.tools.responses import Ending, Response
from runs.core.values import decoding
from runs.core.workspaces import edits
from runs.doors.tool_kinds.workspace.in_folder import InFolder, Unusable
from runs.media import pdfs
from runs.system import event_loop

_LIST = '[ -d "$1" ] && echo "A folder, with:" && ls -Ap -- "$1"; exit 0'
_WRITE = """
if [ -e "$1" ] && [ ! -f "$1" ]; then echo "It is not a file."; exit 1; fi
mkdir -p -- "$(dirname -- "$1")" && cat >"$1"
"""


class ReadAttempt(InFolder):
    async def work(self, keeper: Keeper) -> Response:
        path = self.arguments["path"]
        try:
            content = await self.read(keeper, path)
        except Unusable:
            if not (content := await self.exchange(keeper, _LIST, [path], b"")):
                raise
        text = await event_loop.aside(decoding.text_of, content, size=len(content))
        if text is None or pdfs.looks_like_a_pdf(content):
            return Response(Ending.OK, files=(self.file_of(path, content),))
        return Response(Ending.OK, text if text.strip() else "[It is empty.]")


class WriteAttempt(InFolder):
    async def work(self, keeper: Keeper) -> Response:
        path, content = self.arguments["path"], self.arguments["content"].encode()
        await self.exchange(keeper, _WRITE, [path], content)
        return Response(Ending.OK, f"Wrote {len(content):,} bytes to {path}.")


class EditAttempt(InFolder):
    async def work(self, keeper: Keeper) -> Response:
        path, old, new = (self.arguments[name] for name in ("path", "old", "new"))
        content = await self.read(keeper, path)
        try:
            edited = await event_loop.aside(edits.replaced, content, old, new, size=len(content))
        except ValueError as error:
            raise Unusable(str(error)) from None
        await self.exchange(keeper, _WRITE, [path], edited)
        return Response(Ending.OK, f"Edited {path}.")
