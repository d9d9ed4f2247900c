"""Fetching from and pushing to a remote, in a repository that no sandbox has ever seen."""

import base64
import hashlib
import os
import struct
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from dulwich.object_format import SHA1
from dulwich.objects import object_class
from dulwich.pack import pack_object_header

from runs.adapters.workspaces import folder
from runs.adapters.workspaces.folder import OverLimit
from runs.core.workspaces import objects
from runs.core.workspaces.objects import Stored

# A remote that stalls would otherwise hold one of the worker's few turns for the whole call.
PATIENCE_SECONDS = 20


class GitFailed(Exception):
    """Git ended with an error. The message is its own."""


@dataclass(repr=False)
class Remote:
    """A remote with its credential. `scratch` is emptied, and becomes the repository."""

    url: str
    username: str
    token: str | None
    # The worker's own settings for proxies and certificates.
    env: dict[str, str]
    scratch: Path
    _settings: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self._settings = {
            "core.hooksPath": os.devnull,
            "credential.helper": "",
            # The credential would go along to wherever a redirect points.
            "http.followRedirects": "false",
            "http.lowSpeedLimit": "1",
            "http.lowSpeedTime": str(4 * PATIENCE_SECONDS),
            "gc.auto": "0",
            "maintenance.auto": "false",
        }
        if self.token:
            basic = base64.b64encode(f"{self.username}:{self.token}".encode()).decode()
            self._settings["http.extraHeader"] = f"Authorization: Basic {basic}"
        folder.remove(self.scratch)
        self.scratch.mkdir()
        self._git("init", "--quiet", "--bare", "--template=")

    def tip_of(self, branch: str) -> str | None:
        """Return the commit that a branch is at, or None if there is no such branch."""
        ref = f"refs/heads/{branch}"
        lines = self._git("ls-remote", "--", self.url, ref, timeout=PATIENCE_SECONDS).splitlines()
        tip = next((line.split()[0] for line in lines if line.split()[1] == ref), None)
        if tip and len(tip) != len(objects.EMPTY_TREE):
            raise GitFailed("The repository uses SHA-256, which is not supported.")
        return tip

    def fetch(self, branch: str, depth: int = 1) -> str:
        """Fetch the last commits of a branch, and return the newest."""
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", f"--depth={depth}")
        self._git("fetch", *options, "--", self.url, f"+refs/heads/{branch}:refs/fetched")
        return self._git("rev-parse", "refs/fetched").strip()

    def fetched(self, most_bytes: int) -> Iterator[Stored]:
        """Yield every object that has been fetched. Raises `OverLimit`."""
        command = ["git", "cat-file", "--batch", "--batch-all-objects", "--buffer"]
        with subprocess.Popen(command, env=self._env, stdout=subprocess.PIPE) as listing:
            assert listing.stdout
            while line := listing.stdout.readline():
                _, kind, size = line.decode().split()
                if int(size) > objects.LARGEST_FILE_MB * 2**20:
                    raise OverLimit(f"would hold a file of over {objects.LARGEST_FILE_MB} MB")
                if (most_bytes := most_bytes - int(size)) < 0:
                    raise OverLimit("needs more than its limit of disk")
                yield Stored.of(kind, listing.stdout.read(int(size) + 1)[:-1])
        if listing.returncode:
            raise GitFailed("What was fetched could not be read.")

    def has_in_its_history(self, branch: str, commit: str) -> bool:
        """Whether a commit is among the last thousand of a branch."""
        self.fetch(branch, depth=1000)
        return commit in self._git("rev-list", "refs/fetched").split()

    def load(self, pack: IO[bytes], oldest: str) -> None:
        """Take in the objects to push. `oldest` is the commit whose parents are left out."""
        (self.scratch / "shallow").write_text(f"{oldest}\n")
        self._git("index-pack", "--stdin", stdin=pack)

    def push(self, commit: str, branch: str) -> str | None:
        """Move a branch forward to a commit. Returns why the remote refused, or None if it did not.

        After `GitFailed`, nobody knows whether it moved.
        """
        arguments = ("--porcelain", "--no-verify", "--", self.url, f"{commit}:refs/heads/{branch}")
        ended = self._run("push", *arguments)
        if not ended.returncode:
            return None
        verdicts = [line.split("\t")[-1] for line in ended.stdout.splitlines() if line[:2] == "!\t"]
        if verdicts and "rejected]" in verdicts[0]:
            said = [line for line in ended.stderr.splitlines() if line.startswith("remote:")]
            return "\n".join([verdicts[0], *said[:30]])
        raise GitFailed(ended.stderr.strip()[-2000:])

    @property
    def _env(self) -> dict[str, str]:
        """The settings are variables, because any user of the machine can read a command line."""
        env = self.env | {
            "GIT_DIR": str(self.scratch),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ALLOW_PROTOCOL": "file:http:https",
            "GIT_CONFIG_COUNT": str(len(self._settings)),
            "LC_ALL": "C",
        }
        for number, (key, value) in enumerate(self._settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env

    def _git(self, *arguments: str, **options: Any) -> str:
        if (ended := self._run(*arguments, **options)).returncode:
            raise GitFailed(ended.stderr.strip()[-2000:])
        return ended.stdout

    def _run(
        self, *arguments: str, stdin: IO[bytes] | None = None, timeout: float | None = None
    ) -> "subprocess.CompletedProcess[str]":
        try:
            return subprocess.run(
                ["git", *arguments],
                env=self._env,
                cwd=self.scratch,
                stdin=stdin or subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise GitFailed(f"It did not answer within {timeout} seconds.") from None
        except FileNotFoundError:
            raise GitFailed("git is not installed on the worker's machine.") from None


def write_pack(file: IO[bytes], count: int, stored: Iterable[Stored]) -> None:
    """Write objects as a pack, and rewind the file. They are compressed already, as it needs."""
    digest = hashlib.sha1()

    def write(part: bytes) -> None:
        digest.update(part)
        file.write(part)

    write(b"PACK" + struct.pack(">II", 2, count))
    for each in stored:
        kind = object_class(each.kind.encode())
        assert kind
        write(bytes(pack_object_header(kind.type_num, None, each.size, SHA1)) + each.compressed)
    file.write(digest.digest())
    file.seek(0)
