"""A keeper's process. It serves one call at a time: a request and its answer are lines of JSON."""

import codecs
import json
import os
import queue
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any

from runs.adapters.confinement.layout import Layout
from runs.adapters.workspaces import commands, folder, git_remote, spool
from runs.adapters.workspaces.checkout import Checkout
from runs.adapters.workspaces.commands import Limits
from runs.adapters.workspaces.folder import Index, OverLimit
from runs.adapters.workspaces.scanning import Scan, tracked_in_cache
from runs.adapters.workspaces.usage import Disk
from runs.core.format.workspaces import Connections
from runs.core.workspaces import objects

Json = dict[str, Any]
# Gives the agent `git status` and `git diff`. Nothing outside the sandbox reads this repository.
# Files are stored and pushed byte for byte, so this git must not convert them either.
_OWN_REPOSITORY = """
command -v git >/dev/null || exit 0
git init -q --template= && git symbolic-ref HEAD "refs/heads/$2" && echo "$1" >.git/shallow &&
git index-pack --stdin && git update-ref HEAD "$1" && git read-tree HEAD &&
git config user.name agent && git config user.email agent@localhost &&
mkdir -p .git/info && shift 2 && printf '%s\\n' "$@" >.git/info/exclude &&
echo '* -text !eol -filter -ident !working-tree-encoding' >.git/info/attributes
"""
_printing = threading.Lock()


class Session:
    """One call's work in one folder. Each public method is a request.

    The worker leaves objects in the folder's file `incoming`, and finds them in `outgoing`.
    """

    def __init__(self, root: str, name: str, cache: list[str], limits: Json) -> None:
        self._held = ExitStack()
        self._folder = self._held.enter_context(folder.held(Path(root), name))
        self._folder.now()
        self._work = bytes(self._folder / "work")
        self._cache, self._limits = cache, Limits(**limits)
        self._most_bytes = self._limits.disk_mb * 2**20
        self._index = Index()

    def path(self) -> str:
        return str(self._folder.path)

    def resume(self, version: str, layout: Json) -> bool:
        """Return whether the folder is at this version. If it is not, it is emptied."""
        given = Layout.from_json(layout)
        self._layout = replace(given, mounts=[*self._folder.mounts, *given.mounts])
        if index := self._folder.take(version):
            self._work_from(index)
        else:
            self.discard()
        return bool(index)

    def check_out(self, tree: str, start: str) -> None:
        with (self._folder / "incoming").open("rb") as file:
            stored = spool.Opened(file)
            Checkout(self._work, self._index, stored, tree, self._most_bytes)
            if self._cache:
                files = objects.changes(stored.read, objects.EMPTY_TREE, start)
                self._index.tracked = tracked_in_cache((f.path for f in files), self._cache)
        self._index.written_at = self._folder.now()

    def make_a_repository(self, commit: str, branch: str) -> None:
        with self._pack_of([commit]) as pack:
            command = ["sh", "-c", _OWN_REPOSITORY, "sh", commit, branch, *self._cache]
            self._run(command, replace(self._limits, command_seconds=300), pack, lambda _: None)

    def run(self, command: list[str], seconds: float) -> Json:
        """Run a command, and pass on its output as it comes."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with open(os.devnull, "rb") as nothing:
            limits = replace(self._limits, command_seconds=seconds)
            return self._run(command, limits, nothing, lambda b: _say(output=decoder.decode(b)))

    def exchange(self, command: list[str], seconds: float) -> Json:
        """Run a command on the bytes in the file `given`, and leave its output in `taken`."""
        most_kb = objects.LARGEST_FILE_MB * 1024
        limits = replace(self._limits, command_seconds=seconds, output_kb=most_kb)
        with (
            open(self._folder / "given", "rb") as given,
            open(self._folder / "taken", "wb") as taken,
        ):
            return self._run(command, limits, given, taken.write)

    def scan(self) -> Json:
        with (self._folder / "outgoing").open("wb") as new:
            scan = Scan(self._work, self._index, self._cache, self._most_bytes, new)
        self._index.written_at = self._folder.now()
        return {
            "tree": scan.tree,
            "too_large": list(map(objects.readable, scan.too_large[:10])),
            "not_tracked": list(map(objects.readable, scan.not_tracked[:10])),
        }

    def leave_at(self, version: str) -> None:
        self._index.used = self._disk.used
        self._folder.leave_at(version, self._index)

    def discard(self) -> None:
        self._folder.empty()
        self._work_from(Index())

    def connect(self, **remote: Any) -> None:
        self._remote = git_remote.Remote(**remote, scratch=self._folder / "repository")

    def tip_of(self, branch: str) -> str | None:
        return self._remote.tip_of(branch)

    def has_in_its_history(self, branch: str, commit: str) -> bool:
        return self._remote.has_in_its_history(branch, commit)

    def fetch(self, branch: str) -> str:
        commit = self._remote.fetch(branch)
        spool.write(self._folder / "outgoing", self._remote.fetched(self._most_bytes))
        return commit

    def load(self, commit: str, parent: str) -> None:
        with self._pack_of([commit, parent]) as pack:
            self._remote.load(pack, parent)

    def push(self, commit: str, branch: str) -> str | None:
        return self._remote.push(commit, branch)

    def close(self) -> None:
        for name in ("incoming", "outgoing", "given", "taken"):
            (self._folder / name).unlink(missing_ok=True)
        folder.remove(self._folder / "repository")
        self._held.close()

    def _work_from(self, index: Index) -> None:
        self._index = index
        self._disk = Disk(self._folder.writable, index.used, self._most_bytes)

    def _run(
        self,
        command: list[str],
        limits: Limits,
        stdin: IO[bytes],
        on_output: Callable[[bytes], Any],
    ) -> Json:
        def tell(connections: list[Connections]) -> None:
            _say(connections=list(map(asdict, connections)))

        return asdict(
            commands.run(self._layout, command, limits, self._disk, stdin, on_output, tell)
        )

    def _pack_of(self, commits: list[str]) -> IO[bytes]:
        pack = tempfile.TemporaryFile(dir=self._folder.path)  # noqa: SIM115
        with (self._folder / "incoming").open("rb") as file:
            stored = spool.Opened(file)
            ids = list(objects.reachable(stored.read, commits, set()))
            git_remote.write_pack(pack, len(ids), stored.read(ids))
        return pack


def _say(**message: Any) -> None:
    with _printing:
        sys.stdout.write(json.dumps(message) + "\n")
        sys.stdout.flush()


def _listen(requests: "queue.SimpleQueue[Json]") -> None:
    """Pass on the worker's requests. Once it has gone, end this process and all that it started."""
    for line in sys.stdin.buffer:
        requests.put(json.loads(line))
    os.killpg(0, signal.SIGKILL)


def _serve() -> None:
    os.umask(0o022)
    requests: queue.SimpleQueue[Json] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    while request := requests.get():
        try:
            if (name := request.pop("do")) == "open":
                session, name, request = Session(**request), "path", {}
            _say(answer=getattr(session, name)(**request))
        except (OverLimit, git_remote.GitFailed) as error:
            _say(error=type(error).__name__, why=str(error))
        except OSError as error:
            _say(error="OSError", why=error.strerror or str(error))


if __name__ == "__main__":
    _serve()
